"""Adds to torch.compile's log the line of the `torch.compile(...)` behind each compilation.

PyTorch logs where a compiled function was called, which may be far from where it was made.
"""

from __future__ import annotations

import functools
import linecache
import logging
import os
import sys
from types import FrameType
from typing import Any

from optape._hook import imports

_SITE = "_optape_site"


def follow() -> None:
    imports.when_imported("torch._dynamo.eval_frame", _note_sites)


def _frames() -> list[FrameType]:
    frames = [sys._getframe(1)]
    while frames[-1].f_back is not None:
        frames.append(frames[-1].f_back)
    return frames


def _caller_of_pytorch() -> dict[str, Any] | None:
    for frame in _frames():
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "optape"):
            file, line = frame.f_code.co_filename, frame.f_lineno
            code = linecache.getline(file, line).strip()
            return {"file": file, "line": line, "function": frame.f_code.co_name, "code": code}
    return None


def _note_sites(module: Any) -> None:
    """Each call of torch.compile makes one context, which its compiled function keeps."""
    kind = getattr(module, "OptimizeContext", None)
    if kind is None:
        return
    construct = kind.__init__

    @functools.wraps(construct)
    def construct_and_note(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        setattr(self, _SITE, _caller_of_pytorch())

    kind.__init__ = construct_and_note
    logging.getLogger("torch.__trace").addFilter(_add_site)


def _add_site(record: logging.LogRecord) -> bool:
    """The site goes within the record's own data, where other readers pass over it."""
    start: Any = getattr(record, "metadata", {}).get("dynamo_start")
    for frame in _frames() if isinstance(start, dict) else ():
        if os.path.basename(frame.f_code.co_filename) == "eval_frame.py":
            site = getattr(frame.f_locals.get("self"), "__dict__", {}).get(_SITE)
            if site is not None:
                start["compiled_at"] = site
                break
    return True
