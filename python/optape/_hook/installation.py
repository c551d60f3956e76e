"""Prepares an imported PyTorch for recording, once for each process."""

from __future__ import annotations

import functools
import multiprocessing.popen_fork
import multiprocessing.util
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from optape._hook import (
    autocast,
    backward,
    collectives,
    compiled,
    composites,
    custom_functions,
    imports,
    launches,
    mode,
    modules,
    native,
    sites,
    state,
    uncompiled,
)


def install() -> None:
    if state.mode is not None:
        native.forget()
        _adopt_rank()
        return
    if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 8):
        raise RuntimeError(f"PyTorch {torch.__version__} is older than 2.8")
    if not hasattr(TorchDispatchMode, "supports_higher_order_operators"):
        _adapt_to_torch_2_8()
    _hide_from_dynamo(mode.RecordingMode.__torch_dispatch__)
    composites.install(_hide_from_dynamo)
    compiled.install(_hide_from_dynamo)
    uncompiled.install(_hide_from_dynamo)
    backward.install(_hide_from_dynamo)
    custom_functions.install(_hide_from_dynamo)
    autocast.install(_hide_from_dynamo)
    launches.install(_hide_from_dynamo)
    modules.install(_hide_from_dynamo)
    _follow_replaced_kernels()
    _follow_exports()
    imports.when_imported("torch.distributed.distributed_c10d", collectives.follow_waits)
    imports.when_imported("torch.distributed.distributed_c10d", _follow_rank)
    _count_optimizer_steps()
    _follow_worker_processes()
    _hide_from_dynamo(native._plan)
    state.locate = sites.locate
    state.mode = mode.RecordingMode()  # type: ignore[no-untyped-call]
    native.load(state.mode)


def _hide_from_dynamo(function: Callable[..., Any], with_callees: bool = True) -> None:
    """Between graph breaks Dynamo would try to compile the hook itself."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    callees = skip if with_callees else frames._FrameAction.DEFAULT
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, callees))


def _adapt_to_torch_2_8() -> None:
    """It sends a higher-order operator only to the modes that have a rule for it."""
    for function in torch._ops._higher_order_ops.values():

        def rule(own: Any, *args: Any, _function: Any = function, **kwargs: Any) -> Any:
            return own.__torch_dispatch__(_function, (), args, kwargs)

        function.py_impl(mode.RecordingMode)(rule)


def _follow_replaced_kernels() -> None:
    """A kernel that is registered for one of PyTorch's operators is not PyTorch's own."""
    register: Any = torch.library.Library.impl

    @functools.wraps(register)
    def register_and_note(*args: Any, **kwargs: Any) -> None:
        register(*args, **kwargs)
        mode.recheck_kernels()

    torch.library.Library.impl = register_and_note  # type: ignore[method-assign]


def _follow_exports() -> None:
    export = torch.Tensor.__dlpack__

    @functools.wraps(export)
    def note_and_export(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if state.session is not None:
            state.session.held.note_export(tensor)
        return export(tensor, *args, **kwargs)

    torch.Tensor.__dlpack__ = note_and_export  # type: ignore[method-assign,assignment]


def _adopt_rank() -> None:
    distributed = torch.distributed
    if state.session is not None and distributed.is_available() and distributed.is_initialized():
        state.session.set_rank(distributed.get_rank())


def _follow_rank(c10d: Any) -> None:
    """Launchers other than torchrun give a process its rank only in init_process_group."""
    update = c10d._update_default_pg

    @functools.wraps(update)
    def update_and_adopt(group: object) -> None:
        update(group)
        _adopt_rank()

    c10d._update_default_pg = update_and_adopt
    _adopt_rank()


def _count_optimizer_steps() -> None:
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def count(*_: object) -> None:
        if state.session is not None:
            state.session.count_step(is_marked=False)

    register_optimizer_step_post_hook(count)


def _close_session() -> None:
    if state.session is not None:
        state.session.close()


def _close_when_worker_ends(_: object = None) -> None:
    # A forked worker ends in os._exit, which skips atexit.
    multiprocessing.util.Finalize(None, _close_session, exitpriority=-1000)


def _follow_worker_processes() -> None:
    multiprocessing.util.register_after_fork(_close_session, _close_when_worker_ends)
    if multiprocessing.parent_process() is not None:
        _close_when_worker_ends()
    popen_class: Any = multiprocessing.popen_fork.Popen
    terminate = popen_class.terminate

    @functools.wraps(terminate)
    def note_and_terminate(popen: Any) -> None:
        # DataLoader, Pool and the interpreter's exit end daemons so, perhaps within a call.
        for child in multiprocessing.active_children():
            if state.session is not None and child.daemon and child.pid == popen.pid:
                state.session.note_termination(popen.pid)
        terminate(popen)

    popen_class.terminate = note_and_terminate
