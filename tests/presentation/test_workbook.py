"""A workbook's rounded tables give the model's predictions, to the precision that it states."""

import re
import zipfile

import array_api_strict as xp
import dask.dataframe as dd
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse as sp
from exported_models import AT, GRADES, TERMS, in_sqlite, model, people
from oracle import close, make
from scipy.special import logit
from workbook_reader import apply_workbook, read_sheets, stated, table_of

import lambdapath as lp
from lambdapath.presentation.spreadsheet import sheet_names

PAIRS = (("owner", "year; --"), ("age", "town"), ('bo"nus', "grade"), ('bo"nus', "year; --"))


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.xlsx"


def assert_reproduces(file, rows, eta, at_most=0.02):
    found, allowed = apply_workbook(file, rows)
    errors = np.abs(found - np.reshape(eta, found.shape)).max(axis=0)
    assert (errors <= allowed).all()
    assert (allowed <= at_most).all()


@pytest.mark.parametrize(
    "case",
    [
        ("poisson", "impute", PAIRS),
        ("gaussian", "error", PAIRS),
        ("multinomial", "indicate", PAIRS),
        *((kind, "error", None) for kind in ("logit", "probit", "responses")),
    ],
    ids=lambda case: case[0],
)
def test_the_tables_alone_reproduce_the_predictions(file, case):
    path, training, new = model(*case)
    path.to_workbook(file, AT)
    rows = pd.concat([training, new])
    assert_reproduces(file, rows, path.predict(rows, AT, "link"))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e9])
def test_units_outliers_and_long_cuts_do_not_spoil_the_precision(file, scale):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: scale * rng.lognormal(0, 1.5, 600) for name in ("curve", "bands", "line")})
    rows["stamp"], rows["nodes"] = 1.7e12 + 1e9 * rng.random(600), rng.geometric(0.3, 600) - 1
    rows["single"] = np.float32(rng.choice([0.1, 0.7, 0.9, np.e, np.pi], 600))
    y = (
        np.sin(np.log(rows[["curve", "bands", "single"]] / scale)).sum(axis=1)
        + rows["stamp"] / 1e9
        + np.sqrt(rows["nodes"])
    )
    terms = {"curve": "smooth", "bands": "steps", "nodes": "smooth", "single": "steps"}
    path = lp.fit_path(rows, scale * (y + rows["line"] / scale / 9), terms=terms, lambdas=[1e-3 * scale])
    path.to_workbook(file)
    assert_reproduces(file, rows, path.predict(rows), 0.03 * scale)
    assert all(value % 1 == 0 for value in table_of(read_sheets(file)["nodes"])["Value"])


def test_observed_and_fitted_are_those_of_the_training_rows(file, policies):
    policies["w"] = np.linspace(1, 2, 600)
    options = {"family": "poisson", "exposure": "years", "weights": "w", "interactions": [("area", "fuel")]}
    path = lp.fit_path(policies, "claims", lambdas=[1e-4], **options)
    path.to_workbook(file)
    sheets = read_sheets(file)
    assert list(sheets) == ["Summary", "area", "fuel", "power", "area × fuel"]
    sums = policies.assign(p=path.predict(policies))[["years", "claims", "p"]].mul(policies["w"], axis=0)
    grid = table_of(sheets["power"])["Value"].to_numpy(float)
    nearest = np.abs(policies[["power"]].to_numpy() - grid).argmin(axis=1)
    for name, groups in {"area": policies["area"], "power": nearest}.items():
        found, expected = table_of(sheets[name]).query("Rows > 0"), sums.groupby(groups).sum()
        assert found["Rows"].tolist() == sums.groupby(groups).size().tolist()
        np.testing.assert_allclose(found["Weight (w × years)"].astype(float), expected["years"], atol=0.05)
        rates = expected[["claims", "p"]].div(expected["years"], axis=0)
        np.testing.assert_allclose(found[["Observed", "Fitted"]].astype(float), rates, atol=5e-4)
    pair = sheets["area × fuel"]
    start = [row[0] for row in pair].index("Rows") + 2
    assert [row[1:] for row in pair[start : start + 4]] == pd.crosstab(
        policies["area"], policies["fuel"]
    ).values.tolist()
    assert any("Multiply by years" in str(row[0]) for row in sheets["Summary"])

    path.save(file.with_suffix(".json"))
    lp.load(file.with_suffix(".json")).to_workbook(file)
    loaded = read_sheets(file)
    assert loaded["area"] == sheets["area"]
    assert loaded["area × fuel"] == pair[: len(loaded["area × fuel"])]
    assert table_of(loaded["power"]).equals(table_of(sheets["power"])[["Value", "Relativity"]])
    assert any("no longer has its training rows" in str(row[0]) for row in loaded["Summary"])

    lp.fit_path(dd.from_pandas(policies, 3), "claims", lambdas=[1e-4], **options).to_workbook(file)
    assert table_of(read_sheets(file)["area"])["Observed"].equals(table_of(sheets["area"])["Observed"])


