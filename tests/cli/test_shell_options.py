"""The flags that are generated from the library's options, and the messages that name them."""

import json
import shlex
from dataclasses import dataclass
from typing import Annotated

import pandas as pd
import pytest
import typer
from oracle import make
from typer.testing import CliRunner

import lambdapath as lp
from lambdapath.cli.messages import format_flags, format_problem
from lambdapath.cli.options import library_options
from lambdapath.cli.parsing import with_groups
from lambdapath.errors import Argument, InputError, Row, Use
from lambdapath.inputs.arguments import unchecked
from lambdapath.inputs.options import CliForm, option

SAME_AS_IN_PYTHON = [
    {"l1_ratio": [0.5, 1], "scale_y": False, "n_lambdas": 20, "lambda_min_ratio": 0.01, "folds": 3, "seed": 4},
    {"lambdas": [0.2, 0.01], "standardize": False, "intercept": False, "tol": 1e-7, "max_iter": 500, "n_threads": 1},
    {"family": lp.Tweedie(1.3), "exposure": "years", "groups": "factors", "folds": 3, "repeats": 2, "metric": "mae"},
    {"family": lp.NegativeBinomial(2.0), "offset": "years", "fold_groups": "area", "folds": 4, "progress": False},
    {"penalty_factor": {"fuel": 0, "area=A": 2}, "lower": {"power": 0}, "upper": 0.1, "weights": "years"},
    {"groups": {"power": "a", "years": "a"}, "folds": "area", "max_features": 3},
    {"relax": True, "solver": "coordinate_descent", "n_lambdas": 5, "missing": "impute"},
]


@pytest.mark.parametrize("options", SAME_AS_IN_PYTHON)
def test_options_mean_what_they_do_in_python(run, save, same_model, policies, options):
    save(policies.to_csv(index=False))
    same_model(run(f"cv data.csv --target claims --json {format_flags(options)}"), policies, "claims", **options)


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        (
            "--steps age --smooth 'h: €' --increasing age --knots age=30,40,50 --knots 'h: €=4'",
            {"terms": {"age": lp.Steps([30, 40, 50], "increasing"), "h: €": lp.Smooth(4)}},
        ),
        ("--steps age --decreasing age --knots age=45.0", {"terms": {"age": lp.Steps([45], "decreasing")}}),
        ("--steps all --increasing age", {"terms": {"age": lp.Steps(monotone="increasing"), "h: €": lp.Steps()}}),
        ("--steps all --smooth age", {"terms": {"age": lp.Smooth(), "h: €": lp.Steps()}}),
        ("--smooth all --missing indicate", {"terms": "smooth", "missing": "indicate"}),
        ("--interact 'h: €:remote,age:region'", {"interactions": [("h: €", "remote"), ("age", "region")]}),
        ("--interact all --standardize-numbers", {"interactions": "all", "standardize": "numbers"}),
    ],
)
def test_term_flags_mean_what_terms_do_in_python(run, save, same_model, staff, typed, options):
    table = staff.rename(columns={"hours €": "h: €"})
    save(table.to_csv(index=False))
    same_model(run(f"cv data.csv --target salary --json --folds 3 --model m.json {typed}"), table, folds=3, **options)
    printed = [float(line) for line in run("predict m.json data.csv").out.split()[1:]]
    assert printed == pytest.approx(lp.load("m.json").predict(table))


