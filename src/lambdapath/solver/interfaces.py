"""What the solver asks of a loss. `losses/` and `backends/` implement it.

The coefficients are one flat vector on the fitting scale (see scaling.py), and a subset of them is an array of
`coordinates`. Arrays over several points of the path have the points on their last axis. Costs are in the units of
`_support/cost_model.py`. A *pass* is one evaluation of the loss and its gradient, at one or more points.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lambdapath._support import cost_model
from lambdapath._support.kernels import native
from lambdapath._support.runtime import cached_property
from lambdapath._support.types import Array, Floats, Ints, Mask, ScreeningBound
from lambdapath.solver.scaling import Layout

if TYPE_CHECKING:
    from lambdapath.solver.quadratic.method import QuadraticMethod


@dataclass
class Route:
    """Records how a fit was solved and how much work that took. Tests and benchmarks read it, and it is not saved."""

    loss: str  # The class of the loss, such as "MomentLoss" or "RowLoss".
    design: str | None  # The class of the design, if the loss reads one in this process.
    methods: Counter[str] = field(default_factory=Counter)  # The runs of each method, by class name.
    max_sweeps: dict[str, float] = field(default_factory=dict)  # Sweeps per point in the slowest call of descent.
    points: int = 0  # The λ given to proximal Newton. One that is solved again counts again.
    iterations: int = 0  # One proximal Newton iteration serves a whole window of λ.
    passes: int = 0  # One pass over X, or over its moments, evaluates the gradients of several points.
    hessians: int = 0  # The points at which the Hessian was taken.
    class_steps: int = 0  # The steps of `ClassBlocks`, each of which multiplies by X and by its transpose.
    shared_steps: int = 0  # The Newton steps on groups that several points took from one factorization.
    kkt_checks: int = 0  # The batches that were solved on a strong set, and then checked against all columns.
    callback_passes: int = 0  # The passes for which the compiled loop returned to Python.
    callback_solves: int = 0  # The windows whose quadratic models it returned to Python to minimize.
    solve_threads: int = 1  # The threads given to the last active-set solver.
    merged_duplicates: int = 0  # The coefficients solved as part of a sum of identical columns.
    rounding_checks: int = 0  # The points at which the rounding of the gradient had to be measured.


class NullScales(NamedTuple):
    """The typical sizes of the loss's derivatives at the model with only intercepts."""

    residual: float  # The standard deviation of the rows' residuals, or 0 for a perfect fit.
    curvature: float  # The second derivative along a standardized column.
    unit: float = 1.0  # The spread of y if η is in its units, for a loss that is not quadratic.


class PassCost(NamedTuple):
    fixed: float
    per_point: float


class MethodCost(NamedTuple):
    """The predicted cost of a method for the quadratic models."""

    refresh: float  # The cost of setting the method up on a new Hessian.
    solve: float  # The cost of each point's model.
    batch: int = 1  # The method solves this many points together for little more than the cost of one.
    minimizes_loss: bool = False  # It minimizes the loss itself and not a model, one point at a time.


class Curvature(ABC):
    """The Hessian of a loss at one point. Its parts are formed on demand."""

    magnitude = 1.0  # The second derivative along a standardized column. It is known once a part is formed.

    @abstractmethod
    def block(self, coordinates: Ints) -> Floats:
        """Return the Hessian on these coordinates, with contiguous rows."""

    @abstractmethod
    def border(self, new: Ints, coordinates: Ints) -> Floats:
        """Return the Hessian's rows for `new` and columns for `coordinates`."""

    def is_rounded(self, size: int) -> bool:
        """Return whether a block of this size is well conditioned, and no more accurate than single precision."""
        return False


