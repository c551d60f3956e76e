"""Prints, as one line of JSON, what this interpreter has of the packages that optape can use."""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import json
import platform
from typing import Any

_DISTRIBUTIONS = {
    "iree_compiler": "iree-base-compiler",
    "iree_runtime": "iree-base-runtime",
    "tvm_ffi": "apache-tvm-ffi",
}
_BACKENDS = ("musa", "hip", "cuda", "xpu")
_DEVICE_TYPES = ("cuda", "musa", "xpu", "npu")


def _describe_torch(torch: Any) -> dict[str, Any]:
    built_for = [(name, getattr(torch.version, name, None)) for name in _BACKENDS]
    devices = [
        {"device": f"{kind}:{index}", "name": module.get_device_name(index)}
        for kind in _DEVICE_TYPES
        if (module := getattr(torch, kind, None)) is not None and module.is_available()
        for index in range(module.device_count())
    ]
    backend = next((f"{name} {version}" for name, version in built_for if version), "cpu")
    return {"torch_backend": backend, "devices": devices}


def main() -> None:
    found: dict[str, Any] = {"python": platform.python_version()}
    for key, distribution in _DISTRIBUTIONS.items():
        for installed in importlib.metadata.distributions(name=distribution):
            found.setdefault(key, installed.version)
    for name in ("torch", "torch_musa", "torch_npu"):
        if importlib.util.find_spec(name) is None:
            continue
        try:
            found[name] = str(getattr(importlib.import_module(name), "__version__", "unknown"))
            found.update(_describe_torch(importlib.import_module("torch")))
        except Exception as error:
            found[f"{name}_error"] = repr(error)
    print("\n" + json.dumps(found))


if __name__ == "__main__":
    main()
