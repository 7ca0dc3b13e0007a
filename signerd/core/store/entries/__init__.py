"""The journal's entries: one class for each kind, with the fields that docs/reference/audit.md lists."""

from dataclasses import dataclass
from typing import ClassVar, Self, dataclass_transform

_made: set[type] = set()


@dataclass_transform(kw_only_default=True)
class Entry:
    """Declared as `class AgentRemoved(Entry, kind="agent.removed")`. Fields that are None are not written."""

    KIND: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.KIND = kind

    def __new__(cls, **_: object) -> Self:
        if cls not in _made:
            # At its first use, since making them all would slow the start of every command.
            for each in reversed(cls.__mro__[:-2]):
                dataclass(kw_only=True, repr=False, eq=False)(each)  # a repr could put an agent's text in a log
            _made.add(cls)
        return super().__new__(cls)
