"""Runs a stored graph in PyTorch, in its own types."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from optape import _wire
from optape._graphs.graph import UntraceableError, leaves, tensor_leaves, uses
from optape._graphs.scalars import SCALAR_FUNCTIONS
from optape._wire import Json


def _window(memory: torch.Tensor, layout: list[int]) -> torch.Tensor:
    rank = len(layout) // 2
    return memory.as_strided(layout[1 : 1 + rank], layout[1 + rank :], layout[0])


class GraphRun:
    """`find_operator` and `symbol` refuse whatever a tape may not name."""

    def __init__(
        self,
        graph: Json,
        arguments: dict[str, Any],
        find_operator: Callable[[str], Any],
        symbol: Callable[[str, Json], Any],
    ) -> None:
        self._graph, self._symbol = graph, symbol
        self._inputs = {**arguments, **tensor_leaves(arguments)}
        self._values: dict[int, Any] = {}
        names = {node["op"] for node in graph["nodes"] if "op" in node}
        self._functions = {
            name: SCALAR_FUNCTIONS.get(name) or find_operator(name)
            for name in names
            if not name.startswith("optape.")
        }
        self._last_uses: dict[int, int] = {}
        for number, node in enumerate([*graph["nodes"], [graph["outputs"], graph.get("writes")]]):
            self._last_uses.update(dict.fromkeys(uses(node), number))

    def __call__(self) -> tuple[Any, ...]:
        """Returns the outputs, and leaves the writes in the arguments."""
        is_current = "version" in self._graph
        for number, node in enumerate(self._graph["nodes"]):
            if "input" in node:
                value = self._inputs[node["input"]]
                self._values[number] = [value] if is_current else value
            else:
                self._values[number] = (self._evaluate if is_current else self._evaluate_1)(node)
            for used in {*uses(node)}:
                if self._last_uses[used] == number:
                    del self._values[used]
        outputs = self._decode(self._graph["outputs"])
        writes = {name: self._decode(v) for name, v in self._graph.get("writes", {}).items()}
        if writes:
            outputs = [x.clone() if isinstance(x, torch.Tensor) else x for x in outputs]
        for name, value in [(name, value.clone()) for name, value in writes.items()]:
            self._inputs[name].copy_(value)
        self._values.clear()
        return tuple(outputs)

    def _decode(self, value: Json) -> Any:
        def decode_other(kind: str, content: Json) -> Any:
            if kind == "tensor":
                return self._empty([0], content["dtype"])
            if kind != "node":
                return self._symbol(kind, content)
            is_pair = isinstance(content, list)
            return self._values[content[0]][content[1]] if is_pair else self._values[content]

        return _wire.decode(value, decode_other)

    def _empty(self, size: Any, dtype: str) -> torch.Tensor:
        tensors = (x for x in self._inputs.values() if isinstance(x, torch.Tensor) and x.dim())
        device = next((tensor.device for tensor in tensors), None)
        return torch.zeros(size, dtype=self._symbol("dtype", dtype), device=device)

    def _evaluate(self, node: Json) -> list[Any]:
        op, arguments = (
            node["op"],
            {k: self._decode(v) for k, v in node["arguments"].items() if "." not in k},
        )
        if op.startswith("optape."):
            return [self._evaluate_own(op, arguments, node["dtypes"][0])]
        if op in ("aten.view.default", "aten._unsafe_view.default"):
            # A result may be laid out otherwise here than where it was traced.
            return [arguments["self"].reshape(arguments["size"])]
        if "pin_memory" in arguments:
            arguments["pin_memory"] = None
        function: Any = self._functions[op]
        # No node may change another's result.
        for name in node.get("written", ()):
            value = arguments[name]
            is_list = isinstance(value, list)
            arguments[name] = [x.clone() for x in value] if is_list else value.clone()
        if torch.Tag.inplace_view in function.tags:
            arguments["self"] = arguments["self"].clone()
        result = function(**arguments)
        results = [] if result is None else leaves(result)
        changed = leaves([arguments[name] for name in node.get("written", ())])
        return results + [x for x in changed if not any(x is y for y in results)]

    def _evaluate_own(self, op: str, arguments: dict[str, Any], dtype: str) -> Any:
        if op == "optape.empty":
            size = arguments["like"].shape if "like" in arguments else arguments["size"]
            return self._empty(size, dtype)
        if op == "optape.bits":
            return arguments["self"].contiguous().view(arguments["dtype"])
        if op == "optape.window":
            return _window(arguments["self"].clone(), arguments["layout"])
        if op != "optape.overlay":
            raise UntraceableError("only the compiled code can draw its random numbers")
        memory = arguments["parts"][0].new_zeros(arguments["size"])
        for part, layout in zip(arguments["parts"], arguments["layouts"]):
            _window(memory, layout).copy_(part)
        return memory

    def _evaluate_1(self, node: Json) -> Any:
        """Version 1 held Inductor's own graph, which writes in place and computes with sizes."""
        args = self._decode(node["args"])
        kwargs = {name: self._decode(value) for name, value in node["kwargs"].items()}
        if node["op"] in ("aten.view.default", "aten._unsafe_view.default"):
            return args[0].reshape(args[1])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = None
        return self._functions[node["op"]](*args, **kwargs)
