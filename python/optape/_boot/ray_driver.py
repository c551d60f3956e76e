"""Runs the shards of one command as Ray tasks, for src/commands/ray_flags.cc.

Ray sends a script's functions by value, so the nodes need the `optape` program and not this file.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_RETRIES = 3
_PR_SET_PDEATHSIG = 1


def run_shard(words: list[str], folder: str, variables: dict[str, str]) -> tuple[int, bytes, str]:
    program = words[0] if os.path.exists(words[0]) else shutil.which("optape") or words[0]
    prctl = ctypes.CDLL(None).prctl
    done = subprocess.run(
        [program, *words[1:]],
        cwd=folder,
        env={**os.environ, **variables},
        capture_output=True,
        check=False,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    )
    if done.returncode < 0:
        raise ChildProcessError(f"{words[-1]} was ended by signal {-done.returncode}")
    return done.returncode, done.stdout, done.stderr.decode(errors="replace")


def start_privately(ray: Any, home: str) -> None:
    """Without this file, Ray's head asks the metadata servers of three clouds where it is."""
    Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ["HOME"] = home
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = "nowhere"  # Else it reports that reports are off.
    ray.init("local", include_dashboard=False, logging_level="ERROR", _node_ip_address="127.0.0.1")


def connect(ray: Any, address: str, home: str) -> None:
    if address != "local":
        try:
            default = os.environ.get("RAY_ADDRESS", "auto")
            ray.init(default if address == "default" else address, logging_level="ERROR")
            return
        except ConnectionError:
            if address != "default" or "RAY_ADDRESS" in os.environ:
                raise
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # It then keeps to loopback.
    start_privately(ray, home)


def run(ray: Any, job: dict[str, Any], variables: dict[str, str]) -> int:
    resources, threads = ray.cluster_resources(), job["threads"] or 1
    if job["gpus"] and not resources.get("GPU"):
        raise RuntimeError("the cluster has no GPU")
    nodes = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
    if threads > max(nodes):
        raise RuntimeError(f"no node has {threads} CPUs")
    slots = resources["GPU"] if job["gpus"] else resources["CPU"] // threads
    count = job["shards"] or 2 * int(slots)
    task = ray.remote(run_shard).options(
        num_cpus=threads,
        num_gpus=job["gpus"],
        max_retries=_RETRIES,
        retry_exceptions=[ChildProcessError],
    )
    words = [job["program"], *job["words"], "--ray-task"]
    words += [] if job["threads"] or job["gpus"] else ["--threads=1"]
    pending = {
        task.remote([*words, f"--shard={i}/{count}"], os.getcwd(), variables): i
        for i in range(count)
    }
    while pending:
        (finished,), _ = ray.wait(list(pending))
        index = pending.pop(finished)
        status, printed, messages = ray.get(finished)
        sys.stderr.write(messages)
        if not printed:
            return int(status or 1)
        Path(job["results"], f"shard {index}").write_bytes(printed)
    return 0


def main() -> int:
    job = json.loads(sys.argv[1])
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    names = [name for name in os.environ if name.startswith("OPTAPE_")] + ["PYTHONPATH", "HOME"]
    variables = {name: os.environ[name] for name in names if name in os.environ}
    try:
        import ray
    except ImportError:
        sys.exit(f"optape: --ray needs Ray; {job['advice']}")
    with tempfile.TemporaryDirectory() as home:
        try:
            connect(ray, job["address"], home)
            if os.environ.get("HOME") != home:
                variables.pop("HOME", None)
            return run(ray, job, variables)
        except Exception as error:
            sys.exit(f"optape: Ray: {str(error).strip().splitlines()[-1]}")
        finally:
            ray.shutdown()


if __name__ == "__main__":
    sys.exit(main())
