"""`signerd payee`."""

import difflib
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from policy.assets import network_name
from policy.changes import changes
from policy.model import Policy
from policy.money import format_money
from policy.quoting import did_you_mean, listed, quote
from signerd.cli.changes_view import print_changes
from signerd.cli.options import ALLOW, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import print_json, progress_bars, require_yes, say, warn
from signerd.core.mandates import in_force
from signerd.drafting import editing, payee_check, routes
from signerd.drafting.editing import opened_to_others
from signerd.drafting.payee_add import Additions, Choices
from signerd.drafting.quotes import fetch_all
from signerd.errors import SignerdError
from signerd.files import read_text
from signerd.home.folder import Home
from signerd.text.values import counted

app = typer.Typer()
payee = typer.Typer(no_args_is_help=True, help="Pin sellers from their live prices, and check that they still hold.")
app.add_typer(payee, name="payee", rich_help_panel=ALLOW)

PolicyOption = Annotated[
    Path | None,
    typer.Option("--policy", metavar="FILE", help="The policy.", show_default="policy.toml in the signer's folder"),
]
TimeoutOption = Annotated[
    float, typer.Option(min=0.1, max=600, metavar="SECONDS", help="How long to wait for each answer.")
]


@payee.command()
def add(
    given: Annotated[
        list[str] | None, typer.Argument(metavar="URL", help="The URLs to pin. Each must answer 402.")
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="A file of URLs. Each line is URL, or METHOD URL BODY."),
    ] = None,
    method: Annotated[
        str | None, typer.Option("--method", "-X", help="The HTTP method.", show_default="GET, or POST with a body")
    ] = None,
    body: Annotated[
        str, typer.Option("--body", "--data", "-d", help="The request's body. The policy keeps it for `payee check`.")
    ] = "",
    name: Annotated[
        str | None, typer.Option(help="The name for a new payee.", show_default="made from its host")
    ] = None,
    agents: Annotated[list[str] | None, typer.Option("--agent", help="Let this agent pay it. May be repeated.")] = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Pin the path as it is, without replacing its ids by {id}.")
    ] = False,
    keep_query: Annotated[
        bool, typer.Option("--keep-query", help="Keep the URL's query in the policy, for `payee check`.")
    ] = False,
    new_address: Annotated[
        bool, typer.Option("--new-address", help="Accept a new address for a payee that is already pinned.")
    ] = False,
    raise_price: Annotated[
        bool, typer.Option("--raise-price", help="Accept a price that is above the pinned one.")
    ] = False,
    policy_file: PolicyOption = None,
    timeout: TimeoutOption = 15,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Ask each URL for its price without paying, and pin its origin, address, route and price in the policy file.

    It works without a signer, and does not apply the policy. If one URL fails, it pins the others and exits with 1.
    """
    wanted = [routes.parse_request(url, method, body, f"URL {number}") for number, url in enumerate(given or (), 1)]
    wanted = list(dict.fromkeys(wanted + (routes.read_requests(file, method, body) if file else [])))
    if not wanted:
        raise typer.BadParameter("Give a URL, or a file of them with --file.")
    path = policy_file or _own_policy(home)
    before = read_text(path) if path.exists() else None
    old = in_force.parse(before or "", str(path))
    choices = Choices(name, agents or (), exact, keep_query, new_address, raise_price)
    _check_choices(old, choices, wanted, path)

    with progress_bars() as progress:
        answers = fetch_all([(each.target.origin, each.probe) for each in wanted], timeout, progress)
    additions = Additions(old, choices)
    additions.take_all(dict(zip(wanted, answers, strict=True)))
    for refusal in additions.refusals:
        warn(refusal, "refused")
    new = in_force.parse(additions.text(), f"{path}, as it would be")
    notes = [f"Note: {note}" for note in dict.fromkeys([*additions.notes, *_who_may_pay(old, new, additions)])]
    if found := changes(old, new):
        say(f"{path} would {'be made with' if before is None else 'get'} these lines:\n\n{_edits(old, new)}\n")
        print_changes(found)
        for note in notes:
            say(note)
        if not yes:
            require_yes("Write them?", "Nothing was written. To write without being asked, add --yes.")
        if (read_text(path) if path.exists() else None) != before:
            raise SignerdError(f"{path} was edited meanwhile, so nothing was written. Run this again.")
        editing.save(path, new.text)
        say(f"Written. Put it in force with: signerd policy apply{f' {path}' if policy_file else ''}")
    elif additions.payees:
        say(f"{path} pins {'the other' if additions.refusals else 'those'} routes already, and stays as it is.")
        for note in notes:
            say(note)
    if additions.refusals:
        raise SignerdError(f"{len(additions.refusals)} of {counted(len(wanted), 'URL')} could not be pinned.")


@payee.command()
def check(
    policy_file: PolicyOption = None,
    timeout: TimeoutOption = 15,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Ask every payee for its prices without paying, and report what no longer fits the policy.

    Works without a signer. Exits with 1 on a new address, a price over its cap, an unpayable offer, or no 402.
    """
    path = policy_file or _own_policy(home)
    policy = in_force.parse_file(path)
    with progress_bars() as progress:
        checked = payee_check.check(policy, timeout, progress)
    unchecked = [each.name for each in policy.payees.values() if not each.probes]
    failed = [each for each in checked if each.problems]
    if as_json:
        print_json({"ok": not failed, "probes": [_checked_json(each) for each in checked], "no_probes": unchecked})
    else:
        for each in failed:
            for problem in each.problems:
                say(f"{each.payee.name}  {each.request}  {problem.tag}: {problem.message}")
        payees = counted(len(policy.payees) - len(unchecked), "payee")
        say(f"Of {counted(len(checked), 'probe')} at {payees}, {len(failed) or 'none'} found a problem.")
        if unchecked:
            say(f"Not checked, for lack of probes: {listed(unchecked)}. Add one with: signerd payee add URL")
    if failed:
        raise typer.Exit(1)


