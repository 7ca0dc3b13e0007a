"""What lets a request with no id find its purchase again: the unfinished ones, and the URLs of paid jobs.

Every number that names a request, a link, a try, a caller or a client is a keyed hash. Rows go when they lapse.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import bindparam, delete, insert, select, update

from policy.window import HOUR, MINUTE, SECOND
from signerd.core.purchases import RENEWABLE
from signerd.core.store.session import Prepared
from signerd.core.store.tables.core import job_links, unfinished
from signerd.core.store.transaction import Transaction

# How long a purchase can be continued after a try, and at most after its first try.
AFTER_A_TRY = 5 * MINUTE
AFTER_THE_FIRST = HOUR
# A try has ended when its client has been silent for this long.
GONE_AFTER = 4 * SECOND

_MOST_ALIKE = 1000
_MOST_TRIES = 32
_MOST_LINKS = 32  # of one job; a seller may name a new one in each answer


class Unfinished(NamedTuple):
    purchase: int
    request: int
    cookies: str
    last_try: int
    client: int | None  # while that try is working
    heard_at: int
    first_ended_at: int | None = None
    lapses_at: int = 0
    held_until: int = 0
    earlier_tries: str = ""  # the last few, since a slow replica may yet run a copy of one's call

    def taken_by(self, try_key: int, client: int, now: int) -> "Unfinished":
        earlier = self.earlier_tries.split() + [str(self.last_try)] * (self.last_try != try_key)
        return self._replace(
            last_try=try_key, client=client, heard_at=now, earlier_tries=" ".join(earlier[-_MOST_TRIES:])
        )

    def has_followed(self, try_key: int) -> bool:
        return str(try_key) in self.earlier_tries.split()

    def ended(self, at: int, unanswered: bool) -> "Unfinished":
        """As it stands once its try has ended. A try that got an answer gives no more time, unless it is the first."""
        first = at if self.first_ended_at is None else self.first_ended_at
        restarts = unanswered or self.first_ended_at is None
        lapses_at = min(at + AFTER_A_TRY, first + AFTER_THE_FIRST) if restarts else self.lapses_at
        return self._replace(client=None, heard_at=at, first_ended_at=first, lapses_at=lapses_at)

    def has_lapsed(self, now: int) -> bool:
        return now >= max(self.lapses_at, self.held_until)


class JobLink(NamedTuple):
    link: int
    purchase: int
    at: int
    caller: int | None  # who may poll there with no request id
    cookies: str


_ROW = unfinished.c
_ONE = _ROW.purchase == bindparam("key")
_INSERT = Prepared(insert(unfinished))
_GET = Prepared(select(unfinished).where(_ONE))
_SAVE = Prepared(
    update(unfinished).where(_ONE).values({name: bindparam(f"new_{name}") for name in Unfinished._fields[2:]})
)
_DELETE = Prepared(delete(unfinished).where(_ONE))
_OF_TRY = Prepared(select(unfinished).where(_ROW.last_try == bindparam("key")))
_ALIKE = Prepared(
    select(unfinished)
    .where(_ROW.request == bindparam("request"))
    .where(_ROW.client.is_(None) | ((_ROW.client != bindparam("client")) & (_ROW.heard_at < bindparam("since"))))
    .order_by(_ROW.purchase)
    .limit(_MOST_ALIKE)
)
_HEARD = Prepared(update(unfinished).where(_ROW.client == bindparam("key")).values(heard_at=bindparam("now")))

_LINK = job_links.c
_LINKED = Prepared(select(job_links).where(_LINK.link == bindparam("link"), _LINK.purchase == bindparam("purchase")))
_FOR_CALLER = Prepared(
    select(job_links)
    .where(_LINK.link == bindparam("link"), _LINK.caller == bindparam("caller"))
    .order_by(_LINK.purchase.desc())
    .limit(_MOST_ALIKE)
)


def add(tx: Transaction, row: Unfinished) -> None:
    tx.session.run(_INSERT, row._asdict())


def save(tx: Transaction, row: Unfinished) -> None:
    tx.session.run(_SAVE, {"key": row.purchase, **{f"new_{name}": getattr(row, name) for name in row._fields[2:]}})


def remove(tx: Transaction, purchase: int) -> None:
    tx.session.run(_DELETE, {"key": purchase})


def get(tx: Transaction, purchase: int) -> Unfinished | None:
    return next((Unfinished(*row) for row in tx.session.rows(_GET, key=purchase)), None)


def of_try(tx: Transaction, try_key: int) -> Unfinished | None:
    return next((Unfinished(*row) for row in tx.session.rows(_OF_TRY, key=try_key)), None)


def alike(tx: Transaction, request: int, client: int, since: int) -> list[Unfinished]:
    """Oldest first, without those that are being worked on: by that client, or by one heard from since that time."""
    return [Unfinished(*row) for row in tx.session.rows(_ALIKE, request=request, client=client, since=since)]


def heard_from(tx: Transaction, clients: Collection[int]) -> None:
    tx.session.run_many(_HEARD, [{"key": client, "now": tx.now} for client in clients])


def add_link(tx: Transaction, link: JobLink) -> None:
    if not is_linked(tx, link.link, link.purchase):
        own = _LINK.purchase == link.purchase
        surplus = select(_LINK.link).where(own).order_by(_LINK.at.desc()).offset(_MOST_LINKS - 1).correlate(None)
        tx.session.execute(delete(job_links).where(own, _LINK.link.in_(surplus)))
        tx.session.execute(insert(job_links), link._asdict())


def is_linked(tx: Transaction, link: int, purchase: int) -> bool:
    return bool(tx.session.rows(_LINKED, link=link, purchase=purchase))


def last_linked(tx: Transaction, link: int) -> int | None:
    """The newest purchase whose job has that link."""
    newest = select(_LINK.purchase).where(_LINK.link == link).order_by(_LINK.purchase.desc()).limit(1)
    return tx.session.execute(newest).scalar()


def links_for(tx: Transaction, link: int, caller: int) -> list[JobLink]:
    """Newest first."""
    return [JobLink(*row) for row in tx.session.rows(_FOR_CALLER, link=link, caller=caller)]


def end_job(tx: Transaction, purchase: int) -> None:
    """From now on only its request id continues it."""
    tx.session.execute(update(job_links).where(_LINK.purchase == purchase).values(caller=None, cookies=""))


def remove_lapsed(tx: Transaction) -> None:
    """A try that has not ended is kept longer: its client may have been silent only because no daemon was running."""
    is_over = _ROW.client.is_(None) | (_ROW.heard_at < tx.now - RENEWABLE)
    tx.session.execute(
        delete(unfinished).where(is_over, _ROW.heard_at < tx.now - AFTER_A_TRY, _ROW.held_until < tx.now)
    )
    tx.session.execute(delete(job_links).where(_LINK.at < tx.now - RENEWABLE))
