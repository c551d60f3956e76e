"""How long `optape run-module` takes as a whole process, beside a process that does nothing."""

from __future__ import annotations

import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPTAPE = [str(Path(sys.executable).with_name("optape")), "run-module"]
INPUTS = ["--input=64x64xf32=1", "--input=64x64xf32=2", "--output="]
PRODUCT = """
func.func @main(%a: tensor<64x64xf32>, %b: tensor<64x64xf32>) -> tensor<64x64xf32> {
  %zeros = arith.constant dense<0.0> : tensor<64x64xf32>
  %c = linalg.matmul ins(%a, %b : tensor<64x64xf32>, tensor<64x64xf32>)
                     outs(%zeros : tensor<64x64xf32>) -> tensor<64x64xf32>
  return %c : tensor<64x64xf32>
}
"""


def milliseconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    runtime = importlib.util.find_spec("iree._runtime_libs")
    assert runtime is not None
    native = str(Path(str(runtime.origin)).with_name("iree-run-module"))
    with tempfile.TemporaryDirectory() as folder:
        source, module = Path(folder, "product.mlir"), Path(folder, "product.vmfb")
        source.write_text(PRODUCT)
        target = ["--iree-hal-target-backends=llvm-cpu", "--iree-llvmcpu-target-cpu=host"]
        compiler = Path(sys.executable).with_name("iree-compile")
        subprocess.run([compiler, source, "-o", module, *target], check=True)
        commands = {
            "true": ["true"],
            "builtin matmul (target 15 ms)": [*OPTAPE, "--function=matmul", *INPUTS],
            "cached kernel module (target 50 ms)": [*OPTAPE, "--module=matmul", *INPUTS],
            "cached .mlir (target 50 ms)": [*OPTAPE, f"--module={source}", *INPUTS],
            ".vmfb": [*OPTAPE, f"--module={module}", *INPUTS],
            ".vmfb, by IREE's native program": [native, f"--module={module}", *INPUTS],
        }
        # In turns, so that a busy moment falls on all alike. The first turn builds.
        turns = [[milliseconds(command) for command in commands.values()] for _ in range(41)][1:]
    for name, times in zip(commands, zip(*turns)):
        print(f"{name:40} {statistics.median(times):6.1f} ms")


if __name__ == "__main__":
    main()
