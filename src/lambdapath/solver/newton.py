"""Proximal Newton iterations (Lee, Sun and Saunders, 2014) over a sliding window of λ.

Each iteration replaces the loss by a quadratic model for every λ of the window, minimizes those models with the
penalty on a working set, and then gets the true gradients of the whole window in one pass over X. glmnet (Friedman,
Hastie and Tibshirani, 2010) iterates in the same way on one λ at a time. The window, and the reuse of one Hessian for
many points, are ours.

The loop itself is in native/newton, because on a small problem the interpreter would outweigh the arithmetic. It calls
back to this module for a new Hessian, and for any pass or method that is not compiled.
"""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import ElasticNet, ElasticNetCertificate, SparseGroupLasso
from lambdapath.solver.interfaces import Loss
from lambdapath.solver.points import Points
from lambdapath.solver.quadratic import QuadraticSolver

MAX_ITERATIONS = native.MAX_ITERATIONS  # The default limit for one λ.
# Finished points are yielded only after this many times `Loss.iteration_cost` of work, so that yielding costs little.
WORK_PER_YIELD = 30


class StrongSetCost(NamedTuple):
    """The costs of iterating on one strong set, whatever the method. The loop sizes its window from them."""

    iteration: float  # The fixed cost of an iteration.
    bookkeeping: float  # An iteration's further cost, in proportion to the size of the strong set.
    pass_fixed: float
    pass_per_point: float
    set_up: float  # The fixed cost of setting up a method.
    hessian: float  # The cost of the Hessian on the whole strong set.
    is_tall: bool  # If True, the strong set has all the coordinates, and they are fewer than the rows.

    @classmethod
    def of(cls, loss: Loss, strong_set: Ints, is_compiled: bool) -> "StrongSetCost":
        passes = loss.pass_cost(strong_set)
        return cls(
            iteration=cost_model.COMPILED_ITERATION + (0 if is_compiled else cost_model.CALLBACK + loss.device_latency),
            bookkeeping=cost_model.STRONG_SET_COORDINATE * len(strong_set),
            pass_fixed=passes.fixed,
            pass_per_point=passes.per_point,
            set_up=cost_model.SET_UP + loss.device_latency,
            hessian=loss.stored_hessian_cost(strong_set),
            is_tall=bool(len(strong_set) == loss.size < loss.n_rows),
        )


class ProximalNewton:
    """Drives the compiled loop, which keeps its working set and Hessian from one call to the next."""

    penalty_types = (ElasticNet, SparseGroupLasso)

    def __init__(
        self,
        loss: Loss,
        penalty: ElasticNet,
        certificate: ElasticNetCertificate,
        tol: float,
        max_iter: int,
        noise: float,
    ) -> None:
        """A change in the loss that is smaller than `noise` may be only rounding."""
        self.loss = loss
        self.penalty = penalty
        self.certificate = certificate
        self.noise = noise
        self.quadratic = QuadraticSolver(loss, penalty, certificate)
        self._loop = native.NewtonLoop(tol, min(max_iter, sys.maxsize), loss.quadratic, noise)
        self.control = self._loop.control
        self.working = self._loop.working
        self._counted = 0, 0  # The loop's iterations and passes that are already in `loss.route`.

    def solve(self, lambdas: Floats, start: Points, n_pending: int = 0) -> Points:
        """Solve each λ on the start's coordinates, which are the strong set.

        `start` holds the latest points of the path. Its last `n_pending` are unconverged ones at the first `lambdas`.
        """
        arrays = self._loop.finish(self._begin(lambdas, start, n_pending), runtime.check_interrupt)
        self._count_work()
        return Points(start.coordinates, *arrays)

    def follow(self, lambdas: Floats, start: Points, n_pending: int) -> Iterator[Points]:
        """Do the same as `solve`, but yield the points as they converge, on only their nonzero coordinates."""
        callbacks = self._begin(lambdas, start, n_pending)
        min_work = WORK_PER_YIELD * self.loss.iteration_cost
        while self._loop.n_remaining:
            rows, *arrays = self._loop.advance(callbacks, min_work, runtime.check_interrupt)
            self._count_work()
            yield Points(start.coordinates[rows], *arrays)
            runtime.check_interrupt()

    def _begin(self, lambdas: Floats, start: Points, n_pending: int) -> native.NewtonCallbacks:
        runtime.check_interrupt()
        loss = self.loss
        loss.route.points += len(lambdas)
        strong_set = self.strong_set = start.coordinates
        certificate = self.certificate if len(strong_set) == loss.size else self.certificate.take(strong_set)
        compiled_pass = loss.compiled_pass(strong_set)
        cost = StrongSetCost.of(loss, strong_set, compiled_pass is not None)
        callbacks = native.NewtonCallbacks(self, self.quadratic)
        self._loop.begin(callbacks, lambdas, strong_set, start, n_pending, certificate.compiled, compiled_pass, cost)
        return callbacks

    def _count_work(self) -> None:
        route, (iterations, passes) = self.loss.route, self._counted
        self._counted = self._loop.n_iterations, self._loop.n_passes
        route.iterations += self._counted[0] - iterations
        route.passes += self._counted[1] - passes

    # The compiled loop calls these three by name, and also `prepare` and `minimize` of `quadratic`.

    def evaluate(self, beta: Floats) -> tuple[Floats, Floats]:
        self.loss.route.callback_passes += 1
        return self.loss.evaluate(self.strong_set, beta)

    def hessian_cost(self, coordinates: Ints) -> float:
        return self.loss.stored_hessian_cost(coordinates)

    def refresh_hessian(self, beta: Floats, loss_value: float, exact: bool) -> None:
        self.quadratic.refresh_hessian(self.strong_set, beta[:, 0], loss_value, exact)
