"""The SQL gives the model's predictions, on SQLite, DuckDB, PostgreSQL and MariaDB. Other dialects are only parsed."""

import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pymysql
import pytest
import sqlglot
from exported_models import AT, GRADES, TERMS, in_duckdb, in_mariadb, in_postgres, in_sqlite, model, people
from oracle import make

import lambdapath as lp
from lambdapath.presentation.sql import SqlWriter

DIALECTS = ["duckdb", "sqlite", "postgres", "mysql", "snowflake", "bigquery", "spark", "tsql"]
ENGINES = [(engine, dialect) for engine in DIALECTS[:3] for dialect in (None, engine)] + [("mariadb", "mysql")]
# A test of arithmetic, which all dialects share, runs once on each database.
once_on_each = pytest.mark.parametrize("run", [ENGINES[k] for k in (1, 2, 4, 6)], indirect=True, ids=str)


class Engine:
    """A database, and the dialect in which its queries are written."""

    def __init__(self, name, dialect, connection):
        self.name, self.dialect, self.connection = name, dialect, connection

    def __call__(self, path, rows, *arguments, **options):
        """Run a model's query on a table of these rows."""
        query = path.to_sql(*arguments, dialect=self.dialect, **options)
        if self.name in ("sqlite", "duckdb"):
            return {"sqlite": in_sqlite, "duckdb": in_duckdb}[self.name](query, rows)
        return {"postgres": in_postgres, "mariadb": in_mariadb}[self.name](self.connection, query, rows)

    def score(self, path, kind, values, **options):
        """Score a column x of a given SQL type, from values that are written in standard SQL."""
        rows = ", ".join(f"({value})" for value in values)
        cursor = self.connection.cursor()
        cursor.execute("DROP TABLE IF EXISTS data")
        cursor.execute(f"CREATE TABLE data (x {kind})")
        cursor.execute("INSERT INTO data VALUES " + (rows.replace("\\", "\\\\") if self.name == "mariadb" else rows))
        cursor.execute(path.to_sql(dialect=self.dialect, **options))
        return np.array(cursor.fetchall(), float)[:, 0]


@pytest.fixture(params=ENGINES, ids=lambda pair: f"{pair[0]}-{pair[1]}")
def run(request):
    name, dialect = request.param
    if name in ("postgres", "mariadb"):
        yield Engine(name, dialect, request.getfixturevalue(name))
        return
    with closing(sqlite3.connect(":memory:") if name == "sqlite" else duckdb.connect()) as connection:
        yield Engine(name, dialect, connection)


def fitted(x, **options):
    """Fit a path of one λ that predicts differently for each of these values."""
    table = pd.DataFrame({"x": list(x) * 10, "y": list(2.0 ** np.arange(len(x))) * 10})
    return lp.fit_path(table, "y", lambdas=[0.001], **options)


def assert_close(found, expected):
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
@once_on_each
def test_every_family_and_term(run, case):
    path, training, new = model(*case)
    for rows in (training, new):
        found = run(path, rows, AT)
        assert list(found) == ["prediction"]
        assert_close(found["prediction"], path.predict(rows, AT))


def test_several_outputs_and_kept_columns(run):
    path, _, new = model("multinomial", "impute", (("owner", 'bo"nus'),))
    new = new.assign(**{"the id": np.arange(200)})
    new.loc[0, "year; --"] = 1e7  # exp(η) overflows here.
    found = run(path, new, AT, keep="the id")
    assert list(found) == ["the id", "prediction", "prediction_a", "prediction_c", "prediction_it's b"]
    assert found["the id"].tolist() == list(range(200))
    assert found["prediction"].tolist() == path.predict(new, AT, "class").tolist()
    assert_close(found.iloc[:, 2:], path.predict(new, AT))
    assert run(path, new.assign(town="new"), AT).isna().all(axis=None)
    assert_close(run(path, new, AT, kind="link"), path.predict(new, AT, "link"))
    path, _, new = model("responses")
    assert_close(run(path, new, AT), path.predict(new, AT))


