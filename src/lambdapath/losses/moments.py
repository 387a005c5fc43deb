"""Tall least squares. After one pass for the moments of [X, y], X is never read again."""

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.designs import Moments
from lambdapath.losses.sample import Sample, Scaling
from lambdapath.solver.interfaces import Curvature, Loss, Scales


def suits_moments(rows: int, columns: int, entries: int) -> bool:
    """Whether the Gram matrix is no larger than X, and cheap to form."""
    return columns**2 <= max(entries, 10_000) and columns <= min(rows, 5000)


class MomentSample(Sample):
    def __init__(self, moments: Moments, n_outputs: int) -> None:
        self.moments, self.n_outputs = moments, n_outputs
        self.summary, self.response = (
            Moments(moments.rows, moments.weight, moments.mean[part], moments.scatter.diagonal()[part])
            for part in (slice(None, -n_outputs), slice(-n_outputs, None))
        )

    def loss(self, scaling: Scaling) -> "MomentLoss":
        moments, outputs = self.moments, self.n_outputs
        picked = np.concatenate([scaling.columns, np.arange(len(moments.mean) - outputs, len(moments.mean))])
        factor = np.concatenate([1 / scaling.scale, np.ones(outputs)])
        mean = (moments.mean[picked] - np.concatenate([scaling.centre, scaling.origin])) * factor
        scatter = moments.scatter if len(picked) == len(moments.mean) else moments.scatter[np.ix_(picked, picked)]
        products = np.empty((len(picked) + 1,) * 2)
        inner = products[1:, 1:]
        np.multiply(scatter, factor / moments.weight, out=inner)
        inner *= factor[:, None]
        if mean.any():
            inner += mean[:, None] * mean
        products[0, 0], products[0, 1:], products[1:, 0] = 1.0, mean, mean
        return MomentLoss(products, outputs, moments.rows)

    def squared_error(self, columns: Ints, coefs: Floats, intercepts: Floats) -> Floats:
        """The mean squared error of each point, for `coefs` of shape (points, outputs, columns)."""
        mean, scatter, outputs = self.moments.mean, self.moments.scatter, self.n_outputs
        bias = intercepts + coefs @ mean[columns] - mean[-outputs:]
        flat = coefs.reshape(len(coefs) * outputs, len(columns))
        fitted = (flat @ scatter.take(columns, axis=0).take(columns, axis=1)).reshape(coefs.shape)
        fitted -= 2 * scatter[-outputs:].take(columns, axis=1)
        spread = np.einsum("lkj,lkj->lk", coefs, fitted) + scatter.diagonal()[-outputs:]
        return (np.maximum(spread, 0) / self.moments.weight + bias**2).sum(axis=1)


class MomentLoss(Loss, Curvature):
    quadratic = True

    def __init__(self, products: Floats, n_outputs: int, n_rows: int) -> None:
        """`products` is the mean of v v' for v = (1, z, y)."""
        self.gram, self.target = products[:-n_outputs, :-n_outputs], products[:-n_outputs, -n_outputs:]
        self.squares = products.diagonal()[-n_outputs:]
        self._total = float(self.squares.sum())
        self.size, self.n_outputs, self.n_rows = self.target.size, n_outputs, n_rows
        self.start = self.target[0]

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        whole, target = np.zeros((self.size, beta.shape[1])), self.target.reshape(-1, 1)
        whole[coordinates] = beta
        gradient = (self.gram @ whole.reshape(len(self.gram), -1)).reshape(whole.shape)
        gradient -= target
        value = np.einsum("jl,jl->l", whole, gradient - target)
        return (value + self._total) / 2, gradient.take(coordinates, axis=0)

    def curvature(self, coordinates: Ints, beta: Floats) -> Curvature:
        return self

    def block(self, left: Ints, right: Ints) -> Floats:
        outputs = self.n_outputs
        if outputs > 1:
            return self.gram[left // outputs].take(right // outputs, axis=1) * (
                left[:, None] % outputs == right % outputs
            )
        if left is right and len(left) == self.size and (left[1:] > left[:-1]).all():
            return self.gram
        return self.gram[left].take(right, axis=1)

    def scales(self, intercepts: Floats) -> Scales:
        squares = self._total + float(intercepts @ (intercepts - 2 * self.target[0]))
        return Scales(max(squares / self.n_outputs, 0) ** 0.5, 1.0)

    def read_cost(self, coordinates: Ints) -> float:
        return 2.0 * len(self.gram) * len(coordinates)

    def pass_cost(self, coordinates: Ints) -> tuple[float, float]:
        return 0.0, self.read_cost(coordinates)

    def hessian_cost(self, coordinates: Ints) -> float:
        return 0.0
