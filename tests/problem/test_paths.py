"""Closed forms, invariances, the grid, and the edges of the problem."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, assert_optimal, close, make, orthogonal

import lambdapath as lp


@pytest.mark.parametrize("l1_ratio", [0, 0.3, 1])
@pytest.mark.parametrize("lam", [0, 0.25, 0.7, 1.5, 40])
def test_orthogonal_columns_are_soft_thresholded(l1_ratio, lam):
    z = np.array([1.5, -0.7, 0.2])
    expected = np.sign(z) * np.maximum(np.abs(z) - lam * l1_ratio, 0) / (1 + lam * (1 - l1_ratio))
    for lambdas in (None, [lam]):
        path = lp.fit_path(*orthogonal(*z), l1_ratio=l1_ratio, lambdas=lambdas, scale_y=False)
        np.testing.assert_allclose(path.coef(lam), expected, atol=1e-9)
        np.testing.assert_array_equal(path.coef(lam) == 0, expected == 0)
        assert path.intercept(lam) == pytest.approx(5)


@pytest.mark.parametrize(
    "store",
    [
        np.asfortranarray, np.ndarray.tolist, sp.coo_matrix, sp.csr_array, sp.lil_array,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2], lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
        *(lambda X, t=t: X.astype(t) for t in ["f2", "f4", ">f8", "i1", "u1", "i2", "u2", "i4", "i8", object]),
    ],
)  # fmt: skip
@pytest.mark.parametrize("kind", ["gaussian", "logit"])
def test_storage_never_changes_the_answer(kind, store):
    X, y = make(kind, 700, 41)
    X = np.abs(X).round()
    options = {"family": FAMILIES[kind], "n_lambdas": 9, "tol": 1e-8}
    plain, stored = lp.fit_path(X, y, **options), lp.fit_path(store(X), y, **options)
    close(stored.coefs, plain.coefs, 1e-6)
    close(stored.predict(store(X), 0.01), plain.predict(X, 0.01), 1e-6)


def test_the_callers_data_are_never_written(tmp_path):
    X, y = make("poisson")
    np.save(tmp_path / "X.npy", X)
    y.flags.writeable = False
    close(
        lp.cv_path(np.load(tmp_path / "X.npy", mmap_mode="r"), y, family="poisson").mean,
        lp.cv_path(X, y, family="poisson").mean,
        1e-12,
    )
    repeated = sp.csr_array(([1.0, 2, 3, 1], [1, 0, 1, 0], [0, 3, 4, 4]), shape=(3, 2))
    close(lp.fit_path(repeated, [1, 2, 4]).coefs, lp.fit_path(repeated.toarray(), [1, 2, 4]).coefs)
    assert repeated.indices.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("kind", [kind for kind in FAMILIES if kind not in ("efron", "start-stop")])
def test_whole_weights_repeat_rows(kind):
    (X, y), times = make(kind), np.arange(80) % 4
    options = {"family": FAMILIES[kind], "l1_ratio": 0.6, "n_lambdas": 8, "tol": 1e-8}
    weighted, repeated = (
        lp.fit_path(X, y, weights=times, **options),
        lp.fit_path(X.repeat(times, 0), y.repeat(times, 0), **options),
    )
    close(weighted.coefs, repeated.coefs)
    close(weighted.deviance_explained, repeated.deviance_explained)


@pytest.mark.parametrize("store", [np.asarray, sp.csc_array])
@pytest.mark.parametrize(("kind", "p"), [("gaussian", 6), ("gaussian", 150), ("logit", 6), ("efron", 6)])
def test_columns_in_any_units(kind, p, store):
    X, y = make(kind, p=p)
    scale, shift = np.resize([1e-30, 1e90, 1, 1], p), np.resize([0, 0, 1e8, -300], p)
    moved = lp.fit_path(
        store(np.column_stack([X * scale + shift, np.full(80, 0.7)])), y, family=FAMILIES[kind], tol=1e-6
    )
    close(moved.coefs[:, :-1] * scale, lp.fit_path(X, y, family=FAMILIES[kind], tol=1e-6).coefs, 1e-4)
    assert not moved.coefs[:, -1].any()


@pytest.mark.parametrize("p", [6, 150])
def test_a_large_mean_of_y_costs_nothing(p):
    X, y = make(p=p)
    close(lp.fit_path(X, y + 1e9).coefs, lp.fit_path(X, y).coefs, 1e-4)


@pytest.mark.parametrize("unit", [1e-10, 1, 1e7])
@pytest.mark.parametrize("l1_ratio", [0, 0.2, 1])
@pytest.mark.parametrize("kind", ["gaussian", "poisson"])
def test_the_grid_spans_null_to_unpenalized_in_any_units(kind, l1_ratio, unit):
    X, y = make(kind)
    path = lp.fit_path(X, unit * y, family=kind, l1_ratio=l1_ratio)
    assert path.deviance_explained[0] < 0.01
    assert path.deviance_explained[-1] == pytest.approx(
        lp.fit_path(X, y, family=kind, lambdas=[0]).deviance_explained[0], abs=1e-3
    )


def test_scale_y_divides_the_ridge_term():
    X, y = make()
    ridge = 0.5 / y.std()
    close(
        lp.fit_path(X, y, l1_ratio=0.5).coef(0.2),
        lp.fit_path(X, y, l1_ratio=0.5 / (0.5 + ridge), scale_y=False).coef(0.2 * (0.5 + ridge)),
    )
    assert "scale_y=True" in repr(lp.fit_path(X, 1e4 * y, l1_ratio=0.5, scale_y=False))
    assert "scale_y" not in repr(lp.fit_path(X, 1e4 * y))


def test_grids_and_stops():
    X, y = make(n=30, p=100)
    assert lp.fit_path(X, y, lambdas=[0.1, 0.5, 0.1, 0.3]).lambdas.tolist() == [0.5, 0.3, 0.1]
    assert lp.fit_path(X, y, lambda_min_ratio=0.5, n_lambdas=3).lambdas / lp.fit_path(X, y).lambda_max == pytest.approx(
        [1, 0.5**0.5, 0.5]
    )
    saturated, limited = lp.fit_path(X, y, lambda_min_ratio=1e-5), lp.fit_path(X, y, max_features=7)
    assert saturated.deviance_explained[-2] < 0.999 <= saturated.deviance_explained[-1]
    assert "99.9%" in saturated.stop_reason
    assert limited.n_nonzero.max() <= 7 < lp.fit_path(X, y).n_nonzero[len(limited.lambdas)]
    assert "max_features" in limited.stop_reason
    assert len(lp.fit_path(X[:, :2], X[:, :2] @ [50, 1]).lambdas) == 100


@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_nothing_can_enter(family):
    X, y = make("gamma")
    for path in (lp.fit_path(X, np.full(80, 0.3), family=family), lp.fit_path(np.ones((80, 2)), y, family=family)):
        assert (path.lambdas.tolist(), path.kkt.tolist(), path.deviance_explained.tolist()) == ([0], [0], [0])
        assert not path.coef(1.0).any()
    assert lp.cv_path(X, np.full(80, 0.3), family=family).predict(X) == pytest.approx(0.3)


def test_tiny_problems():
    assert lp.fit_path([[0], [2]], [1, 5]).coef(0) == pytest.approx([2])
    assert lp.fit_path([[3, 4]], [7]).intercept(0) == 7
    assert lp.fit_path([[2], [2]], [1, 5], intercept=False).coef(0) == pytest.approx([1.5])


@pytest.mark.parametrize(
    ("kind", "n", "p", "density"), [("gaussian", 80, 6, 1), ("logit", 40, 300, 1), ("logit", 2000, 1500, 0.003)]
)
def test_of_identical_columns_the_first_takes_all(kind, n, p, density):
    X, y = make(kind, n, p, density=density)
    path = lp.fit_path(
        sp.csc_array(np.hstack([X, -3 * X])), y, family=FAMILIES[kind], n_lambdas=30, lambda_min_ratio=0.02
    )
    assert path.coefs[:, :p].any()
    assert not path.coefs[:, p:].any()


def test_a_lasso_never_has_more_nonzeros_than_the_rank():
    rng = np.random.default_rng(0)
    X = (rng.random((25, 400)) < 0.1) * 1.0
    y = rng.normal(size=25)
    path = lp.fit_path(X, y, lambdas=np.geomspace(1, 1e-4, 40))
    assert_optimal(path, "gaussian", X, y)
    assert path.n_nonzero.max() == 24
    assert np.count_nonzero(path.coef(0)) <= 24


@pytest.mark.parametrize("kind", ["logit", "probit", "multinomial"])
def test_separable_classes(kind):
    X = make()[0]
    y = np.digitize(X[:, 0], np.quantile(X[:, 0], [0.5] if kind != "multinomial" else [0.3, 0.7]))
    path = lp.fit_path(X, y, family=FAMILIES[kind])
    assert_optimal(path, kind, X, y)
    with pytest.warns(lp.ConvergenceWarning, match="no finite optimum"):
        assert lp.fit_path(X, y, family=FAMILIES[kind], lambdas=[0.1, 0]).converged.tolist() == [True, False]
    with pytest.raises(lp.NoOptimumError, match="unpenalized"):
        lp.fit_path(X, y, family=FAMILIES[kind], penalty_factor=[0, 1, 1, 1, 1, 1])


@pytest.mark.parametrize("kind", ["gaussian", "logit", "multinomial", "efron"])
def test_off_the_grid_is_solved_exactly(kind):
    X, y = make(kind)
    options = {"family": FAMILIES[kind], "l1_ratio": 0.9, "tol": 1e-8}
    path = lp.fit_path(X, y, lambdas=[0.1, 0.05], **options)
    for lam in (5.0, 0.11, 0.07, 1e-3):
        np.testing.assert_allclose(path.coef(lam), lp.fit_path(X, y, lambdas=[lam], **options).coefs[0], atol=1e-6)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_off_the_grid_needs_the_unchanged_data(family):
    X, y = make("poisson")
    path = lp.fit_path(X, y, family=family, lambdas=[0.2, 0.1, 0.05])
    copy = pickle.loads(pickle.dumps(path))
    np.testing.assert_array_equal(copy.coef(0.1), path.coef(0.1))
    with pytest.raises(ValueError, match=r"0\.05 and 0\.1"):
        copy.coef(0.07)
    X[[3, 4], 2] = X[[4, 3], 2]
    with pytest.raises(lp.DataChangedError):
        path.coef(0.07)
    np.testing.assert_array_equal(path.coef(0.1), copy.coef(0.1))


def test_results_cannot_be_changed_by_accident():
    path = lp.fit_path(*make())
    with pytest.raises(ValueError, match="read-only"):
        path.lambdas[0] = 1
    path.coef(path.lambdas[-1])[:] = 0
    assert path.coefs[-1].all()


def test_relaxed_fits_blend_with_the_unpenalized_refit():
    X, y = make("logit", p=10)
    path = lp.fit_path(X, y, family="binomial", relax=True, n_lambdas=12, upper=0.4)
    for lam in (path.lambdas[2], 0.07):
        active = path.coef(lam) != 0
        refit = lp.fit_path(X[:, active], y, family="binomial", lambdas=[0], upper=0.4)
        close(path.coef(lam, gamma=0)[active], refit.coef(0))
        assert not path.coef(lam, gamma=0)[~active].any()
        close(path.intercept(lam, gamma=0.25), 0.25 * path.intercept(lam) + 0.75 * refit.intercept(0))
    with pytest.raises(ValueError, match="relax=True"):
        lp.fit_path(X, y).coef(0.1, gamma=0.5)


@pytest.mark.parametrize(("kind", "groups"), [("responses", None), ("grouped", None), ("logit", np.arange(12) // 2)])
def test_of_identical_groups_the_first_takes_all(kind, groups):
    X, y = make(kind)
    path = lp.fit_path(np.hstack([X, -X]), y, family=FAMILIES[kind], groups=groups, n_lambdas=20)
    assert_optimal(path, kind, np.hstack([X, -X]), y, groups=groups)
    assert not path.coefs[..., 6:].any()
    assert set(path.events()["feature"]) == set(path.feature_names[:6])


def test_a_strong_unpenalized_column_does_not_end_the_path():
    X, y = make(n=40, p=200)
    path = lp.fit_path(X, y + 500 * X[:, 9], penalty_factor=np.arange(200) != 9, lambda_min_ratio=1e-5)
    left = 1 - path.deviance_explained
    assert left[0] < 1e-3
    assert left[-1] <= 1e-3 * left[0] < left[-2]


def test_the_mean_row_has_a_relative_hazard_of_one():
    X, y = make("efron")
    X, weights = X + 2000, np.arange(80) % 3 + 1.0
    path = lp.fit_path(X, y, family="cox", weights=weights)
    close(path.intercepts, -path.coefs @ np.average(X, axis=0, weights=weights), 1e-12)
    plain = lp.fit_path(X, y, family="cox", weights=weights, intercept=False)
    assert not plain.intercepts.any()
    close(path.survival(X, path.lambdas[30], times=[2, 9]), plain.survival(X, path.lambdas[30], times=[2, 9]))
