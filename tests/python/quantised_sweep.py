"""Counts the planted bugs in quantised kernels that optape and two usual rules catch.

Each rule compares with the right kernel on the same codes, which is the best that it can be given.
A quantiser's output is compared as the values that it stands for.
"""

import numpy as np

import optape
from quantised_zoo import BUGS, INT4_BUGS

SEEDS = 100


def values_of(output):
    return output[0] * output[1] if isinstance(output, list) else output.astype(np.float64)


def count(kernel, bug, **options):
    caught = np.zeros(3, int)
    for seed in range(SEEDS):
        op, inputs, output, attributes = kernel(np.random.default_rng(seed), bug, **options)
        right = kernel(np.random.default_rng(seed), None, **options)[2]
        assert optape.judge(op, inputs, right, **attributes).ok
        actual, expected = values_of(output), values_of(right)
        caught += [
            optape.judge(op, inputs, output, **attributes).verdict == "fail",
            not np.allclose(actual, expected, rtol=1e-2, atol=1e-2),
            np.square(actual - expected).sum() / np.square(expected).sum() > 5e-4,
        ]
    return "".join(f"{number:12}" for number in caught)


def main():
    print(f"{f'caught, of {SEEDS}':64}{'optape':>12}{'1e-2':>12}{'NMSE 5e-4':>12}")
    for bug, kernel in BUGS.items():
        print(f"{bug:64}{count(kernel, bug)}")
    for bug in INT4_BUGS:
        print(f"{bug + ', in one group of one column':64}{count(BUGS[bug], bug, is_rare=True)}")


if __name__ == "__main__":
    main()
