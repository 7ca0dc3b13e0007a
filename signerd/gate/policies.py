"""Putting a policy in force, and loading the one that is."""

import difflib
from collections.abc import Callable, Sequence

from sqlalchemy import insert

from policy.lookalike import Pins
from policy.model import Policy
from signerd.errors import SignerdError
from signerd.gate import mandates
from signerd.store.books import Books, Store, StoredPolicy
from signerd.store.clock import ClockWatch
from signerd.store.database import Database
from signerd.store.tables.core import policies
from signerd.store.totals import lasting

_IN_FORCE = "the policy in force"


class OwnedStore(Store):
    """A store whose policy needs an owner's signature, if `owners` gives any.

    One that is `lenient` loads the policy anyway. That is for looking at the books, never for signing.
    """

    def __init__(
        self, database: Database, owners: Callable[[], Sequence[str]], watch: ClockWatch | None, lenient: bool
    ) -> None:
        super().__init__(database, load_stored, watch)
        self.owners = owners
        self.lenient = lenient
        self._checked: tuple[Policy, str | None] | None = None

    def parsed_policy(self, books: Books) -> Policy | str:
        """The signature is checked once each time that the policy is loaded."""
        policy = super().parsed_policy(books)
        if self.lenient or isinstance(policy, str):
            return policy
        if (checked := self._checked) is None or checked[0] is not policy:
            checked = self._checked = policy, objection(books, policy)
        return checked[1] or policy


def parse(text: str, source: str) -> Policy:
    # Slow to import, and `freeze` has no need of it.
    from policy.load import PolicyError, load_policy

    try:
        return load_policy(text, source)
    except PolicyError as error:
        raise SignerdError(str(error)) from error


def load_stored(stored: StoredPolicy, signer_id: str) -> Policy:
    policy = parse(stored.text, _IN_FORCE)
    if policy.hash != stored.hash:
        raise SignerdError("Its text in the store does not match its hash. Apply it again: signerd policy apply")
    Pins.of(policy)  # built now, not under the write lock
    return policy


def readable(books: Books) -> Policy | None:
    """The policy in force, signed or not. One that is unusable must not stand in the way of a freeze or a new one."""
    try:
        return parse(books.stored_policy().text, _IN_FORCE)
    except SignerdError:
        return None


def owners(books: Books) -> Sequence[str]:
    return books.store.owners() if isinstance(books.store, OwnedStore) else ()


def objection(books: Books, policy: Policy) -> str | None:
    """Why the policy in force lacks its owners' mandate."""
    if not (listed := owners(books)):
        return None
    stored, signer_id = books.stored_policy(), books.state.signer_id
    try:
        newest = mandates.newest_serial(books.session)
        if stored.signature is None:
            return f"signerd.toml lists owners, and none of them signed it. {mandates.how_to_sign(signer_id, newest)}"
        mandates.owner_of(stored.text, stored.signature, listed, _IN_FORCE)
        mandates.check_terms(policy, signer_id, newest, "It", in_force=True)
    except SignerdError as error:
        return str(error)
    return None


def overlooked(books: Books) -> str | None:
    """Why nothing is signed under the policy that a lenient store has loaded."""
    if isinstance(books.store, OwnedStore) and books.store.lenient and owners(books):
        policy = books.store.parsed_policy(books)
        if why := policy if isinstance(policy, str) else objection(books, policy):
            return f"The policy in force cannot be used, so nothing is signed. {why}"
    return None


def check_mandate(books: Books, policy: Policy, source: str, signature: str | None) -> str | None:
    """The owner whose signature lets this policy be applied, or None if no signature is needed."""
    if not (listed := owners(books)):
        if signature is not None:
            raise SignerdError("signerd.toml lists no owners to check a signature against. Add them: owners = [...]")
        return None
    signer_id, newest = books.state.signer_id, mandates.newest_serial(books.session)
    if signature is None:
        how = mandates.how_to_sign(signer_id, newest, source)
        raise SignerdError(f"signerd.toml lists owners, so {source} needs the signature of one. {how}")
    owner = mandates.owner_of(policy.text, signature, listed, source)
    mandates.check_terms(policy, signer_id, newest, source)
    return owner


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
    owner = check_mandate(books, policy, source, signature)
    previous = books.state.policy_hash
    stored = StoredPolicy(
        books.state.policy_id + 1, policy.hash, policy.text, signature, policy.serial, policy.currency, books.now, actor
    )
    books.session.execute(insert(policies), stored._asdict())
    books.state.policy_id, books.state.policy_hash = stored.id, stored.hash
    books.totals.drop(keep=lasting(policy))
    books.record("policy.applied", actor, previous=previous or None, serial=policy.serial, owner=owner)
