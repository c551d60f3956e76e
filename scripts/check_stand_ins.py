"""Compares the signatures of the tests' stand-in libraries with those of the real packages.

    python scripts/check_stand_ins.py PACKAGE_FOLDER...

Each folder is the source of `flashinfer` or `mate`. It is only parsed, so it needs no GPU.
"""

from __future__ import annotations

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

STAND_INS = Path(__file__).resolve().parent.parent / "tests" / "python" / "libraries"


def signatures(file: Path) -> Iterator[tuple[str, str]]:
    """Of its functions and methods, without annotations."""
    for top in ast.parse(file.read_text(encoding="utf-8")).body:
        owner, nodes = (f"{top.name}.", top.body) if isinstance(top, ast.ClassDef) else ("", [top])
        for node in nodes:
            if isinstance(node, ast.FunctionDef):
                for part in ast.walk(node.args):
                    if isinstance(part, ast.arg):
                        part.annotation = None
                yield owner + node.name, ast.unparse(node.args)


def differences(package: Path) -> Iterator[str]:
    real = defaultdict(set)
    for file in package.rglob("*.py"):
        for name, signature in signatures(file):
            real[name].add(signature)
    public = [one for one in signatures(STAND_INS / f"{package.name}.py") if one[0][0] != "_"]
    print(f"{package.name}: comparing {len(public)} signatures")
    for name, signature in public:
        if signature not in real[name]:
            yield f"{name}({signature})\n  is not one of {sorted(real[name])}"


if __name__ == "__main__":
    found = [text for folder in sys.argv[1:] for text in differences(Path(folder))]
    sys.exit("\n".join(found) or None)
