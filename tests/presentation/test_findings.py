"""The report's findings agree with `predict`, and its account of the model's accuracy with the scores."""

import html
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exported_models import AT, model, people, response
from oracle import make
from plink_files import simulated_counts, write_plink

import lambdapath as lp
from lambdapath.api.result import fit_of
from lambdapath.presentation.effects import EffectList
from lambdapath.presentation.findings import Findings

SAVED = sorted(file for file in (Path(__file__).parents[1] / "saved").glob("*.json") if "expected" not in file.name)
PAIRS = (("age", "town"), ("year; --", "owner"), ('bo"nus', "grade"))


@pytest.fixture
def said(tmp_path):
    def first_screen(result, *arguments, **options):
        result.report(tmp_path / "report.html", *arguments, **options)
        page = (tmp_path / "report.html").read_text("utf-8")
        text = " ".join(
            html.unescape(re.sub("<.*?>", " ", page[page.index("<h1>") : page.index("<noscript>")])).split()
        )
        assert not re.search(r"\b(nan|inf|None)\b", text)
        return text

    return first_screen


def value_of(label, column):
    """Return a value of a column that a finding's label describes."""
    if label in ("missing", "(missing)"):
        return None
    if not pd.api.types.is_numeric_dtype(column) or pd.api.types.is_bool_dtype(column):
        levels = {" ".join(str(level).split()): level for level in column.dropna().unique()}
        return levels[label if label in levels else label.split(" to ")[0]]
    first = float(re.search(r"-?[\d.]+", label)[0])
    return first - 0.01 if label.startswith("under") else first


@pytest.mark.parametrize(
    ("kind", "missing", "pairs"),
    [
        ("gaussian", "error", PAIRS),
        ("poisson", "indicate", PAIRS),
        ("logit", "impute", None),
        ("probit", "error", None),
        ("multinomial", "error", PAIRS[1:2]),
        ("responses", "error", None),
        ("efron", "error", PAIRS),
    ],
)
def test_each_comparison_is_one_that_predict_makes(kind, missing, pairs, monkeypatch):
    monkeypatch.setattr("lambdapath.presentation.findings.MAX_TERMS", 12)
    path, training, _ = model(kind, missing, pairs)
    fit, chosen = fit_of(path), path._model(AT, None)
    findings = Findings(fit, chosen, [EffectList(fit, chosen, k) for k in range(fit.n_outputs)])
    checked = []
    for output, terms in enumerate(findings.comparisons):
        for found in (one for of_term in terms.values() for one in of_term):
            fixed = {}
            if found.condition:
                other, label = found.condition.removeprefix("where ").split(" is ")
                fixed[other] = value_of(label.strip("“”"), training[other])
            tables = [
                training.assign(**fixed, **{found.variable: value_of(end, training[found.variable])})
                for end in (found.start, found.end)
            ]
            eta = np.array([np.atleast_1d(path.predict(table, AT, "link").mean(axis=0)) for table in tables])
            predicted = fit.family.mean(eta)[:, output]
            change = np.diff(predicted if kind in ("probit", "multinomial") else eta[:, output])[0]
            if kind == "efron":
                time = float(re.search(r"by time ([\d.]+),", findings.headings()[1])[1])
                first = training.head(1)
                predicted = 1 - path.survival(first, AT, times=[time])[0] ** (predicted / path.predict(first, AT))
            assert found.predictions == [pytest.approx(predicted, rel=1e-6)]
            assert found.change == pytest.approx(change)
            checked.append(found)
    assert len(checked) >= 5
    assert any(found.condition for found in checked) or pairs != PAIRS


def test_the_change_in_a_number_is_realistic(said, tmp_path):
    rng = np.random.default_rng(0)
    rare = np.where(np.arange(1000) < 30, 500, 0)
    table = pd.DataFrame({"age": np.append(np.arange(999) % 50 + 20, 9999), "flag": rare > 0, "debt": rare[::-1]})
    table = table.astype(int).assign(price=lambda t: rng.normal(2 * t["age"] - 9 * t["flag"] + t["debt"] / 100, 1e-6))
    path = lp.fit_path(table, "price", lambdas=[0])
    path.save(tmp_path / "model.json")
    text = said(path)
    assert "raises predicted price by 80 where age is 64, compared with where it is 24" in text
    assert "flag 0 → 1 -9 " in text
    assert "debt 0 → 500 +5 " in text
    assert "has not been scored on rows that it did not see" in text
    assert "shrinks" not in text
    assert said(lp.load(tmp_path / "model.json")) == text


