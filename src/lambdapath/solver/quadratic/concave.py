"""Lowers a quadratic model plus a concave penalty to a stationary point, without climbing over any ridge.

Without groups, the compiled active-set method does so. With groups, the penalty is replaced again and again by its
tangent, which is the local linear approximation of Zou and Li (2008), and its steps are extrapolated.
"""

from collections import deque
from collections.abc import Iterable

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import ConcaveCertificate, ElasticNet, ElasticNetCertificate, FoldedConcave
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic.gram_descent import GramDescent
from lambdapath.solver.quadratic.method import HessianCache, MethodContext, QuadraticModels

# A model is solved to this share of `tol`. That is tighter than the loss needs, since the next stage depends on it.
TOLERANCE_SHARE = 0.1
MIN_IDLE = 64  # The Hessian's idle coordinates are dropped once they outnumber this and the others.
MAX_TANGENTS = 100  # The limit for one model with groups.
FORCING_SHARE = 0.05  # Each tangent's model is solved to this share of the violation that it starts with.
HISTORY_LENGTH = 6  # This many steps are extrapolated.
STEP_LENGTHS = 2.0 ** np.arange(7)  # Failing that, these multiples of the last step are added to it.


class ConcaveModel:
    """Keeps one Hessian, and its factorization, while the coordinates that may move change from stage to stage."""

    def __init__(self, loss: Loss, certificate: ConcaveCertificate, point: Points) -> None:
        """The first Hessian is taken at this point. All are exact, so that they do not depend on X's storage."""
        self.loss = loss
        self.certificate = certificate
        self.hessian_point, self._hessian = point, HessianCache.exactly_at(loss, point)
        self._position = np.full(loss.size, -1)  # Each coordinate's position among the members.
        self._members: Ints = np.empty(0, np.int64)  # The Hessian's coordinates, in the order in which they came.
        self._state = native.ActiveSetState()

    def refresh_hessian(self, point: Points) -> None:
        self.hessian_point, self._hessian = point, HessianCache.exactly_at(self.loss, point)
        self._keep(point.coordinates)
        self.set_coordinates(point)

    def set_coordinates(self, point: Points) -> None:
        """Let only this point's coordinates move from now on."""
        coordinates = point.coordinates
        if self.certificate.penalty.grouped or len(self._members) > len(coordinates) + max(len(coordinates), MIN_IDLE):
            self._keep(coordinates)
        new = coordinates[self._position[coordinates] < 0]
        if len(new):
            self._position[new] = np.arange(len(self._members), len(self._members) + len(new))
            self._members = np.concatenate([self._members, new])
        self._rows = self._position[coordinates]
        self._matrix = self._hessian.block(self._members)
        self._compiled = self.certificate.compiled.take(self._members)
        limits = np.zeros(len(self._members))
        limits[self._rows] = np.inf
        self._compiled.confine(limits)

    def minimize(self, point: Points, tol: float, damping: float = 1.0) -> Floats:
        """Return a stationary β of the model about this point, whose Hessian is multiplied by `damping`."""
        lam, taper = point.lambdas.item(0), self.certificate.penalty.taper
        beta, gradient = np.zeros((2, len(self._members), 1))
        # Dividing the gradient and the penalty by the damping has the same effect, and keeps the factorization.
        beta[self._rows], gradient[self._rows] = point.beta, point.gradient / damping
        tolerance = TOLERANCE_SHARE * tol
        if self.certificate.penalty.grouped and not self.loss.quadratic:  # Each digit of an inexact model is costly.
            tolerance = max(tolerance, FORCING_SHARE * min(point.kkt.item(0), 1) / 2)
        models = QuadraticModels(np.array([lam / damping]), np.array([tolerance]), beta, gradient, beta, 1)
        if lam > 0:
            self._compiled.set_taper(lam * taper.start, lam * taper.end)
        if self.certificate.penalty.grouped:
            return self._minimize_groups(models, lam, point.loss.item(0) / damping)[self._rows]
        self.loss.route.methods["ActiveSet"] += 1
        solver = native.ActiveSetSolver(self._state, self._matrix, self._compiled, self._members, 1)
        return solver.minimize(models, runtime.check_interrupt)[self._rows]

    def _keep(self, coordinates: Ints) -> None:
        """Drop the members that are not among these coordinates, and forget the factorization."""
        kept = self._members[np.isin(self._members, coordinates)]
        self._position[self._members] = -1
        self._position[kept] = np.arange(len(kept))
        self._members = kept
        self._state = native.ActiveSetState()

    def _minimize_groups(self, models: QuadraticModels, lam: float, loss_value: float) -> Floats:
        whole, members, weight = self.certificate.penalty, self._members, models.lambdas.item(0) / lam if lam else 1.0
        objective = _GroupObjective(self._matrix, models, whole.take(members), lam, weight)
        beta = models.starts[:, 0]
        for n_tangents in range(MAX_TANGENTS):
            compiled = self._compiled.tangent(beta) if lam else self._compiled
            certificate = ElasticNetCertificate(compiled, len(members))
            point = Points.at_lambda(members, models.lambdas.item(0), beta, objective.gradient(beta))
            point.assess(certificate)
            if n_tangents and point.kkt.item(0) <= 2 * models.tolerances.item(0):
                break
            l1 = whole.l1.copy()
            l1[members] = objective.penalty.tangent(beta, lam).l1
            tangent = ElasticNet(**whole.fields(l1=l1))
            context = MethodContext(self.loss, members, tangent, certificate, self._hessian, lam, certificate)
            self.loss.route.methods["GramDescent"] += 1
            tolerances = np.maximum(models.tolerances, FORCING_SHARE * min(point.kkt.item(0), 1))
            convex = models._replace(starts=beta[:, None].copy(), tolerances=tolerances)
            end = GramDescent(context, None).minimize(convex)[:, 0]
            if np.array_equal(end, beta) or not np.isfinite(end).all():
                break
            beta = objective.hasten(beta, end)
            if not self.loss.quadratic and objective.loss_change(beta) < -loss_value:
                break  # No loss is negative, so the model is no longer a guide, and may have no minimum.
        return beta[:, None]


