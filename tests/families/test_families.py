"""One routine checks every family's derivatives. The rest are particular to one."""

import doctest

import numpy as np
import pytest
from oracle import FAMILIES, ROBUST, SURVIVAL, close, cox, make, residuals
from scipy.special import expit

import lambdapath as lp
from lambdapath.families import BUILT_IN, Outcome
from lambdapath.families.elementwise import exp
from lambdapath.inputs.arguments import as_family


def bound(kind, n=40):
    """Returns a likelihood on random rows, a function that evaluates it, y, and the number of outputs."""
    family, y = as_family(FAMILIES[kind]), make(kind, n)[1]
    weights = np.random.default_rng(0).uniform(0.5, 2, n)
    encoded = family._encode(y, family._find_classes(np.unique(y)))
    strata = np.arange(n) % 2 if kind in SURVIVAL else None
    likelihood = family._bind(Outcome(encoded, weights, strata=strata))

    def evaluate(eta):
        derivative = np.ascontiguousarray(eta).copy()
        with np.errstate(all="ignore"):
            return likelihood.evaluate(derivative, slice(0, n)), derivative

    return likelihood, evaluate, y, family._n_outputs(encoded)


@pytest.mark.parametrize("kind", FAMILIES)
def test_derivatives_match_differences(kind):
    likelihood, evaluate, y, outputs = bound(kind)
    eta, direction = np.random.default_rng(1).normal(size=(2, 40, outputs))
    loss, derivative = evaluate(eta[:, :, None] + direction[:, :, None] * 1e-5 * np.arange(-2, 3))
    close(-derivative[:, :, 2], residuals(kind, y, eta, likelihood.outcome.weights, likelihood.outcome.strata), 1e-12)
    assert (loss[3] - loss[1]) / 2e-5 == pytest.approx((derivative[:, :, 2] * direction).sum(), rel=1e-6)
    second = likelihood.exact_curvature(eta)
    hessian_times = second.times(direction) if second.times else second.diagonal.T * direction
    if second.coupling is not None:
        hessian_times -= second.coupling.T * (second.coupling.T * direction).sum(axis=1, keepdims=True)
    close(hessian_times, (derivative[:, :, 3] - derivative[:, :, 1]) / 2e-5, 1e-4 if kind in ROBUST else 1e-7)
    close(evaluate(eta[:, :, None])[0], loss[2], 1e-14)


@pytest.mark.parametrize("size", [30, 300, 5000])
@pytest.mark.parametrize("kind", FAMILIES)
def test_extreme_linear_predictors(kind, size):
    likelihood, evaluate, y, outputs = bound(kind)
    eta = size * np.random.default_rng(2).uniform(-1, 1, (40, outputs, 5))
    loss, derivative = evaluate(eta)
    assert (loss >= 0).all()
    assert not np.isnan(derivative).any()
    if size < 700 or not likelihood.family.log_link:
        assert np.isfinite(loss).all()
        assert np.isfinite(likelihood.curvature(eta[:, :, 0]).diagonal).all()
    if kind in (*SURVIVAL, "logit", "multinomial"):
        close(
            -derivative[:, :, 0],
            residuals(kind, y, eta[:, :, 0], likelihood.outcome.weights, likelihood.outcome.strata),
            1e-11,
        )


@pytest.mark.parametrize("kind", ["gaussian", "poisson", "gamma", "tweedie", "negbin", "logit", "probit", "cloglog"])
def test_the_deviance_is_zero_at_a_perfect_fit(kind):
    family, eta = as_family(FAMILIES[kind]), np.linspace(-2, 1, 7)
    np.testing.assert_allclose(family.deviance(family.mean(eta), eta), 0, atol=1e-12)


def test_the_vectorized_exp_is_accurate():
    x = np.linspace(-700, 700, 100_001)
    np.testing.assert_allclose(exp(x), np.exp(x), rtol=1e-15)
    assert exp([-800.0, -np.inf, 0]).tolist() == [0, 0, 1]
    assert np.isnan(exp([np.nan] * 5)).all()


def test_shares_with_trials_are_repeated_rows():
    X, rng = make()[0], np.random.default_rng(0)
    trials = rng.integers(1, 6, 80)
    wins = rng.binomial(trials, expit(X[:, 0] / 3))
    single = np.concatenate([np.arange(t) < w for t, w in zip(trials, wins, strict=True)])
    options = {"family": "binomial", "n_lambdas": 8, "tol": 1e-8}
    close(
        lp.fit_path(X, wins / trials, weights=trials, **options).coefs,
        lp.fit_path(X.repeat(trials, 0), single, **options).coefs,
    )


def test_labels_of_any_type():
    X, y = make("logit")
    numbers, words = (lp.fit_path(X, labels, family="binomial") for labels in (y, np.where(y, "yes", "no")))
    assert words.classes.tolist() == ["no", "yes"]
    np.testing.assert_array_equal(words.coefs, numbers.coefs)
    np.testing.assert_array_equal(words.predict(X, 0.01, "class") == "yes", numbers.predict(X, 0.01) > 0.5)


