"""`signerd policy`."""

import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from policy.cautions import cautions
from policy.changes import changes
from policy.model import Policy
from policy.quoting import listed
from signerd.admin import freed_budgets
from signerd.cli.changes_view import changes_json, print_cautions, print_changes, print_markdown
from signerd.cli.options import ALLOW, DEFAULT_HOME, HomeOption, JsonOption, operator
from signerd.cli.output import end_lacking, print_json, progress_bars, require_yes, say, warn
from signerd.core import policies
from signerd.core.mandates import in_force
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, StoreError
from signerd.files import read_text
from signerd.home.folder import Home
from signerd.queries import archived
from signerd.text.values import counted, iso

app = typer.Typer()
policy = typer.Typer(no_args_is_help=True, help="Check, try out, apply and show the policy.")
app.add_typer(policy, name="policy", rich_help_panel=ALLOW)

FileArgument = Annotated[
    Path | None, typer.Argument(metavar="FILE", help="The policy.", show_default="policy.toml in the signer's folder")
]


class Unlisted(StrEnum):
    DENY = "deny"
    ASK = "ask"


@policy.command()
def check(file: FileArgument = None, as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Look for mistakes in a policy file. Changes nothing, and works without a signer."""
    folder = Home(home)
    file = file or folder.policy_file
    draft = in_force.parse_file(file)
    notes = [*cautions(draft)]
    if folder.settings_file.exists():
        with folder.open_store().read() as tx:
            policies.check_fits(tx, draft, str(file))
            notes += _unmet_mandate(tx, draft, file)
    if as_json:
        print_json({"hash": draft.hash, "agents": [*draft.agents], "payees": [*draft.payees], "cautions": notes})
        return
    say(f"{file} is valid: {counted(len(draft.agents), 'agent')}, {counted(len(draft.payees), 'payee')}.")
    print_cautions(notes)


@policy.command()
def apply(
    file: FileArgument = None,
    signature_file: Annotated[
        Path | None,
        typer.Option(
            "--signature",
            metavar="FILE",
            help="An owner's signature, if signerd.toml lists owners.",
            show_default="FILE.sig",
        ),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show what becomes looser and tighter, then put the policy in force for the next decision."""
    folder = Home(home)
    file = file or folder.policy_file
    store = folder.open_store()
    store.require_not_bypassed()
    draft = in_force.parse_file(file)
    with store.read() as tx:
        policies.check_fits(tx, draft, str(file))
        signature = _signature(tx, file, signature_file)
        if policies.is_in_force(tx, draft, signature):
            say("That policy is in force already.")
            return
        owner = policies.check_mandate(tx, draft, str(file), signature)
        current, before, drifted = tx.stored_policy(), in_force.readable(tx), folder.drift(tx)
        freed = list(freed_budgets.gained(tx, before, draft))
        notes = [*cautions(draft), *_newly_frozen(tx, draft)]
    print_changes(changes(before, draft, freed))
    print_cautions(notes)
    if owner:
        say(f"Signed by the owner {owner}, with serial {draft.serial}.")
    if not yes:
        refusal = "Not applied: the policy in force stays. To apply without being asked, add --yes."
        require_yes("Put this policy in force?", refusal)
    policies.apply_reviewed(store, operator(), draft, str(file), signature, current.id)
    say(f"Policy {draft.hash[:12]} is in force.")
    # policy.toml follows the policy in force, unless it holds edits that were never applied.
    if file != folder.policy_file and (not drifted or not folder.policy_file.exists()):
        from signerd.drafting.editing import save

        try:
            save(folder.policy_file, draft.text)
        except SignerdError as error:  # a copy for people to edit must not hold up a tighter policy
            warn(f"{error} It still has the old policy, and `signerd policy show` prints the new one.")


@policy.command()
def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The policy as it was.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The policy as it would be.")],
    as_json: JsonOption = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown, for a pull request.")] = False,
) -> None:
    """Show what NEW makes looser and tighter than OLD. Works without a signer, and exits with 0 whatever changes."""
    if as_json and markdown:
        raise typer.BadParameter("Choose one of --json and --markdown.")
    before, after = (in_force.parse_file(file) for file in (old, new))
    found, known = changes(before, after), set(cautions(before))
    notes = [caution for caution in cautions(after) if caution not in known]
    if as_json:
        print_json(changes_json(before, after, found, notes))
    elif markdown:
        print_markdown(found, notes)
    else:
        print_changes(found)
        print_cautions(notes)


