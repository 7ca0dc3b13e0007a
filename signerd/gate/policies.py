"""Putting a policy in force."""

import difflib

from sqlalchemy import insert

from policy.lookalike import Pins
from policy.model import Policy
from signerd.errors import SignerdError
from signerd.store.books import Books, StoredPolicy
from signerd.store.tables.core import policies
from signerd.store.totals import lasting


def parse(text: str, source: str) -> Policy:
    # Slow to import, and `freeze` has no need of it.
    from policy.load import PolicyError, load_policy

    try:
        return load_policy(text, source)
    except PolicyError as error:
        raise SignerdError(str(error)) from error


def load_stored(stored: StoredPolicy, signer_id: str) -> Policy:
    policy = parse(stored.text, "the policy in force")
    if policy.hash != stored.hash:
        raise SignerdError("Its text in the store does not match its hash. Apply it again: signerd policy apply")
    Pins.of(policy)  # built now, not under the write lock
    return policy


def check_fits(books: Books, policy: Policy, source: str) -> None:
    """What only the store can tell about a policy."""
    accounts = books.controls.accounts
    for name in policy.agents:
        if name not in accounts:
            close = difflib.get_close_matches(name, accounts, n=1)
            fix = f"Did you mean {close[0]}? If not, add" if close else "Add"
            raise SignerdError(f"{source}: agents.{name}: unknown agent. {fix} it first: signerd agent add {name}")
    if books.state.last_payment and policy.currency != (currency := books.stored_policy().currency):
        raise SignerdError(f"{source}: currency: payments were counted in {currency}, so it cannot change.")


def apply(books: Books, actor: str, policy: Policy, source: str, signature: str | None = None) -> None:
    """Takes effect for the next decision, and for every signature that is not committed yet."""
    check_fits(books, policy, source)
    previous = books.state.policy_hash
    stored = StoredPolicy(
        books.state.policy_id + 1, policy.hash, policy.text, signature, policy.serial, policy.currency, books.now, actor
    )
    books.session.execute(insert(policies), stored._asdict())
    books.state.policy_id, books.state.policy_hash = stored.id, stored.hash
    books.totals.drop(keep=lasting(policy))
    books.record("policy.applied", actor, previous=previous or None, serial=policy.serial)
