"""The `lambdapath` program: its commands, and how it reports errors and exits.

The docstring of each command is its text in `--help`.
"""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import lambdapath as lp
from lambdapath.api.evaluation import NOT_FOR_INFER, NOT_FOR_STABILITY
from lambdapath.api.result import remember_file_options, without_codebook
from lambdapath.cli import messages
from lambdapath.cli.messages import note, print_problem, show
from lambdapath.cli.options import LibraryFlags, library_options
from lambdapath.cli.outputs import (
    PANEL,
    UNSEEN_HELP,
    DisplayFlags,
    ExportFlags,
    JsonFlag,
    OutputFlags,
    assessment_record,
    check_outputs,
    dump_json,
    intervals_record,
    stability_record,
)
from lambdapath.cli.overlap import refuse_shared_people
from lambdapath.cli.parsing import Command, option, parse_numbers, possible_names, split_names, with_groups
from lambdapath.cli.predicting import (
    ABSENT_HELP,
    AbsentFlag,
    GammaFlag,
    ModelFile,
    PredictFlags,
    PredictionJob,
    as_trained,
    by_columns,
    evaluate_file,
    genotypes_for,
    load_model,
    predict,
    predict_file,
    resolve_at,
)
from lambdapath.cli.reading import ReadingFlags, open_source
from lambdapath.cli.reading.source import VALUE_OPTIONS
from lambdapath.cli.searches import each
from lambdapath.cli.training import CHECK_ONLY_OPTIONS, ColumnFlags, DataPath, InferColumnFlags, train
from lambdapath.errors import Argument, InputError
from lambdapath.families import BUILT_IN
from lambdapath.inputs.arguments import choice, number
from lambdapath.inputs.diagnostics import as_float
from lambdapath.inputs.options import (
    FIT_GROUPS,
    AssessOptions,
    FoldOptions,
    GridOptions,
    InferOptions,
    StabilityOptions,
    options_of,
    read_group,
)
from lambdapath.inputs.variants import ABSENT_CHOICES
from lambdapath.presentation.evaluation import intervals_summary
from lambdapath.selection.rules import DEFAULT_RULE, RULES, read_rule

TEST_PANEL = "A test file"
BRIER_TIMES_HELP = "For cox and fine_gray: the times at which to compute the Brier score and calibration."
BY_HELP = options_of(AssessOptions)["by"].metadata["help"]
USER_ERROR = 2  # Typer exits with the same status for a bad option.

INFER_FAMILIES = [name for name, family in BUILT_IN.items() if family._supports_inference]
FitFlags = Annotated[LibraryFlags, library_options(*FIT_GROUPS)]
CvFlags = Annotated[LibraryFlags, library_options(FoldOptions, *FIT_GROUPS)]
AssessFlags = Annotated[LibraryFlags, library_options(AssessOptions, FoldOptions, *FIT_GROUPS)]
StabilityFlags = Annotated[LibraryFlags, library_options(StabilityOptions, *FIT_GROUPS, without=NOT_FOR_STABILITY)]
InferFlags = Annotated[
    LibraryFlags,
    library_options(InferOptions, *FIT_GROUPS, without=NOT_FOR_INFER, families=INFER_FAMILIES, adaptive=False),
]
SavedAtFlag = Annotated[
    str | None, typer.Option(help="A rule such as min or 1se, or a λ on the grid. By default, the model's rule.")
]
ReportFlag = Annotated[Path | None, option("Write the model's HTML report, with these scores in it.", PANEL, "FILE")]


def demo(plot: Annotated[Path, typer.Option(help="Where to save the figure.")] = Path("lambdapath-demo.png")) -> None:
    """Cross-validate a lasso on the diabetes data that scikit-learn ships."""
    from sklearn.datasets import load_diabetes

    outputs = OutputFlags(plot=plot)
    outputs.check(ReadingFlags())
    outputs.deliver(lp.cv_path(load_diabetes(as_frame=True, scaled=False).frame, "target"))