def test_variables_that_seldom_change_alone_are_marked(said, tmp_path):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 300))
    table = pd.DataFrame({"hits": 1e6 + a, "tries": -a - 0.3 * b, "age": c, "y": 9 * b + c + noise})
    lp.fit_path(table.assign(age=np.where(c > 2, np.nan, c)), "y", lambdas=[0], missing="impute").save(
        tmp_path / "model.json"
    )
    text = said(lp.load(tmp_path / "model.json"))
    assert "In the data, tries is highly correlated with hits" in text
    assert "correlated with tries" in text
    assert "correlated with age" not in text


def test_a_constant_column_that_stands_for_the_intercept_drives_nothing(said):
    table = pd.DataFrame({"one": 1.0, "flag": [0, 1] * 10})
    text = said(lp.fit_path(table, 9 + table["flag"], intercept=False, lambdas=[0]))
    assert "depend most on flag." in text
    assert "flag 0 → 1 +1 9 → 10 These are" in text


def test_one_odd_row_neither_leads_the_findings_nor_sets_the_scale(said):
    table = pd.DataFrame({"roof": ["clay"] + ["slate"] * 299, "size": np.arange(300) % 3})
    path = lp.fit_path(table, table["size"] - 90.0 * (table["roof"] == "clay"), lambdas=[0])
    text = said(path)
    assert "depend most on size." in text
    assert "clay → slate few rows have “clay” +90" in text
    roof = path.plot_effects().axes[1]
    assert roof.get_xlim()[0] > -3
    assert [label.get_text() for label in roof.texts] == ["← -90"]


def test_ratios_are_percentages_or_multiples(said):
    table = pd.DataFrame({"town": ["a", "b"] * 20})
    for rates, words in (
        ([4, 5], "raises predicted n by 25% where town is “b”"),
        ([6, 2], "by 67%"),
        ([1, 7], "by 7.00"),
    ):
        assert words in said(lp.fit_path(table.assign(n=rates * 20), "n", family="poisson", lambdas=[0]))


def test_an_effect_of_missing_values_alone_is_stated(said):
    x = np.tile([1.0, 2, 2, 1, np.nan], 20)
    path = lp.fit_path(pd.DataFrame({"x": x}), 5.0 * np.isnan(x), missing="indicate", lambdas=[0.01])
    assert "where x is missing, compared with where it is 1" in said(path)


def test_a_level_called_missing_is_not_a_missing_value(said):
    table = pd.DataFrame({"form": ["sent", "missing"] * 10})
    assert "is “sent”, compared with where it is “missing”." in said(lp.fit_path(table, [0, 1] * 10, lambdas=[0.01]))


def test_no_chance_is_rounded_to_certainty(said):
    x = np.linspace(-1, 1, 40)
    text = said(lp.fit_path(x[:, None], x > 0, family="binomial", lambdas=[1e-4]))
    assert "<0.001% → >99.999%" in text


def test_the_source_of_each_score_is_named(said):
    X, y = make(n=200)
    options = {"folds": 3, "n_lambdas": 8}
    cv = lp.cv_path(X[:150], y[:150], **options)
    errors = cv.results()["mean"]
    text = said(cv)
    assert f"By cross-validation in 3 folds: {1 - errors.min() / errors[0]:.0%} less squared error" in text
    assert "optimistic" in text
    assert "optimistic" not in said(cv, cv.lambdas[1])
    assert "no score at this λ" in said(cv, 0.123)
    assert "On 45 held-out rows" in said(lp.cv_path(X[:150], y[:150], holdout=0.3, n_lambdas=8))

    tested = cv.evaluate(X[150:], y[150:])
    score, null = tested.scores.loc["mse"]
    assert f"On a test set of 50 rows: {1 - score / null:.0%} less squared error" in said(cv, assessment=tested)
    assert re.search("By cross-val.*of another model", said(cv, cv.lambdas[1], assessment=tested))
    assert re.search("By cross-val.*no test of new", said(cv, assessment=cv.evaluate(X[:150], y[:150])))
    nested = lp.assess(X[:150], y[:150], outer=3, **options)
    assert "By nested cross-validation on 150 rows" in said(cv, assessment=nested)
    assert re.search("By cross-val.*another choice", said(cv, cv.lambdas[1], assessment=nested))


def test_a_stationary_point_is_not_called_an_optimum(said, tmp_path):
    assert "Small effects may be understated" in said(lp.fit_path(*make(), penalty=lp.MCP(), lambdas=[0.1]))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "stationary point" in page
    assert not re.search("optim(um|al)", page)


