"""Doubts about the time: a caller that disputes it, and an operator who accepts it after a jump.

Accepting takes what a wrong clock has dated into the future back to the present. All of it happened before now, so a
payment that is dated now stays in each window at least as long as it should. Three kinds of time stay as they are:
those that were signed, those of blocks, and those in the journal's text.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Column, bindparam, delete, func, select, update

from policy.freezes import Freeze
from policy.window import DAY, HOUR, MINUTE, SECOND
from signerd.core import denials, freezes, operators, payments, tasks
from signerd.core.actors import Actor, Right
from signerd.core.gate import unfinished
from signerd.core.payments import Payment
from signerd.core.store.clock_watch import NO_BOOTS, ClockWatch
from signerd.core.store.entries import (
    ClockAccepted,
    ClockDisputed,
    ClockRedated,
    CredentialIssued,
    PaymentSigned,
    SpendingOutside,
)
from signerd.core.store.pages import pages
from signerd.core.store.session import Prepared
from signerd.core.store.tables import archived, core, rooms
from signerd.core.store.tables.core import journal
from signerd.core.store.transaction import Transaction
from signerd.errors import Unavailable

# A call may be five minutes old, if it has waited for a Ledger's button or been repeated.
FAR_AHEAD = 10 * MINUTE
_JOURNALED_EVERY = HOUR

# When something happened.
MOMENTS: tuple[Column[int], ...] = (
    *(
        table.c.at
        for table in (core.policies, core.wallets, core.rotations, core.freezes, core.purchases, core.job_links)
    ),
    core.wallets.c.upgraded_at,
    *core.agents.c["at", "removed_at"],
    core.customers.c.at,
    *core.credentials.c["at", "revoked_at"],
    *core.unfinished.c["heard_at", "first_ended_at"],
    *core.approvals.c["at", "ended_at"],
    *core.tasks.c["opened_at", "ended_at"],
    *core.denial_runs.c["since", "until", "rested_at"],
    core.daemons.c.seen_at,
    *core.safeguards.c["since", "seen_at"],
    core.nodes.c.tried_at,
    core.balances.c.seen_at,
    core.covers.c.asked_at,
    *rooms.route_prices.c["paid_at", "told_at"],
    *core.operators.c["at", "removed_at"],
    *rooms.channels.c["paused_at", "claimed_at", "listed_at"],
    core.payments.c.at,
    archived.sums.c.at,
    journal.c.at,
)
# When something ends, and the moment that it was reckoned from. It keeps its length.
_ENDS = (
    (core.approvals.c.expires_at, core.approvals.c.at),
    (core.tasks.c.expires_at, core.tasks.c.opened_at),
    (core.unfinished.c.held_until, core.unfinished.c.heard_at),
)
# When something ends whose start is not kept, and how far off that may be.
_HORIZONS = (
    (core.unfinished.c.lapses_at, unfinished.AFTER_A_TRY),
    (rooms.verdicts.c.until, DAY),
    (core.covers.c.fresh_until, 0),  # a reading of unknown age denies nothing
)

_DATE_ENTRY = Prepared(update(journal).where(journal.c.seq == bindparam("key")).values(at=bindparam("when")))
_DATE_PAYMENT = Prepared(
    update(core.payments).where(core.payments.c.id == bindparam("key")).values(at=bindparam("when"))
)


class Redating(NamedTuple):
    seq: int
    previous: int
    at: int


_SET_BACK = "The clock was set back."


class Accepted(NamedTuple):
    at: int
    redated: int  # how many payments got another time


def refusal(tx: Transaction, actor: Actor, agent: str, caller_time: int) -> Unavailable | None:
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


def is_disputed(tx: Transaction) -> bool:
    """Whether a caller has doubted the time, with no payment and no operator's word since."""
    last = select(func.max(journal.c.seq))
    disputed, *agreed = (
        tx.session.execute(last.where(journal.c.kind == each.KIND)).scalar() or 0
        for each in (ClockDisputed, ClockAccepted, PaymentSigned)
    )
    return disputed > max(agreed)


def redatings(tx: Transaction) -> list[Redating]:
    """Oldest first."""
    found = select(journal.c.seq, journal.c.entry).where(journal.c.kind == ClockRedated.KIND).order_by(journal.c.seq)
    entries = [(seq, json.loads(text)) for seq, text in tx.session.execute(found)]
    return [Redating(seq, int(entry["previous"]), int(entry["at"])) for seq, entry in entries]


def dated(stamped: int, seq: int, redatings: Sequence[Redating]) -> int:
    """Where the store files a time that the journal's entry of that number states."""
    at = stamped
    for each in redatings:
        if each.seq > seq:
            # A step forward over it shows that it was right, and that the time accepted before was not.
            at = stamped if each.previous < stamped <= each.at else min(at, each.at)
    return at


