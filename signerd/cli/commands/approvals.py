"""`signerd approvals`, `approve` and `deny`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from policy.assets import network_name
from policy.money import format_money
from policy.quoting import visible
from signerd.admin import approving
from signerd.admin.writing import act
from signerd.cli.options import ANSWER, DEFAULT_HOME, HomeOption, JsonOption, operator
from signerd.cli.output import end_lacking, print_json_list, say, warn
from signerd.cli.views import approval_json, grant_words
from signerd.core import approvals, tasks
from signerd.core.approvals import Approval, Ending
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.queries import archived
from signerd.queries.actors import who
from signerd.queries.approval_outlook import Outlook, outlook
from signerd.queries.approvals import (
    ender_of,
    grant_end,
    held_each_time,
    job_of,
    may_be_granted,
    signed_before,
    waiting_approvals,
)
from signerd.queries.tasks import left_in
from signerd.text.untrusted import with_twins_numbered
from signerd.text.values import iso

app = typer.Typer()

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="From `signerd approvals`.")]

# Where an approval's state alone would mislead.
_OUTCOMES: dict[Ending | None, str] = {
    Ending.UNNEEDED: "signed without it",
    Ending.REFUSED: "approved, then refused by a rule",
    Ending.FROZEN: "ended by a freeze",
    Ending.REPLACED: "replaced by another request",
    Ending.OTHER_HOLDS: "asked anew",
    Ending.AGENT_REMOVED: "agent removed",
    Ending.TASK_ENDED: "task ended",
    Ending.GRANTED: "approved for its job, and signed",
    Ending.GRANT_ENDED: "its job's approval ended",
}


@app.command("approvals", rich_help_panel=ANSWER)
def list_approvals(
    everything: Annotated[bool, typer.Option("--all", help="List the last 100, answered or not.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the payments that wait for a person."""
    with Home(home).open_store().read() as tx:
        waiting = waiting_approvals(tx)
        ids = [approval.id for approval in approvals.find(tx, limit=100)] if everything else waiting
        found = (approvals.lookup(tx, each) for each in (ids if as_json else reversed(ids)))
        gap = archived.gap_since(tx) if everything and len(ids) < 100 else None
        if as_json:
            marked = {"archived_before": archived.stamp(gap)}
            print_json_list(approval_json(approval) | _more_json(tx, approval) | marked for approval in found)
        else:
            for approval in found:
                say(_describe(tx, approval))
            how = "Answer with: signerd approve ID [--job] [--pin], or signerd deny ID"
            say(how if waiting else "No approval is waiting.")
    if gap:
        end_lacking(gap, as_json)