def cv(
    data: DataPath,
    columns: ColumnFlags,
    options: CvFlags,
    outputs: OutputFlags,
    reading: ReadingFlags,
    new: PredictFlags,
    at: Annotated[
        str, option(f"The rule that chooses λ, for every output: {', '.join(RULES)}.", PANEL, "RULE")
    ] = DEFAULT_RULE,
    test: Annotated[str | None, option("Also score the model on this file's rows.", TEST_PANEL, "FILE")] = None,
    test_bfile: Annotated[
        list[str] | None, option("The test set's genotypes, if they are not in --bfile.", TEST_PANEL, "PREFIX")
    ] = None,
    test_covar: Annotated[
        list[str] | None, option("The test set's covariates, if they are not in --covar.", TEST_PANEL, "FILE")
    ] = None,
    absent: Annotated[str | None, option(ABSENT_HELP, TEST_PANEL, "WORD")] = None,
    by: Annotated[list[str] | None, option(BY_HELP, TEST_PANEL, "COLUMNS")] = None,
) -> None:
    """Fit a path, and choose λ by cross-validation."""
    at = read_rule(at, "at")
    for_genotypes = {"test_bfile": test_bfile, "test_covar": test_covar, "absent": absent}
    if by and test is None:
        raise InputError(Argument("by"), " is for --test. To check the model on held-out folds, give it to assess.")
    for name, value in for_genotypes.items():
        if value and test is None:
            raise InputError(Argument(name), " is for --test.")
        if value and not reading.bfile:
            raise InputError(Argument(name), " is for --bfile.")
    model_choice = {"at": at, "gamma": None, "unseen": outputs.unseen or "error"}
    model_choice["absent"] = choice(absent or "error", "absent", ABSENT_CHOICES)
    times = parse_numbers(outputs.times or [], "times")
    # Other files take their number format and missing-value markers from the model, so they may be of another type.
    values = {name: value for name in VALUE_OPTIONS if (value := getattr(reading, name))}
    new_reading = replace(reading, **dict.fromkeys(VALUE_OPTIONS), remembered=values)  # type: ignore[arg-type]
    test_reading = replace(new_reading, bfile=test_bfile or reading.bfile, covar=test_covar or reading.covar)
    inputs = [*filter(None, (data, test, new.predict)), *reading.other_inputs, *test_reading.other_inputs]
    new.check()
    outputs.check(reading, *inputs, has_test=bool(test), predicts=bool(new.predict))
    if new.output:
        check_outputs(inputs, [*outputs.files.values(), new.output])
    # Each other file is opened before the fit, so that a wrong name does not waste one.
    test_source = open_source(test, test_reading, possible_names(columns.target)) if test else None
    if test_source:
        by_columns(by, test_source)
    test_genotypes = lp.read_plink(test_bfile) if test_bfile else None

    def run(X: Any, y: Any, **keywords: Any) -> lp.CrossValidation:
        if "family" in keywords:  # It is absent while the errors of an unclear target are being collected.
            new.check_family(keywords["family"])
        if new.predict:
            predictors = [name for name in keywords.get("covariates", X).columns if name not in y]
            source = open_source(new.predict, new_reading, [*predictors, *possible_names(outputs.keep)])
            source.require(split_names(outputs.keep, source.names), Argument("keep"), " names")
        if test_source and reading.bfile:
            refuse_shared_people(X, keywords["covariates"], y, test_genotypes or X, test_source)
        return lp.cv_path(X, y, at=at, **keywords)

    with reading.cluster():
        result = train(run, data, columns, options, reading)
        test_reading = as_trained(test_reading, result)
        run_test = partial(evaluate_file, result, test or "", test_reading, model_choice, times, by)
        outputs.deliver(result, at, run_test if test else None)
        if new.predict:
            genotypes = genotypes_for(result, reading)
            job = PredictionJob(
                without_codebook(result), model_choice, "response", None, times, genotypes, new.interval
            )
            predict_file(job, new.predict, as_trained(new_reading, result), outputs.keep, new.output)
            note(f"Saved the predictions to {new.output}")


