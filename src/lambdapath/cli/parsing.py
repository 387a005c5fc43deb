"""The building blocks of the flags: groups of flags that commands share, and parsers for what is typed after a flag.

A command takes a whole group as one argument, and `with_groups` shows Typer the group's members instead.
"""

import dataclasses
import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Annotated, Any, get_args, get_origin

import typer
from typer.core import TyperCommand

from lambdapath.errors import Argument, InputError
from lambdapath.inputs.diagnostics import as_float


@dataclasses.dataclass(frozen=True)
class FlagGroup:
    """Some flags, and a function that gathers their values. A dataclass with `Annotated` fields also acts as one."""

    parameters: list[inspect.Parameter]
    gather: Callable[..., Any]


class Command(TyperCommand):
    """A command whose help shows nothing beside a flag that takes no value, where Typer would show `<bool>`."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


def option(help: str, panel: str, metavar: str | None = None, **settings: Any) -> Any:
    return typer.Option(help=help, rich_help_panel=panel, metavar=metavar, **settings)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that its signature has each group's flags in place of the group."""
    groups: dict[str, FlagGroup] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if group := _group_of(parameter.annotation):
            groups[name] = group
            parameters += group.parameters
        else:
            parameters.append(parameter)

    @wraps(command)
    def run(**given: Any) -> None:
        gathered = {
            name: group.gather(**{member.name: given.pop(member.name) for member in group.parameters})
            for name, group in groups.items()
        }
        command(**given, **gathered)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    run.__signature__ = signature  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _group_of(annotation: Any) -> FlagGroup | None:
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        members = inspect.signature(annotation).parameters.values()
        return FlagGroup([member for member in members if get_origin(member.annotation) is Annotated], annotation)
    return next((marker for marker in get_args(annotation) if isinstance(marker, FlagGroup)), None)


def split_names(typed: list[str] | None, columns: Collection[str] = ()) -> list[str]:
    """Split a flag's values at commas, unless a column has that exact name. The flag may be repeated."""
    found = []
    for value in typed or ():
        found += [value] if value.strip() in columns else value.split(",")
    return [name.strip() for name in found]


def possible_names(typed: list[str] | None) -> list[str]:
    """Return every name that the values could mean before the columns are known, both whole and split at commas."""
    return [*(value.strip() for value in typed or ()), *split_names(typed)]


def splits_at(text: str, mark: str) -> list[tuple[str, str]]:
    """Return every way to split the text in two at this mark, since a column's name may hold it too."""
    return [(text[:k].strip(), text[k + 1 :].strip()) for k, character in enumerate(text) if character == mark]


def parse_number(typed: str, option: str) -> float:
    value = as_float(typed)
    if value is None:
        raise InputError(Argument(option), f" takes numbers, not {typed!r}.")
    return value


def parse_numbers(typed: list[str], option: str) -> list[float]:
    return [parse_number(text, option) for text in split_names(typed)]


def integer_or_name(typed: str) -> int | str:
    value = as_float(typed)
    return int(value) if value is not None and value.is_integer() else typed.strip()


def parse_by_column(typed: list[str], option: str) -> Any:
    """Return COLUMN=VALUE pairs as a dict, or return a single value that applies to all columns."""
    if len(typed) == 1 and "=" not in typed[0]:
        return typed[0]
    items = []
    for value in typed:
        parts = value.split(",")
        items += parts if all("=" in part for part in parts) else [value]
    pairs = {}
    for item in items:
        name, equals, value = item.rpartition("=")
        if not equals:
            raise InputError(Argument(option), f" takes COLUMN=VALUE, not {item!r}.")
        pairs[name.strip()] = value
    return pairs
