"""Applying a model to a file, for `predict`, `evaluate`, `cv --test` and `cv --predict`.

A model remembers how its training file wrote numbers and missing values, and later files are read in the same way.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, NoReturn

import numpy as np
import typer

import lambdapath as lp
from lambdapath.api.result import fit_of, variables_in_use, without_codebook
from lambdapath.cli.messages import format_problem, note
from lambdapath.cli.outputs import UNSEEN_HELP, check_outputs
from lambdapath.cli.parsing import option, parse_numbers, possible_names, split_names
from lambdapath.cli.reading import ColumnKind, DataFile, ReadingFlags, open_source
from lambdapath.cli.reading.source import GENOTYPES_PANEL, NA, on_lines
from lambdapath.cli.training import DataPath, naming_file, raise_all
from lambdapath.errors import Argument, InputError, Row
from lambdapath.evaluation.assessment import null_model
from lambdapath.evaluation.groupings import crossed_names
from lambdapath.families import Family
from lambdapath.inputs.arguments import fraction
from lambdapath.inputs.diagnostics import as_float, not_a_number
from lambdapath.inputs.missing import MissingCodeError
from lambdapath.inputs.people import People, id_columns
from lambdapath.inputs.schema import Schema
from lambdapath.inputs.sources import covariate_table
from lambdapath.presentation.formatting import format_number
from lambdapath.selection.rules import RULES

ModelFile = Annotated[Path, typer.Argument(help="A file that --model saved.")]
GammaFlag = Annotated[
    float | None, typer.Option(help="For a relaxed fit: 1 is the penalized fit, and 0 is its unpenalized refit.")
]
ABSENT_HELP = "For a needed variant that the genotypes lack: error, or mean."
AbsentFlag = Annotated[str, option(ABSENT_HELP, GENOTYPES_PANEL, "WORD")]
OUTPUT_HELP = "A .csv, .tsv, .csv.gz, .parquet or .xlsx file."
NEW_ROWS_PANEL = "New rows"


@dataclass(frozen=True)
class PredictFlags:
    """The flags with which `cv` predicts a file. Intervals need the held-out residuals, which a saved model lacks."""

    predict: Annotated[str | None, option("Also predict this file's rows.", NEW_ROWS_PANEL, "FILE")] = None
    output: Annotated[Path | None, option(f"Where the predictions go. {OUTPUT_HELP}", NEW_ROWS_PANEL, "FILE")] = None
    interval: Annotated[
        float | None,
        option("For gaussian and huber: add prediction intervals at this level, such as 0.9.", NEW_ROWS_PANEL, "LEVEL"),
    ] = None

    def check(self) -> None:
        from lambdapath.cli.writing import is_text

        for name in ("output", "interval"):
            if getattr(self, name) is not None and self.predict is None:
                raise InputError(Argument(name), " is for ", Argument("predict"), ".")
        if self.predict is not None and self.output is None:
            raise InputError(Argument("predict"), " needs a file to write. Name it with ", Argument("output"), ".")
        is_text(self.output)  # This raises for a format that cannot be written.
        if self.interval is not None:
            fraction(self.interval, "interval")

    def check_family(self, family: Family) -> None:
        if self.interval is not None and (family._quantile_level or not family._is_location):
            raise InputError(Argument("interval"), f" is for the gaussian and huber families, not {family.name}.")


def predict(
    model: ModelFile,
    data: DataPath,
    reading: ReadingFlags,
    at: Annotated[
        str | None,
        typer.Option(
            help="min, 1se, bic or a λ on the model's grid. By default, the --at that the model was fitted with."
        ),
    ] = None,
    gamma: GammaFlag = None,
    kind: Annotated[str, typer.Option(help="What to predict: response, link, class or terms.")] = "response",
    threshold: Annotated[
        float | None, typer.Option(help="With --kind class and two classes: the probability cutoff.")
    ] = None,
    times: Annotated[
        list[str] | None,
        typer.Option(help="Predict survival (cox) or incidence (fine_gray) at these times.", metavar="NUMBERS"),
    ] = None,
    unseen: Annotated[str, typer.Option(help=UNSEEN_HELP)] = "error",
    absent: AbsentFlag = "error",
    keep: Annotated[
        list[str] | None, typer.Option(help="Columns to copy beside the predictions.", metavar="COLUMNS")
    ] = None,
    output: Annotated[Path | None, typer.Option(help=f"{OUTPUT_HELP} By default, standard output.")] = None,
) -> None:
    """Predict new rows from a saved model, in their order."""
    from lambdapath.cli.writing import is_text

    is_text(output)  # This raises for a format that cannot be written.
    check_outputs([data, str(model), *reading.other_inputs], [output] if output else [])
    if times and (kind != "response" or threshold is not None):
        raise InputError("--times gives probabilities at those times, so leave out --kind and --threshold.")
    result = load_model(model)
    model_choice = {"at": resolve_at(result, at), "gamma": gamma, "unseen": unseen, "absent": absent}
    at_times, genotypes = parse_numbers(times or [], "times"), genotypes_for(result, reading)
    job = PredictionJob(without_codebook(result), model_choice, kind, threshold, at_times, genotypes)
    with reading.cluster():
        predict_file(job, data, as_trained(reading, result), keep, output)


def predict_file(
    job: "PredictionJob", data: str, reading: ReadingFlags, keep: list[str] | None, output: Path | None
) -> None:
    """Write the predictions for a file's rows, beside the columns to `keep`."""
    from lambdapath.cli.writing import is_text, write_table

    needed = job.needed_columns()
    source = open_source(data, reading, [*needed, *possible_names(keep)])
    kept = list(dict.fromkeys(split_names(keep, source.names)))
    source.require(list(needed), "the model needs")
    source.require(kept, Argument("keep"), " names")
    with naming_file(source.file):
        write_table(_predicted_parts(source, job, kept, is_text(output)), output)


