"""The SQL gives the model's predictions, on SQLite and on DuckDB."""

import sqlite3

import duckdb
import numpy as np
import pandas as pd
import pytest
from handed_over import AT, in_duckdb, in_sqlite, model
from oracle import make

import lambdapath as lp

pytestmark = pytest.mark.parametrize("run", [in_sqlite, in_duckdb])


def same(found, expected):
    np.testing.assert_allclose(np.asarray(found, float), expected, rtol=1e-11, atol=1e-12)


@pytest.mark.parametrize(
    "case",
    [
        ("gaussian", "error", "all"),
        ("poisson", "impute", "all"),
        ("logit", "indicate", None),
        *((kind, "error", None) for kind in ("probit", "cloglog", "gamma", "tweedie", "negbin", "efron")),
    ],
    ids=str,
)
def test_every_family_and_term(run, case):
    path, training, new = model(*case)
    for rows in (training, new):
        found = run(path.to_sql(AT), rows)
        assert list(found) == ["prediction"]
        same(found["prediction"], path.predict(rows, AT))


def test_several_outputs_and_kept_columns(run):
    path, _, new = model("multinomial", "impute", (("owner", 'bo"nus'),))
    new = new.assign(**{"the id": np.arange(200)})
    new.loc[0, "year; --"] = 1e7  # where e^η overflows
    found = run(path.to_sql(AT, keep="the id"), new)
    assert list(found) == ["the id", "prediction", "prediction_a", "prediction_c", "prediction_it's b"]
    assert found["the id"].tolist() == list(range(200))
    assert found["prediction"].tolist() == path.predict(new, AT, "class").tolist()
    same(found.iloc[:, 2:], path.predict(new, AT))
    assert run(path.to_sql(AT), new.assign(town="new")).isna().all(axis=None)
    same(run(path.to_sql(AT, kind="link"), new), path.predict(new, AT, "link"))
    path, _, new = model("responses")
    same(run(path.to_sql(AT), new), path.predict(new, AT))


@pytest.mark.parametrize("interactions", [None, "all"])
def test_an_unseen_level_or_an_unfilled_gap_gives_null(run, interactions):
    path, training, new = model("gaussian", "drop", interactions)
    same(run(path.to_sql(AT), training)["prediction"], path.predict(training, AT))
    for change in ({"town": "City"}, {"grade": "superb"}, {"doors": 4}, {"doors": "many"}, {"owner": 2}):
        assert run(path.to_sql(AT), new.assign(**change))["prediction"].isna().all()


def test_a_gap_counts_where_only_an_interaction_uses_the_number(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.normal(size=90), "arm": ["a", "b", "c"] * 30})
    y = (table["dose"] * (table["arm"] == "c")).to_numpy()
    path = lp.fit_path(table, y, interactions="all", missing="drop", penalty_factor={"dose": np.inf}, lambdas=[0.1])
    table.loc[:5, "dose"] = np.nan
    same(run(path.to_sql(0.1), table)["prediction"], path.predict(table, 0.1))


@pytest.mark.parametrize(
    ("trained", "stored"),
    [
        ([False, True, True], [[0, 1, 1], ["FALSE", "TRUE", "TRUE"], [0.0, 1.0, 1.0]]),
        ([0, 1, 1], [[False, True, True], ["0", "1", "1"]]),
        ([-3, 7, 10**12], [[-3.0, 7.0, 1e12]]),
        ([0.1, 1 / 3, 1e-7], [["0.1", repr(1 / 3), "1e-07"]]),
        (np.float32([0.1, 0.7, 2]), []),
        (["01", "1", "1.0"], []),
        (["é", "a b", "NULL"], [["e\u0301", " a   b ", "NULL"]]),
    ],
)
def test_levels_match_however_a_database_holds_them(run, trained, stored):
    table = pd.DataFrame({"kind": np.tile(trained, 10), "y": np.tile([1.0, 2, 4], 10)})
    path = lp.fit_path(table, "y", categorical=["kind"], lambdas=[0.01])
    for values in (trained, *stored):
        same(run(path.to_sql(0.01), pd.DataFrame({"kind": values}))["prediction"], path.predict(table.head(3), 0.01))


def test_offsets_exposures_and_blends(run, policies):
    policies["prior"] = np.linspace(-1, 1, 600)
    path = lp.fit_path(
        policies, "claims", family="poisson", exposure="years", offset="prior", relax=True, lambdas=[0.02]
    )
    for kind in ("response", "link"):
        expected = path.predict(policies, 0.02, kind, gamma=0.4)
        same(run(path.to_sql(0.02, gamma=0.4, kind=kind), policies)["prediction"], expected)
    X, y = make("poisson")
    given = {"exposure": np.linspace(1, 2, 80), "offset": np.linspace(0, 1, 80)}
    path = lp.fit_path(X, y, family="poisson", lambdas=[9, 0.01], **given)
    for at in path.lambdas:
        rows = pd.DataFrame(X).add_prefix("x").assign(**given)
        same(run(path.to_sql(at), rows)["prediction"], path.predict(X, at, **given))


@pytest.mark.parametrize(("family", "p"), [("binomial", 1500), (lp.Binomial("probit"), 300), ("multinomial", 300)])
def test_very_many_variables_stay_within_the_limits_of_depth(run, family, p):
    rng = np.random.default_rng(0)
    X = rng.integers(-(2**30), 2**30, (60, p))
    path = lp.fit_path(
        X, np.arange(60) % (12 if family == "multinomial" else 2), family=family, l1_ratio=0, lambdas=[1]
    )
    found = run(path.to_sql(1), pd.DataFrame(X).add_prefix("x"))
    same(found.iloc[:, 1:] if family == "multinomial" else found["prediction"], path.predict(X, 1))


class Squares(lp.Family):
    def deviance(self, y, eta):
        return (y - eta) ** 2

    def gradient(self, y, eta):
        return eta - y

    def curvature(self, y, eta):
        return np.ones_like(eta)


class OfLogs(Squares):
    def mean(self, eta):
        return np.exp(eta)


class Floored(Squares):
    def mean(self, eta):
        return np.maximum(eta, -100)


def test_custom_families(run):
    X, y = make()
    rows = pd.DataFrame(X).add_prefix("x")
    for family in (Squares(), OfLogs()):
        path = lp.fit_path(X, y, family=family, lambdas=[0.1])
        same(run(path.to_sql(0.1), rows)["prediction"], path.predict(X, 0.1))
    path = lp.fit_path(X, y, family=Floored(), lambdas=[0.1])
    with pytest.raises(ValueError, match=r"Floored has no known formula.*kind='link'"):
        path.to_sql(0.1)
    same(run(path.to_sql(0.1, kind="link"), rows)["prediction"], path.predict(X, 0.1, "link"))
    assert "Floored.mean(η)" in path.equation(0.1)


def test_names_of_tables_and_absent_columns(run):
    path, _, new = model()
    same(run(path.to_sql(AT, ("main", "data")), new)["prediction"], path.predict(new, AT))
    errors = (pd.errors.DatabaseError, sqlite3.Error, duckdb.Error)
    with pytest.raises(errors, match="DROP"):
        run(path.to_sql(AT, 'data"; DROP TABLE data; --'), new)
    with pytest.raises(errors, match="age"):
        run(path.to_sql(AT), new.drop(columns="age"))
    with pytest.raises(ValueError, match="also the name of the predictions"):
        path.to_sql(AT, keep=["Prediction"])
    with pytest.raises(TypeError, match="table must be a name"):
        path.to_sql(AT, 3)
