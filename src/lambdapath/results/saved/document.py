"""Writing and reading a whole saved model.

Reading checks the keys and types of the file as it was written, migrates it to the present version, and then checks
each array's shape as the records are built.
"""

import json
import math
import os
import pathlib
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np

from lambdapath._support.files import FileName, replacing
from lambdapath._support.types import Floats
from lambdapath.errors import InputError
from lambdapath.families import BUILT_IN, Family, FitTotals, Gaussian
from lambdapath.inputs.arguments import as_family, as_penalty
from lambdapath.inputs.encoding import Encoder
from lambdapath.inputs.histograms import Histogram, Histograms
from lambdapath.problem.solution import Solution
from lambdapath.results.records import CvCurve, Fit, Holdout, NullSummary, Settings, Validation
from lambdapath.results.saved.encoders import basis_record, read_encoder, read_schema, schema_record
from lambdapath.results.saved.migrations import MIGRATIONS
from lambdapath.results.saved.values import array_record, read_array, read_finite, require, typed

FORMAT = "lambdapath model"
VERSION = 3
OPENING_BYTES = 100  # a file names its format within this many bytes
COLUMN_ARRAYS = {"means": "float", "deviations": "float", "penalized": "bool", "selectable": "bool", "signed": "bool"}

# The keys that each version must have, and the types of their values, in the notation of `typed`. An array's contents
# are checked when it is read.
ARRAY = dict
_SETTINGS = {item.name: item.type for item in fields(Settings)}
_SCHEMA = {"missing": str, "roles": {str: ([str], None)}, "classes": (ARRAY, None), "strata": (ARRAY, None)}
_PATH = {
    "family": ({"name": str, "options": dict}, {"custom": str}),
    "refits": (dict, None),
    "stop_reason": str,
    "tallies": [{"gamma": float, "sums": dict}],
}
_FIRST_SETTINGS = ("l1_ratio", "standardize", "scale_y", "intercept", "tol", "n_rows", "response_sd")
_VERSION_1 = _PATH | {
    "schema": _SCHEMA | {"width": int, "named": bool, "variables": ([{"name": str, "levels": ([str], None)}], None)},
    "settings": {name: _SETTINGS[name] for name in _FIRST_SETTINGS},
    "duplicates": ([[int]], None),
}
_FACTOR = {"position": int, "levels": [str], "ranked": bool}
_VERSION_2 = _PATH | {
    "schema": _SCHEMA | {"n_variables": int, "names": ([str], None), "factors": [_FACTOR]},
    "bases": [dict],
    "settings": {name: _SETTINGS[name] for name in (*_FIRST_SETTINGS, "n_dropped", "n_filled")},
    "duplicates": [[int]],
    "histograms": [{"variable": int, "low": float, "high": float, "shares": [float]}],
    "gap_rows": ([[int]], None),
}
# Any other file option is text.
_FILE_OPTION_TYPES = {"na": list, "not_na": list, "event": list, "value_labels": dict, "encoded_numbers": dict}
_VERSION_3 = _VERSION_2 | {"settings": _SETTINGS, "file_options": {str: (str, [str], {str: {str: str}})}}
_PATH_LAYOUTS = {1: _VERSION_1, 2: _VERSION_2, 3: _VERSION_3}


def write_model(fit: Fit, validation: Validation | None, file: FileName) -> None:
    document: dict[str, Any] = {"format": FORMAT, "version": VERSION, "path": _fit_record(fit)}
    if validation:
        curves = [vars(curve) for curve in validation.curves]
        document["cv"] = {
            "rule": validation.rule,
            "metric": validation.metric,
            "curves": curves,
            "fold_scores": validation.fold_scores,
        }
        if validation.pair_folds:
            document["cv"] |= {"pair_folds": validation.pair_folds}
        if validation.holdout:
            document["cv"] |= {"holdout": validation.holdout._asdict()}
    text = json.dumps(document, default=array_record, allow_nan=False, separators=(",", ":"))
    with replacing(file) as draft:
        draft.write_text(text + "\n", "utf-8")


