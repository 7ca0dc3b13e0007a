"""What is put to the rules: who asks for what, on which terms, and what has happened before."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from policy.address import Address
from policy.budgets import Budget, TotalKey, Usage
from policy.model import EXACT as EXACT
from policy.model import UPTO as UPTO
from policy.money import Money
from policy.origin import Target
from policy.verdict import Denial, Note


@dataclass(frozen=True, slots=True)
class Offer:
    """A well-formed request for a transfer, in a known scheme. Whether it may be paid is for the rules to say."""

    index: int
    chain_id: int
    asset: Address
    payee: Address
    amount: int  # the token's base units
    timeout: int | None = None  # the seller's maxTimeoutSeconds
    domain_name: str | None = None  # the seller's claims: compared with the asset table, never signed
    domain_version: str | None = None
    warnings: tuple[Note, ...] = ()
    domain_is_secret: bool = False  # those claims repeat part of the URL's query or password, so no message quotes them
    scheme: str = EXACT
    facilitator: Address | None = None  # for `upto`, the one account that may settle it


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An entry of a challenge that could never be signed, with the seller's own text, cut short."""

    index: int
    denial: Denial
    scheme: str = ""
    network: str = ""
    asset: str = ""
    payee: str = ""
    amount: str = ""


@dataclass(frozen=True, slots=True)
class Order:
    """What a request asks to buy. The purchase is the signer's record, which several orders may continue."""

    agent: str
    target: Target
    method: str = "GET"
    body_hash: str = ""
    quote_age: int = 0  # milliseconds
    max_amount: Money | None = None
    key: int = 0  # how the store knows this very request, for one that is read back without its query and body


@dataclass(frozen=True, slots=True)
class Authorization:
    """The terms of one signature, in any scheme."""

    payer: Address
    payee: Address
    value: int
    valid_after: int
    valid_before: int
    nonce: str  # 0x hex
    facilitator: Address | None = None
    permit_nonce: int | None = None  # the token's, if the payment carries a permit


@dataclass(frozen=True, slots=True)
class Funds:
    """One token in a wallet, as a node has just shown it, in base units."""

    wallet: Address
    balance: int
    promised: int  # to other purchases, whose sellers may still collect it
    blocked: str = ""  # "paused" or "blacklisted"


class History(Protocol):
    """The past, as of one moment and for one purchase. Only payments that count against budgets are in it."""

    def usage(self, key: TotalKey) -> Usage:
        """Exactly what is in that total's window."""

    def ceiling(self, key: TotalKey) -> Usage:
        """At least `usage`, and cheaper to know."""

    def adds(self, key: TotalKey, cost: Money) -> Usage:
        """What a signature for `cost` would add to that total. Nothing, where its purchase counts for as much."""

    def frees_at(self, budget: Budget, needed: int) -> int | None:
        """The earliest that other purchases could leave `needed` more of the budget free."""

    def funds(self, offer: Offer) -> Funds | None:
        """What it would be paid from. None if that is not known, or this purchase was signed for as much before."""

    def metering(self, offer: Offer) -> Denial | None:
        """Why the wallet cannot make this `upto` payment."""

    def last_bought(self, order: Order, since: int) -> int | None:
        """When the agent, or its customer, last paid for this very request, looking back to `since` at least.

        None if this purchase is not a new one. For a job, it leaves out what other jobs have got or are fetching.
        """

    def earlier_costs(self, order: Order) -> Sequence[Money]:
        """What the agent paid the last few times for this origin, method and path."""

    def denials_since(self, agent: str, since: int, enough: int) -> int:
        """How often the agent, or its customer, was denied, counting no further than `enough`."""


@dataclass(frozen=True, slots=True)
class SignInFields:
    """Times are RFC 3339 text, as they are signed. `uri` and `resources` may hold a query: do not store them."""

    domain: str
    uri: str
    nonce: str
    issued_at: str
    expiration_time: str
    not_before: str | None
    request_id: str | None
    statement: str | None
    resources: tuple[str, ...]
    chain_ids: tuple[int, ...]  # where the seller takes an eip191 signature: at least one, in its order
    expires_at: int  # expiration_time, in Unix milliseconds
