"""One store taking the place of another. The copy signs nothing until it is confirmed, and the old one never again."""

from collections.abc import Collection

from policy.assets import network_name
from policy.quoting import listed
from signerd.core import covers, daemons, freezes, holdings, operators, payments, tasks
from signerd.core.actors import Actor, Right
from signerd.core.freezes import RESTORED, RETIRED, in_place
from signerd.core.store.entries import StoreConfirmed, StoreRestored
from signerd.core.store.journal import Head
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.text.values import iso


def quarantine(tx: Transaction, actor: Actor) -> None:
    """The freeze also ends every open approval."""
    actor.require(Right.ADMINISTER)
    freezes.put(tx, actor, RESTORED, RESTORED.reason)
    freezes.lift(tx, actor, RETIRED)
    operators.end_all_sessions(tx)
    daemons.forget_all(tx)
    covers.doubt(tx, {place.chain_id for place in covers.every(tx)})
    for payment in payments.reserved(tx):
        payments.void(tx, payment, "The store was copied.", actor)
    # What they spent after the copy was made is forgotten, so their budgets cannot be trusted.
    tasks.end_all(tx, actor, "The store was copied.")


def restore(tx: Transaction, actor: Actor, head: Head, taken_at: int, audited: bool) -> None:
    """Turns a backup into a store that waits to be confirmed."""
    actor.require(Right.ADMINISTER)
    quarantine(tx, actor)
    tx.record(actor, StoreRestored(head=str(head), taken_at=taken_at, audited=audited))


def require_unconfirmed(tx: Transaction) -> None:
    if not in_place(tx, RESTORED):
        raise SignerdError(
            "This store is not waiting for a restore to be confirmed. `signerd status` shows its freezes."
        )


def require_chains_read(tx: Transaction, with_nodes: Collection[int]) -> None:
    """Each token on each network has nonces of its own, so a forgotten request id could be paid again in another.

    The gate refuses an id whose nonce the books have seen spent anywhere. They have seen every such nonce once they
    have reached a final block from after the last forgotten signature ran out.
    """
    restored, due = in_place(tx, RESTORED), dict[int, int]()
    if not (restored and with_nodes):
        return
    for agent in tx.unchecked_policy.agents.values():
        assets = tx.unchecked_policy.assets.values()
        tokens = [each.chain_id for each in assets if each.chain_id in agent.networks and each.symbol in agent.assets]
        # So has each wallet, and until a repeated rotation the backup does not know which one paid.
        account = tx.registry.accounts.get(agent.name)
        rotated = account and any(each.at >= restored.at for each in account.rotations)
        # And each scheme.
        several = len(tokens) > 1 or rotated or not tx.unchecked_policy.metered.isdisjoint(agent.payees)
        for chain_id in set(tokens).intersection(with_nodes) if several else ():
            due[chain_id] = max(due.get(chain_id, 0), restored.at + agent.max_validity)
    read: dict[int, int] = {}
    for each in holdings.every(tx):
        read[each.chain_id] = min(read.get(each.chain_id, each.checked_at), each.checked_at)
    if behind := {chain_id: until for chain_id, until in due.items() if read.get(chain_id, 0) < until}:
        raise SignerdError(
            "Still frozen. An agent can pay in several tokens or schemes, on several networks or from a new wallet, so "
            f"a purchase that the backup does not know could be paid again in another. "
            f"The books of {listed(map(network_name, behind))} must "
            f"first reach a final block from after {iso(max(behind.values()))}. Run `signerd reconcile` once there "
            "is one, and confirm again. To accept that risk instead, add --no-wait."
        )


def what_to_confirm(tx: Transaction) -> object:
    """Changes whenever the policy, an agent, a credential, a freeze or an operator does."""
    return tx.state.policy_id, tx.state.registry_stamp, operators.operators(tx)


def confirm(tx: Transaction, actor: Actor, shown: object = None) -> None:
    """`shown` is `what_to_confirm` as it was when the operator looked."""
    actor.require(Right.ADMINISTER)
    if shown and shown != what_to_confirm(tx):
        raise SignerdError("Someone changed the store meanwhile, so it is still frozen. Run this again.")
    require_unconfirmed(tx)
    freezes.lift(tx, actor, RESTORED)
    tx.record(actor, StoreConfirmed())


def require_stopped(tx: Transaction) -> None:
    if found := daemons.running(tx):
        raise SignerdError(
            f"A daemon is using the store ({', '.join(daemon.name for daemon in found)}), so nothing was changed. "
            "Stop it (systemctl stop signerd) and run this again. One that was killed counts for a few more seconds."
        )


def retire(tx: Transaction, actor: Actor) -> None:
    """Stops even a daemon that only seemed to be gone."""
    actor.require(Right.ADMINISTER)
    require_stopped(tx)
    freezes.put(tx, actor, RETIRED, RETIRED.reason)
