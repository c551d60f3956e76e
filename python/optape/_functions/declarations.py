"""What the author of a function says about how to judge it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple


class Declaration(NamedTuple):
    like: str | None
    arguments: dict[str, Any]
    attributes: dict[str, Any]
    reference: Callable[..., Any] | None
    numerics: tuple[str, ...]

    def context(self) -> dict[str, Any]:
        """As src/core/stored_call.cc reads it."""
        if self.like is None:
            return {}
        return {
            "like.op": self.like,
            **{f"like.argument.{role}": name for role, name in self.arguments.items()},
            **{f"like.attribute.{name}": value for name, value in self.attributes.items()},
        }


NOTHING = Declaration(None, {}, {}, None, ())


def declare(target: Any, declaration: Declaration) -> None:
    """Leaves it on the target, where a later hook finds it."""
    if declaration != NOTHING:
        with contextlib.suppress(AttributeError):
            getattr(target, "__func__", target)._optape_declaration = declaration


# Targets that were decorated while nothing was logged or recorded, and so were left unwrapped.
unwrapped: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()


def declared_early(target: Any) -> None:
    """Remembers the target for a later optape.recording()."""
    target = target.fget if isinstance(target, property) else getattr(target, "__func__", target)
    with contextlib.suppress(TypeError):
        unwrapped[target] = None


def declaration_of(target: Any) -> Declaration:
    declaration: Declaration = getattr(target, "_optape_declaration", NOTHING)
    return declaration
