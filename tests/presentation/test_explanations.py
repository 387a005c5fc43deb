"""Explanations and summaries: each sentence is true of the model in hand."""

import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from exported_models import AT, model
from oracle import make, orthogonal

import lambdapath as lp
from lambdapath.presentation.formatting import format_number, format_ratio
from lambdapath.presentation.tables import coefficients_by_rule
from lambdapath.selection.rules import RULES


def flat(text):
    return " ".join(text.split())


def test_numbers_have_one_style():
    values = [37654.3, -0.0, 0.0123456, 1.2e-7, 99999.9, 3e12]
    assert list(map(format_number, values)) == ["37,650", "0", "0.01235", "1.2e-07", "100,000", "3e+12"]
    assert list(map(format_ratio, [1.4812, 1.4, 1.000321, 0.9612, 1, 1234.0])) == [
        *("×1.48", "×1.40", "×1.00032", "×0.961", "×1", "×1,230")
    ]


def test_the_explanation_starts_with_the_intercept_and_compares_levels_with_their_base(staff):
    cv = lp.cv_path(staff, "salary")
    words, effects = flat(cv.explain("min")), cv.effects("min")
    region = effects[effects["variable"] == "region"].set_index("level")
    assert f"Intercept: {format_number(effects['effect'][0])}," in words
    assert words.index("Intercept") < words.index("age +") < words.index("minimum rule")
    assert f"3 levels; the base is {region['rows'].idxmax()}, {region['rows'].max()} rows" in words
    other = region["effect"].abs().idxmax()
    assert f"{format_number(region['effect'][other])} against the base level" in words
    assert "region=" not in words
    typical = staff.assign(region=region["rows"].idxmax(), grade="A3", remote=False)
    assert f"at their means it is {format_number(cv.predict(typical, 'min').mean())}." in words


def test_entries_are_in_the_order_of_their_spread():
    path, training, _ = model("poisson", "indicate")
    words = path.explain(AT)
    spreads = path.predict(training, AT, "terms").drop(columns="(base)").std().sort_values(ascending=False)
    assert re.findall(r"^  (\S.*?)  ", words, re.MULTILINE) == list(spreads.index)
    assert ">=" not in words
    assert "~" not in words
    city = path.effects(AT).query("variable == 'town' and level == 'city'").iloc[0]
    assert f"city {format_ratio(city['ratio'])} against the base level, {city['rows']} rows" in flat(words)


def test_the_cost_of_the_simpler_model_is_a_share_of_the_gain(staff):
    cv = lp.cv_path(staff, "salary", at="1se")
    share = (cv.mean[cv.lambdas == cv.lambda_1se][0] - cv.mean.min()) / (cv.mean[0] - cv.mean.min())
    words = flat(cv.explain())
    assert "one-standard-error rule chose" in words
    assert f"gives up {share:.1%} of what the best gains over the empty model" in words
    for at in (123.0, cv.lambdas[3]):
        assert "chose" not in cv.explain(at)
    assert "not cross-validated" in flat(cv.explain(123.0))
    differences = cv.fold_scores[:, cv.lambdas == cv.lambda_1se] - cv.fold_scores[:, cv.lambdas == cv.lambda_min]
    errors = differences.mean() / (differences.std(ddof=1) / np.sqrt(10))
    assert f"better by {format_number(errors, 2)} standard errors of the folds' paired differences" in words
    for text in (words, flat(repr(cv))):
        assert "Prefer lambda_min for prediction" in text


def test_a_clear_effect_that_the_simpler_model_drops_is_not_called_noise():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"g": rng.choice(["a", "b"], 10_000)})
    cv = lp.cv_path(table, rng.lognormal(7 + 0.2 * (table["g"] == "b"), 1.3), family="gamma")
    assert cv.coef().any()
    assert not cv.coef("1se").any()
    assert "No λ beat" not in repr(cv)
    assert "rule gives the empty model, although lambda_min beats it by" in flat(repr(cv))


