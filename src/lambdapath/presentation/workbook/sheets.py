"""The sheets of the workbook: a summary, one for each table, and a survival model's baseline."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.presentation.accuracy import assessment_caveats
from lambdapath.presentation.effects import unit_of
from lambdapath.presentation.evaluation import assessment_summaries
from lambdapath.presentation.formatting import (
    capitalized,
    format_number,
    format_value,
    list_names,
    role_name,
)
from lambdapath.presentation.spreadsheet import Cell, Chart, OutputSheet, Paragraph, Ticks, sheet_names
from lambdapath.presentation.summary import ModelSummary
from lambdapath.presentation.workbook.axes import TableAxis, multiples, round_step
from lambdapath.presentation.workbook.cells import (
    MEAN_DIGITS,
    CellFormatter,
    Row,
    from_text,
    heading_row,
    rounded,
    significant,
)
from lambdapath.presentation.workbook.experience import Experience, experience_of
from lambdapath.presentation.workbook.summary import BASELINE, CHECK, SLOPES, SUMMARY, SummarySheet
from lambdapath.presentation.workbook.tariff import (
    BASE_DIGITS,
    SLOPE_DECIMALS,
    RatingTable,
    SlopeTable,
    Tariff,
    refuse_above,
)
from lambdapath.results.baseline import Baseline
from lambdapath.results.model import FittedModel
from lambdapath.results.resolver import Resolver

if TYPE_CHECKING:
    from lambdapath.evaluation.assessment import AssessmentRecord

HEADING_ROW = 4  # A table starts below its title, its note and a blank row.
NUMBER_WIDTH, MAX_LABEL_WIDTH, MIN_NOTE_WIDTH = 11, 45, 72  # in characters
MAX_CHARTED_LINES = 60
CHART_INTERVALS = 10
MIN_CHART_REACH = 0.2  # A chart of effects reaches this far to either side of none, on the scale of η.
MAX_ACROSS = 12
PAGE_ROWS = {False: 44, True: 27}  # the rows of grids that fit on a page, by whether it is landscape
BASELINE_INTERVALS, MAX_BASELINE_LINES = 20, 50_000


class Workbook:
    """The sheets of one model. `times` are those of a survival model's baseline, or None for a round grid."""

    def __init__(
        self,
        resolver: Resolver,
        summary: ModelSummary,
        model: FittedModel,
        times: Floats | None,
        assessment: "AssessmentRecord | None",
        version: str,
    ) -> None:
        self._fit = fit = resolver.fit
        self._check = assessment and _check_sheet(assessment, assessment_caveats(summary, model, assessment))
        self._tariff = tariff = Tariff(resolver, model)
        self._cells, self._noun = CellFormatter(tariff), tariff.noun
        self._baseline = _baseline(resolver, model, times) if fit.family._predicts_survival else None
        overall, self._experience = experience_of(resolver, tariff)
        fixed = [
            SUMMARY,
            *[BASELINE] * bool(self._baseline),
            *[SLOPES] * bool(tariff.slopes),
            *[CHECK] * bool(assessment),
        ]
        self._names = sheet_names([*fixed, *(table.name for table in tariff.tables)])[len(fixed) :]
        self._summary = SummarySheet(tariff, summary, self._names, overall, resolver.source is not None, version)

    def sheets(self) -> Iterator[OutputSheet]:
        yield self._summary.sheet()
        if self._baseline:
            yield self._baseline_sheet(self._baseline)
        for name, table, experience in zip(self._names, self._tariff.tables, self._experience, strict=True):
            yield (self._variable_sheet if len(table.axes) == 1 else self._pair_sheet)(name, table, experience)
        if self._tariff.slopes:
            yield self._slopes_sheet(self._tariff.slopes)
        if self._check:
            yield self._check

    def _variable_sheet(self, name: str, table: RatingTable, experience: Experience) -> OutputSheet:
        (axis,) = table.axes
        labels = self._label_columns(axis)
        numbers = self._cells.number_columns(capitalized(self._noun), table.numbers)
        compared = self._cells.experience_columns(experience)
        rows = _table_rows(labels, numbers | compared)
        assert table.base is not None
        rows[1 + table.base] = [_as_base(cell) for cell in rows[1 + table.base]]
        notes = [
            f"The {self._noun} is {self._tariff.neutral} on the shaded line, which is the base.",
            *self._axis_notes(axis),
        ]
        if axis.extends and not axis.is_indicator and self._fit.n_outputs == 1:
            notes.insert(1, self._slope_note(table))
        if axis.is_grid and not axis.is_indicator and compared:
            notes.append("A training row counts on the line nearest to it.")
        sheet = _table_sheet(name, axis.name, notes + self._partner_notes(table) + self._code_notes(axis), rows)
        is_readable = axis.is_grid or len(axis.lines) <= MAX_CHARTED_LINES
        if is_readable and len(axis.lines) > 1 and len(self._fit.prediction_labels) == 1:
            is_numeric = axis.is_grid and not axis.is_indicator
            last = HEADING_ROW + (len(axis.points) if is_numeric else len(axis.lines))
            ticks = (
                _ticks(axis.grid[0], axis.grid[-1], np.diff(np.unique(axis.grid)).min(initial=np.inf))
                if is_numeric
                else None
            )
            is_joined = is_numeric or axis.bins.variable.ranked or (bool(axis.bins.n_ranges) and not axis.is_indicator)
            chart = Chart(capitalized(self._noun), [len(labels) + 1], HEADING_ROW, last, ticks, is_joined)
            # The axis has a least span, or a negligible effect would fill it.
            neutral, reach = self._tariff.neutral, MIN_CHART_REACH * self._tariff.scales.item(0)
            span = _ticks(min(table.numbers.min(), neutral - reach), max(table.numbers.max(), neutral + reach))
            sheet.charts.append(chart._replace(y_ticks=span))
            if experience.observed is not None:
                first = len(labels) + 2 + list(compared).index("Observed")
                sheet.charts.append(
                    chart._replace(title="Events" if self._baseline else "Mean", columns=[first, first + 1])
                )
            sheet.is_landscape = True
        return sheet

    def _partner_notes(self, table: RatingTable) -> list[str]:
        """Say at which values of the variables that it interacts with a variable's own table is its whole effect."""
        tables = self._tariff.tables
        pairs = [pair for pair in tables if pair is not table and table.term in pair.positions]
        others = {position for pair in pairs for position in pair.positions} - {table.term}
        labels = {other.name: other.axes[0].labels[other.base or 0] for other in tables if other.term in others}
        bases = [f"{name} is {at if isinstance(at, str) else format_value(at)}" for name, at in labels.items()]
        where = f"It is the whole effect where {' and '.join(bases)}."
        return [f"{where} Elsewhere, see also {list_names([pair.name for pair in pairs])}."] if pairs else []

    def _code_notes(self, axis: TableAxis) -> list[str]:
        book, notes = self._fit.schema.codebook, []
        if codes := book.codes(axis.name, axis.bins.variable.level_positions):
            listed = list_names([f"{code} is {level}" for code, level in codes.items()], limit=MAX_CHARTED_LINES)
            notes.append(f"In the training file's codes, {listed}.")
        if markers := book.markers(axis.name):
            notes.append(f"These count as missing: {list_names(markers, limit=MAX_CHARTED_LINES)}.")
        return notes

    def _pair_sheet(self, name: str, table: RatingTable, experience: Experience) -> OutputSheet:
        """Write a grid for each quantity, one below another. The first variable runs down, if that fits."""
        grids = self._cells.number_columns(capitalized(self._noun), table.numbers)
        grids |= self._cells.experience_columns(experience)
        first, second = table.axes
        order = np.arange(len(first.lines) * len(second.lines)).reshape(len(first.lines), -1)
        fits = len(second.lines) <= max(len(first.lines), MAX_ACROSS)
        down, across, order = (first, second, order) if fits else (second, first, order.T)
        headings = heading_row([f"{down.name} ↓  {across.name} →"], across.labels)
        labels = [Cell(label, "label") for label in down.labels]
        rows: list[Row] = []
        for quantity, cells in grids.items():
            rows += [[Cell(quantity, "section")], headings]
            rows += [[label, *map(cells.__getitem__, line)] for label, line in zip(labels, order.tolist(), strict=True)]
            rows.append([])
        neutral = self._tariff.neutral
        notes = [f"This {self._noun} applies on top of those of the two variables, and is {neutral} at their bases."]
        notes += [note for axis in table.axes for note in self._axis_notes(axis)]
        sheet = _table_sheet(name, table.name, notes, rows[:-1], is_one_table=False)
        height = len(rows) // len(grids)
        per_page = max(PAGE_ROWS[sheet.is_landscape] // height, 1) * height
        sheet.page_breaks = list(range(HEADING_ROW - 1 + per_page, len(sheet.rows), per_page))
        return sheet

    def _slopes_sheet(self, slopes: SlopeTable) -> OutputSheet:
        schema, positions = self._fit.schema, slopes.positions.tolist()
        labels = {"Variable": [Cell(schema.name(j), "label") for j in positions]}
        if schema.variants:
            labels["Counted"] = [
                Cell(unit_of(self._fit, j) if schema.is_variant(j) else None, "label") for j in positions
            ]
        columns = {"Base value": slopes.base_values.tolist(), "Unit": slopes.units.tolist()}
        columns |= self._cells.number_columns(f"{capitalized(self._noun)} per unit", slopes.numbers, SLOPE_DECIMALS)
        if any(map(schema.is_imputed, positions)):
            fills = zip(positions, slopes.fills.tolist(), strict=True)
            columns["x if missing"] = [fill if schema.is_imputed(j) else None for j, fill in fills]
        columns |= {"From": slopes.ends[:, 0].tolist(), "To": slopes.ends[:, 1].tolist()}
        operation = "^" if self._tariff.in_ratios else "×"
        note = f"Each variable x has the {self._noun} ({self._noun} per unit) {operation} ((x − base value) / unit)."
        return _table_sheet(SLOPES, "Numeric variables", [note], _table_rows(labels, columns))

    def _baseline_sheet(self, baseline: Baseline) -> OutputSheet:
        is_survival, strata = baseline.curve == "survival", self._fit.schema.strata
        stratum, time = np.nonzero(~np.isnan(baseline.log_hazards))
        hazards = np.exp(baseline.log_hazards[stratum, time] + self._tariff.base[0])
        labels = {"Time": [Cell(value, "label") for value in baseline.times[time].tolist()]}
        if strata is not None:
            names = [Cell(str(label), "label") for label in strata[stratum]]
            labels = {f"Stratum of {role_name(self._fit, 'strata')}": names, **labels}
        chances = np.exp(-hazards) if is_survival else -np.expm1(-hazards)
        columns = {
            "Cumulative hazard": [significant(hazard, BASE_DIGITS) for hazard in hazards.tolist()],
            f"{capitalized(baseline.curve)} at the base": rounded(chances, MEAN_DIGITS),
        }
        chance = "of surviving beyond a time is " if is_survival else "of the event by a time is 1 − "
        note = f"The chance {chance}exp(−r × cumulative hazard), where r comes from the steps in the summary."
        sheet = _table_sheet(BASELINE, f"Baseline {baseline.curve}", [note], _table_rows(labels, columns))
        if strata is None and len(time) > 1:
            x_range = _ticks(0.0, baseline.times.max().item())
            sheet.charts.append(Chart(capitalized(baseline.curve), [3], HEADING_ROW, HEADING_ROW + len(time), x_range))
            sheet.is_landscape = True
        return sheet

    def _label_columns(self, axis: TableAxis) -> dict[str, Row]:
        heading = "Value" if axis.is_grid else "Band" if axis.bins.n_ranges else "Level"
        columns: dict[str, Row] = {heading: [Cell(label, "label") for label in axis.labels]}
        if heading == "Band":
            cuts = [Cell(cut, "label") for cut in axis.cuts]
            blanks = [None] * (len(axis.lines) - len(cuts))
            columns |= {"From": [None, *cuts, *blanks[1:]], "To under": [*cuts, *blanks]}
        return columns

    def _axis_notes(self, axis: TableAxis) -> list[str]:
        if not axis.is_grid or axis.is_indicator:
            return []
        beyond = "extend the trend from its first listed value to its last" if axis.extends else "use the nearer end"
        notes = [f"Interpolate between the values of {axis.name}, as the summary says. Beyond them, {beyond}."]
        if len(set(axis.grid)) < len(axis.grid):
            notes.append("The curve jumps at a value that is listed twice, and the second line applies from it on.")
        return notes

    def _slope_note(self, table: RatingTable) -> str:
        (axis,) = table.axes
        slope, unit = self._tariff.slope(table.term)
        per = unit_of(self._fit, table.term) if unit == 1 else f"per {format_value(unit)}"
        if self._tariff.in_ratios:
            return f"It is multiplied by {math.exp(slope * unit):.{BASE_DIGITS}f} {per} of {axis.name}."
        return f"It changes by {format_number(slope * unit, BASE_DIGITS)} {per} of {axis.name}."


def _baseline(resolver: Resolver, model: FittedModel, times: Floats | None) -> Baseline:
    totals = resolver.fit_totals(model)
    n_strata = len(totals["follow_up"])
    if times is None:
        end = float(np.fmax(totals["follow_up"].max(), totals["times"].max()))
        intervals = min(BASELINE_INTERVALS, MAX_BASELINE_LINES // n_strata + 1)
        times = np.array(multiples(round_step((end or 1.0) / intervals), 0.0, end)[1:] or [end])
    refuse_above(MAX_BASELINE_LINES + n_strata, n_strata * len(times), "lines in its baseline", "Give fewer times.")
    return Baseline.of(model.family, totals, times)


def _ticks(low: float, high: float, least_step: float = 0.0) -> Ticks:
    """Widen a range to round numbers. Ticks are no closer than `least_step`, if that is finite."""
    step = float(round_step(max((high - low) / CHART_INTERVALS, least_step if least_step < np.inf else 0) or 1.0))
    return Ticks(math.floor(low / step) * step, math.ceil(high / step) * step, step)


def _check_sheet(assessment: "AssessmentRecord", caveats: list[str]) -> OutputSheet:
    """Lay out an assessment as it prints."""
    rows: list[Row] = []
    for summary in assessment_summaries(assessment):
        heading, *lines = summary.rows
        split = summary.n_labels
        rows += [[Cell(summary.title, "section")], [Paragraph(summary.opening)]]
        rows.append(heading_row(heading[:split], heading[split:]))
        rows += [[*(Cell(text, "label") for text in line[:split]), *map(from_text, line[split:])] for line in lines]
        rows += [*([Paragraph(note)] for note in summary.notes), []]
    notes = caveats or ["These scores are from an assessment, while the other sheets describe the training rows."]
    return _table_sheet(CHECK, "Check of the model", notes, rows, is_one_table=False)


def _table_rows(labels: dict[str, Row], numbers: dict[str, Row]) -> list[Row]:
    return [heading_row(list(labels), list(numbers)), *map(list, zip(*labels.values(), *numbers.values(), strict=True))]


def _table_sheet(name: str, heading: str, notes: list[str], rows: list[Row], is_one_table: bool = True) -> OutputSheet:
    """Put a title and notes above some rows, and size the columns to what they hold."""
    widths = [float(NUMBER_WIDTH)] * max(map(len, rows))
    for row in rows:
        for k, cell in enumerate(row):
            if isinstance(cell, Cell) and cell.value is not None and cell.style != "section":
                widths[k] = max(widths[k], min(2 + _length(cell), MAX_LABEL_WIDTH))
    if sum(widths) < MIN_NOTE_WIDTH:  # A blank column makes room for the notes.
        widths.append(MIN_NOTE_WIDTH - sum(widths))
    above: list[Sequence[Any]] = [[Cell(heading, "sheet title")], [Paragraph(" ".join(notes))], []]
    return OutputSheet(
        name,
        [*above, *rows],
        widths,
        HEADING_ROW if is_one_table else None,
        is_landscape=sum(widths) > 2 * MIN_NOTE_WIDTH,
    )


def _length(cell: Cell) -> int:
    """Estimate how many characters a cell needs. A number that does not fit would be shown as ###."""
    if cell.number_format and cell.number_format.endswith("E+00"):
        return len(cell.number_format) + 1
    if cell.number_format:
        return len(f"{cell.value:,.{len(cell.number_format.partition('.')[2])}f}")
    return len(str(cell.value))


def _as_base(cell: Cell | None) -> Cell:
    cell = cell or Cell(None)
    return cell._replace(style="base label" if cell.style == "label" else "base number")
