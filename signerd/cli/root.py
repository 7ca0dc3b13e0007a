"""The group at the top of `signerd`. It loads a command only when that is asked for, and lists them under headings."""

import importlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import typer
from typer.core import TyperGroup

from signerd.cli.as_typed import as_typed
from signerd.cli.commands import MODULES
from signerd.cli.options import HEADINGS


@cache
def _commands_of(module: str) -> Mapping[str, Any]:
    # Help is plain text: as markup, a name such as [agents.NAME] would vanish from it.
    holder = typer.Typer(rich_markup_mode=None)
    holder.add_typer(importlib.import_module(f"signerd.cli.commands.{module}").app)
    return typer.main.get_group(holder).commands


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