@pytest.mark.parametrize("family", ["cox", lp.FineGray(1)], ids=str)
def test_a_baseline_gives_absolute_risks(file, family):
    rows, eta = people(300)
    rng = np.random.default_rng(0)
    rows = rows.assign(time=rng.exponential(np.exp(-eta)), status=rng.integers(2 + (family != "cox"), size=300))
    path = lp.fit_path(rows, ("time", "status"), family=family, strata="owner", terms=TERMS, lambdas=[AT])
    path.to_workbook(file, times=[0.5, 1])
    eta, allowed = apply_workbook(file, rows)
    sheets = read_sheets(file)
    baseline = table_of(sheets["Baseline"]).pivot(index="Stratum of owner", columns="Time", values="Cumulative hazard")
    hazards = baseline.loc[rows["owner"].astype(str)].to_numpy(float)
    free = path.survival(rows, times=[0.5, 1]) if family == "cox" else 1 - path.incidence(rows, times=[0.5, 1])
    assert np.abs(np.log(hazards) + eta - np.log(-np.log(free))).max() <= allowed
    text = path.equation(times=[0.5, 1])
    printed = {tuple(line.split()[:2]): float(line.split()[2]) for line in text.splitlines()[-4:]}
    centre = re.search(r"S0\(t\) \^ exp\(η(.*)\)", text)[1].replace(" ", "")
    power = np.exp(path.predict(rows, kind="link") + float(centre or 0))
    close([printed[str(owner), "1"] for owner in rows["owner"]] ** power, free[:, 1], 1e-4)
    town = table_of(sheets["town"])
    assert town["Observed"].sum() == (rows["status"] == 1).sum()
    assert town["Fitted"].sum() == pytest.approx(town["Observed"].sum(), rel=1e-3)


def test_ordered_classes_have_a_base_for_each_threshold(file):
    rows, eta = people()
    rows["y"] = pd.qcut(np.random.default_rng(0).logistic(3 * eta), 4, labels=GRADES)
    path = lp.fit_path(rows, "y", family="ordinal", terms=TERMS, interactions=[("owner", "town")], lambdas=[AT])
    path.to_workbook(file)
    assert_reproduces(file, rows, logit(1 - path.predict(rows).cumsum(axis=1)[:, :-1]))
    printed = [
        float(line.split()[1])
        for line in path.equation().splitlines()
        if line.startswith(("    poor", "    fair", "    good"))
    ]
    close(printed, path.thresholds(), 1e-5)
    assert path.effects().filter(like="threshold_").iloc[0].tolist() == path.thresholds().tolist()
    shares = table_of(read_sheets(file)["owner"])["Observed for best"].astype(float)
    close(shares, (rows["y"] == "best").groupby(rows["owner"]).mean(), 1e-4)


def test_a_quantile_is_not_compared_with_a_mean(file):
    rows, eta = people()
    path = lp.fit_path(rows, np.random.default_rng(0).normal(eta), family=lp.Quantile(0.9), lambdas=[AT])
    path.to_workbook(file)
    assert_reproduces(file, rows, path.predict(rows))
    assert list(table_of(read_sheets(file)["town"])) == ["Level", "Effect", "Rows"]


