"""The journal's entries: one class for each kind, with the fields that docs/audit.md lists."""

from typing import ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Entry:
    """Declared as `class AgentRemoved(Entry, kind="agent.removed")`. Fields that are None are not written.

    mypy checks each as a dataclass. None is made into one, since that would slow the start of every command.
    """

    KIND: ClassVar[str]

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __init_subclass__(cls, kind: str = "") -> None:
        cls.KIND = kind
