"""Records a `_foreach_` operator or a fused optimiser step as one call for each of its tensors.

The kernel still runs once, on all of them. Recording and judging then need room for one only.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import Any

from optape._hook import calls
from optape._hook.operators import Operator
from optape._hook.session import Session
from optape._hook.tensors import named_tensors, why_unreadable
from optape._hook.unobserved import unobserved


def _are_apart(operator: Operator, arguments: dict[str, Any], count: int) -> bool:
    """Whether no place of the lists writes what another uses."""
    lists = {name: x for name, x in arguments.items() if isinstance(x, (list, tuple)) and x}
    if any(len(x) != count for x in lists.values()) or any(map(why_unreadable, arguments["self"])):
        return False
    places = [dict(named_tensors({name: x[i] for name, x in lists.items()})) for i in range(count)]
    users = Counter(at for place in places for at in {x.data_ptr() for x in place.values()})
    written = (x for place in places for name, x in place.items() if name in operator.written)
    return all(users[x.data_ptr()] == 1 or not x.numel() for x in written)


def _part(name: str, value: Any, place: int) -> Any:
    # `_foreach_addcmul` also takes its factors as one tensor.
    is_list = isinstance(value, (list, tuple)) or name == "scalars"
    return value[place : place + 1] if is_list else value


def record(
    session: Session,
    operator: Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    site: bytes,
    run: Callable[..., Any],
) -> Any:
    count = len(args[0])
    with unobserved():
        is_split = count > 1 and _are_apart(operator, operator.named(args, kwargs), count)
        parts = [
            (
                tuple(_part(name, value, place) for name, value in zip(operator.names, args)),
                {name: _part(name, value, place) for name, value in kwargs.items()},
            )
            for place in range(count if is_split else 0)
        ]
    if not is_split:
        return calls.record(session, operator, args, kwargs, site, run)
    opened = [calls.OpenCall(session, operator, *part, site) for part in parts]
    result, duration = calls.run_timed(opened, run, args, kwargs)
    for place, call in enumerate(opened):
        call.end(result and [result[place]], duration)
    return result
