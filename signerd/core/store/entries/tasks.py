"""A task's opening and end."""

from typing import Any

from signerd.core.store.entries import Entry


class TaskOpened(Entry, kind="task.opened"):
    """`name` and the purpose and labels in `terms` are the opener's words."""

    agent: str
    task: str
    parent: str | None
    name: str | None
    credential: str
    expires_at: int
    terms: dict[str, Any]


class TaskReopened(Entry, kind="task.reopened"):
    agent: str
    task: str


class TaskEnded(Entry, kind="task.ended"):
    agent: str
    task: str
    message: str
