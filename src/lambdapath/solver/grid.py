"""The automatic grid of λ."""

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.solver.path import Solver

TALL_RATIO, WIDE_RATIO = 1e-4, 1e-2  # of the grid's end to its start
# Ridge has no lambda_max. It starts where it gains this share of the loss, and shrinks all this many times.
RIDGE_FIRST_GAIN, RIDGE_FIRST_SHRINKAGE = 1e-3, 100
RIDGE_LAST_WEIGHT = 10  # times the ratio: the most that the ridge term may weigh against the curvature at the end


def automatic_grid(solver: Solver, count: int, min_ratio: float | None, wide: bool) -> Floats:
    """From the null model to a practically unpenalized one, in any units of y."""
    if solver.lambda_max == 0:
        return np.zeros(1)
    top = solver.lambda_max
    ratio = min_ratio or (WIDE_RATIO if wide else TALL_RATIO)
    if solver.penalty.has_ridge:
        null = solver.null
        ridged = solver.penalty.l2 > 0
        l2 = solver.penalty.l2[ridged]
        halving = null.scales.curvature * solver.rms[ridged] ** 2 / l2  # the λ at which ridge halves a coefficient
        if np.isinf(top):
            gain = (null.point.gradient[ridged, 0] ** 2 / l2).sum()  # at a large λ, the loss falls by this over λ
            left = max(null.point.loss[0], null.noise)
            top = max(gain / left / RIDGE_FIRST_GAIN, RIDGE_FIRST_SHRINKAGE * halving.max())
        if min_ratio is None:
            ratio = min(ratio, RIDGE_LAST_WEIGHT * ratio * halving.min() / top)
    return top * ratio ** (np.arange(count) / max(count - 1, 1))
