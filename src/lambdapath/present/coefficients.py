"""The coefficients under several rules, side by side, for a terminal. A term is one line."""

import numpy as np

from lambdapath.present.entries import INTERACTION, Listing
from lambdapath.present.strands import Strands
from lambdapath.present.words import aligned, count, number
from lambdapath.problem.solution import Solution
from lambdapath.results.effects import Shape
from lambdapath.results.records import Fit, Spot

MOST_LISTED = 40
DIGITS = 5


def side_by_side(fit: Fit, places: dict[str, tuple[float, float]], output: int) -> list[str]:
    """`places` has each rule's λ and γ. The first rule's sizes give the order, and then the next one's."""
    points = [fit.blend(gamma)[fit.lambdas.tolist().index(lam)] for lam, gamma in places.values()]
    listings = [Listing(fit, Spot(point, 1.0, None), output) for point in points]
    strands = Strands(fit)
    courses = strands.courses(Solution.join(points))
    sizes = courses.values[:, output]
    order = [k for k in np.lexsort(-np.abs(sizes[::-1])) if sizes[:, k].any()]

    heading = f"Coefficients for {fit.output_labels[output]}" if fit.n_outputs > 1 else "Coefficients"
    rows = [[heading, *(f"lambda_{rule}" for rule in places), f"{next(iter(places))}, per sd"]]
    if fit.family.has_intercept:
        rows.append(["(intercept)", *(number(own.effects.intercept, DIGITS) for own in listings), ""])
    for k in order[:MOST_LISTED]:
        strand = courses.strands.item(k)
        if courses.bundled[k]:
            cells = [_term(own, strands.terms[strand]) for own in listings]
        else:
            cells = [number(own.effects.coefs[strand], DIGITS) for own in listings]
        rows.append([strands.name(strand), *cells, number(sizes[0, k], DIGITS)])
    lines = aligned(rows)
    if len(order) > MOST_LISTED:
        lines.append(f"and {len(order) - MOST_LISTED:,} more")
    if courses.bundled[order[:MOST_LISTED]].any():
        lines.append("For a term, the last column is the standard deviation of its effect.")
    return lines


def _term(listing: Listing, owner: int) -> str:
    if owner not in listing.effects.coded:
        return "0"
    entry = listing.entry(owner)
    if entry.kind == INTERACTION:
        return "in"
    if entry.kind == Shape.CURVE.value:
        return "straight" if entry.items[0].per else "curved"
    return count(len(entry.items), "band")
