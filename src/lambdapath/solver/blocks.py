"""The quadratic model of many coupled outputs, whose whole Hessian would cost too much to factor."""

from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import RowsCurvature
from lambdapath.solver.quadratic import FactorModel, Model, Walk

MOST_STEPS = 300
DEPTH = 9  # steps that are mixed
DAMPING = 1.5  # the Hessian is at most twice its blocks, so with this a plain step always descends
STEP_SWEEPS = 2  # sweeps of coordinate descent that one step is worth


class _Iterate(NamedTuple):
    beta: Floats
    gradient: Floats
    step: Floats  # that led here, in units of each coefficient's own curvature


class BlockModel(Model):
    """Proximal steps, each solved exactly on the outputs' own blocks of the Hessian, with Anderson's mixing."""

    def __init__(self, curvature: RowsCurvature, penalty: Penalty, coordinates: Ints, earlier: Model | None) -> None:
        """`earlier` is as for `FactorModel`."""
        self.penalty, self.times, self.places = (
            penalty,
            curvature.operator(coordinates),
            curvature.by_output(coordinates),
        )
        self.blocks: list[FactorModel] = []
        self.units = np.empty(len(coordinates))
        for k, places in enumerate(self.places):
            own, former = coordinates[places], earlier.blocks[k] if isinstance(earlier, BlockModel) else None
            if former is None or len(former.coordinates) < len(own):
                hessian = _bordered(former.hessian if former else np.empty((0, 0)), curvature, own)
                former = FactorModel(hessian, penalty.take(places), own, former)
            self.blocks.append(former)
            self.units[places] = np.sqrt(np.abs(former.hessian.diagonal()))

    def minimize(self, walk: Walk) -> Floats:
        beta, steps = np.empty(walk.starts.shape), 0
        for k, (lam, tolerance) in enumerate(zip(walk.lambdas, walk.tolerances, strict=True)):
            start = beta[:, k - 1] if k >= max(walk.fresh, 1) else walk.starts[:, k]
            beta[:, k], taken = self._solve(lam, walk.anchors[:, k], walk.gradients[:, k], start, tolerance)
            steps += taken
        self.sweeps = STEP_SWEEPS * steps / len(walk.lambdas)
        return beta

    def _solve(self, lam: float, anchor: Floats, slope: Floats, beta: Floats, tolerance: float) -> tuple[Floats, int]:
        history: list[_Iterate] = []
        centre, pull, violation, lowest = anchor, slope, 0.1, np.inf
        found, everyone = np.empty((3, 1)), np.ones(len(beta), bool)
        for steps in range(1, MOST_STEPS + 1):
            runtime.checkpoint()
            # Starting at the centre, as far as the signs allow, saves each block a product.
            start = np.clip(np.where(centre * beta > 0, centre, 0), self.penalty.lower, self.penalty.upper)
            beta = self._step(lam, centre, pull, start, 0.1 * violation)
            gradient = slope + self.times(beta - anchor)
            self.penalty.assess(np.array([lam]), beta[:, None], gradient[:, None], everyone, found)
            if not found[0, 0] > tolerance:
                return beta, steps
            value = (beta - anchor) @ (gradient + slope) / 2 + lam * found[2, 0]
            if len(history) > 1 and value > lowest + 1e-14 * abs(lowest):
                history = history[-1:]  # the mix misled, so the next step is a plain one from before it
            else:
                history = [*history[1 - DEPTH :], _Iterate(beta, gradient, (beta - centre) * self.units)]
                violation, lowest = min(found[0, 0], 0.1), value
            centre, pull = _mixed(history)
        return history[-1].beta, MOST_STEPS

    def _step(self, lam: float, centre: Floats, pull: Floats, start: Floats, tolerance: float) -> Floats:
        beta = np.empty(len(start))
        given = np.stack([centre, pull / DAMPING, start])[:, :, None]
        for places, block in zip(self.places, self.blocks, strict=True):
            if len(places):
                anchors, gradients, starts = given[:, places]
                walk = Walk(np.array([lam / DAMPING]), anchors, gradients, starts, 1, np.array([tolerance]))
                beta[places] = block.minimize(walk)[:, 0]
        return beta


def _mixed(history: list[_Iterate]) -> tuple[Floats, Floats]:
    """The mix of iterates whose mixed step is shortest, and its gradient."""
    betas, gradients, steps = map(np.array, zip(*history, strict=True))
    overlaps = steps @ steps.T
    if not (np.isfinite(overlaps).all() and overlaps.diagonal().min() > 0):
        return betas[-1], gradients[-1]
    weights = np.linalg.solve(overlaps + 1e-10 * np.diag(overlaps.diagonal()), np.ones(len(history)))
    return weights @ betas / weights.sum(), weights @ gradients / weights.sum()


def _bordered(hessian: Floats, curvature: RowsCurvature, coordinates: Ints) -> Floats:
    """Extends the Hessian of the first coordinates to all."""
    if not len(hessian):
        return curvature.block(coordinates, coordinates) if len(coordinates) else hessian
    border = curvature.block(coordinates[len(hessian) :], coordinates)
    return np.block([[hessian, border[:, : len(hessian)].T], [border]])