def load_model(file: Path) -> Any:
    """Load a model. A folder, such as `each --models` writes, is refused with the name of a file in it."""
    if file.is_dir():
        example = min(file.glob("*.json"), default=None)
        advice = f"Name one of the models in it, such as {example}." if example else "It holds no saved model."
        raise InputError(f"{file} is a folder, and the command takes one model's file. {advice}")
    return lp.load(file)


@dataclass(frozen=True)
class PredictionJob:
    """A model, and the kind of prediction that is wanted from it."""

    result: Any
    model_choice: dict[str, Any]  # `at`, `gamma`, `unseen` and perhaps `absent`
    kind: str
    threshold: float | None
    times: list[float]
    genotypes: lp.Genotypes | None
    interval: float | None = None  # the level of any prediction intervals

    def needed_columns(self, with_null: bool = False) -> dict[str, ColumnKind]:
        schema = fit_of(self.result).schema
        if not schema.named:
            raise InputError("The model was fitted on an array, so it has no column names to match a file's.")
        used = variables_in_use(self.result, self.model_choice["at"], self.model_choice["gamma"])
        if self.interval is not None:  # The folds' models may use other variables than the final one does.
            used += map(schema.variable, range(schema.n_codable))
        if with_null and (null := null_model(fit_of(self.result))):
            used += map(schema.variable, null.variables.tolist())
        if self.genotypes is not None:
            used = [item for item in used if not schema.is_variant(item.position)]
        kinds = {item.name: ColumnKind.NUMBERS if item.levels is None else ColumnKind.LABELS for item in used}
        for role in ("offset", "exposure"):
            kinds |= dict.fromkeys(schema.roles.get(role) or (), ColumnKind.NUMBERS)
        if self.times:
            kinds |= _strata_columns(schema)
        return kinds

    def id_kinds(self, source: DataFile) -> dict[str, ColumnKind]:
        """Return the columns by which the file's people are matched with the genotypes."""
        return {} if self.genotypes is None else dict.fromkeys(id_columns(source.names).values(), ColumnKind.LABELS)

    def arguments(self, table: Any) -> dict[str, Any]:
        """Return the arguments that give a result's method these rows, and the model to use."""
        rows = {"X": table} if self.genotypes is None else {"X": self.genotypes, "covariates": table}
        return rows | self.model_choice

    def predict(self, table: Any) -> dict[str, Any]:
        """Return the predictions as Arrow columns, by name. They are in the table's order."""
        columns = self._predict(self.arguments(table))
        if self.genotypes is None or not id_columns(table.columns):
            return columns
        people = People.matched(self.genotypes, covariate_table(table))
        if lacking := people.n_left_out[1]:
            note(f"{lacking:,} of the {len(table):,} people are not in the genotypes, and get no prediction.")
        order = people.in_table.argsort()
        rows, lines = people.in_genotypes[order], people.in_table[order]
        return {name: on_lines(column.take(rows), lines, len(table)) for name, column in columns.items()}

    def _predict(self, arguments: dict[str, Any]) -> dict[str, Any]:
        import pyarrow as pa

        if self.times:
            curve = fit_of(self.result).family._curve_name
            predictions = getattr(self.result, curve)(times=self.times, **arguments)
            names = [f"{curve}_{time:g}" for time in self.times]
        elif self.kind == "terms":
            parts = self.result.predict(kind=self.kind, threshold=self.threshold, **arguments)
            predictions = parts.to_numpy()
            names = [name if isinstance(name, str) else f"{name[1]}_{name[0]}" for name in parts.columns]
        else:
            predictions = self.result.predict(kind=self.kind, threshold=self.threshold, **arguments)
            labels = fit_of(self.result).prediction_labels
            names = ["prediction"] if predictions.ndim == 1 else [f"prediction_{label}" for label in labels]
        if self.interval is not None:
            ends = self.result.predict_interval(level=self.interval, **arguments)
            predictions = np.column_stack([predictions, ends[..., 0], ends[..., 1]])
            names += [name.replace("prediction", end, 1) for end in ("lower", "upper") for name in names]
        value_type = pa.array(self.result.classes).type if self.kind == "class" else pa.float64()
        columns = predictions.reshape(len(predictions), -1).T
        return {
            name: pa.array(column, value_type, from_pandas=True) for name, column in zip(names, columns, strict=True)
        }


