"""Makes a seller's reason for refusing fit to show: short, plain text, and without a secret or a signature."""

from __future__ import annotations

import html
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from signerd_client.reply import CHALLENGE_HEADER, Reply, json_object
from signerd_client.text import visible

MAX_EXCERPT = 500

_MAX_PART = 300
_MAX_READ = 20_000
_REASONS = ("errorReason", "error", "errorMessage", "message", "detail")
# What every challenge and receipt has, whatever went wrong.
_ROUTINE = re.compile(r"x402.*|accepts|resource|extensions|success|transaction|network|payer|jsonrpc|id")
_MARKUP = re.compile(r"<(script|style)\b.*?(</\1>|\Z)|<[^<>]*>", re.I | re.S)


def excerpt(reply: Reply, censor: Callable[[str], str]) -> str:
    """All that its receipt, its challenge and its body say beyond the routine. The same in the TypeScript client."""
    body = reply.document
    documents = (
        reply.receipt,
        {"error": reply.header("Payment-Error")},
        json_object(reply.header(CHALLENGE_HEADER) or ""),
    )
    said: dict[str, str] = {}
    for label, text in (
        part for fields in (*documents, body or {"error": _text(reply.body)}) for part in _parts(fields)
    ):
        said.setdefault(text, label)
    shown = ""
    for text, label in said.items():
        if len(shown) >= MAX_EXCERPT:
            break
        # Cut last, since half a secret would not be recognised.
        shown += "; " * bool(shown) + _cut(visible(" ".join(censor((label + text)[:_MAX_READ]).split())), _MAX_PART)
    return _cut(shown, MAX_EXCERPT)


def _parts(fields: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for key in sorted(fields, key=lambda key: key not in _REASONS):
        if (value := fields[key]) and not _ROUTINE.fullmatch(key):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
            yield "" if key in _REASONS else f"{key}: ", text


def _text(body: bytes) -> str:
    text = "" if b"\0" in body else body.decode("utf-8-sig", "replace").strip()
    return html.unescape(_MARKUP.sub(" ", text)).strip() if text.startswith("<") else text.removeprefix("{}")


def _cut(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
