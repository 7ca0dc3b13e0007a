"""A policy after it has been read: names resolved, defaults filled in, every value typed.

Times are Unix milliseconds and durations are milliseconds. Money is millionths of the currency.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from policy.address import Address
from policy.assets import Asset
from policy.descriptions import Description
from policy.money import Money
from policy.origin import Origin
from policy.prices import Price
from policy.verdict import Action
from policy.window import Window

AGENT_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}\Z")

EXACT = "exact"  # the scheme of whatever names none
UPTO = "upto"  # metered: the amount is a ceiling, and the seller settles any part of it

Limits = Mapping[Window, Money]
Unlisted = Literal["allow", "ask", "deny"]


@dataclass(frozen=True, slots=True)
class Probe:
    """A request that `payee check` sends to see a payee's price. No rule reads it."""

    method: str
    path: str  # with its query, if it has one
    body: str = ""


@dataclass(frozen=True, slots=True)
class Payee:
    name: str
    origin: Origin
    pay_to: frozenset[Address] | None  # None for `pay_to = "any"`
    category: str | None
    max_payment: Money | None
    budgets: Limits
    prices: tuple[Price, ...]
    unlisted: Unlisted = "allow"
    probes: tuple[Probe, ...] = ()
    sign_in: bool = False
    schemes: frozenset[str] = frozenset({EXACT})
    about: str = ""
    routes: Mapping[str, Description] = field(default_factory=dict)  # by pattern. Only `prices` lists a route
    # For `payee check`, and no rule: the paths of the seller's own lists, and the patterns there that were not wanted.
    route_lists: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ApprovalTerms:
    at: Money | None
    expires_after: int
    max_payment: Money | None
    budgets: Limits
    two_approvers_above: Money | None


@dataclass(frozen=True, slots=True)
class Rate:
    count: int
    window: Window


@dataclass(frozen=True, slots=True)
class Structuring:
    action: Action
    total: Money | None  # None: twice `approval.at`, and off for an agent that has no threshold
    within: Window
    agent_total: Money | None = None  # for all of the agent's customers together


@dataclass(frozen=True, slots=True)
class PriceJump:
    action: Action
    factor: int
    above: Money  # cheaper payments are never a jump


@dataclass(frozen=True, slots=True)
class Probing:
    action: Action
    denials: int
    within: int


@dataclass(frozen=True, slots=True)
class Risk:
    structuring: Structuring
    price_jump: PriceJump
    lookalike: Action
    probing: Probing


@dataclass(frozen=True, slots=True)
class CustomerLimits:
    """Both have the same windows."""

    budgets: Limits
    max_budgets: Limits


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    purpose: str
    payees: frozenset[str]  # names, within its team's; agents with the same list share one set
    networks: tuple[int, ...]  # chain ids, the owner's first choice first
    assets: frozenset[str]  # symbols
    max_payment: Money
    budgets: Limits
    payee_budgets: Limits
    category_budgets: Mapping[str, Limits]
    approval: ApprovalTerms
    rate: Rate | None
    expires: int | None  # the first moment at which it no longer holds
    active: bool
    max_quote_age: int
    max_validity: int
    unknown_payee: Literal["deny", "ask"]
    duplicates: Action
    duplicates_within: int
    risk: Risk
    team: str | None
    labels: Mapping[str, str]  # its own, under its team's
    customers: CustomerLimits | None = None  # if set, it pays only for a customer


@dataclass(frozen=True, slots=True)
class Team:
    name: str
    agents: frozenset[str]
    digest: str  # of the agents' names
    payees: frozenset[str] | None
    max_payment: Money | None
    budgets: Limits
    labels: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class TaskTerms:
    """What a task's opener chose. Unlike the rest of this module, it comes from a caller and not from the file."""

    budget: Money
    payees: frozenset[str] | None = None
    prices: Mapping[str, tuple[Price, ...]] = field(default_factory=dict)  # by payee's name
    unlisted: Literal["ask", "deny"] = "deny"
    max_payment: Money | None = None
    max_payments: int | None = None
    purpose: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    id: str
    agent: str
    terms: TaskTerms
    opened_at: int
    expires_at: int
    parent: str | None = None
    name: str | None = None  # its opener's own
    credential: str = ""  # the fingerprint of the one that opened the outermost task
    seq: int = 0  # of the journal's entry for its opening
    ended_at: int | None = None
    customer: str | None = None

    def is_open(self, now: int) -> bool:
        return self.ended_at is None and now < self.expires_at


class Customer(NamedTuple):
    """Someone whom an agent pays for, with what its gateway has set. Like a task, it does not come from the file."""

    agent: str
    name: str
    # By window, in the words of a policy, since a calendar window follows the policy's time zone.
    budgets: tuple[tuple[str, Money], ...] = ()
    active: bool = True
    labels: tuple[tuple[str, str], ...] = ()
    number: int = 0  # counts up within its agent. Zero until it exists
    at: int = 0
    frozen: bool = False


def buyer(agent: str, customer: str | None) -> str:
    """Whose request ids are one set: "AGENT", or "AGENT/CUSTOMER". No agent's name has a slash."""
    return agent if customer is None else f"{agent}/{customer}"


@dataclass(frozen=True, eq=False)
class Policy:
    hash: str
    text: str = field(repr=False)
    currency: str
    timezone: str
    budgets: Limits
    payees: Mapping[str, Payee]
    pins: Mapping[Origin, Payee]
    agents: Mapping[str, Agent]
    teams: Mapping[str, Team]
    assets: Mapping[tuple[int, Address], Asset]  # built in and declared, by chain id and contract
    recovery_address: Address | None
    signer: str | None  # with `serial`, what makes a signed policy good for one signer, once
    serial: int | None
    mark: str = ""  # the byte order mark that its file began with. An owner signs that too, and `hash` leaves it out

    @cached_property
    def metered(self) -> frozenset[str]:
        """The names of the payees that allow `upto`."""
        return frozenset(name for name, payee in self.payees.items() if UPTO in payee.schemes)
