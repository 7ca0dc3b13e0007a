"""The flags by which `init` and `device add` name a device. They come from the table of device kinds."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

import typer

from hardware.specs import Option
from signerd.errors import SignerdError
from signerd.settings.devices import CHOICES


def _flag(option: Option) -> str:
    return "--" + option.name.replace("_", "-")


FLAGS = ", ".join(f"{_flag(option)} {option.takes or ''}".strip() for option in CHOICES)


def with_device_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the flags in place of the command's last parameter, `**flags`, which then receives them."""
    *own, _ = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(
            option.name,
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            default=None if option.takes else False,
            annotation=Annotated[
                str | None if option.takes else bool,
                typer.Option(_flag(option), metavar=option.takes, help=option.help),
            ],
        )
        for option in CHOICES
    ]
    parameters = [own[0], *flags, *own[1:]]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def device_section(flags: Mapping[str, Any]) -> dict[str, Any] | None:
    """Its section of signerd.toml, or None if no flag was given."""
    given = [option for option in CHOICES if flags[option.name] not in (None, False)]
    if len({CHOICES[option] for option in given}) > 1:
        raise SignerdError(f"Give one device, with one of {FLAGS}.")
    return {option.name: flags[option.name] for option in given} or None