def fit(
    data: DataPath,
    columns: ColumnFlags,
    options: FitFlags,
    outputs: OutputFlags,
    reading: ReadingFlags,
    at: Annotated[
        str | None, option("The λ, or a rule such as bic, for the outputs that hold one model.", PANEL, "LAMBDA")
    ] = None,
) -> None:
    """Fit a path, without cross-validation."""
    if at is None and outputs.needs_one_model and read_group(GridOptions, options.keywords(())).length > 1:
        subject = "--score-file needs" if outputs.score_file else "--effects and --sql need"
        raise InputError(f"{subject} one model. Give its λ with --at, or let the cv command choose it.")
    if at is not None and not (outputs.report or outputs.model or outputs.needs_one_model):
        raise InputError("--at is for --effects, --sql, --report and --model, and for --score-file.")
    choice_of_lambda = None if at is None else _lambda_or_rule(at)
    outputs.check(reading, data)
    with reading.cluster():
        fit_path = partial(_fit_to_save, choice_of_lambda) if outputs.model else lp.fit_path
        path = train(fit_path, data, columns, options, reading)
        if choice_of_lambda is not None:
            remember_file_options(path, {"at": str(choice_of_lambda)})
        outputs.deliver(path, choice_of_lambda)


def _fit_to_save(at: float | str | None, table: Any, y: Any, **keywords: Any) -> lp.Path:
    """Fit a path that includes the model at `at`, since a saved path has no training rows to solve it from."""
    path = lp.fit_path(table, y, **keywords)
    if isinstance(at, float) and at not in path.lambdas:
        keywords |= {"lambdas": [*path.lambdas, at], "n_lambdas": GridOptions.n_lambdas, "lambda_min_ratio": None}
        return lp.fit_path(table, y, **keywords)
    if isinstance(at, str):
        path.coef(read_rule(at, "at"))  # This computes the rule's degrees of freedom, so that they are saved.
    return path


def _lambda_or_rule(at: str) -> float | str:
    if (lam := as_float(at)) is not None:
        return number(lam, "at", closed=True)
    if at not in RULES or RULES[at].needs_folds:
        raise InputError(f"--at must be a value of λ, or a rule that needs no folds, not {at!r}.")
    return at


def assess(
    data: DataPath,
    columns: ColumnFlags,
    options: AssessFlags,
    display: DisplayFlags,
    reading: ReadingFlags,
    report: ReportFlag = None,
) -> None:
    """Estimate how well the model will predict, by nested cross-validation."""

    def run(
        table: Any, y: Any, at: Any = AssessOptions.at, **keywords: Any
    ) -> tuple[lp.Assessment, Callable[[Path], None]]:
        at = at if as_float(at) is None else float(at)
        assessment = lp.assess(table, y, at=at, **keywords)

        def write_report(file: Path) -> None:
            """Write the report of the model that the same search chooses on all the rows."""
            cv_keywords = {name: keywords[name] for name in keywords.keys() - options_of(AssessOptions)}
            # A column that only `assess` uses would otherwise become a predictor.
            columns = keywords.get("covariates", table)
            named = {keywords.get("outer"), keywords.get("subjects")} & set(columns.columns)
            in_use = [value for value in cv_keywords.values() if isinstance(value, str)]
            kept = columns.drop(columns=[name for name in named if name not in in_use])
            if "covariates" in keywords:
                result = lp.cv_path(table, y, **cv_keywords | {"covariates": kept})
            else:
                result = lp.cv_path(kept, y, **cv_keywords)
            _write_report(result, file, at, keywords.get("gamma"), assessment)

        return assessment, write_report

    display.check(reading, data, report=report)
    with reading.cluster():
        assessment, write_report = train(run, data, columns, options, reading)
    display.deliver(assessment, assessment_record)
    if report:
        write_report(report)


