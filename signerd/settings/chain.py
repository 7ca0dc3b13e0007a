"""A `[chains.NETWORK]` section."""

from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from policy.assets import network_name, parse_network
from signerd.errors import SignerdError
from signerd.settings.section import Section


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
    return url


class ChainSettings(Section):
    url: SecretStr
    # Without it, a block is final when the node calls it `finalized`.
    confirmations: int | None = Field(None, ge=0, strict=True)
    outside_spending: Literal["freeze", "notify"] = "freeze"
    poll: float = Field(15, ge=0.1, le=3600)  # seconds
    max_range: int = Field(10_000, ge=1)  # blocks in one request for logs
    start_block: int = Field(0, ge=0)

    @field_validator("url")
    @classmethod
    def _usable(cls, url: SecretStr) -> SecretStr:
        return SecretStr(check_url(url.get_secret_value()))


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
