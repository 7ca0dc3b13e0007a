"""Checking a channel, and sending it a test."""

import secrets
import time
from collections.abc import Callable
from functools import lru_cache

from signerd.core.actors import Actor
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError
from signerd.notify import chat, events
from signerd.notify.destinations import Destination
from signerd.notify.digest import Message
from signerd.notify.webhook import Endpoint


@lru_cache(maxsize=256)
def mistake_in(to: Destination) -> str | None:
    """Sends nothing."""
    try:
        chat.sender(to.target) if isinstance(to.target, str) else Endpoint(to.target)
    except SignerdError as error:
        return str(error)
    return None


def mistyped_kinds(to: Destination) -> str | None:
    """Its other kinds are still sent."""
    warning = None if isinstance(to.target, str) else events.unmatched_kind(to.target.kinds)
    return warning and f"The `kinds` of {to.name} in signerd.toml have a mistake. {warning}"


def trial_sender(tx: Transaction, actor: Actor, console: str) -> Callable[[Destination], str | None]:
    """What it returns needs no transaction, and gives the reason when a test does not arrive."""
    entry = {
        "seq": 0,
        "at": int(time.time() * 1000),
        "kind": "test",
        "actor": str(actor),
        "hash": secrets.token_hex(32),
    }
    event = events.event(tx, entry, tx.stored_policy().currency)
    message = Message("signerd: test", f"This channel gets the notices of signer {tx.state.signer_id}.\n{console}/")

    def send(to: Destination) -> str | None:
        try:
            if not isinstance(to.target, str):
                return Endpoint(to.target).post(event)
            sent = chat.sender(to.target).send(message)
        except SignerdError as error:
            return str(error)
        return None if sent else "It could not be reached, or refused the message. Check its host and its tokens."

    return send
