"""Newton rounds over a sliding window of λ: exact gradients in one pass, and curvature that may be stale."""

import math
from collections.abc import Iterator

import numpy as np

from lambdapath._support import prices, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import Penalty
from lambdapath.solver.interfaces import KKT, LAMBDA, LOSS, ROUNDS, WORKING_KKT, Loss, Points
from lambdapath.solver.prediction import MEMORY, extrapolated, forecast
from lambdapath.solver.working_set import FEW, WorkingSet

BATCH = 20 * prices.ROUND  # work between reports of finished points
STEP_LENGTHS = 0.6 * 0.3 ** np.arange(8)
LONGEST_WINDOW = 100
SLOW_ROUNDS = 8  # for one point, after which the curvature's shortcuts are suspected
SUSPICIOUS_ROUNDS = 30  # and after which descent is


def certified(
    loss: Loss, penalty: Penalty, coordinates: Ints, beta: Floats, facts: Floats, working: Mask | None = None
) -> tuple[Points, Floats]:
    """The points at `beta`, with λ and rounds taken from `facts`, and each coordinate's worst violation."""
    value, gradient = loss.evaluate(coordinates, beta)
    points = Points.of(coordinates, facts, beta, gradient)
    points.facts[LOSS] = value
    working = np.zeros(len(coordinates), bool) if working is None else working
    return points, penalty.assess(points.facts[LAMBDA], points.beta, points.gradient, working, points.facts[KKT:])


