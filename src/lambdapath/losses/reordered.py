"""A loss with its coordinates permuted, so that each group's coefficients are neighbours."""

from collections.abc import Callable
from typing import Any

from lambdapath._support.types import Estimate, Floats, Ints
from lambdapath.solver.interfaces import Curvature, Loss, Profile, RowsCurvature, RowSpace, Scales


class Reordered(Loss):
    def __init__(self, inner: Loss, order: Ints) -> None:
        """Coordinate j is the inner loss's `order[j]`. The intercepts stay where they are."""
        self.inner, self.order = inner, order
        self.size, self.n_outputs, self.n_rows, self.start = inner.size, inner.n_outputs, inner.n_rows, inner.start
        self.quadratic, self.has_rows, self.screens = inner.quadratic, inner.has_rows, inner.screens

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        return self.inner.evaluate(self.order[coordinates], beta)

    def survey(self, coordinates: Ints, beta: Floats) -> Estimate:
        values, sizes, blur = self.inner.survey(self.order[coordinates], beta)
        return Estimate(values[self.order], sizes[self.order], blur)

    def curvature(self, coordinates: Ints, beta: Floats) -> Curvature:
        return _ReorderedCurvature(self.inner.curvature(self.order[coordinates], beta), self.order)

    def scales(self, intercepts: Floats) -> Scales:
        return self.inner.scales(intercepts)

    def distrust_curvature(self) -> bool:
        return self.inner.distrust_curvature()

    def separable_below(self) -> float:
        return self.inner.separable_below()

    def read_cost(self, coordinates: Ints) -> float:
        return self.inner.read_cost(self.order[coordinates])

    def pass_cost(self, coordinates: Ints) -> tuple[float, float]:
        return self.inner.pass_cost(self.order[coordinates])

    def hessian_cost(self, coordinates: Ints) -> float:
        return self.inner.hessian_cost(self.order[coordinates])


class _ReorderedCurvature(RowsCurvature):
    """All but `block` are called only if the inner loss has rows."""

    def __init__(self, inner: Any, order: Ints) -> None:
        self.inner, self.order = inner, order

    @property
    def level(self) -> float:  # type: ignore[override]
        return self.inner.level

    def block(self, left: Ints, right: Ints) -> Floats:
        mapped = self.order[left]
        return self.inner.block(mapped, mapped if right is left else self.order[right])

    def by_output(self, coordinates: Ints) -> list[Ints]:
        return self.inner.by_output(self.order[coordinates])

    def operator(self, coordinates: Ints) -> Callable[[Floats], Floats]:
        return self.inner.operator(self.order[coordinates])

    def profile(self, coordinates: Ints) -> Profile:
        return self.inner.profile(self.order[coordinates])

    def dense_form(self, coordinates: Ints, profile: Profile) -> Floats | None:
        return self.inner.dense_form(self.order[coordinates], profile)

    def column_form(self, coordinates: Ints, profile: Profile) -> tuple[Any, ...]:
        return self.inner.column_form(self.order[coordinates], profile)

    def row_space(self, coordinates: Ints, weights: Floats) -> RowSpace:
        return self.inner.row_space(self.order[coordinates], weights)
