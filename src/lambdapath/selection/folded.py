"""Data divided into folds: each fold's training sample, and its score on the rows it held out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Array, Floats, Ints
from lambdapath.designs import Moments
from lambdapath.families import Cox
from lambdapath.inputs.dataset import Dataset
from lambdapath.losses import MomentSample, Sample
from lambdapath.losses.moments import suits_moments
from lambdapath.losses.rows import without_offset
from lambdapath.problem.solution import Solution
from lambdapath.problem.training import MemoryTraining, Training, predictors, score_points
from lambdapath.results.model import from_linear
from lambdapath.results.path import Path
from lambdapath.selection import folds as making
from lambdapath.selection.dealing import Census, Dealer
from lambdapath.selection.folds import FoldPlan, Folds
from lambdapath.selection.metrics import Metric, likeliest

Result = TypeVar("Result")


class Folded(ABC):
    """Fold `None` is the full data."""

    names: list[str]
    repeat: Ints
    weights: Floats
    ids: Any
    blocks: "Blocks | None" = None

    @abstractmethod
    def training(self, fold: int | None) -> Training: ...

    @abstractmethod
    def score_rows(self, fold: int, solution: Solution, means: Floats, metric: Metric) -> Floats: ...

    @abstractmethod
    def predict_held_out(self, paths: list[Path], points: list[Solution], kind: str) -> Array: ...

    def sample(self, fold: int | None) -> Sample:
        return self.blocks.training(fold) if self.blocks else self.training(fold).sample()

    def score(self, fold: int, solution: Solution, means: Floats, metric: Metric) -> Floats:
        if self.blocks and metric.name == "mse":
            return self.blocks.held_out(fold).squared_error(solution.columns, solution.coefs, solution.intercepts)
        return self.score_rows(fold, solution, means, metric)

    def each(self, function: Callable[[int], Result], quick: bool) -> list[Result]:
        """Runs every fold. Threads would only slow `quick` ones, which are mostly the interpreter's work."""
        folds = range(len(self.names))
        return [function(fold) for fold in folds] if quick else runtime.spread(function, folds)


class Blocks:
    """Each fold's moments. A fold trains on the merge of the others, never the total less its own: that would leak."""

    def __init__(self, moments: list[Moments], repeat: Ints, n_outputs: int) -> None:
        self.moments, self.n_outputs = moments, n_outputs
        self._others: list[list[Moments]] = []
        for own in ([block for block, r in zip(moments, repeat, strict=True) if r == k] for k in range(repeat[-1] + 1)):
            before, after = list(accumulate(own[:-1])), list(accumulate(own[:0:-1]))[::-1]
            self._others += [before[f - 1 : f] * (f > 0) + after[f : f + 1] for f in range(len(own))]

    def training(self, fold: int | None) -> MomentSample:
        first, *rest = [self.moments[0], *self._others[0]] if fold is None else self._others[fold]
        return MomentSample(sum(rest, first), self.n_outputs)

    def held_out(self, fold: int) -> MomentSample:
        return MomentSample(self.moments[fold], self.n_outputs)


class MemoryFolded(Folded):
    def __init__(self, dataset: Dataset, plan: FoldPlan) -> None:
        self.dataset, self._weighted = dataset, dataset.outcome.weights > 0
        self.folds = self._divide(plan)
        self.names, self.repeat, self.ids = self.folds.names, self.folds.repeat, self.folds.ids
        self._tests = [test[self._weighted[test]] for test in self.folds.tests]
        self.weights = np.array([dataset.outcome.weights[test].sum() for test in self._tests])
        for f, name in enumerate(self.names):
            if not len(self._tests[f]) or (self.folds.trains and not len(self.folds.train(f, self._weighted))):
                raise ValueError(f"{name.capitalize()} has no held-out rows, or no training rows, with weight.")

    def gather_moments(self) -> None:
        """For tall least squares, one read of X serves every fold."""
        dataset, matrix = self.dataset, self.dataset.features.matrix
        size = len(self.names) * matrix.shape[1] ** 2
        if not dataset.family.least_squares or dataset.features.gaps or self.folds.trains:
            return
        if (
            suits_moments(*matrix.shape, matrix.entries)
            and size <= max(10 * matrix.entries, 10**7)
            and runtime.fits_in_memory(64.0 * size)
        ):
            y = without_offset(dataset.outcome).y
            self.blocks = Blocks(matrix.moments(dataset.outcome.weights, y, self._tests), self.repeat, y.shape[1])
            dataset.check_finite(self.blocks.training(None).summary)

    def training(self, fold: int | None) -> Training:
        return MemoryTraining(self.dataset, None if fold is None else partial(self.folds.train, fold, self._weighted))

    def score_rows(self, fold: int, solution: Solution, means: Floats, metric: Metric) -> Floats:
        def score(rows: Ints) -> Floats:
            features, outcome = self.dataset.take(rows)
            return score_points(features.filled(means), solution, metric.scorer(self.dataset.family, outcome))

        test, weights = self._tests[fold], self.dataset.outcome.weights
        if not (isinstance(self.dataset.family, Cox) and metric.name == "deviance"):
            return score(test)
        # A fold's own risk sets are too small to score it, so it is charged what it adds to the training rows'.
        train = self.folds.train(fold, self._weighted)
        both = np.union1d(train, test)
        return (score(both) * weights[both].sum() - score(train) * weights[train].sum()) / self.weights[fold]

    def predict_held_out(self, paths: list[Path], points: list[Solution], kind: str) -> Array:
        dataset, outputs = self.dataset, paths[0].n_outputs
        exposure = dataset.roles.numbers("exposure")
        total, count = np.zeros((len(dataset.usable), outputs)), np.zeros((len(dataset.usable), 1))
        for rows, path, point in zip(self.folds.tests, paths, points, strict=True):
            features, outcome = dataset.take(rows)
            eta = predictors(features.filled(path.means), point, slice(1))[:, :, 0]
            own = from_linear(
                path,
                eta,
                outcome.offset,
                None if exposure is None else exposure[rows],
                kind.replace("class", "response"),
            )
            total[rows] += own.reshape(len(rows), outputs)
            count[rows] += 1
        mean = total / np.where(count > 0, count, np.nan)
        if kind != "class":
            return mean[:, 0] if outputs == 1 else mean
        assert dataset.schema.classes is not None
        labels = dataset.schema.classes[likeliest(mean)]
        return labels if count.all() else np.where(count[:, 0] > 0, labels, None)  # type: ignore[call-overload]

    def _divide(self, plan: FoldPlan) -> Folds:
        dataset, values = self.dataset, self.dataset.roles.values
        groups = values.get("fold_groups")
        if plan.splitter is None:
            dealer = Dealer(plan, [Census.of(plan, dataset.roles, dataset.family, self._weighted)])
            codes = dealer.deal(dataset)
            tests = [test for own in codes for test in making.members(own, dealer.count)]
            ids = values["folds"].copy() if plan.labelled else codes if plan.repeats > 1 else codes[0]
            folds = Folds(tests, dealer.repeat, dealer.names, ids)
        else:
            target = dataset.outcome.y[:, 2] if isinstance(dataset.family, Cox) else values["y"]
            folds = making.from_splitter(plan.splitter, dataset.usable, target, groups)
        if groups is not None and not plan.count:
            making.check_groups_together(folds, groups, self._weighted)
        return folds
