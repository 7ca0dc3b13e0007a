"""Writing an approval's unknown payee or unlisted route into a policy's text."""

from functools import lru_cache
from typing import NamedTuple

import tomlkit

from policy.address import Address
from policy.decide import Denied, Passed, judge
from policy.fields import MAX_PRICES
from policy.model import Payee, Policy
from policy.money import Money, format_money
from policy.order import Offer, Order
from policy.origin import Origin, Target
from policy.quoting import listed
from signerd.admin import approving
from signerd.admin.writing import store_and_files
from signerd.core import approvals, policies, tasks
from signerd.core.actors import Actor
from signerd.core.approvals import Approval
from signerd.core.gate.next_step import past_of
from signerd.core.gate.request import moment_for
from signerd.core.mandates import in_force
from signerd.core.store.transaction import Transaction
from signerd.drafting.editing import PolicyText, fill_like, free_name, opened_to_others, set_prices
from signerd.drafting.routes import route_of
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.queries import journal


class Asked(NamedTuple):
    """All of an approval that its pin depends on."""

    id: str
    agent: str
    origin: Origin
    payee: Address
    method: str
    path: str
    spelled: str
    cost: Money


class Proposal(NamedTuple):
    lines: str  # empty if it cannot be pinned
    obstacle: str | None  # why they have to be added by hand, or why there are none


class Pin(NamedTuple):
    name: str
    text: str  # the whole policy, with its comments
    lines: str  # what is new, to add by hand


class Pinning(NamedTuple):
    approval: Approval
    old: Policy
    new: Policy | None  # None if the policy stays as it was
    pin: Pin | None  # None if there is nothing to add
    obstacle: str | None  # why the pin has to be added by hand, or cannot be made
    others: str | None  # says which other agents the pin lets pay


def approve_and_pin(home: Home, actor: Actor, approval_id: str, for_job: bool = False) -> Pinning:
    """Approves, and pins the payee or route in the policy in force and in policy.toml, all or none of the three.

    One that has been approved is only pinned.
    """
    store, source = home.open_store(), str(home.policy_file)
    with store.read() as tx:
        approval, old, obstacle = approvals.lookup(tx, approval_id), tx.policy, _obstacle(home, tx)
        try:
            added = pin(old, _asked(tx, approval))
        except ValueError as error:
            added, obstacle = None, f"{error}."
        else:
            obstacle = obstacle if added else None
        pinned = in_force.parse(added.text, source) if added else None
        others = _others(old, pinned, added.name, approval.agent) if added and pinned else None
        new = None if obstacle else pinned
        if new and approval.is_open and (denial := would_deny(tx, new, approval)):
            obstacle = f"this payment would lose its allowance and be denied. {denial} Let it be collected first."
            new = None
        seen = tx.state.policy_id
    files = [home.policy_file.resolve()] if new else []
    unplaced = "The payment is approved and its payee pinned. `signerd policy show` prints the policy in force."
    with store_and_files(store, *files, if_unplaced=unplaced, uses_policy=True) as (tx, drafts):
        policies.require_unchanged(tx, seen)
        approval = approvals.lookup(tx, approval_id)
        if for_job or approval.state in ("pending", "denied", "expired"):
            approval = approving.at_shell(tx, actor, approval_id, for_job)
        if new:
            policies.apply(tx, actor, new, source)
            fill_like(drafts[0], files[0], new.text)
    return Pinning(approval, old, new, added, obstacle, others)


def proposal(home: Home, tx: Transaction, approval: Approval) -> Proposal | None:
    """What `approve_and_pin` would add. None if there is nothing to add."""
    try:
        lines = _lines(tx.policy, _asked(tx, approval))
    except ValueError as error:
        return Proposal("", f"{error}.")
    except SignerdError:
        return None  # another address is pinned or the agent is gone, which the gate's denial says
    return Proposal(lines, _obstacle(home, tx)) if lines else None