def test_many_numbers_share_a_sheet_and_an_empty_model_has_only_a_summary(file):
    X, y = make("poisson", p=300)
    X[0, 0] = np.nan
    path = lp.fit_path(X, y, family="poisson", l1_ratio=0.01, missing="impute", lambdas=[1e9, 0.1])
    rows = pd.DataFrame(X).add_prefix("x")
    for at, names in [(0.1, ["Summary", "Slopes"]), (1e9, ["Summary"])]:
        path.to_workbook(file, at)
        assert list(read_sheets(file)) == names
        assert_reproduces(file, rows, path.predict(X, at, "link"), 1e-4)


def test_the_storage_of_x_does_not_change_the_tables(file):
    X, y = make()
    tables = []
    for stored in (X, sp.csc_array(X), xp.asarray(X, device=xp.Device("device1"))):
        lp.fit_path(stored, y, lambdas=[0.1], tol=1e-9).to_workbook(file)
        tables.append(read_sheets(file)["x0"])
    assert tables[0] == tables[1] == tables[2]
    counts = np.random.default_rng(0).choice([0, 1, 2, -9], (80, 3))
    lp.fit_path(lp.Genotypes.from_array(counts), y, lambdas=[1e-3]).to_workbook(file)
    assert table_of(read_sheets(file)["x0"])["Rows"].tolist() == [sum(counts[:, 0] == k) for k in (0, 1, 2, -9)]


@pytest.mark.parametrize(("far", "sign"), [(60, -1), (60, 1), (5000, -1)])
def test_effects_stay_ratios_while_a_cell_can_hold_them(file, far, sign):
    rows = pd.DataFrame({"x": [*np.linspace(0, 1, 99), sign * -far]})
    y = np.exp(sign * rows["x"])
    path = lp.fit_path(rows, y, family="poisson", lambdas=[1e-3], standardize=False)
    path.to_workbook(file)
    assert ("too extreme for a cell" in str(read_sheets(file)["Summary"])) == (far == 5000)
    assert len(stated(read_sheets(file)["Summary"], "Largest relative error")) == (far == 60)
    assert_reproduces(file, rows, path.predict(rows, kind="link"))


def test_a_few_round_values_are_listed_as_they_are_and_a_check_gets_a_sheet(file):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"edema": rng.choice([0, 0, 0, 0.5, 1], 300), "baths": rng.integers(2, 9, 300) / 2})
    rows["flag"] = rng.integers(2, size=300)
    rows["y"] = rng.normal(rows.eval("edema * flag + sin(2 * baths)"), 0.1)
    path = lp.fit_path(rows, "y", terms={"baths": "smooth"}, interactions=[("edema", "flag")], lambdas=[1e-3])
    check = path.evaluate(rows, by="flag")
    path.to_workbook(file, assessment=check)
    sheets = read_sheets(file)
    for name in ("edema", "baths", "flag"):
        assert table_of(sheets[name])["Value"].tolist() == sorted(set(rows[name]))
    assert "whole effect where edema is 0.5" in sheets["flag"][1][0]
    assert_reproduces(file, rows, path.predict(rows))
    assert "no test of new ones" in sheets["Check"][1][0]
    close(stated(sheets["Check"], "mean absolute error"), check.scores.loc["mae", "score"], 1e-3)


def test_names_are_legal_and_text_is_never_a_formula(file):
    names = ["summary", "History", "=1+1", "a/b", "a:b", "'it's'", "x" * 40, "X" * 41, "🙂" * 20, "bell\a"]
    levels = ["=HYPERLINK(A1)", "#N/A", "+1", "007", "@x"]
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({name: rng.choice(levels, 100) for name in names}).assign(**{"=y": rng.normal(size=100)})
    lp.fit_path(rows, "=y", l1_ratio=0, lambdas=[1], categorical=names, interactions=[("=1+1", "a/b")]).to_workbook(
        file
    )
    book = openpyxl.load_workbook(file)
    assert book.sheetnames[1:] == [
        *("summary (2)", "History (2)", "=1+1", "a_b", "a_b (2)", "it's", "x" * 31, "X" * 27 + " (2)", "🙂" * 15),
        *("bell_x07", "=1+1 × a_b"),
    ]
    assert {cell.data_type for sheet in book for row in sheet for cell in row} == {"s", "n"}
    assert [cell.value for cell in book["a_b"]["A"][4:]] == sorted(levels)
    links = [cell.hyperlink.location for cell in book["Summary"]["A"] if cell.hyperlink]
    assert links == ["'" + name.replace("'", "''") + "'!A1" for name in book.sheetnames[1:]]
    assert sheet_names(["'", "", "\ud800"]) == ["_", "_ (2)", "_ud800"]


