"""Gives each timed run new values at the same addresses; see src/engines/worker/renewal.h."""

from __future__ import annotations

import torch

# Elements are moved as integers, for which every device has `where`.
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
# This leaves the process's own generator alone, which the kernel may use.
_generator = torch.Generator().manual_seed(0)


def _as_bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_BITS.get(tensor.element_size(), tensor.dtype))


class RenewedInput:
    """An input, with its own values and the second ones that a run may get instead."""

    def __init__(
        self, tensor: torch.Tensor, own: torch.Tensor, second: torch.Tensor, runs: int
    ) -> None:
        self._tensor = _as_bits(tensor)
        self._own, self._second = (_as_bits(x).to(tensor.device) for x in (own, second))
        # The choices are a view of a short random row, so they take little room in the caches.
        # The innermost axis walks along the row, and each other axis and each run shift it.
        innermost_first = sorted(
            range(tensor.dim()), key=lambda axis: (tensor.shape[axis] == 1, tensor.stride(axis))
        )
        self._strides = [1 + 6 * innermost_first.index(axis) for axis in range(tensor.dim())]
        reach = sum((n - 1) * stride for n, stride in zip(tensor.shape, self._strides))
        row = torch.empty(reach + 1 + runs, dtype=torch.bool).random_(generator=_generator)
        self._choices = row.to(tensor.device)

    def mix(self, run: int) -> None:
        choices = self._choices.as_strided(self._tensor.shape, self._strides, run)
        torch.where(choices, self._own, self._second, out=self._tensor)

    def restore(self) -> None:
        self._tensor.copy_(self._own)
