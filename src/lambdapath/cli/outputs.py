"""The flags that say where results go, and the results' forms as text and as JSON."""

import glob
import io
import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import lambdapath as lp
from lambdapath._support.files import check_writable, replacing
from lambdapath.api.assessment import Assessment, Stability
from lambdapath.api.result import fit_of
from lambdapath.cli.messages import note, show
from lambdapath.cli.parsing import option, parse_numbers, split_names
from lambdapath.cli.reading import ReadingFlags
from lambdapath.cli.reading.containers import archive_of
from lambdapath.cli.reading.recognition import format_of_name
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.arguments import choice
from lambdapath.inputs.new_rows import UNSEEN_CHOICES
from lambdapath.presentation.formatting import counted, printable
from lambdapath.presentation.sql import DIALECTS, SQL_UNSEEN_CHOICES
from lambdapath.presentation.tables import coefficients_by_rule
from lambdapath.results.saved.document import family_settings

PANEL, SQL_PANEL = "Output", "SQL"
TIMES_HELP = "For survival: the times for the scores, the predictions and the risks in exported files."
UNSEEN_HELP = "What to do with a level that the model has not seen: error, average or warn."
DIALECT_HELP = f"The database: {', '.join(DIALECTS)}. By default, any of the first three."
FIGURE_SUFFIXES = (".png", ".pdf", ".svg")
DOTS_PER_INCH = 150

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON in place of the summary.", rich_help_panel=PANEL)]
PlotFlag = Annotated[Path | None, option("Save the figure, as PNG, PDF or SVG.", PANEL, "FILE")]


@dataclass(frozen=True)
class ExportFlags:
    """Which files to write from a fitted model."""

    report: Annotated[Path | None, option("Write an interactive HTML report.", PANEL, "FILE")] = None
    plot: PlotFlag = None
    effects: Annotated[
        Path | None, option("Write the model as a table of effects (CSV) or as a workbook (xlsx).", PANEL, "FILE")
    ] = None
    score_file: Annotated[
        Path | None, option("For genotypes: write the variants' weights for plink2 --score.", PANEL, "FILE")
    ] = None
    times: Annotated[list[str] | None, option(TIMES_HELP, PANEL, "NUMBERS")] = None
    unseen: Annotated[str | None, option(UNSEEN_HELP, PANEL, "WORD")] = None
    sql: Annotated[Path | None, option("Write a SELECT that predicts each row of a table.", SQL_PANEL, "FILE")] = None
    dialect: Annotated[str | None, option(DIALECT_HELP, SQL_PANEL, "WORD")] = None
    table: Annotated[str | None, option("The table, as NAME or SCHEMA.NAME. By default, data.", SQL_PANEL, "NAME")] = (
        None
    )
    keep: Annotated[
        list[str] | None,
        option("Columns to copy to the query's result, or beside the predictions.", SQL_PANEL, "COLUMNS"),
    ] = None

    @property
    def files(self) -> dict[str, Path]:
        return {name: file for name, file in vars(self).items() if isinstance(file, Path)}

    @property
    def needs_one_model(self) -> bool:
        return bool(self.effects or self.sql or self.score_file)

    @property
    def _has_workbook(self) -> bool:
        return self.effects is not None and self.effects.suffix.lower() == ".xlsx"

    def check_files(self, inputs: list[str], has_test: bool = False, predicts: bool = False) -> None:
        """Check the output files. Call this before any work, so that a bad name does not waste a fit."""
        has_new_rows = has_test or predicts
        if self.plot and self.plot.suffix.lower() not in FIGURE_SUFFIXES:
            raise InputError(Argument("plot"), " must be a .png, .pdf or .svg file.")
        if self.effects:
            from lambdapath.cli.writing import is_text

            is_text(self.effects)  # This raises for a format that cannot be written.
        for name, file in self.files.items():
            if name != "effects" and (claimed := format_of_name(file)):
                raise InputError(
                    Argument(name), f" writes plain text, but the name {file} says that it is {claimed}. Choose "
                    "another ending."
                )  # fmt: skip
        for name in ("dialect", "table"):
            if getattr(self, name) is not None and not self.sql:
                raise InputError(Argument(name), " is for --sql.")
        if self.keep and not (predicts or self.sql):
            raise InputError(Argument("keep"), " is for --sql or --predict.")
        if self.times and not (has_new_rows or self.sql or self.report or self._has_workbook):
            raise InputError(
                Argument("times"), " is for --test, --predict, --sql, --report or a workbook in --effects."
            )
        if self.unseen and not (has_new_rows or self.sql):
            raise InputError(Argument("unseen"), " is for --test, --predict or --sql.")
        choice(self.unseen or "error", "unseen", UNSEEN_CHOICES if has_new_rows else SQL_UNSEEN_CHOICES)
        if self.dialect is not None:
            choice(self.dialect, "dialect", DIALECTS)
        parse_numbers(self.times or [], "times")
        check_outputs(inputs, list(self.files.values()))

    def write(self, result: Any, at: Any, gamma: float | None = None, tested: Assessment | None = None) -> None:
        times = parse_numbers(self.times or [], "times") or None
        if self.report:
            has_strata = "strata" in fit_of(result).schema.roles and (tested or self.sql or self._has_workbook)
            result.report(self.report, at, gamma=gamma, assessment=tested, times=None if has_strata else times)
        if self._has_workbook:
            result.to_workbook(self.effects, at, gamma=gamma, times=times, assessment=tested)
        elif self.effects:
            import pyarrow as pa

            from lambdapath.cli.writing import write_table

            table = pa.Table.from_pandas(result.effects(at, gamma=gamma), preserve_index=False)
            write_table([table], self.effects, missing="")  # Unused cells are blank, since a level may be called NA.
        if self.sql:
            unseen = "error" if self.unseen in (None, "error") else "average"  # A query cannot warn.
            options = {"keep": split_names(self.keep), "dialect": self.dialect, "unseen": unseen, "times": times}
            query = result.to_sql(at, (self.table or "data").split("."), gamma=gamma, **options)
            with replacing(self.sql) as draft:
                draft.write_text(query + "\n", "utf-8", newline="")
            if fit_of(result).family._predicts_survival and not times:
                note("The query gives only a relative hazard. For absolute risks, add --times.")
        if self.score_file:
            result.to_score_file(self.score_file, at, gamma=gamma)
        if self.plot:
            save_figure(result, self.plot)
        for name, file in self.files.items():
            note(f"Saved the {name.replace('_', ' ')} to {file}")


