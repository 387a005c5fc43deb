"""The public signatures and docstrings: they agree with the table of options, and their examples run."""

import doctest
import importlib
import inspect
import re
from pathlib import Path
from typing import Any, get_args

import pytest

import lambdapath as lp
from lambdapath.api import signatures
from lambdapath.api.evaluation import NOT_FOR_INFER, NOT_FOR_STABILITY
from lambdapath.api.fitting import NOT_FOR_COMPARE_STARTS, StartComparison
from lambdapath.families import BUILT_IN
from lambdapath.inputs.options import (
    FIT_GROUPS,
    AssessOptions,
    FoldOptions,
    InferOptions,
    RuleOptions,
    StabilityOptions,
    defaults_of,
)
from lambdapath.selection.rules import RULES, RuleName, rule_name


def table(*groups, without=()):
    return {name: value for name, value in defaults_of(*groups, *FIT_GROUPS).items() if name not in without}


def estimator_table(*without, **changed):
    """An estimator takes `cv_path`'s options, less those that its families have no use for."""
    added = {"lam": RuleOptions.at, "cv": None, "unseen": "warn", "progress": False}
    return table(FoldOptions, without={"weights", "covariates", *without}) | added | changed


EXPECTED_OPTIONS = {
    "fit_path": table(),
    "cv_path": table(FoldOptions, RuleOptions),
    "cv_each": table(FoldOptions, RuleOptions),
    "compare_starts": table(without=NOT_FOR_COMPARE_STARTS),
    "assess": table(AssessOptions, FoldOptions, without={"init", "trace"}),
    "stability": table(StabilityOptions, without=NOT_FOR_STABILITY),
    "infer": table(InferOptions, without=NOT_FOR_INFER),
    "PathRegressor": estimator_table("strata"),
    "PathClassifier": estimator_table("strata", "exposure", "scale_y", "standardize_y", family=None),
    "PathSurvival": estimator_table("exposure", "scale_y", "standardize_y", family="cox"),
}
FITTING_FUNCTIONS = [name for name in EXPECTED_OPTIONS if name.islower()]
ESTIMATORS = [lp.PathRegressor, lp.PathClassifier, lp.PathSurvival]
RESULTS = [lp.Path, lp.CrossValidation, lp.CrossValidations, lp.Assessment, lp.Stability, StartComparison]

# Every public function, constructor and method that this package defines for the classes above.
CALLABLES = {getattr(lp, name) for name in [*EXPECTED_OPTIONS, "load", "select_lambda"]} | {
    method
    for owner in RESULTS + ESTIMATORS
    for name, method in inspect.getmembers(owner, inspect.isfunction)
    if not name.startswith("_") and method.__module__.startswith("lambdapath")
}
each_callable = pytest.mark.parametrize(
    "function",
    sorted(CALLABLES, key=lambda function: function.__qualname__),
    ids=lambda function: function.__qualname__,
)


def parameters_of(function):
    return {name: item for name, item in inspect.signature(function).parameters.items() if name != "self"}


def documented_parameters(function):
    """Return the name and the stated type of each entry in the docstring's Parameters section."""
    section = inspect.getdoc(function).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    headings = re.findall(r"^(\w[\w, ]*?)(?: : (.*))?$", section, re.MULTILINE)
    return [(name, stated) for names, stated in headings for name in names.split(", ")]


@pytest.mark.parametrize("name", EXPECTED_OPTIONS)
def test_the_keywords_and_their_defaults_are_those_of_the_table(name):
    parameters = parameters_of(getattr(lp, name))
    found = {key: item.default for key, item in parameters.items() if item.kind is item.KEYWORD_ONLY}
    assert found == EXPECTED_OPTIONS[name]
    assert parameters.keys() - found.keys() <= {"X", "y", "Y"}


@pytest.mark.parametrize("name", ["cv_path", "cv_each", "compare_starts", "assess", "stability", "infer"])
def test_an_option_has_the_type_that_it_has_in_fit_path(name):
    expected, found = parameters_of(lp.fit_path), parameters_of(getattr(lp, name))
    different = {key for key in found.keys() & expected.keys() if found[key].annotation != expected[key].annotation}
    assert different <= ({"family", "penalty_factor"} if name == "infer" else {"l1_ratio"})


@each_callable
def test_every_parameter_has_a_type(function):
    annotations = {name: item.annotation for name, item in parameters_of(function).items()}
    assert not [name for name, annotation in annotations.items() if annotation in (inspect.Parameter.empty, Any)]


@each_callable
def test_the_docstring_lists_each_parameter_once_with_its_true_default(function):
    parameters, documented = parameters_of(function), documented_parameters(function)
    assert sorted(name for name, _ in documented) == sorted(parameters)
    for name, stated in documented:
        default = parameters[name].default
        if ", default " in stated:
            assert eval(stated.rpartition(", default ")[2]) == default, name
        elif stated:
            assert default is (None if stated.endswith(", optional") else inspect.Parameter.empty), name


@pytest.mark.parametrize("result", RESULTS)
def test_every_public_member_of_a_result_has_a_docstring(result):
    members = inspect.getmembers(result, lambda member: callable(member) or isinstance(member, property))
    assert not [name for name, member in members if not name.startswith("_") and not member.__doc__]


def test_the_literal_types_list_every_choice():
    assert set(map(rule_name, get_args(RuleName))) == RULES.keys()
    assert set(get_args(signatures.MetricName)) == {name for kind in BUILT_IN.values() for name in kind()._metrics}
    assert set(get_args(signatures.FamilyName)) == BUILT_IN.keys()


@pytest.mark.parametrize("name", FITTING_FUNCTIONS)
def test_an_unknown_keyword_gets_a_helpful_error(name):
    with pytest.raises(TypeError, match=r"no argument 'wieghts'.*Did you mean 'weights'"):
        getattr(lp, name)([[0], [1]], [0, 1], wieghts=[1, 1])
    with pytest.raises(TypeError, match="Use l1_ratio"):
        getattr(lp, name)([[0], [1]], [0, 1], alpha=1)


@pytest.mark.parametrize(
    ("name", "options", "error"),
    [
        ("compare_starts", {"warm_start": True}, TypeError),
        ("assess", {"folds": 10, "at": "bic"}, ValueError),
        ("stability", {"relax": False}, ValueError),
        ("infer", {"l1_ratio": 1.0}, ValueError),
    ],
)
def test_an_option_without_meaning_is_refused_even_at_its_default(name, options, error):
    with pytest.raises(error, match=f"{name} does not take {next(iter(options))}: "):
        getattr(lp, name)([[0], [1]], [0, 1], **options)


def modules_with_examples():
    package = Path(lp.__file__).parent
    for file in sorted(package.rglob("*.py")):
        if ">>> " in file.read_text(encoding="utf-8"):
            yield ".".join(file.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")


@pytest.mark.parametrize("module", list(modules_with_examples()))
def test_the_examples_in_the_docstrings(module, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Empty globals make each example import what it uses, as its reader must.
    failed, tried = doctest.testmod(importlib.import_module(module), globs={})
    assert tried
    assert not failed