def evaluate(
    model: ModelFile,
    data: DataPath,
    display: DisplayFlags,
    reading: ReadingFlags,
    at: SavedAtFlag = None,
    gamma: GammaFlag = None,
    times: Annotated[list[str] | None, typer.Option(help=BRIER_TIMES_HELP, metavar="NUMBERS")] = None,
    subjects: Annotated[
        str | None, typer.Option(help="For --times with (start, stop) rows: the subject's ID.", metavar="COLUMN")
    ] = None,
    by: Annotated[list[str] | None, typer.Option(help=BY_HELP, metavar="COLUMNS")] = None,
    unseen: Annotated[str, typer.Option(help=UNSEEN_HELP)] = "error",
    absent: AbsentFlag = "error",
    report: ReportFlag = None,
) -> None:
    """Score a saved model on rows that it has not seen."""
    display.check(reading, data, str(model), report=report)
    result = load_model(model)
    reading = as_trained(reading, result)
    model_choice = {"at": resolve_at(result, at), "gamma": gamma, "unseen": unseen, "absent": absent}
    brier_times = parse_numbers(times or [], "times")
    with reading.cluster():
        assessment = evaluate_file(result, data, reading, model_choice, brier_times, by, subjects)
    display.deliver(assessment, assessment_record)
    if report:
        _write_report(result, report, model_choice["at"], gamma, assessment)


def export(model: ModelFile, outputs: ExportFlags, at: SavedAtFlag = None, gamma: GammaFlag = None) -> None:
    """Write a saved model as a workbook, a table of effects, SQL or a report."""
    if not outputs.files:
        raise InputError("Name a file to write, with --effects, --sql, --report, --plot or --score-file.")
    outputs.check_files([str(model)])
    result = load_model(model)
    outputs.write(result, resolve_at(result, at), gamma)


def stability(
    data: DataPath, columns: ColumnFlags, options: StabilityFlags, display: DisplayFlags, reading: ReadingFlags
) -> None:
    """Find the variables that are selected reliably, by stability selection."""
    display.check(reading, data)
    with reading.cluster():
        display.deliver(train(lp.stability, data, columns, options, reading), stability_record)


def infer(
    data: DataPath,
    columns: InferColumnFlags,
    on: Annotated[list[str], option("The variables whose effects you want, chosen in advance.", "Intervals", "NAMES")],
    options: InferFlags,
    reading: ReadingFlags,
    json: JsonFlag = False,
) -> None:
    """Estimate the effects of variables that you name, with confidence intervals."""

    def run(table: Any, y: Any, **keywords: Any) -> Any:
        refused = NOT_FOR_INFER.keys() & CHECK_ONLY_OPTIONS  # `train` may add these.
        taken = {name: value for name, value in keywords.items() if name not in refused}
        return lp.infer(table, y, on=split_names(on, keywords.get("covariates", table).columns), **taken)

    with reading.cluster():
        table = train(run, data, columns, options, reading)
    show(dump_json(intervals_record(table)) if json else intervals_summary(table))


def _write_report(result: Any, file: Path, at: Any, gamma: float | None, assessment: lp.Assessment) -> None:
    result.report(file, at, gamma=gamma, assessment=assessment)
    note(f"Saved the report to {file}")


COMMANDS = (demo, cv, each, fit, predict, export, assess, evaluate, stability, infer)

app = typer.Typer(
    help="Fast, certified lasso, ridge and elastic-net paths.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in COMMANDS:
    app.command(cls=Command)(with_groups(command))


def main() -> None:
    # A pipe on Windows would otherwise get the ANSI code page, which has no λ.
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # It was closed before the program started.
            setattr(sys, name, Path(os.devnull).open("w"))  # noqa: SIM115
        getattr(sys, name).reconfigure(encoding="utf-8", errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: print_problem("Warning", message)
    try:
        app(_arguments(), prog_name="lambdapath")
    except (ValueError, TypeError, OSError, MemoryError) as error:
        print_problem("Error", error)
        _flush_or_discard_output()
        sys.exit(USER_ERROR)


def _arguments() -> list[str]:
    """Return the arguments. On Windows, Typer would otherwise expand a file pattern, or `--na "?"`, into file names."""
    if not messages.ON_WINDOWS:
        return sys.argv[1:]
    return [os.path.expanduser(word) if word.startswith(("~/", "~\\")) else word for word in sys.argv[1:]]


def _flush_or_discard_output() -> None:
    """Discard output that a full disk refuses."""
    try:
        sys.stdout.flush()
    except OSError:
        messages.discard(sys.stdout)
