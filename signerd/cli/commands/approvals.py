"""`signerd approvals`, `approve` and `deny`."""

from typing import Annotated, Any

import typer

from policy.assets import network_name
from policy.money import format_money
from policy.quoting import visible
from signerd.admin.writing import act
from signerd.cli.options import ANSWER, DEFAULT_HOME, HomeOption, JsonOption, operator
from signerd.cli.output import print_json_list, say, warn
from signerd.cli.views import approval_json
from signerd.core import approvals, tasks
from signerd.core.approvals import Approval, Ending
from signerd.core.store.transaction import Transaction
from signerd.home.folder import Home
from signerd.queries.approvals import signed_before, waiting_approvals
from signerd.queries.status import approval_gauges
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
        if as_json:
            print_json_list(approval_json(approval) | _task_json(tx, approval) for approval in found)
            return
        for approval in found:
            say(_describe(tx, approval))
    say("Answer with: signerd approve ID, or signerd deny ID" if waiting else "No approval is waiting.")


@app.command(rich_help_panel=ANSWER)
def approve(
    approval_id: IdArgument,
    pin: Annotated[
        bool, typer.Option("--pin", help="Also add its payee or route to policy.toml, and apply the policy.")
    ] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Approve one held payment. All other rules still apply when the agent asks for it again."""
    if pin:
        _approve_and_pin(Home(home), approval_id)
        return
    store = Home(home).open_store()
    with store.read() as tx:
        _describe(tx, approvals.lookup(tx, approval_id))  # what cannot be shown is not approved
    approval = act(store, operator(), approvals.approve, approval_id)
    with store.read() as tx:
        _say_approved(approval, _describe(tx, approval))


@app.command(rich_help_panel=ANSWER)
def deny(
    approval_id: IdArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the journal.")] = "",
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Refuse a held payment, or take back an approval that has not been used."""
    store = Home(home).open_store()
    approval = act(store, operator(), approvals.deny, approval_id, reason)
    with store.read() as tx:
        warnings = signed_before(tx, approval)
    say(f"Denied {approval.id}.")
    for warning in warnings:
        warn(warning)


def _approve_and_pin(home: Home, approval_id: str) -> None:
    from policy.changes import changes
    from signerd.admin.pinning import approve_and_pin

    approval, old, new, added, obstacle, others = approve_and_pin(home, operator(), approval_id)
    source = home.policy_file
    with home.open_store().read() as tx:
        _say_approved(approval, _describe(tx, approval))
    if added is None and obstacle:
        say(f"Its route is not pinned: {obstacle}")
    elif added is None:
        say("Its payee is pinned already." + (" A task's own list cannot be changed." if approval.task else ""))
    elif new is None:
        say(f"Not pinned: {obstacle} Add these lines to {source}, then run `signerd policy apply`:\n\n{added.lines}")
    else:
        say("\n".join([f"Pinned. Policy {new.hash[:12]} is in force:", *(f"  {c.text}" for c in changes(old, new))]))
        if added.name not in old.payees and new.agents[approval.agent].approval.budgets:
            warn("If nothing else holds it, this payment now counts against the agent's own budgets.")
    if others:
        warn(others)


def _say_approved(approval: Approval, described: str) -> None:
    say(described)
    say(f"Approved. The agent can collect it until {iso(approval.expires_at)}.")


def _task_json(tx: Transaction, approval: Approval) -> dict[str, Any]:
    chain = tasks.chain(tx, approval.task)
    return {"tasks": [{"id": t.id, "purpose": t.terms.purpose, "labels": dict(t.terms.labels)} for t in chain]}


def _describe(tx: Transaction, approval: Approval) -> str:
    state = _OUTCOMES.get(approval.ending) or approval.state.replace("uncollected", "approved, not used")
    limits = tx.policy.agents.get(approval.agent) if approval.is_open else None
    warnings = [*approval.warnings.values(), *(signed_before(tx, approval) if approval.is_open else ())]
    warnings += [
        f"The {each.budget.key.window} budget for {each.budget.scope} cannot cover it: {format_money(each.left)} "
        f"{tx.policy.currency} is left. Even if it is approved, it is denied until there is room."
        for each in approval_gauges(tx, approval)
        if each.left < approval.cost
    ]
    lines = [
        ("Customer", approval.customer or ""),
        ("Seller", approval.origin),
        ("Payee", f"{approval.payee} on {network_name(approval.chain_id)}{_pin(tx, approval)}"),
        ("Purpose", limits.purpose if limits else ""),
        *(("Held", message) for message in approval.holds.values()),
        *(("Warning", message) for message in warnings),
        ("Approved by", ", ".join(map(str, approval.approvers))),
        *_ending(approval),
        ("Request id", approval.request_id),
        ("Agent asks for", f"{approval.method} {approval.path}"),
        ("Agent says", approval.reason),
        ("Seller says", approval.description),
    ]
    for task in tasks.chain(tx, approval.task):
        labels = ", ".join(f"{key}={value}" for key, value in task.terms.labels.items())
        # A hijacked worker can open a task below its own, and its words must not pass for the orchestrator's.
        who = "Worker" if task.parent else "Opener"
        lines += [
            ("Subtask", f"{task.id}, opened by the worker of {task.parent}") if task.parent else ("Task", task.id),
            (f"{who} says", task.terms.purpose),
            (f"{who} labels", labels),
        ]
    heading = f"{approval.id}  {format_money(approval.cost)} {tx.policy.currency}  agent {approval.agent}  ({state})\n"
    return heading + "".join(
        f"  {label + ':':16}{with_twins_numbered(visible(text))}\n" for label, text in lines if text
    )


def _pin(tx: Transaction, approval: Approval) -> str:
    """Today's policy says nothing about one that is over. Its holds say how its payee stood then."""
    if not approval.is_open:
        return ""
    payee = tx.policy.pins.get(approval.origin)
    return f", pinned as {payee.name}" if payee and approval.payee in (payee.pay_to or ()) else ", NOT PINNED"


def _ending(approval: Approval) -> list[tuple[str, str]]:
    if approval.is_open:
        return [("Last denial", approval.note), ("Expires", iso(approval.expires_at))]
    when = "" if approval.ended_at is None else f" at {iso(approval.ended_at)}"
    return [
        ("Ended", approvals.how_it_ended(approval) or ""),
        ("Ended by", f"{approval.ended_by}{when}" if approval.ended_by else ""),
        ("Reason" if approval.state == "denied" else "Last denial", approval.note),
    ]
