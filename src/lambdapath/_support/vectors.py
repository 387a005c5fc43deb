"""Converts a user's vectors to numbers or label codes, with errors that point to the offending value."""

import unicodedata
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.errors import Argument, InputError, InputTypeError, MessagePart, Row

MAX_LISTED = 6


def as_array(values: Any, name: str) -> Array:
    """Convert to a NumPy array, in which masked entries become missing. `name` is the argument's, for errors."""
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan if values.dtype.kind in "fiub" else None, values.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(_subject(name), " is not rectangular: its rows differ in length.") from error
    # NumPy would turn a NaN in a list of strings into the text "nan".
    return np.array(values, dtype=object) if array.dtype.kind == "U" and not isinstance(values, np.ndarray) else array


def missing_mask(values: Array) -> Mask:
    if values.dtype.kind in "OmM":
        import pandas as pd

        return pd.isna(values)
    return np.isnan(values) if values.dtype.kind == "f" else np.zeros(values.shape, bool)


def as_numbers(values: Any, name: str) -> Floats:
    """Return a float64 copy, with NaN for missing values."""
    array = as_array(values, name)
    if array.dtype.kind in "fiub":
        return array.astype(float)
    if array.dtype.kind not in "OUST":
        raise InputTypeError(_subject(name), f" must hold real numbers, not {array.dtype}.")
    array = np.where(missing_mask(array), np.nan, array.astype(object))
    try:
        return array.astype(float)
    except (TypeError, ValueError):
        index, value = next((index, value) for index, value in np.ndenumerate(array) if not _is_number(value))
        words = f" must hold numbers, but has {value!r}"
        raise InputTypeError(_subject(name), words, *_location(index), ".", cell=value) from None


def reject_where(bad: Mask, values: Array, name: str, reason: str, whose: str = "") -> None:
    """Raise an error that quotes the first bad value, if any. `whose` follows the name, as in "'s event column"."""
    if bad.any():
        index = tuple(np.argwhere(bad)[0])
        shown = index[:1] if bad.ndim == 2 and bad.shape[1] == 1 else index
        raise InputError(_subject(name), f"{whose} has {values.item(index)!r}", *_location(shown), f": {reason}.")


def as_label(value: Any) -> str:
    """Convert a value to a label: 2.0 becomes "2", and white space and Unicode forms are normalized."""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", " ".join(str(value).strip("\0").split()))


def distinct_labels(values: Array, name: str) -> Array:
    """Return the sorted distinct labels, leaving out missing values."""
    present = values[~missing_mask(values)]
    try:
        return np.array(sorted(set(present.tolist()))) if values.dtype.kind == "O" else np.unique(present)
    except TypeError:
        raise InputTypeError(_subject(name), " mixes labels of different types, such as numbers and text.") from None


def label_codes(values: Array, labels: Array, name: str) -> Ints:
    """Return each value's position in `labels`, or -1 if it is missing. An unknown label is an error."""
    missing = missing_mask(values)
    if values.dtype.kind in "fiub" and labels.dtype.kind in "fiub" and len(labels):
        order = np.argsort(labels)  # A categorical type may declare its labels in any order.
        codes = order[np.searchsorted(labels[order], values).clip(max=len(labels) - 1)]
        codes[labels[codes] != values] = -1
    else:
        # Labels also match by their text, since one file reader gives 1 where another gives "1".
        position = {key: k for k, label in enumerate(labels.tolist()) for key in (str(label), label)}
        found = [position[v] if v in position else position.get(str(v), -1) for v in values.tolist()]
        codes = np.array(found, np.int64)
    reject_where((codes < 0) & ~missing, values, name, f"the model knows only {format_list(labels.tolist())}")
    return codes


def sorted_distinct(values: Ints) -> Ints:
    """Return what `np.unique` does. Its hash table is many times slower on integers that are nearly in order."""
    values = np.sort(values, kind="stable")
    return values[np.append(True, values[1:] != values[:-1])] if len(values) else values


def format_list(items: list[Any], limit: int = MAX_LISTED) -> str:
    """Quote the first few items for a message, and count the rest."""
    shown = ", ".join(map(repr, items[:limit]))
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except (TypeError, ValueError):
        return False
    return True


def _subject(name: str) -> MessagePart:
    return name if name == "X" else Argument(name)


def _location(index: tuple[int, ...]) -> list[MessagePart]:
    parts: list[MessagePart] = [" in ", Row(int(index[0]))] if index else []
    return [*parts, f", column {index[1]}"] if len(index) > 1 else parts


def take_rows(array: Any, rows: Ints) -> Any:
    """Return a copy of `array[rows]`. A column-major array stays so, which makes the copy several times faster."""
    if isinstance(array, np.ndarray) and array.ndim == 2 and array.flags.f_contiguous:
        return array.T.take(rows, axis=1).T
    return array[rows]
