"""The choice of method: a pure function of counted operations, and never of the clock."""

import math

from lambdapath.solver.costs import MethodCost
from lambdapath.solver.quadratic.active_set import ActiveSet
from lambdapath.solver.quadratic.arrow import Arrow
from lambdapath.solver.quadratic.banded import Banded
from lambdapath.solver.quadratic.class_blocks import ClassBlocks
from lambdapath.solver.quadratic.dense_descent import DenseDescent
from lambdapath.solver.quadratic.gram_descent import GramDescent
from lambdapath.solver.quadratic.low_rank import LowRank
from lambdapath.solver.quadratic.method import Method, Task
from lambdapath.solver.quadratic.responses import Responses
from lambdapath.solver.quadratic.sparse_descent import SparseDescent
from lambdapath.solver.quadratic.wide_ridge import WideRidge

METHODS: tuple[type[Method], ...] = (
    ActiveSet,
    GramDescent,
    DenseDescent,
    SparseDescent,
    Banded,
    Arrow,
    LowRank,
    Responses,
    ClassBlocks,
    WideRidge,
)

FEW = 400  # coefficients, up to which a formed Hessian is always cheap
CHEAP_HESSIAN = 100  # rounds' overhead; for many sparse classes, even few coefficients' Hessian costs more
POINTS_PER_RENEWAL = 12  # about how many solves one Hessian serves
POINTS_PER_PATH = 50  # and how many are left, on average, if it never changes
LOYALTY = 0.7  # the present method's cost counts for this much, since a change throws its set-up away
CROWDED = 0.7  # nonzeros for each row, beyond which only the active set keeps a lasso's columns independent
LEAST_CONDITIONING = 1e-4  # so that an estimate of hardness stays finite


def for_few(grouped: bool) -> type[Method]:
    return GramDescent if grouped else ActiveSet


def choose(task: Task, present: type[Method] | None, refused: set[type[Method]]) -> tuple[type[Method], MethodCost]:
    """The method with the least cost of a renewal and of the solves that it serves."""
    loss = task.loss
    costs = {
        method: cost for method in (*METHODS, *loss.methods) if method not in refused and (cost := method.cost(task))
    }
    if not costs:  # nothing fits in memory, and this one will say so
        return for_few(task.penalty.grouped), MethodCost(task.hessian_cost, task.hessian_cost)
    if (
        ActiveSet in costs
        and Arrow not in costs
        and task.n_active > CROWDED * loss.n_rows * loss.n_outputs
        and not task.penalty.has_ridge
    ):
        costs = {method: cost for method, cost in costs.items() if method in (ActiveSet, *loss.methods)}
    solves = POINTS_PER_PATH if loss.quadratic else POINTS_PER_RENEWAL

    def total(method: type[Method]) -> float:
        renewal, solve, _ = costs[method]
        if method is not present:
            return renewal + solves * solve
        return LOYALTY * (solves * solve + (0 if loss.quadratic else renewal))

    best = min(costs, key=total)
    return best, costs[best]


def hardness(crowding: float, ridge: float) -> float:
    """The root of the condition number that random columns would have, which accelerated descent pays for.

    `crowding` is the nonzero groups for each row, and `ridge` the ridge term's curvature over the loss's.
    """
    return math.sqrt((1 + ridge) / ((1 - math.sqrt(min(crowding, 1))) ** 2 + ridge + LEAST_CONDITIONING))
