"""Keeps quotes where a restart does not lose them, so that a held or unconfirmed purchase can finish."""

from __future__ import annotations

import secrets
import time
from dataclasses import asdict, dataclass
from typing import Any

from signerd_client.calls import Calls
from signerd_client.unfinished import Unfinished

MAX_QUOTES = 256
KEPT_SECONDS = 7 * 24 * 3600


@dataclass
class Quote:
    id: str
    #: The quote's own id, unless it continues an earlier purchase.
    request_id: str
    price: str
    method: str
    url: str
    body: str
    content_type: str
    reason: str = ""
    context: str = ""
    #: Whether `pay_quote` was called for it.
    tried: bool = False
    #: Whether `url` is where a paid job's result will be.
    polls: bool = False
    #: What was paid for that job.
    receipt: dict[str, Any] | None = None
    #: Its last result, without the content, once there is no more to do.
    final: dict[str, Any] | None = None
    #: For a paid MCP tool, its name. `body` is then its arguments.
    tool: str = ""


def new_id() -> str:
    return f"mcp-{secrets.token_hex(12)}"


class QuoteStore:
    """Those of one agent or task, for URLs or for the tools of the MCP server at `upstream`."""

    def __init__(self, calls: Calls, upstream: str) -> None:
        self._memory = calls.connection.memory
        self._key = Unfinished(calls).key("quotes", upstream)

    def add(self, quote: Quote) -> None:
        """Forgets an older quote if need be, sparing those that are held or half paid while there are others."""
        kept = [Quote(**record.value) for record in self._memory.find(self._key)]
        if len(kept) >= MAX_QUOTES:
            oldest = min(kept[: MAX_QUOTES // 2], key=lambda other: other.tried and not other.final)
            self._memory.drop(self._key, oldest.id)
        self.save(quote)

    def save(self, quote: Quote) -> None:
        self._memory.put(self._key, quote.id, asdict(quote), time.time() + KEPT_SECONDS)

    def get(self, quote_id: str) -> Quote | None:
        return next((Quote(**record.value) for record in self._memory.find(self._key, quote_id)), None)
