"""What is known of the objects whose methods are recorded.

Each call carries the arguments of its object's constructor and last plan, so it stays whole when
sampling or eviction drops those calls.
"""

from __future__ import annotations

import contextlib
import itertools
import weakref
from typing import Any

from optape._functions import values

_numbers = itertools.count(1)


class History:
    def __init__(self) -> None:
        self.receiver = next(_numbers)
        self.turn = -1  # How often it has computed since its constructor, if that was seen.
        self.context: dict[str, Any] = {}

    def remember(self, role: str, op: str, positional: int, arguments: dict[str, Any]) -> None:
        if role == "__init__":
            self.turn = 0
        context = {name: v for name, v in self.context.items() if not name.startswith(role + ".")}
        tuples = [path for item in arguments.items() for path in values.tuples_in(*item)]
        context[f"{role}.self"] = [op, positional, tuples]
        for name, value in arguments.items():
            # A server refills the lists of a plan while the last one still runs.
            is_copied = role == "plan" and values.is_tensor(value) and not values.is_workspace(name)
            context[f"{role}.{name}"] = value.detach().clone() if is_copied else value
        self.context = context


_histories: dict[int, History] = {}


def history_of(receiver: object, is_new: bool) -> History:
    key = id(receiver)
    if key not in _histories:
        # Without a weak reference the entry stays until the address is used again.
        with contextlib.suppress(TypeError):
            weakref.finalize(receiver, _histories.pop, key, None)
    if is_new or key not in _histories:
        _histories[key] = History()
    return _histories[key]


def context_role(method: str) -> str:
    return {"__init__": "__init__", "plan": "plan", "begin_forward": "plan"}.get(method, "")
