"""The whole model as one table, from which anyone can work out its predictions."""

from typing import TYPE_CHECKING, Any

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.problem.solution import Solution
from lambdapath.results.effects import BASE, Effects, Interaction, MainEffect
from lambdapath.results.records import Fit

if TYPE_CHECKING:
    import pandas as pd

# Each column, with what it holds in a line that does not use it.
OF_ONE = {"variable": None, "level": None, "low": np.nan, "high": np.nan}
OF_ANOTHER = {"variable2": None, "level2": None, "low2": np.nan, "high2": np.nan, "slope2": 0.0, "product": 0.0}
OF_ALL = {"effect": 0.0, "slope": 0.0, "ratio": np.nan, "rows": np.nan}

Block = dict[str, Any]  # some lines, by column; a single value stands for all of them


def effects_table(fit: Fit, point: Solution) -> "pd.DataFrame":
    import pandas as pd

    blocks: list[Block] = []
    for output, label in enumerate(fit.output_labels):
        effects = Effects.of(fit, point, output)
        own = [{"variable": BASE, "effect": np.array([effects.base]), "rows": fit.settings.n_rows}]
        own += [_of_one(effect) if isinstance(effect, MainEffect) else _of_two(effect) for effect in effects]
        blocks += [block | {"output": label} for block in own]

    columns = OF_ONE | OF_ALL
    if any("variable2" in block for block in blocks):
        columns |= OF_ANOTHER
    if fit.n_outputs > 1:
        columns = {"output": None} | columns
    table = pd.DataFrame({name: _gathered(blocks, name, unused) for name, unused in columns.items()})
    if fit.family.ratio_name:
        table["ratio"] = ratios(_steepest(table))
    return table.astype({"rows": "Int64"})


def ratios(effects: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(effects)


def _of_one(effect: MainEffect) -> Block:
    lines = effect.straightened()
    side = lines.side
    place = {"variable": effect.name, "level": side.line_levels, "low": side.low, "high": side.high}
    return place | {"effect": lines.effect, "slope": lines.slope, "rows": lines.rows}


def _of_two(effect: Interaction) -> Block:
    factors = effect.uncentred().reshape(-1, 4) + 0.0  # never −0
    block: Block = dict(zip(("effect", "slope2", "slope", "product"), factors.T, strict=True))
    block["rows"] = effect.rows.ravel()
    for suffix, side, lines in zip(("", "2"), effect.sides, np.indices(effect.rows.shape).reshape(2, -1), strict=True):
        block["variable" + suffix] = side.variable.name
        block["level" + suffix] = np.array(side.line_levels, object)[lines]
        block["low" + suffix] = side.low[lines]
        block["high" + suffix] = side.high[lines]
    return block


def _gathered(blocks: list[Block], name: str, unused: Any) -> list[Any]:
    values: list[Any] = []
    for block in blocks:
        own = block.get(name, unused)
        values.extend(own if isinstance(own, list | np.ndarray) else [own] * len(block["effect"]))
    return values


def _steepest(table: "pd.DataFrame") -> Floats:
    """What a line's ratio is of: its product if it has one, or else its slope, or else its effect."""
    found = table["effect"].to_numpy()
    for name in ("slope2", "slope", "product"):
        if name in table:
            found = np.where(table[name] != 0, table[name], found)
    return found