@pytest.mark.parametrize("interactions", [None, "all"])
@once_on_each
def test_an_unseen_level_or_a_missing_value_without_imputation_gives_null(run, interactions):
    path, training, new = model("gaussian", "drop", interactions)
    assert_close(run(path, training, AT)["prediction"], path.predict(training, AT))
    for change in ({"town": "City"}, {"grade": "superb"}, {"doors": 4}, {"doors": "many"}, {"owner": 2}):
        assert run(path, new.assign(**change), AT)["prediction"].isna().all()


def test_a_missing_value_gives_null_even_if_only_an_interaction_uses_it(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"dose": rng.normal(size=90), "arm": ["a", "b", "c"] * 30})
    y = (table["dose"] * (table["arm"] == "c")).to_numpy()
    path = lp.fit_path(table, y, interactions="all", missing="drop", penalty_factor={"dose": np.inf}, lambdas=[0.1])
    table.loc[:5, "dose"] = np.nan
    assert_close(run(path, table, 0.1)["prediction"], path.predict(table, 0.1))


@pytest.mark.parametrize(
    ("trained", "stored"),
    [
        ([False, True, True], [[0, 1, 1], ["FALSE", "TRUE", "TRUE"], [0.0, 1.0, 1.0]]),
        ([0, 1, 1], [[False, True, True], ["0", "1", "1"]]),
        ([-3, 7, 10**12], [[-3.0, 7.0, 1e12]]),
        ([0.1, 1 / 3, 1e-7], [["0.1", repr(1 / 3), "1e-07"]]),
        (np.float32([0.1, 0.7, 2]), []),
        ([783.9754638671875, 131.5103759765625, 58.63372802734375], []),  # The sixteenth digit is a tie.
        (["01", "1", "1.0"], []),
        (["é", "a b", "NULL"], [["e\u0301", " a   b ", "NULL"]]),
    ],
)
def test_levels_match_however_a_database_holds_them(run, trained, stored):
    table = pd.DataFrame({"kind": np.tile(trained, 10), "y": np.tile([1.0, 2, 4], 10)})
    path = lp.fit_path(table, "y", categorical=["kind"], lambdas=[0.01])
    for values in (trained, *stored):
        assert_close(run(path, pd.DataFrame({"kind": values}), 0.01)["prediction"], path.predict(table.head(3), 0.01))


def test_offsets_exposures_and_blends(run, policies):
    policies["prior"] = np.linspace(-1, 1, 600)
    path = lp.fit_path(
        policies, "claims", family="poisson", exposure="years", offset="prior", relax=True, lambdas=[0.02]
    )
    for kind in ("response", "link"):
        expected = path.predict(policies, 0.02, kind, gamma=0.4)
        assert_close(run(path, policies, 0.02, gamma=0.4, kind=kind)["prediction"], expected)
    X, y = make("poisson")
    given = {"exposure": np.linspace(1, 2, 80), "offset": np.linspace(0, 1, 80)}
    path = lp.fit_path(X, y, family="poisson", lambdas=[9, 0.01], **given)
    for at in path.lambdas:
        rows = pd.DataFrame(X).add_prefix("x").assign(**given)
        assert_close(run(path, rows, at)["prediction"], path.predict(X, at, **given))


@pytest.mark.parametrize(("family", "p"), [("binomial", 1000), (lp.Binomial("probit"), 300), ("multinomial", 300)])
@once_on_each
def test_very_many_variables_stay_within_the_limits_of_depth(run, family, p):
    rng = np.random.default_rng(0)
    X = rng.integers(-(2**30), 2**30, (60, p))
    path = lp.fit_path(
        X, np.arange(60) % (12 if family == "multinomial" else 2), family=family, l1_ratio=0, lambdas=[1]
    )
    found = run(path, pd.DataFrame(X).add_prefix("x"), 1)
    assert_close(found.iloc[:, 1:] if family == "multinomial" else found["prediction"], path.predict(X, 1))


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


