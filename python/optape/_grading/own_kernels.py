"""Tells whether a candidate computes anything itself, or only calls PyTorch."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from optape._grading.sizes import Meter


def _content_of(x: torch.Tensor) -> torch.Tensor:
    with torch._C._DisableTorchDispatch():
        return torch.empty(0, dtype=torch.uint8, device=x.device).set_(x.untyped_storage())


class OwnKernelFinder(Meter):
    """A kernel of its own is a custom operator, or changes memory between PyTorch's operators."""

    def __init__(self) -> None:
        super().__init__()
        self.has_own_kernel = False
        self._seen: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def check(self, values: Any) -> None:
        for x in tree_leaves(values):
            if isinstance(x, torch.Tensor) and (
                seen := self._seen.get(x.untyped_storage().data_ptr())
            ):
                with torch._C._DisableTorchDispatch():
                    self.has_own_kernel |= not torch.equal(*seen)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.check(args)
        result = super().__torch_dispatch__(func, types, args, kwargs)
        is_from_numpy = func is torch.ops.aten.lift_fresh.default and result.numel() > 16
        self.has_own_kernel |= func.namespace not in ("aten", "prims") or is_from_numpy
        for x in tree_leaves(result):
            if isinstance(x, torch.Tensor) and x.layout == torch.strided:
                content = _content_of(x)
                with torch._C._DisableTorchDispatch():
                    self._seen[content.data_ptr()] = content, content.clone()
        return result
