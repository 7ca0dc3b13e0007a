"""`signerd policy`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from policy.cautions import cautions
from policy.changes import Change, changes
from policy.model import Policy
from signerd.cli.options import DEFAULT_HOME, SET_UP, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, warn
from signerd.errors import SignerdError
from signerd.files import read_text, write_private
from signerd.gate import policies
from signerd.home import Home
from signerd.text import counted, iso

app = typer.Typer()
policy = typer.Typer(no_args_is_help=True, help="Check, apply and show the policy.")
app.add_typer(policy, name="policy", rich_help_panel=SET_UP)

FileArgument = Annotated[Path | None, typer.Argument(show_default="policy.toml in the signer's folder")]


@policy.command()
def check(file: FileArgument = None, as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Look for mistakes in a policy file. Changes nothing, and works without a signer."""
    folder = Home(home)
    file = file or folder.policy_file
    draft = policies.parse(read_text(file), str(file))
    if folder.settings_file.exists():
        with folder.open_store().read() as books:
            policies.check_fits(books, draft, str(file))
    if as_json:
        print_json(
            {"hash": draft.hash, "agents": [*draft.agents], "payees": [*draft.payees], "cautions": cautions(draft)}
        )
        return
    say(f"{file} is valid: {counted(len(draft.agents), 'agent')}, {counted(len(draft.payees), 'payee')}.")
    _print_cautions(draft)


@policy.command()
def apply(
    file: FileArgument = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show what becomes looser and tighter, then put the policy in force for the next decision."""
    folder = Home(home)
    file = file or folder.policy_file
    store = folder.open_store()
    draft = policies.parse(read_text(file), str(file))
    with store.read() as books:
        policies.check_fits(books, draft, str(file))
        current, drifted = books.stored_policy(), folder.drift(books)
    if current.text == draft.text:
        say("That policy is in force already.")
        return
    _print_changes(changes(_parsed_or_none(current.text), draft))
    _print_cautions(draft)
    if not yes:
        _confirm()
    with store.write(uses_policy=False) as books:
        if books.state.policy_id != current.id:
            raise SignerdError("Someone else applied a policy meanwhile, so nothing was changed. Run this again.")
        policies.apply(books, operator(), draft, str(file))
    say(f"Policy {draft.hash[:12]} is in force.")
    # policy.toml follows the policy in force, unless it holds edits that were never applied.
    if not drifted or not folder.policy_file.exists():
        write_private(folder.policy_file, draft.text)


@policy.command()
def show(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Print the policy in force."""
    folder = Home(home)
    with folder.open_store().read() as books:
        stored, drift = books.stored_policy(), folder.drift(books)
    if as_json:
        print_json({"hash": stored.hash, "applied": iso(stored.at), "by": stored.actor, "text": stored.text})
    else:
        sys.stdout.write(stored.text)
    if drift:
        warn(drift)


def _parsed_or_none(text: str) -> Policy | None:
    """A policy in force that cannot be read must not stand in the way of its replacement."""
    try:
        return policies.parse(text, "the policy in force")
    except SignerdError:
        return None


def _print_changes(found: list[Change]) -> None:
    if not found:
        say("No rule changes.")
    for direction, heading in (("looser", "Looser"), ("tighter", "Tighter"), ("neutral", "Also")):
        if lines := [f"  {change.text}" for change in found if change.direction == direction]:
            say("\n".join([f"{heading}:", *lines]))


def _print_cautions(draft: Policy) -> None:
    for caution in cautions(draft):
        say(f"Caution: {caution}")


def _confirm() -> None:
    try:
        agreed = typer.confirm("Put this policy in force?")
    except typer.Abort:
        agreed = False
    if not agreed:
        raise SignerdError("Not applied: the policy in force stays. To apply without being asked, add --yes.")
