"""One process's recording: its recorder, and which calls it wants."""

from __future__ import annotations

import fnmatch
import mmap
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from optape._hook import state
from optape._hook.held import HeldStorages
from optape._hook.settings import Settings
from optape._library import checked, library

_DEFAULT_MAX_TENSOR_SIZE = 2 << 30


def _read_switch(tape: str) -> mmap.mmap | bytes:
    """The byte that `optape run` flips for --start-after and --toggle-signal."""
    try:
        with open(os.path.join(tape, "switch"), "rb") as file:
            return mmap.mmap(file.fileno(), 1, access=mmap.ACCESS_READ)
    except FileNotFoundError:
        return b"\1"


def _names_of(op: str, module: str) -> list[str]:
    """All that a glob may match: the operator, short or long, the module, and those around it."""
    parts, path = op.split("."), module.split(".")
    enclosing = [".".join(path[:end]) for end in range(1, len(path) + 1)] if module else []
    return [op, ".".join(parts[:2]), *parts[1:2], *enclosing]


def _matches(globs: Sequence[str], names: Sequence[str]) -> bool:
    return any(
        fnmatch.fnmatchcase(name, glob.replace("::", ".")) for glob in globs for name in names
    )


class Session:
    def __init__(self, tape: str, settings: Settings, recorder: int | None = None) -> None:
        """Opens a recorder on the tape, unless it is given one."""
        self.settings = settings
        self.max_tensor_size = settings.max_tensor_size or _DEFAULT_MAX_TENSOR_SIZE
        # Never freed: another thread may be inside a call when the recording ends.
        self.recorder: int = recorder or checked(
            library.optape_recorder_open(
                os.fsencode(tape), settings.max_size, settings.max_tensor_size, settings.keep_last
            )
        )
        if settings.stop_on:
            library.optape_stop_on(self.recorder, settings.stop_on == "inf")
        # --stop-on looks at every element, so it needs tensors on the host.
        self.device_recorder = 0 if settings.stop_on else self.recorder
        self.held = HeldStorages(self.recorder)
        self.switch = b"\1" if recorder else _read_switch(tape)
        self.has_globs = bool(settings.include or settings.exclude)
        self.sample = settings.sample
        self.sample_counts: dict[tuple[object, ...], int] = {}
        self.step = 0
        self.is_in_scope = True
        self.open_collectives: list[Any] = []
        self._collectives_lock = threading.RLock()
        os.register_at_fork(after_in_child=self.open_collectives.clear)
        self._rank = 0
        self._marked_steps = 0
        self._selections: dict[tuple[str, str], bool] = {}
        self._notes: set[str] = set()
        self._update_scope()
        if os.environ.get("RANK", "").isdigit():
            self.set_rank(int(os.environ["RANK"]))

    def selects(self, op: str, module: str, function: str = "") -> bool:
        selected = self._selections.get((op, module))
        if selected is None:
            names, settings = _names_of(op, module), self.settings
            names += [function] if function else []
            included = not settings.include or _matches(settings.include, names)
            selected = included and not _matches(settings.exclude, names)
            self._selections[op, module] = selected
        return selected

    def admit(self, operator: Any) -> bytes | None:
        """Where an operator is being called, unless the call is not to be recorded."""
        if self.open_collectives:
            self.end_collectives()
        if not (self.is_in_scope and self.switch[0]):
            # Writes go unseen from here on.
            self.held.release_all()
            return None
        self.held.confirm_if_due()
        if not operator.is_listed:
            return None
        site = state.locate()
        return (
            None if self.has_globs and not self.selects(operator.name, site.module) else site.text
        )

    def records_everything(self) -> bool:
        return self.is_in_scope and bool(self.switch[0]) and not (self.has_globs or self.sample)

    def end_collectives(self) -> None:
        """Stores what the finished ones received, before the program can change it."""
        with self._collectives_lock:
            for pending in [*self.open_collectives]:
                if pending.try_to_end():
                    self.open_collectives.remove(pending)

    def set_rank(self, rank: int) -> None:
        self._rank = rank
        library.optape_set_rank(self.recorder, rank)
        self._update_scope()

    def count_step(self, is_marked: bool) -> None:
        self._marked_steps += is_marked
        self.step = self._marked_steps or self.step + 1
        self._update_scope()

    def _update_scope(self) -> None:
        settings = self.settings
        self.is_in_scope = (
            self.step >= settings.first_step
            and (settings.end_step is None or self.step < settings.end_step)
            and (not settings.ranks or self._rank in settings.ranks)
        )

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.add(text)
            library.optape_note(self.recorder, text.encode(errors="replace"))

    def note_python(self) -> None:
        library.optape_note_python(self.recorder, os.fsencode(sys.executable))

    def note_termination(self, process: int) -> None:
        library.optape_note_termination(self.recorder, process)

    def close(self) -> None:
        self.end_collectives()
        self.held.release_all()
        library.optape_recorder_close(self.recorder)
