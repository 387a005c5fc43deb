"""fit_path and cv_path: check, assemble, run."""

from dataclasses import replace
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.vectors import is_partitioned
from lambdapath.api.signatures import takes
from lambdapath.errors import warn
from lambdapath.families import Cox
from lambdapath.inputs.arguments import number
from lambdapath.inputs.dataset import read_training
from lambdapath.inputs.options import FIT_GROUPS, Folding, Options, read_group
from lambdapath.problem.training import MemoryTraining, Training, require_room
from lambdapath.results.cv import CrossValidation
from lambdapath.results.path import Path, unconverged_message
from lambdapath.selection.folded import Folded, MemoryFolded
from lambdapath.selection.folds import FoldPlan
from lambdapath.selection.metrics import Metric
from lambdapath.selection.search import cross_validate, full_path
from lambdapath.solver.path import MAX_ROUNDS
from lambdapath.solver.textbook import MAX_ITERATIONS


@takes(*FIT_GROUPS)
def fit_path(X: Any, y: Any, **options: Any) -> Path:
    """Fits an elastic-net path, and certifies every point of it.

    Each λ minimizes  Σ u_i d(y_i, η_i) / 2 + λ Σ v_j [α |s_j b_j| + (1 − α) (s_j b_j)² / 2].

    Args:
        X: An array, a sparse matrix, a pandas, Polars or Arrow table, or a Dask array or frame.
        y: The response. With a table, this and the other values for each row may be column names.
    """
    checked = Options.read(options)
    with runtime.running(checked.machine.n_threads, checked.machine.progress):
        training = open_training(X, y, checked)
        path = _finished(full_path(training, training.problem(checked)))
    warn_about({"": path}, checked)
    return path


@takes(Folding, *FIT_GROUPS)
def cv_path(X: Any, y: Any, **options: Any) -> CrossValidation:
    """Fits a path and chooses λ by cross-validation. A fold learns nothing from the rows that it holds out.

    Args:
        X: As for `fit_path`.
        y: As for `fit_path`.
    """
    mixes = [
        number(mix, "l1_ratio", 0, 1, closed=True) for mix in np.array(options.get("l1_ratio", 1), object, ndmin=1)
    ]
    if not mixes:
        raise ValueError("l1_ratio is an empty list.")
    checked = Options.read(options | {"l1_ratio": min(mixes)}, also=(Folding,))
    folding = read_group(Folding, options)
    plan = FoldPlan.read(folding.folds, folding.fold_groups is not None, folding.repeats, folding.seed)
    score = Metric.read(folding.metric, checked.family)
    values = _row_values(y, checked) | {
        "fold_groups": folding.fold_groups,
        "folds": folding.folds if plan.labelled else None,
    }
    with runtime.running(checked.machine.n_threads, checked.machine.progress):
        folded = _open_folded(X, values, checked, plan, score, len(mixes))
        searches = [
            cross_validate(folded, replace(checked, objective=replace(checked.objective, l1_ratio=mix)), score)
            for mix in dict.fromkeys(mixes)
        ]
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


def open_training(X: Any, y: Any, options: Options) -> Training:
    if is_partitioned(X):
        from lambdapath.backends.dask import data

        data.refuse_unsupported(options)
        return data.PartitionedTraining(data.PartitionedData(X, _row_values(y, options), options))
    dataset = read_training(X, _row_values(y, options), options)
    require_room(dataset, options)
    return MemoryTraining(dataset)


def _open_folded(
    X: Any, values: dict[str, Any], options: Options, plan: FoldPlan, metric: Metric, searches: int
) -> Folded:
    if is_partitioned(X):
        from lambdapath.backends.dask import data

        data.refuse_unsupported(options, plan, metric)
        return data.PartitionedFolded(data.PartitionedData(X, values, options, plan))
    folded = MemoryFolded(read_training(X, values, options), plan)
    require_room(folded.dataset, options, (1 + len(folded.names)) * searches)
    folded.gather_moments()
    return folded


def _row_values(y: Any, options: Options) -> dict[str, Any]:
    return {"y": y} | vars(options.per_row)


def _finished(path: Path) -> Path:
    if isinstance(path.family, Cox):
        path.keep_tallies()  # survival curves must not depend on X staying as it is
    return path


def warn_about(paths: dict[str, Path], options: Options) -> None:
    """Warns once for all unconverged points, and once for all refits without an optimum."""
    limit = options.accuracy.max_iter or (MAX_ROUNDS if options.study.solver == "auto" else MAX_ITERATIONS)
    messages = (unconverged_message(path.solution, limit, options.accuracy.tol, where) for where, path in paths.items())
    if message := next(filter(None, messages), None):
        warn(message)
    lost = {lam for path in paths.values() if path.refits for lam in path.lambdas[~path.refits.converged]}
    if lost:
        warn(
            f"At {len(lost)} λ, from {max(lost):.4g} down, a relaxed refit has no finite optimum: its columns "
            "separate the "
            "rows, or outnumber them. Only gamma=1 is available there, and cross-validation selects no other."
        )
