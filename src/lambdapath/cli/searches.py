"""The `each` command, which searches for each of several targets on its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import lambdapath as lp
from lambdapath.cli.messages import note, show
from lambdapath.cli.options import LibraryFlags, library_options
from lambdapath.cli.outputs import PANEL, JsonFlag, check_outputs, dump_json, fit_record
from lambdapath.cli.parsing import option
from lambdapath.cli.reading import ReadingFlags
from lambdapath.cli.training import COLUMNS_PANEL, ColumnFlags, DataPath, train
from lambdapath.errors import Argument, InputError
from lambdapath.families import BUILT_IN
from lambdapath.inputs.options import FIT_GROUPS, FoldOptions
from lambdapath.selection.rules import DEFAULT_RULE, RULES, read_rule

# A survival outcome takes several columns, which a list of targets cannot tell apart.
FAMILIES = [name for name, family in BUILT_IN.items() if not family._predicts_survival]
EachFlags = Annotated[LibraryFlags, library_options(FoldOptions, *FIT_GROUPS, without=["strata"], families=FAMILIES)]


@dataclass(frozen=True, kw_only=True)
class EachColumnFlags(ColumnFlags):
    """The column flags of `each`."""

    target: Annotated[list[str], option("The targets. None of them is a predictor.", COLUMNS_PANEL, "COLUMNS")]
    event: Annotated[list[str] | None, option("The class to model, of each target's two.", COLUMNS_PANEL, "VALUE")] = (
        None
    )


def each(
    data: DataPath,
    columns: EachColumnFlags,
    options: EachFlags,
    reading: ReadingFlags,
    at: Annotated[str, option(f"The rule that chooses each λ: {', '.join(RULES)}.", PANEL, "RULE")] = DEFAULT_RULE,
    models: Annotated[Path | None, option("Save each target's model here, as TARGET.json.", PANEL, "FOLDER")] = None,
    json: JsonFlag = False,
) -> None:
    """Cross-validate each of several targets on its own."""
    at = read_rule(at, "at")
    if options.family_name and (family := options.family(options.family_name).name) not in FAMILIES:
        raise InputError(f"The each command takes one column for each target, so it has no {family} family. Use cv.")

    def run(table: Any, targets: tuple[str, ...], **keywords: Any) -> lp.CrossValidations:
        if models:
            _check_folder(models, targets, data)
        return lp.cv_each(table, targets, at=at, **keywords)

    with reading.cluster():
        searches = train(run, data, columns, options, reading, separately=True)
    if models:
        models.mkdir(exist_ok=True)
        for name, search in searches.items():
            search.save(_model_file(models, name))
    records = {name: fit_record(search) for name, search in searches.items()} if json else {}
    show(dump_json({"targets": records, "failures": searches.failures}) if json else repr(searches))
    if models:
        note(f"Saved the models in {models}")


def _model_file(folder: Path, target: str) -> Path:
    """Name a target's file. A character that a file name may not have, such as a slash, is escaped as in a URL."""
    return folder / ("".join(c if c.isalnum() else quote(c, safe=" ") for c in target) + ".json")


def _check_folder(folder: Path, targets: tuple[str, ...], data: str) -> None:
    """Check that the models can be saved, before any is fitted. The folder is made only once they are."""
    files = [_model_file(folder, target) for target in targets]
    if len({file.name.casefold() for file in files}) < len(files):
        raise InputError(Argument("models"), " cannot tell apart targets whose names differ only in letter case.")
    if folder.exists() and not folder.is_dir():
        raise InputError(Argument("models"), f" must be a folder, but {folder} is a file.")
    check_outputs([data], files if folder.exists() else [folder])
