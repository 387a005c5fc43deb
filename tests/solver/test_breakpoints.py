"""The λ at which columns enter and leave are compared with LARS, and with exact fits on both sides of each."""

import numpy as np
import pandas as pd
import pytest
from oracle import FAMILIES, make
from sklearn.linear_model import lars_path

import lambdapath as lp
from lambdapath._support import runtime
from lambdapath.problem.events import exact_events


@pytest.mark.parametrize("seed", range(12))
def test_every_breakpoint_of_a_lasso_is_found(seed):
    X, y = make(n=40 + 10 * seed, p=50, seed=seed)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    path = lp.fit_path(X, y, n_lambdas=8, lambda_min_ratio=0.005)
    expected = lars_path(X, y - y.mean(), method="lasso", alpha_min=path.lambdas[-1])[0][:-1]
    np.testing.assert_allclose(path.events()["lambda"], expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["logit", "gamma", "grouped", "efron"])
def test_a_column_is_out_on_one_side_of_its_event_and_in_on_the_other(kind):
    X, y = make(kind, p=10)
    options = {"family": FAMILIES[kind], "l1_ratio": 0.9}
    events = lp.fit_path(X, y, n_lambdas=10, lambda_min_ratio=0.01, **options).events()
    assert len(events) >= 5
    for lam, feature, event in events[["lambda", "feature", "event"]].to_numpy():
        near = lp.fit_path(X, y, lambdas=[lam * (1 + 2e-6), lam * (1 - 2e-6)], tol=1e-10, **options)
        used = near.coefs[..., int(feature[1:])].reshape(2, -1).any(axis=1)
        assert used.tolist() == [event == "leaves", event == "enters"]


def test_many_levels_take_about_a_point_each():
    rng = np.random.default_rng(0)
    level = rng.integers(500, size=5000)
    table = pd.DataFrame({"x": rng.normal(size=5000), "level": pd.Categorical(level)})
    y = rng.normal(rng.normal(size=500)[level] + table["x"])
    path = lp.fit_path(table, y)
    events = path.events()
    assert len(events) > 490
    with runtime.running(), np.errstate(all="ignore"):
        problem = path._resolver.source.problem()
        exact_events(problem, path._fit.solution)
    assert 0 < problem.route.points < 2 * len(events)
    for lam, feature in events[["lambda", "feature"]].to_numpy()[5::100]:
        near = lp.fit_path(table, y, lambdas=[lam * (1 + 2e-6), lam * (1 - 2e-6)], tol=1e-10)
        assert np.count_nonzero(near.coefs[:, list(path.feature_names).index(feature)]) == 1


@pytest.mark.parametrize("seed", range(8))
def test_columns_that_can_stand_in_for_others_do_not_flicker(seed):
    rng = np.random.default_rng(seed)
    steps = rng.normal(size=(40, 1)) > np.linspace(-1.5, 1.5, 12)
    levels = np.eye(3)[rng.integers(3, size=40)]
    X = np.hstack([levels, steps, (levels[:, :, None] * steps[:, None]).reshape(40, -1)])
    options = {"groups": [0, 0, *range(49)], "standardize": False, "n_lambdas": 4, "lambda_min_ratio": 0.02}
    events = lp.fit_path(X, rng.poisson(3, size=40), family="poisson", **options).events()
    # A tenth of λ meets two spans of four changes each, and a change of sign is two events.
    for _, lambdas in events.groupby("feature")["lambda"]:
        assert max(lambdas.between(0.9 * lam, lam).sum() for lam in lambdas) <= 16


def test_an_event_takes_few_points_and_the_far_columns_are_not_read_again(monkeypatch):
    X, y = make(n=150, p=2000)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    path = lp.fit_path(X, y, lambda_min_ratio=0.05)
    with runtime.running(), np.errstate(all="ignore"):
        problem = path._resolver.source.problem()
        run_pass, whole = problem.solver.loss.run_pass, []

        def counted(coordinates, beta):
            whole.append(beta.shape[1] * (len(coordinates) > 1500))
            return run_pass(coordinates, beta)

        monkeypatch.setattr(problem.solver.loss, "run_pass", counted)
        events = exact_events(problem, path._fit.solution)
    expected = lars_path(X, y - y.mean(), method="lasso", alpha_min=path.lambdas[-1])[0][:-1]
    np.testing.assert_allclose([event.lam for event in events], expected, rtol=1e-6)
    assert problem.route.points < 100 + 4 * len(events)
    assert 100 <= sum(whole) < 120


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 1e-4])
@pytest.mark.parametrize("seed", range(3))
def test_a_near_copy_that_lingers_at_its_threshold_enters_where_lars_says(noise, seed):
    X, y = make(n=60, p=12, seed=seed)
    X = np.hstack([X, X + noise * np.random.default_rng(seed + 100).normal(size=X.shape)])
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    path = lp.fit_path(X, y, n_lambdas=8, lambda_min_ratio=0.01)
    expected = lars_path(X, y - y.mean(), method="lasso", alpha_min=path.lambdas[-1])[0][:-1]
    np.testing.assert_allclose(path.events()["lambda"], expected, rtol=max(1e-6, 1e-7 / noise))
