"""Denials in the journal. Past a burst, the denials of one agent or customer with one tag are journaled as counts."""

import json
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select

from policy.verdict import PASSING, Code
from policy.window import MINUTE
from signerd.core.actors import SIGNERD, Actor
from signerd.core.store.entries import DenialsCounted, PaymentDenied, SignInDenied
from signerd.core.store.journal import canonical, has_own
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import denial_runs, journal
from signerd.core.store.transaction import Transaction

# Of whole entries of up to 1 KB; a larger one counts as several. After the burst there is one a minute.
BURST = 100
_TASK_ENDED = "task.ended"
# Left out of `risk.probing`. A worker whose task was closed could otherwise go on stopping its agent, and an agent
# would stay suspect after its wallet was funded.
NOT_PROBES = (_TASK_ENDED, "wallet.empty", "wallet.blocked", "wallet.allowance", *PASSING)

_OF_CUSTOMER = denial_runs.c.customer == bindparam("customer")
_RUN = denial_runs.c.agent == bindparam("agent"), _OF_CUSTOMER, denial_runs.c.tag == bindparam("tag")
_GET = Prepared(select(denial_runs).where(*_RUN))
_DELETE = Prepared(delete(denial_runs).where(*_RUN))
_INSERT = Prepared(insert(denial_runs))
_DUE = select(denial_runs).where(denial_runs.c.denials > 0)
_RESTED = Prepared(
    delete(denial_runs).where(
        denial_runs.c.customer != "", denial_runs.c.denials == 0, denial_runs.c.rested_at <= bindparam("now")
    )
)
_UNJOURNALED = Prepared(
    _DUE.where(denial_runs.c.agent == bindparam("agent"), _OF_CUSTOMER, denial_runs.c.until >= bindparam("since"))
)
_RECENT = (
    select(journal.c.kind, journal.c.entry)
    .where(journal.c.agent == bindparam("agent"), journal.c.at >= bindparam("since"))
    .where((journal.c.code != Code.POLICY_INACTIVE.value) | ~has_own("tag", _TASK_ENDED))
    .where(journal.c.code != Code.WALLET.value)
    .where(*((journal.c.code != Code.RATE_LIMITED.value) | ~has_own("tag", tag) for tag in PASSING))
    .order_by(journal.c.at.desc())
    .limit(bindparam("most"))
)
_JOURNALED = Prepared(_RECENT.where(journal.c.code.is_not(None)))
_JOURNALED_OF_CUSTOMER = Prepared(_RECENT.where(journal.c.customer == bindparam("customer")))
_MOST_TAGS = 64


class _Run(NamedTuple):
    agent: str
    customer: str  # empty for none
    tag: str
    code: str | None  # None for sign-ins, which `risk.probing` leaves out
    rested_at: int  # when its whole burst is back
    denials: int = 0  # those that are not in the journal yet
    since: int = 0
    until: int = 0


def record(tx: Transaction, actor: Actor, entry: PaymentDenied | SignInDenied) -> None:
    # An agent with no customers gets no further burst by naming some.
    limits = tx.policy.agents.get(entry.agent)
    customer = entry.customer if entry.customer and limits and limits.customers else ""
    rows = tx.session.rows(_GET, agent=entry.agent, customer=customer, tag=entry.tag)
    code = entry.code if isinstance(entry, PaymentDenied) else None
    run = _Run(*rows[0]) if rows else _Run(entry.agent, customer, entry.tag, code, 0)
    if run.rested_at - tx.now < BURST * MINUTE:
        tx.record(actor, entry)
        size = 1 + len(canonical(vars(entry))) // 1024
        _save(tx, run._replace(rested_at=max(run.rested_at, tx.now) + size * MINUTE))
    else:
        _save(tx, run._replace(code=run.code or code, denials=run.denials + 1, since=run.since or tx.now, until=tx.now))


def journal_counts(tx: Transaction, older_than: int = MINUTE) -> None:
    """The counts are durable in their table meanwhile, so a crash loses none."""
    for run in [_Run(*row) for row in tx.session.execute(_DUE)]:
        if not 0 <= tx.now - run.since < older_than:
            counted = DenialsCounted(
                agent=run.agent,
                customer=run.customer or None,
                tag=run.tag,
                code=run.code,
                count=run.denials,
                since=run.since,
                until=run.until,
            )
            tx.record(SIGNERD, counted)
            _save(tx, run._replace(denials=0, since=0, until=0))
    tx.session.run(_RESTED, {"now": tx.now})


def count_since(tx: Transaction, agent: str, customer: str | None, since: int, enough: int) -> int:
    """A count is taken whole if its last denial is recent enough."""
    whose = {"agent": agent, "customer": customer or "", "since": since}
    runs = [_Run(*row) for row in tx.session.rows(_UNJOURNALED, **whose)]
    found = sum(run.denials for run in runs if run.code and run.tag not in NOT_PROBES)
    journaled = _JOURNALED_OF_CUSTOMER if customer else _JOURNALED
    for kind, text in tx.session.rows(journaled, **whose, most=enough + _MOST_TAGS):
        if found >= enough:
            break
        if kind != DenialsCounted.KIND:
            found += 1
        elif (entry := json.loads(text))["until"] >= since:
            found += entry["count"]
    return min(found, enough)


def _save(tx: Transaction, run: _Run) -> None:
    tx.session.run(_DELETE, {"agent": run.agent, "customer": run.customer, "tag": run.tag})
    tx.session.run(_INSERT, run._asdict())
