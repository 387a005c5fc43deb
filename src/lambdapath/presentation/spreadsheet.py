"""Writing xlsx files through openpyxl. Values are kept exact, and no text can run as a formula."""

import datetime
import errno
import io
import math
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from lambdapath.errors import InputError
from lambdapath.presentation.formatting import COLOURS, PALE, printable

# The limits of a spreadsheet.
SHEET_ROWS = 2**20 - 1  # below the header
CELL_CHARACTERS = 2**15 - 1
CELL_DIGITS = 15
NAME_UNITS = 31  # A sheet's name has at most this many UTF-16 code units.
NOT_IN_NAMES = r"[\[\]:*?/\\]"
RESERVED_NAME = "history"
NOT_IN_XML = {code: f"\\u{code:x}" for code in (*range(0xD800, 0xE000), 0xFFFE, 0xFFFF)}  # besides control characters

DARK, TINT, RULE = "1F3864", "DDE6F3", "808080"
LINE_POINTS = 15  # the height of a line of text
CHART_CENTIMETRES = (15.0, 6.7)
CHART_ROWS = 13
MARGIN_INCHES = 0.5


class Cell(NamedTuple):
    """A value with a look. `style` is a key of `_styles`, and `link` names a sheet to which a click leads."""

    value: Any
    style: str | None = None
    number_format: str | None = None
    link: str | None = None


class Paragraph(NamedTuple):
    """Text that is wrapped across the rest of its row."""

    text: str


class Ticks(NamedTuple):
    low: float
    high: float
    step: float


class Chart(NamedTuple):
    """A plot of some columns against the first, from the rows below a heading. All are counted from 1."""

    title: str
    columns: list[int]
    heading_row: int
    last_row: int
    x_ticks: Ticks | None  # None if the first column has labels
    is_joined: bool = True  # whether the rows have an order, so that a line may join their points
    y_ticks: Ticks | None = None


@dataclass
class OutputSheet:
    """A sheet's contents. If it has `widths`, it is laid out for reading and for printing on A4."""

    name: str
    rows: list[Sequence[Any]] = field(default_factory=list)
    widths: list[float] = field(default_factory=list)
    heading_row: int | None = None  # The rows down to this stay in view, and it is repeated on each page.
    charts: list[Chart] = field(default_factory=list)
    is_landscape: bool = False
    page_breaks: list[int] = field(default_factory=list)  # the rows that end a printed page


def sheet_names(titles: Iterable[str]) -> list[str]:
    """Return a legal name for each sheet. They differ even if letter case is ignored."""
    taken, names = {RESERVED_NAME}, []
    for title in titles:
        legal = re.sub(NOT_IN_NAMES, "_", printable(title).translate(NOT_IN_XML))
        for number in count(1):
            suffix = f" ({number})" if number > 1 else ""
            start = legal.encode("utf-16-le")[: 2 * (NAME_UNITS - len(suffix))].decode("utf-16-le", "ignore")
            if (name := (start.strip("' ") or "_") + suffix).casefold() not in taken:
                break
        taken.add(name.casefold())
        names.append(name)
    return names


def write_sheets(sheets: Iterable[OutputSheet], file: Path) -> None:
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    book.properties.creator = "lambdapath"
    for style in _styles():
        book.add_named_style(style)
    for sheet in sheets:
        page = book.create_sheet(sheet.name)
        with _closing(page):
            if sheet.widths:
                _lay_out(page, sheet)
            for number, row in enumerate(sheet.rows, start=1):
                if row and isinstance(row[-1], Paragraph):
                    row = [*row[:-1], _merged(page, row[-1], number, len(row), sheet.widths)]
                page.append([_cell(page, value) for value in row])
    buffer = io.BytesIO()  # After a failed write to disk, a ZipFile prints a traceback when it is collected.
    book.save(buffer)
    file.write_bytes(buffer.getbuffer())


def _styles() -> list[Any]:
    from openpyxl.styles import Alignment, Border, Font, NamedStyle, PatternFill, Side

    def style(name: str, font: dict[str, Any], **look: Any) -> Any:
        return NamedStyle(name, Font(**{"name": "Calibri", "size": 11} | font), **look)

    def heading(name: str, side: str) -> Any:
        look = {"fill": PatternFill("solid", DARK), "alignment": Alignment(side)}
        return style(name, {"bold": True, "color": "FFFFFF"}, **look)

    left, tinted = Alignment("left"), PatternFill("solid", TINT)
    return [
        style("sheet title", {"bold": True, "size": 15, "color": DARK}),
        style("section", {"bold": True, "size": 12, "color": DARK}),
        style("paragraph", {}, alignment=Alignment("left", "top", wrap_text=True)),
        heading("label heading", "left"),
        heading("number heading", "right"),
        style("label", {}, alignment=left),
        style("right label", {}, alignment=Alignment("right")),
        style("base label", {"bold": True}, fill=tinted, alignment=left),
        style("base number", {"bold": True}, fill=tinted),
        style("key number", {"bold": True}),
        style("link", {"color": COLOURS[0][1:], "underline": "single"}, alignment=left),
        style("blank to fill", {}, border=Border(bottom=Side("thin", color=RULE))),
    ]


def _cell(page: Any, given: Any) -> Any:
    from openpyxl.cell import WriteOnlyCell

    value, style, number_format, link = given if isinstance(given, Cell) else Cell(given)
    cell = WriteOnlyCell(page, _storable(value))
    if style:
        cell.style = style
    if number_format:
        cell.number_format = number_format
    if isinstance(cell.value, str) and cell.data_type != "s":
        cell.data_type = "s"  # A string cell is never a formula,
        cell.quotePrefix = True  # and this keeps it so if someone edits it.
    if link:
        from openpyxl.worksheet.hyperlink import Hyperlink

        cell.hyperlink = Hyperlink("", location="'" + link.replace("'", "''") + "'!A1")
    return cell


