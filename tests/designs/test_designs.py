"""Each storage's products against NumPy's on the design written out, and the bound on estimated ones."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import close

from lambdapath._support.kernels import native
from lambdapath.designs import DenseMatrix, SparseMatrix
from lambdapath.designs.sparse_design import FactorDesign, SparseDesign


def rating_factors(rng, n, levels, numeric):
    """Every other factor leaves out its first level. The numbers come between the factors."""
    parts = [np.eye(count)[rng.integers(count, size=n)][:, k % 2 :] for k, count in enumerate(levels)]
    for _ in range(numeric):
        parts.insert(rng.integers(len(parts) + 1), rng.normal(rng.choice([0, 1000]), size=(n, 1)))
    return np.hstack(parts)


def standardized(matrix, X, rng):
    """A design of most of X's columns, and the same written out."""
    source = np.flatnonzero(rng.random(X.shape[1]) < 0.9)
    X = X[:, source].astype(float)
    centre, scale = X.mean(axis=0), X.std(axis=0)
    return matrix.design(source, centre, scale), np.column_stack([np.ones(len(X)), (X - centre) / scale])


def assert_same_products(design, Z, rng):
    left, right = (rng.permutation(Z.shape[1])[: int(share * Z.shape[1])] for share in (0.3, 0.8))
    weights, rows = rng.exponential(size=len(Z)), design.tiles(200)[-1]
    for width in (1, 4, 7, 24):
        beta, r = rng.normal(size=(len(right), width)), rng.normal(size=(rows.stop - rows.start, width))
        close(design.product(right, beta, rows), Z[rows, right] @ beta, 1e-11)
        out = np.ones(beta.shape)
        design.add_transposed(right, r, rows, out)
        close(out, 1 + Z[rows, right].T @ r, 1e-11)
    for first in (left, right):
        close(design.gram(weights, first, right), Z[:, first].T * weights @ Z[:, right], 1e-11)
    close(design.rough_gram(weights, right), Z[:, right].T * weights @ Z[:, right], 1e-3)


@pytest.mark.parametrize("own_kernel", [False, True])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("shape", [(1301, 67), (37, 1100)])
def test_dense_products(shape, order, dtype, own_kernel, monkeypatch):
    monkeypatch.setattr(native, "GRAM_RIVALS_BLAS", own_kernel)
    rng = np.random.default_rng(0)
    X = np.asarray(rng.normal(rng.normal(0, 20, shape[1]), 10, shape), dtype, order=order)
    rows = np.flatnonzero(rng.random(len(X)) < 0.9)
    assert_same_products(*standardized(DenseMatrix(X), X, rng), rng)
    assert_same_products(*standardized(DenseMatrix(X).take(rows), X[rows], rng), rng)

    weights, y = rng.exponential(size=len(X)), rng.normal(size=(len(X), 14))
    found = DenseMatrix(X[:, :35]).moments(weights, y, [rows])[0]
    close(
        found.scatter / found.weight, np.cov(np.hstack([X[:, :35], y])[rows].T, aweights=weights[rows], ddof=0), 1e-12
    )


@pytest.mark.parametrize("store", [sp.csr_array, sp.csc_array])
@pytest.mark.parametrize(("levels", "numeric"), [([30], 0), ([2, 5, 8, 90], 3), ([2, 3, 4] * 7, 1), ([70] * 10, 0)])
def test_factors_are_found_and_multiplied(levels, numeric, store):
    rng = np.random.default_rng(0)
    X = rating_factors(rng, 3000, levels, numeric)
    design, Z = standardized(SparseMatrix(store(X)), X, rng)
    assert isinstance(design, FactorDesign)
    assert_same_products(design, Z, rng)


@pytest.mark.parametrize("shape", [(2000, 60), (200, 300)])
def test_other_sparse_products(shape):
    rng = np.random.default_rng(0)
    X = rng.poisson(0.15, shape) * 1.0
    design, Z = standardized(SparseMatrix(sp.csr_array(X)), X, rng)
    assert isinstance(design, SparseDesign)
    assert_same_products(design, Z, rng)


def test_rounding_is_not_used_where_it_would_hide_a_flat_direction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1)) + 1e-4 * rng.normal(size=(2000, 60))
    design, Z = standardized(DenseMatrix(X), X, rng)
    close(design.rough_gram(np.ones(2000), np.arange(Z.shape[1])), Z.T @ Z, 1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n", [50, 1100])
@pytest.mark.parametrize("independence", [0, 0.003, 1])
@pytest.mark.parametrize("unit", [1e-130, 1, 1e130])
def test_an_estimate_is_within_its_bound(unit, independence, n, order):
    rng = np.random.default_rng(0)
    r = rng.normal(size=(n, 1)) + independence * rng.normal(size=(n, 12))
    X = rng.standard_cauchy((n, 2100))
    X[:, :12] = r - r.mean(axis=1, keepdims=True) + 1e-9  # along what a few directions leave out
    X[:, 12], X[0, 12] = 0.49 / 32000 * np.sign(r[:, 0]), 1  # all rounded away, and all to one side
    X = np.asarray(X * unit, order=order)
    design = DenseMatrix(X).design(np.arange(2100), np.zeros(2100), np.ones(2100))
    values, sizes, blur = design.estimate_transposed(r * unit)
    Z = np.column_stack([np.ones(n), X])
    assert (np.abs(values - Z.T @ (r * unit)) <= np.outer(sizes, blur)).all()
    assert (blur / unit > 0).all()
    assert (blur / unit < 0.05 * np.linalg.norm(r, axis=0)).all()
