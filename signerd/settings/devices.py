"""A `[devices.NAME]` section. Its keys come from the table of device kinds."""

from pathlib import Path
from typing import Any, Self

from pydantic import Field, create_model, model_validator

from hardware.errors import DeviceError
from hardware.kinds import KINDS
from hardware.specs import Option, Spec
from signerd.errors import SignerdError
from signerd.settings.sections import Endpoint, Section

# The options that choose a kind.
CHOICES: dict[Option, type[Spec]] = {option: kind for kind in KINDS for option in kind.OPTIONS if option.help}

_TYPES: dict[str, Any] = {"PATH": Path, "HOST:PORT": Endpoint}
_FIELDS: dict[str, Any] = {
    option.name: (_TYPES.get(option.takes, str) | None, None) if option.takes else (bool, False)
    for kind in KINDS
    for option in kind.OPTIONS
}
_Options: Any = create_model("DeviceOptions", __base__=Section, **_FIELDS)


class DeviceSettings(_Options):  # type: ignore[misc, unused-ignore]
    deadline: float | None = Field(None, gt=0, le=3600)  # seconds
    workers: int = Field(1, ge=1, le=64)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._kinds()) != 1:
            ways = (
                f'{option.name} = "{option.takes}"' if option.takes else f"{option.name} = true" for option in CHOICES
            )
            raise ValueError(f"a device has either {', or '.join(ways)}")
        return self

    @property
    def kind(self) -> type[Spec]:
        return self._kinds().pop()

    def spec(self, name: str, home: Path) -> Spec:
        keys = ["deadline", "workers", *(option.name for option in self.kind.OPTIONS)]
        given = {key: value for key in keys if (value := getattr(self, key)) is not None}
        given |= {key: home / value for key, value in given.items() if isinstance(value, Path)}
        try:
            return self.kind.from_settings(name, home / "devices", given)
        except DeviceError as error:
            raise SignerdError(f"devices.{name}: {error}") from error

    def _kinds(self) -> set[type[Spec]]:
        return {kind for option, kind in CHOICES.items() if getattr(self, option.name) not in (None, False)}
