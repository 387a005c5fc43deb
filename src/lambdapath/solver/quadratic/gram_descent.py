"""Block coordinate descent on a formed Hessian, with Newton steps where it is slow. It is the method for groups."""

import numpy as np

from lambdapath._support import cost_model, runtime
from lambdapath._support.kernels import native, submatrix
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.penalties import ElasticNet
from lambdapath.solver.interfaces import Loss, MethodCost
from lambdapath.solver.quadratic.descent import BATCH_SIZE, MAX_SWEEPS, Descent, started_from
from lambdapath.solver.quadratic.method import (
    HESSIAN_BYTES,
    MethodContext,
    MethodUnsuitable,
    ProblemShape,
    QuadraticMethod,
    QuadraticModels,
)


class SharedNewton:
    """Newton steps for several points from one factorization. The method is ours.

    The norm of a nonzero group is smooth, so it is replaced by a quadratic, whose curvature is the mean of the points'.
    What is left is a lasso, which the active-set method solves. That removes the error
    along nearly dependent columns, on which descent is slow. The error that the mean leaves is mostly within groups,
    where descent is quick.
    """

    LENGTHS = (1.0, 0.6, 0.3, 0.1)  # Each point takes the best of these shares of its step.
    # The active-set method tests the conditioning of unpenalized coefficients, which doubles the cost of factoring.
    # The line search makes that needless here, so all are marked as penalized.
    TOKEN_RIDGE = 1e-100
    OVERHEAD = 8 * cost_model.ITERATION

    def __init__(
        self, context: MethodContext, hessian: Floats, penalty: ElasticNet, lambdas: Floats, beta: Floats
    ) -> None:
        """`penalty` and `beta` are on the working set."""
        self._hessian = hessian
        self.moving = self.find_moving(penalty, beta)
        if not len(self.moving):
            return
        self._penalty = penalty = penalty.take(self.moving)
        self._group_l1 = np.where(_is_alone(penalty), 0.0, penalty.l1)[:, None]
        beta = beta[self.moving]
        norms = self._nonzero_norms(beta)
        rates = lambdas * self._group_l1 / norms / len(lambdas)
        radial = np.sqrt(rates) * beta / norms
        matrix = submatrix(hessian, self.moving, self.moving)
        for start, size in zip(penalty.group_starts, penalty.group_sizes, strict=True):
            if size > 1:
                group = slice(start, start + size)
                matrix[group, group] -= radial[group] @ radial[group].T
        np.fill_diagonal(matrix, matrix.diagonal() + rates.sum(axis=1) + lambdas.mean() * penalty.l2)
        l1, l2 = penalty.l1 - self._group_l1[:, 0] + penalty.member_l1, np.full(len(beta), self.TOKEN_RIDGE)
        lasso = ElasticNet.ungrouped(l1, l2, penalty.lower, penalty.upper)
        # Its violations are measured against the slopes of the whole penalty.
        slopes = lambdas.min() * (penalty.thresholds + penalty.l2 * np.abs(beta).max(axis=0).min())
        scale = np.full(len(beta), slopes.min(where=slopes > 0, initial=slopes.max()) or np.finfo(float).tiny)
        self._lasso = lasso.certificate(scale, scale).compiled
        self._state = native.ActiveSetState()  # The solver only borrows this and the penalty.
        self._solver = native.ActiveSetSolver(self._state, matrix, self._lasso, context.coordinates[self.moving], 1)

    @classmethod
    def cost(cls, n_active: int, size: int) -> float:
        """Predict the cost of a factorization and one step, for a whole batch."""
        factoring = (cost_model.FACTORING * n_active + 2 * cost_model.NUMPY_ENTRY) * n_active**2
        return cls.OVERHEAD + factoring + BATCH_SIZE * cost_model.ACTIVE_SET_SOLVE * n_active * size

    @staticmethod
    def find_moving(penalty: ElasticNet, beta: Floats) -> Ints:
        """Return the coefficients that the steps move. A group that is zero at any of the points is left to descent."""
        return np.flatnonzero(penalty.movable & (_is_alone(penalty) | penalty.smooth | penalty.norms(beta).all(axis=1)))

    def step(self, models: QuadraticModels, points: Ints, out: Floats) -> None:
        """Improve these points' columns of `out`."""
        if not len(moving := self.moving):
            return
        penalty, lambdas, beta = self._penalty, models.lambdas[points], out.take(points, 1)
        gradients = models.gradients[:, points] + self._hessian @ (beta - models.expansion_points[:, points])
        start, gradients = beta[moving], gradients[moving]
        slopes = gradients + lambdas * start * (self._group_l1 / self._nonzero_norms(start) + penalty.l2[:, None])
        lassos = QuadraticModels(
            lambdas, models.tolerances[points], start, np.ascontiguousarray(slopes), start, len(points)
        )
        end = self._solver.minimize(lassos, runtime.check_interrupt)
        step = np.zeros(beta.shape)
        step[moving] = move = end - start
        slope, curvature = (gradients * move).sum(axis=0), (step * (self._hessian @ step)).sum(axis=0)
        least = np.zeros(len(points))
        for length in self.LENGTHS:
            trial = end if length == 1 else start + length * move
            rises = length * slope + length**2 * curvature / 2 + lambdas * penalty.changes(start, trial)
            beta[moving] = np.where(rises < least, trial, beta[moving])
            least = np.fmin(rises, least)
        out[:, points] = beta

    def _nonzero_norms(self, beta: Floats) -> Floats:
        norms = self._penalty.norms(beta)
        return np.where(norms > 0, norms, np.inf)


