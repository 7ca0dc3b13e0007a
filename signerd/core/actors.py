"""Who acts, and what each may do. Every action of the core that needs a right asks `Actor.require` for it."""

from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import NamedTuple, Self

from signerd.errors import Forbidden


class Right(Enum):
    LOOK = auto()  # at all of the console
    FREEZE = auto()  # anything. Without it, a credential can still freeze its own agents
    REWORD_FREEZE = auto()  # replace the reason of one that is in place
    CLOSE_TASK = auto()  # any. Without it, a credential can still close its own
    APPROVE = auto()  # and deny
    UNFREEZE = auto()
    OVERRIDE_QUORUM = auto()
    ADMINISTER = auto()  # policies, agents, credentials, operators, the clock, the books and copies of the store


class Role(StrEnum):
    VIEWER = "viewer"
    APPROVER = "approver"
    ADMIN = "admin"
    HOST = "host"  # whoever has a shell there could edit the store anyway
    AGENT = "agent"
    GUARD = "guard"


_VIEWING = {Right.LOOK, Right.FREEZE, Right.REWORD_FREEZE, Right.CLOSE_TASK}
RIGHTS: dict[Role, set[Right]] = {
    Role.VIEWER: _VIEWING,
    Role.APPROVER: {*_VIEWING, Right.APPROVE},
    Role.ADMIN: {*_VIEWING, Right.APPROVE, Right.UNFREEZE},
    Role.HOST: set(Right),
    Role.AGENT: set(),
    Role.GUARD: {Right.FREEZE},
}


class Kind(StrEnum):
    """How an actor came in. The values are the journal's."""

    SHELL = "shell"
    OPERATOR = "operator"  # with a passkey, so two of them are two people
    LOCAL_LINK = "console"
    CREDENTIAL = "credential"
    SIGNERD = "signerd"


@dataclass(frozen=True, slots=True)
class Actor:
    kind: Kind
    name: str = ""
    role: Role | None = field(default=None, compare=False)  # with none, it has no right
    agents: frozenset[str] = field(default=frozenset(), compare=False)  # a credential's own
    task: str | None = field(default=None, compare=False)  # if it came with a task's certificate

    def __str__(self) -> str:
        """As the journal names it."""
        return f"{self.kind}:{self.name}" if self.name else str(self.kind)

    @classmethod
    def shell(cls, account: str) -> Self:
        return cls(Kind.SHELL, account, Role.HOST)

    @classmethod
    def recorded(cls, text: str) -> Self:
        """One that the store names. It has no role, so reading the store gives nobody a right."""
        kind, _, name = text.partition(":")
        return cls(Kind(kind), name)

    def may(self, right: Right) -> bool:
        return self.role is not None and right in RIGHTS[self.role]

    def require(self, right: Right) -> None:
        if not self.may(right):
            least = next(role for role, rights in RIGHTS.items() if right in rights)
            who = {Role.VIEWER: "an operator", Role.HOST: "a shell on the signer's host"}.get(least, f"an {least}")
            raise Forbidden(f"Only {who} can do that, and your role is {self.role or 'none'}.")


SIGNERD = Actor(Kind.SIGNERD)


class Caller(NamedTuple):
    """What a certificate stands for. Each transaction checks again that the credential and the task still hold."""

    credential: str  # the fingerprint of an operator-issued certificate: for a task, of the one that opened the first
    task: str | None = None
    agent: str | None = None  # the task's
    customer: str | None = None  # the task's, or else the one that this call names
    outermost: str | None = None  # the task at the top, if its own is below that. Only the throttle goes by it

    @property
    def job(self) -> str | None:
        return self.outermost or self.task

    @property
    def actor(self) -> Actor:
        """For the journal. Only the credential's record in the store gives it a role."""
        return Actor(Kind.CREDENTIAL, self.credential[:12], task=self.task)
