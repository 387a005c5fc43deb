"""The quadratic models of successive rounds, with a method that is kept in step with the working set."""

import math

import numpy as np

from lambdapath._support import prices, runtime
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import Certificate, Penalty
from lambdapath.solver.costs import MethodCost
from lambdapath.solver.interfaces import Loss, RowsLoss
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import choice
from lambdapath.solver.quadratic.hessian_cache import HessianCache
from lambdapath.solver.quadratic.method import Method, Models, Setting, Task, Unsuitable

FIRST_SWEEPS = 8.0  # what descent needs for a well-conditioned point, until it has been tried
LEAST_ACTIVE_SHARE = 3  # at least one member in this many is taken to be about to be nonzero
SURPRISE = 1.5  # the choice is made again once the sweeps differ from those it assumed by this factor
# A classifier's curvature falls with its loss, as a power that is learned from the last two Hessians.
LEAST_FALL = 0.01  # in the log of the loss, to learn it from
MOST_POWER = 1.2
MOST_RESCALING = 10.0  # of the loss, beyond which the power says little


class Quadratic:
    """Holds the curvature and the method, and what has been learned of them."""

    def __init__(self, loss: Loss, penalty: Penalty, certificate: Certificate) -> None:
        self.loss = loss
        self.penalty = penalty
        self.certificate = certificate
        self.method: Method | None = None
        self.cost = MethodCost(0.0, 0.0)
        self._hessian: HessianCache | None = None
        self._level: tuple[float, float] | None = None  # of the last curvature that was used, and the loss there
        self._power = 0.0
        self._n_active = 0
        self._easy_sweeps = FIRST_SWEEPS  # the sweeps seen, over the hardness that was expected
        self._hardness = 1.0
        self._has_rows = isinstance(loss, RowsLoss)
        self._refused: set[type[Method]] = set()
        self._surprised = False
        self._known_to_fit = 0.0
        self._sweeps_assumed = FIRST_SWEEPS

    @property
    def has_curvature(self) -> bool:
        return self._hessian is not None

    @property
    def wants_guesses(self) -> bool:
        """An exact method on an exact model gains nothing by them."""
        return not (self.loss.quadratic and self.method and self.method.exact)

    def renew(self, points: Points, which: int, exact: bool) -> None:
        """Takes the curvature at one of these points."""
        if self._hessian is None:
            self._n_active = int(np.count_nonzero(points.beta[:, which]))
        if self._hessian is None or not self.loss.quadratic:
            self._hessian = HessianCache(self.loss, points, which, exact)

    def prepare(self, coordinates: Ints, lam: float) -> bool:
        """Sets up a method for this working set, near this λ. Returns whether anything had to be done."""
        earlier, hessian = self.method, self._hessian
        assert hessian is not None
        same_members = earlier is not None and earlier.setting.coordinates is coordinates
        if not len(coordinates) or (
            earlier and same_members and earlier.setting.hessian is hessian and not self._surprised
        ):
            return False
        kind, self.cost = self._choose(coordinates, lam)
        self._surprised = False
        if earlier and same_members and type(earlier) is kind and earlier.setting.hessian is hessian:
            return True
        if earlier and earlier.setting.hessian is not hessian:
            earlier.setting.hessian.release()  # before the next is formed
        certificate = earlier.setting.certificate if earlier and same_members else self.certificate.take(coordinates)
        try:
            self.method = kind(Setting(self.loss, coordinates, self.penalty, certificate, hessian, lam), earlier)
        except Unsuitable:
            return self._refuse(kind, coordinates, lam)
        if not kind.forms_hessian:
            hessian.release()
        self._learn_power(hessian)
        return True

    def minimize(self, anchors: Points, starts: Floats, n_open: int, tolerances: Floats) -> Floats:
        """Each point's minimum, on the working set."""
        method, lambdas, gradients = self.method, anchors.lambdas, anchors.gradient
        if method is None or not len(starts):
            return starts
        if self._power and not method.own_curvature:
            # Scaling the stale Hessian to match each point's loss is dividing the rest of its model.
            fall = anchors.loss / method.setting.hessian.loss_there
            scale = np.minimum(np.maximum(fall, 1 / MOST_RESCALING), MOST_RESCALING) ** self._power
            lambdas = lambdas / scale
            gradients = gradients / scale
        try:
            beta = method.minimize(Models(lambdas, tolerances, anchors.beta, gradients, starts, n_open))
        except Unsuitable:
            self._refuse(type(method), method.setting.coordinates, anchors.lambdas.item(-1))
            return self.minimize(anchors, starts, n_open, tolerances)
        if len(beta) > choice.FEW or method.sweeps:
            self._n_active = int(np.count_nonzero(beta[:, -1]))
            self._learn_sweeps(method.sweeps)
        return beta

    def _refuse(self, kind: type[Method], coordinates: Ints, lam: float) -> bool:
        self._refused.add(kind)
        self._surprised = True
        return self.prepare(coordinates, lam)

    def _choose(self, coordinates: Ints, lam: float) -> tuple[type[Method], MethodCost]:
        loss, size = self.loss, len(coordinates)
        hessian_cost = loss.hessian_cost(coordinates)
        if size <= choice.FEW and (
            loss.size <= choice.FEW or hessian_cost < choice.CHEAP_HESSIAN * loss.round_cost or not self._has_rows
        ):
            return choice.for_few(self.penalty.grouped), MethodCost(
                hessian_cost + size**3 / 3, prices.SMALL_SOLVE * size**2
            )
        penalty = self.penalty.take(coordinates)
        n_active = max(self._n_active, size // LEAST_ACTIVE_SHARE, int(np.count_nonzero(penalty.smooth)))
        active_groups = n_active * len(penalty.group_starts) / size if penalty.grouped else n_active
        level = self._level[0] if self._level else 1.0
        self._hardness = choice.hardness(
            active_groups / (loss.n_rows * loss.n_outputs), penalty.ridge_curvature(lam) / level
        )
        sweeps = self._easy_sweeps * self._hardness
        hessian_cost += prices.STORED_ENTRY * size**2
        task = Task(loss, coordinates, penalty, lam, n_active, sweeps, hessian_cost, self._fits)
        self._sweeps_assumed = self._easy_sweeps
        return choice.choose(task, type(self.method) if self.method else None, self._refused)

    def _fits(self, n_bytes: float) -> bool:
        """What has fitted once still does: it may be just what is now taking the room."""
        if n_bytes > self._known_to_fit and runtime.fits_in_memory(n_bytes):
            self._known_to_fit = n_bytes
        return n_bytes <= self._known_to_fit

    def _learn_sweeps(self, sweeps: float | None) -> None:
        if sweeps:
            self._easy_sweeps = (self._easy_sweeps + sweeps / self._hardness) / 2
            self._surprised = abs(math.log(self._easy_sweeps / self._sweeps_assumed)) > math.log(SURPRISE)

    def _learn_power(self, hessian: HessianCache) -> None:
        level = hessian.level
        if not (level and level > 0 and hessian.loss_there > 0):
            return
        if self._level:
            fall = math.log(hessian.loss_there / self._level[1])
            if abs(fall) > LEAST_FALL:
                self._power = min(max(math.log(level / self._level[0]) / fall, 0.0), MOST_POWER)
        self._level = level, hessian.loss_there
