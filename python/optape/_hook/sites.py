"""Where in the program a call is made.

Hooks on modules and function modes would turn PyTorch's fast paths off, so this reads the stack.
"""

from __future__ import annotations

import linecache
import os
import sys
import threading
import weakref
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from optape import _wire

_MOST_KEPT = 65536
LIBRARY_FOLDERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
)
_MODULE_CALL = torch.nn.Module._call_impl.__code__
_BACKWARD_PASS = torch.autograd.graph._engine_run_backward.__code__
_CHECKPOINTING = os.path.join(LIBRARY_FOLDERS[0], "utils", "checkpoint.py")
_current_node = torch._C._current_autograd_node
_next_node_number = torch._C._autograd._get_sequence_nr


class Site(NamedTuple):
    file: str
    line: int
    module: str
    text: bytes  # As the recorder takes it.


class _Running(threading.local):
    # The path of the innermost module call, where modules.py knows it. Reading it from the
    # stack takes longer than all the rest.
    module = ""


running = _Running()
_is_library: dict[str, bool] = {}
_sites: dict[tuple[object, ...], Site] = {}
_kept_code: list[CodeType] = []  # So that the ids in the keys of _sites stay unique.
_module_paths: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
_modules_at: dict[tuple[int, int], str] = {}
_forward_sites: dict[int, Site] = {}


def _make_site(file: str, line: int, module: str, backward: str = "") -> Site:
    code = linecache.getline(file, line).strip()[:200]
    fields = {"file": file, "line": line, "code": code, "module": module, "backward": backward}
    return Site(file, line, module, _wire.dump(fields))


def _name_modules(innermost: torch.nn.Module) -> None:
    """Names each running module by its path in the outermost one that holds it."""
    modules = [innermost]
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if frame.f_code is _MODULE_CALL:
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    named: set[int] = set()
    for root in reversed(modules):
        if id(root) in named:
            continue
        for path, module in root.named_modules():
            if id(module) not in named:
                named.add(id(module))
                _module_paths[id(module)] = weakref.ref(module), path or type(root).__name__


def path_of(module: torch.nn.Module) -> str:
    entry = _module_paths.get(id(module))
    if entry is None or entry[0]() is not module:
        if len(_module_paths) > 16 * _MOST_KEPT:
            _module_paths.clear()
        _name_modules(module)
        entry = _module_paths[id(module)]
    return entry[1]


def _is_recomputing() -> bool:
    """Whether the running autograd node has called forward code, as checkpointing does."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None and frame.f_code is not _BACKWARD_PASS:
        if frame.f_code is _MODULE_CALL or frame.f_code.co_filename == _CHECKPOINTING:
            return True
        frame = frame.f_back
    return False


def _from_stack() -> Site:
    frame: FrameType | None = sys._getframe(2)
    user, module = None, running.module
    while frame is not None and (user is None or not module):
        code = frame.f_code
        if code is _MODULE_CALL:
            module = module or path_of(frame.f_locals["self"])
        elif user is None:
            is_library = _is_library.get(code.co_filename)
            if is_library is None:
                is_library = code.co_filename.startswith(LIBRARY_FOLDERS)
                _is_library[code.co_filename] = is_library
            if not is_library:
                user = frame
        frame = frame.f_back
    if user is None:
        return _make_site("", 0, module)
    place = id(user.f_code), user.f_lasti
    if not module and _current_node() is not None:
        # What checkpointing recomputes is no longer within the module that first ran it.
        module = _modules_at.get(place, "")
    _modules_at[place] = module
    key = *place, module
    site = _sites.get(key)
    if site is None:
        if len(_sites) >= _MOST_KEPT:
            _sites.clear()
            _kept_code.clear()
            _modules_at.clear()
        _kept_code.append(user.f_code)
        site = _sites[key] = _make_site(user.f_code.co_filename, user.f_lineno or 0, module)
    return site


def locate() -> Site:
    """A call of the backward pass is placed at the forward call that it belongs to."""
    node = _current_node()
    if node is None or _is_recomputing():
        site = _from_stack()
        # Autograd numbers a node just before its operator runs.
        number = _next_node_number() - 1
        if number not in _forward_sites:
            _forward_sites[number] = site
            if len(_forward_sites) > 4 * _MOST_KEPT:
                for old in list(_forward_sites)[: 2 * _MOST_KEPT]:
                    _forward_sites.pop(old, None)
        return site
    forward = _forward_sites.get(node._sequence_nr()) or _from_stack()
    key = forward.text, node.name()
    backward = _sites.get(key)
    if backward is None:
        backward = _sites[key] = _make_site(forward.file, forward.line, forward.module, key[1])
    return backward
