"""The package's own warnings and errors."""

import os
import sys
import warnings


class ConvergenceWarning(UserWarning):
    """Some λ did not reach the tolerance, or a relaxed refit has no finite optimum."""


class NoOptimumError(ValueError):
    """The objective has no finite minimum on these rows."""


class DataChangedError(ValueError):
    """The training data that a path refers to are no longer those it was fitted on."""


class TooLargeError(MemoryError, ValueError):
    """The problem needs more working memory than the machine has free."""


def warn_unconverged(message: str) -> None:
    """Warns at the line that called into the package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ConvergenceWarning, stacklevel=level)
