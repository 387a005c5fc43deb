"""The table of coefficients, and that of relativities."""

from typing import TYPE_CHECKING

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.errors import Argument, InputError
from lambdapath.inputs.encoding.basis import Cells, OfVariable
from lambdapath.inputs.encoding.indicators import GapIndicator, Indicators
from lambdapath.inputs.encoding.products import Product
from lambdapath.inputs.encoding.smooth import Splines
from lambdapath.inputs.encoding.steps import Bands
from lambdapath.inputs.schema import GAP
from lambdapath.present.effects_table import ratios
from lambdapath.present.events import History
from lambdapath.present.strands import Strands
from lambdapath.present.subjects import band_label
from lambdapath.results.effects.main import main_effect
from lambdapath.results.effects.sides import matching
from lambdapath.results.records import Fit, Spot
from lambdapath.results.resolver import Resolver

if TYPE_CHECKING:
    import pandas as pd

TOTALS = ("exposure", "observed", "fitted")


def coefficient_table(fit: Fit, spot: Spot, history: History) -> "pd.DataFrame":
    import pandas as pd

    encoder, outputs = fit.encoder, fit.n_outputs
    coefs = fit.expand(spot.point).reshape(outputs, -1)
    table = pd.DataFrame(
        {
            "feature": encoder.feature_names * outputs,
            "coef": coefs.ravel(),
            "coef_standardized": (coefs * fit.deviations).ravel(),
            "sign": np.sign(coefs).astype(int).ravel(),
            "entered": np.tile(history.entered(), outputs),
        }
    )
    if outputs > 1:
        table.insert(1, "output", np.repeat(fit.output_labels, encoder.width))
    if fit.family.ratio_name:
        table["ratio"] = ratios(np.where(curved_columns(fit), np.nan, coefs).ravel())
    if (rows := indicator_rows(fit)) is not None:
        table["rows"] = pd.array(np.tile(rows, outputs), "Int64")
    if Strands(fit).terms:
        table["variable"] = [encoder.owner_name(owner) for owner in encoder.owners.tolist()] * outputs
    table.attrs["exact"] = history.exact
    return table


def curved_columns(fit: Fit) -> np.ndarray:
    """They have no units, so a ratio per unit would say nothing."""
    curved = np.zeros(fit.encoder.width, bool)
    for basis, span in fit.encoder.spans():
        if isinstance(basis, Splines):
            curved[span.start + 1 : span.stop] = True
    return curved


def indicator_rows(fit: Fit) -> Floats | None:
    """In how many training rows each indicator is 1, with NaN for other columns. None if there is no indicator."""
    found = None
    for basis, span in fit.encoder.spans():
        sides = (basis.left, basis.right) if isinstance(basis, Product) else (basis,)
        if not isinstance(basis, Cells) or not all(side.is_indicators for side in sides):
            continue
        stored = basis.stored_columns
        rows = np.bincount(stored[stored >= 0], basis.counts[1, stored >= 0], basis.width)
        rows = rows.reshape([axis.size for axis in basis.axes])
        for k, axis in enumerate(basis.axes):
            if axis.cumulative:
                rows = np.flip(np.flip(rows, k).cumsum(k), k)
        if found is None:
            found = np.full(fit.encoder.width, np.nan)
        found[span] = rows.ravel()
    return found


def relativities_table(resolver: Resolver, spot: Spot) -> "pd.DataFrame":
    import pandas as pd

    fit = resolver.fit
    if not fit.family.log_link:
        raise InputError(
            f"Relativities are ratios of rates, so they need a log link, which the {fit.family.name} family lacks."
        )
    spans = [(basis, span) for basis, span in fit.encoder.spans() if isinstance(basis, Indicators | Bands)]
    if not spans:
        raise InputError(
            "Relativities are for factors and steps, and this model has none. Pass a table with text, or use ",
            Argument("categorical"),
            " or ",
            Argument("terms"),
            ".",
        )
    tally = resolver.tally(spot)
    totals = np.column_stack([tally[name] for name in TOTALS])
    coefs = fit.expand(spot.point)[0]
    return pd.concat([_of_variable(fit, basis, span, coefs, totals) for basis, span in spans], ignore_index=True)


def _of_variable(fit: Fit, basis: OfVariable, span: slice, coefs: Floats, totals: Floats) -> "pd.DataFrame":
    import pandas as pd

    effect = main_effect(fit, basis.variable.position, coefs)
    side = effect.exact.side
    by_line = matching(basis, coefs[span] != 0, fit.schema.fills_gaps).totals(_by_cell(fit, basis, span, totals))
    base = int(by_line[: side.n_ranges or None, 0].argmax())
    bands = [band for band in effect.merged() if band.start != side.gap_line or effect.weights[band.start] > 0]
    exposure, observed, fitted = np.array([by_line[band].sum(axis=0) for band in bands]).T
    exposed = np.where(exposure > 0, exposure, np.nan)
    columns = {
        "factor": effect.name,
        "level": [band_label(side, band) for band in bands],
        "exposure": exposure,
        "observed": observed / exposed,
        "fitted": fitted / exposed,
        "relativity": ratios(effect.exact.effect[[band.start for band in bands]] - effect.exact.effect[base]),
        "base": [base in band for band in bands],
    }
    return pd.DataFrame(columns)


def _by_cell(fit: Fit, basis: OfVariable, span: slice, totals: Floats) -> Floats:
    """`totals` is of all rows, and then of each indicator. A step's indicator covers every band above it too."""

    def of_columns(columns: slice) -> Floats:
        first = 1 + int(fit.encoder.level_columns.searchsorted(columns.start))
        return totals[first : first + columns.stop - columns.start]

    by_cell = np.zeros((basis.n_cells, len(TOTALS)))
    own = of_columns(span)
    if isinstance(basis, Indicators):
        by_cell[basis.skipped : len(basis.levels)] = own
        if basis.skipped:
            by_cell[0] = totals[0] - own[0]
        return by_cell.clip(0)
    assert isinstance(basis, Bands)
    by_cell[: basis.width + 1] = -np.diff(np.vstack([totals[:1], own]), axis=0, append=0)
    for other, columns in fit.encoder.spans_by_owner[basis.variable.position]:
        if isinstance(other, GapIndicator):
            by_cell[GAP] = of_columns(columns)[0]
            by_cell[basis.filled_band] -= by_cell[GAP]
    by_cell[basis.counts[0] == 0] = 0  # and not what rounding leaves of a difference
    return by_cell.clip(0)
