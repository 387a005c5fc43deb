"""Rows with missing values, and what to say of them."""

import numpy as np

from lambdapath._support.types import Ints, Mask
from lambdapath.errors import Argument, InputError, Part, Row, Use

MOST_PLACES_LISTED = 8
FEW_TO_DROP = 0.2  # the share of rows up to which dropping them is advised before filling their gaps

Gaps = dict[str | Argument, Ints]  # the rows with a gap, by a column's description or by role


def rows_with_gaps(gaps: Gaps, n_rows: int) -> Mask:
    found = np.zeros(n_rows, bool)
    for rows in gaps.values():
        found[rows] = True
    return found


def gaps_error(gaps: Gaps, n_rows: int, *remedy: Part) -> InputError:
    parts: list[Part] = [f"{rows_with_gaps(gaps, n_rows).sum():,} of {n_rows:,} rows have missing values (NaN)"]
    for k, (place, rows) in enumerate(list(gaps.items())[:MOST_PLACES_LISTED]):
        parts += [", " if k else ", in ", place, f" ({len(rows):,}, first in ", Row(int(rows.min())), ")"]
    if len(gaps) > MOST_PLACES_LISTED:
        parts.append(f" and {len(gaps) - MOST_PLACES_LISTED:,} more columns")
    return InputError(*parts, ". ", *remedy)


def training_gaps_error(gaps: Gaps, n_rows: int, can_fill: bool = True) -> InputError:
    """Offers only what would leave rows to fit, and the gentler remedy first."""
    lost = int(rows_with_gaps(gaps, n_rows).sum())
    in_roles: Gaps = {place: rows for place, rows in gaps.items() if isinstance(place, Argument)}
    drop: list[Part] = [Use(missing="drop"), " to leave those rows out"]
    fill: list[Part] = [Use(missing="impute"), " to fill the gaps in the predictors"]
    if rows_with_gaps(in_roles, n_rows).all():
        return gaps_error(gaps, n_rows, "No row is left to fit.")
    if not can_fill or len(in_roles) == len(gaps):
        return gaps_error(gaps, n_rows, "Pass ", *drop, ".")
    if n_rows - lost < 2:
        return gaps_error(gaps, n_rows, "Pass ", *fill, ".")
    first, second = (drop, fill) if lost <= FEW_TO_DROP * n_rows else (fill, drop)
    return gaps_error(gaps, n_rows, "Pass ", *first, ", or ", *second, ".")