@dataclass(frozen=True)
class OutputFlags(ExportFlags):
    """What to print for a fit, and which files to write."""

    model: Annotated[Path | None, option("Save the model, as JSON.", PANEL, "FILE")] = None
    json: JsonFlag = False

    def check(self, reading: ReadingFlags, *inputs: str, has_test: bool = False, predicts: bool = False) -> None:
        if self.score_file and not reading.bfile:
            raise InputError(Argument("score_file"), " is for ", Argument("bfile"), ".")
        self.check_files([*inputs, *reading.other_inputs], has_test, predicts)

    def deliver(self, result: Any, at: Any = None, test: Callable[[], Assessment] | None = None) -> None:
        """Print and write everything. The model is saved first, so that a bad file in `test` does not lose the fit."""
        if self.model:
            result.save(self.model)
        tested = test() if test else None
        if self.json:
            show(as_json(result, tested))
        else:
            show(summary(result) + (f"\n\n{tested!r}" if tested else ""))
        self.write(result, at, tested=tested)


@dataclass(frozen=True)
class DisplayFlags:
    """How to show an assessment or a stability selection, neither of which has a model to save."""

    plot: PlotFlag = None
    json: JsonFlag = False

    def check(self, reading: ReadingFlags, *inputs: str, report: Path | None = None) -> None:
        OutputFlags(plot=self.plot, report=report).check(reading, *inputs)

    def deliver(self, result: Any, record: Callable[[Any], dict[str, Any]]) -> None:
        show(dump_json(record(result)) if self.json else repr(result))
        if self.plot:
            save_figure(result, self.plot)
            note(f"Saved the plot to {self.plot}")


def save_figure(result: Any, file: Path) -> None:
    import matplotlib

    matplotlib.use("agg")
    # Draw in memory, because on a full disk Matplotlib's PDF writer would hide the cause behind an error of its own.
    drawn = io.BytesIO()
    result.plot().savefig(drawn, dpi=DOTS_PER_INCH, format=file.suffix[1:].lower())
    with replacing(file) as draft:
        draft.write_bytes(drawn.getbuffer())


def check_outputs(inputs: list[str], outputs: list[Path]) -> None:
    """Check that each output can be written, and would neither replace an input nor be read as one next time."""
    targets = [check_writable(output) for output in outputs]
    if len(set(targets)) < len(targets):
        raise InputError("Two outputs have the same file name.")
    for output, target in zip(outputs, targets, strict=True):
        if any(_is_part_of(target, name) for name in inputs):
            raise InputError(f"{output} is, or would become, part of the input. Choose another name for the output.")


def _is_part_of(target: Path, name: str) -> bool:
    name = str(archive_of(name) or name)
    source = Path(name)
    is_pattern = not source.exists()
    if is_pattern and target.match(str(source.resolve())):
        return True
    for match in map(Path, glob.glob(name, recursive=True)) if is_pattern else [source]:
        if target.exists() and match.exists() and target.samefile(match):
            return True
        if match.resolve() in target.parents:
            return True
    return False


