"""The estimate of a run's working memory, by which one that cannot fit is refused at once."""

from lambdapath._support import runtime
from lambdapath.designs import Matrix
from lambdapath.families import Outcome
from lambdapath.inputs.options import Options


def require_room(matrix: Matrix, outcome: Outcome, options: Options, paths: int) -> None:
    """The curvature is not counted: it adapts to what is left."""
    outputs, (n, p), points = options.family.n_outputs(outcome.y), matrix.shape, options.grid.length
    live = min(p, matrix.entries)
    sparse = options.objective.l1_ratio == 1 and options.per_column.groups is None
    kept = min(live, options.grid.max_features or live, 3 * n if sparse else live)
    one_fit = (
        800.0 * live * outputs + 100.0 * p + 400.0 * n * outputs + matrix.copy_size + 24.0 * points * kept * outputs
    )
    one_path = 8.0 * points * (kept * outputs * (1 + options.objective.relax) + 12) + 64.0 * p
    baseline = 16.0 * points * n if options.family.predicts_survival else 0.0
    at_once = 1 if paths == 1 else min(paths, runtime.current().threads)
    what = f"Fitting {points:,} λ on {n:,} rows and {p:,} columns"
    runtime.require_memory(
        one_fit * at_once + one_path * paths + baseline, what, "Use fewer λ, folds or threads, or set max_features."
    )