@policy.command()
def show(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Print the policy in force."""
    folder = Home(home)
    with folder.open_store(lenient=True).read() as tx:
        stored, drift = tx.stored_policy(), folder.drift(tx)
    if as_json:
        facts = {"hash": stored.hash, "applied": iso(stored.at), "by": stored.actor, "serial": stored.serial}
        print_json({**facts, "signature": stored.signature, "text": stored.text})
    else:
        sys.stdout.write(stored.text)
    if drift:
        warn(drift)


@policy.command()
def replay(
    file: FileArgument = None,
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="How far back, as in 7d, or a date or time as in 2027-01-31.")
    ] = "7d",
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="How many changed requests to list.")] = 20,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Run recorded requests through a draft, and show which verdicts and totals would change. Writes nothing."""
    from signerd.cli import replay_view
    from signerd.drafting.replay import run
    from signerd.drafting.replay.events import parse_since

    folder = Home(home)
    file = file or folder.policy_file
    store = folder.open_store()
    draft = in_force.parse_file(file)
    with progress_bars() as progress, store.read() as tx:
        policies.check_fits(tx, draft, str(file))
        asked = parse_since(since, tx.now, draft.timezone)
        start, gap = archived.first_whole(tx, asked), archived.gap_since(tx, asked)
        report = run.replay(tx, draft, start, limit, progress)
    if as_json:
        print_json(replay_view.report_json(report, draft, start))
        if gap:
            end_lacking(gap, as_json)
    else:
        replay_view.print_report(report, draft, start)


@policy.command()
def suggest(
    since: Annotated[
        str, typer.Option(metavar="WHEN", help="How far back, as in 30d, or a date or time as in 2027-01-31.")
    ] = "30d",
    price_headroom: Annotated[
        int,
        typer.Option(
            min=0, max=10_000, metavar="PERCENT", help="How far above the largest payment to set prices and caps."
        ),
    ] = 25,
    budget_headroom: Annotated[
        int, typer.Option(min=0, max=10_000, metavar="PERCENT", help="How far above the busiest window to set budgets.")
    ] = 100,
    unlisted: Annotated[
        Unlisted, typer.Option(metavar="deny|ask", help="What to do about routes that were never paid for.")
    ] = Unlisted.DENY,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Print the policy in force, tightened to the payees, routes, prices and budgets that were used. Writes nothing.

    Read the result, since it also allows what a hijacked agent bought. Notes go to standard error.
    """
    from signerd.drafting import suggest as drafting
    from signerd.drafting.replay.events import parse_since

    folder = Home(home)
    with progress_bars() as progress, folder.open_store(lenient=True).read() as tx:
        start = parse_since(since, tx.now, tx.unchecked_policy.timezone)
        if gap := archived.gap_since(tx, start):
            warn(str(gap), "note")
        start = archived.first_whole(tx, start)
        terms = drafting.Terms(start, price_headroom, budget_headroom, "ask" if unlisted is Unlisted.ASK else "deny")
        draft, notes = drafting.suggest(tx, tx.unchecked_policy, terms, progress)
        drift = folder.drift(tx)
    sys.stdout.write(draft.text)
    for note in notes:
        warn(note, "note")
    if drift:
        warn(drift)


@policy.command()
def schema() -> None:
    """Print the policy file's JSON Schema, for editors."""
    from policy.schema import json_schema

    print_json(json_schema())


def _newly_frozen(tx: Transaction, draft: Policy) -> Iterator[str]:
    for freeze in tx.registry.freezes:
        team = draft.teams.get(freeze.subject) if freeze.kind == "team" else None
        if team and (joining := team.agents - freeze.agents):
            yield f"Team {team.name} is frozen, so this freezes {listed(joining)} too, until that freeze is lifted."


def _signature(tx: Transaction, file: Path, given: Path | None) -> str | None:
    beside = Path(f"{file}.sig")
    if given is None and not (in_force.listed_owners(tx) and beside.exists()):
        return None
    return read_text(given or beside)


def _unmet_mandate(tx: Transaction, draft: Policy, file: Path) -> list[str]:
    """A draft is checked before it is signed, so a missing signature is no mistake yet."""
    try:
        if not policies.is_in_force(tx, draft, signature := _signature(tx, file, None)):
            policies.check_mandate(tx, draft, str(file), signature)
    except StoreError:
        raise
    except SignerdError as error:
        return [str(error)]
    return []
