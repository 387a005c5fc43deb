"""MCP and SCAD: stationarity, which stationary point is found, and paths that run off to infinity."""

import numpy as np
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, SHARED_NORM, assert_optimal, close, last_points, make, norm_slope, orthogonal
from scipy import integrate

import lambdapath as lp
from lambdapath.penalties import ElasticNet

PENALTIES = [lp.MCP(), lp.SCAD(), lp.MCP(12)]


def test_orthogonal_columns_are_thresholded():
    X, y = orthogonal(0.5, -1.5, 2.5, 5.0)
    close(lp.fit_path(X, y, penalty="mcp", lambdas=[1], tol=1e-8).coef(), [0, -0.75, 2.25, 5])
    close(lp.fit_path(X, y, penalty="scad", lambdas=[1], tol=1e-8).coef(), [0, -0.5, 3.05 / 1.7, 5])
    grouped = lp.fit_path(*orthogonal(1.2, 1.6, 9.0, 0.1), groups=[0, 0, 1, 1], penalty="mcp", lambdas=[1], tol=1e-8)
    close(grouped.coef(), [*np.array([1.2, 1.6]) * (1 - 2**0.5 / 2) * 1.5, 9.0, 0.1])


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(FAMILIES)))
@pytest.mark.parametrize("variant", ["plain", "groups", "limits"])
def test_every_family_is_stationary(seed, kind, variant):
    X, y = make(kind, n=150, p=12, seed=seed)
    rng = np.random.default_rng(seed)
    options = {"penalty": PENALTIES[seed % 3], "l1_ratio": 1.0 if seed % 2 else 0.8}
    if variant == "groups":
        options |= {"groups": np.arange(12) % 5, "weights": rng.uniform(0.5, 2, 150)}
    elif variant == "limits":
        options["penalty_factor"] = np.append(0, rng.uniform(0.5, 2, 11))
        options |= {} if kind in SHARED_NORM else {"lower": -0.1, "upper": 0.4}
    path = lp.fit_path(X, y, family=FAMILIES[kind], n_lambdas=13, lambda_min_ratio=0.03, **options)
    assert path.n_nonzero[-1] > 1
    if kind == "quantile":  # Its concavity is in the units of y, which the oracle does not know.
        assert path.converged.all()
    else:
        assert_optimal(last_points(path, 3), kind, X, y, **options)


def test_a_convex_objective_has_the_optimum_of_proximal_gradient():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 8))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X @ np.linspace(0, 1.4, 8) + rng.normal(size=400)
    gram, products, lam, beta = X.T @ X / 400, X.T @ y / 400, 0.2, np.zeros(8)
    assert np.linalg.eigvalsh(gram)[0] > 1 / 3
    for _ in range(2000):
        z = beta - 0.5 * (gram @ beta - products)
        beta = np.where(np.abs(z) > 3 * lam, z, np.sign(z) * np.maximum(np.abs(z) - 0.5 * lam, 0) / (1 - 0.5 / 3))
    close(lp.fit_path(X, y, penalty=lp.MCP(3), lambdas=[lam], tol=1e-9).coef(), beta, 1e-7)


@pytest.mark.parametrize("penalty", PENALTIES[:2])
@pytest.mark.parametrize("step", [0.5, 8.0])
def test_the_penalty_answers_for_its_value_and_proximal_map(penalty, step):
    one = penalty._applied_to(ElasticNet.ungrouped(np.ones(1), np.full(1, 0.1), upper=np.full(1, 4.0)), 1.0)
    grid = np.linspace(-8, 4, 12_001)
    slopes = [norm_slope(penalty, 1.0, size) for size in np.linspace(0, 8, 8001)]
    values = np.interp(
        np.abs(grid), np.linspace(0, 8, 8001), integrate.cumulative_trapezoid(slopes, dx=1e-3, initial=0)
    )
    values += 0.05 * grid**2
    assert one.value(grid[[9500]], 1.0) == pytest.approx(values[9500], abs=1e-6)
    for z in np.linspace(-7.9, 7.9, 40):
        best = one.prox(np.array([z]), 1.0, step)
        assert best[0] == pytest.approx(grid[((grid - z) ** 2 / 2 + step * values).argmin()], abs=2e-3)
        assert one.violation(best, (best - z) / step, 1.0)[0] < 1e-9


@pytest.mark.parametrize("kind", ["gaussian", "logit"])
def test_storage_screening_and_the_order_of_columns_do_not_choose_the_stationary_point(kind):
    X, y = make(kind, n=150, p=4000, density=0.05)
    options = {"family": FAMILIES[kind], "penalty": "mcp", "l1_ratio": 0.9, "lambda_min_ratio": 0.15, "n_lambdas": 50}
    dense, sparse = lp.fit_path(X, y, **options), lp.fit_path(sp.csc_array(X[:, ::-1]), y, **options)
    assert dense._fit.route.kkt_checks > 0
    assert dense.n_nonzero[-1] > 20
    close(sparse.coefs[:, ::-1], dense.coefs, 5e-3)
    assert_optimal(last_points(dense), kind, X, y, penalty=lp.MCP(), l1_ratio=0.9)


