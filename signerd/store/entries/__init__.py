"""The journal's entries: one class for each kind, with the fields that docs/audit.md lists."""

from dataclasses import dataclass
from typing import ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Entry:
    """Declared as `class AgentRemoved(Entry, kind="agent.removed")`. Fields that are None are not written."""

    KIND: ClassVar[str]

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.KIND = kind
        # A repr could put an agent's text in a log, and making one for each class slows every command's start.
        dataclass(frozen=True, kw_only=True, repr=False, eq=False)(cls)
