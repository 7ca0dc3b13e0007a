"""Prints docs/reference/commands.md. scripts/commands runs it."""

import argparse
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from signerd.cli.main import build
from signerd_client.cli.commands import _parser

OPENING = """\
# Commands

`signerd` is the operator's program, and runs on the signer's host. [`signerd-client`](#signerd-client) runs beside an
agent, and needs only a credential. Add `--help` to any command to see what is written here. `scripts/commands` writes
this page from that help.

A `signerd` command finds the signer's folder by `--home PATH`, before or after the command's name, then by
`SIGNERD_HOME`, and otherwise uses `~/.signerd`. It exits with 0 when it is done, 1 when it fails or refuses, and 2 when
it is mistyped. An error that signerd does not expect is one line too, and `SIGNERD_TRACEBACK=1` shows where it arose.
`signerd --version` prints the version.
"""


def main() -> None:
    root: Any = typer.main.get_command(build())
    print(OPENING)
    for heading, commands in root.by_heading().items():
        print(f"## {heading}\n")
        for command in commands:
            print(*operator_sections(f"signerd {command.name}", command), sep="\n")
    print("\n".join(client_sections(_parser(), "##")).rstrip())


def operator_sections(name: str, command: Any) -> Iterator[str]:
    inner = getattr(command, "commands", {})
    if not inner or command.invoke_without_command:
        parameters = [each for each in command.params if each.name != "home" and not each.hidden]
        yield section("###", name, command.help or "", map(operator_row, parameters))
    for word, each in inner.items():
        yield from operator_sections(f"{name} {word}", each)


def operator_row(parameter: Any) -> tuple[str, str]:
    if parameter.param_type_name == "argument":
        written = parameter.metavar + "..." * (parameter.nargs == -1)
    else:
        written = ", ".join([*parameter.opts, *parameter.secondary_opts])
        written += "" if parameter.is_flag else f" {parameter.metavar}"
    shown = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    default = parameter.opts[0] if shown is True else shown
    notes = [parameter.help, parameter.required and "Required.", default and f"Default: {default}."]
    return written, " ".join(filter(None, notes))


def client_sections(parser: argparse.ArgumentParser, level: str, shared: Iterable[str] = ()) -> Iterator[str]:
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    own = [each for each in parser._actions if each not in groups and each.dest not in ("help", *shared)]
    about = " ".join(map(sentence, filter(None, [parser.description, groups and parser.epilog])))
    yield section(level, parser.prog, about, [client_row(each) for each in own if each.help != argparse.SUPPRESS])
    for group in groups:
        for inner in group.choices.values():
            yield from client_sections(inner, "###", [each.dest for each in own])


def client_row(action: argparse.Action) -> tuple[str, str]:
    metavar = " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar
    value = "" if action.nargs == 0 else str(metavar or "|".join(action.choices or [action.dest.upper()]))
    return f"{', '.join(action.option_strings)} {value}".strip(), sentence((action.help or "") % vars(action))


def sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].removesuffix(".") + "."


def section(level: str, name: str, about: str, rows: Iterable[tuple[str, str]]) -> str:
    lines = [
        f"| `{written}` | {meaning} |"
        for written, meaning in ([cell.replace("|", r"\|") for cell in row] for row in rows)
    ]
    table = ["| Argument or option | Meaning |", "|---|---|", *lines, ""] if lines else []
    return "\n".join([f"{level} {name}", "", inspect.cleandoc(about), "", *table])


if __name__ == "__main__":
    main()
