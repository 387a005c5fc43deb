"""Where each strand of a path enters the model and leaves it."""

from collections import defaultdict
from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lambdapath._support.types import Floats
from lambdapath.errors import DataChangedError
from lambdapath.present.strands import Strands
from lambdapath.problem.structure import Event, grid_events
from lambdapath.results.resolver import Resolver

if TYPE_CHECKING:
    import pandas as pd

# Within these, exact events take about a second or less.
MOST_ACTIVE = 300  # coefficients that are nonzero somewhere
MOST_WORK = 2e8  # those, times all coefficients, times the rows
MOST_WORK_WITH_TERMS = 2e7  # their columns are much alike, and come and go far more often
MOST_ACTIVE_WITH_TERMS = 100  # beside a group, more of them can take a minute on a hundred rows
NO_SIGN = 0


class Stretch(NamedTuple):
    """Of λ, over which a strand is in the model."""

    start: float
    end: float
    sign: int


class History:
    """A path's events, in which `column` is a strand. Unless they are `exact`, they are located to the grid."""

    def __init__(self, resolver: Resolver, exact: bool) -> None:
        self.exact = exact
        self._fit = fit = resolver.fit
        self._strands = Strands(fit)
        self._first = fit.solution[0]
        self.events: list[Event] = []
        if fit.settings.l1_ratio > 0:
            found = self._exact(resolver) if exact else grid_events(fit.solution, fit.selectable, fit.signed)
            self.events = self._of_strands(found)

    @classmethod
    def at_little_cost(cls, resolver: Resolver) -> "History":
        """For tables and figures that were not asked for events: exact only if that is quick, and still possible."""
        fit = resolver.fit
        active = len(fit.solution.columns) * fit.n_outputs
        work = fit.settings.n_rows * fit.encoder.width * fit.n_outputs * active
        if Strands(fit).terms:
            is_quick = active <= MOST_ACTIVE_WITH_TERMS and work <= MOST_WORK_WITH_TERMS
        else:
            is_quick = active <= MOST_ACTIVE and work <= MOST_WORK
        if resolver.source is not None and is_quick:
            with suppress(DataChangedError):
                return cls(resolver, exact=True)
        return cls(resolver, exact=False)

    def table(self) -> "pd.DataFrame":
        import pandas as pd

        events, labels = self.events, self._fit.output_labels
        table = pd.DataFrame(
            {
                "lambda": np.array([event.lam for event in events], float),
                "feature": [self._strands.name(event.column) for event in events],
                "event": ["enters" if event.enters else "leaves" for event in events],
                "sign": np.array([event.sign for event in events], int),
            }
        )
        if self._fit.n_outputs > 1:
            table["output"] = [labels[event.output] for event in events]
        if not self.exact:
            table["lambda_above"] = np.array([event.above for event in events], float)
        table.attrs["exact"] = self.exact
        return table

    def entered(self) -> Floats:
        """For each column, where its strand first entered: infinity if it was there at once, and NaN if never."""
        strand_of = self._strands.of_column
        entered = np.full(len(strand_of), np.nan)
        for event in reversed(self.events):
            if event.enters:
                entered[event.column] = event.lam
        entered[strand_of[self._first.columns]] = np.inf
        return entered[strand_of]

    def stretches(self) -> dict[str, list[Stretch]]:
        """By name, in the order of entry."""
        fit, strands = self._fit, self._strands
        top, end = fit.lambdas[[0, -1]].tolist()

        def sign(strand: int, given: float) -> int:
            return int(np.sign(given)) if fit.signed[strand] and not strands.is_bundle[strand] else NO_SIGN

        at_first = zip(strands.of_column[self._first.columns].tolist(), self._first.coefs[0, 0], strict=True)
        found = {strand: [Stretch(top, end, sign(strand, coef))] for strand, coef in at_first}
        for event in self.events:
            if event.enters:
                found.setdefault(event.column, []).append(Stretch(event.lam, end, sign(event.column, event.sign)))
            elif event.column in found:
                found[event.column][-1] = found[event.column][-1]._replace(end=event.lam)
        return {strands.name(strand): own for strand, own in found.items()}

    def _exact(self, resolver: Resolver) -> list[Event]:
        """The search is finer than the path, so at the top it may find a column already in that the path has at 0."""
        fit = self._fit
        events = resolver.exact_events()
        enters_later = {event.column: event.enters for event in reversed(events)}
        top = fit.lambdas.item(0)
        at_top = [
            event._replace(lam=top, above=top)
            for event in grid_events(fit.solution[:2], fit.selectable, fit.signed)
            if event.enters and event.column not in self._first.columns and not enters_later.get(event.column)
        ]
        return [*at_top, *events] if fit.solution.converged[:2].all() else events

    def _of_strands(self, events: list[Event]) -> list[Event]:
        """A bundle is in the model while any of its columns is."""
        strand_of, is_bundle = self._strands.of_column, self._strands.is_bundle
        active: dict[int, set[int]] = defaultdict(set)
        for column in self._first.columns.tolist():
            active[strand_of.item(column)].add(column)
        merged = []
        for _, together in groupby(events, key=lambda event: event.lam):
            was_in: dict[int, tuple[bool, Event]] = {}
            for event in together:
                strand = strand_of.item(event.column)
                if not is_bundle[strand]:
                    merged.append(event)
                    continue
                was_in.setdefault(strand, (bool(active[strand]), event))
                if event.enters:
                    active[strand].add(event.column)
                else:
                    active[strand].discard(event.column)
            for strand, (before, event) in was_in.items():
                if before != bool(active[strand]):
                    merged.append(event._replace(column=strand, enters=not before, sign=NO_SIGN))
        return merged
