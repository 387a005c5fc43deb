"""With many columns, rounds see only a pool of likely ones. Their results are then checked against all."""

from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import Certificate, Penalty
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.points import Points
from lambdapath.solver.trail import MEMORY, forecast_reach
from lambdapath.solver.working_set import TIE, WorkingSet

STRETCH = 16  # points for each check against all columns
LONGEST_STRETCH = 24  # the last takes what is left, rather than leave a stub
WORTH_SCREENING = 4  # a stretch's pass over all columns must cost this many rounds' overhead
MOST_POOL_COST = 0.6  # of a pass over all columns; a pool that costs more would not repay its checks

# A coordinate's urgency is the λ at which it would enter, over the λ that the stretch ends at.
POOL_URGENCY = 0.5  # below this, entering within one stretch is very rare
IMMINENT_URGENCY = 0.9
MEMBER_URGENCY = 0.6  # members below this are idle
POOL_BASE, POOL_PER_ACTIVE = 1000, 4  # the pool's usual size, where checks are dear
POOL_BASE_PER_ROUND = 15  # where they are not: for each round's overhead that one costs
MOST_POOL_GROWTH = 3  # times the usual size, if so many are imminent
LEAST_SHED, SHED_SHARE = 50, 3  # idle members go once they are this many and a third of all, as that costs a renewal


class Outlook(NamedTuple):
    """Points, with their gradient on every coordinate. Off the points' own coordinates it may be an estimate."""

    points: Points
    gradient: Floats
    n_open: int = 0  # the last points, which failed their check

    def on(self, pool: Ints) -> Points:
        if pool is self.points.coordinates:
            return self.points
        return self.points.moved(pool, self.gradient.take(pool, axis=0))


class Screen:
    """Chooses each stretch's pool, and completes the certificates of its points."""

    def __init__(self, loss: Loss, penalty: Penalty, certificate: Certificate, everything: Ints) -> None:
        self.loss = loss
        self.penalty = penalty
        self.certificate = certificate
        self._whole = loss.pass_cost(everything)
        check = self._whole.fixed + STRETCH * self._whole.per_point
        self.pays = loss.screens and check >= WORTH_SCREENING * loss.round_cost
        # The cheaper a check is, the less it matters if a small pool fails one.
        self._base = int(min(POOL_BASE, POOL_BASE_PER_ROUND * check / loss.round_cost))

    def stretch(self, lambdas: Floats) -> Floats:
        return lambdas if len(lambdas) <= LONGEST_STRETCH else lambdas[:STRETCH]

    def pool(self, known: Outlook, stretch: Floats, working: WorkingSet) -> Ints | None:
        """The coordinates worth evaluating in every round of this stretch, or None if that is most of them.

        The working set's idle members are shed, so that they need not be in it.
        """
        urgency = self._urgency(known, stretch)
        members = working.coordinates
        if np.count_nonzero(urgency[members] < MEMBER_URGENCY) > LEAST_SHED + len(members) // SHED_SHARE:
            working.keep(urgency >= MEMBER_URGENCY)
        wanted = self._most_urgent(urgency)
        wanted[working.coordinates] = True
        pool = wanted.nonzero()[0]
        return pool if self.loss.pass_cost(pool).per_point < MOST_POOL_COST * self._whole.per_point else None

    def check(self, solved: Points, tol: float, max_rounds: int) -> tuple[int, Outlook]:
        """Extends the points' certificates to every coordinate. Returns how many lead that are done with."""
        hopeless = (solved.kkt > tol) | (solved.rounds >= max_rounds)  # more columns would not help these
        gradient = self._certify(solved)
        failed = (~hopeless & (solved.kkt > tol)).nonzero()[0]
        n_done = int(failed[0]) if len(failed) else len(solved)
        first = max(min(n_done, len(solved) - MEMORY), 0)
        return n_done, Outlook(solved[first:], gradient[:, first:], len(solved) - n_done)

    def _certify(self, solved: Points) -> Floats:
        """Returns the gradient on every coordinate. Those that an estimate cannot clear are computed exactly."""
        pool = solved.coordinates
        estimate = self.loss.survey(pool, solved.beta)
        doubtful, gradient = self.certificate.may_enter(solved.lambdas, estimate), estimate.values
        gradient[pool] = solved.gradient
        doubtful[pool] = False
        if doubtful.any():
            doubtful[solved.support] = True
            wider = self.penalty.per_group(doubtful, np.logical_or).nonzero()[0]
            points = solved.moved(wider, gradient[wider])
            if estimate.blur.any():
                gradient[wider] = points.gradient = self.loss.evaluate(wider, points.beta)[1]
            points.assess(self.certificate.take(wider))
            solved.kkt = np.maximum(solved.kkt, points.kkt)
        return gradient

    def _urgency(self, known: Outlook, stretch: Floats) -> Floats:
        """Judged at the stretch's end, and at each point that has just failed its check."""
        points, gradient, n_open = known
        lambdas, last = points.lambdas.tolist(), len(points) - 1
        probes = [(gradient[:, k], lambdas[k]) for k in range(len(points) - n_open, len(points))]
        if n_open < len(stretch):
            earlier = max(len(points) - MEMORY, 0)
            weights = np.zeros(len(points))
            weights[earlier] = -forecast_reach(lambdas[earlier], lambdas[last], stretch.item(-1))
            weights[last] += 1 - weights[earlier]
            probes.append((gradient @ weights, stretch.item(-1)))
        urgency = np.zeros(self.loss.size)
        for probe, lam in probes:
            np.fmax(urgency, self.certificate.entry_lambdas(probe) / lam, out=urgency)
        urgency[points.support] = np.inf
        urgency[self.penalty.smooth] = np.inf
        return self.penalty.per_group(urgency, np.maximum)

    def _most_urgent(self, urgency: Floats) -> Mask:
        n_active = int(np.count_nonzero(urgency == np.inf))
        usual = self._base + POOL_PER_ACTIVE * n_active
        most = min(max(usual, int(np.count_nonzero(urgency >= IMMINENT_URGENCY))), MOST_POOL_GROWTH * usual)
        least = POOL_URGENCY
        if np.count_nonzero(urgency >= least) > most:
            least = np.partition(urgency, -most)[-most] * (1 - TIE)
        return urgency >= least
