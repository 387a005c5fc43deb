"""Arrays and plain values to JSON, and back with checks. A file may have been edited, and the kernels trust it."""

import math
from typing import Any

import numpy as np

from lambdapath._support.types import Array
from lambdapath.errors import InputTypeError

_TYPES: dict[str, Any] = {"float": np.float64, "int": np.int64, "bool": np.bool_, "text": np.str_}
_KINDS = {"f": "float", "i": "int", "u": "int", "b": "bool", "U": "text"}


def array_record(value: Any) -> Any:
    """For `json.dumps`, which calls it on whatever it cannot write."""
    if isinstance(value, np.generic):
        return value.item()
    if value.dtype.kind not in _KINDS:
        raise InputTypeError(
            f"Labels such as {value.flat[0]!r} cannot be saved. Use text, numbers or booleans for classes and strata."
        )
    values = value.ravel().tolist()
    if value.dtype.kind == "f":
        values = [number if math.isfinite(number) else str(number) for number in values]
    return {"type": _KINDS[value.dtype.kind], "shape": value.shape, "values": values}


def read_array(record: Any, kind: str | None = None, shape: tuple[int | None, ...] | None = None) -> Array:
    """Checks the type and the shape, if they are given. None in a shape stands for any length."""
    require(None not in record["values"], "a null in an array")
    require(kind in (None, record["type"]), "an array's type")
    array = np.array(record["values"], dtype=_TYPES[record["type"]]).reshape(tuple(record["shape"]))
    if shape is not None:
        require(all(want in (None, have) for want, have in zip(shape, array.shape, strict=True)), "an array's shape")
    return array


def read_finite(record: Any, *shape: int | None) -> Array:
    array = read_array(record, "float", shape)
    require(np.isfinite(array).all(), "a number that is not finite")
    return array


def typed(value: Any, kind: Any, what: str) -> Any:
    """An integer will do for a float."""
    require(isinstance(value, kind) or (kind is float and isinstance(value, int)), what)
    return value


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")
