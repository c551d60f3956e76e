"""A report on a 300 MB log beside tlparse's, and a page of 200,000 calls in Chromium."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

OPTAPE = str(Path(sys.executable).with_name("optape"))
COMPILING = """
import torch
layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)
@torch.compile
def step(x):
    y = layer(x)
    return y.sum() if y.mean() > -9 else y.max()
for length in (8, 12):
    step(torch.randn(2, length, 64)).backward()
"""
CALLING = """
import torch
x = torch.rand(4, 4)
for i in range(100_000):
    x = (x + 1).sqrt()
"""


def grow_log(real: str, target: Path) -> None:
    """Repeats a log under new frame ids, with every payload that is text made distinct."""
    records = re.split(r"\n(?=[^\t])", real.rstrip("\n"))
    with target.open("w") as file:
        for turn in range(sys.maxsize):
            for record in records:
                head, has_payload, payload = record.partition("\n\t")
                head = head.replace('"frame_id": ', f'"frame_id": {turn + 1}0')
                if has_payload and payload[:1] not in '{["':
                    payload += f"\n\t# {turn}"
                    digest = hashlib.md5(payload.replace("\n\t", "\n").encode()).hexdigest()
                    head = re.sub(r'(?<="has_payload": ")\w+', digest, head)
                file.write(f"{head}{has_payload}{payload}\n")
            if file.tell() > 300e6:
                return


def seconds_and_megabytes(command: list[str]) -> tuple[float, float]:
    os.sync()
    start = time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=quiet, stderr=quiet) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def compare_with_tlparse(folder: Path) -> None:
    cold = {"TORCH_TRACE": str(folder / "trace"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}
    subprocess.run([sys.executable, "-c", COMPILING], env={**os.environ, **cold}, check=True)
    log, out = folder / "large.log", folder / "out"
    grow_log(next((folder / "trace").iterdir()).read_text(), log)
    tools = {"optape": [OPTAPE, "report"], "tlparse": [OPTAPE.removesuffix("optape") + "tlparse"]}
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in tools}
    for _ in range(3):
        for name, tool in tools.items():
            command = [*tool, str(log), "-o", str(out), "--no-browser", "--strict"]
            samples[name].append(seconds_and_megabytes(command))
            shutil.rmtree(out)
    ours, theirs = ([statistics.median(x) for x in zip(*samples[name])] for name in tools)
    for name, (seconds, megabytes) in zip(tools, (ours, theirs)):
        print(f"{name:8} {seconds:6.2f} s {megabytes:6.0f} MB")
    print(f"speed {theirs[0] / ours[0]:.2f}x (target 2x)")
    print(f"memory {ours[1] / theirs[1]:.3f}x (target 0.25x)")


def time_large_page(folder: Path) -> None:
    command = [OPTAPE, "run", "-o", str(folder), "--", sys.executable, "-c", CALLING]
    subprocess.run(command, check=True, capture_output=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        times = []
        for _ in range(5):
            page = browser.new_page()
            start = time.perf_counter()
            page.goto((folder / "index.html").as_uri())
            page.fill("#filter", "sqrt")
            page.wait_for_selector("#shown:text('100000 of 200000')")
            times.append(time.perf_counter() - start)
            page.close()
    print(f"opening and filtering 200,000 calls: {statistics.median(times):.2f} s (target 2 s)")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        compare_with_tlparse(Path(folder))
        time_large_page(Path(folder, "calls"))


if __name__ == "__main__":
    main()
