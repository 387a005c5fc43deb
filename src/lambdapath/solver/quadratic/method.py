"""What a method for the quadratic models is given and must do, and the cache of the Hessian that methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.kernels import native, submatrix
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Floats, Ints
from lambdapath.penalties import ElasticNet, ElasticNetCertificate, Penalty
from lambdapath.solver.interfaces import Curvature, InMemoryCurvature, InMemoryLoss, Loss, MethodCost
from lambdapath.solver.points import Points

HESSIAN_BYTES = 32.0  # Each entry is stored in the Hessian and in its factorization, both with space to grow.
# Storage grows by a third, so that a run of new columns copies little. It doubles between these sizes: below them a
# copy is cheap, and above them spare memory is expensive.
GROWTH_DIVISOR = 3
DOUBLING_SIZES = range(300, 900)


def begins_with(coordinates: Ints, first: Ints) -> bool:
    return len(first) <= len(coordinates) and coordinates[: len(first)].tobytes() == first.tobytes()


def leading_positions(known: Ints, coordinates: Ints, size: int) -> Ints:
    """Return the positions in `known` of the longest prefix of the coordinates that it has. All are below `size`."""
    position = np.full(size, -1)
    position[known] = np.arange(len(known))
    positions = np.append(position[coordinates], -1)
    return positions[: positions.argmin()]


class HessianCache:
    """The Hessian at one point. Entries are formed when they are first asked for, and kept while they are wanted."""

    def __init__(self, loss: Loss, coordinates: Ints, beta: Floats, loss_value: float, exact: bool) -> None:
        self.loss = loss
        self.exact = exact
        self.loss_value = loss_value
        self._point = coordinates, beta
        self.release()

    @classmethod
    def exactly_at(cls, loss: Loss, point: Points) -> "HessianCache":
        return cls(loss, point.coordinates, point.beta[:, 0], point.loss.item(0), exact=True)

    @property
    def point(self) -> tuple[Ints, Floats]:
        """The point at which the Hessian is taken, as its nonzero coordinates and their coefficients."""
        coordinates, beta = self._point
        nonzero = beta.nonzero()[0]
        used = nonzero if len(nonzero) else slice(1)
        return coordinates[used], beta[used]

    @cached_property
    def curvature(self) -> Curvature:
        self.loss.route.hessians += 1
        return self.loss.curvature(*self.point, self.exact)

    @property
    def magnitude(self) -> float | None:
        """`Curvature.magnitude`, or None if the curvature has not been computed."""
        return self.curvature.magnitude if "curvature" in vars(self) else None

    def release(self) -> None:
        """Free the entries that have been formed."""
        self._formed: Ints = np.empty(0, np.int64)
        self._storage = np.empty((0, 0))

    def block(self, coordinates: Ints) -> Floats:
        """Return the Hessian on these coordinates, with contiguous rows. It is valid until the next call."""
        if not begins_with(coordinates, self._formed):
            self._keep_leading(coordinates)
        old, size = len(self._formed), len(coordinates)
        if size > old:
            what = f"The curvature of {size:,} coefficients"
            runtime.require_memory(HESSIAN_BYTES * size**2, what, "Set max_features.")
        if size > 2 * old:  # A symmetric block is then quicker to form than a border.
            kept = self._storage[:old, :old]
            self._storage = self.curvature.block(coordinates)
            if old:
                self._storage = np.require(self._storage, requirements=["O", "W"])
                self._storage[:old, :old] = kept  # These entries must not change, since they may have been factored.
        elif size > old:
            self._reserve(size)
            native.write_border(self.curvature.border(coordinates[old:], coordinates), self._storage[:size, :size])
        self._formed = coordinates
        return self._storage[:size, :size]

    def _keep_leading(self, coordinates: Ints) -> None:
        """Keep the entries of the longest prefix of these coordinates that has been formed."""
        positions = leading_positions(self._formed, coordinates, self.loss.size)
        self._storage = submatrix(self._storage, positions, positions)
        self._formed = coordinates[: len(positions)]

    def _reserve(self, size: int) -> None:
        if size > len(self._storage):
            old = len(self._formed)
            storage = self._storage
            side = min(2 * size if size in DOUBLING_SIZES else size + size // GROWTH_DIVISOR, self.loss.size)
            self._storage = np.empty((side, side))
            self._storage[:old, :old] = storage[:old, :old]


class QuadraticModels(NamedTuple):
    """One quadratic model for each λ of the window. The matrices are (coefficients, points).

    With the expansion point a, its gradient g and the Hessian H, the model is g'(β − a) + (β − a)'H(β − a) / 2.
    """

    lambdas: Floats
    tolerances: Floats
    expansion_points: Floats
    gradients: Floats
    starts: Floats
    n_pending: int  # The points after this many are new, and their `starts` only repeat the last evaluated point.


class ProblemShape(NamedTuple):
    """Everything that the choice of method depends on."""

    loss: Loss
    coordinates: Ints  # The working set.
    penalty: ElasticNet  # On the working set.
    lam: float  # The window's last λ.
    n_active: int  # About this many coefficients will be nonzero.
    sweeps: float  # Descent would need about this many sweeps for each point.
    solves: float  # One Hessian will serve about this many solves.
    hessian_cost: float
    fits: Callable[[float], bool]  # Whether so many bytes of memory are available.

    @property
    def size(self) -> int:
        return len(self.coordinates)

    @property
    def in_memory_loss(self) -> InMemoryLoss | None:
        return self.loss if isinstance(self.loss, InMemoryLoss) else None


class MethodContext(NamedTuple):
    """Everything that a method is set up on."""

    loss: Loss
    coordinates: Ints  # The working set.
    penalty: ElasticNet  # On all coordinates.
    certificate: ElasticNetCertificate  # On the working set.
    hessian: HessianCache
    lam: float  # The last λ of the first window.
    whole_certificate: ElasticNetCertificate  # On all coordinates.

    @property
    def in_memory_loss(self) -> InMemoryLoss:
        assert isinstance(self.loss, InMemoryLoss)
        return self.loss

    @property
    def in_memory_curvature(self) -> InMemoryCurvature:
        assert isinstance(self.hessian.curvature, InMemoryCurvature)
        return self.hessian.curvature

    def kkt(self, lam: float, beta: Floats, gradient: Floats) -> tuple[float, float]:
        """Return a point's worst relative violation on the working set, and its penalty at λ = 1."""
        point = Points.at_lambda(self.coordinates, lam, beta, gradient)
        point.assess(self.certificate)
        return point.kkt.item(0), point.penalty.item(0)


