"""What was observed and what is fitted in the training rows, on each line of each table."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from lambdapath._support.types import Floats, Ints
from lambdapath.families import FitTotals, Outcome
from lambdapath.inputs.encoding import Bins
from lambdapath.inputs.values import Values
from lambdapath.presentation.tables import stored_totals
from lambdapath.presentation.workbook.tariff import RatingTable, Tariff
from lambdapath.results.model import FittedModel
from lambdapath.results.resolver import Resolver
from lambdapath.results.term_effects import Distribution


class Experience(NamedTuple):
    """Sums over the rows on each line, which are None if unknown. The last two have an axis for the predictions."""

    rows: Floats | None = None
    weight: Floats | None = None
    observed: Floats | None = None
    fitted: Floats | None = None


def experience_of(resolver: Resolver, tariff: Tariff) -> tuple[Experience, list[Experience]]:
    """Return the sums over all rows, and those for each table. Without its rows, a model has only what it stored."""
    model, source = tariff.model, resolver.source
    if source is None:
        return _stored(resolver, tariff)
    baseline = resolver.fit_totals(model) if model.family._predicts_survival else None
    all_bins = [(), *(tuple(axis.bins for axis in table.axes) for table in tariff.tables)]
    with source.running():
        source.check()
        sums = source.training.total_with_outcome(partial(_sums, model, baseline, all_bins))
    overall, *by_table = np.split(sums, np.cumsum([math.prod(map(len, bins)) for bins in all_bins])[:-1])
    return _named(overall[0]), [_named(_listed(*pair)) for pair in zip(tariff.tables, by_table, strict=True)]


def _sums(
    model: FittedModel, baseline: FitTotals | None, all_bins: list[tuple[Bins, ...]], values: Values, outcome: Outcome
) -> Floats:
    """Sum these rows in each cell of each table, one table after another. The columns are those of `Experience`."""
    family, weights, offset = model.family, outcome.weights, outcome.offset
    # Under a log link an offset is the log of an exposure, as in the table of relativities.
    columns = [
        np.ones(len(weights)),
        weights * np.exp(offset[:, 0]) if family.log_link and offset is not None else weights,
    ]
    if family._predicts_mean:
        eta = model.against_thresholds(model.linear_predictor(values) + (0.0 if offset is None else offset))
        columns += list(weights * np.hstack(family._observed_and_predicted(outcome, eta, baseline)).T)
    sums = []
    for bins in all_bins:
        cells = np.zeros(len(weights), np.int64)
        for part in bins:
            cells = cells * len(part) + _bin_of_each_row(part, values)
        sums.append(np.column_stack([np.bincount(cells, column, math.prod(map(len, bins))) for column in columns]))
    return np.vstack(sums)


def _bin_of_each_row(bins: Bins, values: Values) -> Ints:
    if not bins.n_ranges:
        return bins.of_rows(values).astype(np.int64) % len(bins)
    # Unlike `Bins.of_rows`, this can read a column of an X that is on a device.
    x = values.dense_rows(np.array([bins.variable.position]), np.arange(len(values)))[:, 0].astype(float)
    return np.where(np.isnan(x), bins.missing, bins.of_numbers(x))


def _listed(table: RatingTable, sums: Floats) -> Floats:
    shape = [len(axis.bins) for axis in table.axes]
    return sums.reshape(*shape, -1)[np.ix_(*(axis.lines for axis in table.axes))]


def _named(sums: Floats) -> Experience:
    outcomes = np.split(sums[..., 2:], 2, axis=-1) if sums.shape[-1] > 2 else []
    return Experience(sums[..., 0], sums[..., 1], *outcomes)


def _stored(resolver: Resolver, tariff: Tariff) -> tuple[Experience, list[Experience]]:
    """Return the sums that a fit keeps: the rows and weight of levels and bands, and under a log link their totals."""
    fit = tariff.fit
    overall = Experience()
    by_position: dict[int, Floats] = {}
    if fit.family.log_link and fit.has_totals:
        totals, by_position = stored_totals(resolver, tariff.model)
        overall = _named(np.append(fit.settings.n_rows, totals))
    # With an offset, the stored weight of a pair of levels lacks it, and is not the exposure that other tables show.
    knows_weight = not (fit.family.log_link and "offset" in fit.schema.roles)

    def of_table(table: RatingTable) -> Experience:
        if any(axis.is_grid for axis in table.axes):
            return Experience()
        if len(table.axes) == 1:
            distribution = Distribution.of(fit, table.term)
            finest, counts = [distribution.bins], distribution.counts
        else:
            basis = fit.encoder.interactions_by_term[table.term][0]
            finest, counts = [margin.bins for margin in basis.margins], basis.counts
        sums = counts[::-1].T
        if table.term in by_position:
            sums = np.column_stack([counts[1], by_position[table.term]])
        sums = sums.reshape(*map(len, finest), -1)
        for k, (axis, bins) in enumerate(zip(table.axes, finest, strict=True)):
            sums = axis.bins.totals(bins, sums.swapaxes(0, k)).swapaxes(0, k)
        found = _named(_listed(table, sums))
        return found if knows_weight or table.term in by_position else found._replace(weight=None)

    return overall, list(map(of_table, tariff.tables))
