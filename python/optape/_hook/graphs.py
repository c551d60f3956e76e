"""An FX graph of aten operators as data, in the form that docs/tape-format.md gives."""

from __future__ import annotations

import operator
from dataclasses import dataclass, field
from typing import Any

import torch

from optape import _wire
from optape._hook import operators
from optape._hook.tensors import encode_symbol
from optape._scalars import SCALAR_FUNCTIONS
from optape._wire import Json

_SCALAR_NAMES = {function: name for name, function in SCALAR_FUNCTIONS.items()}


class UndescribableError(Exception):
    """Says what a graph holds that cannot be stored, or run again."""


@dataclass
class Graph:
    """Nodes are in order, and name earlier ones by their numbers."""

    nodes: list[Json] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[Json] = field(default_factory=list)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    written: list[str] = field(default_factory=list)
    foreign: set[str] = field(default_factory=set)  # Operators that are not PyTorch's own.
    is_random: bool = False

    def stored(self) -> bytes:
        return _wire.dump({"nodes": self.nodes, "outputs": self.outputs})


def describe(module: Any) -> Graph:
    graph = Graph()
    numbers: dict[object, int] = {}

    def encode_other(value: Any) -> Json:
        if isinstance(value, torch.fx.Node):
            return {"node": numbers[value]}
        symbol = encode_symbol(value)
        if "object" in symbol:
            raise UndescribableError(f"a {symbol['object']}")
        return symbol

    for node in module.graph.nodes:
        if node.op == "output":
            # What was only allocated may hold anything.
            outputs = [None if _is_allocation(output) else output for output in node.args[0]]
            graph.outputs = _wire.encode(outputs, encode_other)
            continue
        if node.op == "placeholder":
            graph.inputs.append(node.name)
            described: Json = {"input": node.name}
        elif node.op == "get_attr":
            described = {"input": _add_constant(graph, operator.attrgetter(node.target)(module))}
        else:
            described = {
                "op": _add_operator(graph, node),
                "args": _wire.encode(node.args, encode_other),
                "kwargs": {k: _wire.encode(v, encode_other) for k, v in node.kwargs.items()},
                "dtypes": _dtypes_of(node),
            }
        numbers[node] = len(graph.nodes)
        graph.nodes.append(described)
    return graph


def _add_constant(graph: Graph, value: object) -> str:
    if isinstance(value, torch.fx.GraphModule):
        raise UndescribableError("a higher-order operator")
    if not isinstance(value, torch.Tensor):
        raise UndescribableError(f"a {type(value).__name__}")
    name = f"region.constant_{id(value):x}"
    graph.constants[name] = value
    return name


def _is_allocation(node: Any) -> bool:
    target = getattr(node, "target", None)
    return hasattr(target, "_schema") and operators.from_schema(target).role == "allocation"


def _dtypes_of(node: Any) -> list[str | None]:
    value = node.meta.get("val")
    return [
        str(result.dtype).removeprefix("torch.") if isinstance(result, torch.Tensor) else None
        for result in (value if isinstance(value, (list, tuple)) else [value])
    ]


def _add_operator(graph: Graph, node: Any) -> str:
    target = node.target
    if target in _SCALAR_NAMES:
        return _SCALAR_NAMES[target]
    if not isinstance(target, torch._ops.OpOverload):
        raise UndescribableError(getattr(target, "__name__", str(target)))
    known = operators.from_schema(target)
    arguments = known.named(tuple(node.args), dict(node.kwargs))
    role = known.role_for(arguments)
    if role == "collective":
        raise UndescribableError(f"the collective {known.name}")
    graph.is_random |= role in ("random", "random_fill") or "inductor_seed" in known.name
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(target.name(), "CPU"):
        if target.namespace == "aten" and role != "view":
            raise UndescribableError(f"{known.name}, which has no kernel for the CPU")
    elif target.namespace not in ("aten", "prims"):
        graph.foreign.add(known.name)
    for name in known.written:
        written = arguments[name]
        if getattr(written, "op", "") == "placeholder" and written.name not in graph.written:
            graph.written.append(written.name)
    return known.name


def _renumbered(value: Json, numbers: dict[int, int]) -> Json:
    if isinstance(value, list):
        return [_renumbered(item, numbers) for item in value]
    if isinstance(value, dict) and "node" in value:
        return {"node": numbers[value["node"]]}
    return value


def _needed_by(graph: Graph, outputs: list[Json]) -> set[int]:
    needed: set[int] = set()
    pending = list(outputs)
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict) and "node" in value and value["node"] not in needed:
            needed.add(value["node"])
            node = graph.nodes[value["node"]]
            pending += [*node.get("args", []), *node.get("kwargs", {}).values()]
    return needed


def with_outputs_of(earlier: Graph, graph: Graph, positions: list[int]) -> Graph:
    """`graph`, but with these outputs as `earlier` computes them. Equal nodes are shared."""
    merged = Graph(
        inputs=graph.inputs,
        constants=dict(graph.constants),
        written=graph.written,
        foreign=graph.foreign,
        is_random=graph.is_random,
    )
    known: dict[bytes, int] = {}

    def add(source: Graph, wanted: list[int]) -> dict[int, int]:
        numbers: dict[int, int] = {}
        for number in wanted:
            node = dict(source.nodes[number])
            if node.get("input") in source.constants:
                merged.constants[node["input"]] = source.constants[node["input"]]
            elif "input" in node and node["input"] not in graph.inputs:
                raise UndescribableError(f"no input {node['input']}")
            if "op" in node:
                node["args"] = _renumbered(node["args"], numbers)
                node["kwargs"] = {k: _renumbered(v, numbers) for k, v in node["kwargs"].items()}
            numbers[number] = known.setdefault(_wire.dump(node), len(merged.nodes))
            if numbers[number] == len(merged.nodes):
                merged.nodes.append(node)
        return numbers

    # These come first, since the graph may end by writing to its inputs.
    before = add(earlier, sorted(_needed_by(earlier, [earlier.outputs[i] for i in positions])))
    merged.outputs = _renumbered(graph.outputs, add(graph, list(range(len(graph.nodes)))))
    for i in positions:
        merged.outputs[i] = _renumbered(earlier.outputs[i], before)
    return merged
