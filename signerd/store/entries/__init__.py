"""The journal's entries: one class for each kind, with the fields that docs/audit.md lists."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self, dataclass_transform


@dataclass_transform(kw_only_default=True)
class Entry:
    """Declared as `class AgentRemoved(Entry, kind="agent.removed")`. Fields that are None are not written."""

    KIND: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.KIND = kind

    def __new__(cls, **_: object) -> Self:
        _make_dataclass(cls)
        return super().__new__(cls)


@cache  # at its first use: making them all would slow the start of every command
def _make_dataclass(kind: type) -> None:
    for each in reversed(kind.__mro__[:-2]):
        # No repr, which could put an agent's text in a log.
        dataclass(kw_only=True, repr=False, eq=False)(each)
