"""How far each round reaches, how well it solves its models, and when it renews the curvature or gives up."""

import math
from bisect import bisect
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.solver.costs import RoundCost
from lambdapath.solver.points import Points

LONGEST_WINDOW = 100  # for least squares with the whole pool in its working set, whose models are then exact
SCREENED_WINDOW = 8  # for other least squares: further ahead, it is hard to foresee what will enter
WINDOW_LENGTHS = (1, 2, 4, 8, 16, 24)  # for other losses: these fill the registers, and further guesses are worthless
_BETWEEN_LENGTHS = [math.sqrt(shorter * longer) for shorter, longer in pairwise(WINDOW_LENGTHS)]
GUESSING_LENGTH = 12  # points ahead at which a guess is so much worse that it doubles a point's rounds
COARSEST_STEP = 0.89  # a window spans no more than this ratio of λ for each of its points

EXACT_SHARE = 0.7  # of tol, for an exact model; the rest is left for rounding
INEXACT_SHARE = 0.2  # of tol, for another
CHEAP_SOLVE = 0.1  # of a round's overhead: below this, solving a model loosely saves nothing
REVISIT_SHARE = 0.03  # of an open point's violation, which is about what one round can leave
FIRST_VISIT_SHARE = 0.3  # of the violation that first visits have lately been left with
LOOSEST_FIRST = 0.01  # beyond this a model's solution is too rough to extrapolate from
LOOSEST = 0.1  # and beyond this it has not even found which coefficients are nonzero

# A round's gain is the mean log of the factor by which it cut the open points' violations.
USELESS_GAIN = math.log(1.5)  # renew the curvature, whatever that costs
POOR_GAIN = math.log(2.5)  # on fresh curvature: the window is too long for one Hessian
GOOD_GAIN = math.log(5)  # it can be longer
RENEWAL_LEAD = 0.5  # of a window: new curvature is taken this far ahead, amid the points that it will serve
LEAST_RATIO, MOST_RATIO = 1e-3, 2.0  # so that no one point decides the mean

MAX_ROUNDS = 200  # for one λ, unless the caller says otherwise
SLOW_ROUNDS = 6  # without a point finishing, after which the first gets exact curvature of its own in each round
STUCK_RATIO = 0.7  # of the violation at the last such gain: a round that ends above this has not gained by it
NEGLIGIBLE_FALL = 1e-13  # of the objective: nor has one that lowers it by less
ASTRAY = 10  # times the violation at the last such gain: a point that is given up there goes back to it
MOST_FAILURES = 6  # such rounds in a row, after which the point gets a last chance, and then is given up
CRAWLING_ROUNDS = 100  # and so it does after this many that gained too little

# What defeats one point is likely to defeat the next. That gets this many rounds, shared among the misses in a row.
ROUNDS_AFTER_MISS = 25
LEAST_ROUNDS = 6  # after however many


class Verdict(NamedTuple):
    n_done: int  # the leading points that have converged, or that never will
    renew_at: int | None  # the point to take new curvature at


