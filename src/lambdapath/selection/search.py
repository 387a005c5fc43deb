"""The search over λ: a path on all rows, and its cross-validation (Stone, 1974).

As in glmnet, every fold is solved on the grid of the path on all rows. Extending that grid while the score is still
improving is our addition. `stopping` says when a search ends early.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats
from lambdapath.errors import Argument, InputError, MessagePart, NoOptimumError, Use
from lambdapath.families import Family
from lambdapath.inputs.options import Options
from lambdapath.losses import Sample
from lambdapath.problem.problem import PathRun, divergence_error
from lambdapath.problem.solution import Solution, StopReason
from lambdapath.results.records import CvCurve, Fit, GridIndex, Validation
from lambdapath.results.resolver import Resolver
from lambdapath.selection.folded import FoldedData
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import DEFAULT_RULE, best_index
from lambdapath.selection.scoring import Scoring
from lambdapath.selection.stopping import PATIENCE, PairedErrors, count_worse, min_size_to_stop, next_step, step_towards
from lambdapath.training import Training, TrainingProblem

EMPTY_MARGIN = 1.5  # A concave search starts at least this many times above lambda_max.
MAX_EXTENSIONS = 8
EXTENSION_RATIO = 0.1  # each extension takes λ down by this factor
# The grid is extended if the gain that remains exceeds either of these shares, of a standard error or of the score.
MATERIAL_SHARE_OF_SE = 0.1
MATERIAL_SHARE_OF_SCORE = 0.01
# The gain must also exceed a share of the null model's score. It is larger for classes, since separable ones would
# keep gaining for ever.
MIN_GAIN = 1e-13
MIN_GAIN_FOR_CLASSES = 1e-4
FALLING_STEPS = 3  # Past the best λ, the score must improve at this many last steps, since one may be chance.

_RARE_OUTCOME_REMEDY = (
    " Every fold must train on some rows of each kind: merge or leave out what is so rare, or fit the path without "
    "cross-validation."
)


class Search:
    """The search over λ at one l1_ratio: the path on all rows, and each fold's path on the same grid.

    While the search cannot stop, the path on all rows goes ahead alone, and the folds follow one at a time. Once it
    can, all the paths advance together by a few λ at a time. `n_folds` is how many more paths the progress bar should
    expect.
    """

    resolver: Resolver  # set by `solve`
    curve: CvCurve  # set by `validate`

    def __init__(self, training: Training, sample: Sample, options: Options, n_folds: int = 0) -> None:
        self._training, self._options, self._n_folds = training, options, n_folds
        self._problem = problem = training.problem(options, sample)
        self._checksum = training.checksum(sample)
        self._grid = problem.grid()  # the λ that have been solved, and those that may still be
        self._run = PathRun(problem, self._grid, None, options.grid.max_features, options.grid.lambdas is None)
        self._n_solved = self._n_scored = 0
        self._paused: dict[int, tuple[TrainingProblem, PathRun]] = {}  # by fold
        self.folds: list[Resolver] = []
        self.terms: Floats = np.empty(0)  # those of `Scoring`, (terms, gammas, lambdas)
        runtime.current().progress.expect((1 + n_folds) * len(self._grid))

    def solve(self, end: int | None = None) -> None:
        """Continue the path on all rows until it has `end` points, or ends."""
        end = min(end or len(self._grid), len(self._grid))
        if end > self._n_solved:
            self._extend_path(self._run.advance(end - self._n_solved))

    def _extend_path(self, added: Solution) -> None:
        run, problem = self._run, self._problem
        if len(added):
            new = Resolver.of(self._training, problem, self._checksum, added, run.reason)
            self.resolver = Resolver(self.resolver.fit.joined(new.fit), new.source) if self._n_solved else new
        elif not self._n_solved and run.reason == StopReason.DIVERGED:
            raise divergence_error(self._grid[0])
        elif not self._n_solved:
            message = f"The largest λ, {self._grid[0]:g}, already has more nonzero coefficients than "
            raise InputError(message, Argument("max_features"), f", {self._options.grid.max_features}.")
        self._n_solved += len(added)
        if not len(run.remaining):
            runtime.current().progress.expect(self._n_folds * (self._n_solved - len(self._grid)))
            self._grid = self._grid[: self._n_solved]
            self._record_stop(run.reason)

    def validate(self, scoring: Scoring, stop_early: bool | None) -> None:
        """Fit and score the folds, and extend an automatic grid for as long as the score keeps improving."""
        options, metric = self._options, scoring.metric
        if options.grid.lambdas is None and not options.objective.penalty._is_convex and self._problem.lambda_max > 0:
            self._start_above_folds(scoring.folded)
        min_size = min_size_to_stop(stop_early, options.grid)
        if len(self._problem.scaling.columns) * self._problem.n_outputs < min_size:
            min_size = np.inf
        self._search_grid(scoring, min_size)
        for _ in range(MAX_EXTENSIONS if options.grid.lambdas is None else 0):
            paired_errors = partial(self._paired_errors, scoring, max(self._n_scored - PATIENCE, 0))
            if self._stop in (StopReason.MAX_FEATURES, StopReason.DIVERGED, StopReason.FOLD_DIVERGED):
                break
            if not _still_improving(self.curve, metric, options.family, paired_errors):
                break
            self._extend_grid()
            self._search_grid(scoring, min_size)
            if self._stop == StopReason.END_OF_GRID:
                self._record_stop(StopReason.EXTENDED)
        if self.curve.eligible.any():
            best = best_index(self.curve.losses(metric.higher_is_better))
            self.curve = replace(self.curve, paired_se=self._paired_errors(scoring, 0, best))
            is_last = 0 < best.lam == len(self._grid) - 1 and self._grid[-1] > 0
            if is_last and options.grid.lambdas is not None and self._stop == StopReason.END_OF_GRID:
                self._record_stop(StopReason.BEST_AT_END)

    def completed(self) -> Resolver:
        """Return the path on all rows, with the summaries that a saved model needs."""
        return self.resolver.completed(self._problem)

    def _start_above_folds(self, folded: FoldedData) -> None:
        """Put a λ at which every fold is empty before the grid, so that the empty model gets its true score.

        Under a concave penalty, a fold's first coefficient may have its full size just below the fold's `lambda_max`.
        """

        def top(fold: int) -> float:
            with _naming_errors(folded, fold):
                return self._start_fold(folded, fold, None)[0].lambda_max

        self._grid = np.append(max(EMPTY_MARGIN * self._problem.lambda_max, *folded.each(top)), self._grid)
        self._run = PathRun(self._problem, self._grid, None, self._options.grid.max_features, True)
        runtime.current().progress.expect(1 + self._n_folds)

    def _search_grid(self, scoring: Scoring, min_size: float) -> None:
        """Solve and score the rest of the grid, or as much of it as comes before the search stops."""
        end = self._first_chance_to_stop(min_size)
        while self._n_scored < end:
            first = self._n_scored
            self._advance_folds(scoring, end)
            end = self._n_scored
            losses = self.curve.losses(scoring.metric.higher_is_better)
            paired_errors = cache(partial(self._paired_errors, scoring, max(first + 1 - PATIENCE, 0)))
            # The last λ of the grid is no place to stop early.
            for length in self._lengths_if_large(first, min(end, len(self._grid) - 1), min_size):
                if count_worse(losses[:, :length], paired_errors, at_least=PATIENCE) == PATIENCE:
                    self._stop_at(scoring, length, StopReason.PAST_THE_BEST)
                    break
            if end < len(self._grid):
                end += next_step(losses, count_worse(losses, paired_errors))
                if not scoring.folded.shares_reads:
                    self.solve(end)
            end = min(end, len(self._grid))
        self._paused.clear()

    def _first_chance_to_stop(self, min_size: float) -> int:
        """Solve the path on all rows until it is large enough to stop, and return its length there or at its end."""
        if min_size == np.inf:
            self.solve()
        while (first := self._n_solved) < len(self._grid):
            size = int(np.count_nonzero(self.resolver.fit.solution.coefs[-1])) if first else 0
            self.solve(first + step_towards(size, min_size))
            if lengths := self._lengths_if_large(first, self._n_solved, min_size):
                return min(max(lengths[0], self._n_scored + 1 + PATIENCE), self._n_solved)
        return self._n_solved

    def _lengths_if_large(self, first: int, end: int, min_size: float) -> list[int]:
        """Return the path's length at each of these points that has enough nonzero coefficients for a stop."""
        if min_size == np.inf:
            return []
        sizes = np.count_nonzero(self.resolver.fit.solution.coefs[first:end], axis=(1, 2))
        return (first + 1 + np.flatnonzero(sizes >= min_size)).tolist()

    def _stop_at(self, scoring: Scoring, length: int, reason: StopReason) -> None:
        """End the search with this many λ. Any later ones are discarded, so that the steps' lengths do not show."""
        unsolved = len(self._run.remaining) + self._n_folds * (len(self._grid) - self._n_scored)
        runtime.current().progress.expect(-unsolved)
        self._run.close()
        self.resolver, *self.folds = (
            Resolver(path.fit.first(length), path.source) for path in (self.resolver, *self.folds)
        )
        self._grid, self.terms = self._grid[:length], self.terms[:, :, :length]
        self._n_solved = self._n_scored = length
        self._record_stop(reason)
        self.curve = self._pooled_curve(scoring)

    def _record_stop(self, stop: StopReason) -> None:
        self._stop, fit = stop, self.resolver.fit
        reason = stop.describe(self._options.grid.max_features)
        if reason != fit.stop_reason or fit.trace is not None:
            trace = None if fit.trace is None else self._problem.trace[: self._n_solved]
            self.resolver = Resolver(replace(fit, stop_reason=reason, trace=trace), self.resolver.source)

    def _extend_grid(self) -> None:
        """Add smaller λ to the grid, at the same spacing."""
        grid, solved = self._options.grid, self._grid
        step = solved[-1] / solved[-2]
        # The ratio is often a whole number, and the margin keeps rounding from then adding a point.
        count = min(int(np.ceil(np.log(EXTENSION_RATIO) / np.log(step) - 1e-9)), grid.n_lambdas)
        runtime.current().progress.expect((1 + self._n_folds) * count)
        added = solved[-1] * step ** np.arange(1, count + 1)
        self._run = PathRun(self._problem, added, self.resolver.fit.solution, grid.max_features)
        self._grid = np.concatenate([solved, added])

    def _advance_folds(self, scoring: Scoring, end: int) -> None:
        """Solve and score each fold until it has `end` points, and recompute the curve.

        If the path on all rows has fewer, it goes with them. Should it end sooner, their further points are discarded.
        The search ends where any fold's path runs off to infinity.
        """
        advance = partial(self._advance_fold, scoring, end)
        if end <= self._n_solved:
            fitted = scoring.folded.each(advance)
        else:
            added, fitted = scoring.folded.each_with_whole(partial(self._run.advance, end - self._n_solved), advance)
            self._extend_path(added)
        self.folds = [resolver for resolver, _ in fitted]
        reached = min(len(fold.fit.solution) for fold in self.folds)
        terms = np.concatenate([terms[:, :, : reached - self._n_scored] for _, terms in fitted])
        self.terms = np.concatenate([self.terms, terms], axis=2) if self._n_scored else terms
        if end > self._n_solved:
            runtime.current().progress.expect(self._n_folds * (end - self._n_solved))
            end = self._n_solved
            self.folds = [Resolver(fold.fit.first(end), fold.source) for fold in self.folds]
            self.terms = self.terms[:, :, :end]
        self._n_scored = end
        if reached < end:
            self._stop_at(scoring, reached, StopReason.FOLD_DIVERGED)
        else:
            self.curve = self._pooled_curve(scoring)

    def _advance_fold(self, scoring: Scoring, end: int, fold: int) -> tuple[Resolver, Floats]:
        """Start or continue one fold's path. Return all of it, and the terms of the new points' scores."""
        folded = scoring.folded
        training, name = folded.trainings[fold], folded.names[fold]
        earlier = self.folds[fold] if self.folds else None
        with _naming_errors(folded, fold):
            problem, run = self._paused.pop(fold) if fold in self._paused else self._start_fold(folded, fold, earlier)
            if not len(solution := run.advance(end - self._n_scored)):
                if earlier is None:
                    raise divergence_error(self._grid[0])
                return earlier, self.terms[: len(self.terms) // len(self.folds), :, :0]
            added = Resolver.of(training, problem, self._checksum, solution, run.reason)
        if end < len(self._grid) and folded.may_pause(fold, added.fit.solution.coefs[-1].size):
            self._paused[fold] = problem, run
        try:
            terms = scoring.terms(fold, added.fit)
        except InputError as error:
            remedy: list[MessagePart] = [
                " Use fewer ",
                Argument("folds"),
                ", or ",
                Use(metric=training.family._metrics[0]),
                ".",
            ]
            is_too_small = scoring.metric.compares_rows and not folded.is_holdout
            raise error.within(f"the held-out rows of {name}").adding(*remedy if is_too_small else ()) from None
        return Resolver(earlier.fit.joined(added.fit), added.source) if earlier else added, terms

    def _start_fold(self, folded: FoldedData, fold: int, earlier: Resolver | None) -> tuple[TrainingProblem, PathRun]:
        """Set up a fold's solver for the rest of the grid, from the end of its `earlier` path if it has one."""
        options = replace(self._options, algorithm=replace(self._options.algorithm, init=None, trace=False))
        rules = earlier.source.rules if earlier and earlier.source else None
        problem = folded.trainings[fold].problem(options, folded.sample(fold), rules)
        return problem, PathRun(problem, self._grid[self._n_scored :], earlier.fit.solution if earlier else None)

    def _pooled_curve(self, scoring: Scoring) -> CvCurve:
        """Pool the scores so far. `validate` fills in the paired errors at the end."""
        fit, terms = self.resolver.fit.first(self._n_scored), self.terms
        fits = [fit, *(fold.fit for fold in self.folds)]
        # A blend with γ < 1 has no score where any of its refits failed.
        refitted = np.all([path.refits.converged for path in fits if path.refits], axis=0)
        terms[:, :-1] = np.where(refitted, terms[:, :-1], np.nan)  # The last γ is 1.
        mean, se = scoring.pool(terms)
        eligible = np.all([path.solution.converged for path in fits], axis=0) & np.isfinite(mean) & np.isfinite(se)
        gammas, n_nonzero = np.array(fit.gammas), fit.solution.n_nonzero
        return CvCurve(fit.settings.l1_ratio, fit.lambdas, gammas, n_nonzero, mean, se, eligible, paired_se=se)

    def _paired_errors(self, scoring: Scoring, first: int, best: GridIndex) -> Floats:
        """Return the standard error of each point's difference from the best, or NaN before the `first` λ."""
        errors = np.full(self.terms.shape[1:], np.nan)
        errors[:, first:] = scoring.paired_errors(self.terms, [fold.fit for fold in self.folds], best, first)
        return errors


@contextmanager
def _naming_errors(folded: FoldedData, fold: int) -> Iterator[None]:
    """Say in which fold's training rows an error arose."""
    try:
        yield
    except InputError as error:
        needs_remedy = isinstance(error, NoOptimumError) and not error.remedy
        remedy: list[MessagePart] = [_RARE_OUTCOME_REMEDY] if needs_remedy else []
        if isinstance(error, NoOptimumError) and "forward" in folded.whole.encoder.schema.roles:
            remedy += [" With fewer ", Argument("folds"), ", the earliest of them trains on a longer period."]
        raise error.within(f"the training rows of {folded.names[fold]}").adding(*remedy) from None


def fit_all_rows(training: Training, options: Options) -> Resolver:
    """Fit one path, without cross-validation."""
    search = Search(training, training.sample(), options)
    search.solve()
    return search.completed()


def cross_validate(
    folded: FoldedData,
    options: Options,
    l1_ratios: list[float],
    metric: Metric,
    stop_early: bool | None,
    rule: str = DEFAULT_RULE,
) -> tuple[Search, Validation, dict[str, Fit]]:
    """Search each l1_ratio on the same folds.

    Return the best search, the record of all the curves, and every path that was solved, keyed by a description for
    `warn_if_unconverged`. `rule` becomes the result's default for `at`.
    """
    scoring = Scoring.of(folded, metric)
    curves, fits = [], {}
    best, best_loss = None, np.inf
    for l1_ratio in l1_ratios:
        at_ratio = replace(options, objective=replace(options.objective, l1_ratio=l1_ratio))
        search = Search(folded.whole, folded.whole_sample(), at_ratio, len(folded.names))
        search.validate(scoring, stop_early)
        curves.append(search.curve)
        suffix = f" for l1_ratio={l1_ratio:g}" if len(l1_ratios) > 1 else ""
        fits[f"the fit on all rows{suffix}" if suffix else ""] = search.resolver.fit
        fits |= {name + suffix: fold.fit for name, fold in zip(folded.names, search.folds, strict=True)}
        loss = search.curve.losses(metric.higher_is_better).min()
        if best is None or loss < best_loss:
            best, best_loss = search, loss
    assert best is not None
    gamma = best_index(best.curve.losses(metric.higher_is_better)).gamma
    fold_scores = best.terms[: len(folded.names), gamma].copy()
    found = best.resolver.fit.encoder.found_names
    pair_folds = {pair: sum(pair in fold.fit.encoder.found_names for fold in best.folds) for pair in found}
    return best, Validation(metric.name, curves, best.curve, fold_scores, rule, scoring.holdout(), pair_folds), fits


def _still_improving(curve: CvCurve, metric: Metric, family: Family, paired_errors: PairedErrors) -> bool:
    """Return whether a λ below the grid would probably score materially better than the best point.

    The last λ must be the best, or else be on a falling stretch of the curve and not clearly worse than the best.
    """
    losses = curve.losses(metric.higher_is_better)
    if len(curve.lambdas) < 2 or not np.isfinite(losses[:, -1]).any():
        return False
    best = best_index(losses)
    is_last = best.lam == len(curve.lambdas) - 1
    tail = losses[best.gamma if is_last else losses[:, -1].argmin(), -1 - FALLING_STEPS :]
    if not (is_last or (np.isfinite(tail).all() and (np.diff(tail) < 0).all())):
        return False
    # Estimate the gain that remains down to λ = 0, supposing that the score keeps falling in proportion to λ.
    step = curve.lambdas[-1] / curve.lambdas[-2]
    remaining = (tail[-2] - tail[-1]) * step / (1 - step) - (tail[-1] - losses[best])
    material = min(MATERIAL_SHARE_OF_SE * curve.se[best], MATERIAL_SHARE_OF_SCORE * abs(losses[best]))
    negligible = MIN_GAIN_FOR_CLASSES if family._is_classifier else MIN_GAIN
    null_score = curve.mean[-1, 0]  # at γ = 1 and the largest λ
    return bool(remaining > max(material, negligible * abs(null_score))) and not count_worse(losses, paired_errors)
