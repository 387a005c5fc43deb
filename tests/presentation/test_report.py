"""The HTML report, in a real browser."""

import re
import subprocess
from itertools import chain

import matplotlib
import numpy as np
import pandas as pd
import pytest
from exported_models import TERMS, people, response
from oracle import make
from playwright.sync_api import sync_playwright
from plink_files import simulated_counts, write_plink

import lambdapath as lp
from lambdapath.presentation.formatting import format_exp, format_number, format_ratio, format_signed

NAMES = ["</script><b id=injected>", "$x$ {{ 7 * 7 }} <!--", "_hidden &amp;"]
PHONE = {"viewport": {"width": 320, "height": 640}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    errors, contexts = [], []

    def show(result, *arguments, device=None, **options):
        contexts.append(browser.new_context(offline=True, **device or {}))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))
        result.report(tmp_path / "report.html", *arguments, **options)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture(scope="module")
def tariff():
    table, eta = people(with_missing=True)
    table = table.assign(claims=response("poisson", eta))
    options = {"terms": TERMS, "interactions": [("owner", "year; --")], "missing": "indicate", "n_lambdas": 30}
    return lp.cv_path(table, "claims", family="poisson", folds=3, **options)


def rows(page, name):
    """Return a table of the page as a data frame of its text, after clicking "more"."""
    if (more := page.locator(f"#{name}-cue button:visible", has_text="more")).count():
        more.click()
    cells = page.eval_on_selector_all(
        f"#{name} tr", "rows => rows.map(row => [...row.cells].map(c => (c.firstChild ?? c).textContent))"
    )
    return pd.DataFrame(cells[1:], columns=cells[0])


def numbers(texts):
    return [float(text.replace(",", "").lstrip("×") or "nan") for text in texts]


def assert_coefficients(page, table):
    shown = rows(page, "coefficients").set_index("Column").loc[table["feature"]]
    np.testing.assert_allclose(numbers(shown["Coefficient"]), table["coef"], rtol=6e-4)
    np.testing.assert_allclose(numbers(shown["Standardized"]), table["coef_standardized"], rtol=6e-4)
    return shown


def test_the_text_the_tables_and_the_marker_follow_the_slider(opened, tariff):
    page = opened(tariff)
    assert "claims" in page.title()
    assert "500 rows" in page.locator("#overview").text_content()
    markers = set()
    for k in (list(tariff.lambdas).index(tariff.lambda_min), 0, 17, 29):
        if markers:
            page.locator("#slider").fill(str(k))
        lam = tariff.lambdas[k]
        markers.add(page.locator(".marker").get_attribute("d"))
        assert f"the model at λ = {format_number(lam)}, which" in page.inner_text("#findings")
        assert page.locator("#slider").get_attribute("aria-valuetext").startswith(f"λ = {format_number(lam)}")
        assert set(page.locator(".at").all_text_contents()) == {f"λ = {format_number(lam)}"}
        explained = " ".join(tariff.explain(lam).split())
        said = page.locator("#explanation p").all_text_contents()
        assert all(paragraph in explained for paragraph in [said[1][said[1].index("Intercept") :], *said[2:]])
        table = tariff.table(lam)
        shown = assert_coefficients(page, table)
        np.testing.assert_allclose(numbers(shown["Relativity"]), table["ratio"], rtol=0.05)
        nonzero = tariff.path.coefs != 0
        on_grid = np.where(nonzero.any(axis=0), tariff.lambdas[nonzero.argmax(axis=0)], np.nan)
        in_term = table["variable"].isin(TERMS)
        np.testing.assert_allclose(numbers(shown["Entered at λ"]), table["entered"].mask(in_term, on_grid), rtol=6e-4)
        np.testing.assert_array_equal(numbers(shown["Rows"]), table["rows"].astype(float))
    assert len(markers) == 4
    assert rows(page, "events")["Column or term"].tolist() == tariff.events()["feature"].tolist()


