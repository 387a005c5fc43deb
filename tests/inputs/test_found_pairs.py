"""`interactions="auto"`: which pairs are found, which never are, and what is refused."""

import re
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from exported_models import in_sqlite, predict_from_table, response
from oracle import close
from workbook_reader import apply_workbook

import lambdapath as lp

AUTO = {"interactions": "auto", "n_lambdas": 4, "lambda_min_ratio": 0.02}


def riders(n=2000, seed=0):
    """Return a table, its additive effects, and its two interactions."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.uniform(-1, 1, (n, 6)).round(2), columns=list("abcdef"))
    table["day"] = rng.choice(["work", "rest", "feast"], n)
    additive = np.sin(3 * table["a"]) / 2 + table["b"] / 2 + (table["day"] == "rest") / 2
    joint = np.sign(table["c"]) * np.sign(table["d"]) / 2 + (table["day"] == "work") * np.sign(table["a"])
    return table, additive.to_numpy(), joint.to_numpy()


def found(result):
    names = re.search(r"Interactions found: (.*)\.", repr(result))[1]
    return set() if names == "none" else set(names.split(", "))


def outcome(family, eta):
    if family == "ordinal":
        return np.digitize(np.random.default_rng(1).logistic(2 * eta), [-1, 0, 1])
    if isinstance(family, lp.FineGray):
        times = np.random.default_rng(1).exponential([np.full(len(eta), 4), np.exp(-eta), np.full(len(eta), 2)])
        return np.column_stack([times.min(axis=0), times.argmin(axis=0)])
    kinds = {"binomial": "logit", "cox": "efron", "poisson": "poisson", "gamma": "gamma", lp.Tweedie(): "poisson"}
    return response(kinds.get(family, "gaussian"), eta, 1)


@pytest.mark.parametrize("terms", [None, "steps", "smooth"])
def test_every_family_finds_the_true_pairs_and_seldom_another(terms):
    table, additive, joint = riders()
    families = ["gaussian", "poisson", "binomial", "gamma", "cox", "huber", "ordinal"]
    false_pairs = []
    for family in [*families, lp.Quantile(0.8), lp.FineGray(), lp.Tweedie()]:
        for eta, true in [(additive + joint, {"c:d", "a:day"}), (additive, set())]:
            pairs = found(lp.fit_path(table, outcome(family, eta), family=family, terms=terms, **AUTO))
            assert pairs >= true, family
            false_pairs += pairs - true
    # Each family has at most a chance of 0.01 for a first false pair, and of 0.09 for a third pair.
    assert len(false_pairs) <= 2


def test_uneven_noise_rare_events_and_correlated_curves_are_no_evidence():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6)) + rng.normal(size=(3000, 1))
    fits = [
        lp.fit_path(X, rng.normal(X[:, 0], np.exp(X[:, 1] / 2)), terms="steps", **AUTO),
        lp.fit_path(X, rng.logistic(X[:, 0] - 6) > 0, family="binomial", terms="steps", **AUTO),
        lp.fit_path(X, rng.normal(X[:, 0] ** 2), **AUTO),
        lp.fit_path(X, rng.normal(X[:, 0]), weights=rng.lognormal(0, 2, 3000), terms="smooth", **AUTO),
    ]
    assert not any(map(found, fits))


def test_found_lines_are_the_fit_with_those_pairs_named():
    table, additive, joint = riders()
    y, options = response("gaussian", additive + joint, 0), {"lambdas": [0.01], "tol": 1e-9}
    named = lp.fit_path(table, y, interactions=[("c", "d"), ("a", "day")], **options)
    close(lp.fit_path(table, y, interactions="auto", **options).predict(table), named.predict(table), 1e-6)


def test_named_pairs_are_kept_beside_those_that_are_found(tmp_path):
    table, additive, joint = riders()
    options = AUTO | {"interactions": [("d", "c"), "auto", ("e", "f")], "penalty_factor": {"e:f": 0}}
    lp.cv_path(table, response("gaussian", additive + joint, 0), terms="steps", folds=2, **options).save(tmp_path / "m")
    cv = lp.load(tmp_path / "m")
    assert "Interactions: d:c, e:f.\nInteractions found: a:day.\n" in repr(cv)
    assert cv.selected(cv.lambdas[0]).index.str.fullmatch("e.*:f.*").all()
    assert "Each found the pairs above." in repr(cv)


def test_a_weak_interaction_leaves_a_smooth_continuous():
    table, additive, joint = riders(20_000)
    path = lp.fit_path(table, response("gaussian", additive + joint / 4, 0), terms="smooth", **AUTO)
    assert found(path) == {"c:d", "a:day"}
    assert not any(">=" in name for name in path.feature_names)


def test_a_copy_of_a_variable_does_not_repeat_its_pair():
    table, _, joint = riders()
    table["z"] = 3 * table["c"] + 1
    for columns in (table.columns, table.columns[::-1]):
        pairs = found(lp.fit_path(table[columns], response("gaussian", joint, 0), terms="steps", **AUTO))
        assert {frozenset(pair.split(":")) for pair in pairs} == {frozenset("cd"), frozenset(["a", "day"])}


@pytest.mark.parametrize(
    "options",
    [
        {"terms": {"a": lp.Steps(monotone="increasing")}},
        {"lower": {"a": 0}},
        {"penalty_factor": {"day": np.inf}},
        {"penalty_factor": lambda X, y: [np.inf, 1, 1, 1, 1, 1, 1]},
        {"penalty_factor": [np.inf, 1, 0, 0, 1, 1, 1], "groups": {"e": 1, "f": 1}},
    ],
)
def test_a_variable_that_is_left_out_or_has_a_sign_is_in_no_pair(options):
    table, additive, joint = riders()
    cv = lp.cv_path(table, response("gaussian", additive + joint, 0), folds=2, **AUTO, **options)
    assert found(cv) == {"c:d"}
    assert cv.path.coefs[0, -1] == 0 < cv.path.coefs[-1, -1]


def test_each_fold_finds_its_own_pairs():
    table, additive, _ = riders()
    folds = np.arange(len(table)) % 2
    y = response("gaussian", additive + 3 * np.where(folds, table["a"] * table["b"], table["c"] * table["d"]), 0)
    cv = lp.cv_path(table, y, folds=folds, penalty_factor=lp.AdaptiveLasso(), **AUTO)
    assert [found(path) for path in (cv, *cv.fold_paths)] == [{"a:b", "c:d"}, {"a:b"}, {"c:d"}]
    assert re.search("folds, only some found these pairs: .:. in 1, .:. in 1", repr(cv))


def test_many_variables_and_many_levels():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3000))
    y = rng.normal(X[:, 2000] + X[:, 2999] + X[:, 2000] * X[:, 2999])
    assert found(lp.fit_path(X, y, **AUTO)) == found(lp.fit_path(sp.csc_array(X), y, **AUTO)) == {"x2000:x2999"}
    shop, customer, price = rng.integers(200, size=8000), rng.integers(1500, size=8000), rng.normal(size=8000)
    table = pd.DataFrame({"shop": shop, "customer": customer, "price": price, "y": rng.normal(shop % 3 * price)})
    assert found(lp.fit_path(table, "y", categorical=["shop", "customer"], **AUTO)) == {"shop:price"}


def test_a_smooth_that_enters_by_bands_is_exported_exactly(tmp_path):
    table, additive, joint = riders(4000)
    table.loc[::20, "a"] = np.nan
    y = response("gaussian", additive + 2 * joint + table["c"].eq(1) * table["d"], 0)
    lp.fit_path(table, y, terms="smooth", missing="impute", interactions="auto", lambdas=[0.005]).save(tmp_path / "m")
    path = lp.load(tmp_path / "m")
    assert found(path) == {"c:d", "a:day"}
    assert "may jump: a, c, d." in repr(path)
    assert any(re.fullmatch(r"c>=.*:d>=.*", name) for name in path.selected().index)
    predicted = path.predict(table)
    close(path.predict(table.astype(dict.fromkeys("abcdef", np.float32))), predicted, 1e-5)
    close(in_sqlite(path.to_sql(), table).iloc[:, -1], predicted, 1e-9)
    parts, counts = predict_from_table(path.effects(), table)
    assert np.abs(parts.sum(axis=1) - predicted).max() <= 1e-3 * np.ptp(parts, axis=0).sum()
    assert path.effects()["rows"].tolist() == counts
    path.to_workbook(tmp_path / "model.xlsx")
    read, allowed = apply_workbook(tmp_path / "model.xlsx", table)
    assert (np.abs(read[:, 0] - predicted) <= allowed).all()
    assert re.search(r"\[c ≥ \S+\] × \[d ≥ \S+\]", path.equation())


@pytest.mark.parametrize("X", [np.arange(9.0)[:, None], np.ones((9, 3)), np.eye(9), np.eye(2)])
def test_too_little_data_finds_nothing(X):
    assert not found(lp.fit_path(X, np.arange(len(X)), terms="steps", **AUTO))


def test_what_cannot_find_pairs_says_so():
    table, additive, _ = riders(100)
    genotypes = lp.Genotypes.from_array(np.random.default_rng(0).integers(3, size=(100, 4)))
    calls = {
        "one output": lambda: lp.fit_path(table, "day", family="multinomial", **AUTO),
        "Dask": lambda: lp.fit_path(dd.from_pandas(table, 2), "a", **AUTO),
        "genotypes": lambda: lp.fit_path(genotypes, additive, **AUTO),
        "stability": lambda: lp.stability(table, additive, interactions="auto"),
        "infer": lambda: lp.infer(table, additive, on="a", interactions="auto"),
    }
    for cause, call in calls.items():
        with pytest.raises(ValueError, match=f"{cause}.*auto|auto.*{cause}"):
            call()


def test_the_shell_finds_pairs(tmp_path):
    table, additive, joint = riders()
    table.assign(y=response("gaussian", additive + joint, 0)).to_csv(tmp_path / "rides.csv", index=False)
    command = [sys.executable, "-m", "lambdapath", "cv", "rides.csv", "--target=y", "--folds=2", "--interact=auto"]
    assert re.search(
        "Interactions found: (c:d, a:day|a:day, c:d)", subprocess.check_output(command, cwd=tmp_path, text=True)
    )