def summary(result: lp.Path | lp.CrossValidation) -> str:
    path = result.path if isinstance(result, lp.CrossValidation) else result
    lines = repr(result).splitlines()
    if factors := fit_of(path).schema.factors.values():
        described = [f"{factor.name} ({counted(len(factor.levels or ()), 'level')})" for factor in factors]
        lines.insert(1, f"Factors: {', '.join(described)}")
    if isinstance(result, lp.CrossValidation):
        indices: dict[str, tuple[float, float]] = {
            rule: result._resolve(rule, None) for rule in (result.at, "min", "1se")
        }
        for output in range(fit_of(path).n_outputs):
            lines += ["", *coefficients_by_rule(fit_of(path), indices, output)]
    return "\n".join(map(printable, lines))


def as_json(result: lp.Path | lp.CrossValidation, tested: Assessment | None = None) -> str:
    return json.dumps(fit_record(result) | ({"test": assessment_record(tested)} if tested else {}), indent=2)


def fit_record(result: lp.Path | lp.CrossValidation) -> dict[str, Any]:
    record: dict[str, Any]
    fit = fit_of(result)
    # Of a million variants, only those that enter the path are listed.
    columns = (
        np.union1d(np.flatnonzero(~fit.penalized), fit.solution.columns)
        if fit.schema.variants
        else np.arange(fit.encoder.width)
    )
    if isinstance(result, lp.CrossValidation):
        path = result.path
        record = {name: getattr(result, name) for name in ("lambda_min", "lambda_1se", "gamma_min", "gamma_1se")}
        record["at"] = result.at
        intercepts = np.asarray(result.intercept())
        coefs = result.coef().T[columns]
        thresholds = result.thresholds() if fit.family._has_thresholds else None
    else:
        path = result
        along_path = ("lambdas", "n_nonzero", "deviance_explained", "converged")
        record = {name: getattr(path, name).tolist() for name in along_path}
        intercepts, thresholds = path.intercepts.T, fit.solution.thresholds
        coefs = fit.solution.coefs_on(columns).T
        coefs = coefs[:, 0] if fit.n_outputs == 1 else coefs
    labels = [str(label) for label in fit_of(path).output_labels]

    def by_output(values: Any) -> Any:
        return values.tolist() if len(labels) == 1 else dict(zip(labels, values.tolist(), strict=True))

    record["family"] = path.family.name
    if settings := {name: value for name, value in family_settings(path.family).items() if value != ()}:
        record["family_settings"] = settings
    if path.classes is not None:
        record["classes"] = path.classes.tolist()
    record["l1_ratio"] = path.l1_ratio
    if path.penalty != "l1":
        record["penalty"] = {"name": fit.penalty.name, **vars(fit.penalty)}
    record["intercept"] = by_output(intercepts)
    if thresholds is not None:  # JSON has no infinity.
        by_class = np.where(np.isfinite(thresholds), thresholds.astype(object), np.array(None)).T.tolist()
        record["thresholds"] = dict(zip(map(str, fit.prediction_labels), by_class, strict=False))
    record["coefficients"] = {
        fit.encoder.name(j): by_output(values) for j, values in zip(columns.tolist(), coefs, strict=True)
    }
    return record


def assessment_record(assessment: Assessment) -> dict[str, Any]:
    record = {"scores": _by_index(assessment.scores), "calibration": _records(assessment.calibration)}
    if len(assessment.brier):
        record |= {"brier": _records(assessment.brier.reset_index()), "auc": _records(assessment.auc.reset_index())}
    if len(assessment.by):
        record["by"] = _records(assessment.by)
    return record | {"folds": _records(assessment.folds)}


def stability_record(stability: Stability) -> dict[str, Any]:
    fields = {name: getattr(stability, name) for name in ("selected", "bound", "threshold", "n_kept")}
    return fields | {"table": _records(stability.table)}


def intervals_record(table: Any) -> dict[str, Any]:
    fields = {name: values for name, values in table.attrs.items() if isinstance(values, dict)}
    rows = {key: row | {name: fields[name][key] for name in fields} for key, row in _by_index(table).items()}
    return {"level": table.attrs["level"], "estimates": rows}


def dump_json(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2, allow_nan=False, default=str)


def _by_index(table: Any) -> Any:
    return dict(zip(table.index, _records(table), strict=True))


def _records(table: Any) -> Any:
    """Return a table's rows as dicts. JSON has no NaN or infinity, so those become null."""
    return [
        {name: None if isinstance(value, float) and not math.isfinite(value) else value for name, value in row.items()}
        for row in table.to_dict("records")
    ]
