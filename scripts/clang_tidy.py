"""Runs clang-tidy on every C++ file, and remembers by content which ones are clean.

Most of its time goes to the standard headers, so the files that the build compiles as one are
checked as one.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from make_venv import CACHE, ROOT, VENV

BUILD = ROOT / "build" / "release"
CLEAN = CACHE / "clang-tidy"
OWN_INCLUDE = re.compile(rb'#include "([^"]+)"')


@dataclass
class Unit:
    file: Path
    flags: list[str]
    marker: Path  # Exists once the file has been found clean.


def with_own_headers(path: Path, found: dict[Path, bytes]) -> dict[Path, bytes]:
    found[path] = path.read_bytes()
    for name in OWN_INCLUDE.findall(found[path]):
        for folder in (ROOT / "src", ROOT / "include", path.parent):
            header = folder / os.fsdecode(name)
            if header.exists() and header not in found:
                with_own_headers(header, found)
    return found


def batch_of(entry: dict[str, str], setup: bytes) -> list[Unit]:
    source = Path(entry["file"])
    words = shlex.split(entry["command"])[1:]
    flags = [word for word, before in zip(words, ["", *words]) if not {word, before} & {"-o", "-c"}]
    files = [source]
    if BUILD in source.parents:
        files = [Path(os.fsdecode(name)) for name in OWN_INCLUDE.findall(source.read_bytes())]
    units = []
    for file in (file for file in files if file.suffix == ".cc" and BUILD not in file.parents):
        digest = hashlib.sha256(setup + " ".join(flags).replace(str(ROOT), "").encode())
        for content in with_own_headers(file, {}).values():
            digest.update(content)
        units.append(Unit(file, flags, CLEAN / digest.hexdigest()))
    return units


def check(batch: list[Unit]) -> str:
    """What clang-tidy has to say, or nothing."""
    # By this name the static analyser knows to look into the included files.
    with tempfile.NamedTemporaryFile("w", prefix="UnifiedSource", suffix=".cc", dir=BUILD) as whole:
        for unit in batch:
            print(f'#include "{unit.file}"  // NOLINT(bugprone-suspicious-include)', file=whole)
        whole.flush()
        main = whole.name if len(batch) > 1 else str(batch[0].file)
        # The flags are GCC's, and clang need not know them all. Templates that nothing instantiates
        # are those of system headers.
        more = ["-Wno-unknown-warning-option", "-fdelayed-template-parsing"]
        # In its deep mode the analyser takes longer than all the rest of CI.
        more += ["-Xclang", "-analyzer-config", "-Xclang", "mode=shallow"]
        command = ["clang-tidy", "--quiet", main, "--", *batch[0].flags, *more]
        finished = subprocess.run(command, capture_output=True, text=True)
    if finished.returncode == 0:
        for unit in batch:
            unit.marker.touch()
        return ""
    return finished.stdout or finished.stderr or f"clang-tidy failed on {batch[0].file}"


def entries_in(folder: Path) -> list[dict[str, str]]:
    entries: list[dict[str, str]] = json.loads((folder / "compile_commands.json").read_text())
    return entries


def module_entries() -> list[dict[str, str]]:
    """For the sources that optape builds at run time."""
    folder = ROOT / "build" / "modules"
    folder.mkdir(exist_ok=True)
    sources = [*ROOT.glob("modules/*.cc"), *ROOT.glob("tests/python/programs/*.cc")]
    command = [str(VENV / "bin" / "optape"), "export-compile-commands"]
    flags = [f"--module={source}" for source in sources]
    subprocess.run([*command, *flags], cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return entries_in(folder)


def torch_entries() -> list[dict[str, str]]:
    """For the sources that are built against PyTorch."""
    spec = importlib.util.find_spec("torch")
    headers = Path(spec.origin if spec and spec.origin else "").with_name("include")
    flags = ["-std=c++20", f"-isystem{headers}", f"-I{ROOT}/include", f"-I{ROOT}/src/capi/recorder"]
    sources = [*ROOT.glob("shim/*.cc"), *ROOT.glob("tests/python/devices/*.cc")]
    return [{"file": str(source), "command": shlex.join(["c++", *flags])} for source in sources]


def main() -> None:
    CLEAN.mkdir(parents=True, exist_ok=True)
    setup = subprocess.check_output(["clang-tidy", "--version"]).split(b"Default target")[0]
    setup += (ROOT / ".clang-tidy").read_bytes()
    entries = entries_in(BUILD) + module_entries() + torch_entries()
    batches = [batch_of(entry, setup) for entry in entries]
    count = sum(map(len, batches))
    batches = [[unit for unit in batch if not unit.marker.exists()] for batch in batches]
    batches = sorted(filter(None, batches), key=len, reverse=True)
    faulty = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for findings in filter(None, pool.map(check, batches)):
            print(findings, flush=True)
            faulty += 1
    print(f"clang-tidy: {count} files, {'some' if faulty else 'no'} findings")
    sys.exit(1 if faulty else 0)


if __name__ == "__main__":
    main()
