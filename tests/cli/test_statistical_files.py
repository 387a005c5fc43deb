"""Stata, SPSS and SAS files give the model that the same data give as CSV."""

import datetime
import gzip
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import lambdapath as lp
from lambdapath._support import machine, runtime

FIT = "--lambdas 0.02 --json"
LABELS = {"AREA": {1: "west", 2: "east", 3: "Zürich"}, "ILL": {0: "well", 1: "ill"}}


def write(table, file, labels=None, **options):
    suffix = Path(file).suffix
    if labels:
        options["variable_value_labels"] = labels
    if suffix == ".zsav":
        options["compress"] = True
    writers = {".dta": "dta", ".sav": "sav", ".zsav": "sav", ".por": "por", ".xpt": "xport"}
    getattr(pyreadstat, f"write_{writers[suffix]}")(table, file, **options)


def in_words(table, labels=LABELS):
    return table.assign(**{name: table[name].map(words) for name, words in labels.items()})


def coefficients(result):
    assert result.status == 0, result.err
    return {name: values[0] for name, values in json.loads(result.out)["coefficients"].items()}


@pytest.fixture
def survey(run):
    rng = np.random.default_rng(0)
    n = 150
    area, age, dose = rng.integers(1, 4, n), rng.integers(18, 99, n), rng.uniform(1, 9, n).round(3)
    y = (area == 2) + age / 40 + dose / 3 + rng.normal(size=n)
    columns = {"AREA": area, "AGE": age, "DOSE": dose, "PLAN": rng.choice(["a", "b"], n)}
    return pd.DataFrame(columns | {"ILL": (y + rng.normal(size=n) > 3.5).astype(int), "Y": y.round(4)})


@pytest.mark.parametrize("file", ["d.dta", "d.sav", "d.zsav", "d.por", "d.xpt"])
def test_every_format_prints_what_csv_does(run, survey, file):
    survey = survey.assign(AGE=survey["AGE"].mask(survey.index % 9 == 0), PLAN=survey["PLAN"].mask(survey.index < 5))
    labels = None if file in ("d.por", "d.xpt") else LABELS
    write(survey, file, labels)
    in_words(survey, labels or {}).to_csv("d.csv", index=False)
    Path(f"{file}.gz").write_bytes(gzip.compress(Path(file).read_bytes()))
    results = [run(f"cv {name} --target Y --folds 3 --missing impute") for name in ("d.csv", file, f"{file}.gz")]
    assert [(result.status, result.out) for result in results] == [(0, results[0].out)] * 3


@pytest.mark.parametrize("version", [114, 117, 118])
def test_what_pandas_writes_for_stata_in_single_precision(run, survey, version):
    table = in_words(survey).astype({"AREA": "category", "DOSE": np.float32, "Y": np.float32})
    table.to_stata("d.dta", version=version)
    table.to_csv("d.csv")
    assert coefficients(run(f"fit d.dta --target Y {FIT}")) == coefficients(run(f"fit d.csv --target Y {FIT}"))


@pytest.mark.parametrize("flags", ["--target Y", "--target Y --categorical AREA", "--target ILL --steps AREA"])
@pytest.mark.parametrize("training", ["d.sav", "codes.csv", "words.csv"])
def test_a_model_from_one_format_predicts_from_another(run, predicted, survey, flags, training):
    write(survey, "d.sav", LABELS)
    survey.to_csv("codes.csv", index=False)
    in_words(survey).to_csv("words.csv", index=False)
    survey.to_parquet("codes.parquet")
    if training == "words.csv" and "--steps" in flags:
        flags += " --order AREA=west,east,Zürich --event ill"
    assert run(f"fit {training} {flags} {FIT} --model m.json").status == 0
    # Only a labelled file says which word stands for which code.
    for file in ("codes.csv", "words.csv", "codes.parquet") if training == "d.sav" else ["d.sav"]:
        np.testing.assert_array_equal(predicted(file), predicted(training))
        scores = run(f"evaluate m.json {file} --json")
        assert (scores.status, scores.out) == (0, run(f"evaluate m.json {training} --json").out)