def test_the_adaptive_lasso(run, save, same_model, staff):
    save(staff.to_csv(index=False))
    result = run("cv data.csv --target salary --json --penalty-factor adaptive --folds 3")
    same_model(result, staff, penalty_factor=lp.AdaptiveLasso(), folds=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--family tweedie --power 2", "--power must lie between 1 and 2"),
        ("--family quantile --level 90", "--level must lie between 0 and 1"),
        ("--theta 2", "--theta does not apply to the gaussian family. It goes with --family negative_binomial"),
        ("--family normal", "--family must be one of"),
        ("--l1-ratio half", "--l1-ratio takes numbers"),
        ("--tol 2", "--tol must be"),
        ("--lower age", "--lower takes COLUMN=NUMBER"),
        ("--weights aeg", "which --weights names. Did you mean 'age'"),
        ("--drop salary", "Both --drop and --target"),
        ("--steps aeg", "which --steps names. Did you mean 'age'"),
        ("--steps age --smooth age", "Both --steps and --smooth name 'age'"),
        ("--increasing age", "--steps or --smooth must too"),
        ("--steps all --smooth all", "contradict"),
        ("--steps age --knots 5", "--knots takes COLUMN=NUMBERS"),
        ("--interact age", "--interact takes pairs"),
        ("--interact age:sex", "no column 'sex', which --interact names"),
        ("--standardize-numbers --no-standardize", "contradict"),
        ("--sheet pay", "--sheet does not apply"),
        ("--decimal comma", "--decimal must be one mark"),
    ],
)
def test_a_bad_option_is_named_as_it_was_typed(run, save, staff, options, message):
    save(staff.to_csv(index=False))
    result = run(f"cv data.csv --target salary {options}")
    assert result.status == 2
    assert message in result.err


def test_infer_offers_only_what_it_takes(run):
    refused = ("cox", "tweedie", "gamma", "--ties", "--theta", "--standardize-numbers", "adaptive")
    for_cv, for_infer = (run(f"{command} --help").out for command in ("cv", "infer"))
    assert [word for word in refused if word in for_infer] == []
    assert all(word in for_cv for word in ("cox", "--event", "--ties", "adaptive"))
    assert "poisson" in for_infer


def test_a_new_option_group_gets_its_flags_automatically():
    @dataclass(frozen=True)
    class Bends:
        """Bending"""

        max_knots: int = option(30, unchecked, CliForm.INTEGER, "How many knots.")
        bent: tuple = option(None, unchecked, CliForm.COLUMNS, "Columns to bend.")
        secret: int = option(1, unchecked, CliForm.PYTHON_ONLY, "Only for Python.")

    def command(options):
        print(options.keywords(["a,b"]))

    command.__annotations__["options"] = Annotated[object, library_options(Bends)]
    app = typer.Typer()
    app.command()(with_groups(command))
    shown = CliRunner().invoke(app, ["--help"]).output
    assert [text in shown for text in ("Bending", "How many knots.", "30", "Only for")] == [True, True, True, False]
    given = CliRunner().invoke(app, ["--max-knots", "5", "--bent", "a,b", "--bent", "c,d"]).output
    assert given == "{'max_knots': 5, 'bent': ['a,b', 'c', 'd']}\n"


def test_message_parts_become_flags_and_text_is_left_alone():
    error = InputError(
        Argument("y", ("row 3",)), " has \"missing='x'\" in ", Row(0), ". Pass ", Use(scale_y=False), "."
    )
    assert format_problem(error) == "--target ('row 3') has \"missing='x'\" in data row 1. Pass --no-scale-y"


def test_formatted_flags_survive_the_shell(monkeypatch):
    monkeypatch.setattr("lambdapath.cli.messages.ON_WINDOWS", False)
    words = shlex.split(format_flags({"drop": ["it's $HOME", "a, b"], "na": ["?", "*"]}))
    assert words == ["--drop", "it's $HOME", "--drop", "a, b", "--na", "?", "--na", "*"]
    assert format_flags({"drop": ["price\n('EUR')"]}) == r"--drop $'price\n(\'EUR\')'"


def test_the_json_has_the_settings_that_the_family_learned(run):
    X, y = make("tweedie")
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv("amounts.csv", index=False)
    found = json.loads(run("fit amounts.csv --target y --family tweedie --json").out)["family_settings"]
    assert found == pytest.approx(vars(lp.fit_path(X, y, family="tweedie").family), rel=1e-4)


def test_help_shows_no_python_beside_a_flag(run):
    shown = run("cv --help").out
    assert "(l1)" in shown
    assert "<bool>" not in shown
    assert "()" not in shown
