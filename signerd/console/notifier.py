"""Following the journal for each notification channel, from a position that the store keeps."""

import hashlib
import json
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import apprise
import structlog
from sqlalchemy import insert, select, update

from policy.window import MINUTE, SECOND
from signerd.console import notices
from signerd.console.notices import Message
from signerd.console.rendering import usable_policy
from signerd.console.site import Site
from signerd.console.tallies import Tallies
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.store import approvals
from signerd.store.tables.console import channels
from signerd.store.transaction import Store, Transaction

# After a message a channel pauses, twice as long each time while there is more to say or while it fails.
SHORTEST_PAUSE, LONGEST_PAUSE = 5 * SECOND, 2 * MINUTE
# While it sends, other consoles on the same store keep off the channel for this long.
_TURN = MINUTE
_IDLE_STRIDE = 10_000

log = structlog.get_logger()


class Position(NamedTuple):
    id: str
    seq: int
    low_budgets: str
    pause: int
    paused_at: int
    failures: int


class Channel:
    def __init__(self, store: Store, site: Site, url: str, send: Callable[[Message], bool]) -> None:
        self._store = store
        self._site = site
        self._id = _channel_id(url)
        self._send = send
        self._tallies = Tallies()
        self._quiet_at: tuple[Position, int, int] | None = None

    def step(self) -> None:
        """Sends at most one message. If the process dies before that is recorded, it is sent again."""
        with self._tallies.read(self._store) as tx:
            old, now, head = _position(tx, self._id), tx.wall, tx.journal.head.seq
            if old is None:
                waiting = [each.seq - 1 for each in approvals.still_open(tx) if each.state == "pending"]
                old = Position(self._id, min([head, *waiting]), "[]", 0, 0, 0)
                with self._store.database.transaction(write=True) as session:
                    if not session.execute(select(channels).where(channels.c.id == self._id)).first():
                        session.execute(insert(channels), old._asdict())
            # Budgets recover with time alone, so even a still journal is looked at once a minute.
            moment = old, head, now // MINUTE
            if 0 <= now - old.paused_at < old.pause or moment == self._quiet_at:
                return
            told = json.loads(old.low_budgets)
            low = notices.low_budgets(tx, told) if usable_policy(tx) else None
            fresh = [notice for name, notice in (low or {}).items() if name not in told]
            message = notices.digest(chain(notices.from_journal(tx, old.seq), fresh), self._site)
        new = old._replace(seq=head, low_budgets=old.low_budgets if low is None else json.dumps(sorted(low)))
        if message is None:
            self._quiet_at = moment
            if new.low_budgets != old.low_budgets or head - old.seq > _IDLE_STRIDE:
                self._move(old, new)
            return
        sending = old._replace(pause=_TURN, paused_at=now)
        if self._move(old, sending):
            busy = now - old.paused_at < old.pause + SHORTEST_PAUSE
            pause = min(2 * old.pause, LONGEST_PAUSE) if busy else SHORTEST_PAUSE
            after = new._replace(failures=0) if self._send(message) else old._replace(failures=old.failures + 1)
            with self._store.read() as tx:
                now = tx.wall
            self._move(sending, after._replace(pause=pause, paused_at=now))

    def _move(self, old: Position, new: Position) -> bool:
        # Not through `store.write`, which would make every daemon read its totals again.
        with self._store.database.transaction(write=True) as session:
            unchanged = (channels.c[name] == value for name, value in old._asdict().items())
            return bool(session.execute(update(channels).where(*unchanged).values(new._asdict())).rowcount)


class Notifier:
    """A thread for each channel of signerd.toml as it is now, so that a dead one holds up no other."""

    def __init__(self, home: Home, store: Store, site: Site) -> None:
        self._home = home
        self._store = store
        self._site = site
        self._threads: dict[str, tuple[threading.Thread, threading.Event]] = {}
        # Its messages can quote a URL.
        logging.getLogger("apprise").disabled = True

    def follow_settings(self) -> None:
        urls = _urls(self._home)
        for url in self._threads.keys() - set(urls):
            self._threads.pop(url)[1].set()
        for number, url in enumerate(urls, 1):
            if url not in self._threads:
                channel = Channel(self._store, self._site, url, _sender(number, url))
                stopped = threading.Event()
                self._threads[url] = threading.Thread(target=_follow, args=(channel, stopped), daemon=True), stopped
                self._threads[url][0].start()

    def stop(self) -> None:
        """Waits for messages on their way, so that the next start does not repeat them."""
        for _, stopped in self._threads.values():
            stopped.set()
        for thread, _ in self._threads.values():
            thread.join(15)


def failing_channels(home: Home, tx: Transaction) -> list[str]:
    with suppress(SignerdError):
        positions = ((url, _position(tx, _channel_id(url))) for url in _urls(home))
        return [_name(number, url) for number, (url, at) in enumerate(positions, 1) if at and at.failures]
    return []


def _follow(channel: Channel, stopped: threading.Event) -> None:
    wait = 0.0
    while not stopped.wait(wait):
        try:
            used = time.thread_time()
            channel.step()
            # With thousands of budgets to look at, it still takes only a tenth of a core.
            wait = max(1, 10 * (time.thread_time() - used))
        except Exception as error:
            log.error("notifications stalled", error=str(error), exc_info=not isinstance(error, SignerdError))
            wait = 10


def _sender(number: int, url: str) -> Callable[[Message], bool]:
    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="signerd", app_desc="signerd", image_url_mask=""))
    if not service.add([url]):
        raise SignerdError(f"signerd.toml: console.notify: entry {number} is not a URL that Apprise can send to.")

    def send(message: Message) -> bool:
        sent = bool(service.notify(message.body, message.title, body_format=apprise.NotifyFormat.TEXT))
        (log.info if sent else log.warning)("notified" if sent else "notification failed", to=_name(number, url))
        return sent

    return send


def _urls(home: Home) -> list[str]:
    return [url.get_secret_value().strip() for url in home.settings().console.notify]


def _name(number: int, url: str) -> str:
    return f"channel {number} ({url.partition('://')[0][:20]})"


def _channel_id(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]


def _position(tx: Transaction, channel_id: str) -> Position | None:
    row = tx.session.execute(select(channels).where(channels.c.id == channel_id)).first()
    return Position(*row) if row else None
