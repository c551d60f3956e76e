"""A private library with no reference. FAULT, in the environment, spoils one function."""

import enum
import os

import torch


def _is_faulty(name):
    return os.environ.get("FAULT") == name


class Mode(enum.IntEnum):
    PLAIN = 0
    TWICE = 1


def append(cache, token, place):
    if not _is_faulty("append"):
        cache[place] = token
    return token * 2


def into(x, *, out):
    return x + 1 if _is_faulty("into") else torch.add(x, 1, out=out)


def total(x):
    return float(x.sum()) + _is_faulty("total")


def ones(x):
    return torch.ones(1 if _is_faulty("ones") else len(x), 4)


def largest(x):
    return x.argmax(-1) + _is_faulty("largest")


def nans(x):
    return x.log()


def neighbour(x):
    y = x.bfloat16()
    return (y.view(torch.int16) + _is_faulty("neighbour")).view(torch.bfloat16)


def fp8(x):
    return x.to(torch.float8_e4m3fn)


def listed(x):
    return [x + 1, None, [x.int(), "text"]]


def nothing(x):
    x.mul_(2)


def nested(pair, options, mode, dtype):
    assert isinstance(pair, tuple)
    assert isinstance(options["more"], list)
    assert isinstance(mode, Mode)
    return ((pair[0] + pair[1] + options["more"][0]) * (1 + mode)).to(dtype)


def collect(x, into, shape):
    into.append(x * (shape[0] + _is_faulty("collect")))


def converted(x, dtype):
    return x.astype(dtype)


class Counter:
    def __init__(self, start):
        self.sum = start.clone()

    def add(self, x):
        self.sum += x
        return self.sum.clone()