def test_labels_follow_their_words_when_a_new_file_has_other_codes(run, predicted, survey):
    write(survey, "d.dta", LABELS)
    write(survey.assign(AREA=4 - survey["AREA"]), "new.dta", {"AREA": {3: "west", 2: "east", 1: "Zürich"}})
    for flags in ("", "--steps AREA"):
        run(f"fit d.dta --target Y {FIT} {flags} --model m.json")
        np.testing.assert_array_equal(predicted("new.dta"), predicted("d.dta"))
    assert run("predict m.json new.dta --keep AREA").out.split()[1].startswith(in_words(survey)["AREA"][0])


def test_a_labelled_target_or_status_of_0_and_1_keeps_its_meaning(run, survey):
    survey = survey.assign(Y=np.exp(-survey["Y"]))
    write(survey, "d.dta", {"ILL": LABELS["ILL"]})
    survey.to_csv("d.csv", index=False)
    for target in ("ILL", "Y,ILL --family cox"):
        expected = coefficients(run(f"fit d.csv --target {target} {FIT}"))
        for event in ("", "--event ill", "--event 1"):
            assert coefficients(run(f"fit d.dta --target {target} {FIT} {event}")) == pytest.approx(expected)
    write(survey, "d.dta", {"ILL": {0: "dead", 1: "alive"}})
    assert run("fit d.dta --target Y,ILL --family cox").err.endswith("--event dead\n")


def test_an_ordinal_target_is_in_the_order_of_its_codes(run, survey):
    write(survey, "d.sav", LABELS)
    found = json.loads(run(f"fit d.sav --target AREA --family ordinal {FIT}").out)
    assert found["classes"] == ["west", "east", "Zürich"]


@pytest.mark.parametrize("flags", ["d.csv", "d.dta", "d.dta --cause 1", "d.dta --cause relapse --censored alive"])
def test_a_labelled_status_of_competing_events(run, survey, flags):
    survey = survey.assign(Y=np.exp(-survey["Y"]), AREA=survey["AREA"] - 1)
    write(survey, "d.dta", {"AREA": {0: "alive", 1: "relapse", 2: "dead"}})
    survey.to_csv("d.csv", index=False)
    found = coefficients(run(f"fit {flags} --target Y,AREA --family fine_gray {FIT} --model m.json"))
    expected = lp.fit_path(survey, ("Y", "AREA"), family=lp.FineGray(), lambdas=[0.02])
    assert list(found.values()) == pytest.approx(expected.coef())
    scores = run("evaluate m.json d.dta --json")
    assert (scores.status, scores.out) == (0, run("evaluate m.json d.csv --json").out)


@pytest.mark.parametrize("flag", ["--holdout ILL", "--forward AREA --folds 2"])
def test_rows_are_split_by_the_codes_of_a_labelled_column(run, survey, flag):
    name = flag.split()[1]
    write(survey, "d.sav", {name: LABELS[name]})
    survey.to_csv("d.csv", index=False)
    result = run(f"cv d.sav --target Y {flag}")
    assert (result.status, result.out) == (0, run(f"cv d.csv --target Y {flag}").out)


def test_order_takes_the_codes_of_a_labelled_column(run, survey):
    write(survey, "d.sav", LABELS)
    for order in ("AREA", "AREA=1,2,3", "AREA=west,east,Zürich"):
        found = json.loads(run(f"fit d.sav --target AREA --order {order} {FIT}").out)
        assert found["classes"] == ["west", "east", "Zürich"]
    assert "needs the levels of 'PLAN'" in run("fit d.sav --target Y --order PLAN").err


