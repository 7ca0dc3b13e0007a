"""Writing an approval's unknown payee into a policy's text."""

import re
from itertools import count
from typing import Any, NamedTuple

import tomlkit
from tomlkit.items import Array, InlineTable

from policy.decide import Denied, Passed, judge
from policy.model import Policy
from policy.origin import Target, hostname
from policy.purchase import Offer, Purchase
from signerd.admin import approvals, policies
from signerd.admin.together import store_and_files
from signerd.errors import SignerdError
from signerd.gate.request import moment_for
from signerd.home.files import fill
from signerd.home.folder import Home
from signerd.mandates import in_force
from signerd.store.approvals import Approval
from signerd.store.transaction import Transaction


class Pin(NamedTuple):
    name: str
    text: str  # the whole policy, with its comments
    lines: str  # what is new, to add by hand


class Pinning(NamedTuple):
    approval: Approval
    old: Policy
    new: Policy | None  # None if the policy stays as it was
    pin: Pin | None  # None if the payee was pinned already
    obstacle: str | None  # why the pin has to be added by hand


def approve_and_pin(home: Home, actor: str, approval_id: str) -> Pinning:
    """Approves, and pins the payee in the policy in force and in policy.toml, all or none of the three."""
    store, source = home.open_store(), str(home.policy_file)
    with store.read() as tx:
        approval, old, obstacle = approvals.lookup(tx, approval_id), tx.policy, _obstacle(home, tx)
        added = pin(old, approval)
        new = in_force.parse(added.text, source) if added and not obstacle else None
        if new and (denial := would_deny(tx, new, approval)):
            obstacle = f"this payment would lose its allowance and be denied. {denial} Let it be collected first."
            new = None
        seen = tx.state.policy_id
    files = [home.policy_file] if new else []
    unplaced = "The payment is approved and its payee pinned. `signerd policy show` prints the policy in force."
    with store_and_files(store, *files, if_unplaced=unplaced, uses_policy=True) as (tx, drafts):
        policies.require_unchanged(tx, seen)
        approval = approvals.approve(tx, actor, approval_id, overrides_quorum=True)
        if new:
            policies.apply(tx, actor, new, source)
            fill(drafts[0], new.text)
    return Pinning(approval, old, new, added, obstacle)


def _obstacle(home: Home, tx: Transaction) -> str | None:
    if home.settings().owners:
        return "a policy needs an owner's signature."
    if home.drift(tx):
        return "policy.toml differs from the policy in force."
    return None


def pin(policy: Policy, approval: Approval) -> Pin | None:
    """None if it is pinned already."""
    if pinned := policy.pins.get(approval.origin):
        if pinned.pay_to is None or approval.payee in pinned.pay_to:
            return None
        raise SignerdError(
            f"{approval.origin} has since been pinned to another address, as {pinned.name}, so nothing was approved. "
            f"Deny it: signerd deny {approval.id}"
        )
    if approval.agent not in policy.agents:
        raise SignerdError(f"Agent {approval.agent} is no longer in the policy, so nothing was approved.")
    name = _free_name(policy, hostname(approval.origin))
    payee = {"origin": approval.origin, "pay_to": [approval.payee]}
    lines = tomlkit.dumps({"payees": {name: payee}})

    document: Any = tomlkit.parse(policy.text.replace("\r\n", "\n"))
    agent = document["agents"][approval.agent]
    listed = agent.get("payees", document.get("defaults", {}).get("payees", []))
    names = [str(listed)] if isinstance(listed, str) else [str(each) for each in listed]
    if "*" not in map(str.strip, names):
        lines += f"\n# Under [agents.{tomlkit.key(approval.agent).as_string()}]:\n"
        lines += tomlkit.dumps({"payees": [*names, name]})
        if isinstance(agent.get("payees"), Array):
            agent["payees"].append(name)
        else:
            # A list of its own, so that the agents with which it shared the default gain nothing.
            agent["payees"] = [*names, name]
    if isinstance(document.get("payees"), InlineTable):
        document["payees"][name] = payee
        text = document.as_string()
    else:
        text = f"{document.as_string().rstrip()}\n\n{tomlkit.dumps({'payees': {name: payee}})}"
    return Pin(name, text.replace("\n", "\r\n") if "\r\n" in policy.text else text, lines)


def would_deny(tx: Transaction, pinned: Policy, approval: Approval) -> str | None:
    """Why the pin would get the approved payment denied. Once nothing holds it, it has no separate allowance."""
    purchase = Purchase(approval.agent, Target(approval.origin, approval.path, ""), approval.method)
    offer = Offer(0, approval.chain_id, approval.asset, approval.payee, int(approval.amount))
    moment = moment_for(tx, approval.nonce)
    before, after = judge(moment, purchase, offer), judge(moment._replace(policy=pinned), purchase, offer)
    return after.denial.message if isinstance(before, Passed) and isinstance(after, Denied) else None


def _free_name(policy: Policy, host: str) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", host).strip("-")[:48]
    stem = stem if stem[:1].isalpha() else f"host-{stem}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in policy.payees)