class Newton:
    def __init__(self, loss: Loss, penalty: Penalty, tol: float, max_rounds: int, noise: float) -> None:
        """`noise` is a rise in the objective that is too small to mean anything."""
        self.loss, self.penalty, self.tol, self.max_rounds, self.noise = loss, penalty, tol, max_rounds, noise
        self.working = WorkingSet(loss, penalty)
        self.give_up_below = -math.inf
        self._reach = LONGEST_WINDOW  # shortened while the model is a poor guide
        self._first_error = 0.0  # the violation lately seen on a first visit
        self._failures = 0  # rounds in a row in which the first point gained nothing
        self._gain = 0.0  # the last round's, as a mean log of the fall in violation
        self._progress = self._rounds = 0.0  # since the curvature was taken

    def evaluate(self, coordinates: Ints, penalty: Penalty, beta: Floats, facts: Floats) -> tuple[Points, Floats]:
        return certified(self.loss, penalty, coordinates, beta, facts, self.working.members[coordinates])

    def converge(self, lambdas: Floats, trail: Points, visited: int = 0) -> Iterator[Points]:
        """Solves each λ on the trail's coordinates, and yields the points in order as they finish.

        The trail holds the latest points. Its last `visited` are already at the first of `lambdas`.
        """
        penalty = self.penalty.take(trail.coordinates)
        self._begin(trail[-max(visited, 1) :], penalty)
        finished: list[Floats] = []
        rose, work = False, 0.0
        while len(lambdas):
            runtime.checkpoint()
            window, anchors = _next_window(trail, visited, self._within_reach(lambdas), bold=not rose)
            if visited < len(window) and len(self.working.coordinates) < len(penalty):
                self._anticipate(trail, window.facts[LAMBDA, -1], penalty)
            trial, violations, rose = self._step(window, anchors, visited, penalty)
            grew = self._admit_violators(trial, violations)
            done = self._count_finished(trial, stuck=visited > 0 and not grew and self._stuck(window, trial))
            finished += [trial.data[:, :done]] if done else []
            lambdas, work = lambdas[done:], work + self._round_cost(len(trial))
            if finished and (work > BATCH or not len(lambdas)):
                yield Points(trail.coordinates, np.concatenate(finished, axis=1))
                finished, work = [], 0.0
            if len(lambdas) and not self.loss.quadratic:
                self._review_curvature(trial, visited, done, rose)
            trail, visited = _advance(trail, visited, trial, done)

    def _step(self, window: Points, anchors: Points, visited: int, penalty: Penalty) -> tuple[Points, Floats, bool]:
        """Minimizes the models and evaluates the result. If an objective rose, only the points before it are kept."""
        beta = self.working.walk(window, anchors, visited, self._tolerances(window, visited))
        trial, violations = self.evaluate(window.coordinates, penalty, beta, window.facts)
        better, self._gain = native.compare(window.data, trial.data, visited, self.noise, self.tol)
        if visited < better:
            self._first_error = trial.facts.item(WORKING_KKT, visited)
        if better == len(trial):
            return trial, violations, False
        self._reach = max(better, 1)
        return trial[:better] if better else self._search(window[:1], beta[:, :1], penalty), violations, True

    def _tolerances(self, window: Points, visited: int) -> Floats:
        """An exact model may use most of `tol`. Another is not worth solving much better than it is right."""
        if self.loss.quadratic or self.working.walk_cost() < prices.ROUND / 100:
            return np.full(len(window), (0.7 if self.loss.quadratic else 0.2) * self.tol)
        tolerances = 0.03 * window.facts[KKT]
        tolerances[visited:] = 0.3 * self._first_error
        return np.maximum(np.minimum(tolerances, 0.01), 0.2 * self.tol)

    def _count_finished(self, points: Points, stuck: bool) -> int:
        """How many points lead that have converged, or that never will."""
        self._failures = self._failures + 1 if stuck else 0
        kkt, rounds = points.facts[KKT].tolist(), points.facts[ROUNDS].tolist()
        done = int(self._failures > 6 or points.facts[LOSS, 0] < self.give_up_below)
        while done < len(kkt) and (kkt[done] <= self.tol or rounds[done] >= self.max_rounds):
            done += 1
        if done:
            self._failures = 0
        if self._failures > 1:
            self._reach = 1
        if rounds[0] == SUSPICIOUS_ROUNDS:
            self.working.distrust_descent()
        return done

    def _review_curvature(self, after: Points, visited: int, done: int, rose: bool) -> None:
        """In trouble, renews it at the first open point. If it is only stale, in the middle of the next window."""
        trouble = rose or self._failures > 1
        if self._failures > 1 or (done < len(after) and after.facts[ROUNDS, done] >= SLOW_ROUNDS):
            trouble |= self.loss.distrust_curvature()
        if trouble or self._is_stale(after, visited):
            ahead = 0 if trouble else self._window_length() // 2
            self._refresh(after[min(done + ahead, len(after) - 1) :])

    def _begin(self, start: Points, penalty: Penalty) -> None:
        pool, self._movable = start.coordinates, penalty.lower < penalty.upper
        self._pass_cost, self._whole_hessian = self.loss.pass_cost(pool), self.loss.hessian_cost(pool)
        if not self._admit_all_if_cheap(pool):
            self._admit(pool, self._movable & (penalty.in_use(start.beta) | (penalty.l1 == 0)))
            self._admit_all_if_cheap(pool)
        if self.working.curvature is None:
            self._refresh(start)

    def _within_reach(self, lambdas: Floats) -> Floats:
        """The next window's λ. On a coarse grid there are fewer, since the model holds only so far."""
        near = lambdas[: self._window_length()]
        limit = near[0] * 0.89 ** len(near)
        return near if near[-1] >= limit or (not self.loss.screens and self.loss.quadratic) else near[near >= limit]

    def _window_length(self) -> int:
        """A longer window shares a pass's fixed cost, but its far points start from worse guesses."""
        if self.loss.quadratic:
            return min(self._reach, 4 if self.loss.has_rows else LONGEST_WINDOW)
        fixed, each = self._pass_cost
        best = math.sqrt(30 * (prices.ROUND + fixed) / (each + self.working.walk_cost()))
        return min(self._reach, 4 * round(best / 4) or math.ceil(best), 24)

    def _stuck(self, before: Points, after: Points) -> bool:
        """Whether the first point gained nothing. Alone and on fresh curvature, that is the limit of rounding."""
        return bool(
            after.facts[KKT, 0] > 0.7 * before.facts[KKT, 0]
            and after.objective[0] > before.objective[0] - 1e-5 * self.noise
        )

    def _search(self, start: Points, target: Floats, penalty: Penalty) -> Points:
        """The best of several shorter steps, tried in one pass."""
        step = np.nan_to_num(target - start.beta, posinf=0, neginf=0)
        for lengths in (STEP_LENGTHS, 1e-4 * STEP_LENGTHS, 1e-8 * STEP_LENGTHS):
            facts = start.facts.repeat(len(lengths), axis=1)
            tried = self.evaluate(start.coordinates, penalty, start.beta + step * lengths, facts)[0]
            objective = np.where(np.isfinite(tried.facts[KKT]), np.nan_to_num(tried.objective, nan=np.inf), np.inf)
            if objective.min() < start.objective[0]:
                return tried[np.array([objective.argmin()])]
        return self.evaluate(start.coordinates, penalty, np.ascontiguousarray(start.beta), start.facts)[0]

    def _admit(self, pool: Ints, wanted: Mask) -> bool:
        new = pool[wanted & ~self.working.members[pool]]
        if len(new):
            self.working.admit(new)
        return len(new) > 0

    def _admit_all_if_cheap(self, pool: Ints) -> bool:
        """Each admission costs a pass of its own, so near the whole pool it is cheaper to take it all."""
        members, fixed = self.working.coordinates, self._pass_cost[0]
        times = 10 if len(pool) < 1.5 * FEW else 2  # many idle members would slow every walk
        cheap = self._whole_hessian <= prices.ROUND + times * self.loss.hessian_cost(members) + 2 * fixed
        if cheap:
            self._admit(pool, self._movable)
        return cheap

    def _admit_best(self, pool: Ints, score: Floats, least: float) -> bool:
        """Admits the highest scores above `least`, but not so many that the set grows by much more than half."""
        score = np.where(self.working.members[pool], 0, score)
        most = 32 + len(self.working.coordinates) // 2
        if len(score) > most:
            least = max(least, np.partition(score, -most)[-most] * (1 - 1e-6))
        grew = self._admit(pool, score > least)
        self._admit_all_if_cheap(pool)
        return grew

    def _anticipate(self, trail: Points, lam: float, penalty: Penalty) -> None:
        """Admits what the gradient's trend says is about to enter."""
        entry = penalty.entry_lambdas(forecast(trail.facts[LAMBDA], trail.gradient, lam))
        if entry.max(where=~self.working.members[trail.coordinates], initial=0) > lam:
            self._admit_best(trail.coordinates, entry, 0.97 * lam)

    def _admit_violators(self, points: Points, violations: Floats) -> bool:
        if len(self.working.coordinates) == len(violations):
            return False
        outside = points.facts[KKT] > np.maximum(points.facts[WORKING_KKT], self.tol)
        return bool(outside.any()) and self._admit_best(points.coordinates, violations, self.tol)

    def _round_cost(self, points: int) -> float:
        return prices.ROUND + self._pass_cost[0] + points * (self._pass_cost[1] + self.working.walk_cost())

    def _refresh(self, points: Points) -> None:
        self.working.refresh(points)
        self._progress = self._rounds = 0.0

    def _is_stale(self, after: Points, visited: int) -> bool:
        """Whether the last round gained less than the average since the Hessian was formed, counting what that cost."""
        if not visited:
            self._reach = min(2 * self._reach, LONGEST_WINDOW)
            return False
        progress = self._gain
        self._progress += progress
        self._rounds += 1
        if self._rounds == 1 and progress < math.log(2.5):
            self._reach = max(len(after) // 2, 1)
        elif progress > math.log(5):
            self._reach = min(2 * self._reach, LONGEST_WINDOW)
        price = (prices.ROUND / 2 + self.working.refresh_cost()) / self._round_cost(len(after))
        return progress < max(math.log(1.5), self._progress / (self._rounds + price))


def _next_window(trail: Points, visited: int, lambdas: Floats, bold: bool) -> tuple[Points, Points]:
    """The visited points, then copies of the last; and their models' anchors, which for the copies are extrapolated."""
    window = Points(trail.coordinates, np.empty((len(trail.data), len(lambdas))))
    native.fill_window(trail.data, visited, lambdas, window.data)
    return window, extrapolated(trail, window, visited) if bold and visited < len(lambdas) else window


def _advance(trail: Points, visited: int, trial: Points, done: int) -> tuple[Points, int]:
    """The trail after a round, and how many of its points are open. Those that it did not reach stay."""
    first = len(trail) - visited
    end = first + len(trial)
    parts = trail.data[:, max(end - MEMORY, 0) : first], trial.data, trail.data[:, end:]
    data = trial.data if len(trial) >= max(MEMORY, visited) else np.concatenate(parts, axis=1)
    return Points(trail.coordinates, data), max(len(trial), visited) - done


def count_leading(flags: Mask) -> int:
    """How many are true before the first that is false."""
    first = int(flags.argmin())
    return len(flags) if flags[first] else first
