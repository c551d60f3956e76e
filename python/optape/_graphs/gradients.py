"""Traces autograd's backward pass, and the stand-ins for tensors that it can be traced on."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import _disable_current_modes

from optape._graphs.graph import Graph
from optape._graphs.memory import Layout
from optape._graphs.tracer import Tracer


def upstream_name(output: int) -> str:
    return f"grad_output_{output}"


@contextlib.contextmanager
def apart_from_program() -> Iterator[None]:
    """Hides tracing from the program's modes, and from hooks that count saved tensors."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_disable_current_modes())
        # torch.func forbids such hooks, so they are only set to cover the program's own.
        if torch._C._autograd._top_saved_tensors_default_hooks(False) is not None:
            stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.detach, lambda x: x))
        yield


def layouts_of(tensors: Sequence[torch.Tensor]) -> tuple[Any, ...]:
    """All that a trace depends on: each one's layout and device, and which share memory."""
    keys = [StorageWeakRef(x.untyped_storage()) for x in tensors]
    first: dict[StorageWeakRef, int] = {}
    groups = [first.setdefault(key, i) for i, key in enumerate(keys)]
    is_shared = {group for i, group in enumerate(groups) if group != i}
    return tuple(
        (Layout.of(x) if group in is_shared else Layout.of(x)._replace(offset=0), x.device, group)
        for x, group in zip(tensors, groups)
    )


@contextlib.contextmanager
def stand_ins(layouts: Sequence[Any]) -> Iterator[list[torch.Tensor]]:
    """Tensors without data, from `layouts_of`. Operators within compute only shapes."""
    with FakeTensorMode(allow_non_fake_inputs=True):
        sizes: dict[int, int] = {}
        for layout, _, group in layouts:
            sizes[group] = max(sizes.get(group, 0), layout.end() * layout.dtype.itemsize)
        memories: dict[int, torch.Tensor] = {}
        tensors = []
        for layout, device, group in layouts:
            if group not in memories:
                count = -(-sizes[group] // layout.dtype.itemsize)
                memories[group] = torch.empty(count, dtype=layout.dtype, device=device)
            memory = memories[group].view(layout.dtype)
            tensors.append(memory.as_strided(layout.shape, layout.strides, layout.offset).detach())
        yield tensors


def is_differentiable(output: Any) -> bool:
    return isinstance(output, torch.Tensor) and output.requires_grad


def trace_gradients(
    tracer: Tracer,
    outputs: dict[int, torch.Tensor],
    targets: dict[str, torch.Tensor],
    extra: Sequence[torch.Tensor] = (),
) -> Graph:
    """The gradient of each target, given one for each output. Call it outside the tracer.

    A gradient that does not exist is zero. `extra` are further outputs of the graph.
    """
    upstream = [torch.zeros_like(output).detach() for output in outputs.values()]
    for number, gradient in zip(outputs, upstream):
        tracer.declare(upstream_name(number), gradient)
    with tracer:
        found = torch.autograd.grad(
            [*outputs.values()], [*targets.values()], upstream, allow_unused=True
        )
        with torch.no_grad():
            gradients = [
                torch.zeros_like(x) if one is None else one
                for one, x in zip(found, targets.values())
            ]
    graph = tracer.graph([*gradients, *extra], [f"the gradient of `{name}`" for name in targets])
    graph.writes = {}
    return graph.pruned()
