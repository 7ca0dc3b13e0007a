"""`signerd payee`."""

import difflib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from policy.assets import network_name
from policy.changes import changes
from policy.model import Policy
from policy.money import Money, format_money, parse_money
from policy.quoting import did_you_mean, listed, quote
from signerd.cli.changes_view import print_changes
from signerd.cli.options import ALLOW, DEFAULT_HOME, HomeOption, JsonOption
from signerd.cli.output import agrees, print_json, progress_bars, require_yes, say, warn
from signerd.cli.route_choice import Chosen, Discovery
from signerd.core.gate.metering import NO_HOST, Host
from signerd.core.mandates import in_force
from signerd.drafting import editing, first_purchase, payee_check, routes
from signerd.drafting.editing import opened_to_others
from signerd.drafting.payee_add import Additions, Choices, Remedy, Sale
from signerd.drafting.payee_text import ANY_ADDRESS_WINDOW
from signerd.drafting.unpaid_requests import with_asker
from signerd.errors import SignerdError
from signerd.files import read_text
from signerd.home.folder import Home
from signerd.settings.chain import by_chain_id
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
EffectsOption = Annotated[
    bool,
    typer.Option(
        "--allow-effects",
        help="Also send non-GET requests and call MCP tools. A free one will really run.",
    ),
]


