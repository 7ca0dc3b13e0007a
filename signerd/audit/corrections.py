"""Checks that whatever gave budget back by a correction is in the journal, and that all of those are in the store."""

from collections import Counter
from collections.abc import Sequence

from policy.quoting import printable
from signerd.audit import stored_rows
from signerd.audit.hash_chain import ParsedEntry, parse_entry
from signerd.audit.report import AuditReport
from signerd.core import refunds
from signerd.core.payments import Payment
from signerd.core.store.entries import PaymentRefunded, SpendingAssigned
from signerd.core.store.transaction import Transaction

_OF_A_REFUND = "payment", "purchase", "transaction", "cost"


class Corrections:
    """All are held at once, since people make them one by one."""

    def __init__(self, tx: Transaction) -> None:
        self._refunds = _entries(tx, PaymentRefunded.KIND)
        self._refunded = {entry.get("purchase"): entry.get("refunded", 0) for entry in self._refunds}
        self._assigned = {
            entry.get("payment"): (entry.get("agent"), entry.get("customer"))
            for entry in _entries(tx, SpendingAssigned.KIND)
        }

    def check_refunds(self, tx: Transaction, report: AuditReport) -> None:
        journaled = Counter(tuple(map(entry.get, _OF_A_REFUND)) for entry in self._refunds)
        stored = Counter(tuple(getattr(each, name) for name in _OF_A_REFUND) for each in refunds.find(tx))
        for payment, *_ in (stored - journaled) + (journaled - stored):
            message = f"A refund of payment {printable(str(payment))} differs between the store and the journal."
            report.add("payment.edited", str(payment), message)

    def check(self, payment: Payment, entries: Sequence[ParsedEntry], report: AuditReport) -> Payment:
        """Returns it with the agent that its own entries should have."""
        due = min(self._refunded.get(payment.purchase, 0), payment.cost) if isinstance(payment.cost, int) else 0
        # One that was signed after its purchase had settled and been refunded has none, and counts for nothing.
        if payment.refunded != due and (payment.refunded or payment.counts):
            report.add("payment.edited", payment.id, f"Payment {payment.id} has other refunds than the journal.")
        whose = (
            (payment.agent, payment.customer) if payment.assigned or (payment.outside and payment.customer) else None
        )
        if self._assigned.get(payment.id) != whose:
            report.add("payment.edited", payment.id, f"Payment {payment.id} is not assigned as the journal has it.")
        return payment._replace(agent=entries[0].get("agent", "")) if payment.assigned and entries else payment


def _entries(tx: Transaction, kind: str) -> list[ParsedEntry]:
    return [entry for text in stored_rows.entries_of_kind(tx, kind) if (entry := parse_entry(text))]
