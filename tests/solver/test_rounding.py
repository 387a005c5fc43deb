"""Problems at the edge of double precision."""

import numpy as np
import pytest
from oracle import FAMILIES, assert_optimal, make

import lambdapath as lp
from lambdapath.problem import problem
from lambdapath.solver.quadratic import Quadratic
from lambdapath.solver.quadratic.root_newton import RootNewton


@pytest.fixture
def stuck(monkeypatch):
    prepare = Quadratic.prepare
    monkeypatch.setattr(Quadratic, "prepare", lambda self, own, lam, _, count: prepare(self, own, lam, True, count))


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(12) // 3}, {"l1_ratio": 0.5, "lower": -0.1}])
@pytest.mark.parametrize("kind", ["logit", "multinomial", "breslow"])
def test_the_last_resort_alone_solves_a_path(kind, options, stuck):
    X, y = make(kind, 80, 12)
    assert_optimal(lp.fit_path(X, y, family=FAMILIES[kind], n_lambdas=8, **options), kind, X, y, **options)


def test_the_last_resort_finds_curvature_that_rounding_hides(monkeypatch, stuck):
    rng = np.random.default_rng(0)
    common, apart = rng.normal(size=(2, 200))
    X, y = np.column_stack([common, common + 1e-8 * apart]), np.arange(200) % 2
    made, start = [], RootNewton.__init__
    monkeypatch.setattr(RootNewton, "__init__", lambda self, *arguments: start(self, *arguments) or made.append(self))
    lp.fit_path(X, y, family="binomial", l1_ratio=0.0, lambdas=[1.0], standardize=False)
    flat = np.array([0, -1e8, 1e8])  # at the null model, where each row's curvature is 1/4
    assert made[0]._energy(flat) == pytest.approx(apart.var() / 4, rel=0.01)


@pytest.mark.filterwarnings("ignore::lambdapath.ConvergenceWarning")
def test_an_outlier_costs_a_groups_intercept_no_digits(monkeypatch):
    X, y = make("poisson", 40, 4)
    X[:, 0] = X[:, 1] - y
    X[0, 0] = 1e7
    y[0] = 0
    solved, exact = [], problem.with_exact_intercepts

    def recorded(solution, parts, sample, units):
        solved.append(units.solver.loss.predictor(parts[-1].coordinates, parts[-1].beta)[:, 0, -1])
        return exact(solution, parts, sample, units)

    monkeypatch.setattr(problem, "with_exact_intercepts", recorded)
    path = lp.fit_path(X, y, family="poisson", groups=[0, 0, 1, 1], standardize=False, lambdas=[1, 0.3, 0.1])
    assert abs(path.coefs[-1, 0] * X[:, 0].mean()) > 1e4  # whose last digit is 1e-12
    np.testing.assert_allclose((X @ path.coefs[-1] + path.intercepts[-1])[1:], solved[0][1:], rtol=0, atol=1e-13)