def read_model(file: FileName, family: Family | None) -> tuple[Fit, Validation | None]:
    """Read a saved model of any version. Any fault in the file raises an `InputError` that names the file."""
    name = repr(os.fspath(file))
    content = pathlib.Path(file).read_bytes()
    try:
        document = json.loads(content)
    except (ValueError, RecursionError):
        if FORMAT.encode() in content[:OPENING_BYTES]:
            raise InputError(f"{name} is cut short or damaged.") from None
        raise InputError(f"{name} is not a lambdapath model: it is not JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError(f"{name} is not a lambdapath model.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise InputError(
            f"{name} has format version {version}, newer than the {VERSION} that this release reads. Upgrade "
            "lambdapath."
        )
    try:
        _check_layout(document)
        version = document["version"]
        for older in range(version, VERSION):
            document = MIGRATIONS[older](document)
        fit = _read_fit(document["path"], family, version)
        return fit, _read_validation(document["cv"], fit) if "cv" in document else None
    except _WrongFamily as error:
        raise InputError(f"{name} {error}") from None
    except (AttributeError, LookupError, OverflowError, StopIteration, TypeError, ValueError) as error:
        raise InputError(f"{name} is a damaged lambdapath model ({type(error).__name__}: {error}).") from error


class _WrongFamily(Exception):
    """The file is sound, but the caller passed the wrong family, or none where one is needed."""


def _check_layout(document: dict[str, Any]) -> None:
    """Check a document as it was written, before a migration can misread a value of the wrong type."""
    typed(document["path"], _PATH_LAYOUTS[typed(document["version"], int, "version")], "path")
    if "cv" in document:
        typed(document["cv"], {"metric": str, "curves": [{"l1_ratio": float}]}, "cv")


def _family_record(family: Family) -> dict[str, Any]:
    if type(family) is not BUILT_IN.get(family.name):
        return {"custom": type(family).__name__}
    return {"name": family.name, "options": family_settings(family)}


def family_settings(family: Family) -> dict[str, Any]:
    """Return a built-in family's settings, given or learned, as JSON can hold them."""
    return {name: "inf" if value == math.inf else value for name, value in vars(family).items() if value is not None}


def _fit_record(fit: Fit) -> dict[str, Any]:
    return {
        "family": _family_record(fit.family),
        "schema": schema_record(fit.schema, fit.encoder.variables_of(fit.solution.columns)),
        "bases": [basis_record(basis) for basis in fit.encoder.bases],
        "settings": asdict(fit.settings),
        **({} if fit.penalty.name == "l1" else {"penalty": fit.penalty._text}),
        "solution": fit.solution.arrays(),
        "refits": fit.refits and fit.refits.arrays(),
        "lambda_max": np.array(fit.lambda_max),
        "stop_reason": fit.stop_reason,
        **{name: getattr(fit, name) for name in COLUMN_ARRAYS},
        "null": {name: np.array(value) for name, value in vars(fit.null).items() if value is not None},
        **({"unpenalized": fit.unpenalized.arrays()} if fit.unpenalized else {}),
        **({} if fit.balance is None else {"balance": fit.balance}),
        "df": fit.df,
        "tallies": [{"gamma": gamma, "sums": sums} for gamma, sums in sorted(fit.totals.items())],
        "duplicates": fit.duplicates,
        **({"n_found": fit.encoder.n_found} if fit.encoder.finds_pairs else {}),
        **({"groups": fit.groups} if fit.groups else {}),
        "histograms": [_histogram_record(*pair) for pair in fit.histograms.by_position.items()],
        "gap_rows": None if fit.missing_counts is None else list(fit.missing_counts.items()),
        "file_options": fit.file_options,
    }


def _read_fit(record: dict[str, Any], given: Family | None, version: int) -> Fit:
    """Build the fit from a record that has been migrated from a file of this `version`."""
    family = _read_family(record["family"], given, version)
    encoder = read_encoder(read_schema(record["schema"]), record["bases"])
    encoder = replace(encoder, n_found=typed(record.get("n_found"), (int, None), "path.n_found"))
    require(0 <= (encoder.n_found or 0) <= len(encoder.interactions_by_term), "the number of pairs found")
    width = encoder.width
    by_column = {name: read_array(record[name], kind, (width,)) for name, kind in COLUMN_ARRAYS.items()}
    require(np.isfinite(by_column["means"] + by_column["deviations"]).all(), "a column's mean or deviation")
    require(all(column in range(width) for columns in record["duplicates"] for column in columns), "a duplicate")
    groups = typed(record.get("groups", {}), {str: [int]}, "path.groups")
    require(all(column in range(width) for columns in groups.values() for column in columns), "a group")
    solution = _read_solution(record["solution"], width)
    fit = Fit(
        family=family,
        encoder=encoder,
        settings=Settings(**record["settings"]),
        penalty=as_penalty(typed(record.get("penalty", "l1"), str, "path.penalty")),
        solution=solution,
        refits=None if record["refits"] is None else _read_solution(record["refits"], width),
        lambda_max=float(read_array(record["lambda_max"], "float", ())),
        stop_reason=record["stop_reason"],
        null=_read_null(record["null"], solution.intercepts.shape[1]),
        df=None if record["df"] is None else read_finite(record["df"], len(solution)),
        totals={
            entry["gamma"]: _read_totals(entry["sums"], family, encoder, len(solution), version)
            for entry in record["tallies"]
        },
        unpenalized=_read_solution(record["unpenalized"], width) if "unpenalized" in record else None,
        balance=read_array(record["balance"], "float", (None, len(solution))) if "balance" in record else None,
        duplicates=record["duplicates"],
        groups=groups,
        histograms=Histograms({entry["variable"]: _read_histogram(entry) for entry in record["histograms"]}),
        missing_counts=None if record["gap_rows"] is None else dict(record["gap_rows"]),
        **by_column,  # type: ignore[arg-type]
    )
    for name, value in record["file_options"].items():
        require(isinstance(value, _FILE_OPTION_TYPES.get(name, str)), f"the file option {name}")
    fit = fit.with_file_options(record["file_options"])
    require(fit.refits is None or fit.refits.intercepts.shape == solution.intercepts.shape, "the refits' shape")
    require(not fit.unpenalized or fit.unpenalized.intercepts.shape == (1, fit.n_outputs), "the unpenalized model")
    require(fit.balance is None or len(fit.balance) == len(fit.gammas), "the balance")
    if fit.schema.variants:
        used = encoder.variables_of(solution.columns) - len(fit.schema.covariates)
        require(np.isin(used[used >= 0], fit.schema.variants.table.index).all(), "the list of variants")
    require(fit.family._is_classifier == (fit.schema.classes is not None), "the list of classes")
    require(family._has_competing_events == bool(fit.schema.statuses), "the list of statuses")
    require(("strata" in fit.schema.roles) == (fit.schema.strata is not None), "the list of strata")
    require(len(family._response_scales) in (0, fit.n_outputs), "the scales of the responses")
    require(fit.totals.keys() == set(fit.gammas if fit.has_totals else ()), "the list of totals")
    _check_thresholds(fit)
    return fit


def _read_null(record: dict[str, Any], n_outputs: int) -> NullSummary:
    deviance, count = (float(read_array(record[name], "float", ())) for name in ("deviance", "n_observations"))
    return NullSummary(
        read_array(record["intercepts"], "float", (n_outputs,)), deviance, count, _read_thresholds(record)
    )


def _read_thresholds(record: dict[str, Any]) -> Floats | None:
    return read_array(record["thresholds"], "float") if "thresholds" in record else None


def _check_thresholds(fit: Fit) -> None:
    """Check that ordered classes, and nothing else, have thresholds, and that those are in order."""
    count = len(fit.prediction_labels) - 1
    found = [
        (each.thresholds, (len(each), count))
        for each in (fit.solution, fit.refits, fit.unpenalized)
        if each is not None
    ]
    for thresholds, shape in [*found, (fit.null.thresholds, (count,))]:
        require(fit.family._has_thresholds == (thresholds is not None), "the list of thresholds")
        if thresholds is not None:
            is_sorted = thresholds.shape == shape and np.array_equal(thresholds, np.sort(thresholds))
            require(is_sorted, "the list of thresholds")


def _read_totals(record: dict[str, Any], family: Family, encoder: Encoder, n_points: int, version: int) -> FitTotals:
    """Read a log link's level totals, or Cox's baseline hazard. Values that an older version did not keep are NaN."""
    fitted = read_array(record["fitted"], "float", (n_points, None))
    shape = fitted.shape[1:]
    if not family._predicts_survival:
        require(shape == (1 + len(encoder.level_columns),), "the shape of the level totals")
        exposure, observed = (read_array(record[name], "float", shape) for name in ("exposure", "observed"))
        return {"exposure": exposure, "observed": observed, "fitted": fitted}
    strata = encoder.schema.strata
    unknown = np.full(1 if strata is None else len(strata), np.nan)
    return {
        "times": read_finite(record["times"], *shape),
        "strata": read_array(record["strata"], "int", shape),
        "fitted": fitted,
        "null": read_array(record["null"], "float", shape) if version > 1 else np.full(shape, np.nan),
        "follow_up": read_array(record["follow_up"], "float", (None,)) if version > 2 else unknown,
    }


def _histogram_record(position: int, histogram: Histogram) -> dict[str, Any]:
    return {"variable": position} | {name: value for name, value in histogram._asdict().items() if value is not None}


def _read_histogram(record: dict[str, Any]) -> Histogram:
    layouts = {"typical": [float], "extremes": [float], "correlated": [int]}
    optional = {
        name: typed(record.get(name), (layout, None), f"a histogram's {name}") for name, layout in layouts.items()
    }
    require(all(optional[name] is None or len(optional[name]) == 2 for name in ("typical", "extremes")), "a histogram")
    shares = [float(share) for share in record["shares"]]
    return Histogram(float(record["low"]), float(record["high"]), shares, **optional)


def _read_family(record: dict[str, Any], given: Family | None, version: int) -> Family:
    if "custom" not in record:
        kind: Any = BUILT_IN[record["name"]]
        options = typed(record["options"], dict, "path.family.options")
        options = {key: math.inf if value == "inf" else value for key, value in options.items()}
        # What a fit only records about itself is absent from older files.
        layout = {item.name: item.type for item in fields(kind) if item.compare or item.name in options}
        if issubclass(kind, Gaussian) and version > 2:
            layout["response_scales"] = [float]
        typed(options, layout, "path.family.options")
        saved: Family = kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in options.items()})
        require(not saved._unknown_settings, "path.family.options")
        if given is not None and not _could_become(as_family(given), saved):
            raise _WrongFamily(f"was fitted with the family {saved!r}, not {given!r}.")
        return saved
    if given is None or type(as_family(given)).__name__ != record["custom"]:
        raise _WrongFamily(
            "was fitted with a custom family, whose code is not saved. Use lp.load(file, "
            f"family={record['custom']}(...))."
        )
    if unknown := as_family(given)._unknown_settings:
        raise _WrongFamily(f"keeps no settings of a custom family. Give the {unknown[0]} that its fit learned.")
    return as_family(given)


