"""From a file to a table whose columns mean what the file's author meant, or to an error that says why not."""

import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet

from lambdapath.cli.cells import HEADER_WITHIN, Dialect, sheet_cells, text_cells
from lambdapath.inputs.text import NotNumbersError, as_float

GAPS = ["", "NA"]
ROW_INDEX = re.compile(r"__(index_level_\d+|null_dask_index)__")
MOST_PADDED_CODES = 50


def read_table(
    name: str, dialect: Dialect, wanted: list[str], stays_text: Callable[[str], bool], training: bool
) -> Any:
    """The header is the row that holds the `wanted` names."""
    file = Path(name)
    if file.is_dir() or (not file.exists() and glob.has_magic(name)):
        return _parquet_files(name, dialect)
    if not file.exists():
        raise FileNotFoundError(f"There is no file {name!r}.")
    suffix = file.suffix.lower()
    if suffix in (".parquet", ".pq"):
        dialect.refuse("Parquet", *vars(dialect))
        try:
            frame = pd.read_parquet(file)
        except pa.ArrowException as error:
            raise ValueError(f"{name} is not a readable Parquet file ({error}).") from None
        return frame.reset_index(drop=not any(frame.index.names))
    if suffix in (".xls", ".ods", ".gz", ".zip"):
        raise ValueError(f"{suffix} files are not supported. Use CSV, TSV, Parquet or .xlsx.")
    if dialect.thousands is not None and dialect.thousands == (dialect.decimal or "."):
        raise ValueError("--thousands and --decimal must differ. For 1.234,5 give --thousands . --decimal ,")
    columns = _named(
        sheet_cells(file, dialect) if suffix in (".xlsx", ".xlsm") else text_cells(file, dialect, wanted), name, wanted
    )
    frame = pd.DataFrame(
        {
            key: _text(cells) if stays_text(key) else _typed(key, cells, dialect, training)
            for key, cells in columns.items()
        }
    )
    _refuse_dotted_thousands({key: cells for key, cells in columns.items() if frame[key].dtype.kind == "f"}, dialect)
    if training:
        _refuse_totals(frame, columns)
    return frame


def remedy(cell: str, row: int) -> str:
    """What would make this cell a number."""
    if re.fullmatch(r"[-+]?[\d.]*,\d+(?:[eE][-+]?\d+)?", cell) and not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        fix = "For a decimal comma, give --decimal ," + " --thousands ." * ("." in cell)
    elif marks := re.fullmatch(r"[-+]?\d+(?:([.,'’_\s])\d{3})+(?:([.,])\d+)?", cell):
        fix = f'For a thousands separator, give --thousands "{" " if marks[1].isspace() else marks[1]}"'
        fix += (
            " --decimal ,"
            if marks[2] == "," or marks[1] == "."
            else "; for a decimal comma, --decimal ," * (marks[1] == "," and not marks[2])
        )
    elif row == 0 and not re.search(r"\d\d", cell):
        fix = "If that row holds units, delete it. Otherwise correct the cell, or empty it to mark a gap"
    elif as_float(cell) is not None:
        fix = "Check --decimal and --thousands"
    else:
        fix = "Make the cell a plain number, without units or signs of currency, or empty it to mark a gap"
    return fix


def _parquet_files(name: str, dialect: Dialect) -> Any:
    dialect.refuse("Parquet", *vars(dialect))
    found = [name] if Path(name).is_dir() else sorted(glob.glob(name))
    if not found or not all(Path(file).is_dir() or Path(file).suffix.lower() in (".parquet", ".pq") for file in found):
        raise FileNotFoundError(f"{name!r} must match one or more Parquet files, and nothing else.")
    try:
        import dask.dataframe as dd
    except ImportError:
        raise ValueError("Reading many Parquet files needs Dask. Install lambdapath with its [dask] extra.") from None
    source = Path(name).resolve() if found == [name] else [str(Path(file).resolve()) for file in found]
    files = pa.dataset.dataset(source).files
    if not files:
        raise FileNotFoundError(f"{name!r} holds no Parquet files.")
    names = [{key for key in pa.parquet.read_schema(file).names if not ROW_INDEX.fullmatch(key)} for file in files]
    for file, own in zip(files, names, strict=True):
        if own != names[0]:
            raise ValueError(f"{files[0]} and {file} have different columns: only one has {min(own ^ names[0])!r}.")
    frame = dd.read_parquet(source, index=False, blocksize="64MiB")
    return frame.drop(columns=list(filter(ROW_INDEX.fullmatch, frame.columns)))


