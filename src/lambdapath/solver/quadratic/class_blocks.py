"""Many coupled outputs, whose whole Hessian would cost too much to factor."""

from typing import NamedTuple

import numpy as np

from lambdapath._support import prices, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats
from lambdapath.solver.costs import MethodCost
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic.active_set import ActiveSet
from lambdapath.solver.quadratic.hessian_cache import BYTES_PER_ENTRY
from lambdapath.solver.quadratic.method import Method, Models, Setting, Task

MOST_STEPS = 300
DEPTH = 9  # steps that are mixed
DAMPING = 1.5  # the Hessian is at most twice its blocks, so with this a plain step always descends
STEP_SWEEPS = 2  # sweeps of coordinate descent that one step is worth


class _Iterate(NamedTuple):
    beta: Floats
    gradient: Floats
    step: Floats  # that led here, in units of each coefficient's own curvature


class ClassBlocks(Method):
    """Proximal steps, each solved exactly on the outputs' own blocks of the Hessian, with Anderson's mixing."""

    def __init__(self, setting: Setting, earlier: Method | None) -> None:
        super().__init__(setting, earlier)
        coordinates, same = setting.coordinates, self.continues(earlier)
        self.penalty = setting.penalty.take(coordinates)
        self.times = setting.rows_curvature.operator(coordinates)
        self.places = setting.loss.layout.by_output(coordinates)
        self.blocks: list[ActiveSet] = []
        self.units = np.empty(len(coordinates))
        for k, places in enumerate(self.places):
            former = same.blocks[k] if same else None
            hessian = former.setting.hessian if former else setting.hessian.sibling()
            own = setting._replace(
                coordinates=coordinates[places], certificate=setting.certificate.take(places), hessian=hessian
            )
            self.blocks.append(ActiveSet(own, former))
            self.units[places] = np.sqrt(np.abs(hessian.on(own.coordinates).diagonal()))

    @staticmethod
    def cost(task: Task) -> MethodCost | None:
        loss, outputs = task.rows, task.loss.n_outputs
        if (
            not (loss and loss.coupled)
            or task.penalty.grouped
            or not task.fits(BYTES_PER_ENTRY * task.size**2 / outputs)
        ):
            return None
        step = loss.pass_cost(task.coordinates).per_point + 40.0 * task.size**2 / outputs + prices.ROUND * outputs
        renewal = 2 * task.hessian_cost / outputs + prices.FACTORING * task.n_active**3 / outputs**2
        return MethodCost(renewal, task.sweeps / STEP_SWEEPS * step)

    def minimize(self, models: Models) -> Floats:
        beta, steps = np.empty(models.starts.shape), 0
        for k, (lam, tolerance) in enumerate(zip(models.lambdas, models.tolerances, strict=True)):
            start = beta[:, k - 1] if k >= max(models.n_open, 1) else models.starts[:, k]
            beta[:, k], taken = self._solve(lam, models.anchors[:, k], models.gradients[:, k], start, tolerance)
            steps += taken
        self.sweeps = STEP_SWEEPS * steps / len(models.lambdas)
        return beta

    def _solve(self, lam: float, anchor: Floats, slope: Floats, beta: Floats, tolerance: float) -> tuple[Floats, int]:
        history: list[_Iterate] = []
        centre, pull, violation, lowest = anchor, slope, 0.1, np.inf
        facts = np.full((native.N_FACTS, 1), lam)
        for steps in range(1, MOST_STEPS + 1):
            runtime.checkpoint()
            # Starting at the centre, as far as the signs allow, saves each block a product.
            start = self.penalty.clip(np.where(centre * beta > 0, centre, 0))
            beta = self._step(lam, centre, pull, start, 0.1 * violation)
            gradient = slope + self.times(beta - anchor)
            point = Points(self.setting.coordinates, facts, beta[:, None], gradient[:, None])
            point.assess(self.setting.certificate)
            if not point.kkt[0] > tolerance:
                return beta, steps
            value = (beta - anchor) @ (gradient + slope) / 2 + lam * point.penalty[0]
            if len(history) > 1 and value > lowest + 1e-14 * abs(lowest):
                history = history[-1:]  # the mix misled, so the next step is a plain one from before it
            else:
                history = [*history[1 - DEPTH :], _Iterate(beta, gradient, (beta - centre) * self.units)]
                violation, lowest = min(point.kkt[0], 0.1), value
            centre, pull = _mixed(history)
        return history[-1].beta, MOST_STEPS

    def _step(self, lam: float, centre: Floats, pull: Floats, start: Floats, tolerance: float) -> Floats:
        beta = np.empty(len(start))
        given = np.stack([centre, pull / DAMPING, start])[:, :, None]
        for places, block in zip(self.places, self.blocks, strict=True):
            if len(places):
                anchors, gradients, starts = given.take(places, axis=1)
                models = Models(np.array([lam / DAMPING]), np.array([tolerance]), anchors, gradients, starts, 1)
                beta[places] = block.minimize(models)[:, 0]
        return beta


def _mixed(history: list[_Iterate]) -> tuple[Floats, Floats]:
    """The mix of iterates whose mixed step is shortest, and its gradient."""
    betas, gradients, steps = map(np.array, zip(*history, strict=True))
    overlaps = steps @ steps.T
    if not (np.isfinite(overlaps).all() and overlaps.diagonal().min() > 0):
        return betas[-1], gradients[-1]
    weights = np.linalg.solve(overlaps + 1e-10 * np.diag(overlaps.diagonal()), np.ones(len(history)))
    return weights @ betas / weights.sum(), weights @ gradients / weights.sum()
