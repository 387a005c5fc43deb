"""Least squares, for one response or several."""

from dataclasses import dataclass

import numpy as np

from lambdapath._support.kernels import native
from lambdapath._support.types import Array, Floats
from lambdapath._support.vectors import as_numbers
from lambdapath.families.base import Family, Likelihood, Outcome


@dataclass(frozen=True)
class Gaussian(Family):
    name = "gaussian"
    least_squares = True

    @property
    def groups_outputs(self) -> bool:
        return True

    def deviance(self, y: Floats, eta: Floats) -> Floats:
        return (y - eta) ** 2

    def gradient(self, y: Floats, eta: Floats) -> Floats:
        return eta - y

    def curvature(self, y: Floats, eta: Floats) -> Floats:
        return np.ones_like(eta)

    def encode(self, y: Array, classes: Array | None) -> Floats:
        return as_numbers(y, "y").reshape(len(y), y.shape[1] if y.ndim == 2 else 1)

    def bind(self, outcome: Outcome) -> Likelihood:
        return _Squares(self, outcome)


class _Squares(Likelihood):
    row_cost = 20.0

    def _evaluate(self, eta: Floats, rows: slice) -> Floats:
        loss = np.zeros(eta.shape[2])
        native.squared_error(self.outcome.y[rows], self.outcome.weights[rows], eta, loss)
        return loss
