"""Assertions for kernel tests, with no tolerance to choose."""

from __future__ import annotations

import warnings
from typing import Any

from optape._judge import judge

__all__ = ["assert_correct"]


def assert_correct(op: str, inputs: object, output: object, **attributes: Any) -> None:
    """Raises AssertionError unless rounding explains `output`; arguments as for `optape.judge`.

    An output that cannot be checked fails too, since such a test could never catch a bug. One
    that is only suspect gives a warning.
    """
    __tracebackhide__ = True
    judgement = judge(op, inputs, output, **attributes)
    if judgement.verdict == "suspect":
        warnings.warn(f"{op}: {judgement}", stacklevel=2)
    elif not judgement.ok:
        raise AssertionError(f"{op}: {judgement}")
