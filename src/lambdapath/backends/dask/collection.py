"""A Dask array or frame, and the values that go with its rows, as a list of lazy parts."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import dask
import numpy as np

from lambdapath._support.vectors import as_array, is_partitioned
from lambdapath.inputs.roles import column_names

Result = TypeVar("Result")


@dataclass(frozen=True)
class Part:
    """One partition, on a worker."""

    index: int
    first_row: int | None
    X: Any
    values: dict[str, Any]

    def attempt(self, function: Callable[["Part"], Result]) -> Result | None:
        """None for an empty partition. An error gets the place where it arose."""
        if not self.X.shape[0]:
            return None
        try:
            with np.errstate(all="ignore"):
                return function(self)
        except (TypeError, ValueError) as error:
            if error.args and isinstance(message := error.args[0], str):
                if (first := self.first_row) is not None:
                    message = re.sub(r"\brow (\d+)", lambda row: f"row {first + int(row[1])}", message)
                message = message.replace(", or missing='impute' to fill the gaps in X", "")
                counting = ", counting rows from its start" * (self.first_row is None)
                error.args = (f"In partition {self.index}{counting}: {message}", *error.args[1:])
            raise


class Collection:
    def __init__(self, X: Any, values: dict[str, Any], count_rows: Callable[[list[Any]], list[int]]) -> None:
        """`count_rows` computes lazy lengths. It is called only if values in memory must be cut to unknown sizes."""
        self.is_frame = hasattr(X, "columns")
        if X.ndim != 2 or not X.shape[1] > 0:
            raise ValueError("X must have two dimensions, and a known number of columns.")
        self.X = X
        self.lengths: list[int] | None = None if self.is_frame or np.isnan(X.shape[0]) else list(X.chunks[0])
        self.names = {role: value for role, value in values.items() if value is None or self._names_columns(value)}
        arrays = {role: value for role, value in values.items() if role not in self.names}
        if self.lengths is None and not all(
            is_partitioned(value) and self._is_alike(value) for value in arrays.values()
        ):
            self.lengths = count_rows([dask.delayed(_rows_of)(block) for block in self._whole])
        self._values = {role: self._cut(role, value) for role, value in arrays.items()}

    @cached_property
    def _whole(self) -> list[Any]:
        return _blocks(self.X)

    def map(self, function: Callable[[Part], Any], columns: list[Any] | None = None) -> list[Any]:
        """A lazy result for each partition, reading only `columns` if they are given."""
        blocks = self._whole if columns is None else _blocks(self.X[columns] if self.is_frame else self.X[:, columns])
        starts = [None] * len(blocks) if self.lengths is None else np.cumsum([0, *self.lengths[:-1]]).tolist()
        shared = dask.delayed(_Task(function, self.names), traverse=False)
        return [
            dask.delayed(_run)(shared, k, start, block, {role: parts[k] for role, parts in self._values.items()})
            for k, (start, block) in enumerate(zip(starts, blocks, strict=True))
        ]

    def _names_columns(self, value: Any) -> bool:
        names = column_names(value)
        return isinstance(value, str) or (self.is_frame and names is not None and len(names) <= len(self.X.columns))

    def _is_alike(self, value: Any) -> bool:
        """Whether it has X's partitions, as far as can be told without reading either."""
        return _count(value) == _count(self.X)

    def _cut(self, role: str, value: Any) -> list[Any]:
        if is_partitioned(value) and (self.lengths is None or not hasattr(value, "chunks") or np.isnan(value.shape[0])):
            if not self._is_alike(value):
                raise ValueError(
                    f"{role} has {_count(value)} partitions of unknown size, but X has {_count(self.X)}. "
                    "Partition them alike."
                )
            return _blocks(value)
        assert self.lengths is not None
        value = value if is_partitioned(value) else as_array(value, role)
        if not value.ndim or len(value) != sum(self.lengths):
            raise ValueError(f"{role} has {len(value) if value.ndim else 'no'} rows, but X has {sum(self.lengths)}.")
        if is_partitioned(value):
            return _blocks(value.rechunk({0: tuple(self.lengths)}))
        return [dask.delayed(part, traverse=False) for part in np.split(value, np.cumsum(self.lengths[:-1], dtype=int))]


class _Task:
    """Opaque to Dask, which would otherwise search its arrays for keys."""

    def __init__(self, function: Callable[[Part], Any], names: dict[str, Any]) -> None:
        self.function, self.names = function, names


def _run(task: _Task, index: int, first_row: int | None, X: Any, values: dict[str, Any]) -> Any:
    X = X.to_scipy_sparse() if hasattr(X, "to_scipy_sparse") else X
    return Part(index, first_row, X, task.names | values).attempt(task.function)


def _rows_of(block: Any) -> int:
    return int(block.shape[0])


def _count(collection: Any) -> int:
    return collection.numblocks[0] if hasattr(collection, "numblocks") else collection.npartitions


def _blocks(collection: Any) -> list[Any]:
    if not hasattr(collection, "numblocks"):
        return list(collection.to_delayed())
    return list((collection.rechunk({1: -1}) if collection.ndim == 2 else collection).to_delayed().ravel())