def test_the_effects_are_those_of_the_table(opened, tariff):
    page, effects = opened(tariff, "min"), tariff.effects("min")
    effects = effects[effects["variable2"].isna()] if "variable2" in effects else effects
    assert rows(page, "effects").iloc[0].tolist()[2:4] == [
        format_signed(effects["effect"][0]),
        format_number(effects["ratio"][0]),
    ]
    for name in ("town", "age"):
        page.locator("#search").fill(name)
        shown, expected = rows(page, "effects"), effects[effects["variable"] == name]
        expected = expected.sort_values("effect", ascending=False, kind="stable") if name == "town" else expected
        assert shown["Relativity"].tolist() == list(map(format_ratio, expected["ratio"]))
        assert numbers(shown["Rows"]) == expected["rows"].tolist()
        assert page.locator(".card h3").all_text_contents() == [name]
    assert page.locator(".card .effect").count() == 1
    assert shown["Level, band or unit"].str.endswith("(base)").sum() == 1


def test_numbers_are_written_as_python_writes_them(opened):
    page = opened(lp.fit_path(*make(), lambdas=[0.1]))
    rng = np.random.default_rng(0)
    values = (rng.normal(size=400) * 10 ** rng.uniform(-12, 15, 400)).tolist()
    effects = (rng.normal(size=400) * 10 ** rng.uniform(-12, 4, 400)).tolist()
    assert page.evaluate("values => values.map(value => formatNumber(value))", values) == list(
        map(format_number, values)
    )
    assert page.evaluate("values => values.map(formatExp)", effects) == list(map(format_exp, effects))


def test_names_stay_text_and_curves_can_be_pointed_at(opened):
    X, y = make(p=3)
    cv = lp.cv_path(pd.DataFrame(X, columns=NAMES).assign(**{NAMES[0] + "y": y}), NAMES[0] + "y")
    page = opened(cv)
    assert page.locator("#injected").count() == 0
    assert set(NAMES) == set(rows(page, "events")["Column or term"])
    page.locator("#chart").scroll_into_view_if_needed()
    x, y = page.locator("#chart .named").first.evaluate(
        "path => { const p = path.getPointAtLength(0.9 * path.getTotalLength()).matrixTransform(path.getScreenCTM());"
        " return [p.x, p.y] }"
    )
    before = page.locator("#slider").input_value()
    page.mouse.move(x, y)
    assert page.locator("#tip").text_content() == NAMES[cv.coef(cv.lambdas[-1], "standardized").argmax()]
    page.mouse.click(x, y)
    assert page.locator("#slider").input_value() != before
    page.get_by_role("button", name="lambda_min").click()
    assert cv.lambdas[int(page.locator("#slider").input_value())] == cv.lambda_min


def test_a_relaxed_fit_shows_its_blend_and_marks_what_could_not_be_selected(opened):
    X, y = make("logit", n=50, p=20, seed=1)
    with pytest.warns(lp.ConvergenceWarning):
        cv = lp.cv_path(X, y, family="binomial", relax=True, folds=3, n_lambdas=25)
    page = opened(cv, "min", gamma=0.25)
    assert_coefficients(page, cv.table("min", gamma=0.25))
    assert "γ = 0.25" in page.locator("#words-heading").text_content()
    page.locator("#tail").check()
    assert page.locator(".unselectable").count() == (~cv.results().query("gamma == 0.25")["eligible"]).sum() > 0
    page.locator("#gamma").select_option("1")
    assert_coefficients(page, cv.table("min", gamma=1))
    page.get_by_role("button", name="lambda_1se").click()
    assert_coefficients(page, cv.table("1se"))


