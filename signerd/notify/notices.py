"""What is worth a notice to a person, and its words.

No reason, path or description goes into one: a chat program would show it under signerd's name.
"""

import heapq
import re
from collections.abc import Iterator
from typing import NamedTuple

from policy.assets import network_name
from policy.money import format_money
from policy.order import UPTO
from policy.quoting import printable
from policy.verdict import Code
from policy.window import MINUTE
from signerd.core import approvals
from signerd.core.approvals import Approval
from signerd.core.store.transaction import Transaction
from signerd.queries import journal
from signerd.queries.actors import who
from signerd.queries.approvals import job_of, why_held
from signerd.queries.journal import Recorded
from signerd.queries.status import every_gauge

# A budget is called low at the first percentage, and stays so down to the second, so that it does not flap.
LOW_FROM, LOW_UNTIL = 80, 70
# A node that fails stops the theft alarm and the books too, all within this time.
_ONE_OUTAGE = 5 * MINUTE


class Topic(NamedTuple):
    title: str
    path: str  # the console's page that has all of it


# The most urgent first.
TOPICS = {
    "outside": Topic("money left a wallet", "/payments?state=outside"),
    "theft": Topic("theft alarm", "/journal?kind=spending.suspected"),
    "freeze": Topic("freeze", "/freezes"),
    "daemon": Topic("daemon", "/"),
    "address": Topic("a seller's address changed", f"/journal?code={Code.PAYEE_NOT_ALLOWED}"),
    "device": Topic("device down", "/"),
    "chain": Topic("theft alarm may be off", "/"),
    "job": Topic("background job", "/"),
    "clock": Topic("clock fault", "/"),
    "price": Topic("a seller's price rose", "/journal?kind=price.rose"),
    "approval": Topic("approval waiting", "/approvals"),
    "wallet": Topic("wallet running low", "/"),
    "budget": Topic("budget nearly spent", "/"),
    "journal": Topic("see the journal", "/journal"),
}

_CEILING = " (a ceiling, since it charges by use)"
_DAEMON_KINDS = "daemon.started", "daemon.stopped", "daemon.lost"
_KINDS = (
    *("spending.outside", "spending.suspected", "freeze", "unfreeze", "device.down", "chain.down", "clock.fault"),
    *("price.rose", "approval.requested", "approval.endorsed", "approval.withdrawn", *_DAEMON_KINDS),
    *("job.down", "job.up", "clock.disputed", "wallet.low"),
)

# What chat programs read as markup, a mention, an emoji or a link.
_ACTIVE = re.compile(r"[^A-Za-z0-9 .,:()_-]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9])|:(?=[^ 0-9])")
_DOT_IN_HOST = re.compile(r"\.(?=[A-Za-z])|\.(?=[0-9]+\.)")


class Notice(NamedTuple):
    topic: str
    text: str
    approval: str = ""
    more: int = 0  # with no text, it stands for this many that were left out
    refusals: int = 0  # how often the channel did not take it, sent alone

    @property
    def path(self) -> str:
        return f"/approvals/{self.approval}" if self.approval else TOPICS[self.topic].path


def from_journal(tx: Transaction, after: int) -> Iterator[Notice]:
    """Oldest first."""
    return (notice for _, notice in numbered(tx, after))


def numbered(tx: Transaction, after: int) -> Iterator[tuple[int, Notice]]:
    """Each with the number of its entry."""
    currency = tx.stored_policy().currency
    denials = journal.of_kinds(tx, after, ("payment.denied", "denials.counted"), Code.PAYEE_NOT_ALLOWED.value)
    for entry in heapq.merge(journal.of_kinds(tx, after, _KINDS), denials, key=lambda each: each["seq"]):
        try:
            notice = _notice(tx, entry, currency)
        except (LookupError, TypeError, ValueError, AttributeError):
            notice = Notice("journal", f"Entry {entry['seq']} ({inert(entry['kind'])}) cannot be put into words.")
        if notice:
            yield entry["seq"], notice


def waiting(tx: Transaction) -> list[Notice]:
    currency = tx.stored_policy().currency
    return [_waits(tx, each, currency) for each in reversed(approvals.still_open(tx)) if each.state == "pending"]


def low_budgets(tx: Transaction, already: list[str]) -> dict[str, Notice]:
    known, low = set(already), {}
    for budget, spent in every_gauge(tx):
        name = f"The {budget.key.window} budget for {budget.scope}"
        if spent and spent * 100 >= budget.limit * (LOW_UNTIL if name in known else LOW_FROM):
            figures = f"{format_money(spent)} of {format_money(budget.limit)} {tx.unchecked_policy.currency}"
            how = "nearly spent" if spent < budget.limit else "used up"
            low[name] = Notice("budget", f"{inert(name, 200)} is {how}: {figures}.")
    return low


def inert(value: object, limit: int = 120) -> str:
    """A name or an origin that no channel turns into markup, a mention or a link."""
    text = re.sub(r"https?://", "", printable(str(value), limit))
    return _DOT_IN_HOST.sub("(.)", _ACTIVE.sub(" ", text))