@payee.command()
def add(
    given: Annotated[
        list[str] | None, typer.Argument(metavar="URL", help="The URLs to pin, or the seller to discover.")
    ] = None,
    discover: Annotated[
        bool, typer.Option("--discover", help="Choose among the routes or MCP tools that the seller lists.")
    ] = False,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="With --discover: pin only routes like this. May be repeated."),
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="With --discover: leave out routes like this. May be repeated."),
    ] = None,
    allow_effects: EffectsOption = False,
    listed_max: Annotated[
        bool, typer.Option("--listed-max", help="With --discover: pin a varying price at the most that is listed.")
    ] = False,
    file: Annotated[
        Path | None,
        typer.Option("--file", metavar="FILE", help="A file of URLs. Each line is URL, or METHOD URL BODY."),
    ] = None,
    method: Annotated[
        str | None, typer.Option("--method", "-X", help="The HTTP method.", show_default="GET, or POST with a body")
    ] = None,
    body: Annotated[
        list[str] | None,
        typer.Option(
            "--body",
            "--data",
            "-d",
            help="The body. @FILE or @- reads it, without line breaks. The policy keeps it for `payee check`.",
        ),
    ] = None,
    data_binary: Annotated[
        list[str] | None, typer.Option(metavar="BODY", help="Like --data, but keeps a file's line breaks.")
    ] = None,
    data_raw: Annotated[
        list[str] | None, typer.Option(metavar="BODY", help="Like --data, but @ is plain text.")
    ] = None,
    tool: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Call this tool of the MCP server at URL. The body is its arguments."),
    ] = None,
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
    any_address: Annotated[
        str | None,
        typer.Option(metavar="AMOUNT", help="If the seller's address changes, pay any, up to this much in 24 hours."),
    ] = None,
    sign_in: Annotated[bool, typer.Option("--sign-in", help="Let agents sign in to this seller.")] = False,
    upto: Annotated[
        bool, typer.Option("--upto", help="If the seller only charges by use, allow that. Its prices are ceilings.")
    ] = False,
    policy_file: PolicyOption = None,
    timeout: TimeoutOption = 15,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Write without asking. It implies no other option.")] = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Ask each URL for its price without paying, and pin its origin, address, route and price in the policy file.

    It works without a signer, and does not apply the policy. If one URL fails, it pins the others and exits with 1.
    """
    content = routes.read_body(body or (), data_binary or (), data_raw or ())
    wanted = [routes.parse_request(url, method, content, f"URL {n}", tool) for n, url in enumerate(given or (), 1)]
    wanted = list(dict.fromkeys(wanted + (routes.read_requests(file, method, content) if file else [])))
    if not wanted:
        raise typer.BadParameter("Give a URL, or a file of them with --file.")
    if not discover and (only or skip or allow_effects or listed_max):
        raise typer.BadParameter("--only, --skip, --allow-effects and --listed-max need --discover.")
    if tool and file:
        raise typer.BadParameter("--tool takes the URL of an MCP server, and no --file.")
    path = policy_file or _own_policy(home)
    before = read_text(path) if path.exists() else None
    old = in_force.parse(before or "", str(path))
    budget = None if any_address is None else _budget(any_address)
    choices = Choices(
        name, agents or (), exact, keep_query, new_address, raise_price, budget, sign_in, listed_max, upto
    )
    _check_choices(old, choices, wanted, path)

    if discover:
        chosen = Discovery(only or (), skip or (), exact, allow_effects, yes, timeout).run(old, wanted)
    else:
        with progress_bars() as progress:
            answers = with_asker(lambda asker: asker.ask_twice(wanted), timeout, progress)
        chosen = Chosen([Sale(*each) for each in answers.items()], [], [], [], [])

    def work_out(choices: Choices) -> Additions:
        additions = Additions(old, choices, refusals=[*chosen.refusals], notes=[*chosen.notes])
        additions.take_all(chosen.sales)
        if discover:
            additions.remember(wanted[0].target.origin, chosen.lists, chosen.declined)
        return additions

    additions = work_out(choices) if yes else _with_remedies(work_out, choices)
    for refusal in additions.refusals:
        warn(refusal, "refused")
    new = in_force.parse(additions.text(), f"{path}, as it would be")
    obstacles = _obstacles(new, additions, Home(home), path)
    notes = [
        f"Note: {note}" for note in dict.fromkeys([*additions.notes, *_who_may_pay(old, new, additions), *obstacles])
    ]
    if found := changes(old, new):
        say(f"{path} would {'be made with' if before is None else 'get'} these lines:\n\n{_edits(old, new)}\n")
        print_changes(found)
    elif additions.taken:
        say(f"{path} pins {'the other' if additions.refusals else 'those'} routes already, and stays as it is.")
    for note in notes:
        say(note)
    if found:
        if not yes:
            require_yes("Write them?", "Nothing was written. To write without being asked, add --yes.")
        if (read_text(path) if path.exists() else None) != before:
            raise SignerdError(f"{path} was edited meanwhile, so nothing was written. Run this again.")
        editing.save(path, new.text)
        say(f"Written. Put it in force with: signerd policy apply{f' {path}' if policy_file else ''}")
    if refused := len(additions.refusals):
        asked = counted(refused + len(additions.taken), "route" if discover else "URL")
        is_origin = not discover and not additions.taken and wanted[0].probe.path == "/"
        hint = " To choose among the routes that the seller lists, add --discover." * is_origin
        raise SignerdError(f"{refused} of {asked} could not be pinned.{hint}")
    if not additions.payees:
        raise SignerdError("No route was pinned, and nothing was written.")


@payee.command()
def check(
    policy_file: PolicyOption = None,
    allow_effects: EffectsOption = False,
    timeout: TimeoutOption = 15,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Ask every payee for its prices and its routes without paying, and report what no longer fits the policy.

    Works without a signer. Exits with 1 on a new address, a price over its cap, an unpayable offer, or a lost route.
    """
    policy = in_force.parse_file(policy_file or _own_policy(home))
    with progress_bars() as progress:
        report = with_asker(lambda asker: payee_check.check(policy, asker, allow_effects), timeout, progress)
    is_ok = not any(each.problems for each in report.checked) and not any(each.is_problem for each in report.news)
    if as_json:
        probes, news = map(_checked_json, report.checked), map(_news_json, report.news)
        print_json({"ok": is_ok, "probes": [*probes], "routes": [*news], "no_probes": report.unchecked})
    else:
        _print_report(report, len(policy.payees), allow_effects)
    if not is_ok:
        raise typer.Exit(1)


