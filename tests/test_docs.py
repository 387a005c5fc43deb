"""The README and the manual are true: their examples run and print what they show, and their links lead somewhere.

In a page, `python` blocks run in order and share their variables. An `output` block shows what the block before it
prints, and each line of a `console` block is a command that must succeed. With LAMBDAPATH_UPDATE_DOCS=1, which
`make figures` sets, the examples rewrite the pages' output blocks and figures in place of being checked against them.
"""

import itertools
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

import lambdapath as lp

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
IMAGES = DOCS / "images"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
UPDATING = os.environ.get("LAMBDAPATH_UPDATE_DOCS") == "1"
CODE_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
BENCHMARK_FIGURE = "speed.png"
REPORT_SCREEN = {"width": 1100, "height": 800}


def read(page):
    return page.read_text("utf-8")


def prose(page):
    return CODE_BLOCK.sub("", read(page))


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


def tokens(output):
    """Splits output into numbers and other characters. The size of a KKT violation varies, so it is left out."""
    output = re.sub(r"(violation\s+is\s+)[-+.e\d]*\d", r"\1", output)
    return re.findall(r"-?\d+\.\d*|\S", output)


def assert_same_output(shown, printed):
    """Processors differ within `tol`, which can tip the rounding of a decimal number's last digit."""
    message = f"The page shows\n{shown}but the example prints\n{printed}"
    assert len(tokens(shown)) == len(tokens(printed)), message
    for pair in zip(tokens(shown), tokens(printed), strict=True):
        if pair[0] != pair[1]:
            decimals = max(len(token.partition(".")[2]) for token in pair)
            assert min(map(len, pair)) > 1, message
            assert abs(float(pair[0]) - float(pair[1])) < 1.5 * 10**-decimals, message


def save_compressed(figure):
    with Image.open(figure) as image:
        image.convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE).save(IMAGES / figure.name, optimize=True)


def photograph(report, chromium):
    """Saves a picture of a report's findings beside it."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport=REPORT_SCREEN)
        page.goto(report.as_uri())
        box = page.locator("#controls").bounding_box()
        clip = {"x": 0, "y": 0, "width": REPORT_SCREEN["width"], "height": box["y"] + box["height"]}
        page.screenshot(path=report.with_suffix(".png"), clip=clip)


@for_each([page for page in PAGES if "```python" in read(page)])
def test_examples(page, tmp_path, monkeypatch, capsys, program):
    monkeypatch.chdir(tmp_path)
    variables = {"__name__": "__main__"}
    last_command = [""]  # what it printed, which a page need not show

    def run(block):
        language, code = block.groups()
        if language == "python":
            assert not capsys.readouterr().out, "The previous example printed something that the page does not show."
            exec(compile(code, page.name, "exec"), variables)
            last_command[0] = ""
        elif language == "console":
            for line in code.replace("\\\n", "").splitlines():
                command = [sys.executable, "-m", *shlex.split(line)]
                last_command[0] = subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout
        elif language == "output":
            printed = capsys.readouterr().out or last_command[0]
            if not UPDATING:
                assert_same_output(code, printed)
            return "\n".join(["```output", *map(str.rstrip, printed.splitlines()), "```"])
        return block[0]

    updated = CODE_BLOCK.sub(run, read(page))
    if UPDATING:
        page.write_text(updated, "utf-8")
        for report in tmp_path.glob("*.html"):
            if f"images/{report.stem}.png" in updated and not report.with_suffix(".png").exists():
                photograph(report, program("chromium"))
        for figure in tmp_path.glob("*.png"):
            if f"images/{figure.name}" in updated:
                save_compressed(figure)


def test_the_error_that_is_shown_for_a_bad_file(tmp_path):
    names = ["Abbing", *map("".join, itertools.product("ABCDEFGHIJKLMNOPQRST", "abcdefghij"))][:200]
    rows = [f"{name},{'?' if row == 7 else 5 + row * 37 % 91 / 2},{row % 7}" for row, name in enumerate(names)]
    (tmp_path / "fares.csv").write_text("\n".join(["name,fare,y", *rows]))
    command = [sys.executable, "-m", "lambdapath", "cv", "fares.csv", "--target", "y"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8").stderr
    shown = dict(CODE_BLOCK.findall(read(DOCS / "guide" / "command-line.md")))["text"]
    assert_same_output(shown, printed.replace('"', "'"))  # Windows gets double quotes.


def test_every_figure_is_shown_and_drawn_by_an_example():
    text = "".join(map(read, PAGES))
    stored = {file.name for file in IMAGES.iterdir()}
    assert set(re.findall(r"images/([\w-]+\.png)\)", text)) == stored
    drawn = set(re.findall(r'\.savefig\("(.+?)"', text)) | stored.intersection(re.findall(r"--plot (\S+)", text))
    photographed = {f"{name}.png" for name in re.findall(r'\.report\("(.+?)\.html"', text)} & stored
    assert drawn | photographed == stored - {BENCHMARK_FIGURE}


def anchors(page):
    """Returns the names that a link can use: those that GitHub and the site give to headings, and explicit ones."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="(.+?)"', prose(page)))


@for_each(PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


@for_each(PAGES)
def test_files_that_a_page_names_exist(page):
    folders = [ROOT, ROOT / "src" / "lambdapath", ROOT / "native"]
    paths = re.findall(r"`((?:[\w.]+/)+(?:\w+\.(?:pyi?|[ch]pp|yml))?)`", prose(page))
    generated = ("build/", ".venv/")
    missing = [path for path in paths if not any((folder / path).exists() for folder in folders)]
    assert [path for path in missing if not path.startswith(generated)] == []


def test_classes_that_the_internals_name_exist():
    sources = [*(ROOT / "src").rglob("*.py"), *(ROOT / "native").rglob("*pp"), *(ROOT / "tests").rglob("*.py")]
    code = "".join(map(read, sources))
    defined = {*re.findall(r"\b(?:class|struct|using) (\w+)", code), *re.findall(r"(\w+): TypeAlias", code)}
    text = "".join(map(prose, (DOCS / "internals").glob("*.md")))
    assert set(re.findall(r"`([A-Z][a-z]\w*)[`.]", text)) - defined == set()


def test_the_reference_has_every_public_name():
    text = "".join(map(read, (DOCS / "reference").glob("*.md")))
    assert set(lp.__all__) <= set(re.findall(r"^::: lambdapath\.(\w+)$", text, re.MULTILINE))


def test_every_work_in_the_bibliography_is_cited():
    listed = re.findall(r'<a id="(.+?)"', read(DOCS / "reference" / "bibliography.md"))
    cited = re.findall(r"bibliography\.md#(.+?)\)", "".join(map(read, PAGES)))
    assert set(listed) == set(cited)
