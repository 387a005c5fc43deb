"""The schema and the encoder in a saved model. A basis is saved as its kind and its dataclass fields.

The names of those fields, and of the schema's, are therefore keys of the saved format.
"""

import math
from dataclasses import Field, fields, replace
from typing import Any

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.inputs.encoding import Basis, Encoder
from lambdapath.inputs.encoding.basis import FactorBasis, MissingIndicator
from lambdapath.inputs.encoding.interactions import InteractionBasis, LinearBasis
from lambdapath.inputs.encoding.smooth import DEGREE, SplineBasis
from lambdapath.inputs.encoding.steps import NumericSteps, OrdinalSteps, StepBasis
from lambdapath.inputs.schema import Schema, Variable
from lambdapath.inputs.terms import Smooth, Steps, Term
from lambdapath.inputs.variants import FIELDS, Variants
from lambdapath.results.saved.values import read_array, require, typed

KINDS: dict[str, type[Basis]] = {
    "levels": FactorBasis,
    "gap": MissingIndicator,
    "steps": NumericSteps,
    "level steps": OrdinalSteps,
    "smooth": SplineBasis,
    "line": LinearBasis,
    "product": InteractionBasis,
}
_NAMES = {kind: name for name, kind in KINDS.items()}
_OPTIONAL_ARRAY = "band_knots"  # This field of a smooth is saved only if it is not empty.


# A schema has these keys only if it has covariates or competing risks, or if X is genotypes.
_OPTIONAL = {
    "covariates": [str],
    "statuses": [(int, str)],
    "unmatched": [int],
    "variants": {"columns": [int], "chromosomes": {str: [int]}}
    | {name: [int if name == "POS" else str] for name in FIELDS},
}


def schema_record(schema: Schema, used: Ints) -> dict[str, Any]:
    """Describe the schema. `used` lists the variables with a coefficient, since no other variant is needed again."""
    factors = [
        {"position": factor.position, "levels": factor.levels, "ranked": factor.ranked}
        for factor in schema.factors.values()
    ]
    record = {item.name: getattr(schema, item.name) for item in fields(schema) if item.name != "codebook"}
    record["factors"] = factors
    if schema.variants:
        columns = used[used >= len(schema.covariates)] - len(schema.covariates)
        record["variants"] = {"columns": columns.tolist(), "chromosomes": schema.variants.chromosomes}
        record["variants"] |= schema.variants.table.loc[columns].to_dict("list")
    return {name: value for name, value in record.items() if name not in _OPTIONAL or value}


def read_schema(record: dict[str, Any]) -> Schema:
    """Rebuild the schema from a record whose types have already been checked."""
    count, names = record["n_variables"], record["names"]
    typed(record, {name: layout for name, layout in _OPTIONAL.items() if name in record}, "path.schema")
    covariates, unmatched = tuple(record.get("covariates", ())), record.get("unmatched")
    require(len(covariates) < count if names is None else len(covariates) + len(names) == count, "the list of names")
    require(unmatched is None or len(unmatched) == 2, "the counts of unmatched people")
    require(record["missing"] in ("error", "drop", "impute", "indicate"), "the treatment of missing values")
    require("y" in record["roles"], "the roles")
    without_factors = Schema(
        count, names and tuple(names), covariates=covariates, unmatched=unmatched and tuple(unmatched)
    )
    factors = {}
    for factor in record["factors"]:
        position = factor["position"]
        levels = tuple(factor["levels"])
        require(position in range(count) and levels, "a factor")
        factors[position] = Variable(without_factors.name(position), position, levels, factor["ranked"])
    classes, strata = (record[name] and read_array(record[name], shape=(None,)) for name in ("classes", "strata"))
    variants = _read_variants(record["variants"]) if "variants" in record else None
    labels: dict[str, Any] = {"classes": classes, "strata": strata, "variants": variants}
    labels["statuses"] = tuple(record.get("statuses", ()))
    return replace(without_factors, factors=factors, missing=record["missing"], roles=record["roles"], **labels)


def _read_variants(record: dict[str, Any]) -> Variants:
    import pandas as pd

    table = pd.DataFrame({name: record[name] for name in FIELDS}, record["columns"])
    chromosomes = {name: (low, high) for name, (low, high) in record["chromosomes"].items()}
    require(table.index.is_unique and table["CHROM"].isin(list(chromosomes)).all(), "the list of variants")
    return Variants(table, chromosomes)


