"""Checks that each folder of src includes only itself and folders of lower layers.

Also that no two headers define one type, which the linker would merge in silence.
"""

from __future__ import annotations

import re
import sys
from pathlib import Path

# From the top down, as docs/architecture.md has them.
LAYERS = [
    ["cli", "capi"],
    ["tools"],
    ["commands"],
    ["report"],
    ["jobs"],
    ["verify"],
    ["engines", "sources"],
    ["generate", "oracle"],
    ["bindings"],
    ["ops"],
    ["kernels", "tape", "formats"],
    ["core"],
]
DEPTHS = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}
# The folders within these do not know each other.
INDEPENDENT = ("tools", "bindings")
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^/">]+)/(?:([^/">]+)/)?')
TYPE = re.compile(r"^(?:struct|class|enum class) (\w+) [:{]", re.MULTILINE)


def violations(source: Path) -> list[str]:
    found = []
    for path in sorted([*source.rglob("*.h"), *source.rglob("*.cc")]):
        folder, inner, *deeper = path.relative_to(source).parts
        if folder not in DEPTHS:
            found.append(f"{path}: {folder} is in no layer")
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            match = INCLUDE.match(line)
            other = match[1] if match else folder
            if other == ".." or (
                other != folder and DEPTHS.get(other, len(LAYERS)) <= DEPTHS[folder]
            ):
                found.append(f"{path}:{number}: {folder} may not include {other}")
            elif (
                match
                and match[2] not in (None, inner)
                and other == folder in INDEPENDENT
                and deeper
            ):
                found.append(f"{path}:{number}: {inner} may not include {match[2]}")
    return found


def twins(source: Path) -> list[str]:
    found = []
    homes: dict[str, Path] = {}
    for path in sorted(source.rglob("*.h")):
        text = path.read_text()
        for name in TYPE.findall(text) if "namespace optape {" in text else []:
            if homes.setdefault(name, path) != path:
                found.append(f"{path}: {homes[name]} also defines {name}")
    return found


if __name__ == "__main__":
    problems = violations(Path(sys.argv[1])) + twins(Path(sys.argv[1]))
    sys.exit("\n".join(problems) if problems else 0)
