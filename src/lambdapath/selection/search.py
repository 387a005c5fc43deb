"""Cross-validation at one l1_ratio: the full path, each fold on its grid, and more λ while they help."""

import time
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats
from lambdapath.inputs.options import Options
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution
from lambdapath.problem.stopping import Stop
from lambdapath.problem.training import Training
from lambdapath.results.path import GAMMAS, Path
from lambdapath.selection.folded import Folded
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import Curve, choose, pool

MOST_EXTENSIONS = 8  # each a tenfold fall in λ
QUICK = 0.01  # seconds for a path, below which threads cost more than they save


@dataclass(frozen=True)
class Search:
    path: Path
    folds: list[Path]
    scores: Floats  # (folds, gammas, lambdas)
    curve: Curve


def full_path(training: Training, problem: Problem, fits: int = 1) -> Path:
    """`fits` is how many paths, this among them, the progress bar should expect."""
    options, lambdas = problem.options, problem.grid()
    runtime.current().progress.expect(fits * len(lambdas))
    solution, reason = problem.solve(
        lambdas, max_features=options.grid.max_features, saturation=options.grid.lambdas is None
    )
    runtime.current().progress.expect((fits - 1) * (len(solution) - len(lambdas)))
    if not len(solution):
        raise ValueError(
            f"The largest λ, {lambdas[0]:g}, already has more than max_features={options.grid.max_features} "
            "nonzero coefficients."
        )
    return Path.of(training, problem, solution, reason)


def cross_validate(folded: Folded, options: Options, metric: Metric) -> Search:
    began, training = time.perf_counter(), folded.training(None)
    problem = training.problem(options, folded.sample(None))
    path = full_path(training, problem, 1 + len(folded.names))
    quick = time.perf_counter() - began < QUICK
    in_folds = replace(options, study=replace(options.study, init=None, trace=False))
    fits = folded.each(partial(_fit_fold, folded, in_folds, metric, path.lambdas, None), quick)
    search = _assemble(folded, path, fits)

    for _ in range(MOST_EXTENSIONS):
        if (
            options.grid.lambdas is not None
            or not _still_improving(search.curve, metric)
            or "max_features" in path.stop_reason
        ):
            break
        step = path.lambdas[-1] / path.lambdas[-2]
        lambdas = path.lambdas[-1] * step ** np.arange(
            1, min(np.ceil(np.log(0.1) / np.log(step)), options.grid.n_lambdas) + 1
        )
        runtime.current().progress.expect((1 + len(fits)) * len(lambdas))
        more, reason = problem.solve(lambdas, path.solution, options.grid.max_features)
        reason = Stop.EXTENDED if reason == Stop.END_OF_GRID else reason
        if not len(more):
            return replace(search, path=replace(path, stop_reason=reason.sentence(options.grid.max_features)))
        path = replace(
            _joined(path, Path.of(training, problem, more, reason)),
            trace=problem.trace if options.study.trace else None,
        )
        fits = folded.each(partial(_fit_fold, folded, in_folds, metric, more.lambdas, fits), quick)
        search = _assemble(folded, path, fits)
    return search


def _fit_fold(
    folded: Folded,
    options: Options,
    metric: Metric,
    lambdas: Floats,
    earlier: list[tuple[Path, Floats]] | None,
    fold: int,
) -> tuple[Path, Floats]:
    """A fold's path and its scores (gammas, lambdas), continuing from `earlier` if there is one."""
    training, before = folded.training(fold), earlier[fold][0] if earlier else None
    side = "training"
    try:
        if before and before.source:
            problem = Problem(folded.sample(fold), before.source.rules, options, training.schema.describe)
        else:
            problem = training.problem(options, folded.sample(fold))
        path = Path.of(training, problem, *problem.solve(lambdas, before.solution if before else None))
        side = "held-out"
        scores = np.array([folded.score(fold, path.blend(gamma), path.means, metric) for gamma in _gammas(path)])
    except ValueError as error:
        if error.args and isinstance(error.args[0], str) and not isinstance(error, MemoryError):
            error.args = (f"In the {side} rows of {folded.names[fold]}: {error.args[0]}", *error.args[1:])
        raise
    return (_joined(before, path), np.hstack([earlier[fold][1], scores])) if earlier and before else (path, scores)


def _gammas(path: Path) -> tuple[float, ...]:
    return (1.0,) if path.refits is None else GAMMAS


def _joined(first: Path, second: Path) -> Path:
    refits = Solution.join([first.refits, second.refits]) if first.refits and second.refits else None
    return replace(second, solution=Solution.join([first.solution, second.solution]), refits=refits)


def _assemble(folded: Folded, path: Path, fits: list[tuple[Path, Floats]]) -> Search:
    folds, scores = [fold for fold, _ in fits], np.array([scores for _, scores in fits])
    gammas = np.array(_gammas(path))
    eligible = np.tile(np.all([fit.converged for fit in (path, *folds)], axis=0), (len(gammas), 1))
    refitted = np.all([fit.refits.converged for fit in (path, *folds) if fit.refits], axis=0)
    scores[:, :-1] = np.where(refitted, scores[:, :-1], np.nan)
    mean, se = pool(scores, folded.weights, folded.repeat)
    eligible &= np.isfinite(mean) & np.isfinite(se)
    return Search(path, folds, scores, Curve(path.l1_ratio, path.lambdas, gammas, path.n_nonzero, mean, se, eligible))


def _still_improving(curve: Curve, metric: Metric) -> bool:
    losses = curve.losses(metric.higher_is_better)
    if len(curve.lambdas) < 2 or not np.isfinite(losses[:, -1]).any():
        return False
    g, k = choose(losses, curve.se)["min"]
    if k < len(curve.lambdas) - 1:
        return False
    # What is left to gain, if the score goes on falling in proportion to λ.
    step = curve.lambdas[-1] / curve.lambdas[-2]
    left = (losses[g, -2] - losses[g, -1]) * step / (1 - step)
    return bool(left > max(min(0.1 * curve.se[g, k], 0.01 * abs(losses[g, k])), 1e-13 * abs(curve.mean[-1, 0])))