class Pacing:
    """What the rounds have learned of how well their models predict. It judges by the points' facts."""

    def __init__(self, tol: float, max_rounds: int, quadratic: bool) -> None:
        self.tol = tol
        self.max_rounds = max_rounds
        self.quadratic = quadratic
        self._strictest = np.full(LONGEST_WINDOW, (EXACT_SHARE if quadratic else INEXACT_SHARE) * tol)
        self.hopeless_loss = -math.inf  # a point whose loss falls below this is given up
        self.trusts_guesses = True  # unless an objective has just risen
        self.wants_exact = False  # whether the curvature's shortcuts have been given up
        self._reach = LONGEST_WINDOW  # shortened while the models are a poor guide
        self._first_violation = math.inf  # lately seen on a first visit
        self._lead = _Lead()
        self._gains: list[float] = []  # of the rounds since the curvature was taken

    @property
    def is_stuck(self) -> bool:
        """Whether the first point has outlasted the usual methods, and is having its last chance."""
        return self._lead.is_stuck

    def window(self, lambdas: Floats, cost: RoundCost) -> Floats:
        """The next round's λ. On a coarse grid there are fewer, since a model holds only so far."""
        near = lambdas[: self._length(cost)]
        limit = near.item(0) * COARSEST_STEP ** len(near)
        if near.item(-1) >= limit or (self.quadratic and not cost.foresees):
            return near
        return near[near >= limit]

    def tolerances(self, anchors: Points, n_open: int, cost: RoundCost) -> Floats:
        """An exact model may use most of `tol`. Another is not worth solving much better than it is right."""
        if self.quadratic or cost.solve < CHEAP_SOLVE * cost.overhead:
            return self._strictest[: len(anchors)]
        tolerances = REVISIT_SHARE * anchors.kkt_before
        tolerances[n_open:] = min(FIRST_VISIT_SHARE * self._first_violation, LOOSEST_FIRST)
        return np.maximum(np.minimum(tolerances, LOOSEST), INEXACT_SHARE * self.tol)

    def count_acceptable(self, trial: Points) -> int:
        """How many points lead that have converged, or whose objective has not risen. The window ends there."""
        changes = trial.change.tolist()
        self.trusts_guesses = True
        if max(changes) <= 0:
            return len(changes)
        for count, (change, kkt) in enumerate(zip(changes, trial.kkt.tolist(), strict=True)):
            if not (change <= 0 or kkt <= self.tol):
                self.trusts_guesses = False
                self._reach = max(count, 1)
                return count
        return len(changes)

    def review(self, trial: Points, n_open: int, grew: bool, cost: RoundCost) -> Verdict:
        """`n_open` of the points had been visited before. The working set `grew` in this round, or did not."""
        count = len(trial)
        if n_open < count:
            self._first_violation = trial.working_kkt.item(n_open)
        n_done = self._count_done(trial, revisited=n_open > 0 and not grew)
        if self.quadratic:
            if n_done:
                self._lengthen()
            return Verdict(n_done, None)
        struggles = self._lead.waited >= SLOW_ROUNDS or self._lead.failures > 1
        if struggles:
            self.wants_exact = True
        if struggles or not self.trusts_guesses:
            ahead = 0
        elif self._is_stale(trial, n_open, cost):
            ahead = int(RENEWAL_LEAD * self._length(cost))
        else:
            return Verdict(n_done, None)
        self._gains.clear()
        return Verdict(n_done, min(n_done + ahead, count - 1))

    def _length(self, cost: RoundCost) -> int:
        """A longer window shares a round's fixed cost, but its far points start from worse guesses."""
        if cost.batch > 1 and (cost.foresees or not self.quadratic):
            best = cost.batch
        elif self.quadratic:
            best = SCREENED_WINDOW if cost.foresees else LONGEST_WINDOW
        else:
            ideal = math.sqrt(GUESSING_LENGTH * cost.fixed / cost.per_point)
            best = WINDOW_LENGTHS[min(bisect(_BETWEEN_LENGTHS, ideal), len(WINDOW_LENGTHS) - 1)]
        return min(best, self._reach, cost.most_points)

    def _lengthen(self) -> None:
        self._reach = min(2 * self._reach, LONGEST_WINDOW)

    def _count_done(self, trial: Points, revisited: bool) -> int:
        kkt = trial.kkt.tolist()
        rounds = trial.rounds.tolist()
        lead = self._lead
        n_done = 0
        if not kkt[0] <= self.tol:
            lead.record(trial, revisited)
            is_spent = lead.failures > MOST_FAILURES or lead.waited == CRAWLING_ROUNDS
            if is_spent and not (lead.is_stuck or lead.misses_before or self.quadratic):
                lead.is_stuck = True
                lead.failures = 0
            if lead.failures > MOST_FAILURES or self._is_weary(rounds[0]) or trial.loss.item(0) < self.hopeless_loss:
                n_done = 1
            if lead.failures > 1:
                self._reach = 1
        while n_done < len(kkt) and (kkt[n_done] <= self.tol or rounds[n_done] >= self.max_rounds):
            n_done += 1
        if n_done:
            if not kkt[0] <= self.tol:
                lead.restore(trial)
            self._lead = _Lead(0 if kkt[n_done - 1] <= self.tol else lead.misses_before + 1)
        return n_done

    def _is_weary(self, rounds: float) -> bool:
        misses = self._lead.misses_before
        return misses > 0 and rounds >= max(ROUNDS_AFTER_MISS / misses, LEAST_ROUNDS) and self.max_rounds <= MAX_ROUNDS

    def _is_stale(self, trial: Points, n_open: int, cost: RoundCost) -> bool:
        """Whether this round gained less than the average since the curvature was taken, counting what that cost."""
        if not n_open:
            self._lengthen()
            return False
        ratios = (trial.working_kkt / trial.kkt_before).tolist()[:n_open]
        bounded = [
            LEAST_RATIO if ratio < LEAST_RATIO else ratio if ratio < MOST_RATIO else MOST_RATIO for ratio in ratios
        ]
        gain = -math.log(math.prod(bounded)) / len(ratios)
        if gain < POOR_GAIN and not self._gains:
            self._reach = max(self._length(cost) // 2, 1)
        elif gain > GOOD_GAIN:
            self._lengthen()
        self._gains.append(gain)
        average = sum(self._gains) / (len(self._gains) + cost.renewal / cost.of_round(len(trial)))
        return gain < max(USELESS_GAIN, average)


class _Lead:
    """How the first open point has fared since it became the first."""

    __slots__ = ("_best", "_kkt", "failures", "is_stuck", "misses_before", "waited")

    def __init__(self, misses_before: int = 0) -> None:
        self.misses_before = misses_before  # in a row
        self.waited = 0  # rounds
        self.failures = 0  # rounds in a row that gained nothing
        self.is_stuck = False
        self._kkt = math.inf  # at its last gain
        self._best: Points | None = None  # as it was then

    def record(self, trial: Points, revisited: bool) -> None:
        self.waited += 1
        if trial.kkt.item(0) < STUCK_RATIO * self._kkt:
            self._kkt = trial.kkt.item(0)
            self._best = trial
            self.failures = 0
        elif revisited and trial.change.item(0) > -NEGLIGIBLE_FALL * abs(trial.objective.item(0)):
            self.failures += 1
        else:
            self.failures = 0

    def restore(self, trial: Points) -> None:
        """Where the Hessian is singular to rounding, a loss can seem to fall while the point goes far astray."""
        if self._best is None or trial.kkt.item(0) <= ASTRAY * self._kkt:
            return
        rounds = trial.rounds.item(0)
        trial.facts[:, 0] = self._best.facts[:, 0]
        trial.beta[:, 0] = self._best.beta[:, 0]
        trial.gradient[:, 0] = self._best.gradient[:, 0]
        trial.rounds[0] = rounds
