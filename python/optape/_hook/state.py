"""What the parts of the hook share. It imports nothing, so any process can afford it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from optape._hook.mode import RecordingMode
    from optape._hook.session import Session

# Where calls go; None lets them pass.
session: Session | None = None

# Set once PyTorch is imported and prepared.
mode: RecordingMode | None = None
