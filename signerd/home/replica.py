"""A daemon as one replica of a store. It signs nothing while its safeguards are unknown, or weaker than its peers'."""

import socket
import threading
from collections.abc import Sequence

from policy.model import Policy
from signerd.core import daemons
from signerd.core.daemons import HEARTBEAT, PRESUMED_DEAD, Shown
from signerd.core.mandates import in_force
from signerd.core.store.clock_watch import ClockWatch
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.settings.safeguards import Safeguards, binding

_UNREAD = (
    "signerd.toml has a mistake, so this daemon cannot tell who its owners are. `signerd doctor` on its host shows the "
    "mistake, and signing goes on as soon as it is corrected."
)


def waiting(tx: Transaction) -> dict[str, str]:
    """By their ids, why some running daemons sign nothing, from what each last showed."""
    shown = daemons.safeguards_at(tx, tx.wall)
    return _shortfalls(shown) | {each.daemon: _UNREAD for each in shown if Safeguards.read(each.settings).unread}


class Replica:
    """The mandate of a daemon's `store`: an owner's signature, and the safeguards of every other replica."""

    def __init__(self, home: Home) -> None:
        self._home = home
        # Reviewers are set up at the start, so a later edit of them, or of `revision`, is not this daemon's.
        self._started_with = home.settings()
        self.name = f"{socket.gethostname()}/{self._started_with.listen}"
        self.location = home.store_location()
        self.store = Store(
            home.current_database(self.location), in_force.load_stored, ClockWatch.of_this_host(), mandate=self
        )
        self._owners = in_force.Owners(self._read_owners)
        self._file = threading.local()  # `unread` if signerd.toml had a mistake when this thread last read it
        self._id = ""  # the daemon's, from its first beat
        self._shown: Shown | None = None
        self._compared: tuple[int, Sequence[str], str | None] | None = None  # when, for which owners, and the result
        self._gap = 0, 0  # the times of the comparisons before and after the last long pause

    def owners(self, tx: Transaction) -> Sequence[str]:
        return self._owners.owners(tx)

    def objection(self, tx: Transaction, policy: Policy) -> str | None:
        unsigned = self._owners.objection(tx, policy)
        return _UNREAD if self._file.unread else self._shortfall(tx) or unsigned

    def beat(self, tx: Transaction, daemon: str) -> None:
        """Before the daemon with this id announces itself, under `name`."""
        self._id = daemon
        if self._shown and any(each.name == self.name and each.id != daemon for each in daemons.running(tx)):
            # Another host has the same name, as containers may, and took this daemon for its predecessor.
            self.name = f"{self.name}#{self._id[:6]}"
        self._shown = self._own(tx)
        daemons.show_safeguards(tx, self._shown)
        self._shortfall(tx, afresh=True)

    def leave(self, tx: Transaction) -> None:
        daemons.withdraw_safeguards(tx, self._id)

    def _own(self, tx: Transaction) -> Shown:
        owners = self.owners(tx)
        settings = Safeguards.of(self._started_with, owners, self._file.unread).model_dump_json(exclude_defaults=True)
        unchanged = self._shown and self._shown.settings == settings
        return Shown(self._id, settings, min(self._shown.since, tx.wall) if self._shown and unchanged else tx.wall)

    def _shortfall(self, tx: Transaction, afresh: bool = False) -> str | None:
        """An edit of this daemon's own file counts at once, and another daemon's within a heartbeat."""
        owners, last = self.owners(tx), self._compared
        if last and not afresh and last[1] == owners and abs(tx.wall - last[0]) < HEARTBEAT:
            return last[2]
        if last and tx.wall - last[0] > 2 * HEARTBEAT:
            self._gap = last[0], tx.wall
        # After an outage of the database all seem dead, so they get the usual time to show that they are not.
        time = self._gap[0] if 0 <= tx.wall - self._gap[1] < PRESUMED_DEAD else tx.wall
        own = self._own(tx)
        shown = [own, *(each for each in daemons.safeguards_at(tx, time) if each.daemon != self._id)]
        why = _shortfalls(shown).get(own.daemon)
        self._compared = tx.wall, owners, why
        return why

    def _read_owners(self) -> Sequence[str]:
        """Past a mistake in signerd.toml, the other replicas are still held to those that it last listed."""
        try:
            owners, self._file.unread = self._home.settings().owners, False
        except SignerdError:
            owners, self._file.unread = self._home.owners(), True
        return owners


def _shortfalls(shown: Sequence[Shown]) -> dict[str, str]:
    """Why each of these daemons that must wait for another does."""
    oldest_first = sorted(shown, key=lambda each: (each.since, each.daemon))
    by_daemon = {each.daemon: Safeguards.read(each.settings) for each in oldest_first}
    if not by_daemon:
        return {}
    needed = binding(list(by_daemon.values()))
    return {daemon: _advice(own, needed) for daemon, own in by_daemon.items() if own.lacks(needed)}


def _advice(own: Safeguards, needed: Safeguards) -> str:
    if unknown := own.lacks_unknown(needed):
        return (
            f"Another replica has a safeguard that this version of signerd does not know ({', '.join(unknown)}), "
            "so this one waits. Upgrade it, and give all the same signerd.toml."
        )
    return (
        f"Another replica has stricter or other settings for {', '.join(own.lacks(needed))}, so this one waits. "
        f"Give all the same signerd.toml or, to prefer this one's, set revision = {needed.revision + 1} "
        "in it and restart."
    )
