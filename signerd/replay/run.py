"""Decides each recorded request again, with the gate's own rules, and spends what the draft would have signed."""

from collections.abc import Iterator
from functools import lru_cache

from policy import scopes
from policy.assets import find_network
from policy.budgets import TotalKey
from policy.decide import Denied, Moment, Passed, is_usable, judge, recheck
from policy.model import Policy
from policy.origin import Origin, Target
from policy.purchase import Offer, Purchase
from policy.scope import Spending
from policy.verdict import Denial, Finding
from policy.window import Window
from signerd.audit.chain import ParsedEntry
from signerd.replay.events import RELEASES, Event, events
from signerd.replay.history import DraftHistory, Spend
from signerd.replay.report import Outcome, Report
from signerd.store import approvals
from signerd.store.history import purchase_key, route_key
from signerd.store.pages import PAGE, Progress, unwatched
from signerd.store.payments import Payment
from signerd.store.transaction import Transaction

# By how their tags start: denials that stand whatever the policy says, or whose cause the journal does not keep.
_KEPT = ("frozen.", "agent.removed", "request.", "device.", "asset.domain", "offer.", "challenge.")
# These stand if the draft asks a person too.
_ANSWERS = ("approval.denied", "approval.expired", "approval.too_many")
_REVIEW = "review."


def replay(tx: Transaction, draft: Policy, since: int, most_listed: int = 20, progress: Progress = unwatched) -> Report:
    horizon = min((window.start(since) for window in _windows(draft)), default=since)
    run = _Run(tx, draft, horizon, Report(most_listed))
    first = None
    for count, event in enumerate(events(tx, horizon)):
        run.take(event, judged=event.at >= since)
        if count % PAGE == 0:
            first = first or event.at
            progress("Replaying", event.at - first, tx.now - first)
    return run.report


def _windows(policy: Policy) -> Iterator[Window]:
    """Every stretch of the past that a rule looks at."""
    yield from policy.budgets
    for payee in policy.payees.values():
        yield from payee.budgets
    for agent in policy.agents.values():
        for limits in (agent.budgets, agent.payee_budgets, agent.approval.budgets, *agent.category_budgets.values()):
            yield from limits
        if agent.rate:
            yield agent.rate.window
        yield agent.risk.structuring.within
        yield Window(max(agent.duplicates_within, agent.risk.probing.within, agent.max_validity) + 1)


