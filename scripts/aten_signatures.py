"""Prints src/bindings/aten/signatures.inc, from PyTorch's schemas of the bound operators."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import torch


def spell(parameter: Any) -> str:
    kind = str(parameter.type).replace("Optional[Tensor]", "Tensor")
    mark = {"Tensor": "$", "List[Tensor]": "*"}.get(kind, "")
    if parameter.has_default_value():
        return f"{mark}{parameter.name}={str(parameter.default_value).replace(' ', '')}"
    return f"{mark}{parameter.name}" + "=None" * str(parameter.type).startswith("Optional")


def signatures(names: list[str]) -> str:
    registered = set(torch._C._dispatch_get_all_op_names())
    lines = [
        " ".join([f"{name}.{schema.overload_name or 'default'}", *map(spell, schema.arguments)])
        for name in names
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}")
        if f"{schema.name}.{schema.overload_name}".rstrip(".") in registered
        and not schema.is_mutable
        and "Dimname" not in str(schema)
    ]
    return '// Written by scripts/aten_signatures.py.\nR"(' + "\n".join(lines) + ')"\n'


if __name__ == "__main__":
    optape = Path(sys.executable).with_name("optape")
    listed = subprocess.check_output([optape, "run-module", "--list_functions"], text=True).split()
    print(signatures([name[5:] for name in listed if name.startswith("aten.")]), end="")
