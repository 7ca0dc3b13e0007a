"""`signerd approvals`, `approve` and `deny`."""

from typing import Annotated

import typer

from policy.assets import network_name
from policy.model import Policy
from policy.money import format_money
from policy.quoting import visible
from signerd.admin import approvals as asking
from signerd.admin import policies
from signerd.cli.options import ANSWER, DEFAULT_HOME, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, warn
from signerd.cli.views import approval_json
from signerd.errors import SignerdError
from signerd.home.files import write_private
from signerd.home.folder import Home
from signerd.mandates import in_force
from signerd.store import approvals
from signerd.store.approvals import Approval
from signerd.store.transaction import Transaction
from signerd.text.values import iso

app = typer.Typer()

IdArgument = Annotated[str, typer.Argument(metavar="ID")]


@app.command("approvals", rich_help_panel=ANSWER)
def list_approvals(
    everything: Annotated[bool, typer.Option("--all", help="The last 100, answered or not.")] = False,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the payments that wait for a person."""
    with Home(home).open_store().read() as tx:
        waiting = [approval for approval in approvals.still_open(tx) if approval.state == "pending"]
        listed = approvals.find(tx, limit=100) if everything else waiting
        found, policy = listed, tx.policy
    if as_json:
        print_json([approval_json(approval) for approval in found])
        return
    for approval in reversed(found):
        _describe(approval, policy)
    say("Answer with: signerd approve ID, or signerd deny ID" if waiting else "No approval is waiting.")


@app.command(rich_help_panel=ANSWER)
def approve(
    approval_id: IdArgument,
    pin: Annotated[bool, typer.Option("--pin", help="Also add its payee to policy.toml, and apply that.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Allow one held payment, on exactly its terms. Every other rule is checked when the agent comes back."""
    if pin:
        _approve_and_pin(Home(home), approval_id)
        return
    with Home(home).open_store().write() as tx:
        approval, policy = asking.approve(tx, operator(), approval_id, overrides_quorum=True), tx.policy
    _say_approved(approval, policy)


@app.command(rich_help_panel=ANSWER)
def deny(
    approval_id: IdArgument,
    reason: Annotated[str, typer.Option(help="For the journal.")] = "",
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Refuse a held payment, or take back an approval that has not been used."""
    with Home(home).open_store().write(uses_policy=False) as tx:
        approval, warnings = asking.deny(tx, operator(), approval_id, reason)
    say(f"Denied {approval.id}.")
    for warning in warnings:
        warn(warning)


def _approve_and_pin(home: Home, approval_id: str) -> None:
    from policy.changes import changes
    from signerd.admin.pinning import pin, would_deny

    store, source = home.open_store(), str(home.policy_file)
    with store.read() as tx:
        approval, old, obstacle = asking.lookup(tx, approval_id), tx.policy, _obstacle_to_pinning(home, tx)
        added = pin(old, approval)
        new = in_force.parse(added.text, source) if added and not obstacle else None
        if new and (denial := would_deny(tx, new, approval)):
            obstacle = f"this payment would lose its allowance and be denied. {denial} Let it be collected first."
            new = None
    with store.write() as tx:
        if tx.state.policy_hash != old.hash:
            raise SignerdError("Someone else applied a policy meanwhile, so nothing was changed. Run this again.")
        approval = asking.approve(tx, operator(), approval_id, overrides_quorum=True)
        if new:
            policies.apply(tx, operator(), new, source)
    _say_approved(approval, new or old)
    if added is None:
        say("Its payee is pinned already.")
    elif new is None:
        say(f"Not pinned: {obstacle} Add these lines to {source}, then run `signerd policy apply`:\n\n{added.lines}")
    else:
        say("\n".join([f"Pinned. Policy {new.hash[:12]} is in force:", *(f"  {c.text}" for c in changes(old, new))]))
        write_private(home.policy_file, new.text)
        if new.agents[approval.agent].approval.budgets:
            warn("If nothing else holds it, this payment now counts against the agent's own budgets.")


def _obstacle_to_pinning(home: Home, tx: Transaction) -> str | None:
    if home.settings().owners:
        return "a policy needs an owner's signature."
    if home.drift(tx):
        return "policy.toml differs from the policy in force."
    return None


def _say_approved(approval: Approval, policy: Policy) -> None:
    _describe(approval, policy)
    say(f"Approved. The agent can collect it until {iso(approval.expires_at)}.")


def _describe(approval: Approval, policy: Policy) -> None:
    payee = policy.pins.get(approval.origin)
    pinned = f"pinned as {payee.name}" if payee and approval.payee in (payee.pay_to or ()) else "NOT PINNED"
    state = "approved, never collected" if approval.state == "uncollected" else approval.state
    lines = [
        ("Seller", approval.origin),
        ("Payee", f"{approval.payee} on {network_name(approval.chain_id)}, {pinned}"),
        *(("Held", message) for message in approval.holds.values()),
        *(("Warning", message) for message in approval.warnings.values()),
        ("Expires", iso(approval.expires_at)),
        ("Agent asks for", f"{approval.method} {approval.path}"),
        ("Agent says", approval.reason),
        ("Seller says", approval.description),
    ]
    say(f"{approval.id}  {format_money(approval.cost)} {policy.currency}  agent {approval.agent}  ({state})")
    say("".join(f"  {label + ':':16}{visible(text)}\n" for label, text in lines if text))
