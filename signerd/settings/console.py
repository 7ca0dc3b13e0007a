"""The `[console]` section."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from policy.origin import hostname, parse_target
from signerd.settings.notify import ChannelUrls
from signerd.settings.section import Endpoint, Section


def _public_url(text: str) -> str:
    target = parse_target(text.strip())
    host = hostname(target.origin)
    if target.path != "/" or target.secret_hash:
        raise ValueError(f'the console needs a host of its own, with no path. Write "{target.origin}"')
    if re.fullmatch(r"[0-9.]+|\[.*\]", host):
        raise ValueError("passkeys do not work at an IP address. Write a host name")
    if target.origin.startswith("http:") and host != "localhost":
        raise ValueError("passkeys need https, except at localhost")
    return target.origin


class ConsoleSettings(Section):
    listen: Endpoint = "127.0.0.1:7403"
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    # PEM files, to serve TLS without a proxy in front.
    certificate: str | None = None
    key: str | None = None
    # The same as `channels` under [notify].
    notify: ChannelUrls = Field(default_factory=list)

    @model_validator(mode="after")
    def _tls_is_whole(self) -> Self:
        if (self.certificate or self.key) and not (
            self.certificate and self.key and (self.public_url or "").startswith("https:")
        ):
            raise ValueError("to serve TLS, set all of certificate, key and an https public_url")
        return self