@pytest.mark.parametrize(
    ("values", "labels", "columns"),
    [
        (range(1, 8), {1: "not at all", 7: "very"}, ["Q"]),
        (range(1, 6), {1: "low", 3: "mid", 5: "high"}, ["Q"]),
        (range(1, 10), {9: "nine or more"}, ["Q"]),
        (range(1, 5), {1: "none", 2: "2", 3: "3", 4: "4"}, ["Q"]),
        ([1, 2, 3], {1: "f", 2: "m"}, ["Q=3", "Q=f", "Q=m"]),
        ([1, 2, 3], {1: "Other", 2: "x", 3: "other"}, ["Q=Other (1)", "Q=other (3)", "Q=x"]),
        ([1, 2, 3, 4], {1: "1 room", 2: "2 room", 3: "3 room", 4: "4+"}, ["Q=1 room", "Q=2 room", "Q=3 room", "Q=4+"]),
    ],
)
def test_a_labelled_column_is_numbers_or_a_factor(run, survey, values, labels, columns):
    write(survey[["Y"]].assign(Q=np.resize(values, len(survey))), "d.sav", {"Q": labels})
    result = run(f"fit d.sav --target Y {FIT}")
    assert list(coefficients(result)) == columns
    assert ("Read 'Q' as numbers" in result.err) == (columns == ["Q"])


def test_labels_that_are_numbers_are_the_values(run, survey):
    years = {"AREA": {1: "1990", 2: "2005", 3: "2010"}}
    write(survey, "d.dta", years)
    in_words(survey, years).to_csv("d.csv", index=False)
    assert coefficients(run(f"fit d.dta --target Y {FIT}")) == coefficients(run(f"fit d.csv --target Y {FIT}"))


@pytest.mark.parametrize(("code", "label"), [(99, "refused"), (-1, "keine Angabe")])
def test_missing_codes(run, predicted, survey, code, label):
    is_missing = survey.index % 10 == 3
    coded = survey.assign(AGE=survey["AGE"].mask(is_missing, code))
    expected = lp.fit_path(survey.assign(AGE=survey["AGE"].mask(is_missing)), "Y", missing="impute", lambdas=[0.02])
    coded.to_csv("coded.csv", index=False)
    write(coded, "labelled.sav", {"AGE": {code: label}})
    write(coded, "declared.sav", {"AGE": {code: label}}, missing_ranges={"AGE": [{"lo": code - 0.5, "hi": code + 0.5}]})
    extended = survey.assign(AGE=survey["AGE"].astype(object).mask(is_missing, "a"))
    write(extended, "extended.dta", {"AGE": {"a": label}}, missing_user_values={"AGE": ["a"]})
    command = f"fit --target Y {FIT} --missing impute --model m.json"
    refused = run(f"{command} labelled.sav")
    assert (refused.status, refused.err.split()[-2]) == (2, "--na")
    assert "AGE" in coefficients(run(f"{command} labelled.sav --not-na AGE={code}"))
    for given in ("extended.dta", "declared.sav", f"labelled.sav --na AGE={code}", f"labelled.sav --na '{label}'"):
        assert list(coefficients(run(f"{command} {given}")).values()) == pytest.approx(expected.coef())
        if "sav" in given:
            np.testing.assert_array_equal(predicted("coded.csv"), predicted("extended.dta"))


@pytest.mark.parametrize(("file", "style"), [("d.dta", "%tdnn/dd/CCYY"), ("d.sav", "DATE9"), ("d.xpt", "MMDDYY8.")])
def test_a_date_is_not_taken_for_a_number(run, survey, file, style):
    days = [datetime.date(2020, 1, 1) + datetime.timedelta(k) for k in range(len(survey))]
    write(survey.assign(DAY=days), file, variable_format={"DAY": style})
    assert "'DAY' holds dates or times, such as '2020-01-01'" in run(f"fit {file} --target Y").err
    run(f"fit {file} --target Y --drop DAY {FIT} --model m.json")
    assert run(f"predict m.json {file} --keep DAY").out.split()[2].startswith("2020-01-02,")


def test_an_impossible_date_does_no_harm_to_the_other_columns(run, survey):
    write(survey.assign(DAY=np.resize([0, 1e7, 1e300], len(survey))), "d.dta", variable_format={"DAY": "%td"})
    assert run(f"fit d.dta --target Y --drop DAY {FIT} --model m.json").status == 0
    assert run("predict m.json d.dta --keep DAY --output out.parquet").status == 0
    assert pd.read_parquet("out.parquet")["DAY"][0] == "1960-01-01"


