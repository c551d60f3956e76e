"""Values in the JSON of docs/c-api.md, tensors apart."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

Json = Any

DTYPES = frozenset(
    [
        "float64",
        "float32",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float8_e5m2",
        "float8_e4m3fnuz",
        "float8_e5m2fnuz",
        "float8_e8m0fnu",
        "float6_e2m3fn",
        "float6_e3m2fn",
        "float4_e2m1fn",
        "float4_e2m1fn_x2",
        "int4",
        "uint4",
        "int8",
        "int16",
        "int32",
        "int64",
        "uint8",
        "uint16",
        "uint32",
        "uint64",
        "bool",
        "complex32",
        "complex64",
        "complex128",
    ]
)

# The codes of PyTorch's quantised tensors, and the integers that they are.
CODE_DTYPES = {"qint8": "int8", "quint8": "uint8", "qint32": "int32"}

# As a tensor's "absent": the call does not read its elements.
UNNEEDED = "not needed"


def _real(number: float) -> Json:
    return number if math.isfinite(number) else repr(number)


def encode(value: object, encode_other: Callable[[Any], Json]) -> Json:
    """Encodes Python's own types, and leaves the rest to `encode_other`."""
    if value is None or isinstance(value, (bool, str)):
        return value
    if isinstance(value, int):
        return int(value) if -(2**63) <= value < 2**63 else {"object": "very large integer"}
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": _real(float(value))}
    if isinstance(value, complex):
        return {"complex": [_real(float(value.real)), _real(float(value.imag))]}
    if isinstance(value, (list, tuple)):
        return [encode(item, encode_other) for item in value]
    return encode_other(value)


def decode(value: Json, decode_other: Callable[[str, Json], Any]) -> Any:
    """The inverse. `decode_other` gets the kind and content of tensors and symbols."""
    if isinstance(value, list):
        return [decode(item, decode_other) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "float":
        return float(content)
    if kind == "complex":
        return complex(*map(float, content))
    return decode_other(kind, content)


def describe_array(array: Any) -> tuple[Any, Json]:
    """A NumPy array, copied if C++ cannot read it as it lies, and its description."""
    if not (array.dtype.isnative and array.flags.aligned) or any(
        stride < 0 or stride % array.itemsize for stride in array.strides
    ):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    strides = [stride // array.itemsize for stride in array.strides]
    return array, {"dtype": array.dtype.name, "shape": list(array.shape), "strides": strides}


def dump(description: Json) -> bytes:
    # A file name that is not UTF-8 holds lone surrogates, which JSON parsers refuse.
    return json.dumps(description, ensure_ascii=False).encode(errors="replace")


def pack_pointers(pointers: Sequence[int]) -> bytes:
    return struct.pack(f"{len(pointers)}P", *pointers)
