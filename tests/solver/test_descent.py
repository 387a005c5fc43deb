"""Descent without a Hessian, on the shapes that each of its parts is for. Budgets of sweeps guard its speed."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import assert_optimal

import lambdapath as lp
from lambdapath._support import runtime
from lambdapath._support.kernels import native
from lambdapath.backends import in_memory
from lambdapath.solver.quadratic import choice


@pytest.fixture
def only_descent(monkeypatch):
    monkeypatch.setattr(choice, "METHODS", (choice.DenseDescent, choice.SparseDescent))
    monkeypatch.setattr(choice, "SMALL_SIZE", 0)
    monkeypatch.setattr(in_memory, "suits_moments", lambda *_: False)


def respond(X, kind, rng):
    eta = X @ rng.normal(size=X.shape[1])
    eta = (eta - eta.mean()) / eta.std()
    return rng.normal(eta, 0.5) if kind == "gaussian" else 1.0 * (rng.logistic(eta) > 1)


def sweeps_of(X, y, kind, matrix=None, **options):
    family = "binomial" if kind == "logit" else kind
    path = lp.fit_path(X, y, family=family, n_lambdas=12, lambda_min_ratio=0.01, **options)
    assert_optimal(path, kind, X if matrix is None else matrix, y, l1_ratio=options.get("l1_ratio", 1.0))
    return max(path._fit.route.max_sweeps.values())


@pytest.mark.parametrize("values", ["continuous", "three", "two"])
@pytest.mark.parametrize("n", [5, 300, 2500])
def test_rounded_columns_give_products_to_about_four_digits(n, values):
    rng = np.random.default_rng(n)
    X = (
        rng.normal(size=(70, n))
        if values == "continuous"
        else rng.integers(3 if values == "three" else 2, size=(70, n))
    )
    X = X * 10.0 ** rng.uniform(-30, 30, (70, 1))
    beta = rng.normal(size=(70, 5)) / np.linalg.norm(X, axis=1).clip(1e-99)[:, None] * X.any(axis=1)[:, None]
    operator = native.DenseOperator(n)
    operator.append(rng.normal(size=(3, n)))
    operator.append(X[:40])
    operator.keep(np.arange(3, 43))
    operator.append(X[40:])
    assert np.linalg.norm(operator.predictor(beta) - X.T @ beta) < 5e-4 * np.linalg.norm(X.T @ beta)


@pytest.mark.usefixtures("only_descent")
@pytest.mark.parametrize("kind", ["gaussian", "logit"])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_clusters_of_near_copies_are_found_wherever_they_lie(kind, n_threads):
    rng = np.random.default_rng(0)
    parents = rng.binomial(2, 0.3, (2500, 200))[:, rng.integers(200, size=800)]
    X = np.where(rng.random(parents.shape) < 0.005, rng.binomial(2, 0.3, parents.shape), parents) * 1.0
    # Clusters make these about 25 and 60 sweeps, where blocks of adjacent columns take 90 and 190.
    assert sweeps_of(X, respond(X, kind, rng), kind, n_threads=n_threads) < (55 if kind == "gaussian" else 120)


@pytest.mark.usefixtures("only_descent")
def test_strong_common_factors_do_not_stall_dense_descent():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 600)) + rng.normal(size=(800, 80)) @ rng.normal(0, 0.3, (80, 600))
    assert sweeps_of(X, respond(X, "gaussian", rng), "gaussian", l1_ratio=0.5) < 120


@pytest.mark.usefixtures("only_descent")
@pytest.mark.parametrize("kind", ["gaussian", "logit"])
@pytest.mark.parametrize("n_threads", [1, 3])
def test_crossed_factors_take_few_sweeps(kind, n_threads):
    rng = np.random.default_rng(0)
    codes = {f"f{k}": (k * rng.random(10_000) ** 2).astype(int) for k in (3, 20, 60, 120)}
    table = pd.DataFrame(codes).astype("category").assign(x=rng.normal(size=10_000))
    X = np.hstack([*(np.eye(c.max() + 1)[c] for c in codes.values()), table[["x"]]])
    y = respond(X, kind, rng)
    assert sweeps_of(table, y, kind, X, l1_ratio=0.5, n_threads=n_threads) < 15


def test_a_hessian_that_would_outweigh_the_data_is_not_formed(monkeypatch):
    rng = np.random.default_rng(0)
    X = sp.csc_array(sp.random_array((6000, 900), density=0.002, rng=rng))
    y = respond(X, "gaussian", rng)
    monkeypatch.setattr(choice.cost_model, "SPARSE_SWEEP_ENTRY", 1e9)  # Descent would never be chosen for its speed.
    assert "SparseDescent" not in lp.fit_path(sp.hstack([X, X**2]), y, n_lambdas=12)._fit.route.methods
    monkeypatch.setattr(runtime, "ALWAYS_AVAILABLE", 32 * 400**2)
    assert "SparseDescent" in lp.fit_path(sp.hstack([X, X**2]), y, n_lambdas=12)._fit.route.methods
