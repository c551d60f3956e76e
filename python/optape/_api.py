"""The decorator. A library imports this even where nothing is logged, so it loads little."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from optape._functions.declarations import Declaration, declare, declared_early
from optape._hook import state

_Target = TypeVar("_Target")


def _is_wanted() -> bool:
    levels = (os.environ.get(f"{owner}_LOGLEVEL") for owner in ("OPTAPE", "MATE", "FLASHINFER"))
    level = next(filter(None, levels), "0")
    return level != "0" or "OPTAPE_RECORD" in os.environ or state.session is not None


@overload
def api(target: _Target, /, **options: Any) -> _Target: ...
@overload
def api(target: None = None, /, **options: Any) -> Callable[[_Target], _Target]: ...
def api(
    target: Any = None,
    /,
    *,
    like: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    reference: Callable[..., Any] | None = None,
    numerics: str | Sequence[str] = (),
    **attributes: Any,
) -> Any:
    """Logs or records the calls of a function, a method, a class or a Triton kernel.

    Unless OPTAPE_LOGLEVEL or `optape run` asks for that, the target itself is returned.

    `like` names the core op that it computes, with fixed `attributes`; `arguments` maps the op's
    names, "out" or "ignore" to the target's parameters. Or `reference` takes the same arguments and
    computes the same. `numerics` names the reduced precision that it uses, such as "tf32".
    """
    if like is not None and reference is not None:
        raise TypeError("optape.api takes like= or reference=, not both")
    if like is None and (arguments or attributes):
        raise TypeError(f"optape.api: {[*attributes, 'arguments'][0]}= needs like=")
    settings = numerics.split(",") if isinstance(numerics, str) else numerics
    declaration = Declaration(like, dict(arguments or {}), attributes, reference, tuple(settings))

    def decorate(target: Any) -> Any:
        declare(target, declaration)
        if not _is_wanted():
            declared_early(target)
            return target
        from optape._functions.wrapping import wrap_decorated

        return wrap_decorated(target, declaration)

    return decorate if target is None else decorate(target)
