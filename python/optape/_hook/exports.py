"""Keeps the log of torch.export.draft_export with the other logs of `optape run`."""

from __future__ import annotations

import functools
import os
from typing import Any

from optape._hook import imports


def follow() -> None:
    folder = os.environ["OPTAPE_TRACE"]
    imports.when_imported("torch.export._draft_export", functools.partial(_redirect, folder))


def _redirect(folder: str, module: Any) -> None:
    """Left alone it writes to the temporary folder, and ends the ordinary log for good."""
    capture = getattr(module, "CaptureStructuredTrace", None)
    if capture is None:
        return
    enter, leave = capture.__enter__, capture.__exit__

    def redirect_and_enter(self: Any) -> Any:
        self.root_dir, self.handlers_before = folder, list(self.logger.handlers)
        return enter(self)

    def leave_and_restore(self: Any, *exception: object) -> Any:
        result = leave(self, *exception)
        for handler in self.handlers_before:
            self.logger.addHandler(handler)
        return result

    capture.__enter__, capture.__exit__ = redirect_and_enter, leave_and_restore
