"""The automatic grid of λ."""

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.solver.path import Solver


def automatic_grid(solver: Solver, count: int, min_ratio: float | None, wide: bool) -> Floats:
    """From the null model to a practically unpenalized one, in any units of y."""
    if solver.lambda_max == 0:
        return np.zeros(1)
    top, ratio = solver.lambda_max, min_ratio or (1e-2 if wide else 1e-4)
    ridged = solver.penalty.l2 > 0
    if ridged.any():
        l2 = solver.penalty.l2[ridged]
        halving = solver.scales.curvature * solver.spread[ridged] ** 2 / l2  # the λ at which ridge halves a coefficient
        if np.isinf(top):
            # At a large λ, ridge lowers the loss by Σ g² / (λ l2): start where that is 0.1% of it.
            gain = (solver.null.gradient[ridged, 0] ** 2 / l2).sum()
            top = max(1000 * gain / solver.null_loss, 100 * halving.max())
        if min_ratio is None:
            return _log_spaced(top, min(ratio, 10 * ratio * halving.min() / top), count)
    return _log_spaced(top, ratio, count)


def _log_spaced(top: float, ratio: float, count: int) -> Floats:
    return top * ratio ** (np.arange(count) / max(count - 1, 1))
