"""What a freeze covers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from policy.verdict import Code, Denial

Kind = Literal["all", "agent", "payee"]


@dataclass(frozen=True, slots=True)
class Freeze:
    kind: Kind
    subject: str = ""  # an agent's name, or a payee's origin or address
    name: str = ""  # the payee's name when it was frozen
    # The addresses pinned for that origin. They are frozen too, since the origin is only the agent's claim.
    addresses: tuple[str, ...] = ()
    reason: str = ""
    actor: str = ""
    at: int = 0

    def covers(self, agent: str, origin: str | None = None, payee: str | None = None) -> bool:
        if self.kind == "payee":
            return self.subject in (origin, payee) or payee in self.addresses
        return self.kind == "all" or self.subject == agent

    def __str__(self) -> str:
        if self.kind == "all":
            return "everything"
        return f"{self.kind} {self.name} ({self.subject})" if self.name else f"{self.kind} {self.subject}"


def frozen(freezes: Iterable[Freeze], agent: str, origin: str | None = None, payee: str | None = None) -> Denial | None:
    for freeze in freezes:
        if freeze.covers(agent, origin, payee):
            what = {"all": "All signing", "agent": f"Agent {agent}", "payee": "This payee"}[freeze.kind]
            return Denial(Code.FROZEN, f"frozen.{freeze.kind}", f"{what} is frozen until an operator lifts the freeze.")
    return None
