"""Judges one output by the oracle."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optape import _wire
from optape._library import OptapeError, checked, whole_library

library = whole_library()


@dataclass(frozen=True)
class Judgement:
    """A verdict. It is true only for a pass: an output that could not be checked is not ok."""

    verdict: str
    method: str | None
    message: str
    undecided: int
    mismatch: dict[str, Any] | None
    exceeds_hard_bound: bool | None
    explained_by: tuple[str, ...]

    @property
    def ok(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return f"{self.verdict}: {self.message}" if self.message else self.verdict


class _Buffers:
    """Describes arrays and tensors, and keeps the memory that the descriptions point to."""

    def __init__(self) -> None:
        self.pointers: list[int] = []
        self._kept: list[object] = []

    def encode(self, value: object) -> _wire.Json:
        return _wire.encode(value, self._encode_other)

    def encode_tensor(self, value: object) -> _wire.Json:
        # A Python number takes its type from the tensors beside it.
        is_number = value is None or type(value) in (bool, int, float)
        return self.encode(value) if is_number else self._encode_other(value, as_tensor=True)

    def _encode_other(self, value: Any, as_tensor: bool = False) -> _wire.Json:
        torch = sys.modules.get("torch")
        if torch is not None and isinstance(value, torch.Tensor):
            tensor = value.detach().resolve_conj().resolve_neg().cpu()
            dtype = str(tensor.dtype).removeprefix("torch.")
            return self._add(tensor, tensor.data_ptr(), dtype, tensor.stride())
        if torch is not None and isinstance(value, torch.dtype):
            return str(value).removeprefix("torch.")
        if isinstance(value, (type, np.dtype)):
            return np.dtype(value).name
        array = np.asarray(value)
        if array.dtype.name not in _wire.DTYPES:
            raise OptapeError(f"a {type(value).__name__} of dtype {array.dtype} is not a tensor")
        if isinstance(value, np.generic) and not as_tensor:
            return self.encode(value.item())
        array, description = _wire.describe_array(array)
        return self._add(array, array.ctypes.data, array.dtype.name, description["strides"])

    def _add(self, owner: Any, pointer: int, dtype: str, strides: Sequence[int]) -> _wire.Json:
        self._kept.append(owner)
        self.pointers.append(pointer)
        return {"tensor": {"dtype": dtype, "shape": list(owner.shape), "strides": list(strides)}}


def _as_list(value: object) -> list[object]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def judge(
    op: str,
    inputs: object,
    output: object,
    *,
    numerics: str | Sequence[str] = (),
    **attributes: Any,
) -> Judgement:
    """Tells whether rounding explains `output` as the result of a core op on `inputs`.

    Both may be a NumPy array, a torch tensor, or a list or tuple of them. `numerics` names the
    settings that the kernel ran with, such as "tf32". Raises OptapeError for an unknown op or
    attribute, and for inputs that do not fit together.
    """
    buffers = _Buffers()
    arguments = {str(i): buffers.encode_tensor(item) for i, item in enumerate(_as_list(inputs))}
    arguments.update((name, buffers.encode(value)) for name, value in attributes.items())
    settings = numerics.split(",") if isinstance(numerics, str) else list(numerics)
    call = {"op": op, "arguments": arguments, "numerics": [name for name in settings if name]}
    outcome = {"results": [buffers.encode_tensor(item) for item in _as_list(output)]}
    text = library.optape_judge(
        _wire.dump(call), _wire.dump(outcome), _wire.pack_pointers(buffers.pointers)
    )
    answer = json.loads(checked(text, library))
    return Judgement(
        verdict=answer["verdict"],
        method=answer["method"],
        message=answer["message"],
        undecided=answer["undecided"],
        mismatch=answer.get("mismatch"),
        exceeds_hard_bound=answer.get("exceeds_hard_bound"),
        explained_by=tuple(answer.get("explained_by", ())),
    )
