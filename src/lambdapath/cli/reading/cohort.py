"""`CohortFile`: the data file of a command that has `--bfile`, with any files of covariates joined to it by ID."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lambdapath._support.types import Array
from lambdapath._support.vectors import format_list
from lambdapath.cli.messages import note
from lambdapath.cli.reading.source import VALUE_OPTIONS, ColumnKind, DataFile, ReadingFlags
from lambdapath.errors import Argument, InputError, Use
from lambdapath.inputs.missing import MissingCodeError
from lambdapath.inputs.people import PLINK_MISSING, find_plink_code, id_columns, rows_by_person
from lambdapath.inputs.plink import SAMPLE_COLUMNS
from lambdapath.inputs.tables import MAX_NAMES_LISTED

ID_NAMES = ["FID", "IID", "#FID", "#IID"]
FileOpener = Callable[[str, ReadingFlags, list[str]], DataFile]


class _PlinkFile:
    """One opened file, whose IDs are called FID and IID however its header writes them."""

    def __init__(self, source: DataFile, reading: ReadingFlags) -> None:
        self.source, self._reading = source, reading
        renamed = {column: key for key, column in id_columns(source.names).items()}
        self.columns = {renamed.get(name, name): name for name in source.names}
        self.ids: list[str] = [key for key in ("FID", "IID") if key in self.columns and "IID" in self.columns]

    def table(self, kinds: dict[str, ColumnKind]) -> tuple[Any, list[InputError]]:
        """Read those of these columns that the file has, and its IDs."""
        kinds = {name: kind for name, kind in kinds.items() if name in self.columns}
        kinds |= dict.fromkeys(self.ids, ColumnKind.LABELS)
        table, errors = self.source.table({self.columns[name]: kind for name, kind in kinds.items()})
        if hasattr(table, "dask"):
            raise InputError(Argument("bfile"), " needs the people in one file, and not in a folder or a pattern.")
        text = str(PLINK_MISSING)
        doubtful = [self.columns[name] for name in kinds if name not in self.ids]
        doubtful = [name for name in doubtful if text not in self._reading.real_values(name)]
        if code := find_plink_code({name: _as_array(table[name]) for name in doubtful}):
            remedies = " Give ", Use(na=[text]), " or, if it is a real value, ", Use(not_na=[text])
            errors.append(MissingCodeError(*code.evidence(), *remedies, column=code.columns[0], cell=text))
            for name in code.columns:
                table[name] = table[name].mask(table[name].isin([PLINK_MISSING, text]))
        table = table.rename(columns={self.columns[name]: name for name in kinds})
        return table, [error.within(self.source.file) for error in errors]


def _as_array(column: Any) -> Array:
    values: Array = column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "fiu" else column.to_numpy(object)
    return values


class CohortFile(DataFile):
    """The people of the data file, in its order. Someone whom a file of covariates lacks has missing values there."""

    def __init__(self, name: str, reading: ReadingFlags, wanted: list[str], open_file: FileOpener) -> None:
        """`wanted` lists the names that the command mentions."""
        wanted = [*wanted, *ID_NAMES]
        if Path(name).suffix == ".fam":
            layout = replace(reading, header=False, first_names=SAMPLE_COLUMNS)
            self._main = _PlinkFile(open_file(name, layout, wanted), reading)
            # The parents are no predictors, and nor are any further traits.
            self._main.columns = {key: column for key, column in self._main.columns.items() if key in (*wanted, "SEX")}
        else:
            self._main = _PlinkFile(open_file(name, replace(reading, first_names=SAMPLE_COLUMNS[:2]), wanted), reading)
        source = self._main.source
        self.file, self.index_columns = source.file, source.index_columns
        # A header in which the IDs were found was not misread.
        self.header_hint = " To join another file's columns, give it to --covar."
        self.header_hint += "" if self._main.ids else source.header_hint
        self.names = list(self._main.columns)
        # The flags for the layout describe the data file alone.
        values = ReadingFlags(**{name: getattr(reading, name) for name in (*VALUE_OPTIONS, "bfile", "remembered")})
        self._others = [_PlinkFile(open_file(other, values, wanted), values) for other in reading.covar or ()]
        if not (self._main.ids or self._others):
            note(f"{self.file} has no column IID, so its rows are taken to be in the order of the genotypes.")
        for file in (self._main, *self._others):
            if self._others and not file.ids:
                listed = format_list(file.source.names, MAX_NAMES_LISTED)
                raise InputError(
                    f"{file.source.file} has no column IID, by which its people would be matched. Its "
                    f"columns are {listed}. Name its IDs IID, and any family IDs FID."
                )
        for file in self._others:
            added = [name for name in file.columns if name not in file.ids]
            if shared := sorted(set(added) & set(self.names)):
                raise InputError(f"{file.source.file} repeats the column {shared[0]!r} of an earlier file. Rename one.")
            self.names += added
        sources = [file.source for file in (self._main, *self._others)]
        self.value_labels = {name: labels for source in sources for name, labels in source.value_labels.items()}
        self.encoded_numbers = {name: labels for source in sources for name, labels in source.encoded_numbers.items()}
        self.missing_codes = {name: codes for source in sources for name, codes in source.missing_codes.items()}

    @property
    def n_lines(self) -> int:
        return self._main.source.n_lines

    def table(self, kinds: dict[str, ColumnKind]) -> tuple[Any, list[InputError]]:
        table, errors = self._main.table(kinds)
        for file in self._others:
            other, found = file.table(kinds)
            keys = [key for key in file.ids if key in table and (key in kinds or key == "IID")]
            ours, theirs = ({key: ids[key].fillna("").astype(str).tolist() for key in keys} for ids in (table, other))
            try:
                rows = rows_by_person(ours, theirs, self.file)
            except InputError as error:
                raise error.replacing("covariates", file.source.file) from None
            if lacking := np.count_nonzero(rows < 0):
                note(f"{file.source.file} lacks {lacking:,} of the {len(rows):,} people in {self.file}.")
            joined = other.drop(columns=file.ids).reset_index(drop=True).reindex(rows)
            table, errors = table.join(joined.set_axis(table.index)), errors + found
        return table[[name for name in self.names if name in kinds]], errors

    def copy(self, name: str, as_text: bool, is_number: bool) -> Any:
        if name not in self._main.columns:
            raise InputError(Argument("keep"), f" names {name!r}, but can copy only the columns of {self.file}.")
        return self._main.source.copy(self._main.columns[name], as_text, is_number)