def _print_report(report: payee_check.Report, payees: int, allow_effects: bool) -> None:
    failed = [each for each in report.checked if each.problems]
    for each in failed:
        for problem in each.problems:
            say(f"{each.payee.name}  {each.request}  {problem.tag}: {problem.message}")
    for news in report.news:
        say(f"{news.payee.name}  {news.route}  {news.tag}: {news.message}")
    where = counted(payees - len(report.unchecked), "payee")
    say(f"Of {counted(len(report.checked), 'probe')} at {where}, {len(failed) or 'none'} found a problem.")
    if problems := sum(news.is_problem for news in report.news):
        say(f"The sellers' lists show {counted(problems, 'problem')}.")
    tags = {news.tag for news in report.news}
    if "new_route" in tags:
        say("To pin or skip new routes: signerd payee add ORIGIN --discover")
    if tags & {"not_asked", "over_cap"} and not allow_effects:
        say("To ask the routes that could have an effect, add --allow-effects. Nothing is paid.")
    if report.unchecked:
        say(f"Not checked, for lack of probes: {listed(report.unchecked)}. Add one with: signerd payee add URL")


def _budget(text: str) -> Money:
    try:
        return parse_money(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--any-address") from None


def _with_remedies(work_out: Callable[[Choices], Additions], choices: Choices) -> Additions:
    """Offers each looser setting that a seller needs, once. One yes can bring out the need for the next."""
    additions = work_out(choices)
    for remedy in Remedy:
        if not (origins := listed(additions.remedies.get(remedy, ()))):
            continue
        if remedy is Remedy.ANY_ADDRESS:
            say(f"{origins} names a new address in every 402, so none can be pinned.")
            if agrees('Set pay_to = "any"? A hijacked agent could send its budget anywhere.'):
                budget = typer.prompt(f"The most to pay there in {ANY_ADDRESS_WINDOW}", value_proc=_budget)
                choices = replace(choices, any_address=budget)
        elif remedy is Remedy.UPTO:
            say(f"{origins} charges by use: signerd signs a ceiling, and the seller takes any amount up to that.")
            choices = replace(choices, upto=agrees('Allow the scheme "upto" there? Limits judge the ceiling.'))
        elif remedy is Remedy.SIGN_IN:
            say(f"{origins} has a route that only asks agents to sign in, as the result of a paid job may.")
            choices = replace(choices, sign_in=agrees("Set sign_in = true? Signing in pays nothing."))
        else:
            question = "Some prices vary. Pin the most that the seller lists for them, and not the price just quoted?"
            choices = replace(choices, listed_max=agrees(question))
        additions = additions if choices == additions.choices else work_out(choices)
    return additions


def _obstacles(policy: Policy, additions: Additions, home: Home, path: Path) -> Sequence[str]:
    sales, meant, notes = additions.taken, additions.choices.agents, []
    if sales and path.resolve() == home.policy_file.resolve():
        try:
            with home.open_store(lenient=True).read() as tx:
                return first_purchase.obstacles(policy, sales, meant, tx, _host(home) if policy.metered else NO_HOST)
        except SignerdError as error:
            notes.append(f"Freezes, spending and wallets were not looked at. {error}")
    return [*notes, *first_purchase.obstacles(policy, sales, meant, None)]


def _host(home: Home) -> Host:
    """As a daemon with these settings would be."""
    attended = {name for name, spec in home.device_specs().items() if spec.PROMPT is not None}
    return Host(attended.__contains__, by_chain_id(home.settings().chains).keys())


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


def _news_json(news: payee_check.News) -> dict[str, Any]:
    return {
        "payee": news.payee.name,
        "origin": news.payee.origin,
        "route": news.route,
        "tag": news.tag,
        "problem": news.is_problem,
        "cost": None if news.cost is None else format_money(news.cost),
        "message": news.message,
    }
