"""Each kind of term, compared with CVXPY on explicit columns, and combined with the other options."""

import pickle
import tracemalloc
from itertools import combinations

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from oracle import FAMILIES, SHARED_NORM, assert_optimal, close, make
from scipy.interpolate import BSpline

import lambdapath as lp

GRADES = ["poor", "fair", "good", "best"]
KNOTS = [25, 40, 55, 70]


def drivers(n=400, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.uniform(18, 80, n),
            "power": rng.uniform(0, 6, n),
            "sex": rng.choice(["f", "m"], n),
            "area": rng.choice(list("ABC"), n),
            "grade": pd.Categorical(rng.choice(GRADES, n), GRADES, ordered=True),
        }
    )
    eta = 0.8 * (table["age"] < 25) + 0.6 * np.sin(table["power"]) + 0.4 * (table["grade"] >= "good")
    return table, (eta + 0.4 * (table["sex"] == "m") * (table["age"] >= 55)).to_numpy()


def simulate_y(eta, family):
    rng = np.random.default_rng(1)
    return {"gaussian": rng.normal(eta, 0.5), "poisson": rng.poisson(np.exp(eta)), "binomial": rng.logistic(eta) > 0.3}[
        family
    ] * 1.0


def cvxpy_linear_predictor(family, y, eta, penalty, limits=()):
    loss = {
        "gaussian": cp.square(y - eta) / 2,
        "binomial": cp.logistic(eta) - cp.multiply(y, eta),
        "poisson": cp.exp(eta) - cp.multiply(y, eta),
    }[family]
    cp.Problem(cp.Minimize(cp.mean(loss) + penalty), list(limits)).solve("CLARABEL")
    return eta.value


def step_columns(values, knots):
    return 1.0 * (np.asarray(values)[:, None] >= np.array(knots))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize("monotone", [None, "increasing", "decreasing"])
def test_steps_are_the_fused_lasso_on_bands(family, monotone):
    table, eta = drivers()
    y, ages, grades = simulate_y(eta, family), cp.Variable(5), cp.Variable(4)
    jumps = cp.hstack([cp.diff(ages), cp.diff(grades)])
    fitted = ages[np.searchsorted(KNOTS, table["age"], "right")] + grades[table["grade"].cat.codes.to_numpy()]
    limits = {None: [], "increasing": [jumps >= 0], "decreasing": [jumps <= 0]}[monotone]
    terms = {"age": lp.Steps(KNOTS, monotone), "grade": lp.Steps(monotone=monotone)}
    path = lp.fit_path(table[["age", "grade"]], y, family=family, terms=terms, lambdas=[0.01], tol=1e-8)
    assert path.feature_names == [*(f"age>={t}" for t in KNOTS), *(f"grade>={grade}" for grade in GRADES[1:])]
    close(
        path.predict(table, 0.01, "link"),
        cvxpy_linear_predictor(family, y, fitted, 0.01 * cp.norm1(jumps) / 2, limits),
        1e-3,
    )


def b_splines(x, inner):
    knots = np.concatenate([[x.min()] * 4, inner, [x.max()] * 4])
    return BSpline.design_matrix(x, knots, 3).toarray(), np.convolve(knots[1:-1], np.ones(3) / 3, "valid")


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_smooth_is_penalized_for_its_slope_and_its_roughness(family):
    table, eta = drivers()
    x, y, inner = table["power"].to_numpy(), simulate_y(eta, family), [1, 2.5, 3, 5]
    B, centres = b_splines(x, inner)[0], b_splines(np.arange(6.0), [1, 2, 3, 4])[1]
    # Roughness: how far each coefficient's neighbours bend away from a line, as if the knots were evenly spaced.
    D = (
        np.diff(np.diff(np.eye(8), axis=0) / np.diff(centres)[:, None], axis=0)
        * (centres[2:] - centres[:-2])[:, None]
        / 2
    )

    def scaled_residuals(values, Z):
        line = np.column_stack([np.ones(len(x)), values])
        Z = Z - line @ np.linalg.lstsq(line, Z)[0]
        return Z / np.linalg.norm(Z / np.sqrt(len(x)), 2)

    even, line = B @ centres, np.column_stack([np.ones(len(x)), x])
    Z = scaled_residuals(x, np.column_stack([scaled_residuals(even, B @ np.linalg.pinv(D)), even / even.std()]))
    straight, curved = cp.Variable(2), cp.Variable(7)
    penalty = 0.002 * (x.std() * cp.abs(straight[1]) + 1.5 * cp.norm(curved))
    path = lp.fit_path(table[["power"]], y, family=family, terms={"power": lp.Smooth(inner)}, lambdas=[0.002], tol=1e-8)
    assert path.feature_names == ["power", *(f"power~{k}" for k in range(1, 7))]
    assert path.coefs.all()
    close(
        path.predict(table, 0.002, "link"),
        cvxpy_linear_predictor(family, y, line @ straight + Z @ curved, penalty),
        1e-3,
    )


