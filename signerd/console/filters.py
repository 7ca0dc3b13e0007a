"""What a person typed into a filter or the search, read into a query."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import date, timedelta
from typing import Self, get_args
from urllib.parse import urlencode

from policy.model import buyer
from policy.quoting import did_you_mean, quote
from policy.window import midnight, parse_window
from signerd.admin import kill_switch
from signerd.console.rendering import usable_policy, zone
from signerd.core import approvals, payments, tasks
from signerd.core.customers import is_name
from signerd.core.gate.request import nonce_for
from signerd.core.payments import PaymentState
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError
from signerd.queries import customers, denials, journal
from signerd.queries.payments import Query, Seller, find_payments, origins_named
from signerd.queries.search_words import Words

STATES = {state: state.capitalize() for state in get_args(PaymentState)} | {
    "pending": "Settlement pending",
    "disputed": "Settled, said to have failed",
    "outside": "Outside spending",
    "unexplained": "Outside spending, unexplained",
}
NONE = "(none)"  # for a team or a payee


@dataclass(frozen=True)
class Filter:
    """As typed. An empty field matches everything. A customer's name keeps its spaces, since it is compared exactly."""

    agent: str = ""
    team: str = ""
    task: str = ""
    state: str = ""
    kind: str = ""
    code: str = ""
    payee: str = ""
    request_id: str = ""
    since: str = ""
    until: str = ""
    customer: str = ""
    span: str = ""  # a window that ends now, as a budget has it
    cause: str = ""
    wallet: str = ""  # "no" leaves out the outside spending of the agent's wallet
    q: str = ""

    @classmethod
    def of(cls, sent: Mapping[str, str]) -> Self:
        typed = {field.name: sent.get(field.name, "").strip() for field in fields(cls)}
        return cls(**typed | {"customer": sent.get("customer", "")})

    @property
    def typed(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    @property
    def period(self) -> dict[str, str]:
        return {"span": self.span, "since": self.since, "until": self.until}

    @property
    def link(self) -> str:
        return urlencode(self.typed)

    def query(self, tx: Transaction) -> Query:
        if self.state and self.state not in STATES:
            raise SignerdError(f"{quote(self.state)} is not a state. These are: {', '.join(STATES)}.")
        since = _midnight(tx, self.since, 0) if self.since else None
        until = _midnight(tx, self.until, 1) if self.until else None
        if since is not None and until is not None and since >= until:
            raise SignerdError(f"The first day, {self.since}, is after the last, {self.until}.")
        if self.span:
            since = max(since or 0, _start_of(tx, self.span))
        if self.customer and not is_name(self.customer):
            raise SignerdError(f"{quote(self.customer)} is not a customer's name.")
        agents = _with_wallet(tx, self.agent) if self.agent else None
        query = Query(
            agents=agents[:1] if agents and self.wallet == "no" else agents,
            team="" if self.team == NONE else self.team or None,
            customer=self.customer or None,
            task=tasks.lookup(tx, self.task, self.agent, self.customer) if self.task else None,
            words=Words.of(self.q) if self.q else None,
            seller=_seller(tx, self.payee) if self.payee else None,
            nonces=_nonces(tx, self.request_id, self.customer or None) if self.request_id else None,
            since=since,
            until=until,
            state=self.state if self.state in get_args(PaymentState) else None,
            outside=self.state == "outside",
            unexplained=self.state == "unexplained",
            disputed=self.state == "disputed",
            pending=self.state == "pending",
            kinds=(self.kind,) if self.kind else journal.DENIALS if self.code else (),
            code=self.code,
        )
        return denials.with_cause(query, self.cause) if self.cause else query


def meanings(tx: Transaction, words: str, within: Query) -> dict[str, Query]:
    """Each thing that the words of a search could name, with its query. Any text can be a request id."""
    if not words:
        return {"": within}
    nonces, policy = _nonces(tx, words, within.customer), usable_policy(tx)
    if approval := approvals.get(tx, words.lower()):
        nonces += (approval.nonce,)
    if re.fullmatch(r"#?[0-9]{1,18}", words) and (payment := payments.get(tx, int(words.lstrip("#")))):
        nonces += (payment.nonce,)
    found = {"id": replace(within, nonces=nonces)}
    if words in tx.registry.accounts and not within.agents:
        found["agent"] = replace(within, agents=_with_wallet(tx, words))
    if policy and words in policy.teams and within.team is None:
        found["team"] = replace(within, team=words)
    if not within.customer and customers.agents_of(tx, words):
        found["customer"] = replace(within, customer=words)
    if not within.task:
        with suppress(SignerdError):
            task = tasks.lookup(tx, words, within.agents[0] if within.agents else "", within.customer or "")
            found["task"] = replace(within, task=task)
    if not within.seller:
        with suppress(SignerdError):
            found["payee"] = replace(within, seller=_seller(tx, words))
    if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", words):
        with suppress(SignerdError):
            found["day"] = replace(within, since=_midnight(tx, words, 0), until=_midnight(tx, words, 1))
    return found


def number(text: str) -> int | None:
    if text and not re.fullmatch(r"[0-9]{1,18}", text):
        raise SignerdError(f"{quote(text)} is not the number of a payment or an entry.")
    return int(text) if text else None


def _nonces(tx: Transaction, request_id: str, customer: str | None) -> tuple[str, ...]:
    known = (nonce_for(tx, buyer(name, customer), request_id) for name in tx.registry.accounts)
    return (*known, *(() if customer else customers.nonces_under(tx, request_id)))


def _with_wallet(tx: Transaction, agent: str) -> tuple[str, ...]:
    """What left a wallet without a signature of signerd's is booked under the wallet's address."""
    if account := tx.registry.accounts.get(agent):
        return agent, *account.addresses
    if agent in tx.registry.wallets:
        return (agent,)
    raise NotFound(f"There is no agent {quote(agent)}.{did_you_mean(agent, tx.registry.accounts)}")


def _seller(tx: Transaction, text: str) -> Seller:
    """The words mean what they would to Freeze, and a name also means each origin that was paid under it."""
    if text == NONE:
        return Seller(("",))
    if "://" in text and find_payments(tx, Query(seller=Seller((text,))), None, 1):
        return Seller((text,))
    policy = usable_policy(tx)
    origins = origins_named(tx, text)
    if policy and text in policy.payees:
        origins += (policy.payees[text].origin,)
    if origins:
        return Seller(tuple(set(origins)))
    try:
        subject = kill_switch.target(tx, payee=text).subject
    except NotFound:
        hint = did_you_mean(text, policy.payees if policy else ())
        raise NotFound(f"The policy has no payee {quote(text)}, and none was paid under that name.{hint}") from None
    return Seller((subject,)) if "://" in subject else Seller(address=subject)


def _start_of(tx: Transaction, span: str) -> int:
    try:
        return parse_window(span, zone(tx).key).start(tx.now)
    except ValueError as error:
        raise SignerdError(str(error)) from error


def _midnight(tx: Transaction, text: str, days_later: int) -> int:
    try:
        return midnight(date.fromisoformat(text) + timedelta(days=days_later), zone(tx).key)
    except (ValueError, OverflowError) as error:
        raise SignerdError(f"{quote(text)} is not a date. Write it as in 2027-01-31.") from error