def test_two_classes_of_a_multinomial_are_a_binomial():
    X, y = make("logit")
    both, one = (lp.fit_path(X, y, family=family, lambdas=[0.02], tol=1e-8) for family in ("multinomial", "binomial"))
    close(both.predict(X, 0.02)[:, 1], one.predict(X, 0.02))
    assert both.intercepts.sum() == pytest.approx(0, abs=1e-12)


def test_exposure_is_a_log_offset_for_poisson():
    (X, y), years = make("poisson"), np.linspace(0.1, 3, 80)
    exposed, offset = (
        lp.fit_path(X, y, family="poisson", exposure=years),
        lp.fit_path(X, y, family="poisson", offset=np.log(years)),
    )
    close(exposed.predict(X, 0, exposure=years), offset.predict(X, 0, offset=np.log(years)))
    with pytest.raises(ValueError, match="exposure"):
        exposed.predict(X, 0)
    with pytest.raises(ValueError, match="without exposure"):
        offset.predict(X, 0, offset=years, exposure=years)


class Squares(lp.Family):
    def deviance(self, y, eta):
        return (y - eta) ** 2

    def gradient(self, y, eta):
        return eta - y

    def curvature(self, y, eta):
        return 1.3  # This is approximate on purpose.


def test_a_custom_family_reaches_the_built_in_answer(tmp_path):
    X, y = make()
    custom = lp.cv_path(X, y, family=Squares(), tol=1e-7, n_lambdas=20)
    close(custom.mean, lp.cv_path(X, y, n_lambdas=20).mean)
    custom.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="family=Squares"):
        lp.load(tmp_path / "model.json")
    np.testing.assert_array_equal(lp.load(tmp_path / "model.json", family=Squares()).predict(X), custom.predict(X))


@pytest.mark.parametrize("kind", ["efron", "breslow", "start-stop"])
def test_cox_deviance_is_the_partial_likelihood(kind):
    X, y = make(kind)
    path = lp.fit_path(X, y, family=FAMILIES[kind], lambdas=[9, 0.01])
    null, fitted = (cox(y, X @ coef, np.ones(80), kind != "breslow")[0] for coef in path.coefs)
    assert path.score(X, y, 9) - path.score(X, y, 0.01) == pytest.approx(2 * (fitted - null) / 80)
    assert path.intercepts == pytest.approx(-path.coefs @ X.mean(axis=0))


@pytest.mark.parametrize("shift", [0, 3000])
def test_survival_curves_are_breslows(shift):
    (X, y), strata = make("start-stop"), np.array(["a", "b"])[np.arange(80) % 2]
    options = {"strata": strata, "offset": shift * (strata == "b")}
    path = lp.fit_path(X, y, family=lp.Cox("breslow"), lambdas=[0.02], **options)
    risk, times, (start, stop, event) = np.exp(X @ path.coefs[0]), [0, 1, 2.5, 9, 36], y.T
    steps = (
        np.array([1 / risk[(strata == strata[i]) & (start < stop[i]) & (stop >= stop[i])].sum() for i in range(80)])
        * event
    )
    expected = [[np.exp(-risk[i] * steps[(strata == strata[i]) & (stop <= t)].sum()) for t in times] for i in range(80)]
    close(path.survival(X, 0.02, times=times, **options), expected, 1e-9)


@pytest.mark.parametrize("kind", ["efron", "start-stop"])
def test_the_c_index_counts_pairs(kind):
    (X, y), weights, strata = make(kind), np.linspace(1, 3, 80), np.arange(80) % 3
    X = X.round()
    path = lp.fit_path(X, y, family="cox", strata=strata, max_features=2)
    lam, (stop, event) = path.lambdas[-1], y.T[-2:]
    eta, start = path.predict(X, lam, "link"), y[:, 0] if kind == "start-stop" else -np.ones(80)
    outlives = (stop > stop[:, None]) | ((stop == stop[:, None]) & (event == 0))
    pairs = np.outer(weights * event, weights) * outlives * (start < stop[:, None]) * (strata == strata[:, None])
    expected = (pairs * (1 + np.sign(eta[:, None] - eta)) / 2).sum() / pairs.sum()
    assert path.score(X, y, lam, "c_index", weights=weights, strata=strata) == pytest.approx(expected)


@pytest.mark.parametrize("documented", [lp.Family, lp.AdaptiveLasso, *BUILT_IN.values()])
def test_the_example_in_the_docstring_runs(documented):
    example = doctest.DocTestParser().get_doctest(documented.__doc__, {}, documented.__name__, None, None)
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted
    assert not failed


def test_a_family_shows_only_what_a_user_writes():
    public = {name for name in dir(lp.Family) if not name.startswith("_")}
    assert public == {"deviance", "gradient", "curvature", "mean", "check", "name", "log_link"}