class MethodUnsuitable(Exception):
    """A method has found that it cannot solve a problem that its `cost` accepted. It is not tried again."""


class QuadraticMethod(ABC):
    """A way to minimize the penalized quadratic models. It is listed in `choice.METHODS` or in `Loss.methods`."""

    penalty_types: ClassVar[tuple[type[Penalty], ...]] = (ElasticNet,)  # It is offered only these penalties.
    exact: ClassVar[bool] = False  # If True, it solves each model exactly, starting from the solution before.
    forms_hessian: ClassVar[bool] = False
    fresh_curvature: ClassVar[bool] = False  # If True, it takes each point's curvature at that point, so none is stale.
    kernel: native.ActiveSetSolver | None = None  # If this is set, the compiled loop calls it in place of `minimize`.
    sweeps: float | None = None  # The last call took this many sweeps of descent, or their equivalent, per point.
    # If True, it predicts how the curvature changes, so its models are better expanded about an evaluated point than
    # about an extrapolated guess that is nearer.
    predicts_curvature = False

    def __init__(self, context: MethodContext, earlier: "QuadraticMethod | None") -> None:
        """`earlier` is the method that this one replaces, whose work it may be able to keep."""
        self.context = context

    @staticmethod
    @abstractmethod
    def cost(shape: ProblemShape) -> MethodCost | None:
        """Predict the method's cost on this problem, or return None if it cannot solve it."""

    @abstractmethod
    def minimize(self, models: QuadraticModels) -> Floats:
        """Return each penalized model's minimizer, as a new (coefficients, points) matrix."""

    def continues(self, earlier: "QuadraticMethod | None") -> Self | None:
        """Return `earlier` if it has the same class and Hessian, and its working set is a prefix of this one's."""
        if not isinstance(earlier, type(self)) or earlier.context.hessian is not self.context.hessian:
            return None
        return earlier if begins_with(self.context.coordinates, earlier.context.coordinates) else None


class CentredMethod(QuadraticMethod):
    """A method for one output that centres its columns, which takes the intercept out of the problem.

    The intercept, if there is one, is the working set's first member.
    """

    def __init__(self, context: MethodContext, earlier: QuadraticMethod | None) -> None:
        super().__init__(context, earlier)
        self.n_intercepts = int(context.coordinates[0] == 0)
        self.columns = context.coordinates[self.n_intercepts :]
        self.compiled_penalty = context.certificate.compiled.take(np.arange(len(self.columns)) + self.n_intercepts)
        if self.n_intercepts:
            previous = self.continues(earlier)
            known = previous._means if previous else np.empty(0)
            curvature = context.in_memory_curvature
            self._means: Floats = np.concatenate([known, curvature.means(self.columns[len(known) :])])
            self._total_weight = curvature.magnitude

    @abstractmethod
    def minimize_centred(self, models: QuadraticModels) -> Floats:
        """Minimize models that are on `columns` alone."""

    def minimize(self, models: QuadraticModels) -> Floats:
        if not self.n_intercepts:
            return self.minimize_centred(models)
        expansion_points, intercept_gradient = models.expansion_points[1:], models.gradients[0]
        gradients = models.gradients[1:] - self._means[:, None] * intercept_gradient
        beta = np.empty(models.expansion_points.shape)
        beta[1:] = self.minimize_centred(
            models._replace(expansion_points=expansion_points, gradients=gradients, starts=models.starts[1:])
        )
        shift = self._means @ (beta[1:] - expansion_points)
        beta[0] = models.expansion_points[0] - intercept_gradient / self._total_weight - shift
        return beta