def test_a_monotone_smooth_is_a_lasso_on_rising_splines():
    x = drivers()[0]["power"].to_numpy()
    y = simulate_y(np.tanh(2 * x - 5), "gaussian")
    weights, slope = cp.Variable(7), cp.Variable()
    penalty = 0.005 * (x.std() * slope + cp.sum(cp.diff(weights)) / 2)
    expected = cvxpy_linear_predictor(
        "gaussian", y, b_splines(x, [2, 3, 4])[0] @ weights + slope * x, penalty, [cp.diff(weights) >= 0, slope >= 0]
    )
    path = lp.fit_path(x[:, None], y, terms={0: lp.Smooth([2, 3, 4], "increasing")}, lambdas=[0.005], tol=1e-8)
    close(path.predict(x[:, None], 0.005), expected, 1e-3)


def test_a_smooth_is_zero_straight_or_curved():
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (3000, 3))
    cv = lp.cv_path(X, rng.normal(X[:, 1] + np.cos(2 * X[:, 2])), terms="smooth", at="1se")
    assert [np.count_nonzero(part) for part in np.split(cv.coef(), 3)][:2] == [0, 1]
    assert np.split(cv.coef(), 3)[2][1:].all()


@pytest.mark.parametrize("standardize", [True, "numbers", False])
@pytest.mark.parametrize("n", [300, 4000], ids=["dense", "stored"])
def test_interactions_are_centred_products_penalized_more_than_their_margins(standardize, n):
    table, eta = drivers(n)
    margins = {
        "age": step_columns(table["age"], KNOTS),
        "power": table[["power"]].to_numpy(),
        "sex": 1.0 * (table[["sex"]] == "m").to_numpy(),
        "area": 1.0 * (table[["area"]].to_numpy() == np.array(list("ABC"))),
        "grade": step_columns(table["grade"].cat.codes, [1, 2, 3]),
    }

    def scales(name):
        halved = name != "power" and (standardize == "numbers" or name in ("age", "grade"))
        return np.where(not standardize, 1.0, np.where(halved, 0.5, margins[name].std(axis=0)))

    def product(u, v, u_scale, v_scale):
        u, v = u - u.mean(), v - v.mean()
        parents = np.column_stack([np.ones(n), u, v])
        fit = np.linalg.lstsq(parents, u * v)[0]
        size = max(u_scale * v_scale, np.std(u * v - parents @ fit)) if standardize else 1
        return u * v / (abs(fit[1]) * u_scale + abs(fit[2]) * v_scale + 2.5 * size)

    products = [
        product(u, v, u_scale, v_scale)
        for first, second in combinations(margins, 2)
        for u, u_scale in zip(margins[first].T, scales(first), strict=True)
        for v, v_scale in zip(margins[second].T, scales(second), strict=True)
    ]
    X = np.column_stack([*(columns / scales(name) for name, columns in margins.items()), *products])
    y, terms = simulate_y(eta, "poisson"), {"age": lp.Steps(KNOTS), "grade": lp.Steps()}
    options = {"family": "poisson", "l1_ratio": 0.8, "lambdas": [0.004], "tol": 1e-8}
    path = lp.fit_path(table, y, terms=terms, interactions="all", standardize=standardize, **options)
    assert {"age>=25:sex=m", "power:area=B", "age>=70:grade>=best"} <= set(path.feature_names)
    b, b0 = cp.Variable(X.shape[1]), cp.Variable()
    assert any(":" in name for name in np.array(path.feature_names)[path.coef() != 0])
    penalty = 0.004 * (0.8 * cp.norm1(b) + 0.1 * cp.sum_squares(b))
    if n == 300:
        expected = cvxpy_linear_predictor("poisson", y, X @ b + b0, penalty)
    else:
        expected = lp.fit_path(X, y, standardize=False, **options).predict(X, kind="link")
    close(path.predict(table, kind="link"), expected, 1e-3)