class _Run:
    def __init__(self, tx: Transaction, draft: Policy, horizon: int, report: Report) -> None:
        self.report = report
        self._books = tx
        self._draft = draft
        self._history = DraftHistory(tx, horizon)
        self._by_payment: dict[int, Spend] = {}
        self._by_nonce: dict[str, tuple[Spend, int | None]] = {}  # the last signature, and its real payment
        self._tallies = lru_cache(maxsize=None)(self._find_tallies)

    def take(self, event: Event, judged: bool) -> None:
        entry, payment, history = event.entry, event.payment, self._history
        history.now = event.at
        if entry and entry["kind"] in RELEASES:
            if spend := self._by_payment.pop(entry["payment"], None):
                history.release(spend)
        elif entry and judged:
            history.nonce = entry["nonce"]
            was = _recorded(entry)
            now = self._decide(entry, was, payment)
            self.report.add(entry, was, now)
            if now and now.result == "denied":
                history.add_denial(entry["agent"])
        elif payment:
            self._count_as_recorded(payment, signed=entry is not None)
        elif entry and entry["kind"] == "payment.denied":
            history.add_denial(entry["agent"])

    def _count_as_recorded(self, payment: Payment, signed: bool) -> None:
        tallies = self._tallies(payment.agent, payment.origin, bool(payment.allowance))
        spend = Spend(payment.at, payment.cost, payment.nonce, payment.valid_before, tallies, self._approved(payment))
        self._history.add(spend, payment.route, payment.purchase)
        self._by_payment[payment.id] = spend
        if signed:
            self._by_nonce[payment.nonce] = spend, payment.id

    def _decide(self, entry: ParsedEntry, was: Outcome, payment: Payment | None) -> Outcome | None:
        earlier, earlier_payment = self._by_nonce.get(entry["nonce"], (None, None))
        if was.result == "denied" and ("amount" not in entry or was.tag.startswith(_KEPT)):
            self.report.kept += 1
            return was
        if earlier and earlier.invented:
            # The agent would have had its payment, and would not have come back.
            if payment:
                earlier.invented = False
                self._follow(earlier, payment, earlier_payment)
            return None

        moment = Moment(self._draft, (), self._history, self._history.now)
        purchase, offer = _request(entry)
        agent = self._draft.agents.get(purchase.agent)
        if earlier and earlier.counted and agent and is_usable(earlier.valid_before, agent, moment.now):
            if isinstance(denial := recheck(moment, purchase, offer, earlier.approved), Denial):
                return Outcome("denied", was.cost, denial.tag, denial.message)
            if payment:
                self._follow(earlier, payment, earlier_payment)
            return Outcome("signed")  # the same signature again, at no cost

        approved = self._approved(payment)
        verdict = judge(moment, purchase, offer, _votes(entry, was, approved))
        if isinstance(verdict, Denied):
            return Outcome("denied", verdict.cost or 0, verdict.denial.tag, verdict.denial.message)
        if unanswered := [hold for hold in verdict.holds if hold.tag not in approved]:
            return (
                was if was.tag in _ANSWERS else Outcome("held", verdict.cost, unanswered[0].tag, unanswered[0].message)
            )
        self._sign(entry["nonce"], purchase, verdict, payment)
        return Outcome("signed", verdict.cost)

    def _approved(self, payment: Payment | None) -> dict[str, str]:
        """The holds that a person approved for it."""
        approval = approvals.get(self._books, payment.approval) if payment and payment.approval else None
        return approval.holds if approval else {}

    def _sign(self, nonce: str, purchase: Purchase, verdict: Passed, payment: Payment | None) -> None:
        tallies = self._tallies(purchase.agent, purchase.target.origin, verdict.allowance)
        spend = Spend(
            self._history.now, verdict.cost, nonce, verdict.valid_before, tallies, [hold.tag for hold in verdict.holds]
        )
        self._history.add(spend, route_key(purchase), purchase_key(purchase))
        if payment:
            self._follow(spend, payment, None)
        else:
            spend.invented, self._by_nonce[nonce] = True, (spend, None)

    def _follow(self, spend: Spend, payment: Payment, instead_of: int | None) -> None:
        """Its budget comes back when that real payment's did."""
        self._by_payment.pop(instead_of or 0, None)
        self._by_payment[payment.id], self._by_nonce[payment.nonce] = spend, (spend, payment.id)

    def _find_tallies(self, name: str, origin: Origin, allowance: bool) -> tuple[TotalKey, ...]:
        # Outside spending that no agent answers for bears its wallet's address, and counts for all who share that.
        sharing = [each.name for each in self._books.registry.accounts.values() if each.wallet.address == name]
        return tuple(
            {
                tally
                for each in sharing or [name]
                for tally in scopes.total_keys(Spending(self._draft, each, origin, allowance))
            }
        )


def _recorded(entry: ParsedEntry) -> Outcome:
    cost = entry.get("cost", 0)
    if entry["kind"] == "payment.denied":
        return Outcome("denied", cost, entry["tag"], entry["message"])
    if entry["kind"] == "approval.requested":
        return Outcome("held", cost, *next(iter(entry["holds"].items())))
    return Outcome("signed", cost)


def _request(entry: ParsedEntry) -> tuple[Purchase, Offer]:
    """The reverse of `gate.request.particulars`."""
    get = entry.get
    target = Target(entry["origin"], entry["path"], get("query_hash", ""))
    return (
        Purchase(entry["agent"], target, entry["method"], get("body_hash", ""), get("quote_age", 0), get("max_amount")),
        Offer(
            0, find_network(entry["network"]) or 0, entry["asset"], entry["payee"], int(entry["amount"]), get("timeout")
        ),
    )


def _votes(entry: ParsedEntry, was: Outcome, approved: dict[str, str]) -> list[Finding]:
    """Reviewers are not asked again: they vote as they did."""
    if was.result == "denied" and was.tag.startswith(_REVIEW):
        return [Finding("deny", was.tag, was.message)]
    holds = entry.get("holds", approved)
    return [Finding("ask", tag, message) for tag, message in holds.items() if tag.startswith(_REVIEW)]
