"""The group at the top of `signerd`. It loads a command only when that is asked for, and lists them under headings."""

import importlib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from signerd.cli.commands import MODULES
from signerd.cli.options import HEADINGS


@cache
def _commands_of(module: str) -> Mapping[str, Any]:
    # Help is plain text: as markup, a name such as [agents.NAME] would vanish from it.
    holder = typer.Typer(rich_markup_mode=None)
    holder.add_typer(importlib.import_module(f"signerd.cli.commands.{module}").app)
    group = typer.main.get_group(holder)
    _name_values(group)
    return group.commands


def _name_values(command: Any) -> None:
    """Help shows `--agent AGENT`. Typer would show a Python type, such as `<list[str]>`."""
    for each in command.params:
        if each.param_type_name == "argument":
            each.metavar, each.display_type_rich = each.metavar or each.name.upper(), lambda ctx: None
        elif not each.is_flag:
            each.metavar = each.metavar or each.opts[0].lstrip("-").upper()
    for inner in getattr(command, "commands", {}).values():
        _name_values(inner)


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        return _commands_of(MODULES[name])[name]

    def __iter__(self) -> Iterator[str]:
        return iter(MODULES)

    def __len__(self) -> int:
        return len(MODULES)


class Root(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**{**settings, "commands": _Commands()})

    def get_params(self, ctx: Any) -> list[Any]:
        return as_typed(super().get_params(ctx))

    def by_heading(self) -> dict[str, list[Any]]:
        listed: dict[str, list[Any]] = {heading: [] for heading in HEADINGS}
        for command in _Commands().values():
            listed[command.rich_help_panel].append(command)
        return listed

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, MODULES))
        for heading, commands in self.by_heading().items():
            with formatter.section(heading):
                formatter.write_dl([(each.name.ljust(width), each.get_short_help_str(200)) for each in commands])


class _AsTyped:
    """Converts nothing. Typer would load pydantic to convert, which takes a fifth of `freeze`'s time."""

    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        return Path(value) if value is not None and param.name == "home" else value


def as_typed(parameters: list[Any]) -> list[Any]:
    """Each must be text, a list of texts, a flag or `--home`. A Typer without this hook converts them as usual."""
    for parameter in parameters:
        parameter.get_runtime_param = _AsTyped
    return parameters


class AsTypedCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return as_typed(super().get_params(ctx))
