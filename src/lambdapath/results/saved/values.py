"""Arrays and plain values to JSON and back. Reading checks everything, since the kernels would trust an edited file."""

import math
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, get_args

import numpy as np

from lambdapath._support.types import Array
from lambdapath.errors import InputTypeError

_TYPES: dict[str, Any] = {"float": np.float64, "int": np.int64, "bool": np.bool_, "text": np.str_}
_ELEMENTS: dict[str, set[type]] = {"float": {float, int, str}, "int": {int}, "bool": {bool}, "text": {str}}
_NOT_FINITE = {"inf", "-inf", "nan"}
_KINDS = {"f": "float", "i": "int", "u": "int", "b": "bool", "U": "text"}


def array_record(value: Any) -> Any:
    """Convert a NumPy array or scalar for `json.dumps`, which calls this on whatever it cannot write."""
    if isinstance(value, np.generic):
        return value.item()
    if value.dtype.kind == "O" and all(hasattr(label, "closed") for label in value.flat):
        value = value.astype(str)  # These are the intervals of `pandas.cut`, which will match their own text.
    if value.dtype.kind not in _KINDS:
        raise InputTypeError(
            f"Labels such as {value.flat[0]!r} cannot be saved. Use text, numbers or booleans for classes and strata."
        )
    values = value.ravel().tolist()
    if value.dtype.kind == "f":
        values = [number if math.isfinite(number) else str(number) for number in values]
    return {"type": _KINDS[value.dtype.kind], "shape": list(value.shape), "values": values}


def read_array(record: Any, kind: str | None = None, shape: tuple[int | None, ...] | None = None) -> Array:
    """Read an array, and check its type and shape if they are given. None in a shape stands for any length."""
    typed(record, {"type": str, "shape": [int], "values": list}, "an array")
    require(kind in (None, record["type"]), "an array's type")
    require(min(record["shape"], default=0) >= 0, "an array's shape")
    found = set(map(type, record["values"]))
    require(found <= _ELEMENTS[record["type"]], "a value in an array")
    if record["type"] == "float" and str in found:
        require({value for value in record["values"] if isinstance(value, str)} <= _NOT_FINITE, "a value in an array")
    array = np.array(record["values"], dtype=_TYPES[record["type"]]).reshape(tuple(record["shape"]))
    if shape is not None:
        require(all(want in (None, have) for want, have in zip(shape, array.shape, strict=True)), "an array's shape")
    return array


def read_finite(record: Any, *shape: int | None) -> Array:
    array = read_array(record, "float", shape)
    require(np.isfinite(array).all(), "a number that is not finite")
    return array


def typed(value: Any, layout: Any, what: str) -> Any:
    """Return a value that was read from JSON if it has this layout, and otherwise raise ValueError.

    A layout is a type, None, a tuple or union of alternatives, `[layout]` for a list, a dict of the required keys'
    layouts, or `{str: layout}` for any keys. An integer counts as a float, but a boolean counts as neither.
    """
    if isinstance(layout, tuple | UnionType):
        for alternative in get_args(layout) or layout:  # type: ignore[union-attr]
            with suppress(ValueError):
                return typed(value, alternative, what)
        require(False, what)
    elif isinstance(layout, list):
        for item in typed(value, list, what):
            typed(item, layout[0], what)
    elif isinstance(layout, dict):
        typed(value, dict, what)
        for key, inner in (dict.fromkeys(value, layout[str]) if str in layout else layout).items():
            require(key in value, f"{what} without {key}")
            typed(value[key], inner, f"{what}.{key}")
    else:
        require(type(value) is (layout or NoneType) or (layout is float and type(value) is int), what)
    return value


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")
