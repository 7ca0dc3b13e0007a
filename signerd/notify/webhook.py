"""A channel that a machine reads: one signed POST for each event, by the Standard Webhooks convention."""

import base64
import hmac
import json
import time
from collections.abc import Callable, Sequence

import httpx

from policy.origin import is_secure, parse_target
from signerd.core.store.transaction import Store
from signerd.errors import SignerdError
from signerd.notify import channels, destinations, events
from signerd.notify.events import Event
from signerd.settings.sections import WebhookSettings
from signerd_client import web

TIMEOUT = 10  # seconds
_MIN_KEY = 24  # bytes


class Endpoint:
    def __init__(self, settings: WebhookSettings) -> None:
        self._url = settings.url.get_secret_value().strip()
        try:
            url = httpx.URL(self._url)
            secure = is_secure(parse_target(f"{url.scheme}://{url.netloc.decode()}").origin)
        except (ValueError, httpx.InvalidURL):
            secure = False
        if not secure:
            raise SignerdError("Its `url` must be an https URL, or an http one on loopback.")
        try:
            typed = settings.secret.get_secret_value().strip().removeprefix("whsec_")
            self._key = base64.b64decode(typed + "=" * (-len(typed) % 4), validate=True)
        except ValueError:
            self._key = b""
        if len(self._key) < _MIN_KEY:
            raise SignerdError(
                f"Its `secret` must be whsec_ and at least {_MIN_KEY} bytes in base64. "
                "To make one: echo whsec_$(openssl rand -base64 32)"
            )
        self._http = web.client(timeout=TIMEOUT)

    def post(self, event: Event) -> str | None:
        """Returns why it was not delivered, in words that hold nothing of the URL."""
        body, timestamp = json.dumps(event), str(int(time.time()))
        signature = hmac.digest(self._key, f"{event['id']}.{timestamp}.{body}".encode(), "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": event["id"],
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            # The answer's body may be endless, and says nothing that is needed.
            with self._http.stream("POST", self._url, content=body, headers=headers) as response:
                return None if response.is_success else f"It answered {response.status_code}."
        except httpx.HTTPError as error:
            return f"It gave no answer ({type(error).__name__})."


class Webhook:
    def __init__(
        self, store: Store, channel_id: str, kinds: Sequence[str], post: Callable[[Event], str | None]
    ) -> None:
        self._store = store
        self._id = channel_id
        self._kinds = kinds
        self._post = post
        self._passed = 0, 0  # between these two entries, none is of a wanted kind

    def step(self, hurry: bool = False) -> bool | None:
        """Sends what is due, and says whether it arrived. No event is sent before the one before it was taken."""
        with self._store.read() as tx:
            old, now = channels.get(tx, self._id), tx.wall
            if old is None or not destinations.is_free(old, now, hurry):
                return None
            due: list[Event] = []
            seq = self._passed[1] if self._passed[0] == old.seq else old.seq
            while not due and seq < tx.journal.head.seq and seq - old.seq <= destinations.IDLE_STRIDE:
                self._passed = old.seq, seq
                due, seq = events.after(tx, seq, self._kinds)
        if not due:
            self._passed = old.seq, seq
            if seq - old.seq > destinations.IDLE_STRIDE:
                channels.move(self._store, old, old._replace(seq=seq))
            return None
        if (claimed := destinations.claim(self._store, old, now)) is None:
            return None
        # It ends well within its claim, or a second process could send between two of its events.
        new, deadline = old._replace(seq=seq, failures=0, pause=0), time.monotonic() + 2
        for event in due:
            if event is not due[0] and time.monotonic() > deadline:
                new = new._replace(seq=event["seq"] - 1)
                break
            if self._post(event):
                failures, pause = (old.failures, old.pause) if event is due[0] else (0, 0)
                new = new._replace(seq=event["seq"] - 1, failures=failures + 1, pause=destinations.longer(pause))
                break
        destinations.release(self._store, claimed, new)
        return not new.failures
