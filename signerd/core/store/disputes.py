"""A caller's own clock as a witness. A caller can lie, so its word stops nothing but its own call."""

from sqlalchemy import select

from policy.window import HOUR, MINUTE, SECOND
from signerd.core.store.entries.clock import ClockDisputed
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.errors import Unavailable

# A call may be five minutes old, if it has waited for a Ledger's button or been repeated.
FAR_AHEAD = 10 * MINUTE
_JOURNALED_EVERY = HOUR


def refusal(tx: Transaction, actor: str, agent: str, caller_time: int) -> Unavailable | None:
    """`caller_time` is zero if none was given. It is no denial, which would count towards the agent's `probing`."""
    if not caller_time or tx.now - caller_time <= FAR_AHEAD:
        return None
    seconds = min(tx.now - caller_time, tx.now) // SECOND
    if not _latest_disputer(tx):
        tx.record(actor, ClockDisputed(agent=agent, seconds=seconds))
    return Unavailable(
        f"The signer's clock is {seconds:,}s ahead of this caller's, so nothing was signed. "
        "Check `date` on both hosts, and set right the one that is wrong."
    )


def recent_dispute(tx: Transaction) -> str | None:
    """A warning for the operator."""
    if agent := _latest_disputer(tx):
        return f"In the last hour, a call of agent {agent} was refused because its clock was far behind. Check both."
    return None


def _latest_disputer(tx: Transaction) -> str | None:
    tx.journal.flush()
    newest = select(journal.c.agent, journal.c.at).where(journal.c.kind == ClockDisputed.KIND)
    found = tx.session.execute(newest.order_by(journal.c.seq.desc()).limit(1)).first()
    return str(found.agent) if found and tx.now - found.at < _JOURNALED_EVERY else None