@app.command(rich_help_panel=ANSWER)
def approve(
    approval_id: IdArgument,
    pin: Annotated[
        bool,
        typer.Option("--pin", help="Also pin its payee or route in the policy, even if already approved."),
    ] = False,
    for_job: Annotated[
        bool, typer.Option("--job", help="Approve its route or payee for the rest of its job, at that price or less.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Approve one held payment. All other rules still apply, so one that can no longer be signed is refused."""
    if pin:
        _approve_and_pin(Home(home), approval_id, for_job)
        return
    store = Home(home).open_store()
    with store.read() as tx:
        _describe(tx, approvals.lookup(tx, approval_id))  # what cannot be shown is not approved
    with _naming_who_was_first(store, approval_id):
        approval = act(store, operator(), approving.at_shell, approval_id, for_job)
    with store.read() as tx:
        _say_approved(tx, approval)


@app.command(rich_help_panel=ANSWER)
def deny(
    approval_id: IdArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the journal.")] = "",
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Refuse a held payment, or take back an approval that is unused or is for the rest of a job."""
    store = Home(home).open_store()
    with _naming_who_was_first(store, approval_id):
        approval = act(store, operator(), approvals.deny, approval_id, reason)
    with store.read() as tx:
        warnings, was_for_job = signed_before(tx, approval), grant_end(tx, approval)
        if (grant := approvals.get(tx, approval.under or "")) and grant.granted:
            warnings.append(f"Its job can go on paying for the same thing. To stop that: signerd deny {grant.id}")
    if approval.state == "denied":
        say(f"Denied {approval.id}.")
    if was_for_job:
        say(f"Approval {approval.id} no longer holds for the rest of its job.")
    for warning in warnings:
        warn(warning)


@contextmanager
def _naming_who_was_first(store: Store, approval_id: str) -> Iterator[None]:
    try:
        yield
    except approvals.NotWaiting as error:
        with store.read() as tx:
            approval = approvals.lookup(tx, approval_id)
            if approval.state == "denied" and approval.ended_by:
                raise SignerdError(f"{error} Denied by {ender_of(tx, approval)}.") from error
            if approval.has_quorum or approval.under:
                raise SignerdError(f"{error} Approved by {_approvers(tx, approval)}.") from error
        raise


def _approve_and_pin(home: Home, approval_id: str, for_job: bool) -> None:
    from policy.changes import changes
    from signerd.admin.pinning import approve_and_pin, is_left_out_by_its_task

    store, source = home.open_store(), home.policy_file
    with _naming_who_was_first(store, approval_id):
        approval, old, new, added, obstacle, others = approve_and_pin(home, operator(), approval_id, for_job)
    with store.read() as tx:
        _say_approved(tx, approval)
        in_task_list = is_left_out_by_its_task(tx, approval)
    if added is None and obstacle:
        say(f"Its route is not pinned: {obstacle}")
    elif added is None:
        say("Its payee is pinned already.")
    elif new is None:
        say(f"Not pinned: {obstacle} Add these lines to {source}, then run `signerd policy apply`:\n\n{added.lines}")
    else:
        say("\n".join([f"Pinned. Policy {new.hash[:12]} is in force:", *(f"  {c.text}" for c in changes(old, new))]))
        if approval.is_open and added.name not in old.payees and new.agents[approval.agent].approval.budgets:
            warn("If nothing else holds it, this payment now counts against the agent's own budgets.")
    if in_task_list:
        say("Its task's own list leaves it out, and no pin changes that. --job approves it for the rest of a job.")
    if others:
        warn(others)


def _say_approved(tx: Transaction, approval: Approval) -> None:
    say(_describe(tx, approval))
    if approval.is_open:
        say(f"Approved. The agent can collect it until {_until(outlook(tx, approval))}.")
    if approval.granted:
        say(f"It holds for the rest of job {approval.granted}. To take that back: signerd deny {approval.id}")
        if again := held_each_time(approval):
            say(f"The job will still ask each time for this: {', '.join(again)}.")
    elif approval.for_job and not approval.is_for_job:
        warn("Not every approver agreed to the rest of the job, so it is for this payment only.")


def _more_json(tx: Transaction, approval: Approval) -> dict[str, Any]:
    chain, ahead = tasks.chain(tx, approval.task), outlook(tx, approval) if approval.is_open else None
    return {
        "is_ceiling": approval.is_ceiling,
        "tasks": [{"id": t.id, "purpose": t.terms.purpose, "labels": dict(t.terms.labels)} for t in chain],
        "outlook": ahead and {"prospect": ahead.prospect, "tag": ahead.tag, "until": iso(ahead.until)},
    }


def _describe(tx: Transaction, approval: Approval) -> str:
    state = _OUTCOMES.get(approval.ending) or approval.state.replace("uncollected", "approved, not used")
    if approval.ending is Ending.UNNEEDED and approval.has_quorum:
        state = "approved and signed"
    limits = tx.policy.agents.get(approval.agent) if approval.is_open else None
    ahead = outlook(tx, approval) if approval.is_open else None
    warnings = [*approval.warnings.values(), *([*signed_before(tx, approval), ahead.warning] if ahead else ())]
    metered = approval.is_ceiling
    lines = [
        ("Amount", "This is a ceiling. The seller charges by use, and can take all of it." * metered),
        ("Customer", approval.customer or ""),
        ("Seller", approval.origin),
        ("Payee", f"{approval.payee} on {network_name(approval.chain_id)}{_pin(tx, approval)}"),
        ("Purpose", limits.purpose if limits else ""),
        *(("Held", message) for message in approval.holds.values()),
        *(("Warning", message) for message in warnings),
        ("Approved by", _approvers(tx, approval)),
        ("For the job", grant_words(approval, tx.policy.currency) if approval.granted else ""),
        ("With --job", _as_a_grant(tx, approval)),
        *([("Last denial", approval.note), ("Expires", _until(ahead))] if ahead else _ending(tx, approval)),
        ("Request id", approval.request_id),
        ("Agent asks for", f"{approval.method} {approval.path}"),
        ("Agent says", approval.reason),
        ("Seller says", approval.description),
    ]
    for task in tasks.chain(tx, approval.task):
        labels = ", ".join(f"{key}={value}" for key, value in task.terms.labels.items())
        # A hijacked worker can open a task below its own, and its words must not pass for the orchestrator's.
        whose = "Worker" if task.parent else "Opener"
        lines += [
            ("Subtask", f"{task.id}, opened by the worker of {task.parent}") if task.parent else ("Job", task.id),
            (f"{whose} names", task.name or ""),
            (f"{whose} says", task.terms.purpose),
            (f"{whose} labels", labels),
        ]
    cost = "up to " * metered + format_money(approval.cost)
    heading = f"{approval.id}  {cost} {tx.policy.currency}  agent {approval.agent}  ({state})\n"
    return heading + "".join(
        f"  {label + ':':16}{with_twins_numbered(visible(text))}\n" for label, text in lines if text
    )


def _as_a_grant(tx: Transaction, approval: Approval) -> str:
    """What `approve --job` would allow, for reading beforehand."""
    if not may_be_granted(approval) or (job := job_of(tx, approval)) is None:
        return ""
    left = f"{format_money(left_in(tx, job))} {tx.policy.currency}"
    return f"{grant_words(approval, tx.policy.currency)}. The job has {left} left, until {iso(job.expires_at)}."


def _pin(tx: Transaction, approval: Approval) -> str:
    """Today's policy says nothing about one that is over. Its holds say how its payee stood then."""
    if not approval.is_open:
        return ""
    payee = tx.policy.pins.get(approval.origin)
    return (
        f", an address pinned as {payee.name}" if payee and approval.payee in (payee.pay_to or ()) else ", NOT PINNED"
    )


def _approvers(tx: Transaction, approval: Approval) -> str:
    if approval.under:
        grant = approvals.lookup(tx, approval.under)
        return f"{_approvers(tx, grant) or 'an operator who was removed'}, in approval {grant.id}"
    names = " and ".join(who(tx, each) for each in approval.approvers)
    return f"{names}, for the rest of the job" if approval.is_for_job else names


def _until(ahead: Outlook) -> str:
    return iso(ahead.until) + (ahead.ended_by and f", when {ahead.ended_by}")


def _ending(tx: Transaction, approval: Approval) -> list[tuple[str, str]]:
    when = "" if approval.ended_at is None else f" at {iso(approval.ended_at)}"
    return [
        ("Ended", approvals.how_it_ended(approval)),
        ("Ended by", f"{ender_of(tx, approval)}{when}" if approval.ended_by else ""),
        ("Reason" if approval.state == "denied" else "Last denial", approval.note),
    ]