@once_on_each
def test_custom_families(run):
    X, y = make()
    rows = pd.DataFrame(X).add_prefix("x")
    for family in (Squares(), OfLogs()):
        path = lp.fit_path(X, y, family=family, lambdas=[0.1])
        assert_close(run(path, rows, 0.1)["prediction"], path.predict(X, 0.1))
    path = lp.fit_path(X, y, family=Floored(), lambdas=[0.1])
    with pytest.raises(ValueError, match=r"Floored has no known formula.*kind='link'"):
        path.to_sql(0.1)
    assert_close(run(path, rows, 0.1, kind="link")["prediction"], path.predict(X, 0.1, "link"))
    assert "Floored.mean(η)" in path.equation(0.1)


def test_names_of_tables_and_absent_columns(run):
    path, _, new = model()
    assert_close(
        run(path, new, AT, ({"postgres": "public", "mariadb": "scoring"}.get(run.name, "main"), "data"))["prediction"],
        path.predict(new, AT),
    )
    errors = (pd.errors.DatabaseError, sqlite3.Error, duckdb.Error, psycopg.Error, pymysql.Error)
    with pytest.raises(errors, match="DROP"):
        run(path, new, AT, 'data"; DROP TABLE data; --')
    with pytest.raises(errors, match="age"):
        run(path, new.drop(columns="age"), AT)
    with pytest.raises(ValueError, match="also the name of the predictions"):
        path.to_sql(AT, keep=["Prediction"])
    with pytest.raises(TypeError, match="table must be a name"):
        path.to_sql(AT, 3)


@pytest.mark.parametrize("terms", [None, "steps", "smooth"])
@pytest.mark.parametrize("missing", ["error", "impute"])
def test_text_that_is_not_a_number_is_never_scored_as_one(run, terms, missing):
    path = fitted([1.0, 2, 3, 4], terms=terms, missing=missing)
    three = path.predict({"x": 3})[0]
    filled = path.predict({"x": None})[0] if missing == "impute" else np.nan
    numbers = ["3", "NULL", "'NaN'", "'Infinity'"][: 2 if run.name == "mariadb" else 4]  # MariaDB cannot store these.
    assert_close(run.score(path, "DOUBLE PRECISION", numbers), [three, filled, filled, np.nan][: len(numbers)])
    texts = ["' 3 '", "'30e-1'", "''", "'NA'", "'12 kg'", "'-'", "'2020-01-01'"]
    assert_close(run.score(path, "TEXT", texts), [three, three, filled, *[np.nan] * 4])


def test_a_number_of_0_and_1_may_be_stored_as_a_boolean(run):
    path = fitted([0, 1])
    assert_close(run.score(path, "BOOLEAN", ["FALSE", "TRUE", "NULL"]), [*path.predict({"x": [0, 1]}), np.nan])


@once_on_each
def test_a_training_row_at_a_long_knot_stays_in_its_band(run):
    x = np.random.default_rng(0).lognormal(0, 3, 800)
    table = pd.DataFrame({"x": x})
    for power in (1, 3, 5, 7):
        path = lp.fit_path(table**power, x.argsort().argsort(), terms={"x": lp.Steps(800)}, l1_ratio=0, lambdas=[1])
        assert_close(run(path, table**power)["prediction"], path.predict(table**power))


def test_single_precision_stays_in_its_band(run):
    values = [0.1, 0.3, 0.7, 0.9]
    for trained in (values, np.float32(values)):
        path = fitted(trained, terms="steps")
        assert path.feature_names == ["x>=0.3", "x>=0.7", "x>=0.9"]
        expected = path.predict({"x": trained})
        assert (np.diff(expected) > 0.5).all()
        for stored in (pd.DataFrame({"x": values}), pd.DataFrame({"x": np.float32(values)})):
            assert_close(path.predict(stored), expected)
            assert_close(run(path, stored)["prediction"], expected)


