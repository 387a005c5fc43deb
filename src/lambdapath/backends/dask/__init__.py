"""The backend for Dask arrays and data frames, whose rows need never be in memory at once.

The solver runs on the client. Each pass sends coefficients to the workers, which run the in-memory code on their
partitions and send back only sums.

`collection` pairs the partitions of X with y and the weights, and runs passes. `worker` is what runs on a partition.
`data` finds the schema and the folds. `training` presents all this to the solver as an ordinary loss.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from lambdapath._support import runtime
from lambdapath.backends.base import Backend, RowFunction, row_values
from lambdapath.backends.dask.collection import Collection, Partition, shuffled_error, sum_partitions
from lambdapath.backends.dask.data import PartitionedData, unsupported
from lambdapath.backends.dask.training import PartitionedFolded, PartitionedTraining
from lambdapath.inputs.options import FoldOptions, Options
from lambdapath.selection.folds import FoldPlan
from lambdapath.selection.metrics import Metric

IN_MEMORY_REMEDY = "compute() the rows or a sample of them, or in a shell give one file"


class OnDask(Backend):
    """The Dask backend. Whatever is not a sum over partitions is refused, with an error that names it."""

    def training(self, X: Any, y: Any, options: Options) -> PartitionedTraining:
        _refuse_options(options)
        training = PartitionedTraining(PartitionedData(X, row_values(y, options), options))
        training.read_ahead()
        return training

    def folded(
        self, X: Any, y: Any, options: Options, fold_options: FoldOptions, metric: Metric, searches: int
    ) -> PartitionedFolded:
        plan = FoldPlan.read(fold_options)
        _refuse_options(options)
        if plan.fixed_by and plan.grouped:
            fixed = {"folds": "labelled folds", "holdout": "a marked holdout", "forward": "forward"}
            raise unsupported(f"fold_groups together with {fixed[plan.fixed_by]}")
        if plan.forward:
            _refuse_text_times(X, fold_options.forward)
        if plan.splitter is not None:
            raise unsupported("a splitter as folds; give a number of folds, or a label for each row")
        if not metric.is_mean:
            raise unsupported(f"metric={metric.name!r}, which is not a sum over rows")
        return PartitionedFolded(PartitionedData(X, row_values(y, options, fold_options, plan), options, plan))

    def map_rows(self, X: Any, values: dict[str, Any], function: RowFunction, empty: Callable[[], np.ndarray]) -> Any:
        _refuse_covariates(values.get("covariates"))
        collection = Collection(X, values)
        no_rows = empty()
        if collection.shuffled:
            remedy = "persist() them first, or predict inside map_partitions."
            raise shuffled_error("predictions could not be paired with them", remedy)
        results = collection.map(partial(_apply, function))
        lengths: Any = collection.lengths or [np.nan] * len(results)
        blocks = [
            da.from_delayed(dask.delayed(_or_empty)(result, no_rows), (length, *no_rows.shape[1:]), meta=no_rows)
            for result, length in zip(results, lengths, strict=True)
        ]
        return da.concatenate(blocks, allow_unknown_chunksizes=True)

    def as_frame(self, X: Any, values: Any, columns: Any) -> Any:
        import pandas as pd

        meta = pd.DataFrame(np.empty((0, len(columns))), columns=columns)
        return values.to_dask_dataframe(columns=columns, meta=meta)

    def sum_rows(self, X: Any, values: dict[str, Any], function: RowFunction, is_sum: bool, what: str) -> Any:
        _refuse_covariates(values.get("covariates"))
        if not is_sum:
            raise unsupported(f"{what}, which is not a sum over rows; {IN_MEMORY_REMEDY}")
        with runtime.running():
            return sum_partitions(Collection(X, values).map(partial(_apply, function)))

    def require_in_memory(self, what: str) -> None:
        raise unsupported(f"{what}, which needs all the rows in memory; {IN_MEMORY_REMEDY}")


def _refuse_covariates(covariates: Any) -> None:
    if covariates is not None:
        raise unsupported("covariates; make them columns of X, with a penalty_factor of 0")


def _refuse_text_times(X: Any, forward: Any) -> None:
    """Refuse dates as text, since one partition may not show which part of them is the day."""
    column = X[forward] if isinstance(forward, str) and forward in getattr(X, "columns", ()) else forward
    if hasattr(column, "dask") and column.dtype.kind not in "fiumM":
        raise unsupported("forward times that are neither numbers nor of a date type; convert them with to_datetime")


def _refuse_options(options: Options) -> None:
    _refuse_covariates(options.encoding.covariates)
    if not options.family._sums_over_rows:
        raise unsupported(f"the {options.family.name} family, whose loss is not a sum over rows")
    if options.family._needs_medians:
        raise unsupported(f"the {options.family.name} family, which needs the median of y")
    if options.family._has_thresholds:
        raise unsupported(f"the {options.family.name} family, whose thresholds depend on all the rows at once")
    if unknown := options.family._unknown_settings:
        raise unsupported(f"estimating the {options.family.name} family's {unknown[0]}; give its value")
    if options.encoding.missing in ("impute", "indicate"):
        raise unsupported(
            f"missing={options.encoding.missing!r}; fill in the missing values first, or use missing='drop'"
        )
    if callable(options.per_column.penalty_factor):
        raise unsupported("a function as penalty_factor; lp.AdaptiveLasso() and fixed factors work")
    if options.algorithm.solver != "auto":
        raise unsupported(f"solver={options.algorithm.solver!r}, which would need thousands of passes")


def _apply(function: RowFunction, partition: Partition) -> Any:
    return function(partition.X, partition.values)


def _or_empty(result: np.ndarray | None, empty: np.ndarray) -> np.ndarray:
    return empty if result is None else result
