"""Builds a solution of FlashInfer Trace or SOL-ExecBench, and calls it as its `spec` says."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sys
from typing import Any

import torch

from optape._grading.definitions import as_outputs, axes_in, dtype_of, shape_of
from optape._grading.sources import import_path, write_source
from optape._testing.subject import Subject
from optape._wire import Json
from optape._worker.refusal import Refusal


def _build_native(solution: Json, paths: list[str], folder: str) -> Any:
    sources = [path for path in paths if path.endswith((".cu", ".cpp", ".cc", ".cxx", ".c"))]
    if any(path.endswith(".cu") for path in sources) and not torch.cuda.is_available():
        _build_without_gpu(solution, sources, folder)
    return _load_native(solution, sources, folder)


def _build_without_gpu(solution: Json, sources: list[str], folder: str) -> None:
    """Whether it compiles is all that can be told."""
    from torch.utils import cpp_extension

    if cpp_extension.CUDA_HOME is None:
        raise Refusal("unsupported", "it is CUDA, and there is neither a GPU nor nvcc")
    for variable in ("TORCH_CUDA_ARCH_LIST", "TVM_FFI_CUDA_ARCH_LIST"):
        os.environ.setdefault(variable, "9.0")
    # It may need the driver's library in order to load.
    with contextlib.suppress(ImportError, OSError):
        _load_native(solution, sources, folder)
    raise Refusal("unsupported", "it builds, but it is CUDA and there is no GPU")


def _load_native(solution: Json, sources: list[str], folder: str) -> Any:
    """Both builders keep what they have built, by its name."""
    spec, options = solution["spec"], solution["spec"].get("compile_options") or {}
    digest = hashlib.sha256(json.dumps([spec, solution["sources"]]).encode()).hexdigest()
    flags = {
        "name": f"solution_{digest[:16]}",
        "sources": sources,
        "extra_cflags": options.get("cflags", []),
        "extra_cuda_cflags": options.get("cuda_cflags", []),
        "extra_ldflags": options.get("ld_flags", []),
        "extra_include_paths": [folder],
    }
    # SOL-ExecBench, which says `languages`, binds through PyTorch unless told otherwise.
    if (spec.get("binding") or ("torch" if "languages" in spec else "tvm-ffi")) == "torch":
        from torch.utils import cpp_extension

        return cpp_extension.load(**flags)
    import tvm_ffi.cpp

    return tvm_ffi.cpp.load(**flags)


class Solution(Subject):
    follows_weights = True

    def __init__(self, order: Json) -> None:
        solution, folder = order["solution"], order["folder"]
        paths = [write_source(folder, one["path"], one["content"]) for one in solution["sources"]]
        file, _, function = solution["spec"]["entry_point"].partition("::")
        sys.path.insert(0, folder)
        is_python = file.endswith(".py")
        module = (
            import_path(os.path.join(folder, file))
            if is_python
            else _build_native(solution, paths, folder)
        )
        self._function = getattr(module, function)
        self._passes_outputs = solution["spec"].get("destination_passing_style", True)
        self._definition, self._axes = order["brief"]["definition"], order["brief"]["axes"]
        super().__init__("the solution", self._run, None, list)

    def _run(self, *inputs: Any) -> Any:
        if not self._passes_outputs:
            return as_outputs(self._definition, self._function(*inputs))
        axes = axes_in(self._definition, inputs, self._axes)
        device = next(x.device for x in inputs if isinstance(x, torch.Tensor))
        outputs = tuple(
            torch.empty(shape_of(spec, axes), dtype=dtype_of(spec), device=device)
            for spec in self._definition["outputs"].values()
        )
        self._function(*inputs, *outputs)
        return outputs

    def for_timing(self, weights: dict[str, torch.Tensor], device: torch.device) -> Any:
        return self._run
