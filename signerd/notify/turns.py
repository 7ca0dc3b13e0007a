"""Whose turn it is to send to a channel, and how long the channel then rests."""

from policy.window import MINUTE, SECOND
from signerd.core.store import channels
from signerd.core.store.channels import Position
from signerd.core.store.transaction import Store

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
