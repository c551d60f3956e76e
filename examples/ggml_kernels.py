"""Tests ggml's CPU product for one of its quantised types, which GGML_TYPE names:

    GGML_TYPE=q4_k optape test ggml_kernels.py --numerics activations-int8

GGML_LIBRARIES is the folder of libggml-base.so and libggml-cpu.so, unless the loader finds them.
"""

import ctypes
import os
from ctypes import c_bool, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

FORMAT = os.environ.get("GGML_TYPE", "q4_0")
# ggml's number for the type, and the values and bytes of one block.
TYPE, BLOCK, BLOCK_BYTES = {
    "q8_0": (8, 32, 34),
    "q4_0": (2, 32, 18),
    "q4_k": (12, 256, 144),
    "q6_k": (14, 256, 210),
}[FORMAT]
F32 = 0

# Each row of `b` is the bytes of whole blocks, as in a gguf file.
reference = "matmul"
attributes = {"b_format": FORMAT, "transpose_b": True}
# The wrapper below copies its inputs, so their layouts would not reach ggml.
pins = ["layout"]


class Memory(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("buffer", c_void_p), ("no_alloc", c_bool))


def function(library: str, name: str, result: Any, *parameters: Any) -> Any:
    path = os.path.join(os.environ.get("GGML_LIBRARIES", ""), f"libggml-{library}.so")
    return ctypes.CFUNCTYPE(result, *parameters)((f"ggml_{name}", ctypes.CDLL(path)))


new_context = function("base", "init", c_void_p, Memory)
free = function("base", "free", None, c_void_p)
new_matrix = function("base", "new_tensor_2d", c_void_p, c_void_p, c_int, c_int64, c_int64)
data_of = function("base", "get_data", c_void_p, c_void_p)
mul_mat = function("base", "mul_mat", c_void_p, c_void_p, c_void_p, c_void_p)
new_graph = function("base", "new_graph", c_void_p, c_void_p)
add_to_graph = function("base", "build_forward_expand", None, c_void_p, c_void_p)
compute = function("cpu", "graph_compute_with_ctx", c_int, c_void_p, c_void_p, c_int)
quantize_rows = function(
    "base", "quantize_chunk", c_size_t, c_int, c_void_p, c_void_p, *[c_int64] * 3, c_void_p
)


def quantize(weights: Any) -> Any:
    rows, depth = weights.shape
    blocks = np.empty((rows, depth // BLOCK * BLOCK_BYTES), np.uint8)
    quantize_rows(TYPE, weights.ctypes.data, blocks.ctypes.data, 0, rows, depth, None)
    return blocks


def kernel(a: Any, b: Any) -> Any:
    result = np.zeros((len(a), len(b)), np.float32)
    if a.size == 0 or b.size == 0:
        return result
    context = new_context(Memory(2 * (a.nbytes + b.nbytes + result.nbytes) + (1 << 22)))
    operands = []
    for kind, array in ((TYPE, np.ascontiguousarray(b)), (F32, np.ascontiguousarray(a))):
        operands.append(new_matrix(context, kind, a.shape[1], len(array)))
        ctypes.memmove(data_of(operands[-1]), array.ctypes.data, array.nbytes)
    product, graph = mul_mat(context, *operands), new_graph(context)
    add_to_graph(graph, product)
    if compute(context, graph, 1) != 0:
        raise RuntimeError("ggml could not compute the product")
    ctypes.memmove(result.ctypes.data, data_of(product), result.nbytes)
    free(context)
    return result


def get_inputs() -> list[Any]:
    a, weights = (np.random.randn(rows, 1024).astype(np.float32) for rows in (5, 24))
    return [a, quantize(weights)]
