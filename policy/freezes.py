"""What a freeze covers."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from policy.verdict import Code, Denial

Kind = Literal["all", "agent", "team", "payee", "customer"]


@dataclass(frozen=True, slots=True)
class Freeze:
    kind: Kind
    subject: str = ""  # an agent's or a team's name, a payee's origin or address, or AGENT/CUSTOMER
    name: str = ""  # the payee's name when it was frozen
    # The addresses pinned for that origin. They are frozen too, since the origin is only the agent's claim.
    addresses: tuple[str, ...] = ()
    reason: str = ""
    actor: str = ""
    at: int = 0
    # Whoever has been in the team since it was frozen. Each new policy adds to them, so that no edit lifts it.
    agents: frozenset[str] = frozenset()

    @property
    def customer(self) -> tuple[str, str] | None:
        """The agent and the name, if it is a customer's."""
        return self.subject.partition("/")[::2] if self.kind == "customer" else None

    def covers(self, agent: str, origin: str | None = None, payee: str | None = None) -> bool:
        """A customer's covers no agent. There can be too many to try in turn, so see `Customer.frozen`."""
        if self.kind == "payee":
            return self.subject in (origin, payee) or payee in self.addresses
        return agent in self.agents if self.kind == "team" else self.kind == "all" or self.subject == agent

    def __str__(self) -> str:
        if self.kind == "all":
            return "everything"
        return f"{self.kind} {self.name} ({self.subject})" if self.name else f"{self.kind} {self.subject}"


def frozen(freezes: Iterable[Freeze], agent: str, origin: str | None = None, payee: str | None = None) -> Denial | None:
    for freeze in freezes:
        if freeze.covers(agent, origin, payee):
            named = f"{freeze.kind.capitalize()} {freeze.subject}"
            what = {"all": "All signing", "payee": "This payee"}.get(freeze.kind, named)
            return Denial(Code.FROZEN, f"frozen.{freeze.kind}", f"{what} is frozen until an operator lifts the freeze.")
    return None
