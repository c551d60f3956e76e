"""Fills .venv for development.

PyTorch and the other tools take gigabytes, so they are installed once into the user's cache, and
each checkout's .venv links to them.
"""

from __future__ import annotations

import argparse
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
REQUIREMENTS = ROOT / "requirements-dev.txt"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "optape"


def site_packages(environment: Path) -> Path:
    folders = {"base": str(environment), "platbase": str(environment)}
    return Path(sysconfig.get_path("purelib", "posix_prefix", vars=folders))


def shared_environment() -> Path:
    identity = REQUIREMENTS.read_bytes() + os.fsencode(sys.base_prefix + sys.version)
    folder = CACHE / f"python-{hashlib.sha256(identity).hexdigest()[:12]}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "python.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            print(f"setup: installing {REQUIREMENTS.name} into {folder}", flush=True)
            venv.create(folder, symlinks=True, with_pip=True)
            pip = [str(folder / "bin" / "python"), "-m", "pip"]
            subprocess.run([*pip, "install", "--quiet", "-r", str(REQUIREMENTS)], check=True)
            (folder / "complete").touch()
    return folder


def link_venv(shared: Path) -> None:
    link = site_packages(VENV) / "optape-dev.pth"
    target = f"{site_packages(shared)}\n"
    if link.exists() and link.read_text() == target:
        return
    venv.create(VENV, symlinks=True, clear=True)
    for tool in (shared / "bin").iterdir():
        own = VENV / "bin" / tool.name
        if own.exists() or tool.is_dir():
            continue
        content = tool.read_bytes()
        if content.startswith(b"#!"):
            own.write_bytes(content.replace(os.fsencode(shared), os.fsencode(VENV), 1))
            own.chmod(0o755)
        else:
            own.symlink_to(tool)
    link.write_text(target)


def install(build: str) -> None:
    package = site_packages(VENV) / "optape"
    # Modules that have left the source tree must not live on here.
    for module in package.rglob("*.py"):
        if not (ROOT / "python" / "optape" / module.relative_to(package)).exists():
            module.unlink()
    command = [
        "cmake",
        "--install",
        build,
        "--prefix",
        str(package.parent),
        "--component",
        "optape",
    ]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (VENV / "bin" / "optape").unlink(missing_ok=True)
    shutil.copy(package / "optape", VENV / "bin")
    shutil.copytree(package / "cmake", VENV / "share/cmake/optape", dirs_exist_ok=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--install", metavar="BUILD", help="install a CMake build into .venv")
    arguments = parser.parse_args()
    if arguments.install:
        install(arguments.install)
    else:
        link_venv(shared_environment())


if __name__ == "__main__":
    main()
