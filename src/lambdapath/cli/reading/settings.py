"""The options that say how a file is spelt."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import Annotated, Any

from lambdapath.cli.groups import option
from lambdapath.errors import Argument, InputError, Use

PANEL = "Reading the file"


@dataclass(frozen=True)
class Reading:
    """How to read a file."""

    sep: Annotated[str | None, option("The separator, such as ';' or 'tab'. Found if not given.", PANEL)] = None
    decimal: Annotated[str | None, option("The decimal mark, if not '.'.", PANEL)] = None
    thousands: Annotated[str | None, option("The thousands separator, if any.", PANEL)] = None
    na: Annotated[
        list[str] | None, option("A cell that marks a gap, such as '?' or -999. Repeat it for several.", PANEL, "CELL")
    ] = None
    header: Annotated[bool | None, option("Without a header, the columns are named 1, 2, …", PANEL)] = None
    encoding: Annotated[str | None, option("If not UTF-8: cp1252 or utf-16, for example.", PANEL)] = None
    skip_rows: Annotated[int, option("Lines to skip at the top.", PANEL, min=0)] = 0
    skip_footer: Annotated[int, option("Rows to leave off the end, such as totals or notes.", PANEL, min=0)] = 0
    sheet: Annotated[str | None, option("The workbook's sheet.", PANEL)] = None
    scheduler: Annotated[
        str | None, option("A Dask scheduler, for a folder or pattern of Parquet files.", PANEL, "ADDRESS")
    ] = None

    def __post_init__(self) -> None:
        for name, mark in (("decimal", self.decimal), ("thousands", self.thousands)):
            if mark is not None and (len(mark) != 1 or mark.isalnum() or mark in "+-"):
                raise InputError(Argument(name), f" must be one mark, such as ',', not {mark!r}.")
        if self.thousands == (self.decimal or "."):
            raise InputError(
                "--thousands and --decimal must differ. For 1.234,5 give ", Use(thousands=".", decimal=",")
            )

    def refuse(self, kind_of_file: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(Reading, name):
                raise InputError(Argument(name), f" does not apply to {kind_of_file}.")

    def allow_only(self, kind_of_file: str, *names: str) -> None:
        self.refuse(kind_of_file, *(item.name for item in fields(self) if item.name not in names))

    def cluster(self) -> AbstractContextManager[Any]:
        """Within this, Dask's work goes to the scheduler, if one is given."""
        if self.scheduler is None:
            return nullcontext()
        from distributed import Client

        return Client(self.scheduler, timeout="10s")
