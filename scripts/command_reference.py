"""Prints docs/reference/commands.md. scripts/commands runs it."""

import argparse
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import typer

from signerd.cli.main import build
from signerd_client.cli.commands import _parser

OPENING = """\
# Commands

`signerd` is the operator's program, and runs on the signer's host. [`signerd-client`](#signerd-client) runs beside an
agent, and needs only a credential. `scripts/commands` writes this page from their `--help`.

A `signerd` command finds the signer's folder by `--home PATH`, before or after the command's name, then by
`SIGNERD_HOME`, and otherwise uses `~/.signerd`. It exits with 0 when it is done, 1 when it fails or refuses, and 2 when
it is mistyped. It exits with 3 when JSON or CSV [lacks archived records](archives.md#what-changes-afterwards).
`SIGNERD_TRACEBACK=1` shows where an unexpected error arose, and `signerd --version` prints the version.
"""

SHARED_BY = 3  # an option that this many commands have is explained once
REPEATED = 3  # so are this many options that two commands have in common


class Row(NamedTuple):
    written: str
    meaning: str


class Section(NamedTuple):
    name: str
    about: str
    rows: list[Row]


def main() -> None:
    root: Any = typer.main.get_command(build())
    parts = {
        heading: [section for command in commands for section in operator_sections(f"signerd {command.name}", command)]
        for heading, commands in root.by_heading().items()
    }
    shared = shared_rows(section for sections in parts.values() for section in sections)
    page = [OPENING, "These options mean the same in each command that lists them without a description:\n"]
    page.append(bullets(shared))
    earlier: list[Section] = []
    for heading, sections in parts.items():
        page.append(f"## {heading}\n")
        for section in sections:
            page.append(markdown(section, shared, earlier))
            earlier.append(section)

    client, *commands = client_sections(_parser())
    shared = shared_rows(commands)
    page += [f"## {client.name}\n", f"{client.about}\n", bullets(client.rows)]
    page += ["All but `--version` apply to every command. Several commands share these too:\n", bullets(shared)]
    page += [markdown(section, shared, commands[:index]) for index, section in enumerate(commands)]
    print("\n".join(page).rstrip())


def operator_sections(name: str, command: Any) -> Iterator[Section]:
    inner = getattr(command, "commands", {})
    if not inner or command.invoke_without_command:
        parameters = [each for each in command.params if each.name != "home" and not each.hidden]
        yield Section(name, inspect.cleandoc(command.help or ""), [operator_row(each) for each in parameters])
    for word, each in inner.items():
        yield from operator_sections(f"{name} {word}", each)


def operator_row(parameter: Any) -> Row:
    if parameter.param_type_name == "argument":
        written = parameter.metavar + "..." * (parameter.nargs == -1)
    else:
        written = ", ".join([*parameter.opts, *parameter.secondary_opts])
        written += "" if parameter.is_flag else f" {parameter.metavar}"
    shown = parameter.show_default if isinstance(parameter.show_default, str) else parameter.default
    default = parameter.opts[0] if shown is True else shown
    notes = [parameter.help, parameter.required and "Required.", default and f"Default: {default}."]
    return Row(written, " ".join(filter(None, notes)))


def client_sections(parser: argparse.ArgumentParser, inherited: Iterable[Row] = ()) -> Iterator[Section]:
    groups = [each for each in parser._actions if isinstance(each, argparse._SubParsersAction)]
    shown = [each for each in parser._actions if each not in groups and each.dest != "help"]
    rows = [client_row(each) for each in shown if each.help != argparse.SUPPRESS]
    about = " ".join(map(sentence, filter(None, [parser.description, groups and parser.epilog])))
    yield Section(parser.prog, inspect.cleandoc(about), [row for row in rows if row not in inherited])
    for group in groups:
        for inner in group.choices.values():
            yield from client_sections(inner, rows)


def client_row(action: argparse.Action) -> Row:
    metavar = " ".join(action.metavar) if isinstance(action.metavar, tuple) else action.metavar
    value = "" if action.nargs == 0 else str(metavar or "|".join(action.choices or [action.dest.upper()]))
    return Row(f"{', '.join(action.option_strings)} {value}".strip(), sentence((action.help or "") % vars(action)))


def sentence(text: str) -> str:
    return text and text[0].upper() + text[1:].removesuffix(".") + "."


def shared_rows(sections: Iterable[Section]) -> list[Row]:
    """In alphabetical order. An option with several meanings is shared only in its commonest."""
    uses = Counter(row for section in sections for row in section.rows if row.written.startswith("-"))
    shared: dict[str, Row] = {}
    for row, count in uses.most_common():
        if count >= SHARED_BY:
            shared.setdefault(row.written, row)
    return sorted(shared.values())


def markdown(section: Section, shared: list[Row], earlier: list[Section]) -> str:
    own = [row for row in section.rows if row not in shared]
    ending = ""
    for other in earlier:
        same = [row for row in own if row in other.rows and row.written.startswith("-")]
        if len(same) >= REPEATED:
            own = [row for row in own if row not in same]
            ending += f"- As in [`{other.name}`](#{other.name.replace(' ', '-')}): {names(same)}\n"
    if common := [row for row in section.rows if row in shared]:
        ending += f"- {names(common)}\n"
    return "\n".join(filter(None, [f"### {section.name}\n", f"{section.about}\n", bullets(own) + ending]))


def names(rows: Iterable[Row]) -> str:
    return ", ".join(f"`{row.written.split()[0].rstrip(',')}`" for row in rows)


def bullets(rows: Iterable[Row]) -> str:
    return "".join(f"- `{row.written}`: {row.meaning}\n" for row in rows)


if __name__ == "__main__":
    main()
