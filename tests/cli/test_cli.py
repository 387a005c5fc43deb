"""The command line, on files as people save them."""

import io
import json
import subprocess
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import openpyxl
import pandas as pd
import pytest

import lambdapath as lp
from lambdapath.cli.app import main


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def command(line, *more):
        monkeypatch.setattr(sys, "argv", ["lambdapath", *line.split(), *more])
        with warnings.catch_warnings(), pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return command


def lines(change):
    return lambda frame: "\n".join(change(frame.to_csv(index=False).splitlines())) + "\n"


def cells(column, spell):
    return lambda frame: frame.assign(**{column: frame[column].map(spell)}).to_csv(index=False)


def one_cell(column, value):
    return lambda frame: frame.assign(**{column: frame[column].astype(object).mask(frame.index == 7, value)}).to_csv(
        index=False
    )


SAME = {
    "semicolons": (lambda f: f.to_csv(index=False, sep=";"), ""),
    "tabs": (lambda f: f.to_csv(index=False, sep="\t"), ""),
    "bars": (lambda f: f.to_csv(index=False, sep="|"), ""),
    "all quoted": (lambda f: f.to_csv(index=False, quoting=1), ""),
    "windows": (lambda f: f.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig"), ""),
    "utf-16": (lambda f: f.to_csv(index=False, sep="\t").encode("utf-16"), "--encoding utf-16"),
    "cp1252": (lambda f: f.to_csv(index=False).encode("cp1252"), "--encoding cp1252"),
    "row numbers": (lambda f: f.to_csv(), ""),
    "title": (lines(lambda rows: ["Staff list, 2025", "", *rows]), ""),
    "padded title": (lines(lambda rows: ["Staff list,,,,,", ",,,,,", *rows]), ""),
    "skipped title": (lines(lambda rows: ['A "title; of; sorts', *rows]), "--skip-rows 1"),
    "blank rows": (lines(lambda rows: [*rows[:9], "", ",,,,,", "  ", *rows[9:], ""]), ""),
    "trailing separator": (lines(lambda rows: [row + "," for row in rows]), ""),
    "trailing separator in data": (lines(lambda rows: [rows[0], *(row + "," for row in rows[1:])]), ""),
    "spaces": (lines(lambda rows: [row.replace(",", " , ") for row in rows]), ""),
    "upper-case target": (lambda f: f.rename(columns={"salary": "SALARY"}).to_csv(index=False), ""),
    "upper-case booleans": (cells("remote", lambda value: str(value).upper()), ""),
    "decimal commas": (lambda f: f.to_csv(index=False, sep=";", decimal=","), "--decimal ,"),
    "thousands": (cells("salary", "{:,.2f}".format), "--thousands ,"),
}
REFUSED = {
    "decimal commas": (SAME["decimal commas"][0], ["hours €", "--decimal ,"]),
    "thousands": (SAME["thousands"][0], ["salary", "--thousands"]),
    "dotted thousands": (
        lambda f: f.assign(**{"hours €": 1, "salary": (f["salary"] / 1000).map("{:.3f}".format)}).to_csv(
            index=False, sep=";"
        ),
        ["salary", "--thousands"],
    ),
    "encoding": (SAME["cp1252"][0], ["--encoding"]),
    "units": (cells("age", "{} years".format), ["age", "years'", "units"]),
    "units row": (lines(lambda rows: [rows[0], "years,h,,,,EUR", *rows[1:]]), ["age", "'years'", "units"]),
    "error cell": (one_cell("age", "#DIV/0!"), ["age", "row 8", "#DIV/0!"]),
    "gap": (one_cell("region", "NA"), ["region", "row 8", "--missing drop"]),
    "letter case": (one_cell("region", "North"), ["'North'", "'north'"]),
    "full stop": (one_cell("region", "north."), ["'north.'"]),
    "short row": (lines(lambda rows: [*rows, "Source: payroll"]), ["Source: payroll"]),
    "unnamed measurement": (lambda f: f.set_index("hours €").rename_axis(None).to_csv(), ["no name"]),
    "long row": (lines(lambda rows: [*rows[:9], rows[9] + ",x", *rows[10:]]), ["row 9", "'x'"]),
    "total": (lambda f: f.to_csv(index=False) + f",,Total,,,{f['salary'].sum():.2f}\n", ["total", "salary"]),
    "repeated name": (lambda f: f.rename(columns={"grade": "age"}).to_csv(index=False), ["more than one", "age"]),
    "misspelt target": (
        lambda f: f.rename(columns={"salary": "Salery"}).to_csv(index=False),
        ["--target", "Did you mean 'Salery'"],
    ),
    "empty": (lambda f: "", ["no rows"]),
}


def saved(tmp_path, content):
    (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())


def assert_same_model(result, staff):
    assert result.status == 0, result.err
    expected, found = lp.cv_path(staff, "salary"), json.loads(result.out)
    assert found["coefficients"] == pytest.approx(
        dict(zip(expected.feature_names, expected.coef(), strict=True)), rel=1e-9
    )
    assert (found["lambda_1se"], found["intercept"]) == pytest.approx(
        (expected.lambda_1se, expected.intercept()), rel=1e-9
    )


@pytest.mark.parametrize("spelling", SAME)
def test_ordinary_spellings_give_the_same_model(run, tmp_path, staff, spelling):
    saved(tmp_path, SAME[spelling][0](staff))
    assert_same_model(run(f"cv data.csv --target salary --json {SAME[spelling][1]}"), staff)


@pytest.mark.parametrize("spelling", REFUSED)
def test_doubtful_spellings_get_one_clear_message(run, tmp_path, staff, spelling):
    saved(tmp_path, REFUSED[spelling][0](staff))
    result = run("cv data.csv --target salary")
    assert (result.status, result.out) == (2, "")
    assert [phrase for phrase in REFUSED[spelling][1] if phrase not in result.err] == []


def test_parquet_and_workbooks(run, staff):
    staff.set_index(staff.index * 2).to_parquet("data.parquet")
    assert_same_model(run("cv data.parquet --target salary --json"), staff)
    staff.to_excel("data.xlsx", sheet_name="pay", startrow=2, startcol=1, index=False)
    book = openpyxl.load_workbook("data.xlsx")
    book["pay"]["A1"] = "Staff list"
    book.save("data.xlsx")
    assert_same_model(run("cv data.xlsx --target salary --json"), staff)
    book["pay"]["B9"], book.create_sheet("notes")["A1"] = "#REF!", "draft"
    book.save("data.xlsx")
    assert "--sheet" in run("cv data.xlsx --target salary").err
    assert "'#REF!'" in run("cv data.xlsx --target salary --sheet pay --missing impute").err


def test_fit_save_and_predict(run, policies):
    policies = policies.assign(code=["01", "02", "10"] * 200, id=[f"P{k}" for k in range(600)])
    policies.to_csv("data.csv", index=False)
    options = "--family poisson --exposure years --drop id --penalty-factor code=0 --l1-ratio 0.5,1 --folds 4"
    assert "lambda_1se" in run(f"cv data.csv --target claims {options} --model m.json --report r.html --plot p.png").out
    expected = lp.cv_path(
        policies.drop(columns="id"),
        "claims",
        family="poisson",
        exposure="years",
        categorical="code",
        penalty_factor={"code": 0},
        l1_ratio=[0.5, 1],
        folds=4,
    )
    new = policies[policies["code"] == "10"].iloc[::-1, ::-1]
    new.to_csv("new.csv", index=False)
    printed = pd.read_csv(io.StringIO(run("predict m.json new.csv --at min --keep id,power").out))
    np.testing.assert_allclose(printed["power"], new["power"])
    assert printed["id"].tolist() == new["id"].tolist()
    np.testing.assert_allclose(printed["prediction"], expected.predict(new, "min"), rtol=1e-9)
    for output, read in (("p.parquet", pd.read_parquet), ("p.xlsx", pd.read_excel)):
        assert run(f"predict m.json new.csv --at min --output {output}").status == 0
        np.testing.assert_allclose(read(output)["prediction"], printed["prediction"])


def test_a_path_alone_and_survival(run, policies):
    policies.assign(died=policies["claims"] > 0).drop(columns="claims").to_csv("data.csv", index=False)
    path = json.loads(run("fit data.csv --target years,died --family cox --strata fuel --model m.json --json").out)
    assert len(path["coefficients"]["power"]) == len(path["lambdas"])
    assert "--at" in run("predict m.json data.csv").err
    curves = pd.read_csv(io.StringIO(run(f"predict m.json data.csv --at {path['lambdas'][30]:.4g} --times 0.5,1").out))
    assert (curves["survival_0.5"] > curves["survival_1"]).all()


def test_inputs_are_never_overwritten(run, tmp_path, staff):
    saved(tmp_path, staff.to_csv(index=False))
    (tmp_path / "link.csv").symlink_to("data.csv")
    run("cv data.csv --target salary --model m.json")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    for line in (
        "predict m.json data.csv --output link.csv",
        "predict m.json data.csv --output m.json",
        "cv data.csv --target salary --model ./data.csv",
    ):
        assert run(line).status == 2
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_text_stays_text(run, tmp_path, staff):
    frame = staff.assign(band=np.where(staff["salary"] > 55_000, "=1+1", "@low")).drop(columns="salary")
    saved(tmp_path, frame.rename(columns={"age": "[red]age\x1b[0m"}).to_csv(index=False))
    assert r"[red]age\x1b[0m" in run("cv data.csv --target band --family binomial --model m.json").out
    assert set(run("predict m.json data.csv --kind class").out.split()) == {"prediction", "'=1+1", "'@low"}
    run("predict m.json data.csv --kind class --output p.xlsx")
    assert {cell.data_type for cell in openpyxl.load_workbook("p.xlsx").active["A"]} == {"s"}


def test_the_demo_as_a_module(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "lambdapath", "demo"], cwd=tmp_path, capture_output=True, encoding="utf-8", check=True
    )
    assert "bmi" in done.stdout
    assert (tmp_path / "lambdapath-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("command", ["", "cv", "fit", "predict"])
def test_help(run, command):
    shown = run(f"{command} --help")
    assert shown.status == 0
    assert "Usage" in shown.out
