"""Letting several folds share each pass over the rows."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from lambdapath._support import runtime

Result = TypeVar("Result")


class SharedPasses:
    """Each fold runs the ordinary solver on a thread of its own. A pass starts once every one of them wants it."""

    def __init__(self, answer: Callable[[list[Any]], list[Any]]) -> None:
        self._answer = answer
        self._changed = threading.Condition()
        self._members = 0
        self._asked: dict[int, Any] = {}
        self._answers: dict[int, Any] = {}

    def each(self, function: Callable[[int], Result], folds: Sequence[int]) -> list[Result]:
        def as_member(fold: int) -> Result:
            try:
                return function(fold)
            finally:
                with self._changed:
                    self._members -= 1
                    self._changed.notify_all()

        self._members = len(folds)
        with ThreadPoolExecutor(len(folds)) as pool:
            try:
                return runtime.spread(as_member, folds, pool)
            except BaseException:
                runtime.current().cancelled.set()  # or leaving the pool would wait for the other folds
                raise

    def ask(self, request: Any) -> Any:
        me = threading.get_ident()
        with self._changed:
            self._asked[me] = request
            while me not in self._answers:
                runtime.checkpoint()
                if len(self._asked) < self._members:
                    self._changed.wait(0.1)
                    continue
                asked, self._asked = self._asked, {}
                try:
                    self._answers |= dict(zip(asked, self._answer(list(asked.values())), strict=True))
                except Exception as error:
                    self._answers |= dict.fromkeys(asked, error)
                self._changed.notify_all()
            answer = self._answers.pop(me)
        if isinstance(answer, Exception):
            raise answer
        return answer