def test_tables_sort_switch_class_and_say_when_they_are_cut_short(opened):
    X, y = make("multinomial", p=30)
    path = lp.fit_path(X, y, family="multinomial", n_lambdas=9)
    page, table = opened(path), path.table(path.lambdas[len(path.lambdas) // 2])
    assert "chose" not in page.locator("#explanation").text_content()
    assert "The first 20 of 31 rows" in page.locator("#coefficients-cue").text_content()
    page.locator("#output").select_option("2")
    assert_coefficients(page, table[table["output"] == 2])
    page.locator("#coefficients").get_by_role("button", name="Coefficient").click()
    assert (np.diff(numbers(rows(page, "coefficients")["Coefficient"][1:])) <= 0).all()
    page.locator("#coefficients").get_by_role("button", name="Column").click()
    assert rows(page, "coefficients")["Column"].tolist()[1:] == path.feature_names
    page.locator("#every").check()
    page.locator("#search").fill("X29")
    assert rows(page, "coefficients")["For"].tolist() == ["class 0", "class 1", "class 2"]


def test_on_a_phone(opened, tariff):
    page = opened(tariff, device=PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.evaluate(
        "[...document.querySelectorAll('td, th')].every(cell => cell.scrollWidth <= cell.clientWidth + 1)"
    )
    sizes = page.eval_on_selector_all("svg text", "texts => texts.map(text => 12 * text.getScreenCTM().a)")
    assert min(sizes) >= 11
    device, slider = page.context.new_cdp_session(page), page.locator("#slider")

    def swipe(start, end):
        for k, (x, y) in enumerate(np.linspace(start, end, 12).tolist()):
            touch = {"type": "touchMove" if k else "touchStart", "touchPoints": [{"x": x, "y": y}]}
            device.send("Input.dispatchTouchEvent", touch)
        device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    page.locator("#tail").evaluate("box => box.click()")
    page.locator("#chart").evaluate("chart => chart.scrollIntoView({block: 'center'})")
    y, scrolled = page.locator("#chart").bounding_box()["y"] + 200, page.evaluate("scrollY")
    swipe((100, y), (310, y))
    assert slider.input_value() == "29"
    swipe((100, y), (103, y - 200))
    assert page.evaluate("scrollY") > scrolled + 100
    assert slider.input_value() == "29"


def test_the_first_screen_has_the_findings_even_without_scripts(opened, tariff):
    for scripts in (True, False):
        page = opened(tariff, device={"viewport": {"width": 1280, "height": 720}, "java_script_enabled": scripts})
        assert page.inner_text("h1") == "What predicts claims"
        assert "By cross-validation in 3 folds" in page.inner_text("#accuracy")
        box = page.locator("#drivers table").bounding_box()
        assert box["y"] + box["height"] < 720


def test_printing_repeats_headings_and_has_every_class_but_no_zeros(opened, tmp_path, program):
    X, y = make("multinomial", p=300)
    path = lp.fit_path(X, y, family="multinomial", lambdas=[0.1, 0.01])
    page, table = opened(path, 0.01), path.table(0.01)
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    text = subprocess.check_output([program("pdftotext"), "-layout", tmp_path / "report.pdf", "-"], encoding="utf-8")
    pages = text.split("\f")[:-1]
    lines = [re.findall(r"^ *(x\d+) +class (\d) ", sheet, re.MULTILINE) for sheet in pages]
    nonzero = table[table["coef"] != 0]
    assert sorted(chain(*lines)) == sorted(zip(nonzero["feature"], nonzero["output"].astype(str), strict=True))
    headed = [bool(re.search("Column +For +Coefficient", sheet)) for sheet in pages]
    assert headed == list(map(bool, lines))
    assert sum(headed) > 1
    assert f"not listed: {len(table) - len(nonzero)}" in text
    assert all(f"Class {k}. " in text and f"for class {k}" in text for k in range(3))
    headings = tuple(page.locator("h2").evaluate_all("nodes => nodes.map(node => node.firstChild.textContent)"))
    assert not [sheet for sheet in pages if sheet.strip().splitlines()[-1].strip().startswith(headings)]
    assert len(rows(page, "coefficients")) == 301


def test_a_click_from_the_weak_end_lands_under_the_pointer_and_tab_does_not_scroll(opened):
    page = opened(lp.cv_path(*make("logit", n=60, p=25), family="binomial", folds=3))
    assert page.locator("#tail").is_visible()
    page.locator("#slider").press("End")
    page.locator("#chart").evaluate("chart => chart.scrollIntoView({block: 'center'})")
    box = page.locator("#chart").bounding_box()
    page.mouse.click(box["x"] + 80, box["y"] + 200)
    marker = page.locator(".marker").bounding_box()
    assert marker["x"] + marker["width"] / 2 == pytest.approx(box["x"] + 80, abs=5)
    assert page.locator("#chart").bounding_box()["y"] == pytest.approx(box["y"], abs=1)
    scrolled = page.evaluate("scrollY")
    page.locator("#slider").evaluate("slider => slider.focus({preventScroll: true})")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.closest('#controls') !== null")
    assert page.evaluate("scrollY") == scrolled


def test_every_column_of_the_model_is_named_and_a_search_says_what_is_not_in_it(opened):
    X, y = make(p=30)
    names = [f"the reading of instrument {j:02} on the first visit" for j in range(30)]
    path = lp.fit_path(pd.DataFrame(X, columns=names), y, n_lambdas=20)
    page = opened(path)
    for k in (2, 5):
        page.fill("#slider", str(k))
        used = set(path.selected(path.lambdas[k]).index)
        assert all(name in page.inner_text("#chart") for name in used)
        labels = page.locator("#chart g text").all_text_contents()
        assert len(set(labels)) == len(labels) >= len(used) > 0
    page.fill("#search", absent := min(set(names) - used))
    assert page.inner_text("#search-cue") == f"Not in the model at this λ: {absent}."
    page.fill("#search", min(used))
    assert not page.inner_text("#search-cue")


def test_after_back_the_slider_agrees_with_the_table(opened, tariff, tmp_path):
    page = opened(tariff)
    page.locator("#slider").fill("25")
    (tmp_path / "other.html").write_text("elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    assert_coefficients(page, tariff.table(tariff.lambdas[int(page.locator("#slider").input_value())]))


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_twenty_thousand_columns_fit_in_five_megabytes(opened, tmp_path, l1_ratio):
    X, y = make(n=20, p=20_000)
    path = lp.fit_path(X, y, l1_ratio=l1_ratio, feature_names=[f"probe_{j:07}_at" for j in range(20_000)])
    page = opened(path)
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert page.locator("#limits").count() == (l1_ratio == 0)
    page.locator("#slider").press("End")
    page.locator("#search").fill("19999")
    assert_coefficients(page, path.table(path.lambdas[-1]).tail(1))


@pytest.mark.parametrize("options", [{"lambdas": [0]}, {"lambdas": [99]}, {"lambdas": [0.3, 0.01, 0]}, {"l1_ratio": 0}])
@pytest.mark.parametrize("fit", [lp.fit_path, lp.cv_path])
def test_degenerate_paths(opened, fit, options):
    result = fit(*make(), **options)
    page = opened(result)
    page.locator("#slider").press("End")
    assert_coefficients(page, result.table(result.lambdas[-1]))
    assert "NaN" not in page.locator("main").inner_html()


def test_the_weights_along_the_genome_follow_the_slider(opened, tmp_path):
    counts = simulated_counts(120, 40)
    genotypes = lp.read_plink(write_plink(tmp_path / "study", counts, chromosome=["1"] * 25 + ["X"] * 15))
    age = np.arange(120) % 30
    y = np.nan_to_num(counts[:, [3, 30]]) @ [1, -2] + age
    lp.fit_path(genotypes, y, covariates=pd.DataFrame({"age": age}), lambdas=[0.9, 0.3]).save(tmp_path / "model.json")
    page = opened(lp.load(tmp_path / "model.json"), 0.3)
    assert {"rs3", "rs30", "1", "X"} <= set(page.locator("#genome text").all_text_contents())
    assert [path.get_attribute("d").count("M") for path in page.locator("#genome .weights").all()] == [1, 1]
    assert "per copy of A" in page.inner_text("#effects")
    assert "age" not in page.locator("#chart text").all_text_contents()
    page.fill("#slider", "0")
    assert "rs3" not in page.locator("#genome text").all_text_contents()


def test_it_can_open_off_the_grid(opened):
    cv = lp.cv_path(*make())
    assert_coefficients(opened(cv, 0.123), cv.table(0.123))


def test_an_assessment_is_shown_whatever_the_matplotlib_settings(opened, tmp_path):
    X, y = make("logit", n=200)
    path = lp.fit_path(X[:100], y[:100], family="binomial")
    assessment = path.evaluate(X[100:], y[100:], "bic", by="x0")
    page = opened(path, "bic", assessment=assessment, device=PHONE)
    assert "The BIC rule chose" in page.locator("#explanation").text_content()
    assert format_number(assessment.scores.loc["auc", "score"]) in page.locator(".given td").all_text_contents()
    assert page.locator(".given figure svg").count() == 4
    assert "On a test set of 100 rows" in page.inner_text("#accuracy")
    page.locator("#slider").press("End")
    assert "The test below is of another model" in page.inner_text("#accuracy")
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    with matplotlib.rc_context({"font.size": 30, "axes.facecolor": "black", "savefig.bbox": "tight"}):
        path.report(tmp_path / "again.html", "bic", assessment=assessment)
    assert (tmp_path / "again.html").read_bytes() == (tmp_path / "report.html").read_bytes()
    with pytest.raises(TypeError, match="must be an Assessment"):
        path.report(tmp_path / "again.html", assessment="good")
