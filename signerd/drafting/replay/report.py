"""What a replay found."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from signerd.audit.hash_chain import ParsedEntry
from signerd.queries.archived import Gap

Result = Literal["signed", "held", "denied"]


class Outcome(NamedTuple):
    result: Result
    cost: int = 0
    tag: str = ""
    message: str = ""


class Change(NamedTuple):
    entry: ParsedEntry
    was: Outcome
    now: Outcome

    @property
    def cost(self) -> int:
        return self.now.cost or self.was.cost


class Cause(NamedTuple):
    agent: str
    was: Result
    now: Result
    tag: str  # of the rule that now stands in the way or, if none does, of the one that did


@dataclass
class Sums:
    requests: Counter[Result] = field(default_factory=Counter)
    spent: int = 0

    def add(self, outcome: Outcome) -> None:
        self.requests[outcome.result] += 1
        self.spent += outcome.cost if outcome.result == "signed" else 0


@dataclass
class Report:
    most_listed: int
    gap: Gap | None = None  # its windows reach into archived time
    requests: int = 0
    kept: int = 0  # denied for a cause that no policy changes, or that cannot be judged again
    counted: int = 0  # denials that the journal holds only as counts. They are not among the requests
    spared: int = 0  # later attempts at what the draft would have signed already
    policies: set[str] = field(default_factory=set)  # that decided them at the time
    was: dict[str, Sums] = field(default_factory=lambda: defaultdict(Sums))  # by agent
    now: dict[str, Sums] = field(default_factory=lambda: defaultdict(Sums))
    counts: Counter[Cause] = field(default_factory=Counter)
    costs: Counter[Cause] = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)  # the first few

    def add(self, entry: ParsedEntry, was: Outcome, now: Outcome | None) -> None:
        """`now` is None for an attempt that the draft would have made needless."""
        agent = entry["agent"]
        self.requests += 1
        self.policies.add(entry["policy"])
        self.was[agent].add(was)
        if now is None:
            self.spared += 1
            return
        self.now[agent].add(now)
        if now.result != was.result:
            change, cause = Change(entry, was, now), Cause(agent, was.result, now.result, now.tag or was.tag)
            self.counts[cause] += 1
            self.costs[cause] += change.cost
            if len(self.changes) < self.most_listed:
                self.changes.append(change)