def test_survival_is_stated_at_the_times_that_were_asked_for(said):
    table, eta = people(400)
    y = response("efron", eta)
    path = lp.fit_path(table[:300], y[:300], family="cox", lambdas=[0.02])
    assert "Chance by time 0.5 and chance by time 1, for" in said(path, times=[1, 0.5])
    text = said(path, assessment=path.evaluate(table[300:], y[300:], times=[0.01, 2]))
    assert "Chance by time 0.01, for" in text
    assert "tenth" not in text  # Too few events are expected by then.
    with pytest.raises(ValueError, match="of a gaussian model, but this is a cox model"):
        said(path, assessment=lp.fit_path(table, eta, lambdas=[1]).evaluate(table, eta))
    with pytest.raises(ValueError, match="of an ordinal model"):
        said(
            path,
            assessment=lp.fit_path(table, np.arange(400) % 3, family="ordinal", lambdas=[1]).evaluate(
                table, np.arange(400) % 3
            ),
        )
    with pytest.raises(ValueError, match="times is for the cox"):
        said(lp.fit_path(table, eta, lambdas=[1]), times=1)


def test_a_band_of_one_integer_is_named_by_it(said):
    years = np.arange(120) % 6 + 1985
    for table, band in ((years, "1988"), (years + np.arange(120) // 60 / 2, "1988 to under 1989")):
        steps = {"x0": lp.Steps([1988, 1989])}
        path = lp.fit_path(table[:, None], 1.0 * (years == 1988), terms=steps, lambdas=[0.01])
        assert f"where x0 is {band}, compared" in said(path)
        assert ("to under" in path.explain()) == ("to under" in band)


def test_a_valley_is_mentioned(said):
    table = pd.DataFrame({"x": np.linspace(-1.3, 2, 200)})
    for y, turns in ((table["x"] ** 2, True), (np.exp(table["x"]), False)):
        assert ("falls, then rises" in said(lp.fit_path(table, y, terms="smooth", lambdas=[1e-3]))) == turns


def test_noise_and_the_empty_model(said):
    X, y = np.random.default_rng(1).normal(size=(80, 5)), np.random.default_rng(2).normal(size=80)
    cv = lp.cv_path(X, y, folds=3, n_lambdas=8)
    assert "was clearly better than a model with no variables" in said(cv)
    assert "The model uses no variable" in said(cv, cv.lambdas[0])
    assert "more squared error than a model with no variables" in said(cv, cv.lambdas[-1])
    by_r2 = lp.cv_path(X, y, folds=3, n_lambdas=8, metric="r2")
    assert re.search(r"folds: [\d.]+% more squared error than the mean", said(by_r2, by_r2.lambdas[-1]))


@pytest.mark.parametrize(
    ("family", "kind", "words"),
    [
        ("huber", "gaussian", "average error"),
        (lp.Quantile(0.9), "gaussian", "What predicts the 0.9 quantile of y"),
        ("negative_binomial", "poisson", "was observed in total than was predicted"),
        ("binomial", "logit", "the chance of y being yes at"),
        ("multinomial", "multinomial", "put in the wrong class"),
        ("ordinal", "multinomial", "Chance of it's b, for an average row"),
        ("cox", "efron", "C-index"),
        (lp.FineGray(), "efron", "What predicts the status being 1"),
    ],
)
@pytest.mark.filterwarnings("ignore:y has classes in words")
def test_each_family_has_plain_scores(said, family, kind, words):
    table, eta = people(300)
    y = response(kind, eta)
    cv = lp.cv_path(table[:200], y[:200], family=family, folds=3, n_lambdas=5, penalty_factor={"owner": 0})
    assert "of only the variables that were forced in" in said(cv)
    assert words in said(cv, assessment=cv.evaluate(table[200:], y[200:]))


def test_genotypes_count_variants_and_copies(said, tmp_path):
    counts = simulated_counts(120, 40)
    genotypes = lp.read_plink(write_plink(tmp_path / "study", counts))
    age = np.arange(120) % 30
    y = np.nan_to_num(counts[:, 3]) * 2 + age
    text = said(lp.fit_path(genotypes, y, covariates=pd.DataFrame({"age": age}), lambdas=[0.5]))
    assert "uses 1 of the 40 variants, and its one covariate" in text
    assert "rs3 0 → 1 copy of A" in text


@pytest.mark.parametrize("file", SAVED, ids=lambda file: file.stem)
def test_saved_files_of_every_version_have_findings(said, file):
    assert "The model uses" in said(lp.load(file))
