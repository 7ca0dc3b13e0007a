"""Keeps a quote on disk until its purchase ends, so that a restart between a quote and its payment loses nothing."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import re
import secrets
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from signerd_client import state
from signerd_client.calls import Calls

_log = logging.getLogger("signerd_client")

MAX_QUOTES = 256

_FORGOTTEN = {"url": "", "reason": "", "context": "", "headers": []}
_ID = re.compile(r"mcp-[0-9a-f]{24}")


@dataclass
class Quote:
    method: str
    url: str
    body: str
    content_type: str = ""
    #: "base64" if `body` stands for bytes.
    encoding: str = "text"
    #: The model's own, each as "Name: value".
    headers: list[str] = field(default_factory=list)
    #: For a paid MCP tool, its name. `body` is then its arguments.
    tool: str = ""
    id: str = field(default_factory=lambda: f"mcp-{secrets.token_hex(12)}")
    expires: float = field(default_factory=lambda: time.time() + state.QUOTE_SECONDS)
    #: Set once the signer has named its purchase. That is the quote's own id, unless it continues an earlier one.
    request_id: str = ""
    price: str = ""
    reason: str = ""
    context: str = ""
    #: Whether `url` is where a paid job's result will be.
    polls: bool = False
    #: Whether that URL has given what may be the result. It can hold a token, so from then on it is not written down.
    answered: bool = False
    #: What was paid for that job.
    receipt: dict[str, Any] | None = None
    #: Its last result, without the content, once there is no more to do.
    final: dict[str, Any] | None = None

    @property
    def request(self) -> tuple[object, ...]:
        """The order of a tool's arguments does not matter."""
        body = json.loads(self.body) if self.tool and self.body else self.body
        return self.method, self.url, self.tool, body, sorted(self.headers)


class QuoteStore:
    """Those of one agent, customer or task, for URLs or for the tools of the MCP server at `upstream`."""

    def __init__(self, calls: Calls, upstream: str) -> None:
        credential = calls.connection.credential
        owner = [credential.ca.decode(), calls.agent or ",".join(credential.agents), credential.task, upstream]
        owner += [calls.customer] if calls.customer else []
        self._folder = state.quotes_folder() / hashlib.sha256(json.dumps(owner).encode()).hexdigest()[:32]
        self._quotes: dict[str, Quote] = {}
        for file in sorted(self._folder.glob("*.json"), key=_expiry):
            self.get(file.stem)

    def add(self, quote: Quote) -> None:
        """Forgets an older quote if need be, sparing those that are held or half paid while there are others."""
        state.tidy()
        while len(self._quotes) >= MAX_QUOTES:
            older = list(self._quotes.values())[: MAX_QUOTES // 2]
            oldest = min(older, key=lambda other: bool(other.request_id and not other.final))
            self.unsave(self._quotes.pop(oldest.id))
        self.save(quote)

    def get(self, quote_id: str) -> Quote | None:
        if quote_id not in self._quotes and _ID.fullmatch(quote_id):
            with suppress(OSError, ValueError, TypeError):
                self._quotes[quote_id] = Quote(**json.loads(self._file(quote_id).read_bytes()))
        quote = self._quotes.get(quote_id)
        return quote if quote and quote.expires > time.time() else None

    def begun(self, like: Quote) -> Quote | None:
        """The latest quote for the same request whose purchase has begun and not ended."""
        open_quotes = (quote for quote in reversed(self._quotes.values()) if quote.request_id and not quote.final)
        return next((quote for quote in open_quotes if quote.request == like.request and self.get(quote.id)), None)

    def save(self, quote: Quote) -> None:
        self._quotes[quote.id] = quote
        try:
            for folder in (self._folder.parent.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as drafts:
                draft = Path(drafts, "quote")
                draft.touch(0o600)
                draft.write_text(json.dumps(asdict(quote) | (_FORGOTTEN if quote.answered else {})))
                os.utime(draft, (quote.expires, quote.expires))
                draft.replace(self._file(quote.id))
        except OSError as error:
            # Raising could cost an answer that has been paid for.
            _log.warning("A quote will not outlive this process (%s). Set XDG_STATE_HOME to another folder.", error)

    def unsave(self, quote: Quote) -> None:
        """Leaves it in memory alone."""
        with suppress(OSError):
            self._file(quote.id).unlink()

    def finish(self, quote: Quote, result: dict[str, Any]) -> None:
        """Keeps only the receipt, in memory, for a host that pays the quote again."""
        # A later quote may have continued the purchase that an earlier one began.
        earlier = [each for each in self._quotes.values() if each.request_id and each.request_id == quote.request_id]
        for each in (quote, *earlier):
            self.unsave(each)
            each.final, each.receipt, each.headers = result, None, []
            each.url = each.body = each.reason = each.context = ""

    def _file(self, quote_id: str) -> Path:
        return self._folder / f"{quote_id}.json"


def _expiry(file: Path) -> float:
    with suppress(OSError):
        return file.stat().st_mtime
    return 0
