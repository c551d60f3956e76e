"""Lets a recorder stand between autograd and the backward of one autograd.Function's call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_map_only

from optape._graphs.graph import tensor_leaves
from optape._hook import mode, state
from optape._hook.unobserved import unobserved

# It takes a function that runs the backward, and the gradients of the Function's outputs.
Recorder = Callable[[Callable[[], Any], Sequence[Any]], Any]
_ATTRIBUTE = "_optape_recorder"


class Outline(NamedTuple):
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    @staticmethod
    def of(tensor: torch.Tensor) -> Outline:
        return Outline(tensor.shape, tensor.dtype, tensor.device)

    def zeros(self) -> torch.Tensor:
        with unobserved():
            return torch.zeros(self.shape, dtype=self.dtype, device=self.device)


class HeldInputs:
    """Keeps a forward call's inputs for its backward, and notices if one is changed meanwhile."""

    def __init__(self, values: dict[str, Any], copied: Sequence[str] = ()) -> None:
        # A detached tensor shares the version count, and does not keep autograd's graph alive.
        with torch._C.DisableTorchFunction(), mode.left_off():
            self.values = tree_map_only(torch.Tensor, torch.Tensor.detach, values)
        with unobserved():
            self.values.update((name, self.values[name].clone()) for name in copied)
        self._versions = self._read_versions()

    def _read_versions(self) -> dict[str, int]:
        tensors = tensor_leaves(self.values).items()
        return {name: x._version for name, x in tensors if not x.is_inference()}

    def obstacle(self) -> str:
        for name, version in self._read_versions().items():
            if version != self._versions[name]:
                return f"`{name}` was changed in place between the forward and the backward pass"
        return ""


def watch(node: Any, recorder: Recorder) -> None:
    vars(node)[_ATTRIBUTE] = recorder


def is_watched(node: Any) -> bool:
    return _ATTRIBUTE in vars(node)


def install(hide: Callable[[Callable[..., Any]], None]) -> None:
    node_class = torch.autograd.function.BackwardCFunction
    for name in ("apply", "apply_boxed"):
        if hasattr(node_class, name):
            setattr(node_class, name, _watching(getattr(node_class, name), name != "apply", hide))


def _watching(apply: Any, is_boxed: bool, hide: Callable[[Callable[..., Any]], None]) -> Any:
    @functools.wraps(apply)
    def watched(node: Any, *args: Any) -> Any:
        recorder = vars(node).get(_ATTRIBUTE)
        if recorder is None or state.session is None or not mode.is_on_stack():
            return apply(node, *args)
        return recorder(functools.partial(apply, node, *args), [*args[0]] if is_boxed else args)

    hide(watched)
    return watched
