"""Ordered classes and competing risks in the shell."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from oracle import close, make

import lambdapath as lp

LEVELS = ["low", "mid", "high", "top"]
QUICK = "--folds 3 --n-lambdas 6 --tol 1e-8"


def table_of(kind):
    X, y = make(kind, 150)
    return pd.DataFrame(X, columns=list("abcdef")), y


def read(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


def test_an_ordered_target_gets_the_ordinal_family(run):
    table, y = table_of("ordinal")
    table["grade"] = pd.Categorical.from_codes(y, LEVELS, ordered=True)
    table.to_csv("data.csv", index=False)
    expected = lp.cv_path(table, "grade", family="ordinal", folds=3, n_lambdas=6, tol=1e-8)
    command = f"cv data.csv --target grade --order grade={','.join(LEVELS)} {QUICK}"
    assert "(threshold after mid)" in run(f"{command} --model m.json").out
    found = json.loads(run(f"{command} --json").out)
    assert found["thresholds"] == pytest.approx(dict(zip(LEVELS[:-1], expected.thresholds(), strict=True)))
    chances = read(run("predict m.json data.csv"))
    assert list(chances) == [f"prediction_{level}" for level in LEVELS]
    close(chances, expected.predict(table))
    assert read(run("predict m.json data.csv --kind class"))["prediction"].isin(LEVELS).all()
    scores = json.loads(run("evaluate m.json data.csv --json").out)["scores"]
    assert scores["rps"]["score"] == pytest.approx(expected.score(table, metric="rps"))


@pytest.mark.parametrize(
    ("statuses", "flags"),
    [
        (["0", "1", "2"], "--family fine-gray"),
        (["2.0", "3.0", "1.0"], "--cause 3 --censored 2"),
        (["Alive", "Relapse", "Died"], "--cause relapse --censored alive"),
    ],
)
def test_competing_risks(run, statuses, flags):
    table, y = table_of("fine-gray")
    table.assign(time=y[:, 0], status=np.array(statuses)[y[:, 1].astype(int)]).to_csv("data.csv", index=False)
    expected = lp.cv_path(table, y, family=lp.FineGray(), folds=3, n_lambdas=6, tol=1e-8)
    assert run(f"cv data.csv --target time,status {flags} {QUICK} --model m.json").status == 0
    found = read(run("predict m.json data.csv --times 2,8"))
    assert list(found) == ["incidence_2", "incidence_8"]
    close(found, expected.incidence(table, times=[2, 8]))
    scores = json.loads(run("evaluate m.json data.csv --times 8 --json").out)["scores"]
    assert scores["brier"]["score"] == pytest.approx(expected.evaluate(table, y, times=8).brier["score"].item())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--cause cured --censored alive", "--cause is 'cured', which never occurs"),
        ("--cause relapse", "--censored is 0, which never occurs"),
        ("--censored alive --event relapse", "Give the event's status as --cause"),
        ("--family cox --cause relapse", "--cause does not apply to the cox family"),
    ],
)
def test_a_wrong_status_is_refused(run, flags, words):
    table, y = table_of("fine-gray")
    status = np.array(["alive", "relapse", "died"])[y[:, 1].astype(int)]
    table.assign(time=y[:, 0], status=status).to_csv("data.csv", index=False)
    assert words in " ".join(run(f"fit data.csv --target time,status {flags}").err.split())


@pytest.mark.parametrize(
    ("flags", "words"), [("", "--family fine_gray"), ("--event 2", "'0', '1' all count as censored")]
)
def test_another_family_on_competing_risks_says_so(run, flags, words):
    table, y = table_of("fine-gray")
    table.assign(time=y[:, 0], status=y[:, 1].astype(int)).to_csv("data.csv", index=False)
    assert words in " ".join(run(f"fit data.csv --target time,status --n-lambdas 3 {flags}").err.split())
