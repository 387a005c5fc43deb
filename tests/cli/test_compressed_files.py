"""Compressed files and zip archives are read as the files in them are."""

import gzip
import struct
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from lambdapath._support import machine

FIT = "--target salary --lambdas 100 --json"
SUFFIXES = [".gz", ".bz2", ".xz", ".zip"]


@pytest.fixture
def expected(run, save, staff):
    save(staff.to_csv(index=False))
    result = run(f"fit data.csv {FIT} --model m.json")
    assert result.status == 0
    return result.out


def write_zip(members):
    with zipfile.ZipFile("data.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_compressed_text_gives_the_same_model(run, staff, expected, suffix):
    staff.to_csv(f"data.tsv{suffix}", sep="\t", index=False, encoding="utf-16-le")
    assert run(f"fit data.tsv{suffix} {FIT} --encoding utf-16-le").out == expected


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_file_that_is_cut_short_is_refused(run, staff, suffix):
    file = Path(f"data.csv{suffix}")
    staff.to_csv(file, index=False)
    whole = file.read_bytes()
    for size in (12, len(whole) // 2, len(whole) - 1):
        file.write_bytes(whole[:size])
        assert f"{file} is cut short or damaged" in run(f"fit {file} {FIT}").err


def test_an_archive_is_read_if_it_has_one_table_or_the_name_leads_to_one(run, staff, expected):
    others = {"__MACOSX/a/._x.csv": "\0", "a/.DS_Store": "\0", "README.txt": "Staff.", "a/codebook.pdf": "%PDF-"}
    staff.to_excel("data.xlsx", index=False)
    write_zip(others | {"a/x.xlsx": Path("data.xlsx").read_bytes()})
    assert run("predict m.json data.zip").status == 0
    write_zip(others | {"a/x.csv": staff.to_csv(index=False), "y.csv": "a,b\n1,2"})
    assert run(f"fit data.zip {FIT}").err.endswith("'a/x.csv', 'y.csv'. Name one, as in data.zip/a/x.csv\n")
    assert run(f"fit data.zip/a/x.csv {FIT}").out == expected
    assert "has no file 'x.csv'. It holds 'a/x.csv'" in run(f"fit data.zip/x.csv {FIT}").err
    write_zip({"README.txt": "Staff."})
    assert "holds no table" in run(f"fit data.zip {FIT}").err


def test_a_file_that_unpacks_past_the_free_memory_is_refused(run, monkeypatch):
    rows = b"0,0\n" * 2**20
    Path("data.csv.gz").write_bytes(gzip.compress(rows) * 1000)  # Its last bytes claim 4 MB, and it holds 4 GB.
    for free, unpacked in ((10**10, 134), (10**8, 17)):
        monkeypatch.setattr(machine, "free_memory", lambda free=free: free)
        assert f"is too large: judging by its first {unpacked} MB" in run(f"fit data.csv.gz {FIT}").err
    write_zip({"x.csv": rows})
    honest = Path("data.zip").read_bytes()
    for claim, message in ((2**32 - 2, "needs about 12.9 GB"), (100, "damaged")):
        Path("data.zip").write_bytes(honest.replace(struct.pack("<I", len(rows)), struct.pack("<I", claim)))
        assert message in run(f"fit data.zip {FIT}").err


@pytest.mark.parametrize("suffix", SUFFIXES[:3])
def test_predictions_are_compressed_as_their_name_says(run, predicted, expected, suffix):
    assert run(f"predict m.json data.csv --keep age --output out.tsv{suffix}").status == 0
    assert pd.read_csv(f"out.tsv{suffix}", sep="\t")["prediction"].tolist() == predicted("data.csv").tolist()


@pytest.mark.parametrize(
    "flag", ["--effects e.dta", "--effects e.csv.zip", "--effects e.xlsx.gz", "--model m.json.gz", "--sql q.dta"]
)
def test_an_output_is_refused_if_it_would_not_be_what_its_name_says(run, expected, flag):
    result, name = run(f"fit data.csv {FIT} {flag}"), flag.split()[1]
    assert (result.status, name in result.err, Path(name).exists()) == (2, True, False)
