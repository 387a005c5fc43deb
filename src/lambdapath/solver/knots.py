"""Locating the λ at which columns enter and leave, by narrowing brackets between exact solutions.

For the Gaussian lasso, two points with the same signs have no knot between them, so every knot is found.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.solver.pacing import MAX_ROUNDS
from lambdapath.solver.path import Solver
from lambdapath.solver.points import Points
from lambdapath.solver.rounds import Rounds

TOLERANCE = 1e-9
WIDTH = 2e-7  # of a finished bracket, relative to λ
COARSEST = 0.9  # the least ratio between neighbouring first probes


class Knot(NamedTuple):
    lam: float
    column: int
    enters: bool
    coordinate: int  # the column's largest, on the side where it is nonzero
    sign: int


def find_knots(solver: Solver, lambdas: Floats, betas: Floats, column_of: Ints) -> Iterator[Knot]:
    """For one section of a solved path. `betas` is (coordinates, lambdas), and `column_of` each coordinate's column."""
    newton = solver.rounds(TOLERANCE, MAX_ROUNDS)
    grid = Points.evaluated(solver.loss, solver.everything, betas, lambdas)
    grid.assess(solver.certificate)
    wanted = (solver.penalty.l1 == 0) | (solver.penalty.per_group(np.abs(betas).sum(axis=1)) > 0)
    for k, lam in enumerate(lambdas):
        wanted |= solver.certificate.entry_lambdas(grid.gradient[:, k]) > 0.9 * lam
    while True:
        search = _Search(newton, grid.at(np.flatnonzero(wanted)), column_of)
        missed = search.missed_columns() & ~wanted
        if not missed.any():
            yield from search.knots()
            return
        wanted |= missed


