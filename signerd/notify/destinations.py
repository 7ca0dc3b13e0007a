"""The channels that signerd.toml lists."""

import hashlib
import re
from typing import NamedTuple

from signerd.core.store import channels, operators
from signerd.core.store.transaction import Transaction
from signerd.settings.main import Settings
from signerd.settings.notify import WebhookSettings
from signerd.settings.section import split_endpoint


class Destination(NamedTuple):
    name: str  # for messages: it holds no secret
    id: str
    target: str | WebhookSettings  # an Apprise URL, or a webhook


def listed(settings: Settings) -> list[Destination]:
    """A URL that stands twice counts once."""
    found: dict[str, Destination] = {}
    for number, secret in enumerate([*settings.notify.channels, *settings.console.notify], 1):
        url = secret.get_secret_value().strip()
        scheme = re.match(r"(\w{1,20})://", url)
        name = f"channel {number}" + (f" ({scheme[1]})" if scheme else "")
        found.setdefault(_id(url), Destination(name, _id(url), url))
    for number, webhook in enumerate(settings.notify.webhooks, 1):
        key = _id(f"webhook {webhook.url.get_secret_value().strip()}")
        if (earlier := found.get(key)) and isinstance(earlier.target, WebhookSettings):
            both = earlier.target.model_copy(update={"kinds": earlier.target.kinds + webhook.kinds})
            found[key] = earlier._replace(target=both)
        else:
            found[key] = Destination(f"webhook {number}", key, webhook)
    return list(found.values())


def failing(settings: Settings, tx: Transaction) -> list[Destination]:
    return [each for each in listed(settings) if (position := channels.get(tx, each.id)) and position.failures]


def console_url(settings: Settings, tx: Transaction) -> str:
    """Where a notice's link leads: where the console is said to be, last ran, or would run."""
    port = split_endpoint(settings.console.listen)[1]
    return settings.console.public_url or operators.last_origin(tx) or f"http://localhost:{port}"


def _id(url: str) -> str:
    return hashlib.sha256(url.encode()).hexdigest()[:16]