class _GroupObjective:
    """A quadratic model plus `weight` times a concave penalty on groups."""

    def __init__(
        self, hessian: Floats, models: QuadraticModels, penalty: FoldedConcave, lam: float, weight: float
    ) -> None:
        self.hessian, self.penalty, self.lam, self.weight = hessian, penalty, lam, weight
        self._origin, self._slope = models.expansion_points[:, 0], models.gradients[:, 0]
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY_LENGTH)

    def gradient(self, beta: Floats) -> Floats:
        """Return the gradient of the quadratic model alone."""
        return self._slope + self.hessian @ (beta - self._origin)

    def loss_change(self, beta: Floats) -> float:
        return float((beta - self._origin) @ (self._slope + self.gradient(beta))) / 2

    def hasten(self, before: Floats, beta: Floats) -> Floats:
        """Improve on a tangent's step from `before` to β, unless that would take a group through zero or to a limit.

        The last few steps are extrapolated to their fixed point (Anderson, 1965). If that is no better, as when they
        lead away from a saddle, the step is lengthened instead.
        """
        if not np.array_equal(before == 0, beta == 0):
            self._history.clear()
        self._history.append((beta, beta - before))
        ends, steps = (np.array(part).T for part in zip(*self._history, strict=True))
        gradient, best = self.gradient(beta), beta
        if len(self._history) > 1:
            weights = np.linalg.lstsq(np.diff(steps), steps[:, -1])[0]
            best = self._best_along(beta, gradient, -np.diff(ends) @ weights, (1.0,))
        return self._best_along(beta, gradient, steps[:, -1], STEP_LENGTHS) if best is beta else best

    def _best_along(self, beta: Floats, gradient: Floats, step: Floats, lengths: Iterable[float]) -> Floats:
        """Take each of these multiples of the step in turn, for as long as the objective falls."""
        penalty, slope, curvature = self.penalty, step @ gradient, step @ self.hessian @ step
        best, least = beta, self.weight * penalty.value(beta, self.lam)
        for length in lengths:
            trial = beta + length * step
            turns = (penalty.per_group(trial * beta) <= 0) & (step != 0) & ~penalty.smooth
            value = float(length * (slope + length * curvature / 2)) + self.weight * penalty.value(trial, self.lam)
            if turns.any() or (penalty.clip(trial) != trial).any() or not value < least:
                break
            best, least = trial, value
        return best
