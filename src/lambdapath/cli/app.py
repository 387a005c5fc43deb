"""The commands."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import lambdapath as lp
from lambdapath._support.files import check_writable, replacing
from lambdapath._support.vectors import is_partitioned
from lambdapath.cli import printing
from lambdapath.cli.options import Fitting, Outputs, Reading, names, numbers, option, with_groups
from lambdapath.inputs.arguments import choice, suggestion
from lambdapath.inputs.text import as_float
from lambdapath.results.views import output_labels

app = typer.Typer(
    help="Fast, certified lasso, ridge and elastic-net paths.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
Data = Annotated[
    str, typer.Argument(help="A CSV, TSV, Parquet or xlsx file, or a folder or quoted pattern of Parquet files.")
]
FOLDS = "Cross-validation"


@app.command()
def demo(plot: Annotated[Path, typer.Option(help="Where to save the figure.")] = Path("lambdapath-demo.png")) -> None:
    """Cross-validate a lasso on the diabetes data that scikit-learn ships."""
    from sklearn.datasets import load_diabetes

    _deliver(lp.cv_path(load_diabetes(as_frame=True, scaled=False).frame, "target"), Outputs(plot=plot))


@app.command()
@with_groups
def cv(
    data: Data,
    fitting: Fitting,
    outputs: Outputs,
    reading: Reading,
    folds: Annotated[str, option("How many, or the column that labels them.", FOLDS, "NUMBER|COLUMN")] = "10",
    fold_groups: Annotated[
        str | None, option("Rows that share a value here are held out together.", FOLDS, "COLUMN")
    ] = None,
    repeats: Annotated[int, option("How many times to shuffle and fold.", FOLDS)] = 1,
    metric: Annotated[str, option("deviance, mse, mae, error_rate, auc or c_index.", FOLDS)] = "deviance",
    seed: Annotated[int, option("For the shuffle.", FOLDS)] = 0,
    at: Annotated[str, option("The rule whose coefficients --json prints: 1se or min.", "Output")] = "1se",
) -> None:
    """Fit a path, and choose λ by cross-validation."""
    if choice(at, "--at", ("1se", "min")) == "min" and not outputs.json:
        raise ValueError("--at is for --json. The summary shows both rules.")
    count = as_float(folds) is not None and float(folds).is_integer()
    keywords = {
        "folds": int(float(folds)) if count else folds,
        "fold_groups": fold_groups,
        "repeats": repeats,
        "metric": metric,
        "seed": seed,
    }
    _run(lp.cv_path, data, fitting, outputs, reading, keywords, at)


@app.command()
@with_groups
def fit(data: Data, fitting: Fitting, outputs: Outputs, reading: Reading) -> None:
    """Fit a path alone."""
    _run(lp.fit_path, data, fitting, outputs, reading, {}, "")


@app.command()
@with_groups
def predict(
    model: Annotated[Path, typer.Argument(help="A file that --model saved.")],
    data: Data,
    reading: Reading,
    at: Annotated[str | None, typer.Option(help="1se (the default), min, or a λ on the model's grid.")] = None,
    gamma: Annotated[
        float | None, typer.Option(help="For a relaxed fit: 1 is the penalized fit and 0 its refit.")
    ] = None,
    kind: Annotated[str, typer.Option(help="response, link or class.")] = "response",
    times: Annotated[
        list[str] | None, typer.Option(help="For cox: give the chance of outliving these.", metavar="NUMBERS")
    ] = None,
    unseen: Annotated[str, typer.Option(help="A level that the model has not seen: error or average.")] = "error",
    keep: Annotated[
        list[str] | None, typer.Option(help="Columns to copy beside the predictions.", metavar="COLUMN")
    ] = None,
    output: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv, .parquet or .xlsx file. By default, standard output.")
    ] = None,
) -> None:
    """Predict new rows from a saved model, in their order."""
    import pandas as pd

    from lambdapath.cli.writing import write_table

    _protect([data, str(model)], [output])
    result = lp.load(model)
    path = getattr(result, "path", result)
    if not path.schema.named:
        raise ValueError(f"{model} was fitted on an array, so it has no column names to match a file's.")
    if times and kind != "response":
        raise ValueError("--times gives chances of survival, so leave out --kind.")
    where = {"at": _place(at, path.lambdas, hasattr(result, "path")), "gamma": gamma, "unseen": unseen}
    needed = [variable.name for variable in path.schema.variables]
    needed += [name for role in ("offset", "exposure", "strata") for name in path.schema.roles.get(role) or ()]
    labels = {variable.name for variable, _ in path.schema.factors()}
    labels |= (
        set(path.schema.roles["strata"] or ())
        if path.schema.strata is not None and path.schema.strata.dtype.kind == "U"
        else set()
    )

    def scored(frame: Any) -> Any:
        if times:
            values = result.survival(frame, times=numbers(times, "--times"), **where)
            headers = [f"survival_{time:g}" for time in numbers(times, "--times")]
        else:
            values = result.predict(frame, kind=kind, **where)
            headers = ["prediction"] if values.ndim == 1 else [f"prediction_{label}" for label in output_labels(path)]
        kept = _known(names(keep, list(frame.columns)), list(frame.columns), "--keep")
        if clash := set(kept) & set(headers):
            raise ValueError(f"--keep names {clash.pop()!r}, which is also the name of the predictions.")
        return pd.concat([frame[kept].reset_index(drop=True), pd.DataFrame(values, columns=headers)], axis=1)

    with _scheduler(reading):
        table = _read(data, reading, needed, labels, lambda name: name not in needed, training=False)
        write_table(map(scored, _partitions(table)), output)


def _run(
    fitter: Callable[..., Any],
    data: str,
    fitting: Fitting,
    outputs: Outputs,
    reading: Reading,
    keywords: dict[str, Any],
    at: str,
) -> None:
    _protect([data], [outputs.model, outputs.report, outputs.plot])
    if outputs.plot and outputs.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError("--plot must be a .png, .pdf or .svg file.")
    unparsed = {*names(fitting.drop, []), *(fitting.drop or ())}
    labels = {
        *names(fitting.categorical, []),
        *(fitting.categorical or ()),
        fitting.strata or "",
        keywords.get("fold_groups") or "",
    }
    roles = [fitting.weights, fitting.offset, fitting.exposure]
    wanted = [name for name in (*names(fitting.target, []), *fitting.target, *roles, *labels, *unparsed) if name]
    with _scheduler(reading):
        table = _read(data, reading, wanted, labels, unparsed.__contains__, training=True)
        table = table.rename(columns={name: str(name).strip() for name in table.columns})
        columns = list(table.columns)
        table = table.drop(columns=_known(names(fitting.drop, columns), columns, "--drop"))
        if not is_partitioned(table) and (empty := [name for name in table if table[name].isna().all()]):
            raise ValueError(
                f"Column {empty[0]!r} is empty. Leave it out; if it holds formulas, save their values first."
            )
        _deliver(
            fitter(table, tuple(names(fitting.target, columns)), **fitting.keywords(columns), **keywords), outputs, at
        )


def _read(
    data: str, reading: Reading, wanted: list[str], labels: set[str], ignores: Callable[[str], bool], training: bool
) -> Any:
    from lambdapath.cli.cells import Dialect
    from lambdapath.cli.reading import read_table

    dialect = Dialect(**{name: value for name, value in vars(reading).items() if name != "scheduler"})
    table = read_table(data, dialect, wanted, lambda name: name in labels or ignores(name), training)
    if reading.scheduler and not is_partitioned(table):
        raise ValueError("--scheduler is for a folder or a pattern of Parquet files.")
    return table


def _scheduler(reading: Reading) -> AbstractContextManager[Any]:
    if reading.scheduler is None:
        return nullcontext()
    from distributed import Client

    return Client(reading.scheduler, timeout=10)


def _partitions(table: Any) -> Iterator[Any]:
    parts = (part.compute() for part in table.to_delayed()) if is_partitioned(table) else [table]
    empty = True
    for part in parts:
        if len(part):
            empty = False
            yield part
    if empty:
        raise ValueError("There are no rows to predict.")


def _known(wanted: list[str], columns: list[str], flag: str) -> list[str]:
    for name in wanted:
        if name not in columns:
            raise ValueError(f"{flag} names {name!r}, which is not a column.{suggestion(name, columns)}")
    return wanted


def _place(at: str | None, lambdas: Any, cross_validated: bool) -> Any:
    """A λ may be given as the summary prints it, to four digits."""
    if at is None or (lam := as_float(at)) is None:
        if not cross_validated and (at or len(lambdas) > 1):
            raise ValueError(
                f"This model was not cross-validated, so give --at a λ on its grid, from {lambdas[0]:.4g} to "
                f"{lambdas[-1]:.4g}."
            )
        return at if cross_validated else lambdas[0]
    nearest = lambdas[np.abs(lambdas - lam).argmin()]
    return float(nearest) if float(f"{nearest:.4g}") == lam else lam


def _protect(inputs: list[str], outputs: list[Path | None]) -> None:
    """Checks, before any work, that each output can be written and would replace no input."""
    written = [output for output in outputs if output]
    if len({output.resolve() for output in written}) < len(written):
        raise ValueError("Two outputs have the same file name.")
    for output in written:
        check_writable(output)
        for source in map(Path, inputs):
            same = output.exists() and source.exists() and output.samefile(source)
            among = output.resolve().match(str(source.resolve())) or (
                source.resolve() in output.resolve().parents and output.suffix == ".parquet"
            )
            if same or among:
                raise ValueError(
                    f"{output} is, or would become, part of the input. Choose another name for the output."
                )


def _deliver(result: Any, outputs: Outputs, at: str = "1se") -> None:
    if outputs.model:
        result.save(outputs.model)
    print(printing.as_json(result, at) if outputs.json else printing.summary(result), flush=True)
    if outputs.report:
        result.report(outputs.report)
    if outputs.plot:
        import matplotlib

        matplotlib.use("agg")
        with replacing(outputs.plot) as draft:
            result.plot().savefig(draft, dpi=150, format=outputs.plot.suffix[1:].lower() or "png")
    for kind in ("model", "report", "plot"):
        if file := getattr(outputs, kind):
            print(f"Saved the {kind} to {file}", file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    warnings.showwarning = lambda message, *_, **__: printing.complain("Warning", message)
    try:
        app(prog_name="lambdapath")
    except (ValueError, TypeError, OSError, MemoryError) as error:
        printing.complain("Error", error)
        sys.exit(2)
