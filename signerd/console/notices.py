"""What is worth a notification, and its words.

No reason, path or description goes into one: a chat program would show it under signerd's name.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from sqlalchemy import select

from policy import scopes
from policy.assets import network_name
from policy.budgets import Budget
from policy.money import format_money
from policy.quoting import printable
from policy.scope import Spending
from policy.verdict import Code
from signerd.admin.status import gauges, statuses
from signerd.console.site import Site
from signerd.store import approvals
from signerd.store.tables.core import journal
from signerd.store.transaction import Transaction

# A budget is called low at the first percentage, and stays so down to the second, so that it does not flap.
LOW_FROM, LOW_UNTIL = 80, 70
LINES_OF_A_KIND = 3

# The most urgent first.
TITLES = {
    "spending.outside": "money left a wallet",
    "spending.suspected": "theft alarm",
    "freeze": "frozen",
    "payment.denied": "a seller's address changed",
    "device.down": "device down",
    "chain.down": "theft alarm may be off",
    "clock.fault": "clock fault",
    "approval.requested": "approval waiting",
    "approval.endorsed": "second approval needed",
    "budget": "budget nearly spent",
    "unfreeze": "freeze lifted",
}

# What chat programs read as markup, a mention, an emoji or a link.
_ACTIVE = re.compile(r"[^A-Za-z0-9 .,:()_-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=[^ 0-9])")
_DOT_IN_HOST = re.compile(r"\.(?=[A-Za-z])|\.(?=[0-9]+\.)")


class Notice(NamedTuple):
    kind: str
    text: str
    path: str


class Message(NamedTuple):
    title: str
    body: str


def from_journal(tx: Transaction, after: int) -> Iterator[Notice]:
    currency = tx.stored_policy().currency
    waiting = {approval.id for approval in approvals.still_open(tx) if approval.state == "pending"}
    for kind in TITLES:
        statement = select(journal.c.entry).where(journal.c.kind == kind, journal.c.seq > after)
        if kind == "payment.denied":
            statement = statement.where(journal.c.code == Code.PAYEE_NOT_ALLOWED.value)
        for text in tx.session.execute(statement.order_by(journal.c.seq)).scalars():
            entry = json.loads(text)
            if kind == "payment.denied" and entry["tag"] != "payee.changed":
                continue
            if kind.startswith("approval.") and entry["approval"] not in waiting:
                continue
            yield Notice(kind, *_words(entry, currency))


def low_budgets(tx: Transaction, already: Iterable[str]) -> dict[str, Notice]:
    policy, known = tx.policy, set(already)
    shared: list[Budget] = list(scopes.shared_budgets(policy))
    for payee in policy.payees.values():
        shared += [
            each for each in scopes.budgets_over(Spending(policy, "", payee.origin)) if each.tag == "budget.payee"
        ]
    low = {}
    for budget, spent in [*gauges(tx, shared), *(gauge for status in statuses(tx) for gauge in status.gauges)]:
        name = f"The {budget.key.window} budget for {budget.scope}"
        if spent and spent * 100 >= budget.limit * (LOW_UNTIL if name in known else LOW_FROM):
            figures = f"{format_money(spent)} of {format_money(budget.limit)} {policy.currency}"
            low[name] = Notice("budget", f"{inert(name, 200)} is nearly spent: {figures}.", "/")
    return low


def digest(notices: Iterable[Notice], site: Site) -> Message | None:
    """One message of a few lines, however many notices there are."""
    shown: dict[str, list[Notice]] = {kind: [] for kind in TITLES}
    counts = dict.fromkeys(TITLES, 0)
    for notice in notices:
        counts[notice.kind] += 1
        if len(shown[notice.kind]) < LINES_OF_A_KIND and notice not in shown[notice.kind]:
            shown[notice.kind].append(notice)
    parts = []
    for kind, listed in shown.items():
        parts += [f"{notice.text}\n{site.origin}{notice.path}" for notice in listed]
        if more := counts[kind] - len(listed):
            parts.append(f"And {more:,} more: {TITLES[kind]}.")
    titles = ", ".join(TITLES[kind] for kind, count in counts.items() if count)
    return Message(f"signerd: {titles}", "\n\n".join(parts)) if parts else None


def inert(value: object, limit: int = 120) -> str:
    """A name or an origin that no channel turns into markup, a mention or a link."""
    text = re.sub(r"https?://", "", printable(str(value), limit))
    return _DOT_IN_HOST.sub("(.)", _ACTIVE.sub(" ", text))


def _words(entry: dict[str, Any], currency: str) -> tuple[str, str]:
    def said(name: str) -> str:
        return inert(entry.get(name, "unknown"))

    cost = f"{format_money(entry['cost'])} {currency}" if "cost" in entry else "Money"
    match entry["kind"]:
        case "approval.requested":
            pin = ", which is not pinned" if "payee.unknown" in entry["holds"] else ""
            text = f"Agent {said('agent')} is waiting for approval to pay {cost} to {said('origin')}{pin}."
            return text, f"/approvals/{entry['approval']}"
        case "approval.endorsed":
            text = f"A payment of agent {said('agent')} has the approval of {said('actor')}, and needs a second."
            return text, f"/approvals/{entry['approval']}"
        case "payment.denied":
            pinned = ", ".join(map(inert, entry["pinned"][:5]))
            text = f"Denied: {said('origin')} asked to be paid at {said('payee')}, but is pinned to {pinned}."
            return text, f"/journal?code={Code.PAYEE_NOT_ALLOWED}"
        case "spending.suspected":
            text = f"The chain shows something at wallet {said('wallet')} that signerd did not authorize."
            return text, "/journal?kind=spending.suspected"
        case "freeze":
            return f"Frozen: {said('target')}, by {said('actor')}.", "/freezes"
        case "unfreeze":
            return f"The freeze on {said('target')} was lifted by {said('actor')}.", "/freezes"
        case "device.down":
            return f"Device {said('device')} is down, and its agents cannot pay.", "/"
        case "chain.down":
            # The entry's message can quote the node.
            network = inert(network_name(int(entry["network"].removeprefix("eip155:"))))
            return f"Reconciling {network} has failed. Until it works again, a theft there may raise no alarm.", "/"
        case "clock.fault":
            return "The signer's clock cannot be trusted. Nothing is signed until an operator accepts the time.", "/"
    return f"{cost} left wallet {said('wallet')} without signerd's authorization.", "/payments?state=outside"
