"""The interface through which cross-validation uses the folds. Each backend implements `FoldedData`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from lambdapath._support.types import Array, Floats, Ints
from lambdapath.designs import Moments
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.schema import UNSEEN
from lambdapath.losses import MomentSample, Sample
from lambdapath.problem.solution import Solution
from lambdapath.results.model import FittedModel
from lambdapath.results.records import Fit
from lambdapath.selection.metrics import Metric, RowLosses
from lambdapath.training import Training

T = TypeVar("T")


class FoldedData(ABC):
    """Each fold's training rows, and methods that score a model on its held-out rows."""

    whole: Training  # all rows
    trainings: Sequence[Training]  # each fold's training rows
    names: list[str]  # each fold's name in messages
    repeat: Ints  # the repeat that each fold belongs to
    weights: Floats  # the total weight of each fold's held-out rows
    ids: Any  # each row's fold, or None if the rows are not in memory
    moments: "FoldMoments | None" = None  # set for least squares with many more rows than columns
    shares_reads = False  # whether the path on all rows should advance with the folds, to share their reads of X

    @property
    def is_holdout(self) -> bool:
        return len(self.names) == 1

    @abstractmethod
    def may_pause(self, fold: int, size: int) -> bool:
        """Return whether there is room to keep this fold's solver, with `size` nonzeros, while the others catch up."""

    @abstractmethod
    def row_losses(self, fold: int, model: FittedModel, metric: Metric, baseline: FittedModel | None) -> RowLosses:
        """Apply `Metric.row_losses` to the fold's held-out rows."""

    def each_with_whole(self, whole: Callable[[], Solution], function: Callable[[int], T]) -> tuple[Solution, list[T]]:
        """Do what `each` does, and call `whole` at the same time. This is used only if `shares_reads`."""
        raise NotImplementedError

    def held_out_parts(self, metric: Metric) -> tuple[list[Ints], Floats]:
        """Return a hold-out's rows followed by a few random parts of them, and the total weight of each of those sets.

        This and `score_sets` serve the metrics that have no loss for each row, which need the rows in memory.
        """
        raise NotImplementedError

    def score_sets(self, fold: int, model: FittedModel, metric: Metric, sets: list[Ints]) -> Floats:
        """Score every λ of `model` on each of these sets of the fold's held-out rows. The result is (sets, lambdas)."""
        raise NotImplementedError

    @abstractmethod
    def score_rows(self, fold: int, model: FittedModel, metric: Metric) -> Floats:
        """Score every λ of `model` on the fold's held-out rows."""

    @abstractmethod
    def predict_held_out(self, models: list[FittedModel], kind: str) -> Array:
        """Predict each row with the model of the fold that held it out, averaging over the repeats."""

    @abstractmethod
    def residuals(self, models: list[FittedModel]) -> tuple[list[Floats], int]:
        """For a location family, return each fold's held-out residuals, and how many distinct rows have one."""

    @abstractmethod
    def each(self, function: Callable[[int], T]) -> list[T]:
        """Call `function` with the number of each fold, perhaps in parallel, and return the results in order."""

    def release(self) -> None:
        """Free the memory that the folds shared while they were fitted."""
        self.moments = None
        self.whole.release()

    def whole_sample(self) -> Sample:
        return self.moments.training(None) if self.moments else self.whole.sample()

    def sample(self, fold: int) -> Sample:
        """Return what a fold's problem is built from: its training rows, or just their moments."""
        moments = self._moments_for(fold)
        return moments.training(fold) if moments else self.trainings[fold].sample()

    def score(self, fold: int, fit: Fit, gamma: float, metric: Metric) -> Floats:
        """Score every λ of a fold's fit at this γ. A squared error comes from the moments, if there are any."""
        solution = fit.blend(gamma)
        if metric.name == "mse" and (moments := self._moments_for(fold)):
            columns, coefs = _with_unseen_levels(fit.encoder, solution)
            errors = moments.held_out(fold).squared_error(columns, coefs, solution.intercepts)
            return (errors / np.square(fit.family._response_scales or 1.0)).sum(axis=1)
        return self.score_rows(fold, FittedModel.of(fit, solution, gamma), metric)

    def _moments_for(self, fold: int) -> "FoldMoments | None":
        """Return the shared moments, unless there are none or this fold has learned different columns."""
        same_columns = self.moments and self.trainings[fold].encoder.has_columns_of(self.whole.encoder)
        return self.moments if same_columns else None


def _with_unseen_levels(encoder: Encoder, solution: Solution) -> tuple[Ints, Floats]:
    """Return the columns and coefficients, giving each level that the fit did not see its factor's mean effect."""
    with_unseen = [(basis, span) for basis, span in encoder.factors() if not basis.present.all()]
    if not with_unseen:
        return solution.columns, solution.coefs
    level_columns = [np.arange(span.start, span.stop) for _, span in with_unseen]
    columns = np.unique(np.concatenate([solution.columns, *level_columns]))
    coefs = solution.coefs_on(columns)
    flat = coefs.reshape(-1, len(columns)).T
    for basis, span in with_unseen:
        level_coefs = flat[columns.searchsorted(span.start) :][: basis.width]
        # The table's last two rows are for an unseen level and a missing value, which have no columns.
        level_coefs[:] = basis.pieces(level_coefs).table[basis.skipped : UNSEEN, 0]
    return columns, coefs


class FoldMoments:
    """The means and cross-products of each fold's held-out rows, so that one read of X serves every fold.

    A fold trains on the other folds' moments, merged. Subtracting its moments from the total would be simpler, but the
    held-out rows would then affect its fit through rounding.
    """

    def __init__(self, moments: list[Moments], repeat: Ints, n_outputs: int) -> None:
        """A hold-out and forward folds have one more block of `moments`, for the rows that are never held out."""
        self.moments, self.n_outputs = moments, n_outputs
        # For each fold, the merged moments of the folds before it and of those after it, within its repeat.
        self._others: list[list[Moments]] = []
        if len(moments) > len(repeat):
            self._others = [[merged] for merged in accumulate([moments[-1], *moments[:-2]])]
            return
        for r in range(repeat[-1] + 1):
            folds = [moments[fold] for fold in np.flatnonzero(repeat == r)]
            before = [[], *([merged] for merged in accumulate(folds[:-1]))]
            after = [[], *([merged] for merged in accumulate(folds[:0:-1]))][::-1]
            self._others += [earlier + later for earlier, later in zip(before, after, strict=True)]

    def of_responses(self, columns: slice) -> "FoldMoments":
        """Return the moments of X and of only these responses."""
        width = len(self.moments[0].mean) - self.n_outputs
        kept = np.concatenate([np.arange(width), width + np.arange(self.n_outputs)[columns]])
        narrowed = copy.copy(self)
        narrowed.n_outputs = len(kept) - width
        narrowed.moments = [moments.take(kept) for moments in self.moments]
        narrowed._others = [[moments.take(kept) for moments in others] for others in self._others]
        return narrowed

    def training(self, fold: int | None) -> MomentSample:
        """Return the moments of a fold's training rows, or of all rows if `fold` is None."""
        last = len(self._others) - 1
        first, *rest = [*self._others[last], self.moments[last]] if fold is None else self._others[fold]
        return MomentSample(sum(rest, first), self.n_outputs)

    def held_out(self, fold: int) -> MomentSample:
        return MomentSample(self.moments[fold], self.n_outputs)