def redate(tx: Transaction, actor: Actor, previous: int) -> int:
    """`previous` is the store's time until now. Returns how many payments got another time."""
    tx.flush()
    now, run = tx.now, tx.session.execute
    entries, moved = _put_back(tx, previous)
    for end, start in _ENDS:
        run(update(end.table).where(start > now, end > now).values({end: end - start + now}))
    for end, furthest in _HORIZONS:
        run(update(end.table).where(end > now + furthest).values({end: now + furthest}))
    for kind, life in operators.LIFETIMES.items():
        run(delete(core.tokens).where(core.tokens.c.kind == kind, core.tokens.c.expires_at > now + life))
    changed = {each: run(update(each.table).where(each > now).values({each: now})).rowcount for each in MOMENTS}
    tx.state.read_until = min(tx.state.read_until, now)
    _redate_credentials(tx)
    tx.registry_changed()
    moved += changed[core.payments.c.at] + changed[archived.sums.c.at]
    if entries or moved or changed[journal.c.at]:
        tx.record(actor, ClockRedated(previous=previous, payments=moved))
    return moved


def accept_time(tx: Transaction, actor: Actor, watch: ClockWatch | None = None) -> Accepted:
    """`watch` is this host's. Every other host takes the time as it next finds it."""
    actor.require(Right.ADMINISTER)
    fault, was = tx.state.clock_fault, tx.state.time
    tx.state.clock_fault, tx.now = None, tx.wall
    tx.state.boots = watch.noted(tx.wall, NO_BOOTS) if watch else NO_BOOTS
    if tx.now < was:
        # A task whose time had run out would be open again.
        tasks.end_all(tx, actor, _SET_BACK)
        # Its signature would last as long as the clock was ahead.
        for payment in payments.reserved(tx):
            payments.void(tx, payment, _SET_BACK, actor)
        denials.journal_counts(tx, older_than=0)
    redated = redate(tx, actor, was)
    if tx.now < was or redated:
        # Payments that had left a window are in it again. An open task's total has all its payments at any time.
        tx.totals.drop(keep=lambda key: bool(key.window.since))
    tx.record(actor, ClockAccepted(message=fault, previous=was))
    return Accepted(tx.now, redated)


def live_signatures(tx: Transaction) -> Sequence[Payment]:
    """The longest-lived last. One that was made while the clock was ahead lasts that much longer."""
    return freezes.spendable(tx, [Freeze("all", "")])


def require_clock(tx: Transaction) -> None:
    if tx.state.clock_fault:
        raise Unavailable(f"{tx.state.clock_fault} Nothing is signed until an operator runs: signerd clock accept")


def _latest_disputer(tx: Transaction) -> str | None:
    tx.journal.flush()
    newest = select(journal.c.agent, journal.c.at).where(journal.c.kind == ClockDisputed.KIND)
    found = tx.session.execute(newest.order_by(journal.c.seq.desc()).limit(1)).first()
    return str(found.agent) if found and tx.now - found.at < _JOURNALED_EVERY else None


def _redate_credentials(tx: Transaction) -> None:
    """Each one's end moves as far as the entry of its issue has, in either direction."""
    column, run = core.credentials.c, tx.session.execute
    fingerprints = {each[:12]: each for each in run(select(column.fingerprint)).scalars()}
    for at, text in run(select(journal.c.at, journal.c.entry).where(journal.c.kind == CredentialIssued.KIND)).all():
        issued = json.loads(text)
        own = update(core.credentials).where(column.fingerprint == fingerprints.get(issued["credential"]))
        run(own.values(expires_at=issued["expires_at"] + at - issued["at"]))


def _put_back(tx: Transaction, previous: int) -> tuple[int, int]:
    """Undoes the accepting of a time that was too early. Returns for how many entries, and how many payments."""
    earlier = [each.at for each in redatings(tx)]
    if not earlier or previous >= tx.now:
        return 0, 0
    summed = archived.sums.c
    put_back = update(archived.sums).where(summed.at != summed.slot, summed.slot > previous, summed.slot <= tx.now)
    entries, moved = 0, tx.session.execute(put_back.values(at=summed.slot)).rowcount
    candidates = select(journal.c.seq, journal.c.entry)
    # Outside spending has a block's time, which may have been moved when its entry's was not.
    candidates = candidates.where(journal.c.at.in_(earlier) | (journal.c.kind == SpendingOutside.KIND))
    for page in pages(tx.session, candidates, journal.c.seq):
        found = [json.loads(text) for _, text in page]
        own = [{"key": each["seq"], "when": each["at"]} for each in found if previous < each["at"] <= tx.now]
        paid = [
            {"key": each["payment"], "when": each["decided_at"]}
            for each in found
            if each["kind"] in (PaymentSigned.KIND, SpendingOutside.KIND) and previous < each["decided_at"] <= tx.now
        ]
        tx.session.run_many(_DATE_ENTRY, own)
        tx.session.run_many(_DATE_PAYMENT, paid)
        entries, moved = entries + len(own), moved + len(paid)
    return entries, moved