def _labels_rows(cells: Any) -> bool:
    """Whether an unnamed first column could be the row numbers or names that pandas and R write."""
    return (
        2 * pc.count_distinct(cells).as_py() >= len(cells)
        and not pc.any(pc.match_substring_regex(cells, r"^-?\d*[.,]\d{2,}$")).as_py()
    )


def _named(cells: list[Any], file: str, wanted: list[str]) -> dict[str, Any]:
    """The data rows by column name, without blank rows, empty columns or a column of row numbers."""
    cells = [pc.utf8_trim(column, " \t\n\xa0\ufeff\u200b") for column in cells]
    filled = np.array([pc.fill_null(pc.not_equal(column, ""), False).to_numpy() for column in cells], dtype=bool)
    rows = np.flatnonzero(filled.any(axis=0)) if filled.size else np.empty(0, int)
    if len(cells) == 1 and len(rows):  # with one column, a blank line is an empty cell
        cells, rows = [pc.fill_null(cells[0], "")], np.arange(rows[0], rows[-1] + 1)
    if len(rows) < 2:
        raise ValueError(f"{file} has no rows of data.")
    candidates = list(zip(*(column.take(rows[:HEADER_WITHIN]).to_pylist() for column in cells), strict=True))
    spelling = {name.casefold(): name for name in wanted}
    found = [len(spelling.keys() & {(cell or "").casefold() for cell in row}) for row in candidates]
    at = max(range(len(candidates)), key=lambda k: (found[k], filled[:, rows[k]].sum() > len(cells) / 2))
    # A name in another letter case is the wanted one, unless that is there too.
    spelling = {key: name for key, name in spelling.items() if name not in candidates[at]}
    header, rows = [name and spelling.get(name.casefold(), name) for name in candidates[at]], rows[at + 1 :]
    if not len(rows):
        raise ValueError(f"{file} has no rows of data below its header.")
    columns: dict[str, Any] = {}
    for place, (name, column) in enumerate(zip(header, cells, strict=True)):
        column = column.take(rows)
        if name in columns:
            raise ValueError(f"{file} has more than one column named {name!r}.")
        if name and name != "Unnamed: 0":
            if column.null_count:
                row = pc.index(column.is_null(), True).as_py()
                raise ValueError(
                    f"Data row {row + 1} of {file}, which starts {cells[0][rows[row]].as_py()!r}, ends before "
                    f"column {name!r}. Complete or delete it, or check --sep."
                )
            columns[name] = column
        elif (own := filled[place, rows]).any() and (columns or not own.all() or not _labels_rows(column)):
            raise ValueError(
                f"Column {place + 1} of {file} has no name, but data row {own.argmax() + 1} has "
                f"{column[int(own.argmax())].as_py()!r} "
                "there. Name or delete it, quote any cell that holds the separator, or check --sep and --skip-rows."
            )
    return columns


def _text(cells: Any) -> Any:
    return pc.if_else(pc.is_in(cells, pa.array(GAPS)), None, cells).to_pandas()


