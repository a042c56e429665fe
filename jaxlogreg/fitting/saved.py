"""The file that holds a model: a ZIP archive of JSON and plain arrays. See docs/saved-models.md.

Every later release must open what this one writes. So a member or a key is never renamed and never
changes its meaning, a new one needs a default here, and `VERSION` rises only when an older reader
that ignored the addition would predict wrongly.
"""

import io
import json
import os
import zipfile
from datetime import date, datetime
from decimal import Decimal
from math import isfinite
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlogreg.fitting.atomic import replacing
from jaxlogreg.solvers.driver import History

if TYPE_CHECKING:
    from jaxlogreg.fitting.model import Model

FORMAT, VERSION = "jaxlogreg model", 1
_HEADER = "model.json"
_SCALARS = {
    "status": str,
    "iterations": int,
    "passes": int,
    "fit_intercept": bool,
    "has_offset": bool,
    "has_weights": bool,
    "used_kernel": bool,
    "gap_is_proved": bool,
    "firth": bool,
    "has_probabilities": bool,
    "has_trials": bool,
}
_LATER_FLAGS = ("used_kernel", "gap_is_proved", "firth", "has_probabilities", "has_trials")
_DEFAULTS = dict.fromkeys(_LATER_FLAGS, False) | {"ridge": 0.0}  # a file may lack these
# Each is a number in the header. One that differs by column is an array too, which outranks that.
_PENALTIES = ("l2", "l1", "ridge")
_OPTIONAL_ARRAYS = ("class_weights", "penalty_factor", "column_scales")
_HISTORY = ("objective", "grad_norm", "passes", "seconds")
# Labels and names that JSON has no type for are {tag: text}. A datetime is also a date.
_TAGGED: dict[str, tuple[type, Any, Any]] = {
    "float": (float, repr, float),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
    "decimal": (Decimal, str, Decimal),
    "datetime": (datetime, datetime.isoformat, datetime.fromisoformat),
    "date": (date, date.isoformat, date.fromisoformat),
}


class _Unreadable(ValueError):
    """A sound file that is not for this reader."""


def write(model: "Model", path: str | os.PathLike[str]) -> None:
    arrays = {
        "coef": model.coef,
        "intercept": model.intercept,
        "class_totals": model.class_totals,
        **{name: getattr(model, name) for name in _OPTIONAL_ARRAYS},
        **{name: getattr(model, name) for name in _PENALTIES if np.ndim(getattr(model, name))},
        **{f"history_{name}": getattr(model.history, name) for name in _HISTORY},
    }
    header = {
        "format": FORMAT,
        "version": VERSION,
        **{name: kind(getattr(model, name)) for name, kind in _SCALARS.items()},
        **{name: float(np.max(getattr(model, name), initial=0)) for name in _PENALTIES},
        "gap": _to_json(float(model.gap)),
        "feature_names": _to_json(model.feature_names),
        "separating_columns": _to_json(model.separating_columns),
        "encoding": model.encoding,
    }
    if model.classes.dtype.kind in "OT":  # NumPy would pickle these
        header["classes"] = _to_json(tuple(model.classes))
    else:
        arrays["classes"] = model.classes
    try:
        text = json.dumps(header, indent=1, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The model's encoding is not plain JSON: {error}") from None
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), text)  # undated: one model, one file
        for name, array in arrays.items():
            if array is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of the model in a file."""
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        content = file.read(4)
        if not (content and b"PK\x03\x04".startswith(content)):
            what = "is not a jaxlogreg model" if content else "is empty"
            raise ValueError(f"{name} {what}; load opens the files that Model.save writes.")
        content += file.read()
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return _checked(_fields(archive))
    except _Unreadable as error:
        raise ValueError(f"{name} {error}") from None
    except Exception as error:  # zipfile, json and NumPy each fail in many ways on damaged bytes
        raise ValueError(
            f"{name} is cut short or damaged ({error!r:.200}). Copy it again, or save it again."
        ) from None


def _fields(archive: zipfile.ZipFile) -> dict[str, Any]:
    def array(name: str) -> np.ndarray:
        content = io.BytesIO(archive.read(f"{name}.npy"))  # whole, so that its CRC is checked
        found = np.lib.format.read_array(content, allow_pickle=False)
        return found.astype(found.dtype.newbyteorder("="), copy=False)

    header = json.loads(archive.read(_HEADER)) if _HEADER in archive.namelist() else None
    if not (isinstance(header, dict) and header.get("format") == FORMAT):
        raise _Unreadable("is a ZIP archive, but not a jaxlogreg model.")
    if header["version"] > VERSION:
        raise _Unreadable(
            f"was saved by a newer release, in format {header['version']}; this one reads formats "
            f"up to {VERSION}. Upgrade jaxlogreg."
        )
    header = _DEFAULTS | header
    for name, kind in (_SCALARS | dict.fromkeys(_PENALTIES, float)).items():
        if not isinstance(header[name], int | float if kind is float else kind):
            raise TypeError(f"{name} is not of type {kind.__name__}")
    for member in archive.infolist():  # a damaged name must not pass for an absent option
        archive.open(member).close()
    held = {name.removesuffix(".npy") for name in archive.namelist()}
    return {
        **{name: kind(header[name]) for name, kind in _SCALARS.items()},
        **{name: _from_json(header[name]) for name in ("gap", "feature_names")},
        "separating_columns": tuple(_from_json(header["separating_columns"])),
        "encoding": header["encoding"],
        "coef": array("coef"),
        "intercept": array("intercept")[()],
        "classes": np.fromiter(_from_json(header["classes"]), object)
        if "classes" in header
        else array("classes"),
        "class_totals": array("class_totals"),
        **{name: array(name) if name in held else None for name in _OPTIONAL_ARRAYS},
        **{name: array(name) if name in held else float(header[name]) for name in _PENALTIES},
        "history": History(*(array(f"history_{name}") for name in _HISTORY)),
    }


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    coef, intercept, (count,) = fields["coef"], fields["intercept"], fields["classes"].shape
    logits, names = () if count == 2 else (count,), fields["feature_names"]
    width = coef.shape[-1] if names is None else len(names)
    if count < 2 or coef.shape != (*logits, width) or intercept.shape != logits:
        raise ValueError("the coefficients do not match the classes and the columns")
    if not all(part.dtype == np.float64 and np.isfinite(part).all() for part in (coef, intercept)):
        raise ValueError("the coefficients are not finite float64 numbers")
    return fields


def _to_json(value: Any) -> Any:
    """A label, a column's name, or a tuple of them."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufSU":
        value = value.item()
    if isinstance(value, tuple):
        return [_to_json(item) for item in value]
    if isinstance(value, str | int | None) or (isinstance(value, float) and isfinite(value)):
        return value
    for tag, (kind, to_text, from_text) in _TAGGED.items():
        if isinstance(value, kind) and (kind is float or from_text(to_text(value)) == value):
            return {tag: to_text(value)}
    raise ValueError(
        f"The label or column name {value!r}, of type {type(value).__name__}, cannot be saved as "
        "plain data. Turn such labels or names into text before the fit, as by astype(str)."
    )


def _from_json(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_from_json(item) for item in value)
    if isinstance(value, dict):
        ((tag, text),) = value.items()
        return _TAGGED[tag][2](text)
    return value
