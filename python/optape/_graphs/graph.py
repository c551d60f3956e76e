"""A graph of ATen operators as data, in the form that docs/tape-format.md gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from optape import _wire
from optape._wire import Json

CONSTANT_PREFIX = "region.constant_"


class UntraceableError(NotImplementedError):
    """Says what the code does that a graph cannot hold."""


def named_leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Names them as a tape does: a dict is a list of [key, value] pairs."""
    if isinstance(value, (list, tuple, dict)):
        for i, item in enumerate(value.items() if isinstance(value, dict) else value):
            yield from named_leaves(f"{name}[{i}]", item)
    else:
        yield name, value


def leaves(value: Any) -> list[Any]:
    return [leaf for _, leaf in named_leaves("", value)]


def tensor_leaves(arguments: dict[str, Any]) -> dict[str, torch.Tensor]:
    found = (leaf for item in arguments.items() for leaf in named_leaves(*item))
    return {name: leaf for name, leaf in found if isinstance(leaf, torch.Tensor)}


def uses(value: Json) -> Iterator[int]:
    """The numbers of the nodes that a value names."""
    if isinstance(value, dict) and isinstance(value.get("node"), list):
        yield value["node"][0]
    elif isinstance(value, (list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from uses(item)


def _renumbered(value: Json, numbers: dict[int, int]) -> Json:
    if isinstance(value, list):
        return [_renumbered(item, numbers) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("node"), list):
        return {"node": [numbers[value["node"][0]], value["node"][1]]}
    return {key: _renumbered(item, numbers) for key, item in value.items()}


@dataclass
class Graph:
    nodes: list[Json]
    outputs: list[Json]
    writes: dict[str, Json] = field(default_factory=dict)
    constants: dict[str, torch.Tensor] = field(default_factory=dict)
    labels: Sequence[str] = ()
    free_sizes: Sequence[int] = ()

    def pruned(self) -> Graph:
        """Without the nodes that no output or write needs."""
        needed = {*uses([self.outputs, self.writes])}
        for number in range(len(self.nodes) - 1, -1, -1):
            if number in needed:
                needed.update(uses(self.nodes[number].get("arguments")))
        numbers = {old: new for new, old in enumerate(sorted(needed))}
        nodes = [_renumbered(self.nodes[old], numbers) for old in numbers]
        inputs = {node.get("input") for node in nodes}
        constants = {name: value for name, value in self.constants.items() if name in inputs}
        outputs, writes = _renumbered([self.outputs, self.writes], numbers)
        return Graph(nodes, outputs, writes, constants, self.labels)

    def operators(self) -> set[str]:
        return {node["op"] for node in self.nodes if "op" in node}

    def custom_operators(self) -> set[str]:
        return {op for op in self.operators() if not op.startswith(("aten.", "prims.", "optape."))}

    def as_json(self) -> Json:
        return {
            "version": 2,
            "nodes": self.nodes,
            "outputs": self.outputs,
            "writes": self.writes,
            "labels": self.labels,
            "free_sizes": self.free_sizes,
        }

    def context(self, kind: str) -> dict[str, Any]:
        """The arguments that carry it on a tape, as src/core/stored_call.cc reads them."""
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            text = torch.frombuffer(bytearray(_wire.dump(self.as_json())), dtype=torch.uint8)
        return {"region.kind": kind, "region.graph": text, **self.constants}
