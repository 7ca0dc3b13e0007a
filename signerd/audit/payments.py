"""Checks each payment against its entries in the journal, and each budget total against the payments."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from policy.assets import network_id
from policy.budgets import TotalKey, Usage
from policy.money import format_money
from policy.order import EXACT
from policy.quoting import printable
from signerd.audit import stored_rows
from signerd.audit.corrections import Corrections
from signerd.audit.hash_chain import ParsedEntry, parse_entry
from signerd.audit.registry import parsed
from signerd.audit.report import AuditReport
from signerd.core import payments
from signerd.core.archives.choosing import FIRST_OF_A_PAYMENT
from signerd.core.clock import Redating, dated
from signerd.core.gate.request import exported_id
from signerd.core.payments import Payment
from signerd.core.store.pages import PAGE, Progress
from signerd.core.store.totals import key_of
from signerd.core.store.transaction import Transaction
from signerd.errors import StoreError, Unavailable
from signerd.queries import budget_totals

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
    found = defaultdict(list)
    for payment, text in stored_rows.entries_of_payments(tx, first, last, STATES):
        if (entry := parse_entry(text)) and entry["kind"] in STATES:
            found[payment].append(entry)
    return found


def check_payments(tx: Transaction, report: AuditReport, redatings: Sequence[Redating], progress: Progress) -> None:
    last, corrections = -(2**63), Corrections(tx)
    archived = report.archives[-1].last_payment if report.archives else 0
    corrections.check_refunds(tx, report)
    while (first := stored_rows.next_payment_number(tx, last)) is not None:
        last = min(first + PAGE, 2**63 - 1)
        entries = entries_by_payment(tx, first, last)
        rows = stored_rows.payments_between(tx, first, last)
        for row in rows:
            report.payments += 1
            own = entries.pop(row.id, [])
            _check(tx, corrections.check(row, own, report), own, redatings, report)
        if report.ok:  # or the cause would be named twice
            _check_purchases([*rows, *stored_rows.payments_outside(tx, first, last)], last, report)
        for number, left in entries.items():
            if number <= archived and left[0]["kind"] not in FIRST_OF_A_PAYMENT:
                continue  # that entry has left with it
            message = f"Payment {number} is gone from the store, and entry {left[0]['seq']} records it."
            report.add("payment.removed", number, message)
        progress("Payments", min(last, tx.state.last_payment), tx.state.last_payment)


def _check(
    tx: Transaction, payment: Payment, entries: list[ParsedEntry], redatings: Sequence[Redating], report: AuditReport
) -> None:
    number = payment.id
    if not 0 < number <= tx.state.last_payment or (not entries and payment.state != "reserved"):
        message = f"Payment {number} is {printable(payment.state)}, and the journal does not have it."
        report.add("payment.unjournaled", number, message)
        return
    if entries and payment.state != (state := STATES[entries[-1]["kind"]]):
        message = f"Payment {number} is {printable(payment.state)}, and entry {entries[-1]['seq']} left it {state}."
        report.add("payment.state", number, message)
    last = entries[-1] if entries and entries[-1]["kind"] == "payment.settled" else {}
    if (payment.proved_amount, payment.proved_cost) != (last.get("amount"), last.get("cost")):
        report.add("payment.edited", number, f"Payment {number} has another proved amount than the journal.")
    for entry in entries:
        if redatings and isinstance(stamped := entry.get("decided_at"), int):
            entry["decided_at"] = dated(stamped, entry["seq"], redatings)
        if differing := [name for name, (ours, theirs) in _terms(payment, entry).items() if ours != theirs]:
            message = f"Payment {number} differs from entry {entry['seq']} in its {', '.join(differing)}."
            report.add("payment.edited", number, message)


def _check_purchases(rows: list[Payment], last: int, report: AuditReport) -> None:
    """What each payment counts for, in the purchases that have none after payment `last`."""
    by_purchase = defaultdict(list)
    for row in sorted(rows, key=lambda each: each.id):
        by_purchase[row.purchase].append(row)
    for own in (own for own in by_purchase.values() if own[-1].id <= last):
        standing = [each for each in own if each.signature and not each.retired]
        for stored, wanted in zip(own, payments.restated(own), strict=True):
            may_retire = stored.state == "voided" or any(payments.renews(each, stored) for each in standing)
            if stored != wanted or (stored.retired and not may_retire):
                report.add("payment.edited", stored.id, f"Payment {stored.id} counts for more or less than it should.")


def _journaled_scopes(payment: Payment, entry: ParsedEntry) -> list[str]:
    """A payment of format 1 got its category from the migration, and its entry has none."""
    return sorted(str(key) for key in payment.scope_keys if "scopes" in entry or key.kind != "category")


def _terms(payment: Payment, entry: ParsedEntry) -> dict[str, tuple[Any, Any]]:
    """What the row and the entry each say."""
    get, kind = entry.get, entry["kind"]
    if kind == "payment.signed":
        if get("request_id") != payment.request_id:  # older entries have every id as it is
            payment = payment._replace(request_id=exported_id(str(payment.request_id), str(payment.nonce)))
        return {
            **{name: (getattr(payment, name), get(name)) for name in (*_SAME_NAME, "valid_before", "approval")},
            "network": (network_id(payment.chain_id), get("network")),
            "time": (payment.at, get("decided_at")),
            "policy": (payment.policy_hash, get("policy")),
            "allowance": (payment.allowance, get("allowance", False)),
            "reason": (payment.reason, get("reason", "")),
            "labels": ({} if payment.labels == "{}" else parsed(payment.labels), get("labels", {})),
            "outside": (payment.outside, False),
            "scheme": (payment.scheme, get("scheme", EXACT)),
            **{name: (getattr(payment, name), get(name)) for name in ("facilitator", "permit_nonce")},
            **{name: (getattr(payment, name), get(name)) for name in ("team", "customer", "task", "requote_of")},
            "trace id": (payment.trace_id, get("trace_id", payment.trace_id)),  # a later try may have brought it
            "purchase": (payment.purchase, get("purchase", payment.purchase)),  # older entries name none
            "label sources": (parsed(payment.label_sources), get("label_sources", {})),
            "scopes": (_journaled_scopes(payment, entry), get("scopes", [])),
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


def check_totals(tx: Transaction, report: AuditReport, progress: Progress) -> None:
    count = stored_rows.count(tx, "totals")
    known = _added_up_together(tx) if report.ok else {}
    for done, row in enumerate(stored_rows.rows(tx, "totals"), 1):
        if fault := _total_fault(tx, known, row["name"], row["tail"], row["spent"], row["payments"]):
            report.add("total.wrong", row["name"], f"The budget total `{printable(row['name'], 400)}` {fault}")
        progress("Budget totals", done, count)


def _added_up_together(tx: Transaction) -> dict[TotalKey, Usage]:
    """Teams' and tasks' totals, which no index narrows down. This needs payments that are not damaged."""
    if tx.counting_policy is None:
        return {}
    rows = stored_rows.rows(tx, "totals")
    tails = {key: row["tail"] for row in rows if (key := key_of(row["name"])) and isinstance(row["tail"], int)}
    return budget_totals.usage_since(tx, tails)


def _total_fault(
    tx: Transaction, known: dict[TotalKey, Usage], name: str, tail: int, spent: int, count: int
) -> str | None:
    if (key := key_of(name)) is None or not isinstance(tail, int) or not isinstance(spent, int):
        return "is not one that signerd keeps."
    if tail > key.window.start(tx.state.time):
        return "starts later than its window, so it leaves spending out."
    try:
        real = known[key] if key in known else tx.totals.recount(key, tail)
    except StoreError:
        raise
    except Unavailable:
        return "cannot be checked, since the policy in force cannot be read."
    if real == (spent, count):
        return None
    return f"is {format_money(spent)} in {count} payments, and they add up to {format_money(real[0])} in {real[1]}."
