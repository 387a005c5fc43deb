"""The HTML report, in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pytest
from oracle import make
from playwright.sync_api import sync_playwright

import lambdapath as lp

NAMES = ["</script><b id=injected>", "$x$ {{ 7 * 7 }}", "_hidden &amp;"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def opened(browser, tmp_path):
    page, trouble = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", trouble.append)
    page.on("request", lambda request: request.url.startswith("file:") or trouble.append(request.url))

    def show(result):
        result.report(tmp_path / "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    assert not trouble


def coefficients(page):
    cells = page.eval_on_selector_all(
        "#coefficients tbody tr", "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    return {row[0]: float(row[-1]) for row in cells}


def test_moving_along_lambda_and_hovering(opened):
    X, y = make(p=3)
    cv = lp.cv_path(pd.DataFrame(X, columns=NAMES), y)
    page = opened(cv)
    assert page.locator("#injected").count() == 0
    assert set(NAMES) <= set(page.locator("svg text").all_text_contents())
    assert set(NAMES) <= set(page.locator("#events td").all_text_contents())
    assert page.locator("#explanation").text_content() == cv.explain()
    assert "certified" in page.locator("#certificate").text_content()

    before = page.locator(".marker").get_attribute("d")
    page.locator("#slider").fill("90")
    assert page.locator(".marker").get_attribute("d") != before
    expected = dict(zip(NAMES, cv.path.coefs[90], strict=True)) | {"(intercept)": cv.path.intercepts[90]}
    assert coefficients(page) == pytest.approx(expected, rel=1e-3)

    # A point of the line that Matplotlib drew in the first colour, which names the leading column.
    leader = page.locator("svg text[style*='#0072b2']").text_content()
    x, y = page.locator("svg path[clip-path][style*='stroke: #0072b2']").first.evaluate(
        "path => { const p = path.getPointAtLength(0.9 * "
        "path.getTotalLength()).matrixTransform(path.getScreenCTM()); return [p.x, p.y] }"
    )
    page.mouse.click(x, y)
    assert page.locator("#tip").text_content() == leader
    assert page.locator("#slider").input_value() != "90"
    page.get_by_role("button", name="lambda_1se").click()
    assert cv.lambdas[int(page.locator("#slider").input_value())] == cv.lambda_1se


@pytest.mark.parametrize(
    ("kind", "options"),
    [("multinomial", {"family": "multinomial"}), ("gaussian", {"l1_ratio": 0}), ("gaussian", {"lambdas": [0]})],
)
def test_other_paths(opened, kind, options):
    path = lp.fit_path(*make(kind), **options)
    page = opened(path)
    page.locator("#slider").fill(str(len(path.lambdas) - 1))
    assert page.locator("#coefficients tbody tr").count() == (path.coefs[-1] != 0).sum() + np.size(path.intercepts[0])
