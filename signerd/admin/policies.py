"""Putting a policy in force."""

import difflib

from sqlalchemy import insert

from policy.model import Policy
from signerd.errors import SignerdError
from signerd.mandates import in_force
from signerd.mandates import owners as mandates
from signerd.store.tables.core import policies
from signerd.store.transaction import StoredPolicy, Transaction


def check_mandate(tx: Transaction, policy: Policy, source: str, signature: str | None) -> str | None:
    """The owner whose signature lets this policy be applied, or None if no signature is needed."""
    if not (listed := in_force.owners(tx)):
        if signature is not None:
            raise SignerdError("signerd.toml lists no owners to check a signature against. Add them: owners = [...]")
        return None
    signer_id, newest = tx.state.signer_id, mandates.newest_serial(tx.session)
    if signature is None:
        how = mandates.how_to_sign(signer_id, newest, source)
        raise SignerdError(f"signerd.toml lists owners, so {source} needs the signature of one. {how}")
    owner = mandates.owner_of(policy.text, signature, listed, source)
    mandates.check_terms(policy, signer_id, newest, source)
    return owner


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


def apply(tx: Transaction, actor: str, policy: Policy, source: str, signature: str | None = None) -> None:
    """Takes effect for the next decision, and for every signature that is not committed yet."""
    check_fits(tx, policy, source)
    owner = check_mandate(tx, policy, source, signature)
    previous = tx.state.policy_hash
    stored = StoredPolicy(
        tx.state.policy_id + 1, policy.hash, policy.text, signature, policy.serial, policy.currency, tx.now, actor
    )
    tx.session.execute(insert(policies), stored._asdict())
    tx.state.policy_id, tx.state.policy_hash = stored.id, stored.hash
    tx.totals.follow(policy)
    tx.record_untyped("policy.applied", actor, previous=previous or None, serial=policy.serial, owner=owner)
