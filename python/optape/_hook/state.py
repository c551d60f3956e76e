"""What the parts of the hook share. It imports nothing, so any process can afford it."""

from __future__ import annotations

import _thread
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable

    from optape._hook.mode import RecordingMode
    from optape._hook.session import Session
    from optape._hook.sites import Site

# Where calls go; None lets them pass.
session: Session | None = None

# Set once PyTorch is imported and prepared.
mode: RecordingMode | None = None
locate: Callable[[], Site]


class _Thread(_thread._local):
    is_tuning = False  # An autotuner is timing a trial, which recording would slow down.


thread = _Thread()
