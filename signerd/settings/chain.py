"""A `[chains.NETWORK]` section."""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from policy.assets import network_name, parse_network
from signerd.errors import SignerdError
from signerd.settings.sections import Section

MAX_URLS = 10


def check_url(text: str) -> str:
    """Its errors leave the URL out, since it may hold an API key."""
    url = text.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise ValueError("write a whole URL that starts with https:// or http://")
    if re.search(r"[,;]https?://", url):
        raise ValueError('write several URLs as a list: ["https://...", "https://..."]')
    return url


class ChainSettings(Section):
    url: tuple[SecretStr, ...]  # tried in order
    # Without it, a block is final when the node calls it `finalized`.
    confirmations: int | None = Field(None, ge=0, strict=True)
    outside_spending: Literal["freeze", "notify"] = "freeze"
    poll: float = Field(15, ge=0.1, le=3600)  # seconds
    max_range: int = Field(10_000, ge=1)  # blocks in one request for logs
    start_block: int = Field(0, ge=0)

    @field_validator("url", mode="before")
    @classmethod
    def _usable(cls, given: object) -> tuple[SecretStr, ...]:
        urls = given if isinstance(given, list | tuple) else [given]
        if not 0 < len(urls) <= MAX_URLS or not all(isinstance(url, str) for url in urls):
            raise ValueError(f'write one URL in quotes, or a list of 1 to {MAX_URLS}: ["https://...", "https://..."]')
        return tuple(map(SecretStr, dict.fromkeys(check_url(str(url)) for url in urls)))


def by_chain_id(sections: Mapping[str, ChainSettings]) -> dict[int, ChainSettings]:
    found: dict[int, ChainSettings] = {}
    for name, section in sections.items():
        try:
            chain_id = parse_network(name)
        except ValueError as error:
            raise SignerdError(f"signerd.toml: chains: {error}") from error
        if chain_id in found:
            raise SignerdError(f"signerd.toml: chains: {network_name(chain_id)} has two sections. Remove one.")
        found[chain_id] = section
    return found
