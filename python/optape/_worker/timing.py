"""Times a call where it runs, so that nothing but the call is counted."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from optape._worker.renewal import RenewedInput


@functools.cache
def _ballast(device: torch.device) -> torch.Tensor:
    """Larger than any cache of one device."""
    return torch.ones(1 << 26, dtype=torch.float32, device=device)


def time_repeats(
    run: Callable[[], Any],
    written: Sequence[Any],
    renewed: Sequence[RenewedInput],
    device: torch.device,
    count: int,
    is_cold: bool,
) -> tuple[Any, list[int]]:
    """The last result of 1 + `count` runs, and the nanoseconds of all but the first.

    Each run finds the `written` arguments as the first one did, but for the `renewed` inputs:
    those get new values for each run, and their own for the last.
    """
    if count == 0:
        return run(), []
    leaves = torch.utils._pytree.tree_leaves(list(written))
    originals = [(leaf, leaf.clone()) for leaf in leaves if isinstance(leaf, torch.Tensor)]
    on_host = device.type == "cpu"
    samples = []
    for index in range(1 + count):
        for tensor, original in originals:
            if tensor.shape == original.shape:
                tensor.copy_(original)
        for one in renewed:
            if index < count:
                one.mix(index)
            else:
                one.restore()
        if is_cold:
            _ballast(device).sum()
        # The allocator then has the last result's memory to give again.
        result = None
        if not on_host:
            torch.accelerator.synchronize(device)
        start = time.perf_counter_ns()
        result = run()
        if not on_host:
            torch.accelerator.synchronize(device)
        samples.append(time.perf_counter_ns() - start)
    return result, samples[1:]
