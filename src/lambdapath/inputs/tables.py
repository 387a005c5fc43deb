"""pandas, Polars and Arrow tables, read through Narwhals."""

import unicodedata
from dataclasses import dataclass, field
from numbers import Number
from typing import Any

import numpy as np

from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath._support.vectors import as_array, listing
from lambdapath.inputs.arguments import suggestion
from lambdapath.inputs.text import date_error


class MissingColumnError(ValueError):
    """A table lacks a column that was asked for."""


@dataclass(frozen=True)
class LevelCounts:
    """Each label's number of rows and first row. With `gaps`, those need a level of their own."""

    rows: dict[str, int] = field(default_factory=dict)
    first: dict[str, int] = field(default_factory=dict)
    gaps: bool = False
    declared: bool = False

    def merged(self, later: "LevelCounts", offset: int) -> "LevelCounts":
        rows = {label: self.rows.get(label, 0) + later.rows.get(label, 0) for label in self.rows | later.rows}
        first = {label: self.first[label] if label in self.first else offset + later.first[label] for label in rows}
        return LevelCounts(rows, first, self.gaps or later.gaps, self.declared or later.declared)


@dataclass(frozen=True)
class Labels:
    """A column as codes into `labels`, with -1 for a gap. `declared` says that its type already marks it a factor."""

    codes: Ints
    labels: list[str]
    declared: bool

    def counts(self, rows: Mask, with_gaps: bool) -> LevelCounts:
        present = np.flatnonzero(rows & (self.codes >= 0))
        counts = np.bincount(self.codes[present], minlength=len(self.labels))
        first = np.zeros(len(self.labels), np.int64)
        first[self.codes[present[::-1]]] = present[::-1]
        used = np.flatnonzero(counts)
        by_label = ({self.labels[k]: int(values[k]) for k in used} for values in (counts, first))
        return LevelCounts(next(by_label), next(by_label), with_gaps and len(present) < rows.sum(), self.declared)


def as_table(X: Any) -> "Table | None":
    if isinstance(X, np.ndarray) and X.dtype.names:
        return table_of(X)
    if isinstance(X, np.ndarray | list | tuple) or type(X).__module__.startswith("scipy"):
        return None
    import narwhals as nw

    if type(X).__name__ == "RecordBatch":
        import pyarrow as pa

        X = pa.table(X)
    try:
        frame = nw.from_native(X, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"X has repeated column names. {error}") from None
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            "X is a lazy table. Collect it first: only fit_path, cv_path, predict and score take Dask frames."
        )
    return Table(frame) if isinstance(frame, nw.DataFrame) else None


def table_of(X: Any, names: list[str] | None = None) -> "Table":
    """An array as a table."""
    import narwhals as nw
    import pandas as pd

    array = as_array(X, "X")
    if not array.dtype.names and (array.ndim != 2 or (names is not None and array.shape[1] != len(names))):
        wanted = "two dimensions" if names is None else f"{len(names)} columns ({listing(names)})"
        raise ValueError(f"X has shape {array.shape}, and must be a dense array or a table with {wanted}.")
    frame = (
        pd.DataFrame(array)
        if array.dtype.names
        else pd.DataFrame(array, columns=names or [f"x{j}" for j in range(array.shape[1])])
    )
    return Table(nw.from_native(frame))


class Table:
    def __init__(self, frame: Any) -> None:
        self.frame, self.shape = frame, frame.shape
        self._labels: dict[tuple[str, bool], Floats | Labels] = {}
        self._keys: dict[str, Any] = {}
        for key in frame.columns:
            if self._keys.setdefault(str(key).strip(), key) is not key:
                raise ValueError(f"X has more than one column named {str(key).strip()!r}.")
        self.names = list(self._keys)
        self._types = dict(zip(self.names, frame.schema.dtypes(), strict=True))

    def find(self, name: Any, purpose: str) -> str:
        if (found := str(name).strip()) in self._keys:
            return found
        near = suggestion(found, self.names) or f" Its columns are {listing(self.names, 8)}."
        raise MissingColumnError(f"The table has no column {found!r}, which {purpose}.{near}")

    def values(self, name: str) -> Array:
        """A column for use as y, weights or the like."""
        if self._types[name].is_temporal():
            return self._series(name).to_numpy()
        column = self.read(name)
        if not isinstance(column, Labels):
            integers = self._types[name].is_integer() and not np.isnan(column).any()
            return self._series(name).to_numpy().astype(np.int64) if integers else column
        if not _holds_text(series := self._series(name)):
            return series.to_numpy()
        return np.array([*column.labels, None], dtype=object)[column.codes]

    def is_number(self, name: str) -> bool:
        return bool(self._types[name].is_numeric())

    def numbers(self, names: list[str]) -> Array:
        """Numeric columns as one array, which may be the caller's own memory."""
        places = {name: j for j, name in enumerate(self.names)}
        array = self.frame[:, [places[name] for name in names]].to_numpy()
        return array if array.dtype.kind in "fiu" else np.column_stack([np.asarray(self.read(name)) for name in names])

    def read(self, name: str, as_labels: bool = False) -> "Floats | Labels":
        import narwhals as nw

        if self.is_number(name) and not as_labels:
            return np.asarray(self._series(name).cast(nw.Float64).to_numpy(), dtype=float)
        if as_labels and isinstance(known := self._labels.get((name, False)), Labels):
            return known
        if (name, as_labels) not in self._labels:
            self._labels[name, as_labels] = self._factorize(name, as_labels)
        return self._labels[name, as_labels]

    def _factorize(self, name: str, as_labels: bool) -> "Floats | Labels":
        import narwhals as nw
        import pandas as pd

        series, dtype = self._series(name), self._types[name]
        if dtype.is_temporal() and not as_labels:
            raise date_error(name, series.drop_nulls()[0] if series.null_count() < len(series) else None)
        if dtype.is_nested():
            raise TypeError(f"Column {name!r} holds {dtype}, and a cell must be one number or one label.")
        try:
            codes, uniques = pd.factorize(series.to_pandas())
        except TypeError:
            raise TypeError(
                f"Column {name!r} holds lists or the like, and a cell must be one number or one label."
            ) from None
        found = list(uniques)
        declared = (
            as_labels
            or dtype in (nw.Categorical, nw.Enum, nw.Boolean)
            or any(isinstance(v, bool | np.bool_) for v in found)
        )
        if not declared and all(isinstance(value, Number) for value in found):
            return np.array([*found, np.nan], dtype=float)[codes]
        if not declared and hasattr(found[0], "strftime"):
            raise date_error(name, found[0])
        position: dict[str, int] = {}
        merged = [position.setdefault(text, len(position)) if text else -1 for text in map(as_label, found)]
        return Labels(np.array([*merged, -1])[codes], list(position), declared)

    def _series(self, name: str) -> Any:
        return self.frame.get_column(self._keys[name])


def as_label(value: Any) -> str:
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return unicodedata.normalize("NFC", " ".join(str(value).strip("\0").split()))


def _holds_text(series: Any) -> bool:
    present = series.drop_nulls()
    return len(present) > 0 and isinstance(present[0], str)
