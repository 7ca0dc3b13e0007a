"""Finding payments and journal entries a page at a time. A page starts after the last row of the one before."""

import json
import re
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, get_args

from sqlalchemy import BigInteger, ColumnElement, Text, func, literal, literal_column, select, tuple_

from policy.quoting import quote
from policy.window import midnight
from signerd.admin import freezes
from signerd.console.rendering import zone
from signerd.errors import SignerdError
from signerd.gate.request import nonce_for
from signerd.store import payments
from signerd.store.payments import Payment, PaymentState
from signerd.store.tables.console import IS_OUTSIDE, IS_SAID_TO_HAVE_FAILED
from signerd.store.tables.core import journal
from signerd.store.tables.core import payments as table
from signerd.store.transaction import Transaction

STATES = {state: state.capitalize() for state in get_args(PaymentState)} | {
    "disputed": "Settled, said to have failed",
    "outside": "Outside spending",
}

_FEW = 5_000
# Adding to the column keeps a planner from sorting all that the index on `state` finds.
_STATE = table.c.state + literal_column("''", Text)

Conditions = list[ColumnElement[bool]]
Entry = dict[str, Any]


@dataclass(frozen=True)
class PaymentFilter:
    """As typed. An empty field matches everything."""

    agent: str = ""
    state: str = ""
    payee: str = ""
    request_id: str = ""
    since: str = ""
    until: str = ""

    def conditions(self, tx: Transaction) -> Conditions:
        found: Conditions = []
        if self.agent:
            found.append(table.c.agent.in_(_with_wallet(tx, self.agent)))
        if self.state:
            found += _in_state(tx, self.state)
        if self.payee:
            found.append(_paid_to(tx, self.payee))
        if self.request_id:
            found.append(table.c.nonce.in_([nonce_for(tx, name, self.request_id) for name in tx.registry.accounts]))
        if self.since:
            found.append(table.c.at >= _midnight(tx, self.since, 0))
        if self.until:
            found.append(table.c.at < _midnight(tx, self.until, 1))
        return found


@dataclass(frozen=True)
class JournalFilter:
    agent: str = ""
    kind: str = ""
    code: str = ""

    def conditions(self, tx: Transaction) -> Conditions:
        kind = self.kind or ("payment.denied" if self.code else "")
        found = [journal.c[name] == value for name, value in {"kind": kind, "code": self.code}.items() if value]
        return [*found, journal.c.agent.in_(_with_wallet(tx, self.agent))] if self.agent else found


def payments_page(tx: Transaction, conditions: Conditions, before: int | None, size: int) -> list[Payment]:
    """Newest first. The indexes on agent and origin are in the order of time, so the pages are too."""
    if before is not None:
        last = payments.get(tx, before)
        at = last.at if last else 0
        place = tuple_(table.c.at, table.c.id) < tuple_(literal(at, BigInteger), literal(before, BigInteger))
        conditions = [*conditions, table.c.at <= at, place]
    return payments.find(tx, *conditions, order=[table.c.at.desc(), table.c.id.desc()], limit=size)


def journal_page(tx: Transaction, conditions: Conditions, before: int | None, size: int) -> list[Entry]:
    """Newest first."""
    statement = select(journal.c.entry, journal.c.hash).where(*conditions).order_by(journal.c.seq.desc()).limit(size)
    rows = tx.session.execute(statement if before is None else statement.where(journal.c.seq < before))
    return [{**json.loads(row.entry), "hash": row.hash} for row in rows]


def story(tx: Transaction, nonce: str, payment_ids: list[int], most: int = 100) -> list[Entry]:
    """What the journal says of one request id, oldest first. Of a long story, the beginning and the end."""
    seqs = sorted(
        seq
        for about in (journal.c.nonce == nonce, journal.c.payment.in_(payment_ids))
        for seq in tx.session.execute(select(journal.c.seq).where(about)).scalars()
    )
    kept = seqs if len(seqs) <= most else seqs[: most // 2] + seqs[-most // 2 :]
    return journal_page(tx, [journal.c.seq.in_(kept)], None, most)[::-1]


def kinds(tx: Transaction) -> list[str]:
    """One step through the index for each, where DISTINCT would read it all."""
    found = [""]
    while kind := tx.session.execute(select(func.min(journal.c.kind)).where(journal.c.kind > found[-1])).scalar():
        found.append(kind)
    return found[1:]


def number(text: str) -> int | None:
    if text and not re.fullmatch(r"[0-9]{1,18}", text):
        raise SignerdError(f"{quote(text)} is not the number of a payment or an entry.")
    return int(text) if text else None


def _with_wallet(tx: Transaction, agent: str) -> list[str]:
    """What left a wallet without a signature of signerd's is booked under the wallet's address."""
    account = tx.registry.accounts.get(agent)
    return [agent, account.wallet.address] if account else [agent]


def _in_state(tx: Transaction, state: str) -> Conditions:
    if state not in STATES:
        raise SignerdError(f"{quote(state)} is not a state. These are: {', '.join(STATES)}.")
    if state == "outside":
        return [IS_OUTSIDE]
    if state == "disputed":
        return [IS_SAID_TO_HAVE_FAILED, _STATE == "settled"]
    ids = select(table.c.id).where(table.c.state == state).correlate(None)
    many = tx.session.execute(ids.offset(_FEW).limit(1)).first()
    return [_STATE.in_([state]) if many else table.c.id.in_(ids)]


def _paid_to(tx: Transaction, text: str) -> ColumnElement[bool]:
    """The words mean what they would to Freeze, where a mistyped name is an error and not an empty list."""
    subject = freezes.target(tx, payee=text).subject
    return (table.c.origin if "://" in subject else table.c.payee) == subject


def _midnight(tx: Transaction, text: str, days_later: int) -> int:
    try:
        return midnight(date.fromisoformat(text) + timedelta(days=days_later), zone(tx).key)
    except (ValueError, OverflowError) as error:
        raise SignerdError(f"{quote(text)} is not a date. Write it as in 2027-01-31.") from error