def test_text_in_another_encoding(run, survey):
    write(survey.assign(PLAN=survey["PLAN"].replace("a", "caf_")), "d.xpt")
    Path("d.xpt").write_bytes(Path("d.xpt").read_bytes().replace(b"caf_", "café".encode("latin-1")))
    assert "--encoding cp1252" in run("fit d.xpt --target Y").err
    assert "PLAN=café" in coefficients(run(f"fit d.xpt --target Y {FIT} --encoding latin-1"))


@pytest.mark.parametrize("file", ["d.dta", "d.sav", "d.zsav", "d.por", "d.xpt"])
def test_a_file_that_is_cut_short_is_refused(run, survey, file):
    write(survey, file, None if file in ("d.por", "d.xpt") else LABELS)
    whole = Path(file).read_bytes()
    for size in (30, 400, len(whole) // 160 * 80 + 80, len(whole) - 90):
        Path(file).write_bytes(whole[:size])
        assert f"{file} is cut short or damaged" in run(f"fit {file} --target Y").err


def test_a_catalog_labels_a_sas_file(run, survey, monkeypatch):
    write(survey, "d.xpt", variable_format={"AREA": "AREAF6."})
    in_words(survey, {"AREA": LABELS["AREA"]}).to_csv("d.csv", index=False)
    Path("f.sas7bcat").write_text("not a catalog")
    command = f"fit d.xpt --target Y {FIT} --catalog f.sas7bcat"
    assert "f.sas7bcat is cut short or damaged" in run(command).err
    # Only SAS can write a catalog.
    catalog = SimpleNamespace(value_labels={"AREAF": LABELS["AREA"]})
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda stream: (None, catalog))
    assert coefficients(run(command)) == coefficients(run(f"fit d.csv --target Y {FIT}"))
    catalog.value_labels = {"OTHER": LABELS["AREA"]}
    assert "uses none of the formats" in run(command).err


def test_a_transport_file_of_several_tables_is_refused(run, survey):
    write(survey, "a.xpt", table_name="FIRST", file_format_version=5)
    write(survey, "b.xpt", table_name="SECOND", file_format_version=5)
    Path("d.xpt").write_bytes(Path("a.xpt").read_bytes() + Path("b.xpt").read_bytes()[240:])
    assert "several tables: 'FIRST', 'SECOND'" in run("fit d.xpt --target Y").err


@pytest.mark.parametrize("file", ["d.zsav", "d.xpt"])
def test_a_table_that_is_too_large_is_refused(run, survey, monkeypatch, file):
    write(survey, file)
    monkeypatch.setattr(machine, "free_memory", lambda: 10**4)
    monkeypatch.setattr(runtime, "ALWAYS_AVAILABLE", 0)
    assert "Take fewer rows or columns" in run(f"fit {file} --target Y").err


@pytest.mark.parametrize("flag", ["--sep ,", "--catalog f.sas7bcat", "--transpose"])
def test_a_flag_for_another_format_is_refused(run, survey, flag):
    write(survey, "d.dta")
    assert f"{flag.split()[0]} does not apply to a .dta file" in run(f"fit d.dta --target Y {flag}").err


def test_a_level_that_sounds_missing_gets_a_note_until_a_flag_settles_it(run, survey):
    write(survey, "d.dta", {"AREA": {1: "west", 2: "east", 3: "Unknown"}})
    command = f"fit d.dta --target Y {FIT} --missing drop --model m.json"
    result = run(command)
    assert "AREA=Unknown" in coefficients(result)
    assert "'Unknown' among the levels of 'AREA'" in result.err
    assert "--na AREA=3" in result.err
    assert "Unknown" not in run("predict m.json d.dta").err
    for flag, is_level in (("--na AREA=3", False), ("--not-na AREA=Unknown", True)):
        result = run(f"{command} {flag}")
        assert ("Unknown" in result.err, "AREA=Unknown" in coefficients(result)) == (False, is_level)


@pytest.mark.parametrize(("file", "event"), [("d.sav", "ill"), ("d.csv", "ill"), ("d.csv", "30")])
def test_a_status_before_the_time_is_refused(run, survey, file, event):
    write(survey, "d.sav", LABELS)
    in_words(survey).to_csv("d.csv", index=False)
    result = run(f"fit {file} --target ILL,AGE --event {event}")
    assert (result.status, "put the time first" in result.err) == (2, True)