@pytest.mark.parametrize("store", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kind", FAMILIES)
def test_steps_with_every_family(kind, store):
    (X, y), rng = make(kind, 500, 4), np.random.default_rng(0)
    knots = np.quantile(X[:, 0], np.arange(1, 40) / 40)
    options = {"weights": rng.uniform(0.5, 2, 500), "l1_ratio": 0.7, "standardize": False}
    if kind not in (*SHARED_NORM, "multinomial"):
        options["offset"] = 0.3 * rng.normal(size=500)
    path = lp.fit_path(
        store(X), y, family=FAMILIES[kind], terms={0: lp.Steps(knots)}, n_lambdas=5, lambda_min_ratio=0.01, **options
    )
    assert_optimal(path, kind, np.hstack([step_columns(X[:, 0], knots), X[:, 1:]]), y, **options)


@pytest.mark.parametrize("kind", ["gaussian", "responses", "logit", "multinomial", "tweedie", "efron"])
def test_terms_with_folds_missing_values_and_refits_survive_saving(kind, tmp_path):
    table, y = drivers(300)[0], make(kind, 300)[1]
    table.loc[::7, ["age", "power", "grade", "area"]] = None
    terms = {"age": lp.Steps(4), "power": lp.Smooth(2), "grade": lp.Steps()}
    cv = lp.cv_path(
        table, y, family=FAMILIES[kind], terms=terms, interactions=[("power", "grade"), ("age", "sex")],
        missing="indicate", relax=kind == "gaussian", folds=3, n_lambdas=6, lambda_min_ratio=0.05,
    )  # fmt: skip
    assert {"age=(missing)", "power=(missing)", "grade=(missing)", "area=(missing)"} <= set(cv.feature_names)
    cv.save(tmp_path / "model.json")
    at, new = cv.lambdas[-1], table.assign(power=table["power"] * 3 - 5)
    for copy in (lp.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(cv))):
        np.testing.assert_array_equal(copy.predict(new, at), cv.predict(new, at))
        close([copy.predict(row, at)[0] for row in new[:15].to_dict("records")], cv.predict(new[:15], at), 1e-10)


def test_knots_are_training_values_at_weighted_quantiles_that_crowd_the_tails():
    x = np.random.default_rng(0).lognormal(size=(200, 1))
    times = np.where(x[:, 0] > 1, 3, 1)
    weighted = lp.fit_path(x, x[:, 0], weights=times, terms={0: lp.Steps(4)}, n_lambdas=2)
    repeated = lp.fit_path(x.repeat(times, axis=0), x.repeat(times), terms={0: lp.Steps(4)}, n_lambdas=2)
    assert weighted.feature_names == repeated.feature_names
    knots = [float(name.partition(">=")[2]) for name in weighted.feature_names]
    close(times @ step_columns(x[:, 0], knots) / times.sum(), np.cos(np.arange(1, 5) * np.pi / 10) ** 2, 0.01)
    assert np.isin(knots, x).all()


@pytest.mark.parametrize(("values", "steps", "curved"), [([5], 1, 0), ([1, 4], 1, 0), ([1, 4, 9], 2, 1)])
def test_few_distinct_values_give_fewer_knots_or_a_line(values, steps, curved):
    x = np.tile(values, 12)[:, None] * 1.0
    for term, width in ((lp.Steps(), steps), (lp.Smooth(), 1 + curved)):
        path = lp.fit_path(x, x[:, 0] ** 2, terms={0: term}, lambdas=[1e-7])
        assert len(path.feature_names) == width
        close(path.predict(x, 1e-7), x[:, 0] ** 2, 1e-4)


