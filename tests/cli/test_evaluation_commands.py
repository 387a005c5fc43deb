"""`assess`, `evaluate`, `stability`, `infer` and `cv --test` give the same results as the library."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lambdapath as lp

RATES = "--target claims --family poisson --exposure years"
QUICK = "--folds 3 --n-lambdas 10"
IN_PYTHON = {"family": "poisson", "exposure": "years"}


def printed(result):
    assert result.status == 0, result.err
    return json.loads(result.out)


def same_scores(record, expected):
    np.testing.assert_allclose(pd.DataFrame(record["scores"]).T.astype(float), expected.scores, 1e-6, 1e-9)


def test_assess(run, policies):
    policies = policies.assign(site=np.array(["01", "1", "b"])[np.arange(600) % 3])
    policies.to_csv("data.csv", index=False)
    command = f"assess data.csv {RATES} {QUICK} --outer site"
    expected = lp.assess(policies, "claims", outer="site", at="min", folds=3, n_lambdas=10, **IN_PYTHON)
    same_scores(printed(run(f"{command} --at min --json --plot scores.png --report report.html")), expected)
    assert Path("scores.png").stat().st_size > 10_000
    report = Path("report.html").read_text("utf-8")
    assert "Nested cross-validation, poisson family" in report
    assert "area=" in report
    assert "site=" not in report
    assert "There were 5 outer folds: λ = 0.01," in run(f"assess data.csv {RATES} --at 0.01").out


def test_evaluate_and_cv_test_agree_with_the_library(run, staff):
    staff = staff.assign(salary=np.where(staff["salary"] > 60_000, "high", "low"), share=1 + staff.index % 2)
    staff[:100].to_csv("old.csv", index=False)
    staff[100:].to_parquet("new.parquet")
    cv = lp.cv_path(staff[:100], "salary", family="binomial", weights="share", folds=3, n_lambdas=10)
    expected = cv.evaluate(staff[100:], at="min")
    command = f"cv old.csv --target salary --weights share {QUICK} --test new.parquet --at min"
    same_scores(printed(run(f"{command} --json --model model.json"))["test"], expected)
    assert repr(expected) in run(f"{command} --report report.html").out
    assert "Scores on 50 rows" in Path("report.html").read_text("utf-8")
    same_scores(printed(run("evaluate model.json new.parquet --at min --json")), expected)
    assert "which the BIC rule chose" in run("evaluate model.json new.parquet --at bic").out
    assert run("fit old.csv --target salary --model path.json").status == 0
    assert len(run("predict path.json new.parquet --at bic").out.splitlines()) == 51
    assert "part of the input" in run(f"{command} --model new.parquet").err


def test_survival_with_strata(run):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    rows = pd.DataFrame({"x": x, "time": rng.exponential(np.exp(-x)), "event": rng.random(200) < 0.7, "site": x > -0.2})
    rows.to_csv("data.csv", index=False)
    assert run("fit data.csv --target time,event --family cox --strata site --model model.json").status == 0
    expected = lp.fit_path(rows, ("time", "event"), family="cox", strata="site").evaluate(
        rows, at="aicc", times=[0.5, 1]
    )
    record = printed(run("evaluate model.json data.csv --at aicc --times 0.5,1 --json"))
    same_scores(record, expected)
    assert [line["time"] for line in record["brier"]] == [0.5, 1]
    assert "--times has 1e+06, which is past" in run("evaluate model.json data.csv --at aicc --times 1e6").err


def test_late_entry_needs_subjects(run):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=100), "start": rng.random(100), "event": rng.random(100) < 0.7})
    rows = rows.assign(stop=rows["start"] + rng.exponential(np.exp(-rows["x"])), id=[f"p{k}" for k in range(100)])
    rows.to_csv("data.csv", index=False)
    fitted = "data.csv --target start,stop,event --family cox --lambdas 0.01"
    assert run(f"fit {fitted} --drop id --model model.json").status == 0
    assert "--times needs --subjects" in run("evaluate model.json data.csv --at 0.01 --times 1").err
    expected = lp.load("model.json").evaluate(rows, times=1, subjects="id")
    same_scores(printed(run("evaluate model.json data.csv --at 0.01 --times 1 --subjects id --json")), expected)
    assert "Brier score at 1" in run(f"assess {fitted} --times 1 --subjects id --report report.html").out
    assert Path("report.html").exists()


def test_stability(run, policies):
    policies.to_csv("data.csv", index=False)
    expected = lp.stability(policies, "claims", pairs=4, false_selections=3, **IN_PYTHON)
    command = f"stability data.csv {RATES} --pairs 4 --false-selections 3"
    assert printed(run(f"{command} --json"))["table"] == expected.table.to_dict("records")
    assert run(f"{command} --plot votes.svg").out.strip() == repr(expected)
    assert "--false-selections 0.6667" in run(f"stability data.csv {RATES} --false-selections 0.5").err


def test_infer(run, policies):
    policies = policies.assign(broker=policies.index // 10)
    policies.to_csv("data.csv", index=False)
    expected = lp.infer(policies, "claims", on=["area=A", "power"], cluster="broker", level=0.9, **IN_PYTHON)
    command = f"infer data.csv {RATES} --on area=A,power --cluster broker --level 0.9"
    found = pd.DataFrame(printed(run(f"{command} --json"))["estimates"]).T
    np.testing.assert_allclose(found[expected.columns].astype(float), expected, 1e-6)
    words = " ".join(run(command).out.split())
    assert all(phrase in words for phrase in ("at 90%", "within 60 clusters", "compared with area=B", "named before"))


def test_infer_on_a_panel(run):
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(300), 10)
    rows = pd.DataFrame({"firm": firm, "year": year, "x": rng.normal(firm), "size": firm % 7, "y": rng.normal(year)})
    rows.to_csv("data.csv", index=False)
    for flags, options in {
        "--absorb firm,year": {"absorb": ["firm", "year"]},
        "--cluster firm --absorb firm --absorb year": {"cluster": "firm", "absorb": ["firm", "year"]},
        "--cluster firm --cluster year": {"cluster": ["firm", "year"]},
    }.items():
        found = printed(run(f"infer data.csv --target y --on x {flags} --json"))["estimates"]["x"]
        expected = lp.infer(rows, "y", on="x", **options).loc["x"]
        assert [found["estimate"], found["se"]] == pytest.approx(expected[["estimate", "se"]].tolist())
    words = " ".join(run("infer data.csv --target y --on size --cluster firm,year").out.split())
    assert "within 30 clusters and within 10 clusters" in words
    assert "leave out firm, since size is constant within each of its levels" in words


@pytest.mark.parametrize("command", ["assess", "stability", "infer --on age"])
def test_a_faulty_file_gets_its_remedies(run, staff, command):
    staff.astype({"age": object}).replace({"age": {30: "?"}}).to_csv("data.csv", index=False)
    result = run(f"{command} data.csv --target salary")
    assert result.status == 2
    assert result.err.strip().endswith("--na '?' --missing drop")


def test_misplaced_options(run, staff):
    staff.to_csv("data.csv", index=False)
    for line, words in {
        "cv data.csv --target salary --times 1": "--times is for --test",
        "cv data.csv --target salary --test absent.csv": "absent.csv",
        "infer data.csv --target salary --on agee": "Did you mean 'age'",
        "assess data.csv --target salary --outer 999": "--outer 150",
    }.items():
        result = run(line)
        assert (result.status, words in result.err) == (2, True), result.err


def test_forward_folds_read_dates_and_keep_a_numeric_time_unless_it_is_dropped(run, policies):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) * 7 % 200, "D")
    policies.assign(day=days.strftime("%d/%m/%Y"), t=days.day_of_year).to_csv("data.csv", index=False)
    expected = lp.cv_path(policies, "claims", forward=days, folds=3, n_lambdas=10, **IN_PYTHON)
    for flags in ("--forward day --drop t", "--forward t --drop t,day"):
        found = printed(run(f"cv data.csv {RATES} {QUICK} {flags} --json"))
        np.testing.assert_allclose(list(found["coefficients"].values()), expected.coef(), 1e-6)
    assert "t" in printed(run(f"cv data.csv {RATES} {QUICK} --forward t --drop day --json"))["coefficients"]
    assert "Use fewer, such as --folds 199" in run(f"cv data.csv {RATES} --forward day --folds 200").err


def test_by_takes_any_column_even_a_dropped_one(run, policies):
    policies.assign(month=np.arange(600) % 12 + 1).to_csv("data.csv", index=False)
    fit = f"data.csv {RATES} {QUICK} --drop month --by month,area,month:area --json"
    tested = printed(run(f"cv {fit} --test data.csv --model m.json"))["test"]["by"]
    assert [line["level"] for line in tested[:12]] == [str(month) for month in range(1, 13)]
    assert printed(run("evaluate m.json data.csv --by month,area,month:area --json"))["by"] == tested
    nested = printed(run(f"assess {fit} --outer 2 --report r.html"))["by"]
    np.testing.assert_allclose([line["observed"] for line in nested], [line["observed"] for line in tested])
    assert "By month" in Path("r.html").read_text("utf-8")
    assert "no column 'mont', which --by names" in run("evaluate m.json data.csv --by mont").err
