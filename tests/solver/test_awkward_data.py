"""Seeded problems that are meant to be hard, against the oracle's certificate and against a tight tolerance."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, SHARED_NORM, SURVIVAL, assert_optimal, close, make, residuals, violations
from scipy.special import xlogy

import lambdapath as lp

DIFFICULTIES = [
    "units",
    "outlier",
    "duplicates",
    "weights",
    "offset",
    "factors",
    "control",
    "groups",
    "limits",
    "raw",
    "origin",
]


def awkward(seed):
    """Returns a kind of model, with data and options that have three difficulties at once."""
    rng = np.random.default_rng(seed)
    kind = list(FAMILIES)[seed % len(FAMILIES)]
    n, p = [(25, 4), (120, 14), (40, 70)][seed % 3]
    X, y = make(kind, n, p, seed)
    difficulties = set(rng.choice(DIFFICULTIES, 3, replace=False))
    options = {"l1_ratio": rng.choice([1, 0.5, 0.02, 0]), "standardize": "raw" not in difficulties}
    options["intercept"] = "origin" not in difficulties or kind == "ordinal"
    if "duplicates" in difficulties:
        X[:, -1] = X[:, 0] * (1 + 10.0 ** -rng.integers(3, 13) * rng.normal(size=n))
    if "outlier" in difficulties:
        X[rng.integers(n), 1] = 1e5
    if "units" in difficulties:
        X *= 10 ** rng.uniform(-4, 4, p)
    if "weights" in difficulties:
        options["weights"] = 10 ** rng.uniform(-4, 4, n)
    if "offset" in difficulties:
        options["offset"] = 3 * rng.normal(size=(n, 3) if kind in (*SHARED_NORM, "multinomial") else n)
    if "groups" in difficulties:
        options["groups"] = rng.integers(p // 2, size=p)
    elif "limits" in difficulties and kind not in SHARED_NORM:
        options |= {"lower": rng.choice([0, -np.inf], p), "upper": rng.choice([0.2, np.inf], p) / X.std(axis=0)}
    factor = 10 ** rng.uniform(-3, 3, p) if "factors" in difficulties else np.ones(p)
    if "control" in difficulties and n > 100:
        factor[2] = 0
    options["penalty_factor"] = factor[options.get("groups", np.arange(p))]
    return kind, X, y, options


def floor_of(kind, X, y, options):
    """Returns a millionth of the null residuals' size, which the floor of the solver's certificate never exceeds."""
    given = {name: options[name] for name in ("weights", "offset", "intercept") if name in options}
    null = lp.fit_path(X, y, family=FAMILIES[kind], penalty_factor=np.inf, **given)
    w = options.get("weights", np.ones(len(y)))
    w = w / w.sum()
    eta = np.tile(null.intercepts[0], (len(y), 1)) + np.reshape(options.get("offset", np.zeros(len(y))), (len(y), -1))
    return 1e-6 * np.sqrt((residuals(kind, y, eta, w) ** 2 / w[:, None]).sum())


@pytest.mark.parametrize("seed", range(210))
def test_the_certificate_holds(seed):
    kind, X, y, options = awkward(seed)
    path = lp.fit_path(sp.csc_array(X) if seed % 5 == 0 else X, y, family=FAMILIES[kind], n_lambdas=12, **options)
    assert_optimal(path, kind, X, y, floor=floor_of(kind, X, y, options), **options)


@pytest.mark.parametrize("seed", range(1, 120, 3))
def test_the_default_tolerance_gives_the_fit_of_a_tight_one(seed):
    kind, X, y, options = awkward(seed)
    path = lp.fit_path(X, y, family=FAMILIES[kind], n_lambdas=12, lambda_min_ratio=1e-3, **options)
    tight = lp.fit_path(X, y, family=FAMILIES[kind], lambdas=path.lambdas, tol=1e-7, **options)
    np.testing.assert_allclose(path.deviance_explained, tight.deviance_explained, atol=2e-4)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("size", [1e3, 1e6])
def test_a_huge_unpenalized_coefficient_loosens_no_other(l1_ratio, size):
    X, y = make(n=60, p=90)
    options = {"l1_ratio": l1_ratio, "scale_y": False, "penalty_factor": np.arange(90) != 7}
    plain = lp.fit_path(X, y, n_lambdas=20, lambda_min_ratio=0.01, tol=1e-8, **options)
    path = lp.fit_path(X, y + size * X[:, 7], lambdas=plain.lambdas, **options)
    for found, exact in zip(np.delete(path.coefs, 7, 1)[1:], np.delete(plain.coefs, 7, 1)[1:], strict=True):
        close(found, exact, 0.01)


def test_a_huge_column_loosens_no_other_of_its_group():
    X, y = make("logit", 100, 6)
    X[:, 0] *= 1e7
    options = {"groups": np.arange(6) // 3, "standardize": False}
    assert_optimal(lp.fit_path(X, y, family="binomial", lambdas=[0.1, 0.01], **options), "logit", X, y, **options)


@pytest.mark.parametrize("kind", ["multinomial", "grouped"])
def test_the_certificate_is_of_the_reported_classes(kind):
    X, y = make(kind)
    options = {"l1_ratio": 0.0, "penalty_factor": [0, 1, 1, 1, 1, 1]}
    path = lp.fit_path(X, y, family=FAMILIES[kind], n_lambdas=20, tol=1e-2, **options)
    assert np.abs(path.coefs[:, :, 0].sum(axis=1)).max() < 1e-12
    assert (violations(path, kind, X, y, **options) <= path.kkt * 1.001 + 1e-9).all()


@pytest.mark.parametrize("spread", [3, 12])
@pytest.mark.parametrize("kind", ["gamma", "tweedie", "negbin", "probit", "cloglog", "multinomial"])
def test_a_wild_offset_leaves_an_optimum(kind, spread):
    for seed in range(4):
        X, y = make(kind, seed=seed)
        offset = spread * np.random.default_rng(seed).normal(size=(80, 3) if kind == "multinomial" else 80)
        path = lp.fit_path(X, y, family=FAMILIES[kind], offset=offset, n_lambdas=5, lambda_min_ratio=0.01)
        assert_optimal(path, kind, X, y, offset=offset)


@pytest.mark.parametrize("guess", [lambda w: 0.1 * w, lambda w: 30 * w, np.ones_like, np.zeros_like, np.negative])
def test_a_wrong_curvature_changes_nothing(guess):
    class Counts(lp.Family):
        def deviance(self, y, eta):
            return 2 * (np.exp(eta) - y - y * eta + xlogy(y, y))

        def gradient(self, y, eta):
            return np.exp(eta) - y

        def curvature(self, y, eta):
            return guess(np.exp(eta))

    X, y = make("poisson")
    options = {"penalty_factor": [0, 1, 1, 1, 1, 1]}
    assert_optimal(lp.fit_path(X, 20 * y, family=Counts(), n_lambdas=20, **options), "poisson", X, 20 * y, **options)


@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind not in SURVIVAL][::2])
def test_a_tolerance_beyond_rounding_ends_in_few_iterations(kind):
    X, y = make(kind)
    with pytest.warns(lp.ConvergenceWarning, match="rounding"):
        path = lp.fit_path(X, y, family=FAMILIES[kind], groups=np.arange(6) // 2, n_lambdas=10, tol=1e-15)
    # The limit is 200. At the level of rounding, the order of the additions alone moves this count between 25 and 45.
    assert path.n_iter.max() < 70
    assert path.kkt.max() < 1e-6  # A point that follows an unconverged one gets few iterations.


def bumps(seed, width):
    """Makes four smooth bases, each with more columns than its variable has values."""
    rng = np.random.default_rng(seed)
    values = rng.integers(9, size=(4, 100, 1)) / 8
    X = np.hstack(np.exp(-((values - np.linspace(0, 1, 11)) ** 2) / width))
    return X, rng.poisson(5 * np.exp(np.sin(5 * values[0, :, 0]))) * 1.0


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("seed", range(3))
def test_columns_that_depend_on_many_others_are_fitted_without_a_penalty(family, seed):
    X, y = bumps(seed, 0.01)
    path = lp.fit_path(X, y, family=family, lambdas=[0])
    residuals = y - path.predict(X, 0)
    assert np.abs(residuals @ X).max() < 1e-7 * len(y)
    assert path.converged.all()


@pytest.mark.parametrize("seed", range(3))
def test_columns_too_nearly_dependent_to_solve_for_do_not_lead_the_fit_astray(seed):
    X, y = bumps(seed, 0.5)
    with pytest.warns(lp.ConvergenceWarning):
        path = lp.fit_path(X, y, lambdas=[0])
    truncated = X @ np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-7)[0]
    assert np.std(y - path.predict(X, 0)) < 1.2 * np.std(y - truncated)


def test_a_lambda_that_is_lambda_max_but_for_rounding_leaves_every_group_out():
    X, y = make("gaussian")
    groups = np.arange(6) // 2
    top = lp.fit_path(X, y, groups=groups, n_lambdas=2).lambda_max
    assert not lp.fit_path(X, y, groups=groups, lambdas=[top * (1 - 1e-14), top / 2, top / 4]).coefs[0].any()
