"""`--order` and `--event` give the model that a pandas Categorical gives in Python."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lambdapath as lp

GRADES = ["under 1,000", "mid", ">=high"]
ORDER = "--order 'grade=under 1,000,mid,>=high'"


@pytest.fixture
def loans(save):
    rng = np.random.default_rng(0)
    grade, x = rng.integers(3, size=150), rng.normal(size=150)
    y = grade**2 + x + rng.normal(size=150)
    table = pd.DataFrame({"grade": np.array(GRADES)[grade], "x": x, "y": y})
    save(table.to_csv(index=False))
    return table


@pytest.mark.parametrize(
    "flags",
    [
        f"{ORDER} --steps grade",
        f"{ORDER} --steps all --drop x",
        "--order 'grade=UNDER 1,000' --order grade=none,mid,'>=high' --steps grade",
    ],
)
def test_ordered_levels_take_steps(run, same_model, predicted, loans, flags):
    table = loans.drop(columns="x") if "--drop" in flags else loans
    table = table.assign(grade=pd.Categorical(loans["grade"], GRADES, ordered=True))
    options = {"terms": {"grade": lp.Steps()}, "folds": 3}
    same_model(run(f"cv data.csv --target y --folds 3 --json --model m.json {flags}"), table, "y", **options)
    np.testing.assert_allclose(predicted("data.csv"), lp.cv_path(table, "y", **options).predict(table))


@pytest.mark.parametrize("classes", [["low", "mid", "high"], [3, 1, 2]])
def test_the_classes_of_a_target_take_the_order(run, save, loans, classes):
    save(loans.assign(y=pd.qcut(loans["y"], 3, labels=classes)).to_csv(index=False))
    result = run(f"cv data.csv --target y --order y={','.join(map(str, classes))} --folds 3 --json --model m.json")
    assert json.loads(result.out)["classes"] == classes
    assert run("evaluate m.json data.csv").status == 0


@pytest.mark.parametrize(("event", "other"), [("DEAD", "LIVING"), (0, 1), (1, 2), (False, True)])
@pytest.mark.parametrize("file", ["data.csv", "parts"])
def test_the_event_is_the_class_that_is_modelled(run, save, predicted, loans, event, other, file):
    is_event = loans["y"] > 2
    table = loans.assign(y=np.where(is_event, event, other))
    save(table.to_csv(index=False))
    Path("parts").mkdir()
    table.to_parquet("parts/0.parquet")
    result = run(f"fit {file} --target y --event {str(event).lower()} --lambdas 0.02 --model m.json")
    assert result.status == 0, result.err
    expected = lp.fit_path(loans.assign(y=is_event), "y", family="binomial", lambdas=[0.02])
    np.testing.assert_allclose(predicted(file), expected.predict(loans), atol=1e-3)
    scores = json.loads(run("evaluate m.json data.csv --json").out)["scores"]
    assert scores["auc"]["score"] == pytest.approx(expected.score(loans.assign(y=is_event), metric="auc"), abs=1e-3)
    assert set(run("predict m.json data.csv --kind class").out.split()[1:]) == {str(event), str(other)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--target y --order grade=mid,'>=high'", "has 'under 1,000', which --order does not list"),
        ("--target y --order grade=mid,mid", "lists 'mid' twice"),
        ("--target y --order grad=a,b", "no column 'grad', which --order names"),
        (f"--target y {ORDER} --drop grade", "Both --drop and --order"),
        (f"--target grade {ORDER} --family poisson", "not fitted as classes"),
        (f"--target grade {ORDER} --event mid", "Both --order and --event"),
        ("--target y --order x --weights x", "but --weights needs numbers"),
        ("--target grade --event mid", "it names 1 of the 3 values"),
        ("--target y --steps grade", "--order"),
    ],
)
def test_a_mistake_is_named(run, loans, flags, message):
    result = run(f"cv data.csv {flags}")
    assert result.status == 2
    assert message in result.err


def test_a_new_file_need_not_have_every_kind_of_event(run, save, loans):
    table = loans.assign(y=np.exp(loans["y"]), status=["alive", "relapse", "dead"] * 50)
    save(table.to_csv(index=False))
    assert run("fit data.csv --target y,status --event relapse,dead --lambdas 0.02 --model m.json").status == 0
    expected = run("evaluate m.json data.csv --json").out
    save(table.replace("relapse", "dead").to_csv(index=False))
    assert run("evaluate m.json data.csv --json").out == expected


def test_the_summary_names_the_event_once(run, save, loans):
    save(loans.assign(y=np.exp(loans["y"]), status=["Dead", "Alive", "Alive"] * 50).to_csv(index=False))
    result = run("cv data.csv --target y,status --family cox --event Dead --folds 3")
    assert result.out.count("Event:") == 1
    assert "Event: Dead, in 50 training rows." in result.out
