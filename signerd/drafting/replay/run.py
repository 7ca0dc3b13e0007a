"""Decides each recorded request again, with the gate's own step, and spends what the draft would have signed.

Only what no policy decides is taken from the record: people's answers, reviewers' votes, freezes, what gateways
set for their customers, whether another job's purchase was delivered, and the chain.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import count
from typing import Any

from policy import scopes
from policy.address import ZERO_ADDRESS
from policy.budgets import ScopeKey, TotalKey
from policy.decide import Denied, Moment, admitted
from policy.model import Policy, Task
from policy.order import History
from policy.origin import Origin
from policy.scope import Spending
from policy.verdict import Denial
from policy.window import Window, parse_window
from signerd.audit.hash_chain import ParsedEntry
from signerd.core import approvals, grants, payments, tasks
from signerd.core.gate.history import request_key, route_key
from signerd.core.gate.next_step import Sign, by_the_rules, lifted_for
from signerd.core.gate.request import Request
from signerd.core.payments import Payment, PaymentState
from signerd.core.store.pages import PAGE, Progress, unwatched
from signerd.core.store.totals import scopes_text
from signerd.core.store.transaction import Transaction
from signerd.drafting.replay import recorded
from signerd.drafting.replay.customers import PastCustomers
from signerd.drafting.replay.events import ASSIGNED, COUNTED_DENIALS, ENDINGS, REFUNDED, Event, events
from signerd.drafting.replay.history import DraftHistory, Spend
from signerd.drafting.replay.report import Outcome, Report
from signerd.queries import archived
from signerd.queries.replay import first_opening

# By how their tags start: denials that stand whatever the policy says, or whose cause the journal does not keep.
_KEPT = (
    *("frozen.", "agent.removed", "task.ended", "request.", "device.", "wallet.", "scheme.", "allowance."),
    *("asset.domain", "challenge.", "customer.inactive", "customer.too_many"),
)
# These stand if the draft asks a person too.
_UNANSWERED = ("approval.expired", "approval.too_many")

# Is told each request, its outcome under the draft as in `Report.add`, and the past just after it.
Observer = Callable[[ParsedEntry, Outcome | None, History], None]


def replay(
    tx: Transaction,
    draft: Policy,
    since: int,
    most_listed: int = 20,
    progress: Progress = unwatched,
    observer: Observer | None = None,
) -> Report:
    customers = PastCustomers(tx)
    windows = {*_windows(draft), *(parse_window(text, draft.timezone) for text in customers.windows)}
    horizon = min([first_opening(tx, since), *(window.start(since) for window in windows)])
    run = _Run(tx, draft, customers, horizon, Report(most_listed), observer)
    run.report.gap = archived.gap_since(tx, horizon)
    for row in archived.budget_sums(tx, horizon):
        run.take_sum(row._asdict())
    first = None
    for number, event in enumerate(events(tx, horizon)):
        run.take(event, judged=event.at >= since)
        if number % PAGE == 0:
            first = first or event.at
            progress("Replaying", event.at - first, tx.now - first)
    return run.report


def _windows(policy: Policy) -> Iterator[Window]:
    """Every stretch of the past that a rule looks at, but for the lives of tasks."""
    yield from policy.budgets
    for payee in policy.payees.values():
        yield from payee.budgets
    for team in policy.teams.values():
        yield from team.budgets
    for agent in policy.agents.values():
        for limits in (agent.budgets, agent.payee_budgets, agent.approval.budgets, *agent.category_budgets.values()):
            yield from limits
        if agent.customers:
            yield from agent.customers.budgets
        if agent.rate:
            yield agent.rate.window
        yield agent.risk.structuring.within
        yield Window(max(agent.duplicates_within, agent.risk.probing.within, agent.max_validity) + 1)


class _Run:
    def __init__(
        self,
        tx: Transaction,
        draft: Policy,
        customers: PastCustomers,
        horizon: int,
        report: Report,
        observer: Observer | None,
    ) -> None:
        self.report = report
        self._tx = tx
        self._draft = draft
        self._customers = customers
        self._observer = observer
        self._history = DraftHistory(tx, horizon)
        self._by_payment: dict[int, Spend] = {}  # by the real payment whose fate it shares
        self._invented_ids = count(-1, -1)
        self._keys = cache(self._find_keys)
        self._open_task = cache(self._find_open_task)

    def take(self, event: Event, judged: bool) -> None:
        entry, payment, history = event.entry, event.payment, self._history
        history.now = event.at
        if entry and entry["kind"] in ENDINGS:
            if spend := self._by_payment.get(entry["payment"]):
                history.move(spend, ENDINGS[entry["kind"]])
                if "cost" in entry:
                    history.prove(spend, entry["cost"])
        elif entry and entry["kind"] in (REFUNDED, ASSIGNED):
            if spend := self._by_payment.get(entry["payment"]):
                self._correct(spend, entry)
        elif entry and entry["kind"] == COUNTED_DENIALS:
            history.add_denials(entry["agent"], entry.get("customer"), entry["tag"], entry["count"])
            self.report.counted += entry["count"] if judged else 0
        elif entry and judged and "task" in entry and not tasks.get(self._tx, entry["task"]):
            self.report.kept += 1  # a denial in a job that had ended, and is archived
            self.report.add(entry, recorded.outcome(entry), recorded.outcome(entry))
        elif entry and judged:
            history.nonce, history.customer = entry["nonce"], entry.get("customer")
            # When a purchase was delivered is not recorded, but what the gate made of it is.
            history.job = None if recorded.was_duplicate(entry) else tasks.job_of(self._tx, entry.get("task"))
            was = self._recorded(entry, payment)
            now = self._decide(entry, was, payment)
            self.report.add(entry, was, now)
            if now and now.result == "denied":
                history.add_denials(entry["agent"], entry.get("customer"), now.tag)
            if self._observer:
                self._observer(entry, now, history)
        elif payment:
            state: PaymentState = "settled" if payment.outside else "signed" if entry else "reserved"
            # The journal's hashes of a query and a body are keyed, and the row's key is made from the plain ones.
            asked = request_key(recorded.request(entry).order, payment.customer) if entry else payment.request
            self._spend(
                payment._replace(state=state, retired=False, request=asked, signature=None, reason="", labels=""),
                payment,
            )
        elif entry and entry["kind"] == "payment.denied":
            history.add_denials(entry["agent"], entry.get("customer"), entry["tag"])

    def take_sum(self, row: dict[str, Any]) -> None:
        """Archived payments count in budgets as if they had been one."""
        number = next(self._invented_ids)
        unknown: dict[str, Any] = dict.fromkeys(("request_id", "method", "path", "amount", "policy_hash"), "")
        known = {name: value for name, value in row.items() if name in Payment._fields}
        self._spend(Payment(id=number, state="settled", nonce=str(number), valid_before=0, **unknown, **known), None)

    def _correct(self, spend: Spend, entry: ParsedEntry) -> None:
        if entry["kind"] == REFUNDED:
            self._history.refund(spend, entry["refunded"])
        else:
            assigned = spend.row._replace(
                agent=entry["agent"], customer=entry.get("customer"), assigned=True, scopes=""
            )
            self._history.move(spend, "voided")
            self._spend(assigned, assigned)

    def _recorded(self, entry: ParsedEntry, payment: Payment | None) -> Outcome:
        """A signature costs what it adds to its purchase, which the entries of format 2 do not say."""
        if payment is None or "purchase" in entry:
            return recorded.outcome(entry)
        earlier = [each.cost for each in payments.signatures(self._tx, payment.nonce) if each.id < payment.id]
        return Outcome("signed", max(payment.cost - max(earlier, default=0), 0))

    def _decide(self, entry: ParsedEntry, was: Outcome, payment: Payment | None) -> Outcome | None:
        if was.result == "denied" and ("amount" not in entry or was.tag.startswith(_KEPT)):
            self.report.kept += 1
            return was
        signed = self._history.attempts()
        if signed and not signed[-1].follows:
            # The agent would have had its payment, and would not have come back.
            self._follow(signed[-1], payment)
            return None

        request, spends = recorded.request(entry), {each.row.id: each for each in signed}
        customer = self._customers.at(request.order.agent, request.caller.customer, self._history.now)
        moment = Moment(self._draft, (), self._history, self._history.now, self._tasks(request.caller.task), customer)
        agent = admitted(moment, request.order.agent)
        if isinstance(agent, Denial):
            return Outcome("denied", 0, agent.tag, agent.message)
        approval = approvals.get(self._tx, payment.approval) if payment and payment.approval else None
        approved = approval.holds if approval else {}
        if approval and "granted" in entry:  # which answers fewer holds, and gives a renewal no terms to keep
            approved, approval = {tag: approved[tag] for tag in grants.lifts(approval)}, None
        step = by_the_rules(
            moment,
            agent,
            request,
            [each.row for each in signed],
            recorded.review(entry, approved),
            lambda _: approval if approval and any(each.row.approval == approval.id for each in signed) else None,
            partial(lifted_for, self._tx, agent),
        )
        if isinstance(step, Denied):
            return Outcome("denied", step.cost or 0, step.denial.tag, step.denial.message)
        if not isinstance(step, Sign):
            self._follow(spends[step.payment.id], payment)
            return Outcome("signed")  # the same signature again, at no cost
        hold = next((hold for hold in step.verdict.holds if hold.tag not in approved), None)
        if was.tag == "approval.denied" or (hold and was.tag in _UNANSWERED):
            return was
        if hold:
            return Outcome("held", step.verdict.cost, hold.tag, hold.message)
        adds = payments.adds([each.row for each in signed], step.verdict.cost)
        self._spend(self._row(request, step, payment), payment)
        return Outcome("signed", adds)

    def _row(self, request: Request, step: Sign, real: Payment | None) -> Payment:
        order, verdict, offer = request.order, step.verdict, step.verdict.offer
        return Payment(
            id=real.id if real else next(self._invented_ids),
            at=self._history.now,
            state="signed",
            agent=order.agent,
            wallet=real.wallet if real else ZERO_ADDRESS,
            request_id="",
            nonce=self._history.nonce,
            origin=order.target.origin,
            method=order.method,
            path=order.target.path,
            chain_id=offer.chain_id,
            asset=offer.asset,
            payee=offer.payee,
            amount=str(offer.amount),
            cost=verdict.cost,
            valid_before=verdict.valid_before,
            policy_hash="",
            allowance=verdict.allowance,
            approval=real.approval if real else None,
            route=route_key(order),
            request=request_key(order, request.caller.customer),
            scopes=scopes_text(verdict.scopes),
            task=request.caller.task,
            customer=request.caller.customer,
            scheme=offer.scheme,
            facilitator=offer.facilitator,
        )

    def _spend(self, row: Payment, real: Payment | None) -> None:
        spend = Spend(
            row,
            self._keys(
                row.agent,
                row.origin,
                bool(row.allowance),
                row.task,
                row.scope_keys,
                row.customer,
                row.at if row.outside else 0,
            ),
        )
        self._history.add(spend)
        self._follow(spend, real)

    def _follow(self, spend: Spend, real: Payment | None) -> None:
        """From now on its budget comes back when that real payment's did."""
        if real:
            self._by_payment.pop(spend.follows, None)
            self._by_payment[real.id], spend.follows = spend, real.id

    def _tasks(self, task_id: str | None) -> tuple[Task, ...]:
        return tuple(self._open_task(task.id) for task in tasks.chain(self._tx, task_id))

    def _find_open_task(self, task_id: str) -> Task:
        """As it was before it ended. What was denied because it had is kept."""
        return replace(tasks.chain(self._tx, task_id)[-1], ended_at=None)

    def _find_keys(
        self,
        name: str,
        origin: Origin,
        allowance: bool,
        task: str | None,
        keys: frozenset[ScopeKey],
        customer: str | None,
        outside_at: int,
    ) -> tuple[TotalKey, ...]:
        spendings = (
            Spending(
                self._draft, each, origin, allowance, self._tasks(task), keys, self._customers.ever(each, customer)
            )
            for each in self._tx.registry.answerable(name, outside_at)
        )
        return tuple({key for spending in spendings for key in scopes.total_keys(spending)})
