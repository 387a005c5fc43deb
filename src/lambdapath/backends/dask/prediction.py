"""Predictions and scores for new rows in partitions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from lambdapath._support import runtime
from lambdapath.backends.dask import passes
from lambdapath.backends.dask.collection import Collection, Part


def lazy_rows(X: Any, values: dict[str, Any], function: Callable[[Any, dict[str, Any]], Any], empty: np.ndarray) -> Any:
    """A Dask array of `function(X, values)` on each partition. `empty` is its result for no rows."""
    collection = Collection(X, values, passes.compute)
    parts = collection.map(partial(_apply, function))
    lengths: Any = collection.lengths or [np.nan] * len(parts)
    blocks = [
        da.from_delayed(dask.delayed(_or_empty)(part, empty), (length, *empty.shape[1:]), meta=empty)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(blocks, allow_unknown_chunksizes=True)


def summed_rows(X: Any, values: dict[str, Any], function: Callable[[Any, dict[str, Any]], Any]) -> Any:
    with runtime.running():
        return passes.total(Collection(X, values, passes.compute).map(partial(_apply, function)))


def _apply(function: Callable[[Any, dict[str, Any]], Any], part: Part) -> Any:
    return function(part.X, part.values)


def _or_empty(result: np.ndarray | None, empty: np.ndarray) -> np.ndarray:
    return empty if result is None else result
