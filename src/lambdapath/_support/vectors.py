"""Turning a caller's values into numbers or labels, with errors that point at the bad one."""

from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask


class TextError(TypeError):
    """Text among numbers. After the message, `args` has the value and its row."""

    def __str__(self) -> str:
        return str(self.args[0])


def is_partitioned(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def as_array(values: Any, name: str) -> Array:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "fiub" else None, values.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular: its rows differ in length.") from error
    # NumPy would spell a list's NaN as the text "nan".
    return np.array(values, dtype=object) if array.dtype.kind == "U" and not isinstance(values, np.ndarray) else array


def gaps_in(values: Array) -> Mask:
    if values.dtype.kind in "OmM":
        import pandas as pd

        return pd.isna(values)
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)


def as_numbers(values: Any, name: str) -> Floats:
    """A copy in double precision, with NaN for gaps."""
    array = as_array(values, name)
    if array.dtype.kind in "fiub":
        return array.astype(float)
    if array.dtype.kind not in "OUST":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}.")
    array = np.where(gaps_in(array), np.nan, array.astype(object))
    try:
        return array.astype(float)
    except (TypeError, ValueError):
        place, value = next((place, value) for place, value in np.ndenumerate(array) if not _is_number(value))
        raise TextError(
            f"{name} must hold numbers, but has {value!r}{_position(place)}.", value, (*place, 0)[0]
        ) from None


def refuse(bad: Mask, values: Array, name: str, reason: str) -> None:
    """Raises if any value is bad, quoting the first."""
    if bad.any():
        place = tuple(np.argwhere(bad)[0])
        shown = place[:1] if bad.ndim == 2 and bad.shape[1] == 1 else place
        raise ValueError(f"{name} has {values.item(place)!r}{_position(shown)}: {reason}.")


def distinct(values: Array, name: str) -> Array:
    """The sorted labels, without gaps."""
    present = values[~gaps_in(values)]
    try:
        return np.array(sorted(set(present.tolist()))) if values.dtype.kind == "O" else np.unique(present)
    except TypeError:
        raise TypeError(f"{name} mixes labels of different types, such as numbers and text.") from None


def codes_of(values: Array, labels: Array, name: str) -> Ints:
    """Each value's position in `labels`, and -1 for a gap."""
    gaps = gaps_in(values)
    if values.dtype.kind in "fiub" and labels.dtype.kind in "fiub" and len(labels):
        codes = np.searchsorted(labels, values).clip(max=len(labels) - 1)
        codes[labels[codes] != values] = -1
    else:
        # One reader gives the label 1 where another gives "1".
        position = {key: k for k, label in enumerate(labels.tolist()) for key in (str(label), label)}
        codes = np.array(
            [position[v] if v in position else position.get(str(v), -1) for v in values.tolist()], np.int64
        )
    refuse((codes < 0) & ~gaps, values, name, f"the model knows only {listing(labels.tolist())}")
    return codes


def listing(items: list[Any], most: int = 6) -> str:
    shown = ", ".join(map(repr, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _position(place: tuple[int, ...]) -> str:
    return "".join(
        f"{lead} {axis} {index}" for lead, axis, index in zip((" in", ","), ("row", "column"), place, strict=False)
    )
