"""Payments as CSV, the same from the command line and from the console."""

import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple, Self
from zoneinfo import ZoneInfo

from policy.assets import network_id
from policy.money import format_money
from signerd.core.gate.request import exported_id
from signerd.core.mandates import in_force
from signerd.core.payments import Payment
from signerd.core.store.transaction import Transaction
from signerd.text.untrusted import csv_line
from signerd.text.values import money_or_none

# Programs read these by position too, so new ones go at the end.
COLUMNS = (
    *("id", "at", "state", "agent", "request_id", "cost", "currency", "origin", "method", "path", "network", "asset"),
    *("payee", "amount", "wallet", "approval", "outside", "seller_success", "transaction", "reason", "labels"),
    *("policy_hash", "spent", "team", "task", "payee_name", "label_sources"),
    *("customer", "trace_id", "scheme", "seller_amount", "seller_cost", "proved_amount", "proved_cost"),
    "archived_before",
)


class Export(NamedTuple):
    """Needs no transaction once it is made, so a slow download can read its payments a page at a time."""

    currency: str
    timezone: str
    archived_before: str | None = None  # if what is listed reaches into archived time

    @classmethod
    def of(cls, tx: Transaction) -> Self:
        policy = in_force.readable(tx)
        return cls(policy.currency, policy.timezone) if policy else cls(tx.stored_policy().currency, "UTC")

    def lines(self, payments: Iterable[Payment]) -> Iterator[str]:
        """The headings, then one line for each payment. `spent` is zero where the budget came back."""
        yield ",".join(COLUMNS) + "\r\n"
        for payment in payments:
            row = self._row(payment)
            yield csv_line(row[column] for column in COLUMNS)

    def _row(self, payment: Payment) -> dict[str, object]:
        return payment._asdict() | {
            "at": datetime.fromtimestamp(payment.at // 1000, ZoneInfo(self.timezone))
            .isoformat()
            .replace("+00:00", "Z"),
            "request_id": exported_id(payment.request_id, payment.nonce),
            "cost": format_money(payment.cost),
            "spent": format_money(payment.spent),
            "seller_cost": money_or_none(payment.seller_cost),
            "proved_cost": money_or_none(payment.proved_cost),
            "currency": self.currency,
            "archived_before": self.archived_before,
            "network": network_id(payment.chain_id),
            "label_sources": json.dumps(json.loads(payment.label_sources), ensure_ascii=False),
            "labels": json.dumps(json.loads(payment.labels), ensure_ascii=False),
        }
