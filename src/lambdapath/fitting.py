"""fit_path and cv_path: check, assemble, run."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lambdapath import runtime
from lambdapath.errors import warn_unconverged
from lambdapath.families import Cox, Family
from lambdapath.inputs.dataset import read_training
from lambdapath.inputs.options import ROW_OPTIONS, Options, check_options, number
from lambdapath.metrics import Metric
from lambdapath.results.cv import CrossValidation
from lambdapath.results.path import Path, unconverged_message
from lambdapath.solver.path import MAX_ROUNDS
from lambdapath.solver.textbook import MAX_ITERATIONS
from lambdapath.training import MemoryTraining, Training, require_room
from lambdapath.validation.folded import Folded, MemoryFolded
from lambdapath.validation.folds import FoldPlan
from lambdapath.validation.search import cross_validate, full_path
from lambdapath.vectors import is_partitioned


def fit_path(
    X: Any,
    y: Any,
    *,
    family: str | Family = "gaussian",
    l1_ratio: float = 1.0,
    lambdas: Any = None,
    n_lambdas: int = 100,
    lambda_min_ratio: float | None = None,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    standardize: bool = True,
    scale_y: bool = False,
    intercept: bool = True,
    penalty_factor: Any = None,
    lower: Any = None,
    upper: Any = None,
    groups: Any = None,
    strata: Any = None,
    relax: bool = False,
    max_features: int | None = None,
    missing: str = "error",
    categorical: Any = None,
    tol: float = 1e-4,
    max_iter: int | None = None,
    solver: str = "auto",
    step: float | None = None,
    warm_start: bool = True,
    init: Any = None,
    trace: bool = False,
    n_threads: int | None = None,
    progress: bool | None = None,
    **unknown: Any,
) -> Path:
    """Fits an elastic-net path, and certifies every point of it.

    Each λ minimizes  Σ u_i d(y_i, η_i) / 2 + λ Σ v_j [α |s_j b_j| + (1 − α) (s_j b_j)² / 2].

    Args:
        X: An array, a sparse matrix, a pandas, Polars or Arrow table, or a Dask array or frame.
        y: The response. With a table, this and the other values for each row may be column names.
        family: "gaussian", "binomial", "poisson", "gamma", "multinomial", "cox", or a `Family`.
        l1_ratio: α above: 1 is the lasso, and 0 is ridge.
        lambdas: A grid of your own, in any order.
        n_lambdas: The automatic grid's length.
        lambda_min_ratio: Where the automatic grid ends, as a share of where it starts.
        weights: u above, in any units.
        offset: Added to the linear predictor.
        exposure: For a log link: fits y / exposure, weighted by the exposure.
        standardize: Whether s_j is column j's standard deviation, or 1. Coefficients are in X's units either way.
        scale_y: Divides the ridge term by sd(y), which frees a Gaussian mix from y's units.
        intercept: Whether to fit one. It is never penalized.
        penalty_factor: v above: 0 leaves a column unpenalized, inf leaves it out. May be a function of (X, y).
        lower: Limits on the coefficients, at most 0.
        upper: Limits on the coefficients, at least 0.
        groups: A label for each column, or "factors". A group enters as a whole.
        strata: For Cox: a label for each row.
        relax: Also refits each active set without a penalty; see `gamma` in the result's methods.
        max_features: Ends the path before it has more nonzero columns than this.
        missing: "error", "drop" or "impute".
        categorical: Columns to treat as factors, besides those of text.
        tol: The largest violation of the optimality conditions, as a share of the penalty's slope.
        max_iter: The most iterations for one λ.
        solver: "auto", or the textbook "coordinate_descent" or "proximal_gradient".
        step: The proximal gradient's step. By default a safe one is found.
        warm_start: Whether each λ starts from the one before.
        init: Coefficients to start from.
        trace: Keeps each λ's iterates in `path.trace`.
        n_threads: By default, the available cores.
        progress: Whether to show a bar. By default, on a terminal or in a notebook after a second.
    """
    arguments = locals()
    given = {name: arguments[name] for name in DEFAULTS} | unknown
    options = check_options(given, DEFAULTS)
    with runtime.running(options.n_threads, options.progress):
        training = open_training(X, y, given, options)
        path = _finished(full_path(training, training.problem(options)))
    warn_about({"": path}, options)
    return path


DEFAULTS: dict[str, Any] = dict(fit_path.__kwdefaults__ or {})


def cv_path(
    X: Any,
    y: Any,
    *,
    folds: Any = 10,
    fold_groups: Any = None,
    repeats: int = 1,
    metric: Any = "deviance",
    seed: int | None = 0,
    l1_ratio: float | Sequence[float] = 1.0,
    **options: Any,
) -> CrossValidation:
    """Fits a path and chooses λ by cross-validation. A fold learns nothing from the rows that it holds out.

    Args:
        X: As for `fit_path`.
        y: As for `fit_path`.
        folds: A number of shuffled, stratified folds; a label for each row; or a scikit-learn splitter.
        fold_groups: A label for each row. Rows that share one are held out together.
        repeats: How many times to shuffle and fold.
        metric: "deviance", "mse", "mae", "error_rate", "auc", "c_index", or a function of
            (y, prediction, weights) for which lower is better.
        seed: For the shuffle.
        l1_ratio: One mix, or a list to search on the same folds.
        **options: Any other option of `fit_path`.
    """
    mixes = [number(mix, "l1_ratio", 0, 1, closed=True) for mix in np.array(l1_ratio, object, ndmin=1)]
    if not mixes:
        raise ValueError("l1_ratio is an empty list.")
    checked = check_options(options | {"l1_ratio": min(mixes)}, DEFAULTS)
    plan, score = FoldPlan.read(folds, fold_groups is not None, repeats, seed), Metric.read(metric, checked.family)
    values = _row_values(y, options) | {"fold_groups": fold_groups, "folds": folds if plan.labelled else None}
    with runtime.running(checked.n_threads, checked.progress):
        folded = _open_folded(X, values, checked, plan, score, len(mixes))
        searches = [cross_validate(folded, replace(checked, l1_ratio=mix), score) for mix in dict.fromkeys(mixes)]
        folded.blocks = None
        best = min(searches, key=lambda search: search.curve.losses(score.higher_is_better).min())
        path = _finished(best.path)
    fits: dict[str, Path] = {}
    for search in searches:
        mix = f" for l1_ratio={search.path.l1_ratio:g}" * (len(searches) > 1)
        fits |= {mix: search.path} | {
            f" in {name}{mix}": fold for name, fold in zip(folded.names, search.folds, strict=True)
        }
    warn_about(fits, checked)
    curves = [search.curve for search in searches]
    result = CrossValidation(path, score, curves, best.scores[:, -1], best.folds, folded.ids, folded.predict_held_out)
    return replace(result, fold_scores=best.scores[:, result.choices["min"][0]])


def open_training(X: Any, y: Any, given: dict[str, Any], options: Options) -> Training:
    if is_partitioned(X):
        from lambdapath.partitioned import data

        data.refuse_unsupported(options)
        return data.PartitionedTraining(data.PartitionedData(X, _row_values(y, given), options))
    dataset = read_training(X, _row_values(y, given), options)
    require_room(dataset, options)
    return MemoryTraining(dataset)


def _open_folded(
    X: Any, values: dict[str, Any], options: Options, plan: FoldPlan, metric: Metric, searches: int
) -> Folded:
    if is_partitioned(X):
        from lambdapath.partitioned import data

        data.refuse_unsupported(options, plan, metric)
        return data.PartitionedFolded(data.PartitionedData(X, values, options, plan))
    folded = MemoryFolded(read_training(X, values, options), plan)
    require_room(folded.dataset, options, (1 + len(folded.names)) * searches)
    folded.gather_moments()
    return folded


def _row_values(y: Any, given: dict[str, Any]) -> dict[str, Any]:
    return {"y": y} | {name: given.get(name) for name in ROW_OPTIONS}


def _finished(path: Path) -> Path:
    if isinstance(path.family, Cox):
        path.keep_tallies()  # survival curves must not depend on X staying as it is
    return path


def warn_about(paths: dict[str, Path], options: Options) -> None:
    """Warns once for all unconverged points, and once for all refits without an optimum."""
    limit = options.max_iter or (MAX_ROUNDS if options.solver == "auto" else MAX_ITERATIONS)
    messages = (unconverged_message(path.solution, limit, options.tol, where) for where, path in paths.items())
    if message := next(filter(None, messages), None):
        warn_unconverged(message)
    lost = {lam for path in paths.values() if path.refits for lam in path.lambdas[~path.refits.converged]}
    if lost:
        warn_unconverged(
            f"At {len(lost)} λ, from {max(lost):.4g} down, a relaxed refit has no finite optimum: its columns "
            "separate the "
            "rows, or outnumber them. Only gamma=1 is available there, and cross-validation selects no other."
        )
