"""Every family with every penalty, against CVXPY and against the optimality conditions."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from oracle import FAMILIES, SHARED_NORM, SURVIVAL, assert_optimal, close, last_points, make, violations
from sklearn.linear_model import enet_path

import lambdapath as lp

PENALTIES = {
    "lasso": {},
    "ridge": {"l1_ratio": 0.0},
    "elastic net": {"l1_ratio": 0.4, "penalty_factor": [0, 1, 2, 0.5, np.inf, 1]},
    "limits": {"lower": np.array([0, -0.05, -np.inf, 0, 0, -1]), "upper": np.array([np.inf, 0.05, 0, 0.1, 0, 1])},
    "groups": {"groups": [0, 1, 0, 2, 1, 1]},
    "group elastic net": {"groups": [0, 1, 0, 2, 1, 1], "l1_ratio": 0.5, "penalty_factor": [1, 2, 1, 0, 2, 2]},
    "raw": {"standardize": False, "intercept": False},
}


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("kind", FAMILIES)
def test_each_family_with_each_penalty(kind, penalty, store):
    (X, y), rng = make(kind, density=0.7), np.random.default_rng(1)
    outputs = (3,) if kind in ("responses", "multinomial", "grouped") else ()
    options = PENALTIES[penalty] | {
        "weights": rng.uniform(0.2, 2, len(y)),
        "offset": 0.3 * rng.normal(size=(len(y), *outputs)),
    }
    options |= {"strata": np.arange(len(y)) % 2} if kind in SURVIVAL else {}
    options |= {"intercept": True} if kind == "ordinal" else {}
    if penalty == "limits" and kind in SHARED_NORM:
        with pytest.raises(ValueError, match="limits are not supported"):
            lp.fit_path(X, y, family=FAMILIES[kind], **options)
        return
    path = lp.fit_path(store(X), y, family=FAMILIES[kind], n_lambdas=12, **options)
    assert_optimal(path, kind, X, y, **options)
    if penalty != "ridge":
        penalized = np.asarray(options.get("penalty_factor", np.ones(6))) > 0
        assert path.lambdas[0] == path.lambda_max
        assert not path.coefs[0][..., penalized].any()
        assert path.coef(0.999 * path.lambda_max)[..., penalized].any()


@given(
    kind=st.sampled_from(list(FAMILIES)),
    n=st.integers(8, 90),
    p=st.integers(1, 70),
    seed=st.integers(0, 10**6),
    l1_ratio=st.sampled_from([1.0, 1.0, 0.9, 0.3, 0.0]),
    density=st.sampled_from([1.0, 0.3]),
    store=st.sampled_from([np.ascontiguousarray, np.asfortranarray, sp.csc_array]),
    extras=st.sets(st.sampled_from(["weights", "factors", "structure", "duplicates", "raw", "origin"])),
)
def test_random_problems(kind, n, p, seed, l1_ratio, density, store, extras):
    (X, y), rng = make(kind, n, p, seed, density), np.random.default_rng(seed)
    options = {"l1_ratio": l1_ratio, "standardize": "raw" not in extras, "intercept": "origin" not in extras}
    options["intercept"] |= kind == "ordinal"
    if "duplicates" in extras:
        X[:, -1], X[:, p // 2] = -2 * X[:, 0], X[:, 0] + X[:, p // 3]
    if "weights" in extras:
        options["weights"] = rng.exponential(size=n) * ((rng.random(n) < 0.8) | (np.arange(n) < 3))
    if "structure" in extras and (seed % 2 or kind in SHARED_NORM):
        options["groups"] = rng.integers(0, p // 3 + 1, p)
    elif "structure" in extras:
        options |= {"lower": rng.choice([0, -0.1, -np.inf], p), "upper": rng.choice([0.1, np.inf], p)}
    if "factors" in extras:
        options["penalty_factor"] = rng.uniform(0.2, 3, p)[options.get("groups", np.arange(p))]
    path = lp.fit_path(store(X), y, family=FAMILIES[kind], n_lambdas=15, **options)
    assert path.converged.all()
    if path.lambda_max > 0:
        # Near λ = 0 the certificate's divisor has a floor, which the oracle's lacks.
        assert violations(path, kind, X, y, **options)[path.lambdas > 1e-4 * path.lambdas[0]].max() < 1.05e-4


@pytest.mark.parametrize("penalty", ["lasso", "ridge", "limits", "groups"])
@pytest.mark.parametrize("kind", ["gaussian", "logit", "poisson", "gamma", "huber", "quantile", "negbin", "tweedie"])
def test_agrees_with_cvxpy(kind, penalty):
    cp = pytest.importorskip("cvxpy")
    (X, y), options, lam = make(kind), PENALTIES[penalty], 0.03
    b, b0, alpha = cp.Variable(6), cp.Variable(), options.get("l1_ratio", 1.0)
    eta, beta, groups = X @ b + b0, cp.multiply(X.std(axis=0), b), np.array(options.get("groups", range(6)))
    loss = {
        "gaussian": cp.square(y - eta) / 2,
        "logit": cp.logistic(eta) - cp.multiply(y, eta),
        "poisson": cp.exp(eta) - cp.multiply(y, eta),
        "gamma": cp.multiply(np.abs(y), cp.exp(-eta)) + eta,
        "huber": cp.huber(y - eta, 1.2) / 2,
        "quantile": 0.7 * (y - eta) + 0.3 * cp.logistic((eta - y) / 0.3),
        "negbin": cp.multiply(np.abs(y) + 2, cp.logistic(eta - np.log(2))) - cp.multiply(y, eta),
        "tweedie": cp.exp(0.6 * eta) / 0.6 + cp.multiply(np.abs(y), cp.exp(-0.4 * eta)) / 0.4,
    }[kind]
    norms = sum(np.sqrt((groups == g).sum()) * cp.norm(beta[groups == g]) for g in set(groups))
    limits = [b >= options["lower"].clip(-99), b <= options["upper"].clip(max=99)] if penalty == "limits" else []
    cp.Problem(
        cp.Minimize(cp.mean(loss) + lam * (alpha * norms + (1 - alpha) / 2 * cp.sum_squares(beta))), limits
    ).solve("CLARABEL")
    path = lp.fit_path(X, y, family=FAMILIES[kind], lambdas=[lam], tol=1e-8, **options)
    close([path.intercept(lam), *path.coef(lam)], [b0.value, *b.value], 1e-3)


@pytest.mark.parametrize(("n", "p"), [(200, 15), (30, 90)])
def test_agrees_with_scikit_learn(n, p):
    X, y = make(n=n, p=p)
    path = lp.fit_path(
        X, y, l1_ratio=0.7, standardize=False, intercept=False, n_lambdas=20, lambda_min_ratio=0.01, tol=1e-8
    )
    close(path.coefs, enet_path(X, y, l1_ratio=0.7, alphas=path.lambdas, tol=1e-13, max_iter=10**6)[1].T)


@pytest.mark.parametrize("kind", ["breslow", "efron"])
def test_a_large_cox_model_with_strata(kind):
    X, y = make(kind, 3000, 50)
    strata = np.arange(3000) % 3
    path = lp.fit_path(X, y, family=FAMILIES[kind], n_lambdas=30, strata=strata)
    assert_optimal(last_points(path), kind, X, y, strata=strata)
    assert path.n_iter.max() < 15


@pytest.mark.parametrize("column", ["marks the first deaths", "marks the last", "is nearly the stratum"])
def test_cox_directions_that_runs_of_event_times_misjudge(column):
    rng = np.random.default_rng(0)
    X, strata = rng.normal(size=(4000, 60)), rng.integers(3, size=4000) * (column == "is nearly the stratum")
    time = rng.exponential(np.exp(-X[:, 1]))
    rank = time.argsort().argsort()
    X[:, 0] = {"marks the first deaths": rank < 30, "marks the last": rank > 3960}.get(column, strata + 1e-4 * X[:, 0])
    factor = np.r_[not strata.any(), np.ones(59)]
    path = lp.fit_path(X, np.column_stack([time, np.ones(4000)]), family="cox", strata=strata, penalty_factor=factor)
    assert path.converged.all()


@pytest.mark.parametrize("unit", [1e10, 1e60])
def test_a_ridge_term_that_dwarfs_the_curvature(unit):
    X, y = make(n=60, p=200)
    options = {"l1_ratio": 0.5, "scale_y": False}
    assert_optimal(lp.fit_path(X, unit * y, lambda_min_ratio=0.1, **options), "gaussian", X, unit * y, **options)


@pytest.mark.parametrize("p", [200, 3000])
def test_the_certificate_is_the_true_violation(p):
    X, y = make("logit", 60, p)
    with pytest.warns(lp.ConvergenceWarning, match="max_iter=1") as caught:
        path = lp.fit_path(X, y, family="binomial", n_lambdas=13, max_iter=1)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert not path.converged.all()
    np.testing.assert_allclose(path.kkt[1:], violations(path, "logit", X, y)[1:], rtol=1e-6)
    np.testing.assert_array_equal(path.converged, path.kkt <= 1e-4)