def _notice(tx: Transaction, entry: Recorded, currency: str) -> Notice | None:
    def said(name: str) -> str:
        return inert(entry.get(name, "unknown"))

    def by() -> str:
        return inert(who(tx, entry.get("actor", "unknown")))

    match entry["kind"]:
        case "approval.requested" | "approval.endorsed" | "approval.withdrawn":
            return _approval(tx, entry, currency)
        case "daemon.started" | "daemon.stopped" | "daemon.lost":
            return _daemon(tx, entry)
        case "payment.denied" if entry["tag"] == "payee.changed":
            pinned = ", ".join(map(inert, entry["pinned"][:5]))
            text = f"Denied: {said('origin')} asked to be paid at {said('payee')}, but is pinned to {pinned}."
            return Notice("address", text)
        case "denials.counted" if entry["tag"] == "payee.changed":
            return Notice("address", "", more=entry["count"])
        case "price.rose":
            change = f"from {format_money(entry['was'])} to {format_money(entry['now'])} {currency}"
            change += _CEILING * (entry.get("scheme") == UPTO)
            text = f"A price at {said('origin')} rose {change}, says agent {said('agent')}."
            return Notice("price", f"{text} To see it yourself: signerd payee check")
        case "spending.outside" if not entry.get("by_hand"):
            cost = f"{format_money(entry['cost'])} {currency}"
            return Notice("outside", f"{cost} left wallet {said('wallet')} without signerd's authorization.")
        case "spending.suspected":
            text = f"The chain shows something at wallet {said('wallet')} that signerd did not authorize."
            return Notice("theft", text)
        case "wallet.low":
            whose = f"The wallet of {inert(', '.join(entry['agents']), 80)} is running low"
            held = f"{format_money(entry['balance'])} {currency} on {inert(_network(entry))}"
            pace = f", and spends {format_money(entry['pace'])} a day" if entry["pace"] else ""
            return Notice("wallet", f"{whose}. {said('wallet')} holds {held}{pace}. Send it more.")
        case "freeze" | "unfreeze" if "customer" in entry:
            # Its name is the gateway's text.
            what = "frozen" if entry["kind"] == "freeze" else "unfrozen"
            return Notice("freeze", f"A customer of agent {said('agent')} was {what} by {by()}.")
        case "freeze":
            return Notice("freeze", f"Frozen: {said('target')}, by {by()}.")
        case "unfreeze":
            return Notice("freeze", f"The freeze on {said('target')} was lifted by {by()}.")
        case "device.down":
            return Notice("device", f"Device {said('device')} is down, and its agents cannot pay.")
        case "chain.down" | "job.down" if _is_told_already(tx, entry):
            return None
        case "chain.down":
            # The entry's message can quote the node.
            network = inert(_network(entry))
            text = f"Reconciling {network} has failed. Until it works again, a theft there may raise no alarm."
            return Notice("chain", text)
        case "job.down":
            # Its message can quote a node, too.
            text = f"A job has stopped in the daemon at {said('daemon')}: {said('job')}. To see why: signerd doctor"
            return Notice("job", text)
        case "job.up":
            return Notice("job", f"A job no longer fails in the daemon at {said('daemon')}: {said('job')}.")
        case "clock.fault":
            text = "The signer's clock cannot be trusted. Nothing is signed until an operator accepts the time."
            return Notice("clock", text)
        case "clock.disputed":
            text = f"A call of {said('agent')} was refused: the signer's clock is far ahead of its own. Check both."
            return Notice("clock", text)
    return None


def _network(entry: Recorded) -> str:
    """The name of the network that a node's or a job's entry is about. Empty for any other job."""
    if "network" in entry:
        return network_name(int(entry["network"].removeprefix("eip155:")))
    return found[1] if (found := re.fullmatch("(?:theft alarm|books) on (.+)", entry["job"])) else ""


def _is_told_already(tx: Transaction, entry: Recorded) -> bool:
    """Whether the last word on its network, a moment before, was that the theft alarm may be off."""
    earlier = journal.latest(tx, ("chain.down", "chain.up", "job.down", "job.up"), entry["seq"], 20)
    for each in earlier if (network := _network(entry)) else ():
        same_daemon = len({each.get("daemon"), entry.get("daemon")} - {None}) < 2
        if same_daemon and _network(each) == network and not each.get("job", "").startswith("books"):
            return bool(each["kind"].endswith(".down") and entry["at"] - each["at"] < _ONE_OUTAGE)
    return False


def _approval(tx: Transaction, entry: Recorded, currency: str) -> Notice | None:
    approval = approvals.get(tx, entry["approval"])
    if approval is None or approval.state != "pending":
        return None
    news = ""
    if entry["kind"] == "approval.endorsed":
        extent = " for the rest of the job" if "job" in entry else ""
        news = f" It has the approval of {inert(who(tx, entry['actor']))}{extent}, and needs a second."
    elif entry["kind"] == "approval.withdrawn":
        news = f" It waits again, since the approval of {inert(entry['operator'])} was taken back."
    return _waits(tx, approval, currency, news)


def _waits(tx: Transaction, approval: Approval, currency: str, news: str = "") -> Notice:
    payment = f"{format_money(approval.cost)} {currency} to {inert(approval.origin)}"
    if approval.is_ceiling:
        payment = f"up to {payment}{_CEILING}"
    job = job_of(tx, approval)  # by its id, since its name is the agent's text
    why = f"Held{f' in job {job.id}' if job else ''}: {', '.join(why_held(approval.holds))}."
    text = f"Agent {inert(approval.agent)} is waiting for approval to pay {payment}. {why}{news}"
    return Notice("approval", text, approval.id)


def _daemon(tx: Transaction, entry: Recorded) -> Notice | None:
    name = f"The daemon at {inert(entry['daemon'])}"
    if entry["kind"] == "daemon.stopped":
        return Notice("daemon", f"{name} has stopped.")
    if entry["kind"] == "daemon.lost":
        return Notice("daemon", f"{name} has gone silent. It crashed, hangs, or cannot reach the store.")
    earlier = journal.latest(tx, _DAEMON_KINDS, entry["seq"], 200)
    last = next((each["kind"] for each in earlier if each["daemon"] == entry["daemon"]), None)
    if last == "daemon.started":
        return Notice("daemon", f"{name} crashed or hung, and is running again.")
    return Notice("daemon", f"{name} is running again.") if last else None
