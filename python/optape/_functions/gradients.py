"""Records the gradients that flow back through a function with a `reference=`, as one call.

The function may hold any number of autograd nodes. Hooks on the edges into and out of them gather
what crosses, and the call is recorded when the backward pass ends.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge

from optape._functions import destinations
from optape._graphs.gradients import is_differentiable, upstream_name
from optape._graphs.graph import leaves, tensor_leaves
from optape._hook import backward, calls, sites
from optape._hook.operators import Operator
from optape._hook.unobserved import unobserved


class _Watcher:
    def __init__(self, function: Any, arguments: dict[str, Any], traced: Any) -> None:
        self._function = function
        self._site = sites.locate()
        self._held = backward.HeldInputs({**arguments, **traced.gradient_context})
        self._targets = [x.detach() for x in traced.targets]
        passed = {id(x) for x in tensor_leaves(arguments).values()}
        # The other targets are weights, which the function need not share with its reference.
        self._passed = {i for i, x in enumerate(traced.targets) if id(x) in passed}
        self.outputs: dict[int, backward.Outline] = {}
        self.reached: set[int] = set()
        self.obstacle: str = traced.obstacle
        self._upstream: dict[int, torch.Tensor] = {}
        self._gradients: dict[int, torch.Tensor] = {}
        self._wanted: set[int] = set()
        self._is_running = False

    def on_output(self, places: dict[int, int], incoming: tuple[Any, ...]) -> None:
        if not self._is_running:
            self._is_running = True
            torch.autograd.Variable._execution_engine.queue_callback(self._record)
        with unobserved():
            for number, place in places.items():
                if incoming[place] is not None:
                    self._upstream[number] = incoming[place].clone()

    def on_input(self, edges: list[tuple[int, int, Any]], outgoing: Any, _: Any) -> None:
        with unobserved():
            for place, target, node in edges:
                gradient = outgoing[place]
                if gradient is not None:
                    earlier = self._gradients.get(target)
                    total = gradient.clone() if earlier is None else earlier + gradient
                    self._gradients[target] = total
                if gradient is not None or _will_run(node):
                    self._wanted.add(target)

    def _record(self) -> None:
        upstream, gradients, wanted = self._upstream, self._gradients, self._wanted
        self._upstream, self._gradients, self._wanted, self._is_running = {}, {}, set(), False
        session = destinations.session()
        if session is None or not (session.is_in_scope and session.switch[0]):
            return
        obstacle = self.obstacle or self._held.obstacle()
        operator = Operator(f"{self._function.op}.backward", "opaque" if obstacle else "compute")
        operator.remark, operator.returns_tuple, operator.family = obstacle, True, "custom"
        operator.numerics = self._function.declaration.numerics
        with unobserved():
            given = {
                upstream_name(number): upstream[number] if number in upstream else outline.zeros()
                for number, outline in self.outputs.items()
            }
            # One that the pass did not ask for is None, and is not judged. One that the function
            # never hands on is zero.
            results = tuple(
                gradients.get(i, torch.zeros_like(x))
                if i in wanted or (i not in self.reached and i in self._passed)
                else None
                for i, x in enumerate(self._targets)
            )
        arguments = {**given, **self._held.values}
        operator.names = [*arguments]
        calls.record(
            session, operator, (*arguments.values(),), {}, self._site.text, lambda *_: results
        )


def _will_run(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        return True  # torch.autograd.grad refuses the question for a leaf that it asks for.


def watch_gradients(function: Any, arguments: dict[str, Any], result: Any, traced: Any) -> None:
    """Call it when the function has returned."""
    outputs = leaves(result)
    watcher = _Watcher(function, arguments, traced)
    edges = {tuple(get_gradient_edge(x)[:2]): i for i, x in enumerate(traced.targets)}
    starts: dict[Any, dict[int, int]] = {}
    for number in traced.differentiable:
        output = outputs[number] if number < len(outputs) else None
        if not isinstance(output, torch.Tensor):
            return
        watcher.outputs[number] = backward.Outline.of(output)
        if not is_differentiable(output):
            continue
        if output._backward_hooks:
            watcher.obstacle = "it puts a gradient hook on its output"
        node, place = get_gradient_edge(output)[:2]
        if (node, place) in edges or place in starts.get(node, {}).values():
            return  # It returns an input, or one tensor twice.
        starts.setdefault(node, {})[number] = place
    pending, seen = [*starts], {*starts}
    while pending:
        node = pending.pop()
        crossing = []
        for place, (earlier, slot) in enumerate(node.next_functions):
            if (earlier, slot) in edges:
                crossing.append((place, edges[earlier, slot], earlier))
                watcher.reached.add(edges[earlier, slot])
            elif slot in starts.get(earlier, {}).values():
                watcher.obstacle = "one of its outputs feeds another, so their gradients mix"
            elif earlier is not None and earlier not in seen:
                seen.add(earlier)
                if earlier._sequence_nr() >= traced.last_node:
                    pending.append(earlier)
        if crossing:
            node.register_hook(functools.partial(watcher.on_input, crossing))
    for node, places in starts.items():
        node.register_prehook(functools.partial(watcher.on_output, places))
