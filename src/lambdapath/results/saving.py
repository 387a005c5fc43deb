"""The saved format, which docs/saved-models.md describes."""

import json
import math
import os
import pathlib
from dataclasses import asdict
from typing import Any

import numpy as np

from lambdapath._support.files import FileName, replacing
from lambdapath._support.types import Array
from lambdapath.families import BUILT_IN, Family
from lambdapath.inputs.arguments import as_family
from lambdapath.inputs.schema import Schema, Variable
from lambdapath.problem.solution import PER_POINT, Solution
from lambdapath.results.cv import CrossValidation
from lambdapath.results.model import Model
from lambdapath.results.path import Path, Settings
from lambdapath.selection.metrics import Metric
from lambdapath.selection.rules import Curve

FORMAT, VERSION = "lambdapath model", 1
_TYPES: dict[str, Any] = {"float": np.float64, "int": np.int64, "bool": np.bool_, "text": np.str_}
_KINDS = {"f": "float", "i": "int", "u": "int", "b": "bool", "U": "text"}


def save(model: Model, file: FileName) -> None:
    document = {"format": FORMAT, "version": VERSION, "path": _path_record(model._path)}
    if isinstance(model, CrossValidation):
        curves = [vars(curve) for curve in model.curves]
        document["cv"] = {
            "metric": model.metric.name,
            "curves": curves,
            "fold_scores": model.fold_scores,
            "selections": model.selections,
        }
    text = json.dumps(document, default=_array_record, allow_nan=False, separators=(",", ":"))
    with replacing(file) as draft:
        draft.write_text(text + "\n", "utf-8")


def load(file: FileName, family: Family | None = None) -> Any:
    """Reads a saved path or cross-validation result. One with a custom family needs that `family` again."""
    name = repr(os.fspath(file))
    content = pathlib.Path(file).read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        cut = FORMAT.encode() in content[:100]
        raise ValueError(
            f"{name} is cut short or damaged." if cut else f"{name} is not a lambdapath model: it is not JSON."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{name} is not a lambdapath model.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise ValueError(
            f"{name} has format version {version}, newer than the {VERSION} that this release reads. Upgrade "
            "lambdapath."
        )
    try:
        _require(version == VERSION, "version")
        path = _read_path(document["path"], family)
        return _read_cv(document["cv"], path) if "cv" in document else path
    except _WrongFamily as error:
        raise ValueError(f"{name} {error}") from None
    except (AttributeError, LookupError, OverflowError, StopIteration, TypeError, ValueError) as error:
        raise ValueError(f"{name} is a damaged lambdapath model ({type(error).__name__}: {error}).") from error


class _WrongFamily(Exception):
    pass


def _array_record(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value.dtype.kind not in _KINDS:
        raise TypeError(
            f"Labels such as {value.flat[0]!r} cannot be saved. Use text, numbers or booleans for classes and strata."
        )
    values = value.ravel().tolist()
    if value.dtype.kind == "f":
        values = [number if math.isfinite(number) else str(number) for number in values]
    return {"type": _KINDS[value.dtype.kind], "shape": value.shape, "values": values}


def _array(record: Any, *shape: int | None) -> Array:
    """Checks the shape, if one is given. None stands for any length."""
    array = np.array(record["values"], dtype=_TYPES[record["type"]]).reshape(record["shape"])
    _require(
        not shape or all(want in (None, have) for want, have in zip(shape, array.shape, strict=True)),
        "an array's shape",
    )
    return array


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not valid")


def _path_record(path: Path) -> dict[str, Any]:
    family, schema = path.family, path.schema
    built_in = type(family) is BUILT_IN.get(family.name)
    path.remember()
    return {
        "family": {"name": family.name, "options": vars(family)} if built_in else {"custom": type(family).__name__},
        "schema": {
            **{name: getattr(schema, name) for name in ("width", "named", "missing", "roles", "classes", "strata")},
            "variables": schema.variables and [asdict(variable) for variable in schema.variables],
        },
        "settings": asdict(path.settings),
        "solution": path.solution.arrays(),
        "refits": path.refits and path.refits.arrays(),
        "lambda_max": np.array(path.lambda_max),
        "stop_reason": path.stop_reason,
        **{name: getattr(path, name) for name in ("means", "deviations", "selectable", "signed")},
        "tallies": [{"gamma": gamma, "sums": sums} for gamma, sums in sorted(path.found.tallies.items())],
        "duplicates": path.found.duplicates,
    }


def _read_family(record: dict[str, Any], given: Family | None) -> Family:
    if "custom" not in record:
        saved = BUILT_IN[record["name"]](**record["options"])
        if given is not None and as_family(given) != saved:
            raise _WrongFamily(f"was fitted with the family {saved!r}, not {given!r}.")
        return saved
    if given is None or type(as_family(given)).__name__ != record["custom"]:
        raise _WrongFamily(
            "was fitted with a custom family, whose code is not saved. Use lp.load(file, "
            f"family={record['custom']}(...))."
        )
    return as_family(given)


def _read_schema(record: dict[str, Any]) -> Schema:
    variables = record["variables"] and tuple(
        Variable(v["name"], v["levels"] and tuple(v["levels"])) for v in record["variables"]
    )
    _require(not variables or sum(variable.width for variable in variables) == record["width"], "the list of variables")
    _require("y" in record["roles"] and record["missing"] in ("error", "drop", "impute"), "the schema")
    classes, strata = (record[name] and _array(record[name], None) for name in ("classes", "strata"))
    return Schema(record["width"], variables, record["named"], record["missing"], record["roles"], classes, strata)


def _read_solution(record: dict[str, Any], width: int) -> Solution:
    columns = _array(record["columns"], None)
    # The kernels trust these indices.
    _require(
        columns.dtype == np.int64 and (np.diff(columns, prepend=-1, append=width) > 0).all(), "the list of columns"
    )
    coefs = _array(record["coefs"], None, None, len(columns))
    _require(len(coefs) and np.isfinite(coefs).all(), "the coefficients' array")
    return Solution(
        columns, coefs, *(_array(record[name], *coefs.shape[: 1 + (name == "intercepts")]) for name in PER_POINT)
    )


def _read_path(record: dict[str, Any], family: Family | None) -> Path:
    schema = _read_schema(record["schema"])
    path = Path(
        family=_read_family(record["family"], family),
        schema=schema,
        settings=Settings(**record["settings"]),
        solution=_read_solution(record["solution"], schema.width),
        refits=record["refits"] and _read_solution(record["refits"], schema.width),
        lambda_max=float(_array(record["lambda_max"])),
        stop_reason=record["stop_reason"],
        means=_array(record["means"], schema.width),
        deviations=_array(record["deviations"], schema.width),
        selectable=_array(record["selectable"], schema.width),
        signed=_array(record["signed"], schema.width),
    )
    path.found.duplicates = record["duplicates"]
    path.found.tallies = {
        tally["gamma"]: {name: _array(sums) for name, sums in tally["sums"].items()} for tally in record["tallies"]
    }
    return path


def _read_cv(record: dict[str, Any], path: Path) -> CrossValidation:
    arrays = ("lambdas", "gammas", "n_nonzero", "mean", "se", "eligible")
    curves = [Curve(curve["l1_ratio"], *(_array(curve[name]) for name in arrays)) for curve in record["curves"]]
    selections = _array(record["selections"], len(path.lambdas), len(path.solution.columns))
    scores = _array(record["fold_scores"], None, len(path.lambdas))
    cv = CrossValidation(path, Metric(record["metric"]), curves, scores, [], saved_selections=selections)
    _require(cv.mean.shape == path.lambdas.shape, "the curve")
    return cv
