"""A fitted path."""

from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from lambdapath._support import runtime
from lambdapath._support.types import Floats, Ints, Mask
from lambdapath.errors import DataChangedError, NoOptimumError, warn
from lambdapath.families import Cox, Family
from lambdapath.inputs.arguments import number
from lambdapath.inputs.schema import Schema
from lambdapath.problem.problem import Problem
from lambdapath.problem.solution import Solution
from lambdapath.problem.stopping import Stop
from lambdapath.problem.structure import Event, duplicate_columns, exact_events
from lambdapath.problem.training import Source, Tally, Training
from lambdapath.results.model import At, Spot
from lambdapath.results.readable import Readable
from lambdapath.results.summary import path_summary

GAMMAS = (0.0, 0.25, 0.5, 0.75, 1.0)


@dataclass(frozen=True)
class Settings:
    """What is worth knowing of how a path was fitted."""

    l1_ratio: float
    standardize: bool
    scale_y: bool
    intercept: bool
    tol: float
    n_rows: int
    response_sd: float


@dataclass
class Findings:
    """What is worked out from the training data on demand, and kept."""

    tallies: dict[float, Tally] = field(default_factory=dict)  # by γ
    duplicates: list[list[int]] | None = None
    events: list[Event] | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Path(Readable):
    """Solutions for a decreasing grid of λ, each with its certificate."""

    family: Family
    schema: Schema
    settings: Settings
    solution: Solution
    refits: Solution | None
    lambda_max: float
    stop_reason: str
    means: Floats
    deviations: Floats
    selectable: Mask  # the columns that a penalty can set to zero
    signed: Mask  # those of them that must pass through zero to change sign
    found: Findings = field(default_factory=Findings)
    trace: list[Floats] | None = None
    source: Source | None = None

    @classmethod
    def of(cls, training: Training, problem: Problem, solution: Solution, reason: Stop) -> "Path":
        options = problem.options
        settings = Settings(
            options.objective.l1_ratio,
            options.objective.standardize,
            options.objective.divides_ridge,
            options.objective.intercept,
            options.accuracy.tol,
            problem.n_rows,
            problem.response_sd,
        )
        source = Source(training, options, problem.rules, problem.fingerprint()[0])
        refits = problem.refit(solution) if options.objective.relax and len(solution) else None
        rules = problem.rules
        selectable = (rules.factor > 0) & (options.objective.l1_ratio > 0)
        alone = problem.n_outputs == 1 and (rules.groups is None or np.bincount(rules.groups)[rules.groups] == 1)
        return cls(
            options.family, training.schema, settings, solution, refits, problem.solver.lambda_max,
            reason.sentence(options.grid.max_features),
            problem.means, problem.deviations, selectable, selectable & alone,
            trace=problem.trace[: len(solution)] if options.study.trace else None, source=source,
        )  # fmt: skip

    @property
    def lambdas(self) -> Floats:
        return self.solution.lambdas

    @property
    def coefs(self) -> Floats:
        """(L, p), or (L, K, p) with K outputs. Expanded from sparse storage on each use."""
        return self.expand(self.solution)

    @property
    def intercepts(self) -> Floats:
        return self.solution.intercepts[:, 0] if self.n_outputs == 1 else self.solution.intercepts

    @property
    def n_nonzero(self) -> Ints:
        return self.solution.n_nonzero

    @property
    def deviance_explained(self) -> Floats:
        return self.solution.deviance_explained

    @property
    def kkt(self) -> Floats:
        return self.solution.kkt

    @property
    def converged(self) -> Mask:
        return self.solution.converged

    @property
    def n_iter(self) -> Ints:
        return self.solution.n_iter

    @property
    def l1_ratio(self) -> float:
        return self.settings.l1_ratio

    @property
    def n_outputs(self) -> int:
        return self.solution.intercepts.shape[1]

    def __repr__(self) -> str:
        return path_summary(self)

    def __getstate__(self) -> dict[str, Any]:
        self.remember()
        return {item.name: getattr(self, item.name) for item in fields(self)} | {"source": None}

    def without_data(self) -> "Path":
        return replace(self, source=None)

    def expand(self, solution: Solution) -> Floats:
        coefs = np.zeros((len(solution), self.n_outputs, self.schema.width))
        coefs[:, :, solution.columns] = solution.coefs
        return coefs[:, 0] if self.n_outputs == 1 else coefs

    def blend(self, gamma: float) -> Solution:
        return self.solution if self.refits is None else self.solution.blended(self.refits, gamma)

    def tally(self, spot: Spot) -> Tally:
        if spot.index is not None and spot.gamma in self.found.tallies:
            return {**self.found.tallies[spot.gamma], "fitted": self.found.tallies[spot.gamma]["fitted"][spot.index]}
        source = self.require_source(f"gamma={spot.gamma:g} is not one of {GAMMAS}")
        with runtime.running(source.options.machine.n_threads):
            source.open()
            tally = source.training.tally(spot.point, self.means)
        return {**tally, "fitted": tally["fitted"][0]}

    def keep_tallies(self) -> None:
        if self.source and (isinstance(self.family, Cox) or (self.family.log_link and self.schema.factors())):
            for gamma in set(GAMMAS if self.refits else [1.0]) - self.found.tallies.keys():
                self.found.tallies[gamma] = self.source.training.tally(self.blend(gamma), self.means)

    def remember(self) -> None:
        """Works out what survival curves, relativities and explanations will need once the training rows are gone."""
        with runtime.running(self.source.options.machine.n_threads if self.source else 1):
            self.keep_tallies()
        self.duplicates()

    def duplicates(self) -> list[list[int]]:
        if self.found.duplicates is None and self.source and self.l1_ratio == 1:
            # A path whose data have since changed can still be explained and saved, without this remark.
            with runtime.running(self.source.options.machine.n_threads), suppress(DataChangedError):
                self.found.duplicates = duplicate_columns(self.source.open(), self.solution)
        return self.found.duplicates or []

    def exact_events(self) -> list[Event]:
        if self.found.events is None:
            source = self.require_source("events are located by solving between grid points")
            with runtime.running(source.options.machine.n_threads, source.options.machine.progress):
                self.found.events = exact_events(source.open(), self.solution)
        return self.found.events

    def require_source(self, why: str) -> Source:
        if self.source is None:
            raise ValueError(f"This needs the training data, which a saved or pickled model leaves out: {why}.")
        return self.source

    @property
    def _path(self) -> "Path":
        return self

    def _spot(self, at: At, gamma: float | None) -> Spot:
        if at is None or isinstance(at, str):
            raise ValueError(f"at must be a value of λ, not {at!r}. 'min' and '1se' come from cv_path.")
        lam = number(at.item() if isinstance(at, np.ndarray) and not at.ndim else at, "at", 0, np.inf, closed=True)
        gamma = 1.0 if gamma is None else number(gamma, "gamma", 0, 1, closed=True)
        if gamma < 1 and self.refits is None:
            raise ValueError("gamma blends a relaxed fit, so fit with relax=True.")
        lam = min(lam, max(self.lambda_max, self.lambdas[0]), 1e300)  # the fit is the same at every λ above lambda_max
        index: int | None = int(np.abs(self.lambdas - lam).argmin())
        if abs(self.lambdas[index] - lam) <= 1e-12 * lam:
            point = self.blend(gamma)[index]  # type: ignore[index]
            plain_converged = bool(self.converged[index])
        else:
            index, (point, plain_converged) = None, self._solve(lam, gamma)
        if plain_converged and not point.converged[0]:
            raise NoOptimumError(
                f"The unpenalized refit at λ={lam:.4g} has no finite optimum. Use a larger λ, or gamma=1."
            )
        return Spot(point, gamma, index)

    def _solve(self, lam: float, gamma: float) -> tuple[Solution, bool]:
        nearest = sorted(self.lambdas[np.argsort(np.abs(self.lambdas - lam))[:2]].tolist())
        source = self.require_source(
            f"λ={lam!r} is not on the grid. The nearest are {' and '.join(map(repr, nearest))}"
        )
        above = max(int(np.count_nonzero(self.lambdas > lam)) - 1, 0)
        # Far below the grid, a few steps on the way are cheaper than one leap.
        steps = self.lambdas[above] * 0.5 ** np.arange(1, 14)
        with runtime.running(source.options.machine.n_threads):
            problem = source.open()
            solved = problem.solve(np.append(steps[steps > 1.5 * lam], lam), self.solution[above])[0]
            point = solved[len(solved) - 1]
            if message := unconverged_message(point, problem.solver.max_rounds, self.settings.tol):
                warn(message)
            return point if gamma == 1 else point.blended(problem.refit(point), gamma), bool(point.converged[0])


def unconverged_message(solution: Solution, max_iter: int, tol: float, where: str = "") -> str | None:
    missed = np.flatnonzero(~solution.converged)
    if not len(missed):
        return None
    k = missed[0]
    if solution.kkt[k] <= tol:
        cause = "the loss has no finite optimum without a penalty, as when classes can be separated. Use a λ above 0"
    elif solution.n_iter[k] >= max_iter:
        cause = (
            f"kkt was {solution.kkt[k]:.2g} against tol={tol:g} after max_iter={max_iter} iterations. Raise "
            "max_iter or tol"
        )
    else:
        cause = (
            f"kkt stopped falling at {solution.kkt[k]:.2g}, above tol={tol:g}, at the limit of rounding. Raise tol or λ"
        )
    return (
        f"{len(missed)} of {len(solution)} λ did not converge{where}. At λ={solution.lambdas[k]:.4g}, {cause}. "
        "Such points have converged=False, and cross-validation never selects them."
    )
