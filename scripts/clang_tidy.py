"""Runs clang-tidy on every C++ file, and remembers by content which ones are clean."""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from make_venv import CACHE, ROOT, VENV

BUILD = ROOT / "build" / "release"
CLEAN = CACHE / "clang-tidy"
OWN_INCLUDE = re.compile(rb'#include "([^"]+)"')


def with_own_headers(path: Path, found: dict[Path, bytes]) -> dict[Path, bytes]:
    found[path] = path.read_bytes()
    for name in OWN_INCLUDE.findall(found[path]):
        for folder in (ROOT / "src", ROOT / "include", path.parent):
            header = folder / os.fsdecode(name)
            if header.exists() and header not in found:
                with_own_headers(header, found)
    return found


def check(entry: dict[str, str], setup: bytes) -> str:
    """What clang-tidy has to say, or nothing."""
    digest = hashlib.sha256(setup + entry["command"].replace(str(ROOT), "").encode())
    for content in with_own_headers(Path(entry["file"]), {}).values():
        digest.update(content)
    marker = CLEAN / digest.hexdigest()
    if marker.exists():
        return ""
    command = ["clang-tidy", "-p", entry["database"], "--quiet", entry["file"]]
    # The flags are GCC's, and clang need not know them all.
    command.append("--extra-arg=-Wno-unknown-warning-option")
    finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode != 0:
        return finished.stdout or finished.stderr or f"clang-tidy failed on {entry['file']}"
    marker.touch()
    return ""


def entries_in(folder: Path) -> list[dict[str, str]]:
    entries = json.loads((folder / "compile_commands.json").read_text())
    own = [entry for entry in entries if BUILD not in Path(entry["file"]).parents]
    return [{**entry, "database": str(folder)} for entry in own]


def module_entries() -> list[dict[str, str]]:
    """For the sources that optape builds at run time."""
    folder = ROOT / "build" / "modules"
    folder.mkdir(exist_ok=True)
    sources = [*ROOT.glob("modules/*.cc"), *ROOT.glob("tests/python/programs/*.cc")]
    command = [str(VENV / "bin" / "optape"), "export-compile-commands"]
    flags = [f"--module={source}" for source in sources]
    subprocess.run([*command, *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return entries_in(folder)


def main() -> None:
    CLEAN.mkdir(parents=True, exist_ok=True)
    setup = subprocess.check_output(["clang-tidy", "--version"]).split(b"Default target")[0]
    setup += (ROOT / ".clang-tidy").read_bytes()
    entries = entries_in(BUILD) + module_entries()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        findings = [text for text in pool.map(lambda entry: check(entry, setup), entries) if text]
    print(*findings, f"clang-tidy: {len(findings)} of {len(entries)} files have findings", sep="\n")
    sys.exit(1 if findings else 0)


if __name__ == "__main__":
    main()
