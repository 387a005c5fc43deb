"""The coefficients that the quadratic models are allowed to move."""

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import Certificate, Penalty
from lambdapath.solver.costs import hessian_cost
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.points import Points
from lambdapath.solver.trail import Trail

# One admission may grow the set by this many and by half, since correlated candidates stand in for one another.
LEAST_GROWTH = 32
TIE = 1e-6  # scores that differ by less than this share are admitted together
MOST_SPARE = 24  # runners-up that are admitted with those that must be
NEAR = 0.8  # of λ: a member that is zero, and would enter only below this, is shed
MOST_KEPT = 0.9  # of the members; shedding fewer would not repay finding them
MARGIN = 0.97  # once anything must be admitted, so is what comes this near to entering
# The whole pool is admitted once its Hessian costs only this many times the members'. It can be more where rows
# outnumber the pool, since then nearly all of it will enter.
EXTRA, TALL_EXTRA = 1.5, 10
MOST_TALL_POOL = 600  # beyond this, idle members would slow every solve


class WorkingSet:
    """A growing part of the pool, which is the coordinates that the rounds evaluate.

    `coordinates` are in the order of their admission, so that a Hessian on them only gains borders.
    """

    def __init__(self, loss: Loss, penalty: Penalty) -> None:
        self.loss = loss
        self.penalty = penalty
        self.coordinates: Ints = np.empty(0, np.int64)

    def enter_pool(self, start: Points, certificate: Certificate) -> None:
        """The new pool is the points' coordinates, which are sorted and include all members.

        The certificate is on the pool.
        """
        pool = self.pool = start.coordinates
        self._certificate = certificate
        self._movable = self.penalty.movable[pool]
        self._smooth = self.penalty.smooth[pool]
        self._spare_cost = self.loss.round_cost + 2 * self.loss.pass_cost(pool).fixed
        self._pool_cost = hessian_cost(self.loss, pool)
        self.places = pool.searchsorted(self.coordinates)  # of the members, in the pool
        self.is_member: Mask = np.zeros(len(pool), bool)
        self.is_member[self.places] = True
        self.complete = False  # whether all of the pool that can move is in
        self._admit_all_if_cheap()
        if not self.complete:
            self._admit(self._movable & (self._smooth | self._in_use(start)))
            self._admit_all_if_cheap()

    def keep(self, wanted: Mask) -> None:
        """Between pools: drops the members that a mask over all coordinates does not have."""
        self.coordinates = self.coordinates[wanted[self.coordinates]]

    def shed(self, open_points: Points) -> None:
        """Drops the members that are far from entering at these points. It costs nothing as the Hessian is renewed."""
        if self.complete:
            return
        entry = self._certificate.entry_lambdas(open_points.gradient[:, -1])
        wanted = (entry >= NEAR * open_points.lambdas.item(-1)) | self._in_use(open_points) | self._smooth
        kept = wanted[self.places]
        if np.count_nonzero(kept) < MOST_KEPT * len(kept):
            self.is_member &= wanted
            self.places = self.places[kept]
            self.coordinates = self.pool[self.places]

    def anticipate(self, trail: Trail, lam: float) -> None:
        """Admits what the gradient's trend says will have entered by this λ."""
        if self.complete:
            return
        entry = self._certificate.entry_lambdas(trail.forecast(lam))
        entry[self.places] = 0
        if entry[entry.argmax()] > lam:
            # Runners-up come too, for as much as the admission itself costs, so that the next one can wait.
            each = 2 * self._members_cost / max(len(self.coordinates), 1) + 1
            self._admit_best(entry, MARGIN * lam, min(int(self._spare_cost / each), MOST_SPARE))

    def admit_violators(self, points: Points, violations: Floats, tol: float) -> bool:
        """Returns whether there were any that mattered more than the members' own violations."""
        if self.complete or not (points.kkt > np.maximum(points.working_kkt, tol)).any():
            return False
        return self._admit_best(violations, tol)

    def on_pool(self, beta: Floats) -> Floats:
        """The members' coefficients, with zeros for the rest of the pool."""
        if self.complete and self._in_order:
            return beta
        widened = np.zeros((len(self.pool), beta.shape[1]))
        widened[self.places] = beta
        return widened

    def _in_use(self, points: Points) -> Mask:
        used = np.zeros(len(self.pool), bool)
        used[points.nonzero_places()] = True
        return self.penalty.take(self.pool).per_group(used, np.logical_or) if self.penalty.grouped else used

    def _admit(self, wanted: Mask) -> bool:
        new = (wanted & ~self.is_member).nonzero()[0]
        if len(new):
            self.is_member[new] = True
            self.places = np.concatenate([self.places, new])
            self.coordinates = self.pool[self.places]
        return len(new) > 0

    def _admit_best(self, scores: Floats, least: float, spare: int = 0) -> bool:
        """Those above `least`, and some `spare` ones. Members score 0."""
        most = LEAST_GROWTH + len(self.coordinates) // 2
        count = min(int(np.count_nonzero(scores > least)) + spare, most, len(scores))
        cutoff = np.partition(scores, -count)[-count] if count else np.inf
        grew = self._admit(scores > cutoff * (1 - TIE) if cutoff < np.inf else scores == np.inf)
        self._admit_all_if_cheap()
        return grew

    def _admit_all_if_cheap(self) -> None:
        """Each admission costs a pass of its own, so near the whole pool it is cheaper to take it all."""
        extra = TALL_EXTRA if len(self.pool) == self.loss.size < min(MOST_TALL_POOL, self.loss.n_rows) else EXTRA
        cost = self._pool_cost - self._spare_cost
        self._members_cost = hessian_cost(self.loss, self.coordinates) if cost > 0 else 0.0
        if cost <= extra * self._members_cost:
            self._admit(self._movable)
            self.complete = True
            self._in_order = len(self.places) == len(self.pool) and bool((self.coordinates == self.pool).all())
