"""The table of commands, and their help."""

import importlib
import pkgutil

import pytest
import typer
from typer.testing import CliRunner

from signerd.cli import commands
from signerd.cli.main import build
from signerd.cli.options import HEADINGS


def test_no_command_is_missing_from_the_table():
    found = {}
    for module in pkgutil.iter_modules(commands.__path__):
        holder = typer.Typer()
        holder.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
        found |= dict.fromkeys(typer.main.get_group(holder).commands, module.name)
    assert found == commands.MODULES


def test_help_has_every_command_under_a_heading_and_gives_no_flag_a_value():
    shown = CliRunner().invoke(build(), ["--help"]).output
    assert all(f"\n{heading}:\n" in shown for heading in HEADINGS)
    assert all(f"\n  {name} " in shown for name in commands.MODULES)
    shown = CliRunner().invoke(build(), ["agent", "add", "--help"]).output
    assert "--json" in shown and "bool" not in shown.lower() and "[agents.NAME]" in shown


@pytest.mark.parametrize("words", ["payee add", "freeze", "operator add", "policy suggest", "backup"])
def test_help_names_values_and_shows_no_python_type(words):
    shown = CliRunner().invoke(build(), [*words.split(), "--help"]).output
    assert "--home PATH" in shown and "<" not in shown.replace("<=", "") and "...]..." not in shown
