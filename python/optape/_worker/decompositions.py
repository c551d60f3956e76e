"""PyTorch's own account of an operator in terms of simpler ones, as a graph."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import Callable
from typing import Any

import torch

from optape._graphs.graph import UntraceableError, leaves, tensor_leaves
from optape._graphs.tracer import Tracer
from optape._hook import operators

_RESAMPLING_BACKWARD = re.compile(r"(_?upsample_\w+)_backward")


def _functional_form(operator: Any, arguments: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """The overload that returns what an in-place or out= one writes."""
    known = operators.from_schema(operator)
    if not operator._schema.is_mutable:
        return operator, arguments
    given = {n: v for n, v in arguments.items() if n == "self" or n not in known.unneeded}
    packet = getattr(torch.ops.aten, known.base_name.removesuffix("_"))
    types = [str(a.type) for a in operator._schema.arguments if a.name in given]
    for name in packet.overloads():
        schema = getattr(packet, name)._schema
        if [(a.name, str(a.type)) for a in schema.arguments] == [*zip(given, types)]:
            return getattr(packet, name), given
    raise UntraceableError("it has no functional form")


def _decomposition_of(operator: Any) -> Callable[..., Any] | None:
    table = importlib.import_module("torch._decomp").decomposition_table
    name = operator.overloadpacket.__name__
    if match := _RESAMPLING_BACKWARD.fullmatch(name):
        forward = table.get(getattr(torch.ops.aten, match[1]).default)
        return None if forward is None else _backward_through(forward)
    if operator in table:
        decomposition: Callable[..., Any] = table[operator]
        return decomposition
    is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
        operator.name(), "CompositeImplicitAutograd"
    )
    return operator.decompose if is_composite else None


def _backward_through(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Resampling is linear, so its backward is the same at any input."""

    def backward(gradient: torch.Tensor, output_size: Any, input_size: Any, *rest: Any) -> Any:
        with torch.enable_grad():
            source = gradient.new_zeros(input_size).requires_grad_()
            return torch.autograd.grad(forward(source, output_size, *rest), source, gradient)[0]

    return backward


def decompose(operator: Any, arguments: dict[str, Any]) -> str:
    """The graph's JSON, or nothing. The tensors among the arguments are on the meta device."""
    try:
        operator, arguments = _functional_form(operator, arguments)
        decomposition = _decomposition_of(operator)
        if decomposition is None:
            return ""
        tracer = Tracer()
        for name, tensor in tensor_leaves(arguments).items():
            tracer.declare(name, tensor)
        schema = operator._schema.arguments
        args = [arguments[one.name] for one in schema if not one.kwarg_only]
        kwargs = {one.name: arguments[one.name] for one in schema if one.kwarg_only}
        with tracer:
            result = decomposition(*args, **kwargs)
        graph = tracer.graph(leaves(result))
    except Exception:
        return ""
    own = str(operator.overloadpacket)
    is_circular = any(op.rpartition(".")[0].removesuffix("_") == own for op in graph.operators())
    return "" if is_circular or graph.constants or graph.writes else json.dumps(graph.as_json())
