"""Finding approvals, and what became of each."""

from collections.abc import Iterable

from sqlalchemy import select

from policy.model import Task
from signerd.core import approvals, grants, payments, tasks
from signerd.core.approvals import Approval, Ending
from signerd.core.payments import Payment
from signerd.core.store.entries import ApprovalGranted, ApprovalGrantEnded, TaskEnded
from signerd.core.store.journal import has_own
from signerd.core.store.tables import core
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.queries.actors import who
from signerd.queries.journal import Recorded, has_text, of_agents_and_time, recorded
from signerd.queries.payments import Query, is_paid_within
from signerd.queries.search_words import joined
from signerd.text.values import iso

_HOLDS = {
    "payee.unknown": "seller not pinned",
    "payee.not_for_task": "seller not listed for the task",
    "route.unlisted": "route not listed",
    "approval.threshold": "large amount",
    "approval.two_people": "needs two people",
    "purchase.duplicate": "repeated purchase",
    "risk.lookalike": "looks like a pinned seller",
    "risk.structuring": "many small payments",
    "risk.price_jump": "price jumped",
    "risk.probing": "many recent denials",
    "review.failed": "a reviewer gave no vote",
}


def why_held(tags: Iterable[str]) -> list[str]:
    """In a few of signerd's own words each. A hold's message can quote the agent."""
    return list(dict.fromkeys(_HOLDS.get(tag, "a reviewer objects") for tag in tags))


def job_of(tx: Transaction, approval: Approval) -> Task | None:
    return next(iter(tasks.chain(tx, approval.task)), None)


def ender_of(tx: Transaction, approval: Approval) -> str:
    """Who ended it, in words. Empty if that was not recorded."""
    task = approval.task
    if approval.ending is Ending.TASK_ENDED:
        # The entries of the task and of its approvals are written together.
        its_end = _entry_about(tx, approval, "approval.ended")
        before = journal.c.kind == TaskEnded.KIND, journal.c.seq < (its_end["seq"] if its_end else 0)
        found = select(journal.c.entry, journal.c.hash).where(*before).order_by(journal.c.seq.desc()).limit(1)
        task = next((recorded(*row).get("by_task") for row in tx.session.execute(found)), None)
    elif approval.ending in (Ending.FROZEN, Ending.GRANT_ENDED):
        task = None
    return who(tx, approval.ended_by, task) if approval.ended_by else ""


def may_be_granted(approval: Approval) -> bool:
    """Whether a yes for the rest of its job could still make it a grant."""
    agreed_so_far = approval.is_for_job or not approval.approvers
    return approval.state == "pending" and agreed_so_far and not grants.obstacle(approval)


def held_each_time(approval: Approval) -> list[str]:
    """What its job would still be asked about, if it were a grant."""
    return why_held(tag for tag in approval.holds if tag not in grants.lifts(approval))


def waiting_in(tx: Transaction, task: Task) -> list[Approval]:
    """With those of the tasks below it, oldest first."""
    pending = (each for each in reversed(approvals.still_open(tx, task.agent)) if each.state == "pending")
    return [each for each in pending if tasks.is_within(tx, each.task, task.id)]


def grants_in(tx: Transaction, task: Task) -> list[Approval]:
    """All that were approved for the rest of its job, standing or not, oldest first."""
    job = tasks.chain(tx, task.id)[0]
    made = journal.c.kind == ApprovalGranted.KIND, journal.c.seq > job.seq, has_text("task", job.id)
    rows = tx.session.execute(select(journal.c.entry, journal.c.hash).where(*made).order_by(journal.c.seq))
    ids = dict.fromkeys(recorded(*row)["approval"] for row in rows)
    return [approval for each in ids if (approval := approvals.get(tx, each))]


def grant_end(tx: Transaction, approval: Approval) -> Recorded | None:
    return _entry_about(tx, approval, ApprovalGrantEnded.KIND) if approval.task and not approval.granted else None


def _entry_about(tx: Transaction, approval: Approval, kind: str) -> Recorded | None:
    about = journal.c.nonce == approval.nonce, journal.c.kind + "" == kind, has_text("approval", approval.id)
    found = select(journal.c.entry, journal.c.hash).where(*about).order_by(journal.c.seq.desc()).limit(1)
    return next((recorded(*row) for row in tx.session.execute(found)), None)


def payment_of(tx: Transaction, approval: Approval) -> Payment | None:
    """What was signed under it or, if nothing held the payment any more, without it."""
    for each in payments.signatures(tx, approval.nonce):
        unneeded = approval.ending in (Ending.UNNEEDED, Ending.GRANTED) and each.at >= approval.at
        if each.signature and (each.approval == approval.id or unneeded):
            return each
    return None


def signed_before(tx: Transaction, approval: Approval) -> list[str]:
    """A warning if a signature under the same request id has left already. No answer takes that back."""
    signed = [each for each in payments.signatures(tx, approval.nonce) if each.state == "signed"]
    if not signed:
        return []
    last = max(signed, key=lambda each: each.valid_before)
    until = iso(last.valid_before * 1000)
    fate = f"can be spent until {until}" if last.valid_before * 1000 > tx.now else f"ran out at {until}, if unspent"
    return [f"Payment {last.id} is already signed under this request id, and {fate}. Only one of them can settle."]


def find_approvals(tx: Transaction, query: Query, before: int | None, size: int) -> list[Approval]:
    """By seller, team and task as the entry that asked for each has them."""
    column = core.approvals.c
    conditions = of_agents_and_time(core.approvals, query) + ([column.seq < before] if before else [])
    if query.nonces is not None:
        conditions.append(column.nonce.in_(query.nonces))
    if query.customer:
        conditions.append(column.customer == query.customer)
    if query.task:
        conditions.append(is_paid_within(tx, query.task, column.task))
    if query.words:
        texts = joined(column.origin + column.path, *column["method", "reason", "request_id", "customer"])
        conditions.append(query.words.stand_in(texts))
    if seller := query.seller:
        conditions.append(column.origin.in_(seller.origins) | (column.payee == seller.address))
    if query.team is not None:
        of_team = has_own("team", query.team) if query.team else ~has_own("team")
        asked = select(journal.c.seq).where(journal.c.kind == "approval.requested", of_team)
        conditions.append(column.seq.in_(asked))
    return approvals.find(tx, *conditions, limit=size)


def waiting_approvals(tx: Transaction) -> list[str]:
    """The ids of those that wait for a person, newest first."""
    column = core.approvals.c
    waiting = select(column.id).where(column.state == "pending", column.expires_at > tx.now)
    return list(tx.session.execute(waiting.order_by(column.seq.desc())).scalars())
