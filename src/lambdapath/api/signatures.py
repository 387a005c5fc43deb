"""Spreading groups of options into a function's signature and docstring."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, TypeVar

from lambdapath.families import Family
from lambdapath.inputs.options import options_of

Function = TypeVar("Function", bound=Callable[..., Any])


def keywords(*groups: type, without: Collection[str] = ()) -> dict[str, Any]:
    """Each option's default, as a user would write it."""
    defaults = {name: item.default for name, item in options_of(*groups).items() if name not in without}
    return {name: value.name if isinstance(value, Family) else value for name, value in defaults.items()}


def takes(*groups: type, without: Collection[str] = ()) -> Callable[[Function], Function]:
    """For a function of `**options`, so that `help`, notebooks and `inspect` show them one by one."""

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD]
        defaults = keywords(*groups, without=without)
        spread = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=defaults[name]) for name in defaults]
        function.__signature__ = signature.replace(parameters=own + spread)  # type: ignore[attr-defined]
        lines = [f"    {name}: {options_of(*groups)[name].metadata['help']}" for name in defaults]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", *lines])
        return function

    return decorate
