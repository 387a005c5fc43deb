"""A result's tables, as pandas frames."""

import warnings
from typing import TYPE_CHECKING

import numpy as np

from lambdapath.problem.structure import Event, grid_events
from lambdapath.results.model import Spot
from lambdapath.results.views import output_labels

if TYPE_CHECKING:
    import pandas as pd

    from lambdapath.results.path import Path


def is_small(path: "Path") -> bool:
    """Whether exact events take about a second or less, so that tables and figures can use them unasked."""
    active = len(path.solution.columns) * path.n_outputs
    return (
        path.source is not None
        and active <= 300
        and path.settings.n_rows * path.schema.width * path.n_outputs * active <= 2e8
    )


def _events(path: "Path", exact: bool) -> list[Event]:
    if path.l1_ratio == 0:
        return []
    return path.exact_events() if exact else grid_events(path.solution, path.selectable, path.signed)


def events_table(path: "Path", exact: bool, warn: bool = False) -> "pd.DataFrame":
    import pandas as pd

    if warn and not exact and path.l1_ratio > 0:
        message = (
            "This model has no training data, so events are located to the grid: each lies between lambda_above "
            "and lambda."
        )
        warnings.warn(message, stacklevel=3)
    events, labels = _events(path, exact), output_labels(path)
    columns = {
        "lambda": np.array([event.lam for event in events], float),
        "feature": [path.schema.name(event.column) for event in events],
        "event": ["enters" if event.enters else "leaves" for event in events],
        "sign": np.array([event.sign for event in events], int),
    }
    columns |= {"output": [labels[event.output] for event in events]} if path.n_outputs > 1 else {}
    columns |= {} if exact else {"lambda_above": np.array([event.above for event in events], float)}
    table = pd.DataFrame(columns)
    table.attrs["exact"] = exact
    return table


def intervals(path: "Path", most: int) -> tuple[dict[str, list[tuple[float, float, int]]], int]:
    """The signed stretches of λ on which the first columns to enter are nonzero, and how many ever enter."""
    first, end = path.solution[0], path.lambdas[-1]
    found = {
        j: [(path.lambdas[0], end, int(np.sign(coef)) or 1)]
        for j, coef in zip(first.columns, first.coefs[0, 0], strict=True)
    }
    for event in _events(path, is_small(path)):
        if event.enters:
            found.setdefault(event.column, []).append((event.lam, end, event.sign))
        elif event.column in found:
            found[event.column][-1] = (found[event.column][-1][0], event.lam, event.sign)
    return {path.schema.name(j): found[j] for j in list(found)[:most]}, len(found)


def coefficient_table(path: "Path", spot: Spot) -> "pd.DataFrame":
    import pandas as pd

    exact, coefs = is_small(path), path.expand(spot.point).reshape(path.n_outputs, -1)
    entered = np.full(path.schema.width, np.nan)
    for event in reversed(_events(path, exact)):
        entered[event.column] = event.lam if event.enters else np.nan
    entered[path.solution[0].columns] = np.inf
    table = pd.DataFrame(
        {
            "feature": path.schema.feature_names * path.n_outputs,
            "coef": coefs.ravel(),
            "coef_standardized": (coefs * path.deviations).ravel(),
            "sign": np.sign(coefs).astype(int).ravel(),
            "entered": np.tile(entered, path.n_outputs),
        }
    )
    if path.n_outputs > 1:
        table.insert(1, "output", np.repeat(output_labels(path), path.schema.width))
    table.attrs["exact"] = exact
    return table


def relativities_table(path: "Path", spot: Spot) -> "pd.DataFrame":
    import pandas as pd

    if not path.family.log_link:
        raise ValueError(
            f"Relativities are ratios of rates, so they need a log link, which the {path.family.name} family lacks."
        )
    if not path.schema.factors():
        raise ValueError(
            "Relativities are for factors, and this model has none. Pass a table with text or `categorical` columns."
        )
    tally, coefs = path.tally(spot), path.expand(spot.point)[0]
    totals = np.array([tally["exposure"], tally["observed"], tally["fitted"]])
    parts, first = [], 1
    for variable, span in path.schema.factors():
        own, effects = totals[:, first : first + variable.width], coefs[span]
        first += variable.width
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
