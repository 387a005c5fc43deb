"""A result's tables, as pandas frames."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from lambdapath.problem.structure import Event, grid_events
from lambdapath.results.records import Spot
from lambdapath.results.resolver import Resolver

if TYPE_CHECKING:
    import pandas as pd


def is_small(resolver: Resolver) -> bool:
    """Whether exact events take about a second or less, so that tables and figures can use them unasked."""
    active = len(resolver.fit.solution.columns) * resolver.fit.n_outputs
    return (
        resolver.source is not None
        and active <= 300
        and resolver.fit.settings.n_rows * resolver.fit.encoder.width * resolver.fit.n_outputs * active <= 2e8
    )


def _events(resolver: Resolver, exact: bool) -> list[Event]:
    if resolver.fit.settings.l1_ratio == 0:
        return []
    return (
        resolver.exact_events()
        if exact
        else grid_events(resolver.fit.solution, resolver.fit.selectable, resolver.fit.signed)
    )


def events_table(resolver: Resolver, exact: bool, warn: bool = False) -> "pd.DataFrame":
    import pandas as pd

    if warn and not exact and resolver.fit.settings.l1_ratio > 0:
        message = (
            "This model has no training data, so events are located to the grid: each lies between lambda_above "
            "and lambda."
        )
        warnings.warn(message, stacklevel=3)
    events, labels = _events(resolver, exact), resolver.fit.output_labels
    columns = {
        "lambda": np.array([event.lam for event in events], float),
        "feature": [resolver.fit.encoder.name(event.column) for event in events],
        "event": ["enters" if event.enters else "leaves" for event in events],
        "sign": np.array([event.sign for event in events], int),
    }
    columns |= {"output": [labels[event.output] for event in events]} if resolver.fit.n_outputs > 1 else {}
    columns |= {} if exact else {"lambda_above": np.array([event.above for event in events], float)}
    table = pd.DataFrame(columns)
    table.attrs["exact"] = exact
    return table


def intervals(resolver: Resolver, most: int) -> tuple[dict[str, list[tuple[float, float, int]]], int]:
    """The signed stretches of λ on which the first columns to enter are nonzero, and how many ever enter."""
    first, end = resolver.fit.solution[0], resolver.fit.lambdas[-1]
    found = {
        j: [(resolver.fit.lambdas[0], end, int(np.sign(coef)) or 1)]
        for j, coef in zip(first.columns, first.coefs[0, 0], strict=True)
    }
    for event in _events(resolver, is_small(resolver)):
        if event.enters:
            found.setdefault(event.column, []).append((event.lam, end, event.sign))
        elif event.column in found:
            found[event.column][-1] = (found[event.column][-1][0], event.lam, event.sign)
    return {resolver.fit.encoder.name(j): found[j] for j in list(found)[:most]}, len(found)


def coefficient_table(resolver: Resolver, spot: Spot) -> "pd.DataFrame":
    import pandas as pd

    exact, coefs = is_small(resolver), resolver.fit.expand(spot.point).reshape(resolver.fit.n_outputs, -1)
    entered = np.full(resolver.fit.encoder.width, np.nan)
    for event in reversed(_events(resolver, exact)):
        entered[event.column] = event.lam if event.enters else np.nan
    entered[resolver.fit.solution[0].columns] = np.inf
    table = pd.DataFrame(
        {
            "feature": resolver.fit.encoder.feature_names * resolver.fit.n_outputs,
            "coef": coefs.ravel(),
            "coef_standardized": (coefs * resolver.fit.deviations).ravel(),
            "sign": np.sign(coefs).astype(int).ravel(),
            "entered": np.tile(entered, resolver.fit.n_outputs),
        }
    )
    if resolver.fit.n_outputs > 1:
        table.insert(1, "output", np.repeat(resolver.fit.output_labels, resolver.fit.encoder.width))
    table.attrs["exact"] = exact
    return table


def relativities_table(resolver: Resolver, spot: Spot) -> "pd.DataFrame":
    import pandas as pd

    if not resolver.fit.family.log_link:
        raise ValueError(
            f"Relativities are ratios of rates, so they need a log link, which the "
            f"{resolver.fit.family.name} family lacks."
        )
    if not resolver.fit.encoder.factors():
        raise ValueError(
            "Relativities are for factors, and this model has none. Pass a table with text or `categorical` columns."
        )
    tally, coefs = resolver.tally(spot), resolver.fit.expand(spot.point)[0]
    totals = np.array([tally["exposure"], tally["observed"], tally["fitted"]])
    parts = []
    for variable, span in resolver.fit.encoder.factors():
        first = 1 + int(resolver.fit.encoder.level_columns.searchsorted(span.start))
        own, effects = totals[:, first : first + variable.width], coefs[span]
        if len(variable.levels or ()) > variable.width:  # the first of two levels is what the second leaves
            own, effects = np.column_stack([(totals[:, 0] - own[:, 0]).clip(0), own]), np.concatenate([[0.0], effects])
        exposure, base = own[0], own[0].argmax()
        observed, fitted = own[1:] / np.where(exposure > 0, exposure, np.nan)
        columns = {
            "factor": variable.name,
            "level": variable.levels,
            "exposure": exposure,
            "observed": observed,
            "fitted": fitted,
        }
        parts.append(
            pd.DataFrame(
                columns | {"relativity": np.exp(effects - effects[base]), "base": np.arange(len(effects)) == base}
            )
        )
    return pd.concat(parts, ignore_index=True)
