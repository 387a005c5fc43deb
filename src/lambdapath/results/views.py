"""A result as the plain values that `reading` works from."""

from itertools import islice
from typing import TYPE_CHECKING, Any

from lambdapath.families import Binomial, Cox, Multinomial
from lambdapath.present.values import PathView
from lambdapath.present.words import model_name
from lambdapath.problem.solution import Solution

if TYPE_CHECKING:
    from lambdapath.results.path import Path


def output_labels(path: "Path") -> list[Any]:
    """The classes, or the responses' names or numbers."""
    if path.n_outputs > 1 and path.classes is not None:
        return path.classes.tolist()
    names = path.schema.roles["y"]
    return list(names) if names and len(names) == path.n_outputs else list(range(path.n_outputs))


def view_of(path: "Path", solution: Solution) -> PathView:
    kind = "response" if path.classes is None else "class"
    return PathView(
        title=f"{model_name(path.l1_ratio)} path, {path.family.name} family",
        lambdas=solution.lambdas,
        names=[path.schema.name(j) for j in solution.columns],
        coefs=solution.coefs,
        deviations=path.deviations[solution.columns],
        intercepts=solution.intercepts,
        outputs=[f"{kind} {label}" for label in output_labels(path)] if path.n_outputs > 1 else [""],
        n_columns=path.schema.width,
        deviance_explained=solution.deviance_explained,
        kkt=solution.kkt,
        converged=solution.converged,
        effect=_effect(path),
    )


def zero_names(path: "Path", point: Solution, most: int) -> list[str]:
    nonzero = set(point.columns.tolist())
    return [path.schema.name(j) for j in islice((j for j in range(path.schema.width) if j not in nonzero), most)]


def _effect(path: "Path") -> str:
    family, names = path.family, path.schema.roles["y"]
    response = names[0] if names and len(names) == 1 else "y"
    if isinstance(family, Binomial) and path.classes is not None:
        return f"the {'log odds' if family.link == 'logit' else family.link} of {response} being {path.classes[1]}"
    if isinstance(family, Cox | Multinomial):
        return (
            "the log hazard"
            if isinstance(family, Cox)
            else "the class's log odds, up to a shift common to all classes,"
        )
    return (
        response
        if family.least_squares
        else f"the log of the mean of {response}"
        if family.log_link
        else "the linear predictor"
    )
