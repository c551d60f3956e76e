"""Tests right and wrong kernels over many seeds. `make check-kernels` runs it.

It exits 1 on a false alarm, or if under 95% of the wrong kernels fail.
"""

import argparse
import fnmatch
import multiprocessing
import time

import torch

import torch_subjects
import triton_subjects
from optape.testing import assert_matches

CASES = {case.__name__: case for case in torch_subjects.CASES + triton_subjects.CASES}


def complaint(name, is_wrong, seed, **options):
    """What assert_matches says, or nothing."""
    torch.manual_seed(seed)
    try:
        assert_matches(*CASES[name](is_wrong), seed=seed, **options)
    except AssertionError as error:
        return str(error)
    return ""


def _timed(job):
    torch.set_num_threads(1)
    start = time.monotonic()
    return job, complaint(*job), time.monotonic() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--case", default="*", help="a glob on the cases' names")
    parser.add_argument("--jobs", type=int, default=multiprocessing.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="print each finding")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    names = fnmatch.filter(CASES, options.case)
    jobs = [
        (name, is_wrong, seed) for seed in seeds for name in names for is_wrong in (False, True)
    ]
    failed = {False: 0, True: 0}
    with multiprocessing.get_context("spawn").Pool(options.jobs) as pool:
        for (name, is_wrong, seed), text, seconds in pool.imap(_timed, jobs):
            failed[is_wrong] += bool(text)
            if bool(text) != is_wrong or options.verbose:
                kind = "wrong" if is_wrong else "right"
                print(f"{name}, {kind}, seed {seed}, {seconds:.1f} s: {text}", flush=True)
    count = len(jobs) // 2
    print(
        f"{failed[True]} of {count} wrong kernels failed, and {failed[False]} of {count} right ones"
    )
    raise SystemExit(failed[False] > 0 or failed[True] < 0.95 * count)


if __name__ == "__main__":
    main()