class Loss(ABC):
    """A smooth convex function of the coefficients. It is the solver's only view of the data."""

    layout: Layout
    n_rows: int
    start: Floats  # A guess at the null model's intercepts.
    quadratic: bool  # If True, the Hessian is the same at every point and for every output.
    screens = False  # If True, a pass over a few coordinates is cheaper than one over all.
    summed_rounding = 0.0  # A bound, in units of ε, on the error of stored sums over the rows.
    device_latency = 0.0  # The cost of waiting for a GPU in each pass.
    # These methods compete on cost with the solver's. They must never give a lasso more nonzeros than rows.
    methods: tuple[type["QuadraticMethod"], ...] = ()

    @abstractmethod
    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        """Return each point's loss, and its exact gradient on the coordinates.

        `beta` and the gradient are (coordinates, points). All other coefficients are zero.
        """

    @abstractmethod
    def curvature(self, coordinates: Ints, beta: Floats, exact: bool = False) -> Curvature:
        """Return the Hessian at one point. Unless it must be `exact`, it may be an approximation."""

    @abstractmethod
    def scales(self, intercepts: Floats) -> NullScales:
        """Measure the residuals and the curvature of the model that has only these intercepts."""

    @abstractmethod
    def pass_cost(self, coordinates: Ints) -> PassCost:
        """Predict the cost of `evaluate` on these coordinates."""

    @abstractmethod
    def hessian_cost(self, coordinates: Ints) -> float:
        """Predict the cost of computing the Hessian on these coordinates, which is 0 if the loss already has it."""

    def compiled_pass(self, coordinates: Ints) -> native.CompiledPass | None:
        """Return a kernel that does all of `evaluate`, if there is one and the pass is too small for threads."""
        return None

    def screening_bound(self, coordinates: Ints, beta: Floats, rms: Floats, allowed: Floats) -> ScreeningBound:
        """Estimate the gradient on every coordinate, with a bound on the error.

        To save time, a coordinate's error at each point may be about `allowed` times the `rms` of its column.
        """
        dense = np.zeros((self.size, beta.shape[1]))
        dense[coordinates] = beta
        return ScreeningBound.exact(self.evaluate(np.arange(self.size), dense)[1])

    def random_gradient(self) -> Floats | None:
        """Return the gradient for pseudo-random residuals of size 1, if that is cheap. It tells columns apart."""
        return None

    def separable_below(self) -> float:
        """Return a value such that any smaller loss proves that there is no finite optimum."""
        return 0.0

    def separation_constraints(self, coordinates: Ints, direction: Floats) -> Floats | None:
        """Return rows a such that a'd ≥ 0 for every direction d along which the loss never rises.

        They include the constraint that `direction` violates most, and there are none if it violates none. A loss that
        cannot tell returns None.
        """
        return None

    @property
    def size(self) -> int:
        return len(self.layout)

    @property
    def n_outputs(self) -> int:
        return self.layout.n_outputs

    @property
    def iteration_cost(self) -> float:
        """The fixed cost of any step that Python takes on this loss, such as a check against all columns."""
        return cost_model.ITERATION + self.device_latency

    @cached_property
    def route(self) -> Route:
        """The solver's record of all the work that it has done on this loss."""
        design = getattr(self, "design", None)
        return Route(type(self).__name__, None if design is None else type(design).__name__)

    def run_pass(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        """Call `evaluate`, and count the pass."""
        self.route.passes += 1
        return self.evaluate(coordinates, beta)

    def stored_hessian_cost(self, coordinates: Ints) -> float:
        """Add the cost of storing the Hessian to that of computing it, unless the loss already has it."""
        computing = self.hessian_cost(coordinates)
        return computing and computing + cost_model.STORED_ENTRY * len(coordinates) ** 2


class StoredColumns(NamedTuple):
    """Columns in compressed sparse column (CSC) form.

    Coefficient j acts on output `output[j]`, through `factor[j]` times column `stored[j]`, plus `shift[j]`.
    """

    values: Floats
    rows: Array  # The row of each value. It is empty if the columns are dense.
    starts: Ints
    stored: Ints
    output: Ints
    factor: Floats  # 0 for an intercept.
    shift: Floats


class ArrowBlocks(NamedTuple):
    """The arrowhead Hessian of a factor's uncentred levels and other columns, the first of which may be of ones."""

    diagonal: Floats  # (levels,)
    border: Floats  # (others, levels)
    corner: Floats  # (others, others)
    shift: Floats  # A level's column in the design is its uncentred column plus this.


class LevelTrend(NamedTuple):
    """Models each uncentred level's curvature as linear in its gradient, which is exact for the Poisson loss."""

    gradient: Floats  # The gradient at the point where the Hessian was taken.
    rate: Floats  # The curvature changes by this much for each unit of change in the gradient.
    growth: float  # The derivative of the log of the rows' total curvature in the linear predictor.


class RowSpace(NamedTuple):
    """Factors the centred columns' Hessian as A'A, such that A diag(weights) A' = diag(eigenvalues)."""

    eigenvalues: Floats
    times: Callable[[Floats], Floats]
    transposed_times: Callable[[Floats], Floats]


class InMemoryCurvature(Curvature):
    """A Hessian whose rows of X are in memory, so that it can be used without being formed."""

    row_weights: Floats  # This (outputs, rows) matrix is the diagonal of the Hessian in η, before any coupling.

    @abstractmethod
    def means(self, coordinates: Ints) -> Floats:
        """Return the columns' means under the row weights of one output. These decouple the intercept."""

    @abstractmethod
    def dense_columns(self, coordinates: Ints) -> Floats:
        """Return A (coordinates, rows) such that A A' is the centred columns' Hessian, for one output."""

    @abstractmethod
    def arrow(self, levels: Ints, others: Ints) -> ArrowBlocks:
        """Return the blocks for a factor and other columns. There is one output, and rows do not interact."""

    @abstractmethod
    def row_space(self, coordinates: Ints, weights: Floats) -> RowSpace:
        """Diagonalize the Hessian in the space of the rows, with a weight for each coordinate."""


class Tracker(ABC):
    """Follows the loss and its gradient, perhaps only approximately, at one point that moves in steps."""

    @abstractmethod
    def start(self, coordinates: Ints, beta: Floats, gradient: Floats) -> float:
        """Go to a point whose gradient is known, and return its loss. Moves are then on these coordinates."""

    @abstractmethod
    def move(self, beta: Floats) -> tuple[float, Floats]:
        """Go to another point, and return its loss and gradient."""


class InMemoryLoss(Loss):
    """A loss whose rows are in memory. The methods that never form a whole Hessian need this."""

    screens = True
    centred: bool  # If True, a constant added to a column changes at most the intercept.
    coupled: bool  # If True, a row's Hessian in η is diag(w) − w w' / Σ w, as in the multinomial family.
    rows_interact: bool  # If True, the Hessian in η is not diagonal over the rows, as in Cox's risk sets.
    has_dense_columns: bool  # If True, the curvature's `dense_columns` take no more memory than X does.
    has_stored_columns: bool
    rounded_entry_bytes: float  # The size of an entry of X that is rounded for descent, or 0 if X must stay sparse.

    @property
    @abstractmethod
    def data_bytes(self) -> float:
        """About how much memory X takes."""

    @property
    @abstractmethod
    def factor_of(self) -> Ints:
        """Each coordinate's factor, or −1. A factor is a set of columns that, before centring, share no nonzero row."""

    @cached_property
    def largest_factor(self) -> Mask:
        """A mask of the coordinates of the factor with the most levels."""
        return self.factor_of == np.bincount(self.factor_of[self.factor_of >= 0], minlength=1).argmax()

    @abstractmethod
    def curvature(self, coordinates: Ints, beta: Floats, exact: bool = False) -> InMemoryCurvature: ...

    @abstractmethod
    def predictor(self, coordinates: Ints, beta: Floats) -> Floats:
        """Return the linear predictor without the offset, with shape (rows, outputs, points)."""

    @abstractmethod
    def row_gradients(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return each point's loss and its derivative in η, for one output. `eta` (rows, points) is overwritten."""

    @abstractmethod
    def transposed_times(self, coordinates: Ints, vectors: Floats) -> Floats:
        """Return the products (coordinates, points) of the columns with vectors over the rows, for one output."""

    @abstractmethod
    def to_row_weights(self, eta: Floats, exact: bool) -> None:
        """Overwrite such a linear predictor with `InMemoryCurvature.row_weights` at each point."""

    @abstractmethod
    def dense_columns(self, coordinates: Ints) -> Floats:
        """Return the coordinates' columns as a (coordinates, rows) matrix."""

    @abstractmethod
    def tracker(self, exact: bool) -> Tracker:
        """Return a new tracker for a `coupled` loss. It may use rounded products unless it must be `exact`."""

    @abstractmethod
    def tracker_cost(self, coordinates: Ints) -> float:
        """Predict the cost of one of its moves."""

    @abstractmethod
    def class_blocks(
        self, coordinates: Ints, beta: Floats, columns: list[Ints], exact: bool
    ) -> Callable[[int], Floats]:
        """Return a function that gives class k's own block of the Hessian, on `columns[k]` and positive definite."""

    @abstractmethod
    def class_blocks_cost(self, coordinates: Ints, columns: Ints, sizes: Ints) -> float:
        """Predict the cost of all those blocks, if they have these sizes and are drawn from these columns."""

    @abstractmethod
    def level_trend(self, coordinates: Ints, beta: Floats, levels: Ints) -> LevelTrend:
        """Return the levels' trend at one point. There is one output, and rows do not interact."""

    @abstractmethod
    def stored_columns(self, coordinates: Ints) -> StoredColumns: ...

    @abstractmethod
    def n_entries(self, coordinates: Ints) -> float:
        """Count the stored entries of the coordinates' columns, taking a column once for each of its coordinates."""
