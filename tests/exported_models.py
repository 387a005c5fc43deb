"""Models with every kind of term, and independent readers of their exported effects tables and SQL."""

import sqlite3
from functools import cache

import duckdb
import numpy as np
import pandas as pd
from oracle import FAMILIES
from psycopg import sql
from scipy.special import expit

import lambdapath as lp

TOWNS = ["city", "L'Aquila", "x'); DROP TABLE data; --", '"quoted" /* no', "São  Paulo ", "=1+1"]
GRADES = ["poor", "fair", "good", "best"]
TERMS = {"age": lp.Steps(6), 'bo"nus': lp.Smooth(4), "grade": lp.Steps()}
AT = 0.004


def people(n=500, seed=0, with_missing=False):
    """Return a table with awkward names and levels, and its true linear predictor."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            'bo"nus': rng.uniform(0, 6, n),
            "year; --": rng.integers(1990, 2020, n),
            "grade": pd.Categorical.from_codes(rng.integers(4, size=n), GRADES, ordered=True),
            "town": rng.choice(TOWNS, n, p=[0.1, 0.4, 0.2, 0.1, 0.1, 0.1]),
            "owner": rng.random(n) < 0.4,
            "doors": pd.Categorical(rng.choice([2, 3, 5], n)),
        }
    )
    eta = 0.8 * (table["age"] < 30) + 0.6 * np.sin(table['bo"nus']) + 0.02 * (table["year; --"] - 2005) * table["owner"]
    eta += 0.5 * (table["grade"] >= "good") - 0.6 * (table["town"] == "city") + 0.3 * (table["doors"] == 3)
    if with_missing:
        table = table.astype({"owner": "boolean", "age": "Int64"})
        for name in ("age", 'bo"nus', "year; --", "grade", "town"):
            table[name] = table[name].mask(rng.random(n) < 0.08)
    return table, eta.to_numpy()


def response(kind, eta, seed=0):
    rng = np.random.default_rng(seed)
    if kind in ("gaussian", "responses"):
        return rng.normal(eta) if kind == "gaussian" else rng.normal(np.column_stack([eta, -eta]))
    if kind in ("huber", "quantile"):
        return eta + rng.standard_t(3, len(eta))
    if kind == "tweedie":
        return rng.gamma(rng.poisson(np.exp(eta)))
    if kind in ("logit", "probit", "cloglog"):
        return np.where(rng.random(len(eta)) < expit(eta), "yes", "no")
    if kind in ("multinomial", "grouped"):
        return np.array(["a", "it's b", "c"])[rng.gumbel(np.column_stack([eta, 0 * eta, -eta])).argmax(axis=1)]
    if kind == "ordinal":
        return np.array(["1 low", "2 it's fair", "3 high"])[np.digitize(rng.logistic(eta), [-0.3, 1])]
    if kind == "fine-gray":
        return np.column_stack([rng.exponential(np.exp(-eta)), rng.choice([0, 1, 1, 1, 2], len(eta))])
    if kind == "efron":
        return np.column_stack([rng.exponential(np.exp(-eta)), rng.random(len(eta)) < 0.8])
    return rng.gamma(2, np.exp(eta)) if kind == "gamma" else rng.poisson(np.exp(eta))


@cache
def model(kind="gaussian", missing="error", interactions=None):
    """Return a fitted path, its training rows, and new rows.

    The new rows go beyond the training range. If the model imputes, they also lack values that no training row lacked.
    """
    imputes = missing in ("impute", "indicate")
    table, eta = people(with_missing=missing != "error")
    options = {"family": FAMILIES[kind], "missing": missing, "interactions": interactions, "terms": TERMS}
    path = lp.fit_path(table, response(kind, eta), lambdas=[0.03, AT], **options)
    new = people(200, seed=1, with_missing=imputes)[0]
    new['bo"nus'] = 1.4 * new['bo"nus'] - 1
    if imputes:
        new.loc[:9, "owner"] = pd.NA
        new.loc[5:14, "doors"] = np.nan
    return path, table, new


def matches(rows, variable, level, low, high):
    """Return a mask of the rows that one line of an effects table applies to, and their values of x."""
    column = rows[variable]
    if pd.isna(level):
        x = column.to_numpy(float, na_value=np.nan)
        return (low <= x) & (x < high), np.nan_to_num(x)
    labels = ["(missing)" if pd.isna(value) else " ".join(str(value).split()) for value in column.astype(object)]
    return np.array(labels) == level, np.zeros(len(rows))


def predict_from_table(effects, rows):
    """Apply one output's effects table. Return each term's part of η, and the number of rows each line matched."""
    parts, hits, counts = {"(base)": np.full(len(rows), effects["effect"].iloc[0])}, {}, [len(rows)]
    for line in effects.iloc[1:].itertuples():
        name = line.variable
        matched, x = matches(rows, name, line.level, line.low, line.high)
        value = line.effect + line.slope * x
        if isinstance(getattr(line, "variable2", None), str):
            name = f"{name}:{line.variable2}"
            also, x2 = matches(rows, line.variable2, line.level2, line.low2, line.high2)
            matched &= also
            value += line.slope2 * x2 + line.product * x * x2
        parts[name] = parts.get(name, 0) + matched * value
        hits[name] = hits.get(name, 0) + matched
        counts.append(matched.sum())
    assert all((n_lines == 1).all() for n_lines in hits.values())
    return pd.DataFrame(parts), counts


def in_sqlite(query, rows):
    database = sqlite3.connect(":memory:")
    plain = rows.astype(dict.fromkeys(rows.select_dtypes("category"), object))
    plain.to_sql("data", database, index=False)
    found = pd.read_sql(query, database)
    database.close()
    return found


def in_duckdb(query, rows):
    with duckdb.connect() as database:
        database.register("given", rows)
        database.execute("CREATE TABLE data AS SELECT * FROM given")
        return database.execute(query).df()


def column_types(rows):
    types = {"float32": "FLOAT4", "floating": "DOUBLE PRECISION", "integer": "BIGINT", "boolean": "BOOLEAN"}
    for name, values in rows.items():
        kind = "float32" if values.dtype == np.float32 else pd.api.types.infer_dtype(values.dropna().tolist())
        yield name, types.get(kind, "TEXT")


def plain_rows(rows):
    return list(rows.astype(object).where(rows.notna(), None).itertuples(index=False, name=None))


def in_postgres(connection, query, rows):
    columns = [f"{sql.Identifier(name).as_string()} {kind}" for name, kind in column_types(rows)]
    connection.execute(f"DROP TABLE IF EXISTS data; CREATE TABLE data ({', '.join(columns)})")
    with connection.cursor().copy("COPY data FROM STDIN") as copy:
        for row in plain_rows(rows):
            copy.write_row(row)
    found = connection.execute(query)
    return pd.DataFrame(found.fetchall(), columns=[column.name for column in found.description])


def in_mariadb(connection, query, rows):
    columns = [f"`{name.replace('`', '``')}` {kind}" for name, kind in column_types(rows)]
    with connection.cursor() as cursor:
        cursor.execute(f"CREATE OR REPLACE TABLE data ({', '.join(columns)})")
        cursor.executemany(f"INSERT INTO data VALUES ({', '.join(['%s'] * len(columns))})", plain_rows(rows))
        cursor.execute(query)
        return pd.DataFrame(list(cursor.fetchall()), columns=[column[0] for column in cursor.description])
