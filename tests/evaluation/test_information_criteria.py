"""Degrees of freedom and information criteria."""

import pickle
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from oracle import FAMILIES, SHARED_NORM, cox, make, residuals
from scipy.special import comb, expit

import lambdapath as lp


def divergence(X, y, lam, **options):
    """Compute Σ ∂ŷ_i / ∂y_i by finite differences, which is Stein's estimate of the degrees of freedom."""
    total, step = 0.0, 1e-5
    for index in np.ndindex(y.shape):
        moved = y.copy()
        moved[index] += step
        total += lp.fit_path(X, moved, lambdas=lam, tol=1e-10, **options).predict(X, lam)[index] / step
    return total - lp.fit_path(X, y, lambdas=lam, tol=1e-10, **options).predict(X, lam).sum() / step


@pytest.mark.parametrize(
    ("kind", "p", "options"),
    [
        ("gaussian", 6, {"l1_ratio": 0.4, "scale_y": False, "penalty_factor": [0, 1, 2, 1, 0.5, np.inf]}),
        ("gaussian", 6, {"groups": [0, 0, 1, 1, 1, 2], "weights": np.arange(1, 25)}),
        ("gaussian", 6, {"groups": [0, 1, 0, 1, 2, 2], "l1_ratio": 0.7, "standardize": False}),
        ("gaussian", 6, {"lower": -0.05, "upper": 0.1}),
        ("gaussian", 6, {"lower": 0, "upper": 0.1, "l1_ratio": 0}),
        ("gaussian", 6, {"intercept": False}),
        ("gaussian", 2, {"terms": {0: lp.Smooth(4), 1: lp.Steps(5)}, "interactions": "all"}),
        ("gaussian", 2, {"terms": {0: lp.Smooth(4, "increasing"), 1: lp.Steps(5, "decreasing")}}),
        ("gaussian", 60, {}),
        ("gaussian", 60, {"l1_ratio": 0, "penalty_factor": np.arange(60) / 30}),
        ("gaussian", 60, {"l1_ratio": 0, "intercept": False}),
        ("gaussian", 90, {"l1_ratio": 0.02, "scale_y": False}),
        ("responses", 6, {}),
        ("responses", 6, {"groups": [0, 0, 1, 1, 1, 2], "l1_ratio": 0.5, "scale_y": False}),
        ("responses", 6, {"l1_ratio": 0, "lower": 0}),
        ("responses", 60, {"l1_ratio": 0}),
        ("poisson", 6, {"family": "poisson", "l1_ratio": 0.3}),
        ("poisson", 60, {"family": "poisson", "l1_ratio": 0}),
        ("poisson", 60, {"family": "poisson", "groups": np.arange(60) // 10}),
        ("poisson", 62, {"family": "poisson", "groups": np.arange(62) // 12, "penalty_factor": np.arange(62) < 60}),
        ("poisson", 60, {"family": "poisson", "groups": np.arange(60) // 10, "l1_ratio": 0.5, "intercept": False}),
    ],
)
def test_degrees_of_freedom_equal_the_divergence_of_the_fit(kind, p, options):
    X, y = make(kind, n=24, p=p)
    options = options | {"standardize_y": False}  # The degrees of freedom treat the scales of the responses as fixed.
    path = lp.fit_path(X, y, n_lambdas=12, tol=1e-8, **options)
    assert path.df[5] == pytest.approx(divergence(X, y, path.lambdas[5], **options), abs=2e-3)


@pytest.mark.parametrize("kind", FAMILIES)
@pytest.mark.parametrize(
    ("p", "l1_ratio", "grouped"), [(5, 1, False), (5, 0.5, True), (5, 0, False), (35, 0, False), (36, 0.2, True)]
)
def test_every_family_follows_the_formula(kind, p, l1_ratio, grouped):
    X, y = make(kind, n=20, p=p)
    w, groups = np.linspace(1, 2, 20) / 30, np.arange(p) // (2 if grouped else 1)
    options = {"family": FAMILIES[kind], "l1_ratio": l1_ratio, "weights": w, "groups": groups, "scale_y": False}
    path = lp.fit_path(X, y, n_lambdas=9, tol=1e-8, standardize_y=False, **options)
    lam, Z = path.lambdas[3], np.column_stack([np.ones(20), X / np.sqrt(w @ (X - w @ X) ** 2)])
    beta = np.vstack([np.atleast_1d(path.intercept(lam)), np.atleast_2d(path.coef(lam, "standardized")).T])

    def gradient(change):
        return -(Z.T @ residuals(kind, y, Z @ (beta + change.reshape(beta.shape)), w)).ravel()

    G = np.array([gradient(step) - gradient(-step) for step in 1e-5 * np.eye(beta.size)]) / 2e-5
    column, output = np.divmod(np.arange(beta.size), beta.shape[1])
    P = np.diag(lam * (1 - l1_ratio) * (column > 0))
    labels = np.append(-1, groups)[column] * 10 + (0 if kind in SHARED_NORM else output)
    for label in np.unique(labels[(beta.ravel() != 0) & (column > 0)]):
        members = np.flatnonzero(labels == label)
        b, size = beta.ravel()[members], len(np.unique(column[members]))
        P[np.ix_(members, members)] += (
            lam * l1_ratio * size**0.5 * (np.eye(len(b)) - np.outer(b, b) / (b @ b)) / (b @ b) ** 0.5
        )
    active = np.ix_(*[(beta.ravel() != 0) | (column == 0)] * 2)
    trace = np.trace(np.linalg.pinv((G + P)[active], 1e-9) @ G[active])
    assert path.df[3] == pytest.approx(trace + (len(np.unique(y)) - 1 if kind == "ordinal" else 0), abs=1e-3)


@pytest.mark.parametrize("options", [{}, {"penalty_factor": {"area": 0}}, {"lambdas": [0.1, 1e-3, 0]}])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_lasso_counts_the_rank_of_its_columns(policies, family, options):
    policies = policies.assign(zone=policies["area"].isin(["A", "B"]), duplicate=policies["power"])
    path = lp.fit_path(policies, "claims", family=family, **options)
    written = {f"area={level}": policies["area"] == level for level in "ABCD"} | dict(policies.items())
    written |= {"fuel=petrol": policies["fuel"] == "petrol", "zone=True": policies["zone"]}
    Z = np.column_stack([written[name] for name in path.feature_names] + [np.ones(len(policies))]).astype(float)
    assert path.df.tolist() == [np.linalg.matrix_rank(Z[:, np.append(coefs != 0, True)]) for coefs in path.coefs]


def test_duplicate_columns_that_are_both_nonzero_count_once():
    X, y = make(p=3)
    path = lp.fit_path(X[:, [0, 0, 1, 2]], y, solver="proximal_gradient", lambdas=0.01)
    assert (path.n_nonzero[0], path.df[0]) == pytest.approx((4, 4), abs=1e-4)


def test_the_ridge_term_is_divided_as_in_the_fit():
    X, y = make()
    mixed = lp.fit_path(X, 1000 * y, l1_ratio=0.5, tol=1e-8)
    np.testing.assert_allclose(mixed.df, lp.fit_path(X, y / y.std(), l1_ratio=0.5, scale_y=False, tol=1e-8).df, 1e-5)


@pytest.mark.parametrize("kind", ["gaussian", "logit"])
def test_storage_does_not_matter(kind):
    X, y = make(kind, n=200, density=0.5)
    options = {
        "family": FAMILIES[kind],
        "l1_ratio": 0.5,
        "weights": 1 + np.arange(200) % 3,
        "n_lambdas": 5,
        "tol": 1e-8,
    }
    expected = lp.fit_path(X, y, **options).criteria()
    for stored in (sp.csr_array(X), da.from_array(X, (70, -1))):
        np.testing.assert_allclose(lp.fit_path(stored, y, **options).criteria(), expected, 1e-6)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("gaussian", sm.families.Gaussian()),
        ("logit", sm.families.Binomial()),
        ("poisson", sm.families.Poisson()),
        ("negbin", sm.families.NegativeBinomial(alpha=0.5)),
    ],
)
def test_criteria_differ_between_models_as_in_statsmodels(kind, reference):
    X, y = make(kind)
    table = lp.fit_path(X, y, family=FAMILIES[kind], lambdas=[100, 0]).criteria()
    null, full = (sm.GLM(y, Z, reference).fit() for Z in (np.ones(len(y)), sm.add_constant(X)))
    assert table["aic"].diff()[1] == pytest.approx(full.aic - null.aic)
    assert table["bic"].diff()[1] == pytest.approx(full.bic_llf - null.bic_llf)


def test_the_corrections_and_the_rules():
    X, y = make(n=40, p=15)
    path = lp.fit_path(X, y, relax=True)
    table, df = path.criteria(), path.n_nonzero + 1
    misfit = 40 * np.log(((y[:, None] - X @ path.coefs.T - path.intercepts) ** 2).mean(axis=0))
    np.testing.assert_allclose(table["aicc"], misfit + 2 * df + 2 * df * (df + 1) / (40 - df - 1))
    np.testing.assert_allclose(table["ebic"], misfit + df * np.log(40) + 2 * np.log(comb(15, df - 1)))
    cv = lp.cv_path(X, y, relax=True, lambdas=path.lambdas)
    for rule in ("aicc", "bic", "ebic"):
        np.testing.assert_array_equal(path.coef(rule), path.coefs[table[rule].argmin()])
        np.testing.assert_allclose(cv.predict(X, rule), path.predict(X, rule), atol=1e-3)


def test_cox_counts_events():
    X, y = make("efron")
    path = lp.fit_path(X, y, family="cox", n_lambdas=5)
    likelihood = np.array([cox(y, X @ coefs, np.ones(len(y)), True)[0] for coefs in path.coefs])
    expected = -2 * likelihood + path.n_nonzero * np.log(y[:, 1].sum())
    np.testing.assert_allclose(np.diff(path.criteria()["bic"]), np.diff(expected))


def test_weights_have_no_units_unless_they_count_trials_or_exposure():
    rng = np.random.default_rng(0)
    X, counts = make("poisson")
    weights, trials = rng.uniform(1, 2, 80), rng.integers(1, 9, 80)

    def bic(X, y, family, **options):
        return np.diff(lp.fit_path(X, y, family=family, lambdas=[1e3, 0], **options).criteria()["bic"])

    for options in ({}, {"exposure": trials}):
        scaled = bic(X, counts, "poisson", weights=100 * weights, **options)
        assert bic(X, counts, "poisson", weights=weights, **options) == pytest.approx(scaled)
    by_offset = bic(X, counts, "poisson", offset=np.log(trials))
    assert bic(X, counts, "poisson", exposure=trials) == pytest.approx(by_offset)
    assert bic(X, counts / trials, "poisson", weights=trials) == pytest.approx(by_offset)
    successes = rng.binomial(trials, expit(X[:, 0] / 3))
    single = np.concatenate([np.arange(m) < k for k, m in zip(successes, trials, strict=True)])
    expanded = bic(X.repeat(trials, axis=0), single, "binomial")
    assert bic(X, successes / trials, "binomial", weights=trials) == pytest.approx(expanded)


def test_wide_data_are_kept_from_saturating():
    X, y = make(n=30, p=200)
    path = lp.fit_path(X, y)
    assert path.df[path.criteria()["bic"].argmin()] > 20
    assert np.count_nonzero(path.coef("bic")) < 14
    with pytest.raises(ValueError, match="too many degrees of freedom for 30 observations"):
        lp.fit_path(X, y, lambdas=path.lambdas[-1]).coef("bic")


def test_a_loaded_lasso_has_criteria_and_a_loaded_elastic_net_says_why_not(tmp_path):
    X, y = make("logit")
    lasso = lp.fit_path(X, y, family="binomial", upper=0.1)
    lasso.save(tmp_path / "model.json")
    assert lp.load(tmp_path / "model.json").criteria().equals(lasso.criteria())
    old = lp.load(Path(__file__).parent.parent / "saved" / "version-1-poisson.json")
    for lacking in (old, pickle.loads(pickle.dumps(lp.fit_path(X, y, l1_ratio=0.5)))):
        with pytest.raises(ValueError, match=r"needs the training data.*degrees of freedom"):
            lacking.coef("bic")
    estimator = lp.PathRegressor(lam="bic", l1_ratio=0.5).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(X), estimator.predict(X))


def test_an_unknown_dispersion_is_refused():
    path = lp.fit_path(*make("tweedie"), family=lp.Tweedie(1.4))
    with pytest.raises(ValueError, match=r"tweedie.*dispersion.*cross-validation"):
        path.coef("aicc")
