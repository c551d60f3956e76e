"""Watches a call for what its arguments and results do not show.

That is a kernel's stray writes, the writes of other threads and processes, and the precision of
the Triton kernels that it launches.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from optape import _wire
from optape._hook import concurrency
from optape._library import checked, library


class _Launches(threading.local):
    """Counts this thread's launches of Triton kernels that multiply f32 in tf32."""

    with_tf32 = 0


launches = _Launches()


class Watch:
    """Make it before the call's inputs are read, and let it report before the call ends."""

    def __init__(self, tensors: Sequence[Any], updated: Sequence[Any] = ()) -> None:
        """Both are PyTorch's tensors: all that it takes, and those that it updates in place."""
        # Each looks at some memory again, and names the places that have changed.
        self.guards: list[Callable[[], list[str]]] = []
        self._threads = concurrency.other_threads() if concurrency.has_other_threads() else []
        self._time = concurrency.time_of(self._threads)
        self._is_shared = concurrency.has_other_processes() and concurrency.any_is_shared(tensors)
        self._updates_shared = self._is_shared and concurrency.any_is_shared(updated)
        self._tf32_launches = launches.with_tf32

    def was_concurrent(self) -> bool:
        """Whether something else may have written to the call's tensors since it began."""
        return self._is_shared or self._time != concurrency.time_of(self._threads)

    def report(self, recorder: int, token: int) -> None:
        annotation: dict[str, object] = {}
        if stray_writes := [place for guard in self.guards for place in guard()]:
            annotation["stray_writes"] = stray_writes
        if self.was_concurrent():
            annotation["concurrent"] = True
        if self._updates_shared:
            annotation["race"] = "it updates a tensor in place that other processes may write too"
        if launches.with_tf32 != self._tf32_launches:
            annotation["numerics"] = ["tf32"]
        if annotation:
            checked(library.optape_annotate_call(recorder, token, _wire.dump(annotation)))
