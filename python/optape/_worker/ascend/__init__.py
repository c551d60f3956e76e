"""The kernel types of src/tools/perfdb/recipes, in PyTorch.

Fused kernels compute in f32 and round once, as the device's do.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from optape._worker.ascend import attention, layers, movement, products, training

_KERNELS = {
    name: kernel
    for family in (attention, layers, movement, products, training)
    for name, kernel in family.KERNELS.items()
}


def bind_kernel(op: str, arguments: dict[str, Any], is_on_npu: bool) -> Callable[[], Any]:
    kernel = _KERNELS.get("RINGMLAPrefillKernel" if op == "ring_mla" else op.partition(".")[2])
    if kernel is None:
        raise NotImplementedError(f"PyTorch has no form of {op}")
    if kernel is attention.ring and is_on_npu:
        return attention.bind_ring_on_npu(**arguments)
    return functools.partial(kernel, **arguments)
