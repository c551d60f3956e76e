"""Which results of some code share memory with its inputs, or with each other."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef


def _storages(values: dict[str, Any]) -> dict[str, StorageWeakRef]:
    with torch._C.DisableTorchFunction():
        return {
            name: StorageWeakRef(x.untyped_storage())
            for name, x in values.items()
            if isinstance(x, torch.Tensor) and x.numel() and x.layout == torch.strided
        }


def _named(results: Sequence[Any]) -> dict[str, Any]:
    return {f"result[{i}]" if len(results) > 1 else "result": x for i, x in enumerate(results)}


class Sharing:
    """What is shared in eager PyTorch. Compiled code must share no more."""

    def __init__(self, inputs: dict[str, Any], results: Sequence[Any]) -> None:
        first: dict[StorageWeakRef, int] = {}
        storages = _storages({**inputs, **_named(results)})
        self._groups = {name: first.setdefault(key, len(first)) for name, key in storages.items()}

    def surplus(self, inputs: dict[str, Any], results: Sequence[Any]) -> list[list[str]]:
        """Pairs of a result and what it should not share its memory with."""
        named = _named(results)
        earlier: dict[object, str] = {}
        pairs = []
        for name, key in _storages({**inputs, **named}).items():
            if name not in self._groups:
                continue
            if name not in named:
                earlier.setdefault(key, name)
                continue
            # Results may lie side by side in one buffer, as when products are batched.
            with torch._C.DisableTorchFunction():
                other = earlier.get(key) or earlier.setdefault((key, named[name].data_ptr()), name)
            if self._groups[other] != self._groups[name]:
                pairs.append([name, other])
        return pairs
