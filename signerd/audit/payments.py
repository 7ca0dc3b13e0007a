"""Checks each payment against its entries in the journal, and each budget total against the payments."""

import json
from collections import defaultdict
from typing import Any

from sqlalchemy import func, select

from policy.assets import network_id
from policy.budgets import TotalKey
from policy.money import format_money
from policy.origin import Origin
from policy.quoting import printable
from policy.window import Window, parse_window
from signerd.audit.chain import ParsedEntry, parse_entry
from signerd.audit.report import AuditReport
from signerd.errors import StoreError, Unavailable
from signerd.store.pages import PAGE, Progress, pages
from signerd.store.payments import Payment
from signerd.store.tables.core import journal, payments, totals
from signerd.store.totals import key
from signerd.store.transaction import Transaction

# The state in which each kind of entry leaves a payment. One that is only reserved has no entry yet.
STATES = {
    "payment.signed": "signed",
    "payment.voided": "voided",
    "payment.settled": "settled",
    "payment.expired": "expired",
    "payment.cancelled": "cancelled",
    "spending.outside": "settled",
}

_SAME_NAME = ("agent", "wallet", "request_id", "nonce", "origin", "method", "path", "asset", "payee", "amount", "cost")


def entries_by_payment(tx: Transaction, first: int, last: int) -> dict[int, list[ParsedEntry]]:
    """Those that set the state of the payments with these numbers, oldest first."""
    # The empty text keeps a planner from walking the index on `kind`.
    wanted = journal.c.payment.between(first, last), (journal.c.kind + "").in_(STATES)
    found = defaultdict(list)
    statement = select(journal.c.payment, journal.c.entry).where(*wanted).order_by(journal.c.payment, journal.c.seq)
    for payment, text in tx.session.execute(statement):
        if (entry := parse_entry(text)) and entry["kind"] in STATES:
            found[payment].append(entry)
    return found


def check_payments(tx: Transaction, report: AuditReport, progress: Progress) -> None:
    last = -(2**63)
    while (first := _next_number(tx, last)) is not None:
        last = min(first + PAGE, 2**63 - 1)
        entries = entries_by_payment(tx, first, last)
        for row in tx.session.execute(select(payments).where(payments.c.id.between(first, last))):
            report.payments += 1
            _check(tx, Payment(*row), entries.pop(row.id, []), report)
        for number, left in entries.items():
            message = f"Payment {number} is gone from the store, and entry {left[0]['seq']} records it."
            report.add("payment.removed", number, message)
        progress("Payments", min(last, tx.state.last_payment), tx.state.last_payment)


def check_totals(tx: Transaction, report: AuditReport, progress: Progress) -> None:
    count, done = tx.session.execute(select(func.count()).select_from(totals)).scalar_one(), 0
    for page in pages(tx.session, select(totals), totals.c.tally):
        for name, tail, spent, number in page:
            if fault := _total_fault(tx, name, tail, spent, number):
                report.add("total.wrong", name, f"The budget total `{printable(name, 400)}` {fault}")
            progress("Budget totals", done := done + 1, count)


def _next_number(tx: Transaction, after: int) -> int | None:
    """The lowest that a payment or an entry has."""
    columns = payments.c.id, journal.c.payment
    lowest = [tx.session.execute(select(func.min(column)).where(column > after)).scalar() for column in columns]
    return min((number for number in lowest if isinstance(number, int)), default=None)


def _check(tx: Transaction, payment: Payment, entries: list[ParsedEntry], report: AuditReport) -> None:
    number = payment.id
    if not 0 < number <= tx.state.last_payment or (not entries and payment.state != "reserved"):
        message = f"Payment {number} is {printable(payment.state)}, and the journal does not have it."
        report.add("payment.unjournaled", number, message)
        return
    if entries and payment.state != (state := STATES[entries[-1]["kind"]]):
        message = f"Payment {number} is {printable(payment.state)}, and entry {entries[-1]['seq']} left it {state}."
        report.add("payment.state", number, message)
    for entry in entries:
        if differing := [name for name, (ours, theirs) in _terms(payment, entry).items() if ours != theirs]:
            message = f"Payment {number} differs from entry {entry['seq']} in its {', '.join(differing)}."
            report.add("payment.edited", number, message)


def _terms(payment: Payment, entry: ParsedEntry) -> dict[str, tuple[Any, Any]]:
    """What the row and the entry each say."""
    get, kind = entry.get, entry["kind"]
    if kind == "payment.signed":
        return {
            **{name: (getattr(payment, name), get(name)) for name in (*_SAME_NAME, "valid_before", "approval")},
            "network": (network_id(payment.chain_id), get("network")),
            "time": (payment.at, get("decided_at")),
            "policy": (payment.policy_hash, get("policy")),
            "allowance": (payment.allowance, get("allowance", False)),
            "reason": (payment.reason, get("reason", "")),
            "labels": ({} if payment.labels == "{}" else _labels(payment.labels), get("labels", {})),
            "outside": (payment.outside, False),
        }
    if kind == "spending.outside":
        return {
            **{name: (getattr(payment, name), entry[name]) for name in (*_SAME_NAME, "transaction") if name in entry},
            "network": (network_id(payment.chain_id), get("network")),
            "time": (payment.at, get("decided_at")),
            "allowance": (payment.allowance, False),
            "outside": (payment.outside, True),
        }
    return {"transaction": (payment.transaction, entry["transaction"])} if "transaction" in entry else {}


def _labels(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _total_fault(tx: Transaction, name: str, tail: int, spent: int, count: int) -> str | None:
    if (tally := _tally(name)) is None or not isinstance(tail, int) or not isinstance(spent, int):
        return "is not one that signerd keeps."
    if tail > tally.window.start(tx.state.time):
        return "starts later than its window, so it leaves spending out."
    try:
        real = tx.totals.recount(tally, tail)
    except StoreError:
        raise
    except Unavailable:
        return "cannot be checked, since the policy in force cannot be read."
    if real == (spent, count):
        return None
    return f"is {format_money(spent)} in {count} payments, and they add up to {format_money(real[0])} in {real[1]}."


def _tally(name: str) -> TotalKey | None:
    """The reverse of `totals.key`."""
    try:
        span, *words, side = name.split(" ")
        agent, origin, category = (None if word == "*" else word for word in (words[0], words[1], " ".join(words[2:])))
        window = parse_window(*span.split("@", 1)) if "@" in span else Window(int(span.removesuffix("ms")))
        allowance = {"*": None, "True": True, "False": False}[side]
    except (ValueError, LookupError):
        return None
    tally = TotalKey(window, agent, Origin(origin) if origin else None, category, allowance)
    return tally if key(tally) == name else None
