"""Loading the policy in force."""

from collections.abc import Callable, Sequence

from policy.lookalike import Pins
from policy.model import Policy
from signerd.errors import SignerdError
from signerd.mandates import owners as mandates
from signerd.store.clock import ClockWatch
from signerd.store.database import Database
from signerd.store.transaction import Store, StoredPolicy, Transaction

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

    def parsed_policy(self, tx: Transaction) -> Policy | str:
        """The signature is checked once each time that the policy is loaded."""
        policy = super().parsed_policy(tx)
        if self.lenient or isinstance(policy, str):
            return policy
        if (checked := self._checked) is None or checked[0] is not policy:
            checked = self._checked = policy, objection(tx, policy)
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


def readable(tx: Transaction) -> Policy | None:
    """The policy in force, signed or not. One that is unusable must not stand in the way of a freeze or a new one."""
    try:
        return parse(tx.stored_policy().text, _IN_FORCE)
    except SignerdError:
        return None


def owners(tx: Transaction) -> Sequence[str]:
    return tx.store.owners() if isinstance(tx.store, OwnedStore) else ()


def objection(tx: Transaction, policy: Policy) -> str | None:
    """Why the policy in force lacks its owners' mandate."""
    if not (listed := owners(tx)):
        return None
    stored, signer_id = tx.stored_policy(), tx.state.signer_id
    try:
        newest = mandates.newest_serial(tx.session)
        if stored.signature is None:
            return f"signerd.toml lists owners, and none of them signed it. {mandates.how_to_sign(signer_id, newest)}"
        mandates.owner_of(stored.text, stored.signature, listed, _IN_FORCE)
        mandates.check_terms(policy, signer_id, newest, "It", in_force=True)
    except SignerdError as error:
        return str(error)
    return None


def overlooked(tx: Transaction) -> str | None:
    """Why nothing is signed under the policy that a lenient store has loaded."""
    if isinstance(tx.store, OwnedStore) and tx.store.lenient and owners(tx):
        policy = tx.store.parsed_policy(tx)
        if why := policy if isinstance(policy, str) else objection(tx, policy):
            return f"The policy in force cannot be used, so nothing is signed. {why}"
    return None
