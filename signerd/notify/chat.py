"""A channel that people read: digests of notices, sent through Apprise."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from policy.window import MINUTE
from signerd.core import approvals
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import SignerdError, Unavailable
from signerd.notify import channels, destinations, digest, notices
from signerd.notify.channels import Position
from signerd.notify.digest import Message
from signerd.notify.notices import Notice
from signerd.queries.budget_totals import RememberedTotals

# With its title. Discord takes 2,000 characters and ntfy 4,096 bytes, and a notice is ASCII.
MAX_MESSAGE = 1_800
_REFUSALS_BEFORE_STAND_IN = 2


class Sender(NamedTuple):
    send: Callable[[Message], bool]
    room: int = MAX_MESSAGE


def sender(url: str) -> Sender:
    try:
        import apprise
    except ImportError:
        raise SignerdError(
            "It needs signerd's `notify` extra. In your clone of signerd, run: uv tool install --force '.[notify]'"
        ) from None
    logging.getLogger("apprise").disabled = True  # its messages can quote a URL
    asset = apprise.AppriseAsset(app_id="signerd", app_desc="signerd", image_url_mask="", image_url_logo="")
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        raise SignerdError("It is not a URL that Apprise can send to. Check its scheme and its tokens.")
    if (service.port or 0) > 65_535:
        raise SignerdError("Its port is above 65535, the highest that there is.")
    service.overflow_mode = apprise.OverflowMode.SPLIT  # for a service that takes less than one notice, such as SMS
    services = apprise.Apprise(service, asset=asset)

    def send(message: Message) -> bool:
        return bool(services.notify(message.body, message.title, body_format=apprise.NotifyFormat.TEXT))

    return Sender(send, min(service.body_maxlen, MAX_MESSAGE))


def beginning(tx: Transaction, channel_id: str) -> Position:
    """A new channel is told what waits for a person, and no other history."""
    return Position(channel_id, tx.journal.head.seq, unsent=json.dumps(notices.waiting(tx)))


class Chat:
    def __init__(self, store: Store, channel_id: str, to: Sender, console: Callable[[Transaction], str]) -> None:
        self._store = store
        self._id = channel_id
        self._to = to
        self._console = console
        self._totals = RememberedTotals(store)
        self._quiet_at: tuple[Position, int, int] | None = None

    def step(self, hurry: bool = False) -> bool | None:
        """Sends one message if one is due, and says whether it arrived. After a crash midway it is sent again."""
        with self._store.read() as tx:
            old, now = channels.get(tx, self._id), tx.wall
            # Budgets recover with time alone, so even a still journal is looked at once a minute.
            moment = old and (old, tx.journal.head.seq, now // MINUTE)
        if old is None or not destinations.is_free(old, now, hurry) or moment == self._quiet_at:
            return None
        with self._totals.read() as tx:
            new, unsent = _caught_up(tx, old, with_budgets=not hurry)
            console, now = self._console(tx), tx.wall
        if not unsent:
            self._quiet_at = moment
            if new._replace(seq=old.seq) != old or new.seq - old.seq > destinations.IDLE_STRIDE:
                channels.move(self._store, old, new)
            return None
        if (claimed := destinations.claim(self._store, old, now)) is None:
            return None
        sent, left = self._send_some(unsent, console, alone=old.failures > 0)
        busy = now - old.paused_at < old.pause + destinations.SHORTEST_PAUSE
        # The rest of a long digest does not wait as a flood does, and nor does what a bad notice has held up.
        eager = (sent and left) or (not sent and old.failures < 2)
        pause = destinations.longer(old.pause) if (busy or not sent) and not eager else destinations.SHORTEST_PAUSE
        failures = 0 if sent else old.failures + 1
        destinations.release(
            self._store, claimed, new._replace(unsent=json.dumps(left), failures=failures, pause=pause)
        )
        return sent

    def _send_some(self, unsent: list[Notice], console: str, alone: bool) -> tuple[bool, list[Notice]]:
        """After a failure notices go one at a time, which tells a bad notice from a dead channel."""
        batch = digest.next_batch(unsent, console, self._to.room, alone)
        first = batch[0]
        if self._to.send(digest.message(batch, console)) or (
            first.refusals >= _REFUSALS_BEFORE_STAND_IN and self._to.send(digest.stand_in(first, console))
        ):
            return True, [notice for notice in unsent if notice not in batch]
        refused = first._replace(refusals=first.refusals + (len(batch) == 1))
        return False, [refused if notice is first else notice for notice in unsent]


def _caught_up(tx: Transaction, old: Position, with_budgets: bool) -> tuple[Position, list[Notice]]:
    told = json.loads(old.low_budgets)
    low = None
    if with_budgets:
        with suppress(Unavailable):  # budgets need the policy, and other notices do not
            low = notices.low_budgets(tx, told)
    every = chain(
        (Notice(*each) for each in json.loads(old.unsent)),
        notices.from_journal(tx, old.seq),
        (notice for name, notice in (low or {}).items() if name not in told),
    )
    waiting = {"", *(approval.id for approval in approvals.still_open(tx) if approval.state == "pending")}
    unsent = digest.condensed(notice for notice in every if notice.approval in waiting)
    low_budgets = old.low_budgets if low is None else json.dumps(sorted(low))
    return old._replace(seq=tx.journal.head.seq, low_budgets=low_budgets, unsent="[]"), unsent