@pytest.mark.parametrize(
    ("levels", "kind", "stored"),
    [
        ([1.5, 10, 0.00001], "NUMERIC(12, 6)", ["1.50", "10", "0.00001"]),
        (["1.50", "2.25", "100"], "NUMERIC(8, 2)", ["1.50", "2.25", "100"]),
        (pd.to_datetime(["2020-01-01", "2021-06-30"]), "DATE", ["'2020-01-01'", "'2021-06-30'"]),
        (["2020-01-01", "2021-06-30"], "TIMESTAMP", ["'2020-01-01 00:00:00'", "'2021-06-30 00:00:00'"]),
        (["New York", "Ely"], "TEXT", ["'New\xa0\tYork\n'", "'\tEly\xa0'"]),
        (["t", "T"], "CHAR(4)", ["'t'", "'T'"]),
        (["C:\\", "a\\'~b"], "TEXT", ["'C:\\'", "'a\\''~b'"]),
    ],
)
def test_known_levels_match_in_any_type(run, levels, kind, stored):
    path = fitted(levels, categorical="x")
    assert_close(run.score(path, kind, stored), path.predict(pd.DataFrame({"x": levels})))


@pytest.mark.parametrize("family", ["binomial", lp.Binomial("probit"), lp.Binomial("cloglog"), "poisson"])
@once_on_each
def test_an_extreme_row_does_not_abort_the_query(run, family):
    x = np.linspace(-2, 2, 60)
    path = lp.fit_path(pd.DataFrame({"x": x}), 1 * (x + np.sin(40 * x) > 0), family=family, lambdas=[0.01])
    rows = pd.DataFrame({"x": [-1e9, -900, -40, -9, 0, 5, 9, 40, 300]})
    found, expected = run(path, rows)["prediction"].astype(float), path.predict(rows)
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-190)


def test_names_that_a_database_would_confuse(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"T": rng.normal(size=60), "t": rng.normal(size=60), "_zero": rng.normal(size=60)})
    with pytest.raises(ValueError, match="'T' and 't' apart"):
        lp.fit_path(table, table.sum(axis=1), lambdas=[0.01], penalty_factor={"t": np.inf}).to_sql()
    with pytest.raises(ValueError, match="'offset' and 'offset' apart"):
        lp.fit_path(table.rename(columns={"t": "offset"}), table.sum(axis=1), offset=1, lambdas=[0.01]).to_sql()
    with pytest.raises(ValueError, match="cannot be quoted safely"):
        lp.fit_path(table.rename(columns={"t": "C:\\"}), table.sum(axis=1), lambdas=[0.01]).to_sql()
    table = table.drop(columns="t")
    for labels in (["t", "T", "u"], ["long " * 200 + end for end in "abc"]):
        path = lp.fit_path(table, pd.Categorical(labels * 20, labels), family="multinomial", lambdas=[0.001])
        found = run(path, table)
        assert [name[:13] for name in found][1:] == ["prediction_1_", "prediction_2_", "prediction_3_"]
        assert_close(found.iloc[:, 1:], path.predict(table))


@pytest.mark.parametrize("level", ["C:\\", "\\', 2 -- ", "a\\\\'~\\~', 2 -- "])
def test_a_backslash_cannot_end_a_literal_where_it_is_an_escape(mariadb, level):
    with mariadb.cursor() as cursor:
        cursor.execute(f"SELECT {SqlWriter(None).text(level)}, 'the end'")
        ((found, end),) = cursor.fetchall()
    assert (found.replace("\\", ""), end) == (level.replace("\\", ""), "the end")


@pytest.mark.parametrize("missing", ["drop", "impute"])
@once_on_each
def test_an_unseen_level_can_get_the_average_effect(run, missing):
    path, training, new = model("poisson", missing, "all")
    rows = pd.concat([new.assign(town="new"), new.assign(town="new", grade="superb", doors=4), training])
    assert_close(run(path, rows, AT, unseen="average")["prediction"], path.predict(rows, AT, unseen="average"))
    assert run(path, new.assign(town="CITY"), AT, unseen="average")["prediction"].isna().all()