class _Search:
    def __init__(self, newton: Rounds, grid: Points, column_of: Ints) -> None:
        self.newton, self.penalty = newton, newton.working.penalty.take(grid.coordinates)
        self.certificate = newton.certificate.take(grid.coordinates)
        self._selectable = np.flatnonzero(self.penalty.l1 > 0)
        self.columns, self._unit = np.unique(column_of[grid.coordinates[self._selectable]], return_inverse=True)
        alone = (self.penalty.per_group(np.ones(len(self.penalty))) == 1) & (newton.loss.n_outputs == 1)
        self._signed = alone[self._selectable]

        steps = [
            np.geomspace(a, b, int(np.ceil(np.log(b / a) / np.log(COARSEST))), endpoint=False)
            for a, b in pairwise(grid.lambdas)
        ]
        origins = np.repeat(np.arange(len(grid)), [*map(len, steps), 1])
        self.points = self._solve(np.concatenate([*steps, grid.lambdas[-1:]]), grid.pick(origins))
        self.state, self.distance = self._describe(self.points)
        for turn in range(80):
            lambdas, origins = self._probes(halve=turn % 4 == 3)
            if not len(lambdas):
                break
            solved = self._solve(lambdas, self.points.pick(origins))
            order = np.argsort(-np.concatenate([self.points.lambdas, lambdas]))
            self.points = Points.join([self.points, solved]).pick(order)
            self.state, self.distance = (
                np.hstack(pair)[:, order]
                for pair in zip((self.state, self.distance), self._describe(solved), strict=True)
            )

    def knots(self) -> Iterator[Knot]:
        lambdas, beta = self.points.lambdas, self.points.beta[self._selectable]
        for k, unit in np.argwhere((self.state[:, 1:] != self.state[:, :-1]).T):
            members = np.flatnonzero(self._unit == unit)
            root = self._root(unit, k)
            for enters, side in ((False, k), (True, k + 1)):
                if self.state[unit, side]:
                    largest = members[np.abs(beta[members, side]).argmax()]
                    coordinate = self.points.coordinates[self._selectable[largest]]
                    lam = (lambdas[k] + lambdas[k + 1]) / 2 if root is None else root
                    yield Knot(lam, int(self.columns[unit]), enters, int(coordinate), int(np.sign(beta[largest, side])))

    def missed_columns(self) -> np.ndarray:
        """The coordinates that violate their conditions at some knot. The search saw only the likely ones."""
        size = self.newton.loss.size
        missed = np.zeros(size, bool)
        at_knots = np.flatnonzero((self.state[:, 1:] != self.state[:, :-1]).any(axis=0))
        for first in range(0, len(at_knots) * (len(self.penalty) < size), 12):
            some = self.points.pick(at_knots[first : first + 12])
            whole = Points.evaluated(self.newton.loss, np.arange(size), some.widened(size), some.lambdas)
            missed |= whole.assess(self.newton.certificate) > 10 * TOLERANCE
        return missed

    def _solve(self, lambdas: Floats, starts: Points) -> Points:
        starts.lambdas, starts.rounds, starts.kkt = lambdas, 0, np.inf
        return Points.join(list(self.newton.converge(lambdas, starts, len(lambdas))))

    def _describe(self, points: Points) -> tuple[Ints, Floats]:
        """Each column's sign at each point, and a distance that falls smoothly to zero where that sign changes."""
        beta, shape = points.beta[self._selectable], (len(self.columns), len(points))
        entry = np.column_stack([self.certificate.entry_lambdas(gradient) for gradient in points.gradient.T])
        size, nearest, state = np.zeros(shape), np.zeros(shape), np.zeros(shape, np.int64)
        np.add.at(size, self._unit, np.abs(beta))
        np.maximum.at(nearest, self._unit, entry[self._selectable])
        state[self._unit] = np.where(self._signed[:, None], np.sign(beta), size[self._unit] > 0)
        return state, np.where(size > 0, size, points.lambdas - nearest)

    def _root(self, unit: int, k: int) -> float | None:
        """Where the unit changes in bracket k, by the secant through the two nearest points on one side."""
        lambdas, state, distance = self.points.lambdas, self.state[unit], self.distance[unit]
        guesses = []
        for near, far in ((k, k - 1), (k + 1, k + 2)):
            if not state[near] and abs(distance[near]) <= 1e-13 * lambdas[near]:
                guesses.append((0.0, lambdas[near]))
            elif 0 <= far < len(lambdas) and state[far] == state[near] and distance[far] != distance[near]:
                root = lambdas[near] + distance[near] * (lambdas[near] - lambdas[far]) / (
                    distance[far] - distance[near]
                )
                if lambdas[k + 1] <= root <= lambdas[k]:
                    guesses.append((abs((root - lambdas[near]) * (root - lambdas[far])), root))
        return float(min(guesses)[1]) if guesses else None

    def _probes(self, halve: bool) -> tuple[Floats, Ints]:
        """New λ, decreasing, and the point to start each from. `halve` adds midpoints, which ensures progress."""
        lambdas, changes = self.points.lambdas, self.state[:, 1:] != self.state[:, :-1]
        probes: list[tuple[float, int]] = []
        for k in np.flatnonzero(changes.any(axis=0) & (lambdas[1:] < lambdas[:-1] * (1 - WIDTH))).tolist():
            roots = [self._root(unit, k) for unit in np.flatnonzero(changes[:, k]).tolist()]
            found = [root * (1 + side * WIDTH / 3) for root in roots if root for side in (1, -1)]
            last = lambdas[k]
            for lam in sorted(found + [(lambdas[k] + lambdas[k + 1]) / 2] * (halve or None in roots), reverse=True):
                if lambdas[k + 1] * (1 + WIDTH / 10) < lam < last * (1 - WIDTH / 10):
                    probes.append((last := lam, k))
            if last == lambdas[k]:
                probes.append(((lambdas[k] + lambdas[k + 1]) / 2, k))
        return np.array([lam for lam, _ in probes]), np.array([k for _, k in probes], np.int64)
