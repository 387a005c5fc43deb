"""Values arrive as they were meant, from every library, or the error says what is in the way."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from oracle import close, make

import lambdapath as lp

N = 60
NOISE = np.random.default_rng(0).normal(size=N)
BANDS = ["low", "mid", "high"]


def through_arrow_types(frame):
    return pa.Table.from_pandas(frame).to_pandas(types_mapper=pd.ArrowDtype)


def in_two_chunks(frame):
    return pa.concat_tables([pa.Table.from_pandas(part, preserve_index=False) for part in (frame[:7], frame[7:])])


@pytest.mark.parametrize("library", [pa.Table.from_pandas, in_two_chunks, through_arrow_types, pl.from_pandas])
def test_a_dictionary_keeps_its_gaps(library):
    frame = pd.DataFrame({"town": ["a", "b", None, "c"] * 15, "x": NOISE, "y": ["no", None, "yes"] * 20})
    options = {"family": "binomial", "missing": "drop", "lambdas": [0.01], "l1_ratio": 0.5}
    expected, coded = lp.fit_path(frame, "y", **options), library(frame.astype({"town": "category", "y": "category"}))
    assert "30 rows" in repr(expected)
    close(lp.fit_path(coded, "y", **options).coefs, expected.coefs)
    close(lp.fit_path(frame[["town", "x"]], coded["y"], **options).coefs, expected.coefs)


@pytest.mark.parametrize(
    "declare",
    [
        lambda values, order: pd.DataFrame({name: pd.Categorical(values[name], order[name]) for name in values}),
        lambda values, order: pl.DataFrame(values, {name: pl.Enum(order[name]) for name in values}),
        lambda values, order: pa.Table.from_pandas(
            pd.DataFrame({name: pd.Categorical(values[name], order[name]) for name in values})
        ),
        lambda values, order: pa.table(
            {
                name: pa.DictionaryArray.from_arrays([order[name].index(v) for v in own], order[name], ordered=True)
                for name, own in values.items()
            }
        ),
    ],
)
def test_declared_categories_keep_their_order(declare):
    values = {"band": ["high", "low", "mid"] * 20, "status": ["case"] * 25 + ["control"] * 35}
    table = declare(values, {"band": ["unused", *BANDS], "status": ["control", "case"]})
    path = lp.fit_path(table, "status", family="binomial", lambdas=[0.1])
    assert path.feature_names == ["band=low", "band=mid", "band=high"]
    assert path.classes.tolist() == ["control", "case"]
    assert path.predict(table, 0.1).mean() == pytest.approx(25 / 60, abs=1e-4)


def test_the_order_of_rows_declares_nothing():
    values = {"band": ["mid", "low", "high"] * 20, "y": NOISE}
    arrow = pa.table({"band": pa.array(values["band"]).dictionary_encode(), "y": NOISE})
    for table in (arrow, pl.DataFrame(values, schema_overrides={"band": pl.Categorical})):
        assert lp.fit_path(table, "y").feature_names == ["band=high", "band=low", "band=mid"]


@pytest.mark.parametrize("order", [[1, 0], [3, 1, 2]])
def test_declared_numbers_as_classes(order):
    y = pd.Categorical(np.array(order)[np.arange(N) % 5 % len(order)], order)
    path = lp.fit_path(NOISE[:, None], y, family="multinomial" if len(order) > 2 else "binomial", lambdas=[9])
    assert path.classes.tolist() == order
    close(np.ravel(path.predict([[0]], 9)), np.bincount(y.codes)[len(order) == 2 :] / N)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_large_integers_beside_a_gap_stay_apart(library):
    codes = pd.array([2**60 + 1, 2**60 + 2, None, 2**60 + 3] * 15, "Int64")
    frame = library(pd.DataFrame({"code": codes, "y": NOISE}))
    path = lp.fit_path(frame, "y", categorical="code", missing="drop")
    assert path.feature_names == [f"code={2**60 + k}" for k in (1, 2, 3)]
    for labels in ("code", frame["code"]):
        X = frame if isinstance(labels, str) else NOISE[:, None]
        assert len(lp.cv_path(X, NOISE[::-1], folds=labels, missing="drop").fold_paths) == 3


def test_float32_levels_are_spelt_short_and_match_doubles():
    frame = pd.DataFrame({"dose": np.array([0.1, 0.2, 0.7] * 20, np.float32), "y": NOISE})
    path = lp.fit_path(frame, "y", categorical="dose", lambdas=[0.001])
    assert path.feature_names == ["dose=0.1", "dose=0.2", "dose=0.7"]
    for other in (frame.astype(float), frame.assign(dose=[0.1, 0.2, 0.7] * 20)):
        np.testing.assert_array_equal(path.predict(other, 0.001), path.predict(frame, 0.001))


@pytest.mark.parametrize("spelling", [[0, 1], [0.0, 1.0], ["FALSE", "true"], ["0", "1"]])
def test_a_flag_in_another_spelling(spelling):
    flags = pd.DataFrame({"flag": np.arange(N) % 2 == 1})
    path = lp.fit_path(flags, 3.0 * flags["flag"].to_numpy(), lambdas=[0])
    close(path.predict(pd.DataFrame({"flag": spelling}), 0), [0, 3])


def test_another_letter_case_is_never_averaged(policies):
    path = lp.fit_path(policies, "claims", lambdas=[0])
    with pytest.raises(ValueError, match=r"'Diesel' in row 0.*letter case.*'diesel'"):
        path.predict(policies.assign(fuel="Diesel"), 0, unseen="average")
    with pytest.warns(UserWarning, match="'coal'.*mean effect"):
        path.predict(policies.assign(fuel="coal"), 0, unseen="warn")


def test_a_dropped_row_predicts_nan_whatever_its_level(policies):
    policies.loc[0, ["power", "area"]] = [np.nan, "Z"]
    assert np.flatnonzero(np.isnan(lp.cv_path(policies, "claims", missing="drop").predict(policies, "min"))) == [0]


def test_a_level_without_weight_is_as_if_deleted(policies):
    policies = policies.assign(w=np.arange(600) > 0)
    policies.loc[0, "fuel"] = "coal"
    options = {"weights": "w", "l1_ratio": 0.3, "groups": "factors", "lambdas": [0.01], "tol": 1e-8}
    kept, deleted = (lp.fit_path(rows, "claims", **options) for rows in (policies, policies[1:]))
    close(kept.predict(policies, 0.01), deleted.predict(policies, 0.01, unseen="average"))


@pytest.mark.parametrize("with_factor", [False, True])
def test_a_sparse_frame_stays_sparse(with_factor):
    rng = np.random.default_rng(0)
    X = sp.csc_array((rng.random(20_000), rng.integers([[4000], [1000]], size=(2, 20_000))), shape=(4000, 1000))
    frame = pd.DataFrame.sparse.from_spmatrix(sp.csc_matrix(X)).astype(pd.SparseDtype(float, 0))
    y = X[:, :5].sum(axis=1)
    if with_factor:
        frame = frame.assign(side=["l", "r"] * 2000)
        X = sp.hstack([X, (np.arange(4000) % 2)[:, None]])
    options = {"lambdas": [0.003], "tol": 1e-8}
    expected = lp.fit_path(X, y, **options)
    lp.fit_path(frame.iloc[:, -3:], y, **options)  # so that imports are not counted
    tracemalloc.start()
    path = lp.fit_path(frame, y, **options)
    predicted = path.predict(frame, 0.003)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    close(predicted, expected.predict(X, 0.003))
    assert peak < 4000 * 1000 * 8 / 2


def test_every_obstacle_is_named_with_a_remedy_that_works(staff):
    staff = staff.assign(
        hired=pd.date_range("2020", periods=150),
        name=[f"{chr(97 + k % 26)}{chr(97 + k // 26)}" for k in range(150)],
        team=["Red", "red", "blue"] * 50,
    )
    staff.loc[:99, "name"] = staff["name"].where(staff.index % 9 > 0)
    staff.loc[3, "hours €"] = np.nan
    with pytest.raises(ValueError, match="4 obstacles") as caught:
        lp.fit_path(staff, "salary")
    remedy = caught.value.remedy
    assert remedy == {"drop": ["hired", "name"], "categorical": ["team"], "missing": "drop"}
    assert str(caught.value).endswith("X.drop(columns=['hired', 'name']), categorical=['team'], missing='drop'.")
    assert "149 rows" in repr(lp.fit_path(staff.drop(columns=remedy.pop("drop")), "salary", **remedy))


@pytest.mark.parametrize(("rows", "first"), [(2, "drop"), (40, "impute"), (60, "impute")])
def test_the_gentler_remedy_for_gaps_comes_first(rows, first):
    X, y = make(n=N)
    X[np.arange(rows), np.arange(rows) % 2] = np.nan
    with pytest.raises(ValueError, match="missing values") as caught:
        lp.fit_path(X, y)
    assert caught.value.remedy == {"missing": first}
    assert ("missing='drop'" in str(caught.value)) == (rows < N)


def test_classes_that_differ_in_case_can_be_vouched_for():
    frame = pd.DataFrame({"x": NOISE, "type": ["AA", "Aa", "aa"] * 20})
    with pytest.raises(ValueError, match=r"letter case.*categorical=\['type'\]"):
        lp.fit_path(frame, "type", family="multinomial")
    assert len(lp.fit_path(frame, "type", family="multinomial", categorical="type").classes) == 3
    assert len(lp.PathClassifier(lam=0.1).fit(frame[["x"]], frame["type"]).classes_) == 3


@pytest.mark.parametrize(
    ("y", "family", "message"),
    [
        (["Yes", "No"] * 30, "gaussian", "labels.*family='binomial'"),
        (BANDS * 20, "poisson", "labels.*family='multinomial'"),
        (np.column_stack([np.arange(N), np.arange(N)[::-1]]), "binomial", "successes and failures.*weights"),
    ],
)
def test_a_target_of_another_family_points_to_it(y, family, message):
    with pytest.raises((ValueError, TypeError), match=message):
        lp.fit_path(NOISE[:, None], y, family=family)


def test_likely_slips_are_warned_of(staff):
    with pytest.warns(UserWarning, match="2 gaussian responses.*family='cox'"):
        lp.fit_path(staff, ("age", "remote"))
    for name, numbers in (("n", np.arange(1, 151)), ("patient_id", 7 * np.arange(150) + 1000)):
        with pytest.warns(UserWarning, match=f"'{name}' looks like a row number"):
            lp.fit_path(staff.assign(**{name: numbers}), "salary")


@pytest.mark.filterwarnings("error")
def test_ordinary_integers_are_not(staff):
    assert (
        "year" in lp.fit_path(staff.assign(year=1870 + np.arange(150), paid=np.arange(150) * 3), "salary").feature_names
    )


def test_names_for_the_columns_of_an_array():
    X, y = make(p=3)
    path = lp.fit_path(sp.csr_array(X), y, feature_names=list("abc"), penalty_factor={"b": np.inf}, lambdas=[0.01])
    assert path.feature_names == list("abc")
    close(path.predict(pd.DataFrame({"c": X[:, 2], "a": X[:, 0]}), 0.01), path.predict(X, 0.01), 1e-12)
    for names, message in ((list("ab"), "2 names"), (list("aba"), "'a' more than once")):
        with pytest.raises(ValueError, match=message):
            lp.fit_path(X, y, feature_names=names)


def test_a_level_without_weight_counts_in_its_group_only_if_it_is_listed(policies):
    X, y, kept = policies[["area", "power"]], policies["claims"], policies["area"] != "A"
    options = {"lambdas": [0.02], "tol": 1e-9}
    by_name = lp.fit_path(X, y, weights=kept, groups="factors", **options)
    close(by_name.coefs[:, 1:], lp.fit_path(X[kept], y[kept], groups="factors", **options).coefs)
    options |= {"weights": kept, "groups": [0, 0, 0, 0, 1]}
    matrix = np.column_stack([pd.get_dummies(X["area"]), X["power"]])
    close(lp.fit_path(X, y, **options).coefs, lp.fit_path(matrix, y, **options).coefs)
