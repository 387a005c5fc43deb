"""What the solver asks of a loss, and the points that it passes around.

Coefficients are one flat vector on the fitting scale, with the intercepts first. A set of them is an array of
`coordinates`. Arrays over several points of the path have the points on their last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.types import Estimate, Floats, Ints


class Scales(NamedTuple):
    residual: float  # the standard deviation of the rows' residuals; 0 for a perfect fit
    curvature: float  # the second derivative along a standardized column


class Profile(NamedTuple):
    """The Hessian's blocks that eliminate the intercepts: theirs, inverted, and the others' against them."""

    inverse: Floats
    cross: Floats


class RowSpace(NamedTuple):
    """The profiled Hessian as A'A, where A diag(weights) A' is diagonal."""

    eigenvalues: Floats
    times: Callable[[Floats], Floats]
    transposed_times: Callable[[Floats], Floats]


class Curvature(ABC):
    """The Hessian at one point, of which parts are formed on demand."""

    level = 1.0  # its overall size, known once a block has been formed

    @abstractmethod
    def block(self, left: Ints, right: Ints) -> Floats:
        """With contiguous rows. Cheaper when `left is right`."""


class RowsCurvature(Curvature):
    """A Hessian whose rows of X are at hand, so that it can be used without being formed."""

    @abstractmethod
    def by_output(self, coordinates: Ints) -> list[Ints]:
        """Each output's places among these coordinates."""

    @abstractmethod
    def operator(self, coordinates: Ints) -> Callable[[Floats], Floats]:
        """Multiplies a vector by the Hessian, where rows do not interact."""

    @abstractmethod
    def profile(self, coordinates: Ints) -> Profile: ...

    @abstractmethod
    def dense_form(self, coordinates: Ints, profile: Profile) -> Floats | None:
        """A, with A A' the profiled Hessian and a row for each coordinate, unless `column_form` is smaller."""

    @abstractmethod
    def column_form(self, coordinates: Ints, profile: Profile) -> tuple[Any, ...]:
        """The arrays that `native.ImplicitDescent` takes."""

    @abstractmethod
    def row_space(self, coordinates: Ints, weights: Floats) -> RowSpace: ...


class Loss(ABC):
    size: int
    n_outputs: int
    n_rows: int
    start: Floats  # a guess at the null model's intercepts
    quadratic: bool  # the curvature is the same everywhere
    has_rows = False  # `curvature` gives a RowsCurvature
    screens = False  # a pass over a few coordinates is cheaper than one over all

    @abstractmethod
    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        """Each point's loss, and its gradient on the coordinates. All others are zero."""

    def survey(self, coordinates: Ints, beta: Floats) -> Estimate:
        """The gradient on every coordinate, to within a stated bound."""
        whole = np.zeros((self.size, beta.shape[1]))
        whole[coordinates] = beta
        return Estimate.exact(self.evaluate(np.arange(self.size), whole)[1])

    @abstractmethod
    def curvature(self, coordinates: Ints, beta: Floats) -> Curvature: ...

    @abstractmethod
    def scales(self, intercepts: Floats) -> Scales: ...

    @abstractmethod
    def read_cost(self, coordinates: Ints) -> float:
        """Of reading these coordinates' columns once, in flops of a dense matrix product."""

    @abstractmethod
    def pass_cost(self, coordinates: Ints) -> tuple[float, float]:
        """Of a pass as such, and of each point in it."""

    @abstractmethod
    def hessian_cost(self, coordinates: Ints) -> float: ...

    def distrust_curvature(self) -> bool:
        """Gives up any shortcut that may misjudge some direction. Returns whether there was one."""
        return False

    def separable_below(self) -> float:
        """A loss below this proves that no finite point minimizes it."""
        return 0.0


LAMBDA, LOSS, ROUNDS, KKT, WORKING_KKT, PENALTY = range(N_FACTS := 6)  # as in native/window.cpp


class Points:
    """Points at which the loss has been evaluated: a column each of the facts named above, beta and the gradient."""

    __slots__ = ("beta", "coordinates", "data", "facts", "gradient")

    def __init__(self, coordinates: Ints, data: Floats) -> None:
        self.coordinates, self.data = coordinates, data
        middle = N_FACTS + len(coordinates)
        self.facts, self.beta, self.gradient = data[:N_FACTS], data[N_FACTS:middle], data[middle:]

    @classmethod
    def of(cls, coordinates: Ints, facts: Floats, beta: Floats, gradient: Floats) -> "Points":
        return cls(coordinates, np.concatenate([facts, beta, gradient]))

    def __len__(self) -> int:
        return self.data.shape[1]

    def __getitem__(self, which: slice | Ints) -> "Points":
        return Points(self.coordinates, self.data[:, which])

    @property
    def objective(self) -> Floats:
        return self.facts[LOSS] + self.facts[LAMBDA] * self.facts[PENALTY]

    def on(self, coordinates: Ints) -> "Points":
        """Narrows points that hold every coordinate."""
        return Points.of(coordinates, self.facts, self.beta[coordinates], self.gradient[coordinates])

    def moved(self, coordinates: Ints, gradient: Floats) -> "Points":
        """On other coordinates, among which are all that are nonzero."""
        nonzero, beta = self.beta.any(axis=1), np.zeros(gradient.shape)
        beta[np.searchsorted(coordinates, self.coordinates[nonzero])] = self.beta[nonzero]
        return Points.of(coordinates, self.facts, beta, gradient)

    def widened(self, size: int) -> Floats:
        """Beta on every coordinate."""
        beta = np.zeros((size, len(self)))
        beta[self.coordinates] = self.beta
        return beta

    @staticmethod
    def join(parts: Sequence["Points"]) -> "Points":
        return (
            parts[0]
            if len(parts) == 1 and parts[0].data.flags.c_contiguous
            else Points(parts[0].coordinates, np.concatenate([part.data for part in parts], axis=1))
        )
