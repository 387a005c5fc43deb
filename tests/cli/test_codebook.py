"""A model that the command line fitted reads its training file's codes in Python too."""

import io
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from exported_models import in_duckdb, in_sqlite
from workbook_reader import read_sheets

import lambdapath as lp

LABELS = {
    "sex": {1: "Male", 2: "Female"},
    "smoker": {0: "No", 1: "Yes", 9: "Unknown"},
    "site": {1: "north", 2: "south"},
    "status": {1: "Alive", 2: "Dead"},
    "cause": {1: "none", 2: "relapse", 3: "death"},
    "pain": {1: "least", 7: "most"},
}
ALL_TARGETS = {"time", "status", "cause", "y"}
CONTAINERS = [lambda table: table, pl.from_pandas, pa.table, lambda table: table.to_dict("records")]


@pytest.fixture
def trial(run):
    """Write trial.sav, and return its codes and the table that they stand for."""
    rng = np.random.default_rng(0)
    n = 240
    columns = {name: rng.choice(list(codes), n) for name, codes in LABELS.items()}
    codes = pd.DataFrame(columns | {"pain": rng.integers(1, 8, n), "dose": rng.uniform(1, 3, n).round(2)})
    eta = codes.eval("dose + sex + pain / 5 + (smoker == 1)")
    codes = codes.assign(time=rng.exponential(np.exp(4 - eta)).round(4) + 0.01, y=(eta + rng.normal(size=n)).round(3))
    codes.loc[::6, "dose"], codes.loc[5, "y"] = -9, -9
    missing = {"dose": [-9], "smoker": [9], "y": [-9]}
    pyreadstat.write_sav(codes, "trial.sav", variable_value_labels=LABELS, missing_ranges=missing)
    meant = codes.assign(**{name: codes[name].mask(codes[name].isin(cells)) for name, cells in missing.items()})
    return codes, meant.assign(**{name: meant[name].map(LABELS[name]) for name in LABELS.keys() - {"pain"}})


def fitted(run, target, flags="--missing indicate"):
    dropped = ",".join(ALL_TARGETS - set(target.split(",")))
    result = run(f"cv trial.sav --target {target} --drop {dropped} --folds 3 --at min --model m.json {flags}")
    assert result.status == 0, result.err
    return lp.load("m.json")


@pytest.mark.parametrize("flags", ["--missing indicate --smooth dose", "--missing drop"])
def test_python_predicts_from_codes_what_the_shell_does(run, predicted, trial, flags):
    codes, meant = trial
    model, expected = fitted(run, "y", flags), predicted("trial.sav")
    assert np.isnan(expected).any() == ("drop" in flags)
    worded = codes.assign(pain=codes["pain"].astype(object).replace(LABELS["pain"]))
    for rows in (meant, worded, codes[list(model._fit.schema.names)].to_numpy(), *(of(codes) for of in CONTAINERS)):
        np.testing.assert_allclose(model.predict(rows), expected, rtol=1e-12)
    np.testing.assert_allclose([model.predict(dict(row))[0] for _, row in codes[:7].iterrows()], expected[:7])
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict(codes), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("target", "flags"),
    [
        ("y", ""),
        ("status", "--event Alive"),
        ("time,status", "--event Dead --strata site"),
        ("time,status", "--event 1"),
        ("time,cause", "--cause relapse --censored none"),
    ],
)
def test_python_scores_codes_as_the_shell_does(run, trial, target, flags):
    codes, meant = trial
    model = fitted(run, target, f"--missing indicate {flags}")
    found = model.evaluate(codes, by=["sex", "dose"])
    assert run("evaluate m.json trial.sav --by sex,dose").out == f"{found!r}\n"
    assert model.score(meant) == model.score(codes) == model.score(codes, codes[target.split(",")])


def test_survival_reads_the_codes_of_strata_and_a_status_of_0_and_1_is_taken_as_it_is(run, trial):
    codes, meant = trial
    model = fitted(run, "time,status", "--missing impute --event Dead --strata site")
    expected = pd.read_csv(io.StringIO(run("predict m.json trial.sav --times 0.5").out))
    np.testing.assert_allclose(model.survival(codes, times=[0.5]), expected, rtol=1e-12)
    assert model.score(meant.assign(died=codes["status"] - 1), ("time", "died")) == model.score(codes)
    assert model.score(codes.assign(status=codes["status"] - 1)) == model.score(codes)
    with pytest.raises(ValueError, match="'Dead' in column 'status' marked an event, but these rows have only 'Alive'"):
        model.score(codes.assign(status=1))


def test_typed_markers_hold_in_python_and_the_shell_can_still_overrule_them(run, predicted, trial):
    codes = trial[0][["dose", "pain", "y"]].assign(dose=lambda table: table["dose"].replace(-9, -9.9))
    codes.to_csv("d.csv", index=False, sep=";", decimal=",")
    markers = "--na dose=-9,9 --na y=-9 --na ?"
    run(f"fit d.csv --target y --decimal , {markers} --missing impute --lambdas 0.01 --model m.json")
    model, expected = lp.load("m.json"), predicted("d.csv")
    for dose in (codes["dose"], codes["dose"].astype(np.float32), codes["dose"].astype(object).replace(-9.9, "?")):
        np.testing.assert_allclose(model.predict(codes.assign(dose=dose), 0.01), expected, rtol=1e-6)
    as_numbers = model.intercept(0.01) + codes[["dose", "pain"]] @ model.coef(0.01)
    np.testing.assert_allclose(predicted("d.csv --not-na dose=-9,9"), as_numbers)


