"""The folds of several responses on one X, which share as much work as their searches have in common.

Responses that are missing in the same rows form a group, for which X is read and encoded once. If their folds are the
same too, so are the folds' encoders. For tall least squares, one pass then sums the cross-products of X with itself and
with all of those responses.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from lambdapath._support.tiles import even_slices
from lambdapath.backends import backend_for
from lambdapath.backends.base import Backend, row_values
from lambdapath.backends.in_memory import InMemory, MemoryFolded, MemoryTraining, make_folds
from lambdapath.errors import InputError
from lambdapath.inputs.dataset import Dataset
from lambdapath.inputs.options import FoldOptions, Options
from lambdapath.inputs.responses import Responses
from lambdapath.inputs.training_rows import read_responses, with_response
from lambdapath.losses.sample import without_offset
from lambdapath.selection.folded import FoldedData
from lambdapath.selection.folds import FoldPlan
from lambdapath.selection.metrics import Metric

MIN_RESPONSES_PER_PASS = (
    64  # A pass also multiplies the responses by each other, so it takes about as many as X is wide.
)

# A response's name, and a function that returns its folds or raises the error that `cv_path` would.
Prepared = tuple[Any, Callable[[], FoldedData]]


@dataclass
class ResponseFolds:
    """Prepares the folds of each response in turn. The fields after `responses` are those of `Backend.folded`."""

    backend: Backend
    responses: Responses
    options: Options
    fold_options: FoldOptions
    metric: Metric
    searches: int

    def __iter__(self) -> Iterator[Prepared]:
        """Yield every response, in an order that keeps those of one group together."""
        # A response that finds its own interactions has its own columns, and so shares nothing.
        if not isinstance(self.backend, InMemory) or self.options.encoding.finds_pairs:
            yield from ((name, partial(self._alone, name)) for name in self.responses.by_name)
            return
        self._in_memory, self._plan = self.backend, FoldPlan.read(self.fold_options)
        self._first: Dataset | None = None
        for group in self._groups():
            yield from self._prepare_group(group)

    def _alone(self, name: Any) -> FoldedData:
        X, y, options = self.responses.alone(name, self.options)
        return self.backend.folded(X, y, options, self.fold_options, self.metric, self.searches)

    def _groups(self) -> list[dict[Any, Dataset | None]]:
        """Read just the responses, and group them by their missing rows. One that cannot be read so stands alone."""
        X = self.responses.X
        if not backend_for(X).takes_numpy and len(X.shape) == 2:
            X = np.zeros((X.shape[0], 1))  # Only its rows are counted here, so X stays on its device.
        read = read_responses(X, self.responses.by_name, self.options.encoding)
        groups: dict[Any, dict[Any, Dataset | None]] = {}
        for name in self.responses.by_name:
            key = tuple(rows.tobytes() for rows in read[name].missing_in_roles().values()) if name in read else object()
            groups.setdefault(key, {})[name] = read.get(name)
        return list(groups.values())

    def _prepare_group(self, group: dict[Any, Dataset | None]) -> Iterator[Prepared]:
        """Read X with the first response that allows it, and give the same rows to the others."""
        template: MemoryTraining | None = None
        trainings = {}
        for name, response in group.items():
            try:
                if template is None or response is None:
                    template = self._read(name)
                    trainings[name] = template.for_dataset(template.dataset)
                else:
                    trainings[name] = template.for_dataset(
                        with_response(template.dataset, response, self.options.encoding)
                    )
            except InputError as error:
                yield name, partial(_raise, error)
        if template:
            names = list(trainings)
            for part in even_slices(len(names), max(template.encoder.width, MIN_RESPONSES_PER_PASS)):
                yield from self._prepare_folds({name: trainings.pop(name) for name in names[part]})

    def _read(self, name: Any) -> MemoryTraining:
        """Read all the data for one response. Its numbers are those of the first, so that no result holds a copy."""
        X, y, options = self.responses.alone(name, self.options)
        training = self._in_memory.read(X, row_values(y, options, self.fold_options, self._plan), options)
        dataset = training.dataset
        first = self._first = self._first or dataset
        if np.array_equal(dataset.values.positions, first.values.positions):
            dataset.X, dataset.values = first.X, replace(first.values, level_codes=dataset.values.level_codes)
        return training

    def _prepare_folds(self, trainings: dict[Any, MemoryTraining]) -> Iterator[Prepared]:
        """Make the folds once for all of these responses that would get the same ones."""
        first = next(iter(trainings.values()))
        try:
            sharing = [name for name, each in trainings.items() if each is first or self._same_folds(first, each)]
            outcomes = [
                without_offset(trainings[name].dataset.outcome) for name in sharing if first.family._is_least_squares
            ]
            shared = self._folded(first.for_dataset(first.dataset), [outcome.y for outcome in outcomes])
        except InputError:  # Each response is left to report its own error.
            sharing = []
        ends = np.cumsum([trainings[name].dataset.outcome.y.shape[1] for name in sharing]).tolist()
        for name, start, end in zip(sharing, [0, *ends], ends, strict=False):
            yield name, partial(shared.for_response, trainings.pop(name), slice(start, end))
        for name, training in trainings.items():
            yield name, partial(self._folded, training)

    def _folded(self, whole: MemoryTraining, responses: list[Any] | None = None) -> MemoryFolded:
        stop_early, y = self.fold_options.stop_early, np.hstack(responses) if responses else None
        return self._in_memory.folded_type(whole, self._plan, self.options, self.searches, stop_early, y)

    def _same_folds(self, first: MemoryTraining, other: MemoryTraining) -> bool:
        plan, family = self._plan, first.family
        if family._n_outputs(first.dataset.outcome.y) != family._n_outputs(other.dataset.outcome.y):
            return False  # It needs another estimate of memory.
        if plan.splitter is None:
            return bool(plan.fixed_by) or family._fold_strata(first.dataset.per_row["y"][first.rows]) is None
        ours, theirs = make_folds(first.dataset, plan), make_folds(other.dataset, plan)
        return not (ours.trains or theirs.trains) and np.array_equal(ours.ids, theirs.ids)


def _raise(error: Exception) -> FoldedData:
    raise error
