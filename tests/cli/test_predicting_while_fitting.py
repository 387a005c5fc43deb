"""`cv --predict` gives the library's predictions and prediction intervals."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lambdapath as lp

CV = "cv past.csv --folds 3 --n-lambdas 10"
NEW = "--predict next.csv --output out.csv"


@pytest.fixture
def days(run):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": np.arange(130), "shop": rng.choice(["a", "b"], 130)})
    table = table.assign(**{name: rng.normal(size=130).round(3) for name in ("x", "noise", "z")})
    table["y"] = (table.eval("2 * x + (shop == 'a')") + rng.normal(size=130)).round(3)
    table[:120].to_csv("past.csv", index=False)
    table[120:].drop(columns="y").to_csv("next.csv", index=False)
    return table[:120], table[120:]


@pytest.mark.parametrize(
    ("target", "options"), [("y", {}), ("y", {"family": "huber"}), ("y", {"forward": "day"}), ("y,z", {})]
)
def test_intervals_are_the_librarys(run, days, target, options):
    past, new = days
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    result = run(f"{CV} --target {target} {flags} --at 1se {NEW} --keep day --interval 0.8")
    assert result.status == 0, result.err
    model = lp.cv_path(past, tuple(target.split(",")), folds=3, n_lambdas=10, at="1se", **options)
    found, ends = pd.read_csv("out.csv"), model.predict_interval(new, level=0.8)
    assert found["day"].tolist() == new["day"].tolist()
    for name, expected in (("prediction", model.predict(new)), ("lower", ends[..., 0]), ("upper", ends[..., 1])):
        np.testing.assert_allclose(found.filter(like=name).squeeze(), expected, rtol=1e-7)


def test_without_an_interval_the_file_is_what_predict_writes(run, days):
    past = days[0].assign(y=np.exp(days[0]["y"]), dead=days[0]["day"] % 2)
    past.to_csv("past.csv", index=False)
    assert run(f"{CV} --target y,dead --family cox {NEW} --times 1,2 --model m.json").status == 0
    assert Path("out.csv").read_text("utf-8") == run("predict m.json next.csv --times 1,2").out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--interval 0.9", "--interval is for --predict"),
        ("--predict next.csv", "Name it with --output"),
        (f"{NEW} --interval 90", "--interval must be"),
        (f"{NEW} --interval 0.9 --family quantile", "gaussian and huber families, not quantile"),
        (f"{NEW} --keep nothing", "no column 'nothing', which --keep names"),
        (f"{NEW} --effects out.csv", "same file name"),
        ("--predict next.csv --output next.csv", "part of the input"),
    ],
)
def test_a_mistake_is_refused_before_the_fit(run, days, flags, message):
    result = run(f"{CV} --target y {flags}")
    assert (result.status, result.out) == (2, "")
    assert message in result.err
