"""Assertions for kernel tests, with no tolerance to choose."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from optape._judge import judge

__all__ = ["assert_correct", "assert_matches"]


def _words(given: Any) -> list[str]:
    items = given if isinstance(given, (list, tuple)) else [given]
    return [str(item).removeprefix("torch.") for item in items]


def assert_matches(
    kernel: Callable[..., Any],
    reference: Callable[..., Any] | str,
    inputs: Any,
    *,
    pins: str | Sequence[str] = (),
    may_write: str | Sequence[str] = (),
    numerics: str | Sequence[str] = (),
    dtypes: Any = (),
    huge: bool = False,
    device: Any = None,
    seed: int = 0,
    probe: str = "",
    timeout: float = 120,
    **attributes: Any,
) -> None:
    """Raises AssertionError if `kernel` differs from `reference` on inputs made from the example.

    This is `optape test` as a function, and its keywords are that command's options. The reference
    may be the name of a core op, whose attributes are any further keywords.
    """
    __tracebackhide__ = True
    from optape._testing.in_process import run_test
    from optape._testing.subject import Subject

    if attributes and not isinstance(reference, str):
        raise TypeError(f"assert_matches has no option '{min(attributes)}'")
    name = getattr(kernel, "__name__", type(kernel).__name__)
    subject = Subject(
        name, kernel, reference, lambda: inputs, _words(pins), _words(may_write), attributes
    )
    options = {"numerics": _words(numerics), "dtypes": _words(dtypes), "huge": huge, "seed": seed}
    options |= {"device": str(device or ""), "probe": probe, "timeout": timeout}
    answer = run_test(subject, options)
    if not answer["is_accepted"]:
        raise AssertionError(answer["text"])
    if answer["has_warnings"]:
        warnings.warn(answer["text"], stacklevel=2)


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
