"""The whole of signerd.toml."""

from typing import Annotated

from pydantic import BeforeValidator, Field, StringConstraints, ValidationError

from signerd.errors import SignerdError
from signerd.settings.chain import ChainSettings
from signerd.settings.devices import DeviceSettings
from signerd.settings.document import DEFAULT_STORE, checked_store, read_toml
from signerd.settings.review import ReviewSettings
from signerd.settings.sections import ConsoleSettings, Endpoint, NotifySettings, Section, ThrottleSettings, one_or_many

DEFAULT_LISTEN = "127.0.0.1:7402"

DeviceName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,63}$")]


class Settings(Section):
    listen: Endpoint = DEFAULT_LISTEN
    advertise: Annotated[list[Endpoint], BeforeValidator(one_or_many)] = Field(default_factory=list)
    store: Annotated[str, BeforeValidator(checked_store)] = DEFAULT_STORE
    store_file: str | None = None  # Home.store_location reads it
    revision: int = Field(0, ge=0, le=2**53)
    metrics: Endpoint | None = None
    owners: Annotated[list[str], BeforeValidator(one_or_many)] = Field(default_factory=list)
    devices: dict[DeviceName, DeviceSettings] = Field(default_factory=dict)
    throttle: ThrottleSettings = Field(default_factory=ThrottleSettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    notify: NotifySettings = Field(default_factory=NotifySettings)
    review: ReviewSettings = Field(default_factory=ReviewSettings)
    chains: dict[str, ChainSettings] = Field(default_factory=dict)

    @property
    def endpoints(self) -> list[str]:
        """Where agents find this signer."""
        return self.advertise or [self.listen]


def parse_settings(text: str, source: str) -> Settings:
    try:
        return Settings.model_validate(read_toml(text, source))
    except ValidationError as error:
        # Values are left out: a URL or a URI may hold a secret.
        problems = [
            f"{source}: {'.'.join(map(str, problem['loc']))}: "
            + ("unknown key" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, "))
            for problem in error.errors()
        ]
        raise SignerdError("\n".join(problems)) from None