def test_a_refusal_leaves_an_older_file_as_it_was(file):
    path = model()[0]
    path.to_workbook(file, AT)
    before = file.read_bytes()
    with pytest.raises(ValueError, match=r"must end in \.xlsx"):
        path.to_workbook(file.with_suffix(".csv"), AT)
    with pytest.raises(ValueError, match="times is for a survival model"):
        path.to_workbook(file, AT, times=1)
    with pytest.raises(ValueError, match="21,000 slopes, and the limit is 20,000"):
        lp.fit_path(*make(n=5, p=21_000), l1_ratio=0, lambdas=[1]).to_workbook(file)
    with pytest.raises(ValueError, match="32,767 characters"):
        lp.fit_path(pd.DataFrame({"x": ["a", "b" * 40_000] * 5}), [0, 1] * 5, lambdas=[0.01]).to_workbook(file)
    with pytest.raises(ValueError, match="'x0' differ only in digits that a spreadsheet loses"):
        lp.fit_path(1e15 + np.arange(50.0)[:, None], np.arange(50), lambdas=[0.01]).to_workbook(file)
    X, y = make()
    path = lp.fit_path(X, y, lambdas=[0.1])
    X[0] += 1
    with pytest.raises(lp.DataChangedError):
        path.to_workbook(file)
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], before)
    assert zipfile.ZipFile(file).testzip() is None


@pytest.mark.parametrize("whole", [False, True])
def test_a_curve_may_jump_where_a_found_interaction_bands_it(file, whole):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"hour": rng.uniform(0, 24, 1500), "day": rng.choice(["work", "rest"], 1500)})
    rows["hour"] = rows["hour"].round() if whole else rows["hour"]
    y = rng.poisson(np.exp(1 + np.sin(rows["hour"] / 4) + (rows["day"] == "work") * rows["hour"].between(7, 12)))
    path = lp.fit_path(rows, y, family="poisson", terms="smooth", interactions="auto", lambdas=[0.003])
    path.to_workbook(file)
    sheets = read_sheets(file)
    assert table_of(sheets["hour"])["Value"].duplicated().any()
    assert table_of(sheets["hour"])["Rows"].sum() == 1500
    assert_reproduces(file, rows, path.predict(rows, kind="link"))
    close(in_sqlite(path.to_sql(), rows)["prediction"], path.predict(rows), 1e-9)


def test_an_offset_chooses_the_same_base_as_in_the_relativities(file):
    rows = pd.DataFrame({"cover": ["day"] * 30 + ["year"] * 10, "claims": [0, 0, 1] * 10 + [40, 60] * 5})
    offset = np.log(np.where(rows["cover"] == "day", 1, 365))
    path = lp.fit_path(rows, "claims", family="poisson", offset=offset, lambdas=[1e-3])
    path.save(file.with_suffix(".json"))
    for result in (path, lp.load(file.with_suffix(".json"))):
        result.to_workbook(file)
        found = table_of(read_sheets(file)["cover"])["Relativity"].astype(float)
        close(found, path.relativities()["relativity"], 1e-4)
        assert found.iloc[1] == 1
        assert_reproduces(file, rows, path.predict(rows, kind="link", offset=offset) - offset)


def test_the_example_of_interpolation_is_from_a_table_that_has_a_slope(file):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 80, 400), "dose": rng.uniform(size=400)})
    table.loc[:99, "age"] = np.nan
    y = 20 * table["age"].isna() + 5 * table["dose"] + rng.normal(size=400)
    lp.fit_path(table, y, terms="smooth", missing="indicate", lambdas=[0.5]).to_workbook(file, 0.5)
    assert re.search(r"a quarter of the way from [^,]+, dose has", str(read_sheets(file)))