def genotypes_for(result: Any, reading: ReadingFlags) -> lp.Genotypes | None:
    """Open the genotypes of `--bfile`, which a model needs if and only if it was fitted on genotypes."""
    needs_them = fit_of(result).schema.variants is not None
    if needs_them != bool(reading.bfile):
        message = (
            "The model was fitted on genotypes, so it needs "
            if needs_them
            else "The model has no genotypes, so leave out "
        )
        raise InputError(message, Argument("bfile"), ".")
    return lp.read_plink(reading.bfile) if reading.bfile else None


def _strata_columns(schema: Schema) -> dict[str, ColumnKind]:
    if schema.strata is None:
        return {}
    kind = ColumnKind.LABELS if schema.strata.dtype.kind == "U" else ColumnKind.NUMBERS
    return dict.fromkeys(schema.roles["strata"] or (), kind)


def _predicted_parts(source: DataFile, job: PredictionJob, kept: list[str], as_text: bool) -> Iterator[Any]:
    """Yield the output for each part of the file, with one row for each of its lines."""
    import pyarrow as pa

    needed = job.id_kinds(source) | job.needed_columns()
    schema = fit_of(job.result).schema
    numeric = {name for name, position in schema.positions.items() if position not in schema.factors}
    first_row = 0
    for part in source.parts():
        table, errors = part.table(needed)
        try:
            if errors:
                _raise_row_errors(errors, job, table)
            predictions = job.predict(table)
        except InputError as error:
            raise error.with_row_offset(first_row) from None
        if clash := predictions.keys() & set(kept):
            raise InputError(f"--keep names {min(clash)!r}, which is also the name of the predictions.")
        copies = {name: part.copy(name, as_text, name in numeric) for name in kept}
        lines = table.index.to_numpy()
        yield pa.table(copies | {name: on_lines(column, lines, part.n_lines) for name, column in predictions.items()})
        first_row += len(table)


def _raise_row_errors(errors: list[InputError], job: PredictionJob, table: Any) -> NoReturn:
    """Raise the errors in new rows, without the remedies that only a new fit could use.

    `--missing` is not a flag of these commands, and `--na` does not help if the model accepts no missing values.
    """
    if fit_of(job.result).schema.missing == "error":
        errors = [_without_na_remedy(error) if "na" in error.remedy else error for error in errors]

    def attempt(_: dict[str, Any]) -> None:
        try:
            job.predict(table)
        except InputError as error:
            # As plain text, the message offers no remedy to paste.
            raise InputError(format_problem(error)) if "missing" in error.remedy else error from None

    raise_all(errors, attempt)


def _without_na_remedy(error: InputError) -> InputError:
    if not isinstance(error, MissingCodeError):
        return not_a_number(error.column or "", error.cell, error.row or 0)
    return InputError(
        f"Column {error.column!r} has {error.cell} in ", Row(error.row or 0), ", which looks like a code for a missing "
        f"value, and the model accepts none. Correct it or, if it is a real value, give --not-na {error.cell}",
    )  # fmt: skip


