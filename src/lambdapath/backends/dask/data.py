"""Training data and folds in partitions."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.backends.dask import passes, sums
from lambdapath.backends.dask.collection import Collection, Part
from lambdapath.backends.dask.loss import PartitionedSample
from lambdapath.backends.dask.sums import Request
from lambdapath.families import Cox
from lambdapath.inputs.dataset import NO_ROWS
from lambdapath.inputs.options import Coding, Grid, Options, PerColumn, PerRow, Study
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.survey import Given, Survey, survey
from lambdapath.losses import MomentSample, Sample
from lambdapath.problem.solution import Solution
from lambdapath.problem.training import Tally, Training
from lambdapath.results.path import Path
from lambdapath.selection.dealing import Census, Dealer
from lambdapath.selection.folded import Blocks, Folded
from lambdapath.selection.folds import FoldPlan
from lambdapath.selection.metrics import Metric

Result = TypeVar("Result")

MOST_MOMENTS = 2e7  # entries in one partition's Gram matrices
MOST_FOLDS = 200  # each has a thread


def refuse_unsupported(options: Options, plan: FoldPlan | None = None, metric: Metric | None = None) -> None:
    refusals = {
        "the cox family, whose risk sets span all rows": isinstance(options.family, Cox),
        "missing='impute'; fill the gaps first, or use missing='drop'": options.coding.missing == "impute",
        "a function as penalty_factor; lp.AdaptiveLasso() and fixed factors work": callable(
            options.per_column.penalty_factor
        ),
        f"solver={options.study.solver!r}, which would need thousands of passes": options.study.solver != "auto",
        "fold_groups together with labelled folds": plan and plan.labelled and plan.grouped,
        "a splitter as folds; give a number of folds, or a label for each row": plan and plan.splitter is not None,
        f"metric={metric and metric.name!r}, which is not a sum over rows": metric and not metric.is_mean,
    }
    for what, refused in refusals.items():
        if refused:
            raise ValueError(f"Dask input does not support {what}.")


class PartitionedData:
    def __init__(self, X: Any, values: dict[str, Any], options: Options, plan: FoldPlan | None = None) -> None:
        self.collection = Collection(X, values, passes.compute)
        self.family, self.shared = options.family, passes.SharedPasses(self.answer)
        # Workers need few of the options, and the rest may be large or impossible to send.
        self._options = replace(options, grid=Grid(), per_row=PerRow(), per_column=PerColumn(), study=Study())
        self.schema, self.dealer = self._survey(values, plan)

    def suits_moments(self, blocks: int) -> bool:
        rows = sum(self.collection.lengths or [1000])
        return (
            self.family.least_squares
            and self.schema.width <= max(rows, 100)
            and blocks * self.schema.width**2 <= MOST_MOMENTS
        )

    def ask(self, fold: int | None, function: Callable[..., Any], arguments: tuple[Any, ...], **details: Any) -> Any:
        if (answer := self.shared.ask(Request(function, arguments, fold, **details))) is None:
            raise ValueError(NO_ROWS)
        return answer

    def answer(self, requests: list[Request]) -> list[Any]:
        schema, keys, read = self._narrowed(requests)
        options = self._options if read is None else replace(self._options, coding=Coding(self.schema.missing))
        found = passes.total(self.collection.map(sums.Answering(options, schema, read, self.dealer, requests), keys))
        return found or [None] * len(requests)

    def _narrowed(self, requests: list[Request]) -> tuple[Schema, list[Any] | None, Ints | None]:
        """What to read for these requests: its schema, its columns in the collection, and in the matrix."""
        schema, wanted = self.schema, [request.columns for request in requests if request.columns is not None]
        # A dropped row may have its gap in any column.
        if len(wanted) < len(requests) or schema.missing == "drop" or (schema.variables and not schema.named):
            return schema, None, None
        columns = np.unique(np.concatenate([[0], *wanted]))
        if 2 * len(columns) > schema.width:
            return schema, None, None
        if schema.variables is None:
            return replace(schema, width=len(columns)), columns.tolist(), columns
        spans = [(v, span) for v, span in schema.spans() if np.ptp(np.searchsorted(columns, [span.start, span.stop]))]
        read = np.concatenate([np.arange(span.start, span.stop) for _, span in spans])
        names = {variable.name for variable, _ in spans} | {
            name for names in schema.roles.values() for name in names or ()
        }
        keys = [key for key in self.collection.X.columns if str(key).strip() in names]
        return replace(schema, width=len(read), variables=tuple(variable for variable, _ in spans)), keys, read

    def _survey(self, values: dict[str, Any], plan: FoldPlan | None) -> tuple[Schema, Dealer | None]:
        collection, options = self.collection, self._options
        if (schema := self._schema_without_reading(values)) and not plan:
            return schema, None
        plain = schema and options.family.least_squares and options.coding.missing == "error"
        if (
            plan
            and plain
            and collection.lengths
            and {role for role in values if values[role] is not None} <= {"y", "offset"}
        ):
            assert schema
            return schema, Dealer(plan, [Census.plain(length) for length in collection.lengths])
        found = passes.compute(collection.map(partial(_survey_part, options, plan)))
        collection.lengths = [part[0].n_rows if part else 0 for part in found]
        if not any(part[2] for part in found if part):
            raise ValueError(NO_ROWS)
        schema = passes.add(*(part[0] for part in found if part)).learn(options)
        return schema, Dealer(plan, [part[1] if part else Census.plain(0) for part in found]) if plan else None

    def _schema_without_reading(self, values: dict[str, Any]) -> Schema | None:
        """If the column types say all there is to know."""
        if self.family.classifies or self._options.coding.categorical is not None:
            return None
        X, names = self.collection.X, self.collection.names
        one_row = X._meta_nonempty[:1] if self.collection.is_frame else np.zeros((1, X.shape[1]))
        stand_ins = {role: names.get(role, np.ones(1)) for role in values}
        found = survey(Given.read(one_row, stand_ins, self._options), self._options)[0]
        return None if found.factors else found.learn(self._options)


def _survey_part(options: Options, plan: FoldPlan | None, part: Part) -> tuple[Survey, Census | None, bool]:
    given = Given.read(part.X, part.values, options)
    found, usable = survey(given, options)
    if found.labels is not None and found.labels.dtype.kind == "f" and len(found.labels) > 2000:
        found = replace(
            found, labels=np.concatenate([found.labels[:1000], found.labels[-1000:]])
        )  # shares, of which the range is enough
    weighted = given.roles.weights(usable) > 0
    return found, Census.of(plan, given.roles, options.family, weighted) if plan else None, bool(weighted.any())


class PartitionedTraining(Training):
    def __init__(self, data: PartitionedData, fold: int | None = None) -> None:
        self.data, self.fold, self.schema, self.family = data, fold, data.schema, data.family

    def sample(self) -> Sample:
        if self.data.suits_moments(1):
            (moments,) = self.data.ask(self.fold, sums.moments, ())
            return MomentSample(moments, len(moments.mean) - self.schema.width)
        return PartitionedSample(partial(self.data.ask, self.fold), self.family, self.schema.classes)

    def tally(self, solution: Solution, means: Floats) -> Tally:
        return self.data.ask(self.fold, sums.tally, (solution,))


class PartitionedFolded(Folded):
    def __init__(self, data: PartitionedData) -> None:
        assert data.dealer
        self.data, self.names, self.repeat, self.ids = data, data.dealer.names, data.dealer.repeat, None
        if len(self.names) > MOST_FOLDS:
            raise ValueError(f"Dask input does not support more than {MOST_FOLDS} folds, counting repeats.")
        self.weights = np.zeros(len(self.names))
        if data.suits_moments(len(self.names)):
            found = data.answer([Request(sums.moments, (), fold, held_out=True) for fold in range(len(self.names))])
            blocks = [moments for (moments,) in found]
            self.blocks = Blocks(blocks, self.repeat, len(blocks[0].mean) - data.schema.width)
            self.weights = np.array([block.weight for block in blocks])

    def training(self, fold: int | None) -> Training:
        return PartitionedTraining(self.data, fold)

    def score_rows(self, fold: int, solution: Solution, means: Floats, metric: Metric) -> Floats:
        total, self.weights[fold] = self.data.ask(
            fold, sums.score, (solution, metric), held_out=True, columns=solution.columns
        )
        return total / self.weights[fold]

    def predict_held_out(self, paths: list[Path], points: list[Solution], kind: str) -> Array:
        raise ValueError(
            "Dask input does not support out_of_fold. Give folds a label for each row, and predict with fold_paths."
        )

    def each(self, function: Callable[[int], Result], quick: bool) -> list[Result]:
        def as_member(fold: int) -> Result:
            with self.data.shared.membership():
                return function(fold)

        self.data.shared.expect(len(self.names))
        with ThreadPoolExecutor(len(self.names)) as pool:
            try:
                return runtime.spread(as_member, range(len(self.names)), pool)
            except BaseException:
                runtime.current().cancelled.set()  # or leaving the pool would wait for the other folds
                raise
