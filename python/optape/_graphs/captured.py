"""Keeps the trace of a reference's gradients out of the program's own autograd graph."""

from __future__ import annotations

from typing import Any

import torch
from torch.autograd.graph import get_gradient_edge
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only


class Captured(TorchFunctionMode):
    """Swaps tensors that the reference does not get as arguments, but finds in a closure or module.

    Asking autograd for the gradient of such a tensor would run its hooks and free the graph behind
    it. If it is an argument as well, the gradient would be split between it and its copy.
    """

    def __init__(self, copies: dict[int, torch.Tensor], first_node: int) -> None:
        """Autograd numbers the program's nodes below `first_node`."""
        super().__init__()
        self._copies = copies
        self._first_node = first_node
        self._swaps: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(map(self._needs_swap, tree_leaves((args, kwargs)))):
            args, kwargs = tree_map_only(self._needs_swap, self._swap, (args, kwargs))
        return func(*args, **(kwargs or {}))

    def original_of(self, tensor: torch.Tensor) -> torch.Tensor:
        return next((x for x, own in self._swaps.values() if own is tensor), tensor)

    def obstacle(self, outputs: list[torch.Tensor]) -> str:
        """Why the reference's gradients cannot be compared with the kernel's, if they cannot."""
        inputs = [*self._copies.values(), *(own for _, own in self._swaps.values())]
        if any(x._backward_hooks for x in [*inputs, *outputs]):
            return "its reference puts a gradient hook on an input or an output"
        if self._is_bypassed(outputs):
            return "its reference passes a hooked or computed weight to an autograd.Function"
        return ""

    def _is_bypassed(self, outputs: list[torch.Tensor]) -> bool:
        """Whether a gradient still reaches a swapped tensor, as `Function.apply` lets it."""
        edges = {tuple(get_gradient_edge(x)[:2]) for x, _ in self._swaps.values()}
        pending: list[Any] = [tuple(get_gradient_edge(y)[:2]) for y in outputs] if edges else []
        seen: set[Any] = set()
        while pending:
            node, slot = pending.pop()
            if (node, slot) in edges:
                return True
            if node is not None and node not in seen and node._sequence_nr() >= self._first_node:
                seen.add(node)
                pending += node.next_functions
        return False

    def _needs_swap(self, x: Any) -> bool:
        if not (isinstance(x, torch.Tensor) and x.requires_grad):
            return False
        if id(x) in self._copies:
            return True
        if x.grad_fn is None:
            return bool(x._backward_hooks)
        return bool(x.grad_fn._sequence_nr() < self._first_node)

    def _swap(self, x: torch.Tensor) -> torch.Tensor:
        if id(x) in self._copies:
            self._swaps[id(x)] = x, self._copies[id(x)]
        elif id(x) not in self._swaps:
            with _disable_current_modes():
                self._swaps[id(x)] = x, x.detach().requires_grad_()
        return self._swaps[id(x)][1]