def is_left_out_by_its_task(tx: Transaction, approval: Approval) -> bool:
    """Whether a list that no pin changes is among its holds."""
    if (payee := tx.policy.pins.get(approval.origin)) is None:
        return False
    target = Target(approval.origin, approval.path, "")
    for terms in (task.terms for task in tasks.chain(tx, approval.task)):
        prices = terms.prices.get(payee.name)
        if payee.name not in (terms.payees or [payee.name]):
            return True
        if prices is not None and not any(price.lists(approval.method, target) for price in prices):
            return True
    return False


@lru_cache(maxsize=16)  # a page asks every few seconds, and a large policy takes as long to edit
def _lines(policy: Policy, asked: Asked) -> str:
    return added.lines if (added := pin(policy, asked)) else ""


def _asked(tx: Transaction, approval: Approval) -> Asked:
    # The approval has the path as it resolves. Only its entry says how it was spelled.
    route = approval.method, approval.path, str((journal.entry(tx, approval.seq) or {}).get("spelled_path", ""))
    return Asked(approval.id, approval.agent, approval.origin, approval.payee, *route, approval.cost)


def _obstacle(home: Home, tx: Transaction) -> str | None:
    if home.settings().owners:
        return "a policy needs an owner's signature."
    if home.drift(tx):
        return "policy.toml differs from the policy in force."
    return None


def pin(policy: Policy, approval: Asked) -> Pin | None:
    """None if there is nothing to add. Raises ValueError, which says why, for a route that cannot be listed."""
    if pinned := policy.pins.get(approval.origin):
        if pinned.pay_to is None or approval.payee in pinned.pay_to:
            return _pin_route(policy, pinned, approval)
        raise SignerdError(
            f"{approval.origin} has since been pinned to another address, as {pinned.name}, so nothing was approved. "
            f"Deny it: signerd deny {approval.id}"
        )
    if (agent := policy.agents.get(approval.agent)) is None:
        raise SignerdError(f"Agent {approval.agent} is no longer in the policy, so nothing was approved.")
    name, text = free_name(approval.origin, policy.payees), PolicyText(policy)
    payee = {"origin": approval.origin, "pay_to": [approval.payee]}
    lines = tomlkit.dumps({"payees": {name: payee}})
    if names := text.grant(agent.name, agent.team, [name]):
        lines += f"\n# Under [agents.{tomlkit.key(agent.name).as_string()}]:\n{tomlkit.dumps({'payees': names})}"
    text.add_payee(name, payee)
    return Pin(name, text.text(), lines)


def _pin_route(policy: Policy, payee: Payee, approval: Asked) -> Pin | None:
    """The very path and price that the person saw, and no wider pattern."""
    target = Target(approval.origin, approval.path, "", approval.spelled)
    if payee.unlisted == "allow" or any(price.lists(approval.method, target) for price in payee.prices):
        return None
    pattern, text = route_of(approval.method, target, exact=True), PolicyText(policy)
    if len(payee.prices) >= MAX_PRICES:
        raise ValueError(f"payee {payee.name} has {MAX_PRICES} prices already")
    set_prices(text, payee.name, {pattern: approval.cost})
    lines = f"# Among the prices of payee {payee.name}:\n{tomlkit.dumps({pattern: format_money(approval.cost)})}"
    return Pin(payee.name, text.text(), lines)


def _others(old: Policy, new: Policy, name: str, agent: str) -> str | None:
    if name not in old.payees:
        return opened_to_others(new, name, [agent])
    others = [each.name for each in new.agents.values() if name in each.payees and each.name != agent]
    return f"A route is listed for all who may pay {name}, so also for {listed(others)}." if others else None


def would_deny(tx: Transaction, pinned: Policy, approval: Approval) -> str | None:
    """Why the pin would get the approved payment denied. Once nothing holds it, it has no separate allowance."""
    order = Order(approval.agent, Target(approval.origin, approval.path, ""), approval.method)
    offer = Offer(0, approval.chain_id, approval.asset, approval.payee, int(approval.amount))
    past = past_of(tx, approval.agent, approval.customer, approval.request_id)
    moment = moment_for(tx, approval.agent, approval.customer, None, past.attempts)
    before, after = judge(moment, order, offer), judge(moment._replace(policy=pinned), order, offer)
    return after.denial.message if isinstance(before, Passed) and isinstance(after, Denied) else None
