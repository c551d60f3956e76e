"""The descriptions of a call and of its outcome.

A program repeats a few signatures endlessly, so the description of values that are plain CPU
tensors is kept under a cheap fingerprint, and only their pointers are gathered anew.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import Any

import torch

from optape import _wire
from optape._hook.operators import Operator
from optape._hook.tensors import Encoder
from optape._hook.unobserved import unobserved

_MOST_KEPT = 16384
_OWN_KEYS = frozenset((int, str, type(None)))
_TAGGED_KEYS = frozenset((bool, torch.dtype, torch.device, torch.layout, torch.memory_format))
_Tensor, _Parameter = torch.Tensor, torch.nn.Parameter


class Description:
    __slots__ = ("absent", "encoder", "hashes_later", "is_kept", "outcome", "pack", "text")

    def __init__(self, json: _wire.Json, encoder: Encoder, absent: str) -> None:
        self.text = _wire.dump(json)
        self.absent = absent  # Why the outputs of this call have no data.
        self.encoder = encoder  # It owns any copies that the pointers lead into.
        self.pack = struct.Struct(f"{len(encoder.pointers)}P").pack
        self.is_kept = False
        self.hashes_later = False  # Whether its inputs may be hashed while the kernel runs.
        self.outcome = b""  # For a view, whose result follows from its arguments.

    def keep(self, key: tuple[object, ...], tensor_count: int) -> None:
        """From now on `pack` takes the pointers of all the tensors in the fingerprint."""
        numbers, pack = self.encoder.tensor_numbers, self.pack
        if len(numbers) != tensor_count:
            self.pack = lambda *pointers: pack(*[pointers[number] for number in numbers])
        if len(kept) >= _MOST_KEPT:
            kept.clear()
        kept[key] = self
        self.is_kept = True


kept: dict[tuple[object, ...], Description] = {}


def fingerprint(values: Iterable[Any], key: list[object], pointers: list[int]) -> None:
    """Raises RuntimeError, as PyTorch does for tensors without strides, unless all is plain."""
    for value in values:
        kind = type(value)
        if kind is _Tensor or kind is _Parameter:
            pointer = value.data_ptr()
            if (
                not value.is_cpu
                or value.is_conj()
                or value.is_neg()
                or (not pointer and value.numel())
            ):
                raise RuntimeError
            key += (value.dtype, value.shape, value.stride(), value.storage_offset())
            pointers.append(pointer)
        elif kind in _OWN_KEYS:
            key.append(value)
        elif kind is list or kind is tuple:
            key += (list, len(value))
            fingerprint(value, key, pointers)
        elif kind is float:
            # 1.0 equals 1, and 0.0 equals -0.0.
            key += (float, value.hex())
        elif kind in _TAGGED_KEYS:
            key += (kind, value)
        else:
            raise RuntimeError


def of_call(
    operator: Operator, arguments: dict[str, Any], numerics: tuple[str, ...], encoder: Encoder
) -> Description:
    role = operator.role_for(arguments)
    absent = "" if role == "compute" or operator.has_data else _wire.UNNEEDED
    # Tensors have no defaults, so this is the order in which the fingerprint meets them.
    with unobserved():
        encoded = {
            name: encoder.encode(
                value, _wire.UNNEEDED if name in operator.unneeded else absent, in_region=i == 0
            )
            for i, (name, value) in enumerate(arguments.items())
        }
    json = {
        "op": operator.name,
        "role": role,
        "remark": operator.remark,
        "numerics": numerics,
        "arguments": encoded | operator.context,
        "written": [name for name in operator.written if arguments[name] is not None],
    }
    return Description(json, encoder, absent)


def of_outcome(
    results: Iterable[Any], writes: dict[str, Any], absent: str, encoder: Encoder
) -> Description:
    with unobserved():
        json = {
            "results": [encoder.encode(value, absent, in_region=True) for value in results],
            "writes": {
                name: encoder.encode(v, absent, in_region=True) for name, v in writes.items()
            },
        }
    return Description(json, encoder, absent)