def test_a_model_that_accepts_no_missing_value_names_the_code(run, trial):
    codes = trial[0][["dose", "y"]]
    codes[codes.min(axis=1) > 0].to_csv("d.csv", index=False)
    run("fit d.csv --target y --na -9 --lambdas 0.01 --model m.json")
    with pytest.raises(ValueError, match="written as '-9' in 'dose'"):
        lp.load("m.json").predict(codes, 0.01)


@pytest.mark.parametrize("flags", ["--missing indicate --smooth dose", "--missing drop"])
def test_the_query_and_the_workbook_know_the_codes(run, predicted, trial, flags):
    model, expected = fitted(run, "y", f"{flags} --effects m.xlsx"), predicted("trial.sav")
    for rows in trial:
        for engine, dialect in ((in_sqlite, None), (in_duckdb, "duckdb")):
            found = engine(model.to_sql(dialect=dialect, unseen="average"), rows)["prediction"]
            np.testing.assert_allclose(found.astype(float), expected, rtol=1e-12)
    sheets = read_sheets("m.xlsx")
    assert "These count as missing: -9" in sheets["dose"][1][0]
    assert f"1 is {LABELS['sex'][1]}" in sheets["sex"][1][0]


@pytest.mark.parametrize(("no", "yes"), [("No", "Yes"), ("False", "True"), ("n", "y")])
@pytest.mark.parametrize("codes", [(1, 2), (2, 1), (0, 1), (1, 0), (5, 0)])
def test_the_codes_of_no_and_yes_come_before_the_usual_0_and_1(run, no, yes, codes):
    rows = pd.DataFrame({"smoker": codes * 10, "y": [0.0, 10.0] * 10})
    pyreadstat.write_dta(rows, "d.dta", variable_value_labels={"smoker": dict(zip(codes, (no, yes), strict=True))})
    run("fit d.dta --target y --family gaussian --lambdas 0 --model m.json")
    model = lp.load("m.json")
    queries = [(in_sqlite, model.to_sql()), (in_duckdb, model.to_sql(dialect="duckdb"))]
    for cells in (codes, (no, yes)):
        new = pd.DataFrame({"smoker": cells})
        for found in (model.predict(new), *(engine(query, new)["prediction"] for engine, query in queries)):
            np.testing.assert_allclose(found.astype(float), [0, 10], atol=1e-6)
    if codes in [(1, 2), (5, 0)]:
        recoded = pd.DataFrame({"smoker": [0, 1]})
        with pytest.raises(ValueError, match=f"'smoker' has [01], but the training file had .*{codes[0]} for '{no}'"):
            model.predict(recoded)
        recoded.to_csv("new.csv", index=False)
        assert "but the training file had" in run("predict m.json new.csv").err
        assert all(engine(query, recoded)["prediction"].isna().sum() == 1 for engine, query in queries)


def test_a_marker_comes_before_a_word_for_no(run):
    rows = pd.DataFrame({"smoker": ["no", "yes", "0"] * 10, "y": [0.0, 10.0, 3.0] * 10})
    rows.to_csv("d.csv", index=False)
    run("fit d.csv --target y --na smoker=0 --missing indicate --lambdas 0 --model m.json")
    np.testing.assert_allclose(in_sqlite(lp.load("m.json").to_sql(), rows)["prediction"], rows["y"], atol=1e-6)


@pytest.mark.parametrize("flags", ["", "--missing impute", "--categorical site"])
def test_the_codes_of_encoded_years_are_never_read_as_years(run, predicted, trial, flags):
    codes = trial[0][["site", "sex", "time"]].assign(time=lambda table: table["site"] + table["time"] / 100)
    years = codes.assign(site=codes["site"].map({1: 1990, 2: 2005}))
    pyreadstat.write_dta(codes, "d.dta", variable_value_labels={"site": {1: "1990", 2: "2005"}})
    codes.to_csv("codes.csv", index=False)
    years.to_csv("years.csv", index=False)
    assert run(f"fit d.dta --target time --lambdas 0.01 --model m.json {flags}").status == 0
    model, expected = lp.load("m.json"), predicted("d.dta")
    np.testing.assert_array_equal(predicted("years.csv"), expected)
    np.testing.assert_allclose(model.predict(years), expected)
    np.testing.assert_allclose(in_sqlite(model.to_sql(), years)["prediction"], expected)
    for command in ("predict", "evaluate"):
        assert "in which 1 stood for 1990" in run(f"{command} m.json codes.csv --unseen average").err
    with pytest.raises(ValueError, match="in which 1 stood for 1990"):
        model.predict(codes, unseen="average")
    assert in_sqlite(model.to_sql(), codes)["prediction"].isna().all()
    assert len(predicted("codes.csv --not-na site=1 --not-na site=2 --unseen average")) == len(codes)


@pytest.mark.parametrize("kept", [[1, 2, 3], [1, 2]])
def test_labels_that_are_partly_numbers_are_not_taken_for_codes(run, predicted, trial, kept):
    labels = {1: "0", 2: "1", 3: "2 or more"}
    codes = trial[0][["cause"]].assign(y=trial[0]["cause"] + trial[0]["time"] / 100)
    pyreadstat.write_dta(codes, "d.dta", variable_value_labels={"cause": labels})
    assert run("fit d.dta --target y --smooth cause --lambdas 0.01 --model m.json").status == 0
    is_kept = codes["cause"].isin(kept)
    model, expected = lp.load("m.json"), predicted("d.dta")[is_kept]
    for rows in (codes, codes.assign(cause=codes["cause"].map(labels))):
        rows[is_kept].to_csv("new.csv", index=False)
        np.testing.assert_allclose(predicted("new.csv"), expected)
        np.testing.assert_allclose(model.predict(pd.read_csv("new.csv")), expected)
