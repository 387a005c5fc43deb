"""What takes the training data to find out about a path: its exact events, and its duplicate columns."""

from typing import NamedTuple

import numpy as np

from lambdapath._support import runtime
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution
from lambdapath.solver.knots import find_knots
from lambdapath.solver.twins import first_alike, probe

SECTION = 12  # grid intervals searched together


class Event(NamedTuple):
    """It happens at `lam`, or, if only the grid is known, between `above` and `lam`."""

    lam: float
    above: float
    column: int
    enters: bool
    output: int
    sign: int


def exact_events(problem: Problem, solution: Solution) -> list[Event]:
    solver, outputs = problem.solver, problem.n_outputs
    solution = solution[np.flatnonzero(solution.converged)]
    if len(solution) < 2 or not 0 < solver.lambda_max < np.inf:
        return []
    # λ = 0 is approached, not reached: the search works in ratios.
    lambdas = np.where(solution.lambdas > 0, solution.lambdas, min(1e-6 * solver.lambda_max, solution.lambdas[-2] / 2))
    column_of = np.concatenate([[-1], problem.scaling.columns])[problem.order // outputs]
    progress, events = runtime.current().progress, []
    progress.expect(len(lambdas) - 1)
    for first in range(0, len(lambdas) - 1, SECTION):
        section = np.arange(first, min(first + SECTION + 1, len(lambdas)))
        betas = np.column_stack([problem.to_beta(solution[k]) for k in section.tolist()])
        for knot in find_knots(solver, lambdas[section], betas, column_of):
            events.append(
                Event(
                    knot.lam,
                    knot.lam,
                    knot.column,
                    knot.enters,
                    int(problem.order[knot.coordinate] % outputs),
                    knot.sign,
                )
            )
        progress.advance(len(section) - 1)
    return sorted(events, key=lambda event: -event.lam)


def grid_events(solution: Solution, selectable: np.ndarray, signed: np.ndarray) -> list[Event]:
    """The changes between neighbouring grid points. Only `signed` columns must pass through zero to change sign."""
    output = np.abs(solution.coefs).argmax(axis=1)
    sign = np.sign(np.take_along_axis(solution.coefs, output[:, None], axis=1)[:, 0]).astype(int)
    state = np.where(signed[solution.columns], sign, sign != 0) * selectable[solution.columns]
    return [
        Event(
            solution.lambdas[k + 1],
            solution.lambdas[k],
            int(solution.columns[j]),
            enters,
            int(output[side, j]),
            int(sign[side, j]),
        )
        for k, j in np.argwhere(state[1:] != state[:-1])
        for enters, side in ((False, k), (True, k + 1))
        if state[side, j]
    ]


def duplicate_columns(problem: Problem, solution: Solution) -> list[list[int]]:
    """Sets of columns that are the same up to sign and units, of which one is on the path."""
    solver, outputs, columns = problem.solver, problem.n_outputs, problem.scaling.columns
    if not len(solution.columns):
        return []
    position = np.argsort(problem.order)[outputs::outputs]
    on_path = np.zeros(len(columns), bool)
    on_path[columns.searchsorted(solution.columns)] = True
    pulls = np.abs(solver.first_gradient[position]) / solver.spread[position]
    order = pulls.argsort()
    close = np.diff(pulls[order]) <= 1e-10 * solver.scales.residual
    if not close.any():
        return []
    run = np.concatenate([[0], np.cumsum(~close)])
    tied = np.sort(order[((np.bincount(run) > 1) & (np.bincount(run, on_path[order]) > 0))[run]])
    if not len(tied):
        return []
    gradients = probe(solver.loss, solver.null, position[tied], solver.reach)
    first = first_alike(np.abs(gradients[position[tied]]) / solver.spread[position[tied], None])
    shared = np.intersect1d(np.flatnonzero(np.bincount(first) > 1), first[on_path[tied]])
    return [columns[tied[first == k]].tolist() for k in shared]
