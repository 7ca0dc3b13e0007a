"""A daemon's store. Its policy cannot be used while the daemon's safeguards are in doubt, or weaker than its peers'."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress

from policy.model import Policy
from signerd.errors import SignerdError
from signerd.home.files import read_text
from signerd.home.folder import Home, HomeStore
from signerd.settings.safeguards import Safeguards, binding
from signerd.store import daemons, safeguards
from signerd.store.clock import ClockWatch
from signerd.store.daemons import HEARTBEAT, PRESUMED_DEAD
from signerd.store.safeguards import Shown
from signerd.store.transaction import Transaction

_IN_DOUBT = ("in doubt",)  # stands for the owners, and is no key
_UNREAD_OWNERS = (
    "signerd.toml has a mistake, and names `owners` that this daemon has not read. That key goes at the top, above "
    "every [section]. `signerd doctor` on its host shows the mistake."
)


def waiting(tx: Transaction) -> dict[str, str]:
    """By their ids, why some running daemons sign nothing, from what each last showed."""
    shown = safeguards.live_at(tx, tx.wall)
    in_doubt = [each for each in shown if Safeguards.model_validate_json(each.settings).has_owners(_IN_DOUBT)]
    return _shortfalls(shown) | {each.daemon: _UNREAD_OWNERS for each in in_doubt}


class ReplicaStore(HomeStore):
    def __init__(self, home: Home) -> None:
        super().__init__(home, ClockWatch(), lenient=False)
        # Reviewers are set up at the start, so a later edit of them, or of `revision`, is not this daemon's.
        self._started_with = home.settings()
        self.owners = self._read_owners
        self.name = f"{socket.gethostname()}/{self._started_with.listen}"
        self._id = ""  # the daemon's, from its first beat
        self._shown: Shown | None = None
        self._compared: tuple[int, Sequence[str], str | None] | None = None  # when, for which owners, and the result
        self._gap = 0, 0  # the times of the comparisons before and after the last long pause

    def parsed_policy(self, tx: Transaction) -> Policy | str:
        policy = super().parsed_policy(tx)
        if self.owners_for(tx) == _IN_DOUBT:
            return _UNREAD_OWNERS
        return self._shortfall(tx) or policy

    def beat(self, tx: Transaction, daemon: str) -> None:
        """Before the daemon with this id announces itself, under `name`."""
        self._id = daemon
        if self._shown and any(each.name == self.name and each.id != daemon for each in daemons.running(tx)):
            # Another host has the same name, as containers may, and took this daemon for its predecessor.
            self.name = f"{self.name}#{self._id[:6]}"
        self._shown = self._own(tx)
        safeguards.show(tx, self._shown)
        self._shortfall(tx, afresh=True)

    def leave(self, tx: Transaction) -> None:
        safeguards.withdraw(tx, self._id)

    def _own(self, tx: Transaction) -> Shown:
        settings = Safeguards.of(self._started_with, self.owners_for(tx)).model_dump_json()
        return self._shown if self._shown and self._shown.settings == settings else Shown(self._id, settings, tx.wall)

    def _shortfall(self, tx: Transaction, afresh: bool = False) -> str | None:
        """An edit of this daemon's own file counts at once, and another daemon's within a heartbeat."""
        owners, last = self.owners_for(tx), self._compared
        if last and not afresh and last[1] == owners and abs(tx.wall - last[0]) < HEARTBEAT:
            return last[2]
        if last and tx.wall - last[0] > 2 * HEARTBEAT:
            self._gap = last[0], tx.wall
        # After an outage of the database all seem dead, so they get the usual time to show that they are not.
        time = self._gap[0] if 0 <= tx.wall - self._gap[1] < PRESUMED_DEAD else tx.wall
        own = self._own(tx)
        shown = [own, *(each for each in safeguards.live_at(tx, time) if each.daemon != self._id)]
        why = _shortfalls(shown).get(own.daemon)
        self._compared = tx.wall, owners, why
        return why

    def _read_owners(self) -> Sequence[str]:
        """Past a mistake in signerd.toml, those that it last listed, unless the edit was meant to change them."""
        with suppress(SignerdError):
            return self._home.settings().owners
        last = self._home.owners()
        try:
            text = re.sub(r"(?m)^\s*#.*", "", read_text(self._home.settings_file))
        except SignerdError:
            # Perhaps saved in another encoding. With no owners so far, nothing shows that there are none now.
            return last or (_IN_DOUBT if self._home.settings_file.exists() else ())
        named = re.search(r"(?i)\bowners?\b|ssh-ed25519", text)
        return _IN_DOUBT if named and not (last and _keys(text) == _keys(" ".join(last))) else last


def _shortfalls(shown: Sequence[Shown]) -> dict[str, str]:
    """Why each of these daemons that must wait for another does."""
    oldest_first = sorted(shown, key=lambda each: (each.since, each.daemon))
    by_daemon = {each.daemon: Safeguards.model_validate_json(each.settings) for each in oldest_first}
    if not by_daemon:
        return {}
    needed = binding(list(by_daemon.values()))
    return {
        daemon: f"Another replica has stricter or other settings for {', '.join(lacking)}, so this one waits. "
        f"Give all the same signerd.toml or, to prefer this one's, set revision = {needed.revision + 1} "
        "in it and restart."
        for daemon, own in by_daemon.items()
        if (lacking := own.lacks(needed))
    }


def _keys(text: str) -> set[str]:
    return set(re.findall(r"AAAA[\w+/]+", text))
