"""What is known of the objects whose methods are recorded.

Each call carries the arguments of its object's constructor and last plan, so it stays whole when
sampling or eviction drops those calls.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import weakref
from typing import Any

from optape._functions import paged_wrappers, values
from optape._wire import UNNEEDED

_LARGEST_COPY = 1 << 20
_numbers = itertools.count(1)


def _version(tensor: Any) -> int:
    return 0 if values.is_array(tensor) or tensor.is_inference() else int(tensor._version)


def _snapshot(value: Any, role: str, is_workspace: bool, depth: int = 0) -> Any:
    """The value as it is now, holding on to nothing large of the program's."""
    if isinstance(value, (list, tuple, dict)) and depth < 4:
        keep = functools.partial(_snapshot, role=role, is_workspace=is_workspace, depth=depth + 1)
        if isinstance(value, dict):
            return {key: keep(item) for key, item in value.items()}
        return [keep(item) for item in value]
    description = values.Describer(with_data=False).encode(value)
    if is_workspace or not (values.is_tensor(value) or values.is_array(value)):
        return values.Recollection(description)
    if description["tensor"]["absent"] != UNNEEDED:
        return values.Recollection(description)
    if role == "plan" or value.nbytes <= _LARGEST_COPY:
        return value.copy() if values.is_array(value) else value.detach().clone()
    description["tensor"]["absent"] = "it has changed or gone since the constructor was given it"
    reference, version = weakref.ref(value), _version(value)

    def recall() -> Any:
        tensor = reference()
        return tensor if tensor is not None and _version(tensor) == version else None

    return values.Recollection(description, recall)


class History:
    def __init__(self) -> None:
        self.receiver = next(_numbers)
        self.turn = -1  # How often it has computed since its constructor, if that was seen.
        self.context: dict[str, Any] = {}
        self._planned: paged_wrappers.PlannedState | None = None

    def present_context(self, receiver: object) -> dict[str, Any]:
        """The context, with what has changed on the object since its plan."""
        return {**self.context, **(self._planned.changes(receiver) if self._planned else {})}

    def remember(
        self, receiver: object, role: str, op: str, positional: int, arguments: dict[str, Any]
    ) -> None:
        if role == "plan" and paged_wrappers.is_method(op):
            self._planned = paged_wrappers.PlannedState(receiver, op)
        if role == "__init__":
            self.turn = 0
        context = {name: v for name, v in self.context.items() if not name.startswith(role + ".")}
        tuples = [path for item in arguments.items() for path in values.tuples_in(*item)]
        context[f"{role}.self"] = [op, positional, tuples]
        for name, value in arguments.items():
            context[f"{role}.{name}"] = _snapshot(value, role, values.is_workspace(name))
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
