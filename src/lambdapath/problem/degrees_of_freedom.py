"""The effective degrees of freedom at each point of a path, for the information criteria.

They are tr((G + P)⁻¹ G), where G is the Hessian of the loss and P that of the penalty. Both are on the fitting scale,
over the intercepts and the nonzero coefficients that are not at a limit. For the lasso this is the number of nonzeros
(Zou, Hastie and Tibshirani, 2007), and for ridge it is the trace of the hat matrix. Vaiter et al. (2017) derive the
general form, which covers groups. For MCP and SCAD, P leaves out the concave part, as is usual (Breheny and Huang,
2011), so that without groups the count of nonzeros serves again.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lambdapath._support import runtime
from lambdapath._support.tiles import MIN_TILE_ROWS, even_slices
from lambdapath._support.types import Array, Floats, Ints, Mask
from lambdapath.designs import Design
from lambdapath.families import RowWeights
from lambdapath.losses import RowSample
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution
from lambdapath.problem.specification import ColumnRules, Specification

JITTER = 1e-10  # This share of G's diagonal is added to G + P, so that a direction in which both are flat counts as 0.
MAX_GROUP_CURVATURE = 1e10  # A group that has just entered has unbounded curvature, which is capped at this times G's.
HESSIAN_COPIES = 6  # This many matrices of the Hessian's size are in memory at once.
WIDE_RATIO = 1.5  # With more ridge columns than this for each row, it is cheaper to work in the space of the rows.
GROUPED_WIDE_RATIO = 0.6  # The same holds for groups with more coefficients than this for each row and output.
# `Problem.hessian` covers only nonzero coefficients, so this replaces any zero that it must cover too.
NONZERO_STAND_IN = 1e-100


def count_df(solution: Solution, rules: ColumnRules, spec: Specification) -> Floats | None:
    """Count the degrees of freedom of a lasso without groups, which needs no data. Return None for other penalties.

    Here P is 0, so the trace is the rank of G. That equals the number of nonzeros because the default solver keeps only
    independent columns, which the textbook solvers do not.
    """
    family, outputs = spec.family, solution.coefs.shape[1]
    if spec.l1_ratio < 1 or spec.solver != "auto" or (outputs > 1 and family._groups_outputs):
        return None
    if rules.groups is not None and (np.bincount(rules.groups[rules.factor > 0]) > 1).any():
        return None
    free = solution.coefs != 0
    if np.count_nonzero(np.isfinite(rules.lower) | np.isfinite(rules.upper)):
        free &= _within_limits(solution.coefs, rules, solution.columns)
    count = free.reshape(len(free), outputs * len(solution.columns)) @ np.ones(outputs * len(solution.columns))
    if spec.fits_intercept:
        count += outputs - family._redundant_outputs
    if family._redundant_outputs:
        count -= free.all(axis=1).sum(axis=1)
    return count + _count_thresholds(solution)


def _count_thresholds(solution: Solution) -> int:
    """Count the thresholds that were estimated. A class without weight has none of its own."""
    if solution.thresholds is None:
        return 0
    first = solution.thresholds[:1]
    return len(np.unique(first[np.isfinite(first)]))


def trace_df(problem: Problem, solution: Solution) -> Floats:
    """Compute the degrees of freedom from the Hessians, for any penalty."""
    rules, spec, lambdas = problem.rules, problem.spec, solution.lambdas
    wide = _WideGram(problem)
    df, remaining = np.empty(len(solution)), np.arange(len(solution))
    unlimited = np.isinf(rules.lower).all() and np.isinf(rules.upper).all()
    if spec.l1_ratio == 0 and spec.family._is_least_squares and unlimited and lambdas[0]:
        # For Gaussian ridge, G is the same at every λ, and P is proportional to λ.
        middle = (len(lambdas) - 1) // 2
        df[:] = _hessians_at(problem, wide, solution[middle]).ridge_traces(lambdas / lambdas[middle])
        remaining = np.flatnonzero(lambdas == 0)
    progress = runtime.current().progress
    progress.expect(len(remaining))
    for k in remaining.tolist():
        runtime.check_interrupt()
        df[k] = _trace_at(problem, wide, solution[k])
        progress.advance(1)
    return df + _count_thresholds(solution)


@dataclass(frozen=True)
class _Hessians:
    """G is `gram`. P is diag(`ridge`) plus c (I − u u') for each group, with curvature c and unit direction u.

    Either may be singular. Least squares has the same G for each response. It is then held once, and `directions` has a
    column for each response.
    """

    gram: Floats
    ridge: Floats
    group_curvature: Floats
    groups: Ints
    directions: Floats

    def trace(self) -> float:
        """Return the trace by Woodbury's identity, arranged so that nothing cancels however large c is."""
        gram, diagonal = self.gram, self._diagonal()
        ridged = gram.copy()
        ridged[np.diag_indices(len(gram))] += self.ridge + JITTER * diagonal
        curvature = np.minimum(self.group_curvature, MAX_GROUP_CURVATURE * diagonal.max(initial=0))
        inverse = _inverse(ridged + np.diag(curvature))
        total = self.directions.shape[1] * np.vdot(inverse, gram)
        grouped = np.flatnonzero(curvature > 0)
        if not len(grouped):
            return float(total)
        # The terms −c u u' are a correction of rank one for each group.
        groups = np.unique(self.groups[grouped], return_inverse=True)[1]
        membership = sp.csr_array((np.ones(len(grouped)), (groups, np.arange(len(grouped)))))
        if self.directions.shape[1] == 1:  # Summing within the groups first makes the products smaller.
            units = membership * self.directions[grouped, 0]
            summed = (units * curvature[grouped]) @ inverse[grouped]
            return float(total + np.linalg.solve(units @ ridged[grouped] @ summed.T, summed @ gram @ summed.T).trace())
        scaled = inverse[:, grouped] * curvature[grouped]
        products = self.directions[grouped] @ self.directions[grouped].T
        capacitance, correction = (
            membership @ (membership @ (products * part)).T
            for part in (ridged[grouped] @ scaled, scaled.T @ gram @ scaled)
        )
        return float(total + np.linalg.solve(capacitance, correction).trace())

    def ridge_traces(self, multiples: Floats) -> Floats:
        """Return the trace for each multiple of a P without groups. One eigendecomposition serves them all."""
        from scipy.linalg import eigh

        diagonal = self._diagonal()
        if not len(diagonal):
            return np.zeros(len(multiples))
        vectors = eigh(self.gram, self.gram + np.diag(self.ridge + JITTER * diagonal))[1]
        loss = np.einsum("ij,ij->j", vectors, self.gram @ vectors).clip(0)
        ridge = self.ridge @ vectors**2
        jitter = JITTER * diagonal @ vectors**2
        return self.directions.shape[1] * (loss / (loss + jitter + multiples[:, None] * ridge)).sum(axis=1)

    def _diagonal(self) -> Floats:
        """Return the diagonal of G, raised where necessary to be positive."""
        diagonal = self.gram.diagonal()
        return np.maximum(diagonal, JITTER * diagonal.max(initial=0) or 1.0)


def _inverse(matrix: Floats) -> Floats:
    """Invert a positive definite matrix, from its Cholesky factor unless rounding prevents that."""
    from scipy.linalg.lapack import dpotrf, dpotri

    factor, failed = dpotrf(matrix.T, lower=True)
    if failed or not len(matrix):
        return np.asarray(np.linalg.inv(matrix), float)
    inverse = dpotri(factor, lower=True, overwrite_c=True)[0]
    return inverse.T + np.tril(inverse, -1)


class _ActiveCoefs(NamedTuple):
    """One point's coefficients as (outputs, `columns`). G and P cover those that are marked `free`."""

    columns: Ints
    coefs: Floats
    free: Mask

    @classmethod
    def of(cls, problem: Problem, point: Solution) -> "_ActiveCoefs":
        is_ridge = problem.spec.l1_ratio == 0
        columns = problem.scaling.columns if is_ridge else point.columns
        coefs = point.coefs_on(columns)[0]
        free = _within_limits(coefs, problem.rules, columns) & (is_ridge | (coefs != 0))
        return cls(columns, np.where(free & (coefs == 0), NONZERO_STAND_IN, coefs), free)

    def as_one_response(self) -> "_ActiveCoefs":
        largest = np.take_along_axis(self.coefs, np.abs(self.coefs).argmax(axis=0)[None], axis=0)
        return _ActiveCoefs(self.columns, largest, np.atleast_2d(self.free.any(axis=0)))


def _within_limits(coefs: Floats, rules: ColumnRules, columns: Ints) -> Mask:
    return (rules.lower[columns] < coefs) & (coefs < rules.upper[columns])


def _trace_at(problem: Problem, wide: "_WideGram", point: Solution) -> float:
    """Return the degrees of freedom at one point, in the space of its coefficients or else of its rows."""
    spec, sample = problem.spec, problem.sample
    could_be_wide = np.count_nonzero(point.coefs) > GROUPED_WIDE_RATIO * problem.n_rows * problem.n_outputs
    if could_be_wide and spec.l1_ratio > 0 and isinstance(sample, RowSample) and not spec.family._is_least_squares:
        active = _ActiveCoefs.of(problem, point)
        terms = _group_terms(problem, active, point.lambdas.item(0))
        if terms[1].any() and (weights := _row_weights(sample, point)).times is None:
            with suppress(np.linalg.LinAlgError):  # With a tiny λ, rounding can hide the I in M.
                return _row_space_trace(problem, point.lambdas.item(0), active, terms, weights)
    return _hessians_at(problem, wide, point).trace()


def _row_space_trace(
    problem: Problem, lam: float, active: _ActiveCoefs, terms: tuple[Ints, Floats, Floats], weights: RowWeights
) -> float:
    """Return the trace for groups that have more coefficients than there are rows.

    Write G as A'A. P acts on a group's own direction u through its ridge weight alone, and on all other directions
    through that plus c. With B = A u, and K = A P⁻¹ A' over the other directions, the hat matrix is I − M⁻¹ for
    M = I + K, plus the hat matrix of a regression on B under the metric M⁻¹.
    """
    from scipy.linalg import solve_triangular
    from scipy.linalg.blas import dsyrk, dtrmm
    from scipy.linalg.lapack import dpotrf, dtrtri

    roots = _weight_roots(weights)  # (outputs, rows, rank)
    output, position = np.nonzero(active.free)
    _require_memory(int(np.sqrt(roots[0].size * len(output))))
    labels, curvature, directions = (values[output, position] for values in terms)
    ridge = lam * problem.spec.l2_ratio(problem.response_sd) * problem.rules.factor[active.columns[position]]
    # A coefficient without curvature is a group of its own.
    labels = np.where(curvature > 0, labels, -1 - np.arange(len(labels)))
    directions = np.where(curvature > 0, directions, 1.0)
    first, groups = np.unique(labels, return_index=True, return_inverse=True)[1:]
    columns = _design(problem, active.columns).to_dense(np.arange(1 + len(active.columns))).T

    # Each of these arrays is the transpose of the matrix that it stands for.
    whole = (roots[output] * columns[1 + position, :, None]).reshape(len(output), -1)
    along = sp.csr_array((directions, (groups, np.arange(len(groups))))) @ whole
    whole -= directions[:, None] * along[groups]
    whole *= np.divide(1, np.sqrt(ridge + curvature), out=np.zeros(len(ridge)), where=curvature > 0)[:, None]
    metric = dsyrk(1.0, whole.T, 1.0, np.eye(whole.shape[1], order="F"), lower=True, overwrite_c=True)
    factor, failed = dpotrf(metric, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError
    whitening = dtrtri(factor, lower=True, overwrite_c=True)[0]

    intercepts = roots.reshape(len(roots), -1)[: len(roots) * problem.spec.fits_intercept]
    along = np.vstack([along, intercepts])
    squares = np.einsum("ij,ij->i", along, along)
    penalty = np.pad(ridge[first], (0, len(intercepts))) + JITTER * np.maximum(squares, JITTER * squares.max())
    whitened = dtrmm(1.0, whitening, along.T, lower=True)
    factor = np.linalg.cholesky(whitened.T @ whitened + np.diag(penalty))
    fitted = solve_triangular(factor, dtrmm(1.0, whitening, whitened, lower=True, trans_a=True).T, lower=True)
    return float(len(whitening) - np.square(whitening).sum() + np.square(fitted).sum())


def _weight_roots(weights: RowWeights) -> Floats:
    """Return L of shape (outputs, rows, rank), such that L[:, i] L[:, i]' is row i's Hessian in η."""
    blocks = weights.diagonal.T[:, :, None] * np.eye(len(weights.diagonal))
    if weights.coupling is not None:
        blocks -= weights.coupling.T[:, :, None] * weights.coupling.T[:, None, :]
    values, vectors = np.linalg.eigh(blocks)
    roots = (vectors * np.sqrt(values.clip(0))[:, None, :]).transpose(1, 0, 2)
    return np.ascontiguousarray(roots[:, :, int(weights.coupling is not None) :])  # A coupled block is singular.


def _row_weights(sample: RowSample, point: Solution) -> RowWeights:
    eta = sample.matrix.times(point.columns, point.coefs[0].T, point.intercepts[0])
    return sample.family._bind(sample.outcome.normalized()).exact_curvature(eta)


def _design(problem: Problem, columns: Ints) -> Design:
    """Return the design of these columns of X, on the fitting scale."""
    assert isinstance(problem.sample, RowSample)
    positions = problem.scaling.columns.searchsorted(columns)
    return problem.sample.matrix.design(columns, problem.scaling.centre[positions], problem.scaling.scale[positions])


def _hessians_at(problem: Problem, wide: "_WideGram", point: Solution) -> _Hessians:
    spec, lam = problem.spec, point.lambdas.item(0)
    active = _ActiveCoefs.of(problem, point)
    ridge = spec.l2_ratio(problem.response_sd) * problem.rules.factor[active.columns]
    groups, curvature, directions = _group_terms(problem, active, lam)
    n_responses = 1
    is_whole = curvature.any() and not spec.penalty._splits_groups
    if spec.family._is_least_squares and (is_whole or (active.free == active.free[0]).all()):
        n_responses = problem.n_outputs
        active = active.as_one_response()
        curvature = curvature.max(axis=0, keepdims=True)
    if lam > 0 and not curvature.any() and wide.is_worthwhile(active, ridge):
        gram, penalized = wide.gram(point, active, ridge)
        zeros = np.zeros(len(gram))
        return _Hessians(gram, lam * penalized, zeros, zeros.astype(np.int64), np.zeros((len(gram), n_responses)))

    gram, output, position = _gram(problem, point, active)

    def by_row(values: Array) -> Array:
        """Pick the value for each row of G. An intercept's position is −1, where the padding gives it 0."""
        return np.pad(np.broadcast_to(values, curvature.shape), ((0, 0), (0, 1)))[output, position]

    directions = np.column_stack([by_row(values) for values in (directions if n_responses > 1 else [directions])])
    return _Hessians(gram, by_row(lam * ridge), by_row(curvature), by_row(groups[: len(curvature)]), directions)


def _group_terms(problem: Problem, active: _ActiveCoefs, lam: float) -> tuple[Ints, Floats, Floats]:
    """Returns, for each coefficient, its group's label, that group's curvature c, and its entry of u."""
    rules, spec, scaling, (columns, coefs, free) = problem.rules, problem.spec, problem.scaling, active
    beta = coefs * scaling.scale[scaling.columns.searchsorted(columns)] / scaling.y_scale[:, None]
    labels = np.broadcast_to(columns if rules.groups is None else rules.groups[columns], beta.shape)
    if not spec.family._groups_outputs:
        labels = labels * len(beta) + np.arange(len(beta))[:, None]
    labels = np.unique(labels, return_inverse=True)[1].reshape(beta.shape)
    norms = np.sqrt(np.bincount(labels.ravel(), beta.ravel() ** 2))[labels]
    in_group = free & (np.bincount(labels.ravel(), free.ravel())[labels] > 1)
    slopes = lam * spec.l1_ratio * rules.factor[columns] * np.sqrt(rules.group_size[columns])
    slopes = spec.penalty._norm_slopes(slopes, norms, spec.unit_per_lambda(problem.response_sd))
    return labels, np.where(in_group, slopes / norms, 0.0), np.where(free, beta / norms, 0.0)


def _gram(problem: Problem, point: Solution, active: _ActiveCoefs) -> tuple[Floats, Ints, Ints]:
    """Return G, and for each of its rows the output and the position in `active.columns`."""
    outputs = len(active.free)
    _require_memory(int(np.count_nonzero(active.coefs)) + outputs)
    coefs = np.zeros((1, problem.n_outputs, len(active.columns)))
    coefs[0, :outputs] = active.coefs
    column, output, gram = problem.hessian(replace(point, columns=active.columns.copy(), coefs=coefs))
    position = np.where(column < 0, -1, active.columns.searchsorted(column))
    wanted = np.ones((problem.n_outputs, len(active.columns) + 1), bool)
    wanted[:outputs, :-1] = active.free
    wanted[outputs:] = False
    kept = np.flatnonzero(wanted[output, position])
    return gram[np.ix_(kept, kept)], output[kept], position[kept]


def _require_memory(size: int) -> None:
    what = f"Finding the degrees of freedom of {size:,} coefficients"
    runtime.require_memory(8.0 * HESSIAN_COPIES * size**2, what, "End the path sooner, or cross-validate.")


class _WideGram:
    """Shrinks G when there are more ridge columns than rows.

    Columns Z with ridge weights R matter only through Z R⁻¹ Z'. So a square root of that, which has no more columns
    than there are rows, can stand for them all with weights of 1.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._roots: dict[bytes, Floats] = {}  # The last point's roots are kept, keyed by their columns.

    def is_worthwhile(self, active: _ActiveCoefs, ridge: Floats) -> bool:
        is_wide = np.count_nonzero(active.free & (ridge > 0)) > WIDE_RATIO * self.problem.n_rows * len(active.free)
        return bool(is_wide) and isinstance(self.problem.sample, RowSample)

    def gram(self, point: Solution, active: _ActiveCoefs, ridge: Floats) -> tuple[Floats, Floats]:
        """Return G for the columns without a ridge term and for the square root, and each one's ridge weight."""
        sample = self.problem.sample
        assert isinstance(sample, RowSample)
        _require_memory(self.problem.n_rows * len(active.free))
        design = _design(self.problem, active.columns)
        intercept = np.arange(int(self.problem.spec.fits_intercept))
        blocks, ridge_weights, roots = [], [], {}
        for free in active.free:
            plain = np.append(intercept, 1 + np.flatnonzero(free & (ridge == 0)))
            ridged = np.flatnonzero(free & (ridge > 0))
            key = active.columns[ridged].tobytes()
            if key not in self._roots:
                self._roots[key] = _kernel_root(design, 1 + ridged, ridge[ridged])
            roots[key] = self._roots[key]
            blocks.append(np.hstack([design.to_dense(plain), roots[key]]))
            ridge_weights.append(np.repeat([0.0, 1.0], [len(plain), roots[key].shape[1]]))
        self._roots = roots
        return _weighted_gram(blocks, _row_weights(sample, point)), np.concatenate(ridge_weights)


def _kernel_root(design: Design, columns: Ints, ridge: Floats) -> Floats:
    """Return a square root of Z R⁻¹ Z', with one column for each nonzero eigenvalue."""
    kernel = np.zeros((design.n_rows, design.n_rows))
    for part in even_slices(len(columns), MIN_TILE_ROWS):
        scaled = design.to_dense(columns[part]) / np.sqrt(ridge[part])
        kernel += scaled @ scaled.T
    values, vectors = np.linalg.eigh(kernel)
    kept = values > len(values) * np.finfo(float).eps * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def _weighted_gram(blocks: list[Floats], weights: RowWeights) -> Floats:
    """Return the Hessian of the loss for dense columns, given as one (rows, columns) block for each output."""
    from scipy.linalg import block_diag

    if weights.times is not None:
        return blocks[0].T @ weights.times(blocks[0])
    gram = block_diag(*(block.T @ (block * w[:, None]) for block, w in zip(blocks, weights.diagonal, strict=False)))
    if weights.coupling is None:
        return gram
    coupled = np.hstack([block * c[:, None] for block, c in zip(blocks, weights.coupling, strict=True)])
    return gram - coupled.T @ coupled
