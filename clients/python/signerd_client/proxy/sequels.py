"""Knows a request as the next step of a purchase, for callers that cannot name one: after a hold, or a redirect."""

from __future__ import annotations

import time
from dataclasses import asdict, replace

import httpx

from signerd_client.errors import Denied, Pending, SignerError
from signerd_client.exchange import Order
from signerd_client.options import Options
from signerd_client.purchase import Purchase

_REDIRECT_SECONDS = 10
_KEPT = 1024


class Sequels:
    def __init__(self) -> None:
        self._held: dict[Order, tuple[str, float]] = {}
        self._redirected: dict[httpx.URL, tuple[Purchase, float]] = {}

    def purchase(self, order: Order, options: Options) -> Purchase:
        # A caller that follows redirects must not pay at each step of a chain.
        earlier, until = self._redirected.pop(httpx.URL(order.url), (None, 0))
        if earlier and time.time() < until and options.request_id in (None, earlier.request_id):
            return earlier
        # An approval is for a request id, so under a new one the same request would be held again.
        request_id, until = self._held.get(order, ("", 0))
        if options.request_id is None and time.time() < until:
            options = replace(options, request_id=request_id)
        return Purchase(**asdict(options))

    def note_failure(self, order: Order, options: Options, purchase: Purchase, error: SignerError) -> None:
        if options.request_id is not None:
            return
        if isinstance(error, Pending):
            self._held[order] = purchase.request_id, error.expires_at
            if len(self._held) > _KEPT:
                del self._held[next(iter(self._held))]
        elif purchase.paid or (isinstance(error, Denied) and error.code.startswith(("PA_APPROVAL", "PA_REPLAY"))):
            self._held.pop(order, None)

    def note_answer(self, order: Order, options: Options, purchase: Purchase, response: httpx.Response) -> None:
        if not purchase.paid:
            return
        if options.request_id is None:
            self._held.pop(order, None)
        if not response.has_redirect_location:
            return
        try:
            target = httpx.URL(order.url).join(response.headers["location"]).copy_with(fragment=None)
        except (httpx.InvalidURL, ValueError):
            return
        self._redirected[target] = purchase, time.time() + _REDIRECT_SECONDS
        if len(self._redirected) > _KEPT:
            del self._redirected[next(iter(self._redirected))]
