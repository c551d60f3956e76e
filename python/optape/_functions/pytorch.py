"""What recording a function takes in a program that has PyTorch."""

from __future__ import annotations

from typing import Any

import torch

from optape import _switches
from optape._functions.gradients import watch_gradients
from optape._hook import operators
from optape._hook.calls import wait_for_device
from optape._hook.descriptions import fingerprint
from optape._hook.mode import left_off
from optape._hook.sites import locate
from optape._hook.tensors import named_tensors
from optape._hook.unobserved import unobserved

__all__ = [
    "fingerprint",
    "left_off",
    "locate",
    "named_tensors",
    "unobserved",
    "wait_for_device",
    "watch_gradients",
]


def is_module(value: object) -> bool:
    return isinstance(value, torch.nn.Module)


def settings_for(op: str, tensor: torch.Tensor) -> dict[str, Any]:
    """What PyTorch's switches add to the description of a call, by its first tensor."""
    device, is_own = tensor.device.type, op.startswith("torch.")
    if is_own and torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
        return {"role": "opaque", "remark": "autocast chose its types; record it without --hook"}
    family = operators.family_of(op.rpartition(".")[2]) if is_own else "custom"
    return {"numerics": _switches.declared(family, device, tensor.dtype)} if family else {}