def resolve_at(result: Any, at: str | None) -> Any:
    """Return the λ or the rule that `--at` means. A λ may be given as the summary prints it, to four digits."""
    at = fit_of(result).file_options.get("at") if at is None else at
    lambdas = result.lambdas
    printed = {format_number(lam): lam for lam in lambdas.tolist()}
    if at and "," in at and at in printed:  # A large λ is printed with a thousands separator.
        return printed[at]
    lam = None if at is None else as_float(at)
    if lam is not None:
        nearest = lambdas[np.abs(lambdas - lam).argmin()]
        return float(nearest) if float(f"{nearest:.4g}") == lam else lam
    if isinstance(result, lp.CrossValidation) or (at in RULES and not RULES[at].needs_folds):
        return at
    if at is None and len(lambdas) == 1:
        return lambdas[0]
    raise InputError(
        f"This model was not cross-validated, so give --at a λ on its grid, from {lambdas[0]:.4g} to "
        f"{lambdas[-1]:.4g}, or a rule such as bic."
    )


def by_columns(by: list[str] | None, source: DataFile) -> list[str]:
    """Return the columns that `--by` names or crosses, which the file must have."""
    columns = [part for name in split_names(by, source.names) for part in crossed_names(name, source.names)]
    source.require(columns, Argument("by"), " names")
    return columns


def evaluate_file(
    result: Any,
    data: str,
    reading: ReadingFlags,
    model_choice: dict[str, Any],
    times: list[float],
    by: list[str] | None,
    subjects: str | None = None,
) -> lp.Assessment:
    """Score the model on a file that has y and the other roles in the columns that held them in training."""
    result = without_codebook(result)
    job = PredictionJob(result, model_choice, "response", None, [], genotypes_for(result, reading))
    schema = fit_of(result).schema
    kinds = job.needed_columns(with_null=True)
    if not schema.roles["y"]:
        raise InputError("The model was given y apart from its table, so it is not known which column holds y.")
    if schema.classes is None:
        y_kind = ColumnKind.NUMBERS
    else:
        y_kind = ColumnKind.LABELS if schema.classes.dtype.kind == "U" else ColumnKind.CLASSES
    kinds |= dict.fromkeys(schema.roles["y"], y_kind) | _strata_columns(schema)
    if fit_of(result).family._has_competing_events:
        kinds[schema.roles["y"][-1]] = ColumnKind.LABELS
    weights = schema.roles.get("weights") or []
    identifiers = [subjects.strip()] if subjects else []
    source = open_source(data, reading, [*kinds, *weights, *identifiers, *possible_names(by)])
    by = split_names(by, source.names)
    source.require(list(kinds), "the model needs")
    source.require(identifiers, Argument("subjects"), " names")
    factors = {factor.name for factor in schema.factors.values()}
    checked = {name: ColumnKind.LABELS if name in factors else ColumnKind.TARGET for name in by_columns(by, source)}
    kinds = checked | dict.fromkeys(identifiers, ColumnKind.LABELS) | job.id_kinds(source) | kinds
    table, errors = source.table(kinds | {name: ColumnKind.NUMBERS for name in weights if name in source.names})
    if errors:
        _raise_row_errors(errors, job, table)
    with naming_file(source.file):
        found: lp.Assessment = result.evaluate(times=times or None, subjects=subjects, by=by, **job.arguments(table))
    return found


def as_trained(reading: ReadingFlags, result: Any) -> ReadingFlags:
    """Return how to read a file for this model: as its training file was read, unless `reading` says otherwise."""
    schema = fit_of(result).schema
    options = dict(fit_of(result).file_options)
    levels = {factor.name: list(factor.level_positions) for factor in schema.factors.values()}
    for role, labels in (("y", schema.classes), ("strata", schema.strata)):
        if labels is not None:
            levels |= dict.fromkeys(schema.roles[role] or (), labels.tolist())
    if (family := fit_of(result).family)._has_competing_events and schema.roles["y"]:
        levels[schema.roles["y"][-1]] = list(vars(family).values())  # the statuses that the family names
    options["levels"] = levels
    # A model that was fitted in Python or on Parquet may have a level named NA, though no --not-na was remembered.
    with_na = [name for name in levels if NA in levels[name]]
    options["not_na"] = [*options.get("not_na", ()), *(f"{name}={NA}" for name in with_na)]
    if "event" in options and schema.roles["y"] and schema.classes is None:
        options["status"] = schema.roles["y"][-1]
    return replace(reading, remembered=options)