def test_one_lambda_is_reached_along_the_path():
    X, y = make(n=60, p=40)
    path = lp.fit_path(X, y, penalty="mcp", tol=1e-8)
    for lam in [path.lambdas[40] * 0.97, path.lambdas[55] * 0.95]:
        close(lp.fit_path(X, y, penalty="mcp", tol=1e-8, lambdas=[lam]).coef(), path.coef(lam))
    cold = lp.fit_path(X, y, penalty="mcp", tol=1e-8, lambdas=path.lambdas[[30, 50]], warm_start=False)
    close(cold.coefs, path.coefs[[30, 50]])
    close(lp.fit_path(X, y, penalty="mcp").coef(0), np.linalg.lstsq(X - X.mean(axis=0), y)[0])


def test_duplicate_columns_do_not_both_enter():
    X, y = make()
    path = lp.fit_path(np.column_stack([X, X[:, 0]]), y, penalty="scad")
    assert not path.coefs[:, -1].any()
    close(path.coefs[:, :-1], lp.fit_path(X, y, penalty="scad").coefs, 1e-3)


@pytest.mark.parametrize("family", ["gaussian", "huber", lp.Quantile(0.3)])
def test_the_units_of_y_do_not_matter(family):
    X, y = make(n=200)
    plain, scaled = (lp.fit_path(X, k * y, family=family, penalty="mcp", n_lambdas=30, tol=1e-7) for k in (1, 1e4))
    close(scaled.coefs / 1e4, plain.coefs, 1e-4)


@pytest.mark.parametrize("tol", [1e-2, 1e-4, 1e-9])
@pytest.mark.parametrize("kind", ["logit", "probit", "poisson", "efron", "multinomial"])
def test_a_path_ends_where_a_level_without_events_runs_off(kind, tol):
    X, y = make(kind, n=300)
    quiet = np.flatnonzero((y[:, 1] if y.ndim == 2 else y) == 0)[:8]
    X[:, -1] = np.isin(np.arange(300), quiet)
    options = {"family": FAMILIES[kind], "penalty": "mcp", "tol": tol}
    path = lp.fit_path(X, y, **options)
    assert "no finite fit" in path.stop_reason
    assert path.converged.all()
    assert np.abs(path.coefs[..., -1]).max() < 5
    with pytest.raises(lp.NoOptimumError, match="runs off to infinity"):
        path.coef(path.lambdas[-1] * 0.8)
    with pytest.raises(lp.NoOptimumError, match="l1_ratio"):
        lp.fit_path(X, y, lambdas=[1e-4], **options)
    assert len(lp.fit_path(X, y, l1_ratio=0.9, n_lambdas=20, **options).lambdas) == 20
    assert len(lp.fit_path(X[:, :-1], y, n_lambdas=20, **options).lambdas) == 20


@pytest.mark.parametrize("stop_early", [False, True])
def test_a_search_ends_where_its_first_fold_separates(stop_early):
    X, y = make("logit", n=100, p=300)
    folds = np.arange(100) % 4
    cv = lp.cv_path(X, y, family="binomial", penalty="mcp", folds=folds, stop_early=stop_early)
    grid = np.append(cv.lambdas[0], cv.path.lambda_max * 0.01 ** (np.arange(100) / 99))
    alone = [
        lp.fit_path(X[folds != k], y[folds != k], family="binomial", penalty="mcp", lambdas=grid) for k in range(4)
    ]
    shortest = min(len(path.lambdas) for path in alone)
    assert len(cv.lambdas) <= shortest if stop_early else len(cv.lambdas) == shortest
    assert stop_early or cv.stop_reason.startswith("in a fold, the next λ has no finite fit")
    assert np.isfinite(cv.mean).all()
    for fold, path in zip(cv.fold_paths, alone, strict=True):
        close(fold.coefs, path.coefs[: len(cv.lambdas)], 5e-3)


def test_a_search_scores_the_truly_empty_model():
    X, y = make("logit", n=60, p=200)
    folds = np.arange(60) % 5
    cv = lp.cv_path(X, y, family="binomial", penalty="mcp", folds=folds)
    assert any(path.n_nonzero[1] for path in cv.fold_paths)
    close(cv.mean[0], lp.cv_path(X, y, family="binomial", lambdas=[100], folds=folds).mean[0])
    assert "no finite fit" in str(cv)


def test_a_result_keeps_its_penalty_and_never_claims_an_optimum(tmp_path):
    cv = lp.cv_path(*make(), penalty=lp.SCAD(5), folds=3)
    cv.save(tmp_path / "model.json")
    loaded = lp.load(tmp_path / "model.json")
    assert loaded.penalty == lp.SCAD(5)
    for text in (str(loaded), str(loaded.path), str(loaded.explain())):
        assert "SCAD (gamma=5)" in text
        assert "stationary point" in text
        assert "optim" not in text
    assert not cv.events().attrs["exact"]
    close(cv.df, cv.path.n_nonzero + 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "mcp=1"}, "penalty is mcp, whose gamma must be finite and above 1"),
        ({"penalty": "scad=2"}, "gamma must be finite and above 2"),
        ({"penalty": "mcp=nan"}, "gamma must be finite"),
        ({"penalty": "mcp=big"}, "only a number"),
        ({"penalty": "l2"}, "l1_ratio"),
        ({"penalty": "bridge"}, "penalty must be one of"),
        ({"penalty": "mcp", "l1_ratio": 0}, "l1_ratio must be above 0"),
        ({"penalty": "mcp", "init": np.zeros(6)}, "Leave out init"),
        ({"penalty": "mcp", "solver": "coordinate_descent"}, "Leave out solver"),
        ({"penalty": "sparse_group"}, "needs groups"),
        ({"penalty": "sparse_group=1.5"}, "share must be from 0 to 1"),
    ],
)
def test_bad_penalties_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        lp.fit_path(*make(), **options)
