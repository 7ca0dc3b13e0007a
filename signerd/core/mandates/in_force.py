"""Loading the policy in force, and checking that an owner has signed it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from policy.model import Policy
from signerd.core.mandates import owners
from signerd.core.store.entries import PolicyApplied
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import StoredPolicy, Transaction
from signerd.errors import SignerdError
from signerd.files import read_text

_IN_FORCE = "the policy in force"


class Owners:
    """A mandate: the policy needs the signature of one of those that `listed` gives, if it gives any."""

    def __init__(self, listed: Callable[[], Sequence[str]]) -> None:
        self._list = listed
        self._listed: tuple[Transaction, Sequence[str]] | None = None
        self._checked: tuple[Policy, Sequence[str], str | None] | None = None

    def owners(self, tx: Transaction) -> Sequence[str]:
        """Asked once for each transaction, since that reads a file."""
        if (listed := self._listed) is None or listed[0] is not tx:
            listed = self._listed = tx, tuple(self._list())
        return listed[1]

    def objection(self, tx: Transaction, policy: Policy) -> str | None:
        """The signature is checked again whenever the policy or the owners change."""
        listed = self.owners(tx)
        if (checked := self._checked) is None or checked[0] is not policy or checked[1] != listed:
            checked = self._checked = policy, listed, _objection(tx, policy, listed)
        return checked[2]


def parse(text: str, source: str) -> Policy:
    # Slow to import, and `freeze` has no need of it.
    from policy.load import PolicyError, load_policy

    try:
        return load_policy(text, source)
    except PolicyError as error:
        raise SignerdError(str(error)) from error


def parse_file(path: Path) -> Policy:
    whole = read_text(path, encoding="utf-8")
    text = whole.removeprefix("\ufeff")
    return replace(parse(text, str(path)), mark=whole.removesuffix(text))


def load_stored(stored: StoredPolicy, signer_id: str) -> Policy:
    from policy.lookalike import Pins

    policy = parse(stored.text, _IN_FORCE)
    if policy.hash != stored.hash:
        raise SignerdError("Its text in the store does not match its hash. Apply it again: signerd policy apply")
    Pins.of(policy)  # built now, not under the write lock
    return policy


def readable(tx: Transaction) -> Policy | None:
    """The policy in force, signed or not. One that is unusable must not stand in the way of a freeze or a new one."""
    try:
        loaded = tx.store.loaded_policy(tx)
        return parse(tx.stored_policy().text, _IN_FORCE) if isinstance(loaded, str) else loaded
    except SignerdError:
        return None


def listed_owners(tx: Transaction) -> Sequence[str]:
    return tx.store.mandate.owners(tx) if tx.store.mandate else ()


def objection(tx: Transaction, policy: Policy) -> str | None:
    """Why the policy in force lacks its owners' mandate."""
    return _objection(tx, policy, listed_owners(tx))


def overlooked(tx: Transaction) -> str | None:
    """Why nothing is signed under the policy that a lenient store has loaded."""
    if tx.store.lenient and listed_owners(tx) and isinstance(why := tx.store.checked_policy(tx), str):
        return f"The policy in force cannot be used, so nothing is signed. {why}"
    return None


def newest_serial(tx: Transaction) -> int | None:
    """Of the last signed policy. It is read from the journal, where `audit verify` would notice an edit."""
    signed = select(journal.c.entry).where(journal.c.kind == PolicyApplied.KIND, journal.c.entry.contains('"owner":'))
    entry = tx.session.execute(signed.order_by(journal.c.seq.desc()).limit(1)).scalar()
    try:
        return None if entry is None else int(json.loads(entry)["serial"])
    except (ValueError, LookupError, TypeError) as error:
        raise SignerdError("The journal's record of the last signed policy is damaged: signerd audit verify") from error


def _objection(tx: Transaction, policy: Policy, listed: Sequence[str]) -> str | None:
    if not listed:
        return None
    stored, signer_id = tx.stored_policy(), tx.state.signer_id
    try:
        newest = newest_serial(tx)
        if stored.signature is None:
            return f"signerd.toml lists owners, and none of them signed it. {owners.how_to_sign(signer_id, newest)}"
        owners.owner_of(stored.mark + stored.text, stored.signature, listed, _IN_FORCE)
        owners.check_terms(policy, signer_id, newest, "It", in_force=True)
    except SignerdError as error:
        return str(error)
    return None
