"""Putting a policy in force."""

import difflib

from sqlalchemy import insert

from policy.model import Policy
from signerd.core import freezes
from signerd.core.actors import Actor, Right
from signerd.core.mandates import in_force, owners
from signerd.core.store.entries import PolicyApplied
from signerd.core.store.tables.core import policies
from signerd.core.store.transaction import Store, StoredPolicy, Transaction
from signerd.errors import SignerdError


def check_mandate(tx: Transaction, policy: Policy, source: str, signature: str | None) -> str | None:
    """The owner whose signature lets this policy be applied, or None if no signature is needed."""
    if not (listed := in_force.listed_owners(tx)):
        if signature is not None:
            raise SignerdError("signerd.toml lists no owners to check a signature against. Add them: owners = [...]")
        return None
    signer_id, newest = tx.state.signer_id, in_force.newest_serial(tx)
    if signature is None:
        how = owners.how_to_sign(signer_id, newest, source)
        raise SignerdError(f"signerd.toml lists owners, so {source} needs the signature of one. {how}")
    owner = owners.owner_of(policy.mark + policy.text, signature, listed, source)
    owners.check_terms(policy, signer_id, newest, source)
    return owner


def is_in_force(tx: Transaction, policy: Policy, signature: str | None) -> bool:
    """A signature that is new for the same text is a change. None at all is not, as long as the policy is usable."""
    stored = tx.stored_policy()
    same = (stored.text, stored.hash) == (policy.text, policy.hash) and signature in (None, stored.signature)
    return same and in_force.objection(tx, policy) is None


def check_fits(tx: Transaction, policy: Policy, source: str) -> None:
    """What only the store can tell about a policy."""
    accounts = tx.registry.accounts
    for name in policy.agents:
        if name not in accounts:
            close = difflib.get_close_matches(name, accounts, n=1)
            fix = f"Did you mean {close[0]}? If not, add" if close else "Add"
            raise SignerdError(f"{source}: agents.{name}: unknown agent. {fix} it first: signerd agent add {name}")
    if tx.state.last_payment and policy.currency != (currency := tx.stored_policy().currency):
        raise SignerdError(f"{source}: currency: payments were counted in {currency}, so it cannot change.")


def apply(tx: Transaction, actor: Actor, policy: Policy, source: str, signature: str | None = None) -> None:
    """Takes effect for the next decision, and for every signature that is not committed yet."""
    actor.require(Right.ADMINISTER)
    check_fits(tx, policy, source)
    owner = check_mandate(tx, policy, source, signature)
    previous = tx.state.policy_hash
    terms = policy.hash, policy.text, signature, policy.serial, policy.currency
    stored = StoredPolicy(tx.state.policy_id + 1, *terms, tx.now, str(actor), policy.mark)
    tx.session.execute(insert(policies), stored._asdict())
    tx.state.policy_id, tx.state.policy_hash = stored.id, stored.hash
    tx.totals.follow(policy)
    tx.record(actor, PolicyApplied(previous=previous or None, serial=policy.serial, owner=owner))
    freezes.follow_teams(tx, actor, policy)


def apply_reviewed(
    store: Store, actor: Actor, policy: Policy, source: str, signature: str | None, compared_with: int
) -> None:
    """Only if the policy that the operator saw it compared with, by its id, is still in force."""
    actor.require(Right.ADMINISTER)
    with store.write(uses_policy=False) as tx:
        stored = tx.stored_policy()
        if stored.id != compared_with and (stored.text, stored.signature) == (policy.text, signature):
            return  # another job has just applied the same
        require_unchanged(tx, compared_with)
        apply(tx, actor, policy, source, signature)


def require_unchanged(tx: Transaction, policy_id: int) -> None:
    if tx.state.policy_id != policy_id:
        raise SignerdError("Someone else applied a policy meanwhile, so nothing was changed. Run this again.")