@pytest.mark.parametrize(
    ("levels", "stored"),
    [
        (["no", "yes"], ["N", "true", "1", "0.5"]),
        ([1, 2.5, 30], ["01", "2.50", "3e1", "+1", "E5", "5e", "1.2.3", "1 2", "4"]),
    ],
)
def test_only_what_predict_finds_unseen_is_averaged(run, levels, stored):
    path = fitted(levels, categorical="x")
    found = run.score(path, "TEXT", [f"'{value}'" for value in stored], unseen="average")
    assert_close(found, path.predict({"x": stored}, unseen="average"))


def test_levels_keep_their_case_and_accents_in_a_column_that_ignores_them(run):
    kinds = {"sqlite": "TEXT COLLATE NOCASE", "duckdb": "TEXT COLLATE NOCASE", "mariadb": "TEXT CHARSET latin1"}
    path = fitted(["e", "E", "é"], categorical="x")
    # Only DuckDB's own dialect can undo a collation there.
    kind = kinds.get(run.name, "TEXT") if run.dialect or run.name == "sqlite" else "TEXT"
    found = run.score(path, kind, ["'e'", "'E  '", "'é'", "'É'"])
    assert_close(found, [*path.predict({"x": ["e", "E", "é"]}), np.nan])


@pytest.mark.parametrize("family", ["cox", lp.FineGray(1)], ids=str)
@pytest.mark.parametrize("strata", [None, "clinic"])
@once_on_each
def test_absolute_risks(run, family, strata):
    rows, eta = people(300)
    rng = np.random.default_rng(0)
    rows = rows.assign(time=rng.exponential(np.exp(-eta)) + 0.01, status=rng.integers(2 + (family != "cox"), size=300))
    if strata:
        rows["clinic"] = rng.choice([7, 12], 300)
        rows.loc[rows["clinic"] == 7, "time"] = rows["time"].clip(upper=1.0)
    path = lp.fit_path(rows, ("time", "status"), family=family, strata=strata, terms=TERMS, lambdas=[AT])
    curve = "survival" if family == "cox" else "incidence"
    found = run(path, rows.reset_index(), keep="index", times=[0, 0.5, 0.5, 2]).set_index("index").sort_index()
    assert list(found) == ["prediction", *(f"{curve}_{time}" for time in (0, 0.5, 2))]
    assert_close(found.iloc[:, 1:3], getattr(path, curve)(rows, times=[0, 0.5]))
    followed = (rows["clinic"] == 12 if strata else rows["time"] > 0).to_numpy()
    assert_close(found.iloc[followed, 3], getattr(path, curve)(rows[followed], times=2)[:, 0])
    assert found.iloc[~followed, 3].isna().all()
    extreme = run(path, rows.head(2).assign(**{"year; --": [-1e9, 1e9]}), times=0.5).iloc[:, 1]
    assert sorted(extreme) == [0, 1]


@pytest.mark.parametrize("weightless", [None, "poor", "good"])
@once_on_each
def test_the_chances_of_ordered_classes(run, weightless):
    rows, eta = people(300)
    rows["y"] = pd.qcut(np.random.default_rng(0).logistic(3 * eta), 4, labels=GRADES)
    path = lp.fit_path(rows, "y", family="ordinal", weights=1.0 * (rows["y"] != weightless), terms=TERMS, lambdas=[AT])
    found = run(path, rows)
    assert list(found) == ["prediction", *(f"prediction_{label}" for label in path.classes)]
    assert_close(found.iloc[:, 1:], path.predict(rows))
    assert found["prediction"].tolist() == path.predict(rows, kind="class").tolist()
    assert_close(run(path, rows, kind="link")["prediction"], path.predict(rows, kind="link"))


AWKWARD = ["a'b", 'a"b', "a`b", "a]b", "a\\", "a\\'b", "${env:HOME}", "$(x)", "%s /* --", "日本 🙂"]


