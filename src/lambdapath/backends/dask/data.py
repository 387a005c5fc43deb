"""`PartitionedData`, which finds the schema and the folds of a Dask collection, and then runs a fit's passes."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lambdapath._support.shared_passes import SharedPasses
from lambdapath._support.types import Ints
from lambdapath.backends.dask.collection import Collection, Partition, add_results, run_pass, sum_partitions
from lambdapath.backends.dask.worker import PartitionRequest, PassTask
from lambdapath.errors import InputError, InputErrorGroup, Use
from lambdapath.families import Family
from lambdapath.inputs.encoding.plan import check_names, plan_encoder
from lambdapath.inputs.options import EncodingOptions, Options
from lambdapath.inputs.schema import Schema, Variable
from lambdapath.inputs.training_rows import NO_ROWS, DataScan, check_part, scan_part
from lambdapath.selection.folds import FoldPlan, Splitter, StratumCounts

MAX_MOMENT_ENTRIES = 2e7  # The limit on the entries in all of one partition's Gram matrices.
ASSUMED_ROWS = 1000  # Data whose rows have not been counted are assumed to have this many.
FEW_COLUMNS = 100  # The Gram matrix of this many columns is cheap, however few the rows are.
MAX_PROPORTIONS = 1000  # A binomial y is checked from this many of its lowest and highest distinct values.


def unsupported(what: str) -> InputError:
    return InputError(f"Dask input does not support {what}.")


def learned_knots_error(variable: Variable) -> InputError:
    return unsupported(f"knots that are learned from the rows, as for {variable.name!r}; give its term a list of knots")


class PartitionedData:
    """The user's Dask data, shared by the whole fit and its folds.

    `plan` is the unfitted encoder, which each of them will fit to its training rows.
    """

    def __init__(self, X: Any, values: dict[str, Any], options: Options, folds: FoldPlan | None = None) -> None:
        if options.encoding.finds_pairs:
            raise InputError("Dask input does not support ", Use(interactions="auto"), ". Name the pairs instead.")
        self.collection = Collection(X, values)
        self.family = options.family
        self.shared = SharedPasses(self.answer)
        self._encoding = options.encoding
        self._order_checksum: int | None = None
        if folds and not (folds.fixed_by or folds.grouped):
            self.collection.fix_order("folds cannot be assigned to them")
        self.schema, self.splitter = self._scan(values, folds)
        rows = max(self.collection.lengths or [ASSUMED_ROWS])
        self.plan = plan_encoder(self.schema, options, rows, imputed=np.empty(0, np.int64))
        for basis in self.plan.main_bases:
            variable = basis.variables[0]
            term = getattr(basis, "term", None)
            if term and term.learns_knots and variable.levels is None:
                raise learned_knots_error(variable)
        if self.plan.is_fixed:
            check_names(self.plan)

    def suits_moments(self, width: int, blocks: int) -> bool:
        """Return whether to fit from the moments of this many blocks of rows, which one pass can compute."""
        rows = sum(self.collection.lengths or [ASSUMED_ROWS])
        is_small = width <= max(rows, FEW_COLUMNS) and blocks * width**2 <= MAX_MOMENT_ENTRIES
        return self.family._is_least_squares and is_small

    def ask(self, request: PartitionRequest) -> Any:
        """Answer one request, in the next pass that all folds share."""
        return require_rows(self.shared.ask(request))

    def answer(self, requests: list[PartitionRequest]) -> list[Any]:
        """Answer these requests in one pass. A request that has no rows gets None."""
        wanted = self._variables_for(requests)
        task = PassTask(self._encoding, self.family, self.schema, wanted, self.splitter, requests)
        sums = sum_partitions(self.collection.map(task, self._keys(wanted)))
        checksum, *answers = sums or [0] + [None] * len(requests)
        if self.collection.pairs_by_position and self._order_checksum not in (None, checksum):
            raise InputError(
                "The Dask rows changed, or came in another order, between two reads, so they cannot be paired with "
                "their folds or values. Make their source repeatable, or persist() them."
            )
        self._order_checksum = checksum
        return answers

    def _variables_for(self, requests: list[PartitionRequest]) -> Ints | None:
        """Return the variables to read if they are at most half, or None to read all.

        The first variable is always read, because the checksum of the rows' order uses it.
        """
        schema, collection = self.schema, self.collection
        wanted = [request.variables for request in requests if request.variables is not None]
        # A missing value in any column drops a row, and shuffled rows are sorted by all their columns.
        needs_all = schema.missing == "drop" or collection.sorts_rows or (schema.factors and not collection.is_frame)
        if len(wanted) < len(requests) or needs_all:
            return None
        variables = np.unique(np.concatenate([[0], *wanted]))
        return None if 2 * len(variables) > schema.n_variables else variables

    def _keys(self, wanted: Ints | None) -> list[Any] | None:
        """Return the column labels or indices to select from X, including those that hold y, the weights and so on."""
        if wanted is None or not self.collection.is_frame:
            return None if wanted is None else wanted.tolist()
        names = set(map(self.schema.name, wanted.tolist()))
        names |= {name for columns in self.schema.roles.values() for name in columns or ()}
        return [key for key in self.collection.X.columns if str(key).strip() in names]

    def _scan(self, values: dict[str, Any], folds: FoldPlan | None) -> tuple[Schema, Splitter | None]:
        """Find the schema and set up the folds, in one pass unless the column types and lengths settle both."""
        collection = self.collection
        # Only its values show whether a numeric time is a date, and so no predictor.
        schema = None if folds and folds.forward else self._schema_without_reading(values)
        if schema and not folds:
            return schema, None
        roles = {role for role, value in values.items() if value is not None}
        # If no row can be dropped and the folds are not stratified, the partitions' lengths suffice.
        keeps_all_rows = self._encoding.missing == "error" and roles <= {"y", "offset"}
        if schema and folds and keeps_all_rows and self.family._is_least_squares and collection.lengths:
            return schema, Splitter(folds, [StratumCounts.plain(length) for length in collection.lengths])
        found = run_pass(collection.map(partial(_scan_partition, self._encoding, self.family, folds)))
        collection.lengths = [part.scan.n_rows if part else 0 for part in found]
        if not any(part.has_weight for part in found if part):
            raise InputError(NO_ROWS)
        schema = self._schema_from(add_results(*(part.scan for part in found if part)))
        if not folds:
            return schema, None
        return schema, Splitter(folds, [part.strata if part else StratumCounts.plain(0) for part in found])

    def _schema_without_reading(self, values: dict[str, Any]) -> Schema | None:
        """Return the schema if the column types determine it, which is when there are no levels or classes to find."""
        if self.family._is_classifier or self._encoding.categorical is not None:
            return None
        X, names = self.collection.X, self.collection.names
        one_row = X._meta_nonempty[:1] if self.collection.is_frame else np.zeros((1, X.shape[1]))
        placeholders = {role: names.get(role, np.ones(1)) for role in values}
        found = scan_part(one_row, placeholders, self._encoding, self.family)[0]
        return None if found.factors else self._schema_from(found)

    def _schema_from(self, found: DataScan) -> Schema:
        schema, errors = found.learn_factors()
        if errors:
            try:
                run_pass(self.collection.map(partial(_check_values, self._encoding, schema, errors)))
            except InputErrorGroup as more:
                errors = errors + more.errors
            raise InputErrorGroup.of(errors)
        return replace(schema, classes=found.learn_classes(self.family))


def require_rows(answer: Any) -> Any:
    if answer is None:
        raise InputError(NO_ROWS)
    return answer


def _check_values(encoding: EncodingOptions, schema: Schema, known: list[InputError], part: Partition) -> None:
    """Check a partition of data that will be refused anyway, so that one error can also list their missing values."""
    check_part(part.X, part.values, encoding, schema, known)


class _PartitionScan(NamedTuple):
    scan: DataScan
    strata: StratumCounts | None
    has_weight: bool


def _scan_partition(
    encoding: EncodingOptions, family: Family, folds: FoldPlan | None, part: Partition
) -> _PartitionScan:
    found, dataset = scan_part(part.X, part.values, encoding, family)
    if found.labels is not None and found.labels.dtype.kind == "f" and len(found.labels) > 2 * MAX_PROPORTIONS:
        found = replace(found, labels=np.concatenate([found.labels[:MAX_PROPORTIONS], found.labels[-MAX_PROPORTIONS:]]))
    weighted = dataset.fitting_weights() > 0
    strata = StratumCounts.of(folds, dataset, family, weighted) if folds else None
    return _PartitionScan(found, strata, bool(weighted.any()))
