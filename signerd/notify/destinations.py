"""The channels that signerd.toml lists, whose turn it is to send to each, and how long it then rests."""

import hashlib
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from policy.window import DAY, MINUTE, SECOND
from signerd.core import operators
from signerd.core.store.transaction import Store, Transaction
from signerd.notify import channels, notices
from signerd.notify.channels import Position
from signerd.queries import journal
from signerd.settings.main import Settings
from signerd.settings.sections import WebhookSettings, split_endpoint

# A channel that no running daemon or console has listed for this long counts as removed.
REMOVED_AFTER = 30 * DAY


class Destination(NamedTuple):
    name: str  # for messages: it holds no secret
    id: str
    target: str | WebhookSettings  # an Apprise URL, or a webhook

    @property
    def kinds(self) -> frozenset[str]:
        return frozenset(() if isinstance(self.target, str) else self.target.kinds or [""])


def listed(settings: Settings) -> list[Destination]:
    """A URL that stands twice counts once."""
    found: dict[str, Destination] = {}
    for number, secret in enumerate([*settings.notify.channels, *settings.console.notify], 1):
        url = secret.get_secret_value().strip()
        scheme = re.match(r"(\w{1,20})://", url)
        name = f"channel {number}" + (f" ({scheme[1]})" if scheme else "")
        found.setdefault(_id(url), Destination(name, _id(url), url))
    for number, webhook in enumerate(settings.notify.webhooks, 1):
        key = _id(f"webhook {webhook.url.get_secret_value().strip()}")
        if (earlier := found.get(key)) and isinstance(earlier.target, WebhookSettings):
            both = earlier.target.model_copy(update={"kinds": earlier.target.kinds + webhook.kinds})
            found[key] = earlier._replace(target=both)
        else:
            found[key] = Destination(f"webhook {number}", key, webhook)
    return list(found.values())


def failing(settings: Settings, tx: Transaction) -> list[Destination]:
    return [each for each in listed(settings) if (position := channels.get(tx, each.id)) and position.failures]


def first_unsent(tx: Transaction, own: Sequence[Destination]) -> tuple[int, str] | None:
    """The first entry that a channel of this host or of another has yet to be sent, and which channel that is."""
    wanting = [(each.id, each.kinds, f"{each.name} of signerd.toml") for each in own]
    for key, listing in channels.listings(tx).items():
        if tx.now - listing.at < REMOVED_AFTER and not any(e.id == key and e.kinds >= listing.kinds for e in own):
            wanting.append((key, listing.kinds, "a channel of another host, or one removed in the last 30 days,"))
    return min(((seq, name) for key, kinds, name in wanting if (seq := _first_unsent(tx, key, kinds))), default=None)


def forget_removed(store: Store, own: Sequence[Destination]) -> None:
    """The notices that waited for them can name customers."""
    with store.read() as tx:
        now = tx.now
    channels.drop_notices(store, now - REMOVED_AFTER, [each.id for each in own])


def _first_unsent(tx: Transaction, channel_id: str, kinds: Collection[str]) -> int | None:
    """An idle channel's place lags behind the entries that it does not want."""
    if (position := channels.get(tx, channel_id)) is None:
        return None
    if not kinds:
        return next((seq for seq, _ in notices.numbered(tx, position.seq)), None)
    wanted = (kind for kind in journal.kinds(tx) if any(fnmatchcase(kind, each) for each in kinds))
    return min(filter(None, (journal.first_of_kind(tx, position.seq, kind) for kind in wanted)), default=None)


def console_url(settings: Settings, tx: Transaction) -> str:
    """Where a notice's link leads: where the console is said to be, last ran, or would run."""
    port = split_endpoint(settings.console.listen)[1]
    return settings.console.public_url or operators.last_origin(tx) or f"http://localhost:{port}"


def _id(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]


# Slack, Discord and ntfy all take a message every five seconds without end.
SHORTEST_PAUSE, LONGEST_PAUSE = 5 * SECOND, 2 * MINUTE
# A process that dies while it sends keeps the others off the channel for this long.
CLAIM = MINUTE
# With nothing to send, a channel's place in the journal is saved once in this many entries.
IDLE_STRIDE = 10_000


def is_free(position: Position, now: int, hurry: bool) -> bool:
    claimed = position.claimed_at and 0 <= now - position.claimed_at < CLAIM
    return not claimed and (hurry or not 0 <= now - position.paused_at < position.pause)


def longer(pause: int) -> int:
    return min(max(2 * pause, SHORTEST_PAUSE), LONGEST_PAUSE)


def claim(store: Store, old: Position, now: int) -> Position | None:
    """None if another process was quicker."""
    claimed = old._replace(claimed_at=now)
    return claimed if channels.move(store, old, claimed) else None


def release(store: Store, claimed: Position, new: Position) -> None:
    with store.read() as tx:
        now = tx.wall
    channels.move(store, claimed, new._replace(paused_at=now, claimed_at=0))
