"""Tries the budgets of coarse GPU arithmetic on many seeds. `make check-budgets` runs it."""

import argparse
import collections
import itertools
import sys

import numpy as np

import gpu_zoo as gpu
import kernel_zoo as zoo
import optape
from kernel_zoo import bf16, f16, f32

DEPTHS = (4096, 14336)
MAIN_DATA = ("gaussian", "one-signed", "heavy-tailed")


def split_kernels(data, rng, k):
    for dtype in (bf16, f16):
        a, b = gpu.operands(data, rng, dtype, k)
        parts = gpu.split_parts(a, b)
        yield [a, b], gpu.split_k(parts, dtype), {}
        bias = (rng.normal(size=b.shape[1]) * rng.choice([1, 30, 1000])).astype(dtype)
        yield [a, b, bias], gpu.split_k(parts, dtype, bias), {}


def tf32_kernels(data, rng, k):
    a, b = gpu.operands(data, rng, f32, k)
    yield [a, b], [gpu.narrowed_product(a, b, way) for way in (zoo.tf32, gpu.rounded_to_tf32)], {}


def bf16_kernels(data, rng, k):
    a, b = gpu.operands(data, rng, f32, k)
    yield [a, b], [gpu.narrowed_product(a, b, lambda x: x.astype(bf16))], {}


def fp8_kernels(data, rng, k):
    a, b = gpu.operands(data, rng, gpu.e4m3, k)
    ways = [(32, np.trunc), (16, np.trunc), (32, np.floor), (1, np.trunc)]
    yield [a, b], [gpu.fp8_unit(a, b, step, cut=cut) for step, cut in ways], {}
    yield [a, b], [gpu.fp8_unit(a, b, period=None)], {"fast_accum": True}


def accumulating_kernels(data, rng, k):
    a, b = gpu.operands(data, rng, f16, k)
    terms = zoo.products(a.astype(f32), b.astype(f32))
    lanes = zoo.running_sum(terms.reshape(-1, 8, *terms.shape[1:]), f16).sum(0)
    results = [zoo.running_sum(terms, f16), zoo.running_sum(terms[::-1], f16), lanes]
    yield [a, b], [x.astype(f16) for x in (*results, gpu.narrow_accumulator(a, b, f16))], {}


# For each setting: its right kernels, the types of its operands and result, and the bugs to catch.
Setting = collections.namedtuple("Setting", "kernels operand result bugs")
SETTINGS = {
    "split-k-16": Setting(split_kernels, bf16, bf16, list(gpu.BUGS)),
    "tf32": Setting(tf32_kernels, f32, f32, list(gpu.BUGS)),
    "bf16-products": Setting(bf16_kernels, f32, f32, list(gpu.BUGS)),
    "fp8-accumulator": Setting(fp8_kernels, gpu.e4m3, bf16, ["3% too large", "64 dropped terms"]),
    "accumulate-16": Setting(accumulating_kernels, f16, f16, ["64 dropped terms"]),
}


def right_verdicts(setting, data, k, seeds):
    """Counts right results by verdict, each under the worst of the kernels tried with it."""
    verdicts = collections.Counter()
    for seed in seeds:
        rng = np.random.default_rng([seed, k])
        for inputs, results, attributes in SETTINGS[setting].kernels(data, rng, k):
            # A budget is an interval, so all pass if each element's extremes do.
            wide = np.array(results).astype(float)
            found = {
                optape.judge(
                    "matmul", inputs, x.astype(results[0].dtype), numerics=setting, **attributes
                ).verdict
                for x in (wide.min(0), wide.max(0))
            }
            worst = min(found, key=["fail", "suspect", "unchecked", "pass"].index)
            # A large bias may cancel the product, and leave too little to check.
            is_cancelled = worst == "unchecked" and len(inputs) == 3
            verdicts["cancelled" if is_cancelled else worst] += len(results)
    return verdicts


def missed_bugs(setting, k, seeds, m=48, n=48):
    """Counts the seeds on which each bug does not fail, on Gaussian data."""
    _, operand, result, bugs = SETTINGS[setting]
    missed = collections.Counter()
    for seed in seeds:
        a, b = gpu.operands("gaussian", np.random.default_rng([seed, k]), operand, k, m, n)
        for bug in bugs:
            wrong = gpu.BUGS[bug](a, b).astype(result)
            if optape.judge("matmul", [a, b], wrong, numerics=setting).verdict != "fail":
                missed[bug] += 1
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="the rarer cases get a tenth")
    parser.add_argument("--setting", action="append", choices=list(SETTINGS))
    arguments = parser.parse_args()
    few = range(max(1, arguments.seeds // 10))
    is_sound = True
    for setting, k in itertools.product(arguments.setting or SETTINGS, DEPTHS):
        for data in gpu.DATA:
            is_main = setting == "split-k-16" and data in MAIN_DATA
            seeds = range(arguments.seeds) if is_main else few
            verdicts = right_verdicts(setting, data, k, seeds)
            is_sound &= set(verdicts) <= {"pass", "cancelled", "pass" if is_main else "unchecked"}
            print(f"{setting}, K={k}, {data}, {len(seeds)} seeds: {dict(verdicts)}", flush=True)
        missed = missed_bugs(setting, k, few)
        is_sound &= not missed
        print(f"{setting}, K={k}, bugs missed in {len(few)} seeds: {dict(missed) or 'none'}")
    sys.exit(0 if is_sound else 1)


if __name__ == "__main__":
    np.seterr(over="ignore", invalid="ignore")
    main()