def _is_alone(penalty: ElasticNet) -> Mask:
    return penalty.per_group(np.ones(len(penalty))) == 1


class GramDescent(Descent):
    """Descent on a formed Hessian, like glmnet's covariance updates. It takes groups, and needs no factorization.

    Points that the sweeps leave unfinished get the steps of `SharedNewton`, with a few sweeps after each. If those fail
    too, each point gets its own Newton steps on its nonzero groups, where the penalty is smooth.
    """

    # The few sweeps after a shared step cost a third as much as it does.
    FEW_SWEEPS_DIVISOR, MIN_FEW_SWEEPS = 3, 4
    MAX_SHARED_STEPS = 12  # The limit for one batch. Two usually suffice.
    STEPS_PER_FACTORIZATION = 6
    SLOW_BATCH_STEPS = 2.5  # A batch that needs shared steps costs about as much as this many, with its sweeps.
    STEP_WORTH = 4  # Descent alone would have cost about this many times as much as the first of them.
    MAX_ATTEMPTS = (
        6  # Sweeps and a point's own steps alternate this often. Fewer suffice, unless rounding is the limit.
    )
    MIN_SWEEPS = 30  # This many sweeps find the nonzero groups for an attempt.
    MAX_NEWTON_STEPS = 8  # The limit for one attempt.
    # A gain below this share of d'Hd, for the whole move d, is left to the next iteration, which has exact gradients.
    MIN_GAIN_SHARE = 1e-9
    STEP_LENGTHS: Floats = 0.25 ** np.arange(12.0)  # These are tried in turn, until the objective falls.
    CROSSING_MARGIN = 1 + 1e-12  # This keeps rounding from leaving a step just short of zero.
    DAMPING = 1e-14  # This share of the diagonal is added, so that a singular Hessian can still be factored.
    DAMPING_GROWTH = 1e3  # The damping is multiplied by this each time that the factorization fails.

    forms_hessian = True

    def __init__(self, context: MethodContext, earlier: QuadraticMethod | None) -> None:
        super().__init__(context, earlier)
        self._hessian = context.hessian.block(context.coordinates)
        self._operator = native.GramOperator(self._hessian, context.certificate.compiled)
        self._shared: SharedNewton | None = None
        self._is_slow: bool = False  # Whether the last batch needed shared steps.
        if isinstance(earlier, GramDescent):
            self._is_slow, earlier._shared = earlier._is_slow, None

    @classmethod
    def cost(cls, shape: ProblemShape) -> MethodCost | None:
        if not shape.fits(HESSIAN_BYTES * shape.size**2):
            return None
        sweeping = shape.sweeps * cls._sweep_cost(shape.n_active, shape.size)
        if not shape.penalty.grouped:  # A shared step would only repeat the active-set method, at a greater cost.
            return MethodCost(shape.hessian_cost, sweeping, BATCH_SIZE)
        newton = cls.SLOW_BATCH_STEPS * SharedNewton.cost(shape.n_active, shape.size) / BATCH_SIZE
        return MethodCost(shape.hessian_cost, min(sweeping, newton), BATCH_SIZE)

    @cached_property
    def _penalty(self) -> ElasticNet:
        return self.context.penalty.take(self.context.coordinates)

    @staticmethod
    def _sweep_cost(n_active: int, size: int) -> float:
        """Predict the cost of a sweep for one point of a batch."""
        return n_active * (cost_model.GRAM_SWEEP_ENTRY * size + cost_model.SWEEP_COEFFICIENT)

    def solve_batch(self, models: QuadraticModels, batch: slice, out: Floats) -> int:
        penalty, size = self.context.certificate.compiled, len(out)
        n_active = max(int(np.count_nonzero(models.starts[:, batch].any(axis=1))), 1)
        sweep_cost = BATCH_SIZE * self._sweep_cost(n_active, size)
        step_sweeps = min(int(SharedNewton.cost(n_active, size) / sweep_cost), MAX_SWEEPS)
        few_sweeps = max(step_sweeps // self.FEW_SWEEPS_DIVISOR, self.MIN_FEW_SWEEPS)
        # The first sweeps may cost as much as a shared step would, unless they were not enough for the last batch.
        result = self._sweep(penalty, models, batch, few_sweeps + (0 if self._is_slow else step_sweeps), out)
        sweeps, n_steps, self._is_slow = result.sweeps, 0, bool(result.unfinished)
        while result.unfinished and n_steps < self.MAX_SHARED_STEPS:
            points = np.array(result.unfinished)
            self._shared_newton(models.lambdas[points], out[:, points], n_steps).step(models, points, out)
            n_steps += 1
            models = started_from(models, out[:, batch], batch)
            result = self._sweep(penalty, models, batch, few_sweeps, out)
            sweeps += result.sweeps
        self.context.loss.route.shared_steps += n_steps
        sweeps += self.STEP_WORTH * step_sweeps if n_steps else 0
        for _ in range(self.MAX_ATTEMPTS):
            improved = [self._newton_steps(models, point, out[:, point]) for point in result.unfinished]
            if not any(improved):
                break
            models = started_from(models, out[:, batch], batch)
            result = self._sweep(penalty, models, batch, self.MIN_SWEEPS, out)
            sweeps += result.sweeps
        return sweeps

    def _shared_newton(self, lambdas: Floats, beta: Floats, n_steps: int) -> SharedNewton:
        """Return the factorization for a batch that has taken `n_steps`. The last one serves if it has these groups."""
        if self._shared and (n_steps + 1) % self.STEPS_PER_FACTORIZATION:
            known, moving = self._shared.moving, SharedNewton.find_moving(self._penalty, beta)
            # Within a batch, a group that has since become nonzero can be left to descent.
            if np.isin(known, moving).all() and (n_steps or len(known) == len(moving)):
                return self._shared
        self._shared = None  # Its memory is freed before the next is made.
        self._shared = SharedNewton(self.context, self._hessian, self._penalty, lambdas, beta)
        return self._shared

    def _newton_steps(self, models: QuadraticModels, point: int, beta: Floats) -> bool:
        """Improve `beta` in place until a full step is taken. Return whether the gain was more than negligible."""
        move = beta - models.expansion_points[:, point]
        total_gain = 0.0
        for _ in range(self.MAX_NEWTON_STEPS):
            gain, is_full_step = self._newton_step(self._penalty, models, point, beta)
            total_gain += gain
            if is_full_step or not gain:
                break
        return bool(total_gain > self.MIN_GAIN_SHARE * self._quadratic_form(move))

    def _newton_step(
        self, penalty: ElasticNet, models: QuadraticModels, point: int, beta: Floats
    ) -> tuple[float, bool]:
        """Take one step with a line search. Return how far the objective fell, and whether the step was full."""
        lam = models.lambdas[point]
        gradient = models.gradients[:, point] + self._hessian_times(beta - models.expansion_points[:, point])
        norms = penalty.norms(beta)
        is_nonzero = np.where(penalty.member_l1 > 0, beta != 0, norms > 0)
        free = np.flatnonzero(is_nonzero & (beta > penalty.lower) & (beta < penalty.upper))
        if not len(free):
            return 0.0, False
        penalty = penalty.take(free)
        start = beta[free]
        move = np.zeros(len(beta))
        total_gradient = gradient[free] + lam * penalty.l1 * start / norms[free] + penalty.ridge_gradient(start, lam)
        total_gradient += lam * penalty.member_l1 * np.sign(start)
        step = self._direction(free, total_gradient, penalty, lam, start)
        for length in self._step_lengths(penalty, start, step):
            trial = penalty.clip(start + length * step)
            trial[~penalty.smooth & (penalty.per_group(trial * start) <= 0)] = 0.0
            trial[penalty.member_l1 * trial * start < 0] = 0.0
            move[free] = trial - start
            rise = move @ gradient + self._quadratic_form(move) / 2 + lam * penalty.change(start, trial)
            if rise < 0:
                beta[free] = trial
                return -rise, bool((trial == start + step).all())
        return 0.0, False

    def _step_lengths(self, penalty: ElasticNet, start: Floats, step: Floats) -> Floats:
        """Return the lengths to try, which include the one that just takes the first group through zero."""
        rate = (-penalty.per_group(start * step) / penalty.per_group(start**2))[~penalty.smooth].max(initial=0)
        if not rate > 1:
            return self.STEP_LENGTHS
        crossing = self.CROSSING_MARGIN / rate
        return np.concatenate([self.STEP_LENGTHS[crossing < self.STEP_LENGTHS], crossing * self.STEP_LENGTHS])

    def _hessian_times(self, move: Floats) -> Floats:
        return self._hessian @ move

    def _quadratic_form(self, move: Floats) -> float:
        return float(move @ self._hessian @ move)

    def _direction(self, free: Ints, gradient: Floats, penalty: ElasticNet, lam: float, beta: Floats) -> Floats:
        """Return Newton's direction. The gradient, the penalty and β are on the `free` coefficients alone."""
        from scipy.linalg import lapack

        scales, projection = _norm_hessian(penalty, lam, beta)
        matrix = self._hessian[np.ix_(free, free)] + scales * projection + np.diag(lam * penalty.l2)
        damping = self.DAMPING
        while damping < 1:
            _, step, failure = lapack.dposv(matrix + np.diag(damping * matrix.diagonal()), -gradient)
            if not failure:
                return step
            damping *= self.DAMPING_GROWTH
        return np.zeros(len(beta))


def _norm_hessian(penalty: ElasticNet, lam: float, beta: Floats) -> tuple[Floats, Floats]:
    """Return the two factors of each group's Hessian of λ l1 ‖β‖: λ l1 / ‖β‖, and I − u u' for u = β / ‖β‖."""
    norms = penalty.norms(beta)
    direction = beta / norms
    projection = (penalty.group == penalty.group[:, None]) * (np.eye(len(beta)) - np.outer(direction, direction))
    return lam * penalty.l1 / norms, projection


class SquareRootNewton(GramDescent):
    """The last resort, for columns so nearly dependent that rounding hides part of their formed Hessian. It is ours.

    It takes Newton steps on a square root of the Hessian, which keeps twice the digits of a flat direction. The formed
    Hessian only suggests the axes. The curvature along them is measured, by differences of exact gradients.
    """

    MAX_NEWTON_STEPS = 30  # This is larger because no sweeps follow the steps.
    MAX_SIZE = 600  # Each step is a QR decomposition of this many columns.
    MAX_COST = 1e10  # Measuring the curvature takes two points' gradients for each coefficient.
    PROBE_STEP = 1e-4  # This move in η is short enough for the loss to be quadratic, and far above rounding.
    MIN_EIGENVALUE = 1e-15  # A smaller eigenvalue of the scaled Hessian is rounding.
    MIN_MEASURED_SHARE = 1e-4  # So is a measured curvature under this share of the formed one.

    def __init__(self, context: MethodContext, earlier: QuadraticMethod | None) -> None:
        super().__init__(context, earlier)
        self._root = self._measure_root()

    @classmethod
    def suits(cls, loss: Loss, coordinates: Ints) -> bool:
        size = len(coordinates)
        return size <= cls.MAX_SIZE and 2 * size * loss.pass_cost(coordinates).per_point <= cls.MAX_COST

    def solve_batch(self, models: QuadraticModels, batch: slice, out: Floats) -> int:
        # Sweeps find the nonzero groups. They come first, because after a long step their sums are only rounding.
        self._sweep(self.context.certificate.compiled, models, batch, self.MIN_SWEEPS, out)
        for point in range(batch.start, batch.stop):
            self._newton_steps(models, point, out[:, point])
        return 0

    def _hessian_times(self, move: Floats) -> Floats:
        return self._root.T @ (self._root @ move)

    def _quadratic_form(self, move: Floats) -> float:
        return float(np.square(self._root @ move).sum())

    def _direction(self, free: Ints, gradient: Floats, penalty: ElasticNet, lam: float, beta: Floats) -> Floats:
        from scipy.linalg import cho_solve

        runtime.check_interrupt()
        scales, projection = _norm_hessian(penalty, lam, beta)
        roots = [self._root[:, free], np.sqrt(scales)[:, None] * projection, np.diag(np.sqrt(lam * penalty.l2))]
        return cho_solve((np.linalg.qr(np.vstack(roots), mode="r"), False), -gradient, check_finite=False)

    def _measure_root(self) -> Floats:
        """Return a square matrix R for which R'R is the Hessian."""
        context, formed = self.context, self._hessian
        squared_length = self.PROBE_STEP**2 * context.hessian.curvature.magnitude  # Each probing move d has this d'Hd.
        norms = np.sqrt(formed.diagonal())
        if not (squared_length > 0 and np.isfinite(formed).all() and norms.min() > 0):
            raise MethodUnsuitable
        eigenvalues, axes = np.linalg.eigh(formed / norms / norms[:, None])
        roots = np.sqrt(eigenvalues.clip(self.MIN_EIGENVALUE))
        moves = axes / norms[:, None] * (np.sqrt(squared_length) / roots)

        used, beta = context.hessian.point
        coordinates = np.union1d(used, context.coordinates)
        rows = coordinates.searchsorted(context.coordinates)
        probes = np.zeros((len(coordinates), 2, len(rows)))
        probes[coordinates.searchsorted(used)] = beta[:, None, None]
        probes[rows] += np.stack([moves, -moves], axis=1)
        gradients = context.loss.run_pass(coordinates, probes.reshape(len(coordinates), -1))[1]
        ahead, behind = np.split(gradients[rows], 2, axis=1)

        # Where the formed Hessian is right, this is the identity.
        measured = moves.T @ (ahead - behind) / (2 * squared_length)
        if not np.isfinite(measured).all():
            raise MethodUnsuitable
        shares, rotation = np.linalg.eigh((measured + measured.T) / 2)
        return (rotation * np.sqrt(shares.clip(self.MIN_MEASURED_SHARE))).T @ (axes * roots * norms[:, None]).T
