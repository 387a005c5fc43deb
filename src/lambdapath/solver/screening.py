"""With many columns, rounds see only a pool of likely ones. Their results are then checked against all."""

from typing import NamedTuple

import numpy as np

from lambdapath._support import prices
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import KKT, LAMBDA, Loss, Points
from lambdapath.solver.prediction import forecast
from lambdapath.solver.working_set import WorkingSet


class Outlook(NamedTuple):
    """Points, with their gradient on every coordinate. Off the points' own coordinates it may be an estimate."""

    points: Points
    gradient: Floats

    def since(self, first: int) -> "Outlook":
        return Outlook(self.points[first:], self.gradient[:, first:])

    def on(self, pool: Ints) -> Points:
        return self.points if pool is self.points.coordinates else self.points.moved(pool, self.gradient[pool])


def check_all(loss: Loss, penalty: Penalty, solved: Points) -> Outlook:
    """Extends the points' certificates to every coordinate. Those that an estimate cannot clear are computed."""
    pool, lambdas = solved.coordinates, solved.facts[LAMBDA]
    estimate = loss.survey(pool, solved.beta)
    doubtful, gradient = penalty.may_enter(lambdas, estimate), estimate.values
    gradient[pool], doubtful[pool] = solved.gradient, False
    if doubtful.any():
        doubtful[pool[penalty.take(pool).in_use(solved.beta)]] = True
        wider = np.flatnonzero(doubtful)
        points = solved.moved(wider, gradient[wider])
        if estimate.blur.any():
            gradient[wider] = points.gradient[:] = loss.evaluate(wider, points.beta)[1]
        penalty.take(wider).assess(lambdas, points.beta, points.gradient, doubtful[wider], points.facts[KKT:])
        solved.facts[KKT] = np.maximum(solved.facts[KKT], points.facts[KKT])
    return Outlook(solved, gradient)


def screening_pays(loss: Loss, points: int) -> bool:
    fixed, each = loss.pass_cost(np.arange(loss.size))
    return loss.screens and fixed + points * each >= 4 * prices.ROUND


def likely(working: WorkingSet, known: Outlook, stretch: Floats, visited: int) -> Ints:
    """The coordinates worth checking in every round of this stretch. The working set sheds its unlikely members."""
    penalty, (points, gradient) = working.penalty, known
    lambdas = points.facts[LAMBDA]
    # How near each is to entering at the stretch's end, or at a point that has just failed its check.
    probes = [(gradient[:, k], lambdas[k]) for k in range(len(points) - visited, len(points))]
    if visited < len(stretch):
        probes.append((forecast(lambdas, gradient, stretch[-1]), stretch[-1]))
    urgency = np.max([penalty.entry_lambdas(probe) / (lam or 1e-300) for probe, lam in probes], axis=0)
    used = penalty.take(points.coordinates).in_use(points.beta)
    urgency[points.coordinates[used]] = urgency[penalty.smooth] = np.inf
    if np.count_nonzero(urgency[working.coordinates] < 0.6) > 50 + len(working.coordinates) // 3:
        working.keep(urgency >= 0.6)
    most, candidates = 1000 + 4 * int(np.count_nonzero(urgency == np.inf)), urgency[urgency >= 0.5]
    most = min(max(most, int(np.count_nonzero(candidates >= 0.9))), 3 * most)  # more, if many are about to enter
    least = np.partition(candidates, -most)[-most] * (1 - 1e-6) if len(candidates) > most else 0.5
    return np.flatnonzero(working.members | (urgency >= least))