def _own_policy(home: Path) -> Path:
    if not (path := Home(home).policy_file).exists():
        raise SignerdError(f"{path} does not exist. Name a policy file with --policy FILE.")
    return path


def _check_choices(policy: Policy, choices: Choices, wanted: list[routes.Wanted], path: Path) -> None:
    for agent in choices.agents:
        if agent not in policy.agents:
            raise SignerdError(f"--agent: {path} has no agent {quote(agent)}.{did_you_mean(agent, policy.agents)}")
    if (name := choices.name) is None:
        return
    origin, *others = {each.target.origin for each in wanted}
    if others:
        raise SignerdError("--name is for one seller, and these URLs have several origins. Add them one by one.")
    if (pinned := policy.pins.get(origin) or policy.payees.get(name)) and (pinned.name, pinned.origin) != (
        name,
        origin,
    ):
        raise SignerdError(f"--name: {pinned.origin} is pinned as {pinned.name}. Leave it out, or choose another.")
    if not pinned and not re.fullmatch(r"\w[\w.-]{0,252}", name):
        raise SignerdError(
            f"--name: {quote(name)} cannot be a name. Use letters, digits, dots, dashes and underscores."
        )


def _edits(old: Policy, new: Policy) -> str:
    before, after = (each.text.replace("\r\n", "\n").split("\n") for each in (old, new))
    lines = difflib.unified_diff(before, after, n=0)
    return "\n".join(f"  {line[0]} {line[1:]}" for line in list(lines)[2:] if line[0] in "+-" and line[1:])


def _who_may_pay(old: Policy, new: Policy, additions: Additions) -> list[str]:
    notes, meant = [], additions.choices.agents
    for name in (each.name for each in additions.payees.values()):
        if name not in old.payees and (opened := opened_to_others(new, name, meant)):
            notes.append(opened)
        if barred := [agent for agent in meant if name not in new.agents[agent].payees]:
            notes.append(f"{listed(barred)} cannot pay {name} until it is among the `payees` of the team.")
        elif not any(name in agent.payees for agent in new.agents.values()):
            notes.append(f"No agent may pay {name} yet. Add it to an agent's `payees`, or give --agent NAME.")
    return notes


def _checked_json(checked: payee_check.Checked) -> dict[str, Any]:
    return {
        "payee": checked.payee.name,
        "origin": checked.payee.origin,
        "request": checked.request,
        "quotes": [
            {"network": network_name(q.chain_id), "asset": q.symbol, "pay_to": q.address, "cost": format_money(q.cost)}
            for q in checked.quotes
        ],
        "problems": [problem._asdict() for problem in checked.problems],
    }