def _merged(page: Any, paragraph: Paragraph, row: int, column: int, widths: list[float]) -> Cell:
    """Make room for a paragraph. A spreadsheet does not fit a row's height to merged cells."""
    from openpyxl.worksheet.cell_range import CellRange

    page.merged_cells.add(CellRange(min_col=column, min_row=row, max_col=len(widths), max_row=row))
    page.row_dimensions[row].height = LINE_POINTS * math.ceil((len(paragraph.text) + 1) / sum(widths[column - 1 :]))
    return Cell(paragraph.text, "paragraph")


def _lay_out(page: Any, sheet: OutputSheet) -> None:
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.pagebreak import Break

    for column, width in enumerate(sheet.widths, start=1):
        page.column_dimensions[get_column_letter(column)].width = width
    page.sheet_view.showGridLines = sheet.heading_row is not None
    if sheet.heading_row:
        page.freeze_panes = f"A{sheet.heading_row + 1}"
        page.print_title_rows = f"{sheet.heading_row}:{sheet.heading_row}"
    page.sheet_properties.pageSetUpPr.fitToPage = True
    page.page_setup.fitToHeight = 0  # A sheet is one page wide, and as many long as it needs.
    page.page_setup.paperSize = 9  # A4
    page.page_setup.orientation = "landscape" if sheet.is_landscape else "portrait"
    page.page_margins.left = page.page_margins.right = page.page_margins.top = MARGIN_INCHES
    page.oddFooter.left.text, page.oddFooter.right.text = "&A", "Page &P of &N"
    for row in sheet.page_breaks:
        page.row_breaks.append(Break(row))
    for k, chart in enumerate(sheet.charts):
        corner = f"{get_column_letter(len(sheet.widths) + 2)}{chart.heading_row + k * CHART_ROWS}"
        page.add_chart(_drawn(page, chart), corner)


def _drawn(page: Any, chart: Chart) -> Any:
    from openpyxl.chart import LineChart, Reference, ScatterChart, Series
    from openpyxl.chart.shapes import GraphicalProperties
    from openpyxl.drawing.line import LineProperties

    drawn = ScatterChart() if chart.x_ticks else LineChart()
    x = Reference(page, 1, chart.heading_row + 1, 1, chart.last_row)
    for column, colour in zip(chart.columns, COLOURS, strict=False):
        y = Reference(page, column, chart.heading_row, column, chart.last_row)
        series = Series(y, x if chart.x_ticks else None, title_from_data=True)
        series.smooth = False
        series.graphicalProperties.line.solidFill = colour[1:]
        series.graphicalProperties.line.width = 19_050  # 1.5 points
        series.marker.symbol, series.marker.size = "circle", 4
        series.marker.graphicalProperties = GraphicalProperties(solidFill=colour[1:])
        if not chart.is_joined:
            series.graphicalProperties = GraphicalProperties(ln=LineProperties(noFill=True))
            series.marker.size = 6
        drawn.series.append(series)
    if len(chart.columns) > 1:  # The first is drawn as larger points, which the second cannot hide.
        drawn.series[0].graphicalProperties = GraphicalProperties(ln=LineProperties(noFill=True))
        drawn.series[0].marker.size = 8 if chart.is_joined else 10
    drawn.y_axis.majorGridlines.spPr = GraphicalProperties(ln=LineProperties(solidFill=PALE[1:]))
    for axis, ticks in ((drawn.x_axis, chart.x_ticks), (drawn.y_axis, chart.y_ticks)):
        if ticks:
            axis.scaling.min, axis.scaling.max, axis.majorUnit = ticks
    if chart.x_ticks:
        drawn.x_axis.majorGridlines, drawn.y_axis.crosses = None, "min"
    else:
        drawn.set_categories(x)
    drawn.y_axis.title, drawn.y_axis.number_format = chart.title, "General"
    drawn.y_axis.title.overlay = drawn.x_axis.delete = drawn.y_axis.delete = False
    drawn.x_axis.tickLblPos = "low"
    drawn.legend.position = "t"
    drawn.legend = drawn.legend if len(chart.columns) > 1 else None
    drawn.width, drawn.height = CHART_CENTIMETRES
    return drawn


@contextmanager
def _closing(page: Any) -> Iterator[None]:
    """Close the sheet, which openpyxl writes to the temporary folder. Report an I/O error as one about that folder."""
    try:
        yield
        page.close()
    except Exception as error:
        with suppress(Exception):  # A sheet that is left open prints a traceback when it is collected.
            page.close()
        # Where lxml is installed it writes the file, and raises an error of its own, such as "IO_ENOSPC".
        if not isinstance(error, OSError) and not str(error).startswith("IO_"):
            raise
        code = getattr(error, "errno", None) or getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
        raise OSError(code, os.strerror(code), tempfile.gettempdir()) from None


def _storable(value: Any) -> Any:
    """Convert to text any value that a spreadsheet cell cannot hold exactly."""
    if isinstance(value, float) and math.isnan(value):
        return None
    if value is None or _fits_a_cell(value):
        return value
    text = printable(str(value)).translate(NOT_IN_XML)
    if len(text) > CELL_CHARACTERS:
        raise InputError(
            f"A sheet's cell holds only {CELL_CHARACTERS:,} characters, and the one that starts {text[:20]!r} has "
            f"{len(text):,}. Write CSV or Parquet."
        )
    return text


def _fits_a_cell(value: Any) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) <= CELL_DIGITS
    if isinstance(value, datetime.datetime | datetime.time):
        return value.tzinfo is None
    return isinstance(value, datetime.date | datetime.timedelta)
