"""The sparse group lasso, against CVXPY, its two ends and the oracle."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, assert_optimal, close, last_points, make

import lambdapath as lp
from lambdapath.solver.quadratic import choice
from lambdapath.solver.quadratic.descent import DenseDescent, SparseDescent

GROUPS = np.array([0, 0, 0, 1, 1, 2, 3, 3, 3, 3])


@pytest.mark.parametrize("solver", ["auto", "coordinate_descent", "proximal_gradient"])
def test_it_agrees_with_cvxpy(solver):
    cp = pytest.importorskip("cvxpy")
    X, y = make("logit", n=120, p=10)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    beta, intercept = cp.Variable(10), cp.Variable()
    eta = X @ beta + intercept
    norms = sum(np.sqrt(sum(g == GROUPS)) * cp.norm(beta[np.flatnonzero(g == GROUPS)]) for g in range(4))
    penalty = 0.8 * (0.6 * cp.norm1(beta) + 0.4 * norms) + 0.2 * cp.sum_squares(beta) / 2
    cp.Problem(cp.Minimize(cp.sum(cp.logistic(eta) - cp.multiply(y, eta)) / 120 + 0.03 * penalty)).solve(cp.CLARABEL)
    options = {"groups": GROUPS, "penalty": lp.SparseGroup(0.6), "l1_ratio": 0.8, "solver": solver, "tol": 1e-7}
    found = lp.fit_path(X, y, family="binomial", lambdas=[0.03], **options).coef()
    close(found, beta.value, 1e-3)
    assert any(0 < np.count_nonzero(found[g == GROUPS]) < sum(g == GROUPS) for g in range(4))


def test_its_ends_are_the_group_lasso_and_the_lasso():
    X, y = make(p=10)
    for share, groups in [(0, GROUPS), (1e-9, GROUPS), (1, None), (1 - 1e-9, None)]:
        path = lp.fit_path(X, y, groups=GROUPS, penalty=lp.SparseGroup(share), tol=1e-8, n_lambdas=20)
        end = lp.fit_path(X, y, groups=groups, tol=1e-8, n_lambdas=20)
        close(path.coefs, end.coefs)
        close(path.df[1:], end.df[1:], 1e-4)


def test_the_first_group_enters_at_lambda_max():
    path = lp.fit_path(*make(p=10), groups=GROUPS // 2, penalty="sparse_group", tol=1e-9)
    assert not path.coef(path.lambda_max).any()
    assert path.coef(path.lambda_max * (1 - 1e-6)).any()


@pytest.mark.parametrize("kind", ["gaussian", "responses"])
def test_degrees_of_freedom_are_the_divergence_of_the_fit(kind):
    X, y = make(kind, n=25, p=10)
    options = {"groups": GROUPS, "penalty": "sparse_group", "lambdas": [0.1], "tol": 1e-11, "standardize_y": False}
    path = lp.fit_path(X, y, **options)
    nudges = 1e-5 * np.eye(y.size).reshape(y.size, *y.shape)
    divergence = (
        sum(((lp.fit_path(X, y + d, **options).predict(X) - path.predict(X)) * d).sum() for d in nudges) / 1e-10
    )
    assert path.df[0] == pytest.approx(divergence, rel=1e-3)


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(FAMILIES)))
def test_every_family_is_certified(seed, kind):
    X, y = make(kind, p=10, seed=seed)
    options = {"groups": GROUPS, "penalty": lp.SparseGroup(0.3 if seed % 2 else 0.9)}
    path = lp.fit_path(X, y, family=FAMILIES[kind], n_lambdas=13, lambda_min_ratio=0.01, **options)
    assert_optimal(last_points(path, 3), kind, X, y, **options)


@pytest.mark.parametrize(("method", "storage"), [(DenseDescent, np.array), (SparseDescent, sp.csc_array)])
def test_screening_and_descent_without_a_hessian(monkeypatch, method, storage):
    monkeypatch.setattr(choice, "METHODS", (method,))
    X, y = make("logit", n=300, p=3000, density=0.1)
    options = {"groups": np.arange(3000) // 10, "penalty": lp.SparseGroup()}
    path = lp.fit_path(storage(X), y, family="binomial", n_lambdas=30, lambda_min_ratio=0.1, **options)
    assert path._fit.route.methods[method.__name__] > 0
    assert_optimal(last_points(path), "logit", X, y, **options)
