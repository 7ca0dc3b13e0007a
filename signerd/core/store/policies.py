"""The policies that were applied."""

import json

from sqlalchemy import insert, select

from policy.model import Policy
from signerd.core.store.entries.policies import PolicyApplied
from signerd.core.store.tables.core import journal, policies
from signerd.core.store.transaction import StoredPolicy, Transaction
from signerd.errors import SignerdError


def put_in_force(tx: Transaction, actor: str, policy: Policy, signature: str | None) -> None:
    stored = StoredPolicy(
        tx.state.policy_id + 1, policy.hash, policy.text, signature, policy.serial, policy.currency, tx.now, actor
    )
    tx.session.execute(insert(policies), stored._asdict())
    tx.state.policy_id, tx.state.policy_hash = stored.id, stored.hash
    tx.totals.follow(policy)


def newest_serial(tx: Transaction) -> int | None:
    """Of the last signed policy. It is read from the journal, where `audit verify` would notice an edit."""
    signed = select(journal.c.entry).where(journal.c.kind == PolicyApplied.KIND, journal.c.entry.contains('"owner":'))
    entry = tx.session.execute(signed.order_by(journal.c.seq.desc()).limit(1)).scalar()
    try:
        return None if entry is None else int(json.loads(entry)["serial"])
    except (ValueError, LookupError, TypeError) as error:
        raise SignerdError("The journal's record of the last signed policy is damaged: signerd audit verify") from error
