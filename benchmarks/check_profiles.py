"""Imports and replays each Ascend profile that is named, and says how much time is checked."""

from __future__ import annotations

import collections
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTAPE = str(Path(sys.executable).with_name("optape"))


def is_sound(profile: str) -> bool:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([OPTAPE, "perfdb", "import", profile, "-o", folder], check=True)
        command = [OPTAPE, "perfdb", "replay", folder, "--repeat-count=1", "--json"]
        finished = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    results = json.loads(finished.stdout)
    share, seconds = results["time_coverage"], time.monotonic() - start
    print(f"{Path(profile).name}: {share:.1%} of the time is checked, in {seconds:.0f} s")
    others = (call for call in results["calls"] if call["verdict"] != "pass")
    for line, count in collections.Counter(
        f"{c['verdict']} {c['op']}: {c['reason']}" for c in others
    ).items():
        print(f"  {count} {line}")
    return finished.returncode == 0


if __name__ == "__main__":
    sys.exit(sum(not is_sound(profile) for profile in sys.argv[1:]))