def _could_become(given: Family, fitted: Any) -> bool:
    """Return whether a fit that was given one family could have ended with the other."""
    names = [item.name for item in fields(fitted) if item.compare and item.name not in given._unknown_settings]
    return all(getattr(given, name, None) == getattr(fitted, name) for name in names) and type(given) is type(fitted)


def _read_solution(record: dict[str, Any], width: int) -> Solution:
    columns = read_array(record["columns"], "int", (None,))
    require((np.diff(columns, prepend=-1, append=width) > 0).all(), "the list of columns")
    coefs = read_finite(record["coefs"], None, None, len(columns))
    count, outputs = coefs.shape[:2]
    require(count and outputs, "the coefficients' array")
    return Solution(
        columns=columns,
        coefs=coefs,
        lambdas=read_finite(record["lambdas"], count),
        intercepts=read_finite(record["intercepts"], count, outputs),
        deviance_explained=read_array(record["deviance_explained"], "float", (count,)),
        kkt=read_array(record["kkt"], "float", (count,)),
        converged=read_array(record["converged"], "bool", (count,)),
        n_iter=read_array(record["n_iter"], "int", (count,)),
        thresholds=_read_thresholds(record),
    )


def _read_validation(record: dict[str, Any], fit: Fit) -> Validation:
    curves = [_read_curve(curve) for curve in record["curves"]]
    best = next(curve for curve in curves if curve.l1_ratio == fit.settings.l1_ratio)
    require(best.mean.shape == (len(fit.gammas), len(fit.lambdas)), "the curve")
    scores = read_array(record["fold_scores"], "float", (None, len(fit.lambdas)))
    holdout = None
    if "holdout" in record:
        holdout = Holdout(**typed(record["holdout"], {"n_rows": int, "n_parts": (int, None)}, "cv.holdout"))
    pair_folds = typed(record.get("pair_folds", {}), {str: int}, "cv.pair_folds")
    require(len(scores) == 1 if holdout else len(scores) > 1, "the number of folds")
    return Validation(
        record["metric"], curves, best, scores, typed(record["rule"], str, "cv.rule"), holdout, pair_folds
    )


def _read_curve(record: dict[str, Any]) -> CvCurve:
    lambdas, gammas = read_finite(record["lambdas"], None), read_finite(record["gammas"], None)
    shape = (len(gammas), len(lambdas))
    return CvCurve(
        l1_ratio=record["l1_ratio"],
        lambdas=lambdas,
        gammas=gammas,
        n_nonzero=read_array(record["n_nonzero"], "int", (len(lambdas),)),
        mean=read_array(record["mean"], "float", shape),
        se=read_array(record["se"], "float", shape),
        eligible=read_array(record["eligible"], "bool", shape),
        paired_se=read_array(record["paired_se"], "float", shape),
    )