def test_words_can_be_printed_on_a_pipe_that_lacks_their_symbols(staff, monkeypatch):
    cv = lp.cv_path(staff.rename(columns={"age": "年齢"}), "salary", terms="steps")
    monkeypatch.setattr("sys.stdout", pipe := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    print(cv, cv.explain(), cv.equation(), flush=True)
    printed = pipe.buffer.getvalue().decode("cp1252")
    for phrase in ("at lambda = ", "eta = ", "[\\u5e74\\u9f62 >= ", "hours €"):
        assert phrase in printed


def test_it_says_when_nothing_beat_the_empty_model():
    rng = np.random.default_rng(2)
    cv = lp.cv_path(rng.normal(size=(60, 8)), rng.normal(size=60))
    assert not cv.coef().any()
    for text in (cv.explain(), repr(cv)):
        assert "No λ beat the empty model" in flat(text)
    assert "shrinks" not in cv.explain()
    assert "No λ beat" not in repr(lp.cv_path(*make()))


@pytest.mark.parametrize("name", RULES)
def test_every_rule_is_explained_by_its_reason(name):
    rule = RULES[name]
    for fit in [lp.cv_path] if rule.needs_folds else [lp.fit_path, lp.cv_path]:
        assert f"The {rule.title} chose this λ: {rule.reason.format(scored='cross-validated')}." in flat(
            fit(*make()).explain(name)
        )


def test_unpenalized_columns_are_listed_separately():
    X, y = make(p=40)
    table = pd.DataFrame(X).add_prefix("x").assign(duplicate=np.arange(80) % 2, treated=np.arange(80) % 2)
    path = lp.fit_path(table, y, penalty_factor={"treated": 0}, lambdas=[9, 0.001])
    unpenalized, others = path.explain(0.001).split("Unpenalized")[1].split("Penalized,")
    assert re.findall(r"^  (\S+)", unpenalized, re.MULTILINE) == ["treated"]
    assert "treated" not in others
    assert f"And {np.count_nonzero(path.coef(0.001)) - 13} more" in others
    assert "shrinks the coefficients" not in flat(path.explain(9))


def test_ridge_wide_and_relaxed_fits():
    X, y = make(p=200)
    ridge = flat(lp.fit_path(X, y, l1_ratio=0).explain(5.0))
    assert "still in the model" in ridge
    assert "A zero" not in ridge
    assert "Not in the model" not in ridge
    cv = lp.cv_path(X, y, relax=True, folds=3, lambdas=[0.5, 0.3, 0.2])
    refit = flat(cv.explain("min", gamma=0))
    assert "more columns than rows" in refit
    assert "refitted without the penalty" in refit
    assert "shrinks" not in refit
    j = np.abs(cv.coef("min", "standardized", gamma=0)).argmax()
    assert f"{format_number(cv.coef('min', gamma=0)[j])} per unit" in refit
    assert f"chose this λ, but with γ = {cv.gamma_min:g}" in flat(cv.explain("min", gamma=0.4))
    assert "penalty" not in lp.fit_path(*make(), lambdas=[0]).explain(0)


def test_duplicates_are_named(staff):
    words = flat(lp.cv_path(staff.assign(months=12 * staff["age"]), "salary").explain())
    assert "'age' has duplicates: 'months'. As far as the data go, the choice among them was arbitrary" in words
    assert "duplicates" not in lp.fit_path(*orthogonal(1.0, 1.0)).explain(0.5)


def test_classification_and_cox_models_are_described_in_their_terms():
    assert "odds ratio multiplies the odds of y being yes" in flat(model("logit")[0].explain(AT))
    assert "×" not in model("probit")[0].explain(AT)
    assert model("multinomial")[0].explain(AT).count("Intercept") == 3
    cox = flat(model("efron")[0].explain(AT))
    assert "hazard ratio" in cox
    assert "Intercept" not in cox


def test_the_summary_says_what_was_done_to_the_data(staff):
    staff.loc[:2, "salary"] = np.nan
    staff.loc[2:6, "hours €"] = np.nan
    mixed = repr(lp.cv_path(staff, "salary", missing="impute", l1_ratio=0.5, terms={"age": lp.Steps()}))
    for phrase in (
        "3 rows dropped, and 4 rows with imputed values",
        "divided by sd(y)",
        "Response: salary",
        "Steps: age",
    ):
        assert phrase in mixed
    assert "7 rows dropped." in repr(lp.fit_path(staff, "salary", missing="drop"))
    assert "chance of True, against False" in repr(lp.fit_path(staff.dropna(), "remote", family="binomial"))


class Tags(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("fit", [lp.fit_path, lp.cv_path])
def test_names_stay_text_in_a_terminal_and_a_notebook(fit):
    X, y = make(p=2)
    name = "<img src=x> $a$\x1b[2J"
    result = fit(pd.DataFrame(X, columns=[name, "b"]).assign(**{"<i>y": y}), "<i>y", terms={name: lp.Steps()})
    at = result.lambdas[-1]
    assert "\x1b" not in result.explain(at) + result.equation(at) + repr(result)
    page = Tags(result._repr_html_())
    assert "table" in page.tags
    assert not page.tags & {"img", "i"}
    assert "<img src=x> $a$" in page.text
    assert ("Intercept" in page.text) == (fit is lp.cv_path)


def test_variables_of_extreme_size_stay_readable():
    X, y = make("poisson", p=3)
    table = pd.DataFrame({"time": 1.7e9 + 100 * X[:, 0], "tiny": 1e-9 * X[:, 1], "huge": 1e15 * X[:, 2]})
    path = lp.fit_path(table, y, family="poisson", terms={"time": lp.Smooth()}, lambdas=[1e-3])
    words = path.explain(1e-3)
    assert f"×exp({format_number(path.coef(1e-3)[-1])}) per unit" in words
    assert re.search(r"tiny +×[\d.]+ per standard deviation", words)  # A unit is far more than its whole range.
    low = float(re.search(r"from ([\d,]+) to", words)[1].replace(",", ""))
    assert low == pytest.approx(table["time"].min(), abs=1)


@pytest.mark.parametrize(("factors", "is_arbitrary"), [([0, 0, 1], True), ([0, 1, 1], False), ([1, 1, 1], True)])
def test_duplicates_among_unpenalized_columns(factors, is_arbitrary):
    X, y = make(p=2)
    text = lp.fit_path(X[:, [0, 0, 1]], y, penalty_factor=factors, lambdas=1e-3).explain(1e-3)
    assert ("arbitrary" in text) == is_arbitrary


def test_a_smooth_whose_only_effect_is_of_its_missing_values_is_not_called_straight():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.uniform(20, 80, 400)}).mask(rng.random((400, 1)) < 0.2)
    y = 5 * table["age"].isna() + rng.normal(size=400)
    cv = lp.cv_path(table, y, terms={"age": "smooth"}, missing="indicate", lambdas=[1.0, 0.5])
    assert "no slope of its own" in cv.explain()
    assert re.search(r"age +no slope", "\n".join(coefficients_by_rule(cv._fit, {"min": (cv.lambda_min, 1.0)}, 0)))
