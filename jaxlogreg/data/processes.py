"""Exchanges among the processes of a `jax.distributed` job, all made of one all-reduce.

Every exchange opens with a meeting, a message of fixed size. A process that has failed sends such
a message too, wherever the others are, so they learn the cause instead of waiting for ever.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from zlib import crc32

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxlogreg.data import wire
from jaxlogreg.data.compiled import rounded_up, run
from jaxlogreg.maths.arrays import Array

_PATIENCE = 3_600_000  # milliseconds, for the last process to reach its first fit
_FAILED = -1  # in place of a topic
_KNOWN = "All processes of this fit have been told."
_KINDS = RuntimeError, ValueError, KeyboardInterrupt  # the others raise the first for any other


@contextmanager
def together() -> Iterator[None]:
    """If this block fails on one process it fails on all. Exchanges belong inside one."""
    try:
        yield
    except BaseException as error:
        if _KNOWN not in getattr(error, "__notes__", ()):
            kind = np.argmax([isinstance(error, each) for each in _KINDS])
            text = f"{type(error).__name__}: {error}".encode(errors="replace")
            _failures(_roll_call(_FAILED, len(text), int(kind)), text)
            error.add_note(_KNOWN)
        raise
    meet("the end")


def meet(topic: str, number: int = 0) -> np.ndarray:
    """Every process's number. They must all have come for the same `topic`."""
    topics, numbers, _ = roll = _roll_call(crc32(topic.encode()), number, 0)
    if failures := _failures(roll, b""):
        raise _known(failures[0])
    if len(odd := np.flatnonzero(topics != topics[0])):
        raise _known(
            RuntimeError(
                f"Process {odd[0]} has taken another course than process 0. All processes must "
                "make the same calls in the same order, with the same library versions."
            )
        )
    return numbers


def total(arrays: Sequence[Array]) -> list[np.ndarray]:
    """The sums over all processes, in float64. One with nothing to add may give no arrays."""
    flat = np.concatenate([np.zeros(0), *(np.ravel(part) for part in arrays)], dtype=np.float64)
    shapes, sizes = [np.shape(part) for part in arrays], meet("total", len(flat))
    if not sizes.all():
        shapes = gather("shapes", shapes)[sizes.argmax()]
    summed = _all_reduce(flat if len(flat) else np.zeros(sizes.max()))
    parts = np.split(summed, np.cumsum([np.prod(shape, dtype=int) for shape in shapes]))
    return [part.reshape(shape) for part, shape in zip(parts[:-1], shapes, strict=True)]


def gather(topic: str, own: Any) -> list[Any]:
    """What each process has, of any size; see `wire` for what that may be."""
    message = wire.encode(own)
    return [*map(wire.decode, _side_by_side(message, meet(topic, len(message))))]


def _roll_call(topic: int, number: int, kind: int) -> np.ndarray:
    roll = np.zeros((3, jax.process_count()), np.int64)
    roll[:, jax.process_index()] = topic, number, kind
    return _all_reduce(roll.ravel()).reshape(roll.shape)


def _failures(roll: np.ndarray, own: bytes) -> list[BaseException]:
    topics, sizes, kinds = roll
    if not (failed := topics == _FAILED).any():
        return []
    texts = _side_by_side(own, sizes * failed)
    return [
        _KINDS[kinds[i]](f"Process {i} failed with {texts[i].decode()}")
        for i in np.flatnonzero(failed)
    ]


def _known(error: BaseException) -> BaseException:
    error.add_note(_KNOWN)
    return error


def _side_by_side(own: bytes, sizes: np.ndarray) -> list[bytes]:
    """Each process fills its own stretch of a row of zeros, so that uneven sizes waste nothing."""
    edges = np.append(0, np.cumsum(sizes))
    row = np.zeros(-(-edges[-1] // 8) * 8, np.uint8)
    row[edges[jax.process_index()] :][: len(own)] = np.frombuffer(own, np.uint8)
    row = _all_reduce(row.view(np.int64)).view(np.uint8)
    return [part.tobytes() for part in np.split(row, edges[1:])[:-1]]


def _all_reduce(values: np.ndarray) -> np.ndarray:
    add, sharding, device = _collective()
    padded = np.zeros((1, rounded_up(len(values))), values.dtype)
    padded[0, : len(values)] = values
    with jax.enable_x64(True):
        whole = jax.make_array_from_single_device_arrays(
            (jax.process_count(), padded.size), sharding, [jax.device_put(padded, device)]
        )
    try:
        return np.array(run(add, whole).addressable_data(0))[: len(values)]
    except KeyboardInterrupt as error:  # half an exchange cannot be followed by another
        raise _known(error) from None
    except Exception as error:
        raise _known(RuntimeError(f"Contact with another process was lost: {error}")) from error


@cache
def _collective() -> tuple[Any, NamedSharding, Any]:
    """One device of each process takes part, so processes may have different numbers of them."""
    # A CPU's collectives give up if they cannot connect within 30 s, which loading data may take.
    # The coordinator can wait, though JAX has no public way to ask it.
    with suppress(AttributeError):
        jax._src.distributed.global_state.client.wait_at_barrier("jaxlogreg", _PATIENCE)  # type: ignore
    devices = [jax.local_devices(process)[0] for process in range(jax.process_count())]
    mesh = Mesh(np.array(devices), ("processes",))
    add = jax.jit(lambda rows: rows.sum(0), out_shardings=NamedSharding(mesh, PartitionSpec()))
    return add, NamedSharding(mesh, PartitionSpec("processes")), devices[jax.process_index()]