def basis_record(basis: Basis) -> dict[str, Any]:
    def written(value: Any) -> Any:
        if isinstance(value, Basis):
            return basis_record(value)
        if isinstance(value, Variable):
            return value.position
        if isinstance(value, Term):
            return {"knots": value.knots, "monotone": value.monotone}
        return np.array(value) if isinstance(value, float) else value

    names = [item.name for item in fields(basis) if item.name != _OPTIONAL_ARRAY or len(getattr(basis, item.name))]
    return {"kind": _NAMES[type(basis)]} | {name: written(getattr(basis, name)) for name in names}


def _recorded_fields(kind: type[Basis], record: dict[str, Any]) -> list[Field[Any]]:
    return [item for item in fields(kind) if item.name != _OPTIONAL_ARRAY or item.name in record]


def read_encoder(schema: Schema, records: list[dict[str, Any]]) -> Encoder:
    """Rebuild the encoder. It needs no means, since prediction imputes with those of the fit."""
    for record in records:
        _check_types(record)
    bases = tuple(_read_basis(record, schema) for record in records)
    coded = {
        basis.variables[0].position for basis in bases if not isinstance(basis, MissingIndicator | InteractionBasis)
    }
    require(coded >= schema.factors.keys(), "the list of bases")
    order = [basis.variables[0].position if len(basis.variables) == 1 else schema.n_variables for basis in bases]
    require(order == sorted(order), "the order of bases")
    return Encoder(schema, np.delete(np.arange(schema.n_variables), list(coded)), bases)


def _check_types(record: dict[str, Any], what: str = "a basis") -> None:
    """Check the record of a basis against the types of its class's fields."""
    for item in _recorded_fields(KINDS[typed(record["kind"], str, f"the kind of {what}")], record):
        value, kind, description = record[item.name], item.type, f"{item.name} of {what}"
        if kind in (float, Floats):
            typed(value, dict, description)
        elif kind in (bool, int, Variable):
            typed(value, bool if kind is bool else int, description)
        elif isinstance(kind, type) and issubclass(kind, Term):
            typed(value, {"knots": (int, [float]), "monotone": (str, None)}, description)
        elif isinstance(kind, type) and issubclass(kind, Basis):
            _check_types(value, description)


def _read_basis(record: dict[str, Any], schema: Schema) -> Basis:
    kind = KINDS[record["kind"]]

    def read(name: str, value: Any) -> Any:
        if name in ("left", "right"):
            return _read_basis(value, schema)
        if name == "variable":
            require(value in range(schema.n_variables), "a basis's variable")
            return schema.variable(value)
        if name == "term":
            return (Smooth if kind is SplineBasis else Steps)(**value)
        if name in ("constant_counts", "filled_band"):
            return value
        if name == "knots" and kind is OrdinalSteps:
            return tuple(typed(knot, int, "a knot") for knot in value)
        array = read_array(value, "float")
        require(not np.isnan(array[0] if name == "counts" else array).any(), f"a basis's {name}")
        return array if array.ndim else array.item()

    basis = kind(**{item.name: read(item.name, record[item.name]) for item in _recorded_fields(kind, record)})
    _check_consistency(basis)
    return basis


def _check_consistency(basis: Basis) -> None:
    """Check that the arrays of a basis agree with each other, since the kernels do not check their bounds."""
    if isinstance(basis, NumericSteps | SplineBasis):
        require(np.isfinite(basis.knots).all() and (np.diff(basis.knots) >= 0).all(), "a basis's knots")
    if isinstance(basis, NumericSteps):
        require(basis.thresholds.shape == basis.knots.shape == (basis.width,), "the steps' thresholds")
    if isinstance(basis, OrdinalSteps):
        require((np.diff([0, *basis.knots, len(basis.levels)]) > 0).all(), "a basis's knots")
    if isinstance(basis, StepBasis):
        require(basis.width and 0 <= basis.filled_band <= basis.width, "the band of missing values")
    if isinstance(basis, SplineBasis):
        n_splines = basis.multiplicities.sum() - DEGREE - 1
        require(len(basis.curves) == n_splines and np.isfinite(basis.curves).all(), "a smooth")
        require(((basis.knots[0] < basis.band_knots) & (basis.band_knots <= basis.knots[-1])).all(), "a smooth's bands")
    sides: Any = basis.margins if isinstance(basis, InteractionBasis) else [basis]
    if not isinstance(basis, LinearBasis):
        n_bins = math.prod(len(side.bins) for side in sides)
        require(basis.counts.shape == (2, n_bins) and basis.counts[0].sum() > 0, "a basis's counts")
    if isinstance(basis, InteractionBasis):
        centres = basis.left_centre.shape, basis.right_centre.shape
        require(centres == ((basis.left.width,), (basis.right.width,)), "an interaction's centres")
        require(basis.moments.shape[2:] == tuple(axis.n_cells for axis in basis.axes), "an interaction's moments")