def test_awkward_names_and_levels_stay_text(run):
    names = AWKWARD[: 9 if run.dialect else 4]
    rows = pd.DataFrame({name: np.roll(AWKWARD * 3, k) for k, name in enumerate(names)})
    path = lp.fit_path(rows, np.repeat(AWKWARD, 3), family="multinomial", l1_ratio=0, lambdas=[0.1])
    found = run(path, rows, keep=names[0])
    assert found.iloc[:, 0].tolist() == rows.iloc[:, 0].tolist()
    assert_close(found.iloc[:, 2:], path.predict(rows))
    path = lp.fit_path(rows, rows.iloc[:, 0].to_numpy(), family="multinomial", l1_ratio=0, lambdas=[0.1])
    assert run(path, rows)["prediction"].tolist() == rows.iloc[:, 0].tolist()


def case_depth(node):
    return isinstance(node, sqlglot.exp.Case) + max(map(case_depth, node.iter_expressions()), default=0)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_parses_and_means_the_same_when_translated(dialect):
    path, _, new = model("multinomial", "impute", (("owner", 'bo"nus'), ("town", "doors")))
    (tree,) = sqlglot.parse(path.to_sql(AT, dialect=dialect, unseen="average"), dialect)
    assert max(case_depth(column) for select in tree.find_all(sqlglot.exp.Select) for column in select.selects) <= 10
    for collated in list(tree.find_all(sqlglot.exp.Collate)):
        collated.replace(collated.this)
    for kind in tree.find_all(sqlglot.exp.DataType):
        if dialect == "tsql" and kind.is_type("float"):  # That is a double there, which SQLGlot does not allow for.
            kind.set("this", sqlglot.exp.DataType.Type.DOUBLE)
    if dialect not in ("sqlite", "mysql"):  # These two rely on their own conversions between numbers and text.
        assert_close(in_duckdb(tree.sql("duckdb"), new).iloc[:, 1:], path.predict(new, AT))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_dialect_quotes_awkward_text(dialect):
    names = [name for name in AWKWARD if "$" not in name]
    rows = pd.DataFrame({name: np.roll(AWKWARD * 3, k) for k, name in enumerate(names)})
    query = lp.fit_path(rows, np.arange(30), l1_ratio=0, lambdas=[1]).to_sql(table="a`]\"'", dialect=dialect)
    (tree,) = sqlglot.parse(query, dialect)
    assert {column.name for column in tree.find_all(sqlglot.exp.Column) if column.table} == set(names)
    assert [table.name for table in tree.find_all(sqlglot.exp.Table)] == ["a`]\"'"]
    texts = tree.find_all(sqlglot.exp.Literal, sqlglot.exp.National)
    assert {node.name.replace("~", "") for node in texts} >= set(AWKWARD)
    assert {"spark": "${", "tsql": "$("}.get(dialect, "\0") not in query


def test_bad_arguments_are_refused_by_name():
    path, cox = model()[0], model("efron")[0]
    with pytest.raises(ValueError, match="dialect must be one of " + ", ".join(map(repr, DIALECTS))):
        path.to_sql(AT, dialect="oracle")
    with pytest.raises(ValueError, match="unseen must be one of 'error', 'average'"):
        path.to_sql(AT, unseen="warn")
    with pytest.raises(ValueError, match="times is for a survival model"):
        path.to_sql(AT, times=[1])
    for times, message in [([], "empty"), ([-1], "0 or more"), ([np.nan], "0 or more"), (1e9, "past the longest")]:
        for export in (cox.to_sql, cox.equation):
            with pytest.raises(ValueError, match=message):
                export(AT, times=times)
    assert "`survival_0_5`" in cox.to_sql(AT, dialect="bigquery", times=0.5)
    wide = lp.fit_path(*make(n=10, p=1700), l1_ratio=0, lambdas=[1])
    with pytest.raises(ValueError, match="1,701 columns, and postgres allows 1,664"):
        wide.to_sql(dialect="postgres")
