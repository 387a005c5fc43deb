"""The coefficients that have curvature, and the choice of method for their quadratic model."""

import math

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import Penalty
from lambdapath.solver.blocks import STEP_SWEEPS, BlockModel
from lambdapath.solver.interfaces import LAMBDA, LOSS, Curvature, Loss, Points, RowsCurvature
from lambdapath.solver.quadratic import ColumnModel, FactorModel, GramModel, Model, RidgeModel, Walk

FEW = 400  # coefficients, up to which an exact factor is always cheap
LARGEST_EIGENPROBLEM = 2000  # beyond this, one LAPACK call would keep Ctrl-C waiting


def _places(members: Ints, pool: Ints) -> Ints | slice:
    return slice(None) if len(members) == len(pool) and (members == pool).all() else pool.searchsorted(members)


class WorkingSet:
    def __init__(self, loss: Loss, penalty: Penalty) -> None:
        self.loss, self.penalty = loss, penalty
        self.members: Mask = np.zeros(loss.size, bool)
        self.coordinates: Ints = np.empty(0, np.int64)
        self.curvature: Curvature | None = None
        self._model: Model | None = None
        self._storage = np.empty((0, 0))  # the Hessian of the first `_formed` coordinates, with room to grow
        self._formed = 0
        self._current = False  # whether `_model` is of these coordinates and this curvature
        self._pool: Ints | None = None  # the coordinates of the last points walked, and the members' places there
        self._places: Ints | slice = slice(0)
        self._room = 0.0  # bytes that have been seen to be free
        self._costs = 0.0, 0.0  # of renewing the model, and of walking one point on it
        self._sweeps = 5.0  # what descent needs for a point, if well conditioned: a guess until it has been tried
        self._active, self._lambda = 0, 0.0
        self._loss_there = 1.0  # where the curvature was taken
        self._former: tuple[float, float] | None = None  # the last curvature's level, and the loss there
        self._elasticity = 0.0  # of that level in the loss

    def admit(self, coordinates: Ints) -> None:
        self.members[coordinates] = True
        self.coordinates = np.concatenate([self.coordinates, coordinates])
        self._current = False

    def keep(self, wanted: Mask) -> None:
        """Drops the members that are not wanted. The Hessian of the rest is kept."""
        kept = wanted[self.coordinates]
        formed = np.flatnonzero(kept[: self._formed])
        self._storage, self._formed = self._storage[np.ix_(formed, formed)], len(formed)
        self.members &= wanted
        self.coordinates, self._model, self._current = self.coordinates[kept], None, False

    def refresh(self, point: Points) -> None:
        """Takes the curvature at this point."""
        self._former = (self.curvature.level, self._loss_there) if self.curvature else None
        self.curvature = self.loss.curvature(point.coordinates, point.beta[:, 0])
        self._model, self._formed, self._current = None, 0, False
        self._loss_there = max(float(point.facts[LOSS, 0]), 1e-300)

    def _learn_elasticity(self) -> None:
        """How the curvature's size has followed the loss, between the last two Hessians."""
        if self._former and self.curvature and min(self._former[0], self.curvature.level) > 0:
            fall = math.log(self._loss_there / self._former[1])
            if abs(fall) > 0.01:
                self._elasticity = min(max(math.log(self.curvature.level / self._former[0]) / fall, 0.0), 1.2)

    def distrust_descent(self) -> None:
        """If descent is crawling, turns to the factor from now on, provided that it fits in memory."""
        if self._model and (self._model.sweeps or 0) > 100:
            self._sweeps, self._current = 1e12, False

    def refresh_cost(self) -> float:
        return self._costs[0]

    def walk_cost(self) -> float:
        """For one point."""
        return self._costs[1]

    def walk(self, points: Points, anchors: Points, fresh: int, tolerances: Floats) -> Floats:
        """The minimum of each point's model, on the points' own coordinates."""
        if not len(self.coordinates):
            return np.zeros(points.beta.shape)
        if len(self.coordinates) > FEW:
            self._active, self._lambda = int(np.count_nonzero(points.beta[:, -1])), points.facts[LAMBDA, -1]
        if not self._current:
            self._model, self._current, self._pool = self._build(), True, None
            self._learn_elasticity()
        assert self._model is not None
        if points.coordinates is not self._pool:
            self._pool, self._places = points.coordinates, _places(self.coordinates, points.coordinates)
        lambdas, gradients, starts = points.facts[LAMBDA], anchors.gradient[self._places], points.beta[self._places]
        if self._elasticity:
            # A classifier's curvature falls with its loss. Scaling the stale Hessian to match is dividing the rest.
            shrunk = np.minimum(np.maximum(anchors.facts[LOSS] / self._loss_there, 0.1), 10) ** self._elasticity
            lambdas, gradients = lambdas / shrunk, gradients / shrunk
        centres = starts if anchors is points else anchors.beta[self._places]
        found = self._model.minimize(Walk(lambdas, centres, gradients, starts, fresh, tolerances))
        if self._model.sweeps and len(self.coordinates) > FEW:
            self._sweeps += (self._model.sweeps / self._hardness() - self._sweeps) / 2
            self._current = isinstance(self._model, self._choose(self.penalty.take(self.coordinates)))
        if isinstance(self._places, slice):
            return np.ascontiguousarray(found)
        beta = np.zeros(points.beta.shape)
        beta[self._places] = found
        return beta

    def _build(self) -> Model:
        penalty = self.penalty.take(self.coordinates)
        method = self._choose(penalty)
        if method is RidgeModel or method is ColumnModel:
            assert isinstance(self.curvature, RowsCurvature)
            self._formed, self._storage = 0, np.empty((0, 0))
            extends = isinstance(self._model, ColumnModel) and self._model.extensible
            if not extends or penalty.is_intercept[penalty.is_intercept.sum() :].any():  # intercepts must come first
                self.coordinates, self._model = np.sort(self.coordinates), None
            given = self.curvature, self.penalty.take(self.coordinates), self.coordinates
            return RidgeModel(*given) if method is RidgeModel else ColumnModel(*given, self._model)
        if method is BlockModel:
            assert isinstance(self.curvature, RowsCurvature)
            self._formed, self._storage = 0, np.empty((0, 0))
            return BlockModel(self.curvature, penalty, self.coordinates, self._model)
        if method is GramModel:
            return GramModel(self._hessian(), penalty)
        return FactorModel(self._hessian(), penalty, self.coordinates, self._model)

    def _choose(self, penalty: Penalty) -> type[Model]:
        """The method with the least cost of a renewal and of a dozen walks, which is about what one serves."""
        loss, size = self.loss, len(penalty)
        hessian = loss.hessian_cost(self.coordinates)
        if size <= FEW:
            self._costs = hessian + size**3 / 3, 25.0 * size**2
            return GramModel if penalty.grouped else FactorModel
        active, sweeps = self._expected_active(), self._sweeps * self._hardness()
        factor = active**3 / 2
        costs: dict[type[Model], tuple[float, float]] = {}
        if not loss.has_rows or self._fits(48.0 * size**2):
            costs[GramModel] = hessian, min(16 * sweeps * active * size, 10 * factor)
            costs |= {} if penalty.grouped else {FactorModel: (hessian + factor, 80.0 * active**2)}
        if loss.has_rows:
            read = loss.read_cost(self.coordinates)
            costs[ColumnModel] = 20 * read, (6 if loss.n_outputs == 1 or loss.quadratic else 18) * sweeps * read
            if (outputs := loss.n_outputs) > 1 and not penalty.grouped and self._fits(48.0 * size**2 / outputs):
                step = loss.pass_cost(self.coordinates)[1] + 40.0 * size**2 / outputs + 3e6 * outputs
                costs[BlockModel] = 2 * hessian / outputs + factor / outputs**2, sweeps / STEP_SWEEPS * step
            costs = {RidgeModel: (12.0 * loss.n_rows**3, 2 * read)} if self._is_wide_ridge(penalty) else costs
        if FactorModel in costs and active > 0.7 * loss.n_rows * loss.n_outputs and not penalty.l2.any():
            costs = {FactorModel: costs[FactorModel]}  # only it keeps a lasso's columns independent
        walks = 100 if loss.quadratic and not loss.screens else 12
        method = min(
            costs, key=lambda m: (costs[m][0] + walks * costs[m][1]) * (0.7 if isinstance(self._model, m) else 1)
        )
        self._costs = costs[method]
        return method

    def _fits(self, size: float) -> bool:
        """Asks the system only as the need doubles, since this comes up in every round."""
        if size > self._room and runtime.fits_in_memory(2 * size):
            self._room = 2 * size
        return size <= self._room or runtime.fits_in_memory(size)

    def _is_wide_ridge(self, penalty: Penalty) -> bool:
        loss = self.loss
        if loss.n_outputs > 1 or loss.n_rows > min(len(penalty) / 1.5, LARGEST_EIGENPROBLEM):
            return False
        return bool((penalty.is_intercept | ((penalty.l1 == 0) & (penalty.l2 > 0) & penalty.unlimited)).all())

    def _expected_active(self) -> int:
        return max(
            self._active, len(self.coordinates) // 3, int(np.count_nonzero(self.penalty.l1[self.coordinates] == 0))
        )

    def _hardness(self) -> float:
        """The root of the condition number that random columns would have, which accelerated descent pays for."""
        assert self.curvature is not None
        active_groups = self._expected_active() * len(self.penalty.group_starts) / len(self.penalty)
        crowding = min(active_groups / (self.loss.n_rows * self.loss.n_outputs), 1)
        ridge = self._lambda * self.penalty.l2[self.coordinates[-1]] / max(self.curvature.level, 1e-300)
        return math.sqrt((1 + ridge) / ((1 - math.sqrt(crowding)) ** 2 + ridge + 1e-4))

    def _hessian(self) -> Floats:
        assert self.curvature is not None
        old, size = self._formed, len(self.coordinates)
        if size > old:
            runtime.require_memory(32.0 * size**2, f"The curvature of {size:,} coefficients", "Set max_features.")
        if not old:
            self._storage = np.empty((0, 0))  # freed before the next is formed
            self._storage = self.curvature.block(self.coordinates, self.coordinates)
        elif size > old:
            if size > len(self._storage):
                storage, self._storage = self._storage, np.empty((min(size + size // 3, self.loss.size),) * 2)
                self._storage[:old, :old] = storage[:old, :old]
            border = self.curvature.block(self.coordinates[old:], self.coordinates)
            self._storage[old:size, :size], self._storage[:old, old:size] = border, border[:, :old].T
        self._formed = size
        return self._storage[:size, :size]
