"""Windows shells and pipes, and full disks."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import typer.core

import lambdapath as lp
from lambdapath.cli import messages

PROGRAM = [sys.executable, "-m", "lambdapath"]


class Windows:
    """The `os` module, as Typer would see it on Windows."""

    name = "nt"

    def __getattr__(self, name):
        return getattr(os, name)


def test_a_pattern_reaches_the_program_on_windows(run, same_model, staff, monkeypatch):
    Path("data").mkdir()
    staff[:75].to_parquet("data/0.parquet")
    staff[75:].to_parquet("data/1.parquet")
    monkeypatch.setattr(typer.core, "os", Windows())
    monkeypatch.setattr(messages, "ON_WINDOWS", True)
    same_model(run("cv data/*.parquet --target salary --json"), staff)


def test_remedies_are_quoted_for_cmd_and_powershell(monkeypatch):
    monkeypatch.setattr(messages, "ON_WINDOWS", True)
    remedy = {"na": ["?", "-999"], "thousands": " ", "decimal": ",", "drop": ["it's", 'a "b"', "price\n(EUR)"]}
    assert messages.format_flags(remedy) == (
        r'''--na "?" --na -999 --thousands " " --decimal "," --drop "it's,a \"b\",price (EUR)"'''
    )


def test_a_space_matches_a_line_break_in_a_name(run, save, same_model, staff):
    save(staff.assign(**{"price\n(EUR)": "?"}).to_csv(index=False))
    same_model(run("cv data.csv --target salary --json --drop 'price (EUR)'"), staff)


@pytest.mark.parametrize(("words", "status"), [("cv --help", 0), ("cv λ.csv --target y", 2)])
def test_a_pipe_gets_utf8_whatever_its_code_page(words, status):
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    done = subprocess.run([*PROGRAM, *words.split()], capture_output=True, encoding="utf-8", env=environment)
    assert (done.returncode, "λ" in done.stdout + done.stderr) == (status, True)


@pytest.mark.parametrize(
    ("words", "max_bytes"),
    [
        ("predict m.json data.csv --output out.xlsx", 1000),  # The sheet does not fit as openpyxl spools it.
        ("predict m.json few.csv --output out.xlsx", 2000),  # It fits, and the packed workbook does not.
        ("fit data.csv --target salary --n-lambdas 3 --plot out.pdf", 1000),
        ("predict m.json data.csv", 1000),
    ],
)
def test_a_full_disk_gives_one_line(tmp_path, staff, words, max_bytes):
    resource = pytest.importorskip("resource")
    lp.fit_path(staff, "salary", lambdas=[1]).save(tmp_path / "m.json")
    staff.to_csv(tmp_path / "data.csv", index=False)
    staff[:2].to_csv(tmp_path / "few.csv", index=False)
    with (tmp_path / "printed").open("w") as printed:
        done = subprocess.run(
            [*PROGRAM, *words.split()],
            cwd=tmp_path,
            stdout=printed,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
        )
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert "File too large" in done.stderr.splitlines()[-1]
    assert {file.name for file in tmp_path.iterdir()} == {"m.json", "data.csv", "few.csv", "printed"}


@pytest.mark.parametrize("is_closed_at_start", [False, True])
def test_every_file_is_written_though_nobody_reads_the_output(tmp_path, staff, is_closed_at_start):
    if is_closed_at_start and sys.platform == "win32":
        pytest.skip("Windows cannot close a child's streams before it starts.")
    staff.to_csv(tmp_path / "data.csv", index=False)
    reader, writer = os.pipe()
    os.close(reader)
    words = "cv data.csv --target salary --folds 3 --progress --model m.json --effects e.csv --sql q.sql"
    close = (lambda: os.closerange(1, 3)) if is_closed_at_start else None
    done = subprocess.run([*PROGRAM, *words.split()], cwd=tmp_path, stdout=writer, stderr=writer, preexec_fn=close)
    os.close(writer)
    assert done.returncode == 0
    assert {file.name for file in tmp_path.iterdir()} == {"data.csv", "m.json", "e.csv", "q.sql"}
