"""Runs `optape test` on ggml's own CPU kernels, and judges them at a model's sizes too."""

import importlib
import os
import subprocess
import sys

import numpy as np

import optape
from harness import OPTAPE, ROOT

sys.path.append(str(ROOT / "examples"))
SIZES = [(1, 4096, 4096), (7, 769, 14336), (33, 1, 256), (129, 67, 768), (512, 512, 2048)]


def main():
    failures = 0
    for name in ("q8_0", "q4_0", "q4_k", "q6_k"):
        os.environ["GGML_TYPE"] = name
        command = [OPTAPE, "test", ROOT / "examples/ggml_kernels.py", "--numerics=activations-int8"]
        failures += subprocess.run(command, check=False).returncode != 0
        ggml = importlib.reload(importlib.import_module("ggml_kernels"))
        rng = np.random.default_rng(0)
        for rows, columns, depth in SIZES:
            a, weights = (rng.standard_normal((n, depth), np.float32) for n in (rows, columns))
            inputs = [a, ggml.quantize(weights)]
            judgement = optape.judge(
                "matmul",
                inputs,
                ggml.kernel(*inputs),
                numerics="activations-int8",
                **ggml.attributes,
            )
            print(name, rows, columns, depth, judgement, flush=True)
            failures += not judgement.ok
        if ggml.BLOCK == 32:
            judgement = optape.judge("quantize", [weights], inputs[1], format=name)
            print(name, "quantiser", judgement, flush=True)
            failures += not judgement.ok
    raise SystemExit(failures != 0)


if __name__ == "__main__":
    main()
