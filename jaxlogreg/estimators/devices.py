"""An estimator's `devices`, which JAX can neither copy nor pickle."""

from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import jax
from sklearn.base import BaseEstimator


@dataclass(frozen=True)
class _DeviceName:
    platform: str
    id: int

    @classmethod
    def of(cls, device: Any) -> Any:
        return cls(device.platform, device.id) if isinstance(device, jax.Device) else device

    @staticmethod
    def device(name: Any) -> Any:
        if not isinstance(name, _DeviceName):
            return name
        return {device.id: device for device in jax.local_devices(backend=name.platform)}[name.id]


class EstimatorWithDevices(BaseEstimator):
    devices: Any = None

    def __sklearn_clone__(self) -> Self:
        """A device cannot be copied, so a clone shares it."""
        without = copy(self)
        without.devices = None
        cloned = BaseEstimator.__sklearn_clone__(without)
        cloned.devices = self.devices
        return cloned

    def __getstate__(self) -> dict[str, Any]:
        """Nor can it be pickled, so its platform and number stand for it."""
        return super().__getstate__() | {"devices": jax.tree.map(_DeviceName.of, self.devices)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Where a device is absent, the estimator chooses as it does by default."""
        super().__setstate__(state)
        try:
            self.devices = jax.tree.map(_DeviceName.device, self.devices)
        except (RuntimeError, LookupError):
            self.devices = None
