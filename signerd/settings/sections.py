"""What all sections of signerd.toml share, and the short ones: `[throttle]`, `[notify]` and `[console]`."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, SecretStr, model_validator

from policy.origin import hostname, parse_target


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


def split_endpoint(text: str) -> tuple[str, int]:
    """The host, without the brackets of an IPv6 address, and the port."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([A-Za-z0-9._-]+)):([0-9]{1,5})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError(f"{text[:80]!a} is not HOST:PORT, such as 127.0.0.1:7402 or [::1]:7402")
    return match[1] or match[2], int(match[3])


def _endpoint(text: str) -> str:
    split_endpoint(text.strip())
    return text.strip()


Endpoint = Annotated[str, AfterValidator(_endpoint)]


class ThrottleSettings(Section):
    # These four are for one job or customer, or for an agent outside those. See `port.throttle` for what is above.
    calls_per_second: float = Field(2000, gt=0, le=10**9)
    calls_burst: int = Field(5000, ge=1, le=10**9)
    # Calls that add to the journal and spend nothing, so that no budget bounds them: denials, retries, free payments.
    unpaid_per_second: float = Field(20, gt=0, le=10**9)
    unpaid_burst: int = Field(2000, ge=1, le=10**9)
    # Journal entries that one agent may add in a day without paying. Each payment allows more.
    entries_per_day: int = Field(100_000, ge=2, le=10**12)
    # The part of the daemon's time that one credential gets for calls that pay nothing, while another is calling too.
    time_share: float = Field(0.25, ge=0.01, le=1)


def one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


# Apprise URLs, which hold tokens and passwords.
ChannelUrls = Annotated[list[SecretStr], BeforeValidator(one_or_many)]


class WebhookSettings(Section):
    url: SecretStr = SecretStr("")
    secret: SecretStr = SecretStr("")
    kinds: Annotated[tuple[str, ...], BeforeValidator(one_or_many)] = ("*",)


class NotifySettings(Section):
    """URLs are checked where they are used, so that a mistyped one stops nothing else."""

    channels: ChannelUrls = Field(default_factory=list)
    webhooks: Annotated[list[WebhookSettings], BeforeValidator(one_or_many)] = Field(default_factory=list)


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
