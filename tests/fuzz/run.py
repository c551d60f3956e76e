"""Seeds each parser with files from the formats' own packages, and fuzzes it.

What is found lands in build/fuzz/findings. Once mended, it goes into tests/cpp/parsers_test.cc.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import safetensors.numpy
import torch

import optape

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/fuzz"
sys.path.append(str(ROOT / "tests/python"))
COMPILED = """
import torch
def f(x):
    print(end="")
    return x.sin()
for dtype in (torch.float32, torch.float64):
    torch.compile(f, backend="aot_eager")(torch.ones(2, dtype=dtype))
"""


def seeds(folder):
    from tensor_files import write_gguf, write_irpa

    os.chdir(folder)
    small = np.arange(6, dtype="f4").reshape(2, 3)
    x = torch.from_numpy(small)
    np.save("a.npy", small)
    np.save("b.npy", small.T.astype(">c8"))
    safetensors.numpy.save_file({"a": small, "b": small > 2}, "a.safetensors", {"crc32:a": "0"})
    write_gguf("a.gguf", np.zeros((1, 34), "u1"), a=small)
    write_irpa("a.irpa", a=small, b=np.ones(1, "i2"))
    torch.serialization.set_crc32_options(False)
    torch.save({"a": [x.T, torch.nn.Parameter(x)], "b": (x * 1j).conj()}, "a.pt")
    whole = Path("a.pt").read_bytes()
    with optape.recording("tape"):
        torch.cat([x.T.sin(), x.T]).add_(0.5), x.expand(2, 2, 3).sum([0])
    subprocess.run([Path(sys.executable).with_name("optape"), "pack", "tape"], check=True)
    subprocess.run([sys.executable, "-c", COMPILED], env={**os.environ, "TORCH_TRACE": "logs"})
    records = re.split(rb"\n(?=V\d{4} )", next(Path("logs").iterdir()).read_bytes())

    def files(glob):
        return [path.read_bytes() for path in Path().glob(glob)]

    return {
        "tape": files("tape/stream-0/*"),
        "pickle": [whole, whole[whole.index(b"\x80\x02") :]],
        **{name: files(f"*.{name}") for name in ("npy", "safetensors", "gguf", "irpa")},
        "value": [b"2x2xf16=[1 -2][inf 0x1p3]", b"3xi4=1", b"2x*8=0A FF", b"(x={'a': [1.0]}, *b)"],
        "flagfile": [b'\xef\xbb\xbf# a\r\n--a="b"\n// c\n--d\n', b"--a\n\x01\n"],
        "csv": [b'title\n"a",b\r\n"1,5","x""y"\n', b"b;A\n1.000,5;=1\n;\n"],
        "log": [b"\n".join(records[i : i + 3])[:6000] + b"\n" for i in range(0, len(records), 2)],
        "pack": files("*.zst"),
    }


def fuzz(parser, inputs, seconds):
    corpus = BUILD / "corpus" / parser
    corpus.mkdir(parents=True, exist_ok=True)
    for number, content in enumerate(inputs):
        (corpus / f"seed-{number}").write_bytes(content)
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=8192"]
    flags += [f"-artifact_prefix={BUILD}/findings/{parser}-", "-print_final_stats=1"]
    env = {**os.environ, "FUZZED_PARSER": parser, "ASAN_OPTIONS": "quarantine_size_mb=32"}
    log = BUILD / f"{parser}.log"
    with log.open("w") as output:
        program = BUILD / "tests/fuzz/optape_fuzz"
        status = subprocess.run([program, corpus, *flags], env=env, stderr=output).returncode
    runs = re.search(r"executed_units: (\d+)", log.read_text(errors="replace"))
    print(f"{parser}: {runs and runs[1]} inputs; {f'see {log}' if status else 'clean'}", flush=True)
    return status


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("parsers", nargs="*")
    flags.add_argument("--seconds", type=int, default=300)
    flags.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = flags.parse_args()
    (BUILD / "findings").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(arguments.jobs) as pool:
        known = seeds(scratch)
        names = arguments.parsers or list(known)
        statuses = list(pool.map(lambda name: fuzz(name, known[name], arguments.seconds), names))
    sys.exit(1 if any(statuses) else 0)


if __name__ == "__main__":
    main()
