"""The loss of tall least squares, computed from the moments of [X, y] alone.

After one pass for those moments X is never read again, and an iteration's cost does not depend on the number of rows.
glmnet calls this idea covariance updates (Friedman, Hastie and Tibshirani 2010).
"""

import numpy as np

from lambdapath._support.kernels import native, submatrix
from lambdapath._support.types import Floats, Ints
from lambdapath.designs import Moments
from lambdapath.losses.sample import Sample
from lambdapath.solver.interfaces import Curvature, Loss, NullScales, PassCost
from lambdapath.solver.scaling import Layout, Scaling

SMALL_GRAM_ENTRIES = 10_000  # A Gram matrix of this size is cheap even if it is larger than X.
MAX_COLUMNS = 5000  # With more columns few are ever active, and most of the Gram matrix would go unused.


def suits_moments(rows: int, columns: int, entries: int) -> bool:
    """Return whether X is tall, and its Gram matrix is small or has at most this many `entries`."""
    return columns**2 <= max(entries, SMALL_GRAM_ENTRIES) and columns <= min(rows, MAX_COLUMNS)


class MomentSample(Sample):
    """Training data that have been reduced to the moments of [X, y], in which the responses come last."""

    def __init__(self, moments: Moments, n_outputs: int) -> None:
        self.moments, self.n_outputs = moments, n_outputs
        self.summary, self.response = (
            Moments(moments.rows, moments.weight, moments.mean[part], moments.scatter.diagonal()[part])
            for part in (slice(None, -n_outputs), slice(-n_outputs, None))
        )

    def loss(self, scaling: Scaling) -> "MomentLoss":
        moments, outputs = self.moments, self.n_outputs
        kept = np.concatenate([scaling.columns, np.arange(len(moments.mean) - outputs, len(moments.mean))])
        factor = 1 / np.concatenate([scaling.scale, scaling.y_scale])
        mean = (moments.mean[kept] - np.concatenate([scaling.centre, scaling.origin])) * factor
        scatter = moments.scatter if len(kept) == len(moments.mean) else submatrix(moments.scatter, kept, kept)
        products = np.empty((len(kept) + 1,) * 2)
        inner = products[1:, 1:]
        np.multiply(scatter, factor / moments.weight, out=inner)
        inner *= factor[:, None]
        if mean.any():
            inner += mean[:, None] * mean
        products[0, 0] = 1.0
        products[0, 1:] = mean
        products[1:, 0] = mean
        return MomentLoss(products, scaling.layout, moments.rows)

    def squared_error(self, columns: Ints, coefs: Floats, intercepts: Floats) -> Floats:
        """Return the mean squared error (points, outputs) on these rows of `coefs` (points, outputs, columns)."""
        mean, scatter, outputs = self.moments.mean, self.moments.scatter, self.n_outputs
        bias = intercepts + coefs @ mean[columns] - mean[-outputs:]
        kept = np.concatenate([columns, np.arange(len(mean) - outputs, len(mean))])
        # Each residual is a linear combination of the columns and y, so its variance is a quadratic form.
        combinations = np.empty((len(kept), len(coefs), outputs))
        combinations[:-outputs] = coefs.transpose(2, 0, 1)
        combinations[-outputs:] = -np.eye(outputs)[:, None]
        flat = combinations.reshape(len(kept), -1)
        variance = np.einsum("jl,jl->l", flat, native.matmul(submatrix(scatter, kept, kept), flat)).reshape(bias.shape)
        return np.maximum(variance, 0) / self.moments.weight + bias**2


class MomentLoss(Loss, Curvature):
    """Half the mean squared error. Its Hessian is the constant Gram matrix, so it also serves as its `Curvature`."""

    quadratic = True
    summed_rounding = 4.0  # Checked against long double, errors are 0.5 to 4 ε for 40 to 500,000 rows.

    def __init__(self, products: Floats, layout: Layout, n_rows: int) -> None:
        """`products` is the weighted mean of v v' over the rows, where v = (1, z, y) is standardized."""
        outputs = layout.n_outputs
        self.layout = layout
        self.n_rows = n_rows
        self.gram = products[:-outputs, :-outputs]
        self.start = products[0, -outputs:]
        self._products_with_y = products[:-outputs, -outputs:].reshape(-1, 1)
        self._all_cells = np.arange(len(layout)).tobytes()
        self._y_squares = float(products.diagonal()[-outputs:].sum())

    def evaluate(self, coordinates: Ints, beta: Floats) -> tuple[Floats, Floats]:
        layout, cells = self.layout, coordinates
        if not layout.is_by_column:
            cells = layout.column[coordinates] * layout.n_outputs + layout.output[coordinates]
        is_whole = len(cells) == len(layout) and cells.tobytes() == self._all_cells
        if is_whole:
            full_beta = np.ascontiguousarray(beta)
        else:
            full_beta = np.zeros((len(layout), beta.shape[1]))
            full_beta[cells] = beta
        gradient = native.matmul(self.gram, full_beta.reshape(len(self.gram), -1)).reshape(full_beta.shape)
        gradient -= self._products_with_y
        value = np.einsum("jl,jl->l", full_beta, gradient - self._products_with_y)
        return (value + self._y_squares) / 2, gradient if is_whole else gradient.take(cells, axis=0)

    def curvature(self, coordinates: Ints, beta: Floats, exact: bool = False) -> Curvature:
        return self

    def block(self, coordinates: Ints) -> Floats:
        wants_all = len(coordinates) == len(self.gram) == self.size and self.layout.is_by_column
        if wants_all and (coordinates[1:] > coordinates[:-1]).all():
            return self.gram
        return self.border(coordinates, coordinates)

    def border(self, new: Ints, coordinates: Ints) -> Floats:
        column, output = self.layout.column, self.layout.output
        entries = submatrix(self.gram, column[new], column[coordinates])
        if self.n_outputs > 1:
            entries[output[new, None] != output[coordinates]] = 0
        return entries

    def scales(self, intercepts: Floats) -> NullScales:
        squares = self._y_squares + float(intercepts @ (intercepts - 2 * self.start))
        return NullScales(max(squares / self.n_outputs, 0) ** 0.5, 1.0)

    def pass_cost(self, coordinates: Ints) -> PassCost:
        return PassCost(0.0, 2.0 * len(self.gram) * self.size)

    def hessian_cost(self, coordinates: Ints) -> float:
        return 0.0
