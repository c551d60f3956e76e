"""The forward or the backward pass of a subject, as a function of a call's arguments.

docs/tape-format.md lists the arguments, whose names have a dot, that say which it is.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from optape._graphs.graph import leaves, tensor_leaves
from optape._testing.subject import Subject
from optape._worker.core_ops import bind_core_op

WEIGHT_PREFIX = "weights."


class _Attached(torch.autograd.Function):
    """Gives a tensor a gradient without making it a leaf, to which a kernel could not write."""

    @staticmethod
    def forward(context: Any, anchor: torch.Tensor, held: list[torch.Tensor]) -> torch.Tensor:
        return held[0].detach()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return gradient, None


class Pass:
    def __init__(self, subject: Subject, is_kernel: bool) -> None:
        self._subject, self._is_kernel = subject, is_kernel
        self.missing: list[str] = []  # The inputs that got no gradient.

    def __call__(self, arguments: dict[str, Any]) -> Any:
        named, wanted = tensor_leaves(arguments), arguments.get("test.requires_grad", [])
        anchors = {name: named[name].detach().requires_grad_() for name in wanted}
        with torch.set_grad_enabled(bool(wanted)):
            attached = {id(named[n]): _Attached.apply(x, [named[n]]) for n, x in anchors.items()}  # type: ignore[no-untyped-call]
            result = self._forward(
                tree_map_only(torch.Tensor, lambda x: attached.get(id(x), x), arguments)
            )
        if "test.upstream" not in arguments:
            return result
        outputs = [y for y in leaves(result) if torch.is_tensor(y) and y.is_floating_point()]
        pairs = [
            (y, seed) for y, seed in zip(outputs, arguments["test.upstream"]) if y.requires_grad
        ]
        found: Any = [None] * len(anchors)
        if pairs:
            ends, seeds = zip(*pairs)
            found = torch.autograd.grad(ends, [*anchors.values()], seeds, allow_unused=True)
        self.missing = [name for name, gradient in zip(anchors, found) if gradient is None]
        return tuple(
            torch.zeros_like(x) if gradient is None else gradient.to_dense()
            for gradient, x in zip(found, anchors.values())
        )

    def _forward(self, arguments: dict[str, Any]) -> Any:
        subject = self._subject
        passed = {name: value for name, value in arguments.items() if "." not in name}
        if not self._is_kernel and isinstance(subject.reference, str):
            dtype = next(iter(tensor_leaves(passed).values())).dtype
            return bind_core_op(subject.reference, {**passed, **subject.attributes}, dtype)()
        weights = {
            name.removeprefix(WEIGHT_PREFIX): value
            for name, value in arguments.items()
            if name.startswith(WEIGHT_PREFIX)
        }
        return subject.with_weights(self._is_kernel, weights)(*passed.values())