def test_only_the_first_of_knots_with_no_row_between_them_enters():
    x = np.array([[0.0], [10]] * 10)
    path = lp.fit_path(x, x[:, 0], terms={0: lp.Steps([-5, 3, 7, 20])}, l1_ratio=0.5, lambdas=[0.1])
    assert (path.coefs[0] != 0).tolist() == [False, True, False, False]


def test_a_variables_name_covers_its_whole_term():
    table, eta = drivers()
    terms, factors = {"age": lp.Steps(3), "power": lp.Smooth(3)}, {"age": 0, "power": np.inf, "sex:area": np.inf}
    cv = lp.cv_path(
        table, simulate_y(eta, "gaussian"), terms=terms, interactions=[("sex", "area")], penalty_factor=factors
    )
    for path in (cv.path, *cv.fold_paths):
        names = np.array(path.feature_names)
        assert all(name.startswith("age") for name in names[cv.path.coefs[0] != 0])
        assert path.coefs[0, :3].all()
        assert not any("power" in name or ":" in name for name in names[path.coefs.any(axis=0)])


def test_the_step_columns_are_never_formed():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40_000, 3))
    y = rng.poisson(np.exp(X[:, 0] > 0))
    tracemalloc.start()
    path = lp.fit_path(X, y, family="poisson", terms={k: lp.Steps(100) for k in range(3)}, n_lambdas=8, n_threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(path.feature_names) == 300
    assert peak < 40_000 * 300 * 8 / 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"terms": {"area": lp.Steps()}}, "'area'.*no order"),
        ({"terms": {"grade": lp.Smooth()}}, "'grade'.*factor"),
        ({"terms": {"grade": lp.Steps([1, 2])}}, "'grade'.*list of knots"),
        ({"terms": {"agee": lp.Steps()}}, "'agee'.*Did you mean 'age'"),
        ({"terms": {"age": lp.Steps([20, np.nan])}}, "'age'.*finite"),
        ({"terms": {"age": "bands"}}, "'age' must be 'steps', 'smooth', 'line'"),
        ({"terms": "curves"}, "'steps', 'smooth'"),
        ({"terms": {"age": lp.Steps(monotone="increasing")}, "groups": {"age": 1}}, "'age' is monotone.*group"),
        ({"terms": {"age": lp.Steps(1)}, "interactions": ["age", "sex"]}, "list of pairs"),
        ({"terms": {"age": lp.Steps(3, "increasing")}, "interactions": [("sex", "age")]}, "'age'.*monotone"),
        ({"terms": {"age": lp.Steps(3, "increasing")}, "y": np.arange(400) % 3, "family": "multinomial"}, "monotone"),
        ({"X": np.arange(900.0)[:, None], "y": np.ones(900), "terms": {0: lp.Smooth(10**6)}}, "899 knots.*most 500"),
        ({"interactions": [("age", "age")]}, "'age' with itself"),
        ({"interactions": [("age", "height")]}, "'height'"),
        ({"terms": {"age": lp.Steps(3)}, "penalty_factor": [1, 2, 3, *[1] * 9]}, "within the term of 'age'"),
        ({"X": np.zeros((400, 40_000), np.int8), "interactions": "all"}, r"799,980,000 interactions.*[\d,.]+ GB"),
    ],
)
def test_a_term_that_cannot_apply_is_named(options, message):
    table, eta = drivers()
    with pytest.raises((ValueError, TypeError), match=message):
        lp.cv_path(**{"X": table, "y": eta} | options)


@pytest.mark.parametrize("n_values", [3, 5, 9])
def test_a_smooth_of_few_values_has_a_single_refit(n_values):
    x = np.arange(90.0) % n_values
    y = np.random.default_rng(0).normal(np.sin(x), 0.1)
    path = lp.fit_path(x[:, None], y, terms="smooth", lambdas=[1e-4], relax=True)
    assert len(path.feature_names) == n_values - 1
    close(path.predict(x[:, None], 1e-4, gamma=0), pd.Series(y).groupby(x).transform("mean"))