def _typed(name: str, cells: Any, dialect: Dialect, find_codes: bool) -> Any:
    """Numbers if every cell is one, and else text."""
    point = re.escape(dialect.decimal or ".")
    mark = dialect.thousands and (
        r"[ \x{a0}\x{202f}\x{2009}]" if dialect.thousands == " " else re.escape(dialect.thousands)
    )
    whole = rf"(?:\d{{1,3}}(?:{mark}\d\d)*(?:{mark}\d{{3}})+|\d+)" if mark else r"\d+"
    number = rf"^[-+−]?(?:(?:{whole}(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?|[iI]nf)$"
    gap = pc.is_in(cells, pa.array([*GAPS, "NaN", "nan"]))
    present = cells.filter(pc.invert(gap))
    is_number = pc.match_substring_regex(present, number)
    if not pc.all(is_number, min_count=0).as_py():
        if pc.all(pc.is_in(pc.utf8_lower(present), pa.array(["true", "false"]))).as_py():
            return pc.if_else(gap, None, pc.equal(pc.utf8_lower(cells), "true")).to_pandas()
        if pc.mean(is_number).as_py() > 0.5:  # only here is it known which spellings count as numbers
            row = pc.index(pc.or_(gap, pc.match_substring_regex(cells, number)), False).as_py()
            raise NotNumbersError(name, cells[row].as_py(), row)
        return _text(cells)
    padded = present.filter(pc.match_substring_regex(present, r"^0\d+$"))
    if len(padded) and find_codes:
        if pc.count_distinct(present).as_py() > min(MOST_PADDED_CODES, len(present) / 3):
            raise ValueError(
                f"Column {name!r} has {padded[0].as_py()!r}, whose leading zero suggests a code. Name the "
                "column in --categorical "
                "or --drop, or remove the zeros if it is a quantity."
            )
        return _text(cells).astype("category")
    plain = pc.replace_substring_regex(cells, mark, "") if mark else cells
    plain = pc.if_else(
        gap,
        None,
        pc.replace_substring(pc.replace_substring(pc.utf8_ltrim(plain, "+"), "−", "-"), dialect.decimal or ".", "."),
    )
    integers = pc.all(pc.match_substring_regex(plain, r"^-?\d{1,18}$"), skip_nulls=False).as_py()
    return pc.cast(plain, pa.int64() if integers else pa.float64()).to_pandas()


def _refuse_dotted_thousands(columns: dict[str, Any], dialect: Dialect) -> None:
    """1.234 may be a thousand and more. It is taken as a fraction only if some cell of the file can be nothing else."""
    dotted = {name: cells.filter(pc.match_substring(cells, ".")) for name, cells in columns.items()}
    if dialect.decimal or dialect.thousands or sum(map(len, dotted.values())) < 3:
        return
    if all(
        pc.all(pc.match_substring_regex(cells, r"^[-+]?[1-9]\d{0,2}\.\d{3}$"), min_count=0).as_py()
        for cells in dotted.values()
    ):
        name, cells = next(item for item in dotted.items() if len(item[1]))
        raise ValueError(
            f"Column {name!r} has {cells[0].as_py()!r}, whose point may mark thousands or a fraction. "
            "Give --thousands . --decimal , for the first, or --decimal . for the second."
        )


def _refuse_totals(frame: pd.DataFrame, columns: dict[str, Any]) -> None:
    """A row of totals would be fitted as one more observation."""
    names, last = list(columns), [cells[-1].as_py() for cells in columns.values()]
    numbers = frame.select_dtypes("number")
    sums = np.isclose(numbers.iloc[:-1].sum(), numbers.iloc[-1], rtol=1e-6) & (
        numbers.iloc[:-1].abs().max() < numbers.iloc[-1].abs()
    )
    labelled = any(re.fullmatch(r"(grand )?totals?:?|sum", cell, re.IGNORECASE) for cell in last)
    if len(frame) > 4 and sums.any() and (labelled or sums.sum() * 2 > numbers.iloc[-1].notna().sum()):
        name = numbers.columns[sums.argmax()]
        raise ValueError(
            f"The last row looks like a total: its {last[names.index(name)]!r} in column {name!r} is the sum "
            "of those above. Delete that row."
        )
