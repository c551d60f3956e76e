"""Records a call whose reference is a graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from optape._graphs.graph import Graph
from optape._hook import mode, operators
from optape._hook.operators import Operator


def operator_for(name: str, graph: Graph) -> Operator:
    operator = Operator(name)
    operator.returns_tuple = True
    operator.written = [*graph.writes]
    families = {operators.family_of(op.split(".")[1]) for op in graph.operators()}
    operator.inner_families = sorted(families - {""})
    operator.family = "graph" if operator.inner_families else ""
    return operator


def unchecked(name: str, why: str) -> Operator:
    return (
        Operator(name, "random") if why == "its output is random" else Operator(name, "opaque", why)
    )


def record(
    operator: Operator,
    arguments: dict[str, Any],
    run: Callable[[], Any],
    results_of: Callable[[Any], Sequence[Any]] = lambda _: (),
) -> Any:
    """Returns `run()`. The tape gets `results_of` that."""
    returned = []

    def run_and_select(*_: object) -> tuple[Any, ...]:
        returned.append(run())
        return tuple(results_of(returned[0]))

    operator.names, operator.returns_tuple = [*arguments], True
    mode.run_and_record(operator, run_and_select, (*arguments.values(),), {})
    return returned[0]
