"""What to record. `optape run` hands these over as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Settings:
    include: list[str] = field(default_factory=list)
    exclude: list[str] = field(default_factory=list)
    sample: int = 0
    first_step: int = 0
    end_step: int | None = None
    ranks: list[int] = field(default_factory=list)
    max_size: int = 0
    max_tensor_size: int = 0
    keep_last: int = 0
    stop_on: str = ""
    against_eager: bool = False
