"""Exporting a model with --effects and --sql, and predicting each term's contribution."""

import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from workbook_reader import apply_workbook

import lambdapath as lp

FIT = "data.csv --target claims --family poisson --exposure years --steps power"


@pytest.fixture
def cv(policies, save):
    policies["area"] = policies["area"].replace({"A": "=SUM(A1)"})
    save(policies.to_csv(index=False))
    return lp.cv_path(policies, "claims", family="poisson", exposure="years", terms={"power": lp.Steps()})


def test_effects_and_sql_use_the_rule_in_at(run, cv):
    result = run(f"cv {FIT} --at min --effects effects.csv --sql model.sql")
    assert "power>=" not in result.out
    assert "bands" in result.out
    found, expected = pd.read_csv("effects.csv"), cv.effects("min")
    numbers = ["low", "high", "effect", "slope", "ratio", "rows"]
    np.testing.assert_allclose(found[numbers], expected[numbers].astype(float), rtol=1e-6)
    assert "'=SUM(A1)" in set(found["level"])
    assert "WHEN '=SUM(A1)' THEN" in Path("model.sql").read_text()

    assert run(f"fit {FIT} --at 0.001 --effects effects.xlsx").status == 0
    cells = {cell.value: cell.data_type for cell in openpyxl.load_workbook("effects.xlsx")["area"]["A"]}
    assert cells["=SUM(A1)"] == "s"
    rows = pd.read_csv("data.csv").assign(years=1)
    eta, allowed = apply_workbook("effects.xlsx", rows)
    np.testing.assert_allclose(eta[:, 0], cv.predict(rows, 0.001, "link"), atol=allowed[0] + 1e-4)


def test_a_saved_model_is_exported_with_its_times(run, save, staff):
    save(staff.assign(left=np.arange(150) % 3 > 0).to_csv(index=False))
    flags = "--times 40000,50000 --dialect mysql --unseen average --table hr.staff --keep age,grade --sql"
    assert run(f"cv data.csv --target salary,left --family cox --model m.json {flags} first.sql").status == 0
    assert run(f"export m.json --effects risk.xlsx {flags} second.sql").status == 0
    options = {"dialect": "mysql", "unseen": "average", "keep": ["age", "grade"], "times": [4e4, 5e4]}
    expected = lp.load("m.json").to_sql(table=("hr", "staff"), **options) + "\n"
    assert Path("first.sql").read_text("utf-8") == Path("second.sql").read_text("utf-8") == expected
    assert pd.read_excel("risk.xlsx", "Baseline", header=3)["Time"].tolist() == [4e4, 5e4]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"fit {FIT} --sql model.sql", "--at"),
        (f"fit {FIT} --sql model.sql --at min", "needs no folds"),
        (f"fit {FIT} --at 0.1", "--at is for"),
        (f"cv {FIT} --effects effects.doc", ".xlsx"),
        (f"cv {FIT} --sql model.sql --dialect oracle", "--dialect must be one of 'duckdb', 'sqlite'"),
        (f"cv {FIT} --dialect mysql", "--dialect is for --sql"),
        (f"cv {FIT} --sql model.sql --unseen warn", "--unseen must be one of 'error', 'average'"),
        (f"cv {FIT} --effects effects.csv --times 1", "--times is for"),
        ("export m.json", "Name a file to write"),
        (f"cv {FIT} --effects data.csv", "part of the input"),
    ],
)
def test_mistakes_are_refused_before_any_work(run, cv, line, message):
    result = run(line)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_lambda_can_be_given_as_it_was_printed(run, save, staff):
    save(staff.to_csv(index=False))
    first = run("fit data.csv --target salary --model m.json").out.partition("deviance explained")[2].split()[0]
    assert "," in first
    found = pd.read_csv(io.StringIO(run(f"predict m.json data.csv --at {first}").out))
    np.testing.assert_allclose(found["prediction"], staff["salary"].mean())


def test_cv_takes_any_rule(run, save, staff):
    save(staff.to_csv(index=False))
    record = json.loads(run("cv data.csv --target salary --n-lambdas 8 --folds 3 --at bic --json").out)
    expected = lp.cv_path(staff, "salary", n_lambdas=8, folds=3).coef("bic")
    np.testing.assert_allclose(list(record["coefficients"].values()), expected)


@pytest.mark.parametrize(("target", "suffix"), [("salary", ""), ("region", "_north")])
def test_contributions_add_up_to_the_linear_predictor(run, save, staff, target, suffix):
    save(staff.to_csv(index=False))
    run(f"fit data.csv --target {target} --lambdas 0.01 --model m.json")
    parts, link = (
        pd.read_csv(io.StringIO(run(f"predict m.json data.csv --kind {kind}").out)) for kind in ("terms", "link")
    )
    assert f"age{suffix}" in parts
    np.testing.assert_allclose(parts.filter(regex=f"{suffix}$").sum(axis=1), link[f"prediction{suffix}"])
