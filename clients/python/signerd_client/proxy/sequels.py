"""Knows a request as the next step of a purchase, for callers that cannot name one: after a paid redirect."""

from __future__ import annotations

import time
from dataclasses import asdict

import httpx

from signerd_client.exchange import Order, plain_link
from signerd_client.options import Options
from signerd_client.purchase import Purchase

REDIRECT_SECONDS = 10
_KEPT = 1024


class Sequels:
    def __init__(self) -> None:
        self._redirected: dict[str, tuple[Purchase, float]] = {}

    def purchase(self, order: Order, options: Options) -> Purchase:
        # A caller that follows redirects must not pay at each step of a chain.
        earlier, until = self._redirected.pop(plain_link(order.url), (None, 0))
        if earlier and time.time() < until and options.request_id in (None, earlier.request_id):
            return earlier
        return Purchase(**asdict(options))

    def note_answer(self, order: Order, purchase: Purchase, response: httpx.Response) -> None:
        if not (purchase.paid and response.has_redirect_location):
            return
        try:
            target = plain_link(str(httpx.URL(order.url).join(response.headers["location"])))
        except (httpx.InvalidURL, ValueError):
            return
        self._redirected[target] = purchase, time.time() + REDIRECT_SECONDS
        if len(self._redirected) > _KEPT:
            del self._redirected[next(iter(self._redirected))]
