"""Errors, warnings and notes, formatted for the command line.

An error's arguments become flags, its rows are counted from 1, and its remedy becomes text that can be pasted into the
command. Everything is printed as plain text, so that nothing in a user's data is interpreted as markup.
"""

import errno
import os
import re
import shlex
import subprocess
import sys
from typing import Any, TextIO

from lambdapath.errors import Argument, InputErrorGroup, Row, Use
from lambdapath.families import Family
from lambdapath.presentation.formatting import printable

# These arguments have flags of another name.
FLAG_NAMES = {"y": "--target", "terms": "--steps or --smooth", "interactions": "--interact"}
REPEATED_FLAGS = {"na", "not_na"}  # These are repeated for each value, because a value may contain a comma.
ON_WINDOWS = sys.platform == "win32"
BARE_ON_WINDOWS = re.compile(r"[\w.:/+-]+")


def show(text: str) -> None:
    """Print a command's result. The command goes on to write its files even if the reader, such as `head`, has gone."""
    _print(text, sys.stdout)


def note(text: str) -> None:
    _print(printable(text), sys.stderr)


def _print(text: str, stream: TextIO) -> None:
    try:
        print(text, file=stream, flush=True)
    except OSError as error:
        if not (isinstance(error, BrokenPipeError) or (ON_WINDOWS and error.errno == errno.EINVAL)):
            raise
        discard(stream)


def discard(stream: TextIO) -> None:
    """Send the rest of a stream nowhere. Python would otherwise try it again on exit, and print a traceback."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_problem(kind: str, problem: BaseException | str) -> None:
    for line in f"{kind}: {format_problem(problem)}".split("\n"):
        note(line)


def format_problem(problem: BaseException | str) -> str:
    if isinstance(problem, InputErrorGroup):
        return _format_group(problem)
    if isinstance(problem, OSError) and problem.filename is not None:
        return f"{problem.filename}: {problem.strerror}."
    if isinstance(problem, BaseException) and any(isinstance(part, Row | Argument | Use) for part in problem.args):
        return _format_parts(problem.args)
    return str(problem) or type(problem).__name__


def _format_group(group: InputErrorGroup) -> str:
    sentences = [_format_parts(error.args) for error in group.errors]
    if len(sentences) == 1:
        lines = sentences
        which = "it"
    else:
        lines = [f"The data have {len(sentences)} problems.", *(f"- {sentence}" for sentence in sentences)]
        which = "them all" if all(error.remedy for error in group.errors) else "those that an option can fix"
    if group.remedy:
        lines += [f"To fix {which}, add:", f"  {format_flags(group.remedy)}"]
    return "\n".join(lines)


def _format_parts(parts: tuple[Any, ...]) -> str:
    """Join a message's parts. A final full stop after flags is dropped, because it would be pasted with them."""
    if len(parts) > 1 and isinstance(parts[-2], Use) and parts[-1] == ".":
        parts = parts[:-1]
    return "".join(map(_format_part, parts))


def _format_part(part: Any) -> str:
    if isinstance(part, Row):
        return f"data row {part.index + 1}"
    if isinstance(part, Argument):
        return str(Argument(_flag(part.name), part.columns))
    if isinstance(part, Use):
        return format_flags(part.options)
    return str(part)


def _flag(name: str) -> str:
    return FLAG_NAMES.get(name, "--" + name.replace("_", "-"))


def format_flags(options: dict[str, Any]) -> str:
    """Format options as flags that can be pasted into a command."""
    return " ".join(_quoted(word) for name, value in options.items() for word in _flag_words(name, value))


def _flag_words(name: str, value: Any) -> list[str]:
    flag = _flag(name)
    if isinstance(value, bool):
        return [flag if value else _flag(f"no_{name}")]
    if isinstance(value, Family):
        words = [flag, value.name]
        for parameter in value._parameter_names():
            if (given := getattr(value, parameter)) != getattr(type(value), parameter, None):  # It is not the default.
                words += _flag_words(parameter, given)
        return words
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    items = list(dict.fromkeys(map(str, value))) if isinstance(value, list | tuple) else [str(value)]
    if name not in REPEATED_FLAGS and not any("," in item for item in items):
        items = [",".join(items)]
    return [word for item in items for word in (flag, item)]


def _quoted(word: str) -> str:
    """Quote a word for the shell. One with control characters, such as a two-line header, uses bash's $'...' form."""
    if ON_WINDOWS:
        return _quoted_for_windows(word)
    if printable(word) == word:
        return shlex.quote(word)
    escaped = word.replace("\\", "\\\\").replace("'", "\\'")
    return f"$'{printable(escaped)}'"


def _quoted_for_windows(word: str) -> str:
    """Use double quotes, which both cmd and PowerShell accept. A space matches a line break in a column's name."""
    word = printable(" ".join(word.split())) if word.strip() and not word.isprintable() else word
    if BARE_ON_WINDOWS.fullmatch(word):
        return word
    # The standard library quotes only a word that has a space, so one is added and then removed.
    return '"' + subprocess.list2cmdline([" " + word])[2:]
