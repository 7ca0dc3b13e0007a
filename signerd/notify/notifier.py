"""Running every channel of signerd.toml, and watching the daemons. Any number of processes may do so at once."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import structlog

from policy.window import HOUR
from signerd.core import daemons
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.jobs.supervisor import FAILURES, Pulse, cause
from signerd.notify import channels, chat, destinations
from signerd.notify.channels import Position
from signerd.notify.chat import Chat
from signerd.notify.destinations import Destination
from signerd.notify.webhook import Endpoint, Webhook
from signerd.settings.main import Settings

log = structlog.get_logger()

# In seconds.
SILENT_FOR = 15
LAST_WORDS = 4

WATCH_JOB = "watch on daemons"


def channel_job(to: Destination) -> str:
    return f"notifications to {to.name}"


def register(store: Store, listed: list[Destination]) -> None:
    """Gives each new channel its place in the journal. From there on it misses nothing.

    An archive on any host waits for a channel that has lately been listed.
    """
    with store.read() as tx:
        known, now = channels.listings(tx), tx.now
        new = [
            chat.beginning(tx, each.id) if isinstance(each.target, str) else Position(each.id, tx.journal.head.seq)
            for each in listed
            if each.id not in known
        ]
    for position in new:
        channels.add(store, position)
    for each in listed:
        if (old := known.get(each.id)) is None or now - old.at > HOUR:
            channels.note_listed(store, each.id, now, each.kinds)
        elif not each.kinds <= old.kinds:  # another host may want the others
            channels.note_listed(store, each.id, now, each.kinds | old.kinds)


class DaemonWatch:
    """Goes by its own looks, so that neither a step of the clock nor an outage of the store passes for a death."""

    def __init__(self, store: Store, steady: Callable[[], float] = time.monotonic) -> None:
        self._store = store
        self._steady = steady
        self._first_seen: dict[tuple[str, int], float] = {}

    def look(self) -> None:
        earlier, self._first_seen = self._first_seen, {}
        with self._store.read() as tx:
            beats = daemons.last_beats(tx)
        now = self._steady()
        seen = {beat: earlier.get(beat, now) for beat in beats.items()}
        for beat, since in seen.items():
            if now - since >= SILENT_FOR:
                with self._store.write(uses_policy=False) as tx:
                    daemons.give_up(tx, *beat)
        self._first_seen = seen


class _Follower(NamedTuple):
    thread: threading.Thread
    stopped: threading.Event


class Notifier:
    """A thread for each channel, so that a dead or mistyped one holds up no other."""

    def __init__(self, home: Home, store: Store, tell: Callable[[Pulse], None] = lambda _: None) -> None:
        self._home = home
        self._tell = tell
        self._store = store
        self._settings: Settings = home.settings()
        self._followers: dict[Destination, _Follower] = {}
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._keep_up, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Each channel sends what is due without a pause. One that takes too long is left to the next process."""
        self._stopped.set()
        deadline = time.monotonic() + LAST_WORDS
        self._thread.join(LAST_WORDS)
        followers = list(self._followers.values())
        for follower in followers:
            follower.stopped.set()
        for follower in followers:
            follower.thread.join(max(deadline - time.monotonic(), 0))

    def _keep_up(self) -> None:
        watch, trouble = DaemonWatch(self._store), ""
        while True:
            try:
                with suppress(SignerdError):  # the daemon and `doctor` report it. The last good list stays
                    self._settings = self._home.settings()
                self._follow(destinations.listed(self._settings))
                watch.look()
                trouble = ""
            except Exception as error:
                trouble = _log_once(trouble, error, "all channels")
            self._tell(Pulse(WATCH_JOB, trouble or None))
            if self._stopped.wait(2):
                return

    def _follow(self, listed: list[Destination]) -> None:
        for gone in self._followers.keys() - set(listed):
            self._followers.pop(gone).stopped.set()
        register(self._store, listed)
        for each in listed:
            if each not in self._followers:
                stopped = threading.Event()
                thread = threading.Thread(target=self._run, args=(each, stopped), daemon=True)
                thread.start()
                self._followers[each] = _Follower(thread, stopped)

    def _open(self, to: Destination) -> Chat | Webhook:
        if isinstance(to.target, str):
            sender = chat.sender(to.target)
            return Chat(self._store, to.id, sender, lambda tx: destinations.console_url(self._settings, tx))
        return Webhook(self._store, to.id, to.target.kinds, Endpoint(to.target).post)

    def _run(self, to: Destination, stopped: threading.Event) -> None:
        channel, wait, trouble = None, 0.0, ""
        while not stopped.wait(wait):
            try:
                channel = channel or self._open(to)
                used = time.thread_time()
                sent = channel.step()
                if sent is False:
                    log.warning("notification failed", to=to.name)
                # With thousands of budgets to look at, it still takes only a tenth of a core.
                wait = 0.1 if sent else min(max(1, 10 * (time.thread_time() - used)), 30)
                self._tell(self._pulse(to))
                trouble = ""
            except Exception as error:
                wait, trouble = 5, _log_once(trouble, error, to.name)
                self._tell(Pulse(channel_job(to), trouble))
        with suppress(Exception):  # what is left waits for the next process
            channel = channel or self._open(to)
            while self._stopped.is_set() and channel.step(hurry=True):
                pass

    def _pulse(self, to: Destination) -> Pulse:
        """From the store, since the channel may rest after a failure, and any process may be the next to try it."""
        with self._store.read() as tx:
            failures = position.failures if (position := channels.get(tx, to.id)) else 0
        if failures >= FAILURES:
            return Pulse(channel_job(to), "Sending fails. To try it: signerd notify test")
        return Pulse(channel_job(to), busy=bool(failures))


def _log_once(before: str, error: Exception, name: str) -> str:
    if (said := cause(error)) != before:
        log.error("notifications stalled", to=name, error=said)
    return said
