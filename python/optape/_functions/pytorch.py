"""What recording a function takes in a program that has PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from optape import _switches
from optape._hook import operators, state
from optape._hook.calls import wait_for_device
from optape._hook.descriptions import fingerprint, unobserved
from optape._hook.sites import locate

__all__ = ["fingerprint", "locate", "unobserved", "wait_for_device"]


@contextlib.contextmanager
def without_mode() -> Iterator[None]:
    """Takes the recording mode off the stack, so that the operators within are not recorded."""
    native = torch._C
    modes = [native._get_dispatch_stack_at(i) for i in range(native._len_torch_dispatch_stack())]
    if state.mode not in modes:
        yield
        return

    def restack(wanted: Iterable[Any]) -> None:
        while native._len_torch_dispatch_stack():
            native._pop_torch_dispatch_stack(None)
        for mode in wanted:
            native._push_on_torch_dispatch_stack(mode)

    restack(mode for mode in modes if mode is not state.mode)
    try:
        yield
    finally:
        restack(modes)


def settings_for(op: str, tensor: torch.Tensor) -> dict[str, Any]:
    """What PyTorch's switches add to the description of a call, by its first tensor."""
    device, is_own = tensor.device.type, op.startswith("torch.")
    if is_own and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return {"role": "opaque", "remark": "autocast chose its types; record it without --hook"}
    family = operators.family_of(op.rpartition(".")[2]) if is_own else "custom"
    return {"numerics": _switches.declared(family, device, tensor.dtype)} if family else {}
