"""The `[notify]` section. URLs are checked where they are used, so that a mistyped one stops nothing else."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, SecretStr

from signerd.settings.section import Section


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | dict) else value


# Apprise URLs, which hold tokens and passwords.
ChannelUrls = Annotated[list[SecretStr], BeforeValidator(_listed)]


class WebhookSettings(Section):
    url: SecretStr = SecretStr("")
    secret: SecretStr = SecretStr("")
    kinds: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ("*",)


class NotifySettings(Section):
    channels: ChannelUrls = Field(default_factory=list)
    webhooks: Annotated[list[WebhookSettings], BeforeValidator(_listed)] = Field(default_factory=list)
