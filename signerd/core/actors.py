"""Who acts, and what each may do."""

from enum import StrEnum
from typing import NamedTuple


class Caller(NamedTuple):
    """What a certificate stands for. Each transaction checks again that the credential and the task still hold."""

    credential: str  # the fingerprint of an operator-issued certificate: for a task, of the one that opened the first
    task: str | None = None
    agent: str | None = None  # the task's

    @property
    def actor(self) -> str:
        """As the journal names it."""
        return f"credential:{self.credential[:12]}"


class Role(StrEnum):
    VIEWER = "viewer"
    APPROVER = "approver"
    ADMIN = "admin"

    def includes(self, other: "Role") -> bool:
        return list(Role).index(self) >= list(Role).index(other)
