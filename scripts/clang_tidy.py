"""Runs clang-tidy on every C++ file, and remembers by content which ones are clean.

Most of its time goes to the standard headers, so files that share flags and no names are checked
as one.
"""

from __future__ import annotations

import hashlib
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
TOP_LEVEL_NAME = re.compile(
    r"^(?=[a-zA-Z])(?!namespace|template|TEST).*?(\w+)(?:\(| =| \{| :|;)", re.MULTILINE
)
BATCH_SIZE = 12


@dataclass
class Unit:
    file: Path
    flags: list[str]
    marker: Path  # Exists once the file has been found clean.
    names: set[str]


def with_own_headers(path: Path, found: dict[Path, bytes]) -> dict[Path, bytes]:
    found[path] = path.read_bytes()
    for name in OWN_INCLUDE.findall(found[path]):
        for folder in (ROOT / "src", ROOT / "include", path.parent):
            header = folder / os.fsdecode(name)
            if header.exists() and header not in found:
                with_own_headers(header, found)
    return found


def unit_of(entry: dict[str, str], setup: bytes) -> Unit:
    file = Path(entry["file"])
    words = shlex.split(entry["command"])[1:]
    flags = [word for word, before in zip(words, ["", *words]) if not {word, before} & {"-o", "-c"}]
    digest = hashlib.sha256(setup + " ".join(flags).replace(str(ROOT), "").encode())
    for content in with_own_headers(file, {}).values():
        digest.update(content)
    text = file.read_text()
    # Highway includes such a file again for each instruction set.
    names = {"HWY"} if "HWY_TARGET_INCLUDE" in text else set(TOP_LEVEL_NAME.findall(text))
    return Unit(file, flags, CLEAN / digest.hexdigest(), names)


def batches_of(units: list[Unit]) -> list[list[Unit]]:
    batches: list[list[Unit]] = []
    for unit in units:
        for batch in batches:
            clashes = any(
                unit.names & other.names or "HWY" in unit.names | other.names for other in batch
            )
            if batch[0].flags == unit.flags and len(batch) < BATCH_SIZE and not clashes:
                batch.append(unit)
                break
        else:
            batches.append([unit])
    return sorted(batches, key=len, reverse=True)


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
    if len(batch) > 1 and "[clang-diagnostic-" in finished.stdout:
        # The files may only disagree with each other.
        return check(batch[: len(batch) // 2]) + check(batch[len(batch) // 2 :])
    return finished.stdout or finished.stderr or f"clang-tidy failed on {batch[0].file}"


def entries_in(folder: Path) -> list[dict[str, str]]:
    entries = json.loads((folder / "compile_commands.json").read_text())
    return [entry for entry in entries if BUILD not in Path(entry["file"]).parents]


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
    units = [unit_of(entry, setup) for entry in entries_in(BUILD) + module_entries()]
    batches = batches_of([unit for unit in units if not unit.marker.exists()])
    faulty = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for findings in filter(None, pool.map(check, batches)):
            print(findings, flush=True)
            faulty += 1
    print(f"clang-tidy: {len(units)} files, {'some' if faulty else 'no'} findings")
    sys.exit(1 if faulty else 0)


if __name__ == "__main__":
    main()
