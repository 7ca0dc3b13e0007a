"""`signerd task`."""

from typing import Annotated

import typer

from policy.money import format_money
from policy.quoting import did_you_mean, quote
from signerd.admin.writing import act
from signerd.cli.options import DEFAULT_HOME, STOP, AgentOption, CustomerOption, HomeOption, JsonOption, operator
from signerd.cli.output import end_lacking, print_json, print_json_list, say, warn
from signerd.cli.task_view import (
    denial_json,
    how_it_ended,
    print_denials,
    print_facts,
    print_grants,
    print_jobs,
    task_json,
)
from signerd.cli.views import approval_json, payment_json, print_spendable
from signerd.core import tasks
from signerd.core.accounts import account
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound, SignerdError
from signerd.home.folder import Home
from signerd.queries import archived, customers, denials, journal
from signerd.queries.approvals import grants_in, waiting_in
from signerd.queries.jobs import SORTS, State, find_jobs, jobs_of
from signerd.queries.payments import Query
from signerd.queries.search_words import Words
from signerd.queries.tasks import open_ids, spendable_in
from signerd.text.values import counted, month_period, parse_month

app = typer.Typer()
task = typer.Typer(no_args_is_help=True, help="Find, show and close the jobs and tasks that agents have opened.")
app.add_typer(task, name="task", rich_help_panel=STOP)

_JOBS, _SUBTASKS = 50, 10  # what a table shows of a history that has no end

IdArgument = Annotated[
    str, typer.Argument(metavar="ID", help="From `task list`, or the name that the agent gave the task.")
]
WhoseOption = Annotated[str | None, typer.Option(help="Whose it is, if several agents have used that name.")]


@task.command("list")
def list_tasks(
    search: Annotated[
        str | None,
        typer.Option(
            metavar="WORDS", help="Look in names, labels, purposes, customers, paths and transactions. Implies --all."
        ),
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Also the jobs that have ended.")] = False,
    only_open: Annotated[bool, typer.Option("--open", help="Only the open jobs, even in a search or a month.")] = False,
    ended: Annotated[bool, typer.Option("--ended", help="Only the jobs that have ended.")] = False,
    agent: AgentOption = None,
    customer: CustomerOption = None,
    team: Annotated[str | None, typer.Option(help="Only those of the agents who are in this team now.")] = None,
    month: Annotated[
        str | None, typer.Option(metavar="YYYY-MM", help="Only those that ran in that month. Implies --all.")
    ] = None,
    sort: Annotated[
        str | None,
        typer.Option(metavar="KEY", help=f"One of {', '.join(SORTS)}.", show_default="now, for what is spending"),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=10**9,
            metavar="N",
            help="How many jobs to list, or 0 for all.",
            show_default=f"all, or {_JOBS} in a table of ended ones with no search",
        ),
    ] = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """List the open jobs, each with its subtasks and its whole cost. Agents wrote their text."""
    if every + only_open + ended > 1:
        raise SignerdError("Give only one of --all, --open and --ended.")
    looks_back = (every or search is not None or month is not None) and not only_open
    state: State | None = "ended" if ended else None if looks_back else "open"
    is_short = state != "open" and search is None and not as_json
    with Home(home).open_store(lenient=True).read() as tx:
        query = _query(tx, search, agent, customer, team, month)
        if as_json and state == "open" and (search, team, month, sort, limit) == (None,) * 5:
            newest = open_ids(tx, query.agents[0] if query.agents else None, customer=query.customer)
            print_json_list(task_json(tx, each.lines[0]) for each in jobs_of(tx, newest, 0))
            return
        size = (_JOBS if is_short else None) if limit is None else limit or None
        found = find_jobs(tx, query, state, (sort or "now").strip().lower(), size=size)
        listed = jobs_of(tx, found.ids, _SUBTASKS if is_short else None, found.matches, only_open=state == "open")
        gap = None if state == "open" else archived.gap_in(tx, query)
        if as_json:
            marked = {"archived_before": archived.stamp(gap)}
            print_json_list(task_json(tx, line) | marked for job in listed for line in job.lines)
        elif found.ids:
            print_jobs(tx, listed)
        elif state == "open" and (search, agent, customer, team, month) == (None,) * 5:
            say("No task is open. To list those that have ended: signerd task list --ended")
        else:
            say("No open job matches. For the ended ones too, give --all." if state == "open" else "No job matches.")
    if len(found.ids) < found.open + found.ended:
        warn(f"These are {len(found.ids):,} of {found.open + found.ended:,} jobs. For all, give --limit 0.", "note")
    if gap:
        end_lacking(gap, as_json)


@task.command()
def show(
    task_id: IdArgument,
    agent: WhoseOption = None,
    customer: CustomerOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """Show a job or a task, open or ended: its whole cost, its subtasks and their denials."""
    with Home(home).open_store(lenient=True).read() as tx:
        found = tasks.lookup(tx, task_id, *_whose(tx, agent, customer))
        (job,), denied, ending = jobs_of(tx, [found.id], None), denials.of_task(tx, found), journal.ending_of(tx, found)
        own = task_json(tx, job.lines[0]) | {"ended_by": ending and ending["actor"]}
        if (gap := archived.gap_in(tx, Query(task=found))) and not as_json:
            warn(str(gap), "note")
        own["archived_before"] = archived.stamp(gap)
        granted = grants_in(tx, found)
        own["waiting"] = [each.id for each in waiting_in(tx, found)]
        own["grants"] = [approval_json(each) for each in granted]
        if as_json:
            subtasks = [task_json(tx, line) for line in job.lines[1:]]
            listed = [denial_json(entry) for entry in denied.newest]
            is_whole = not (denied.is_cut or denied.some_uncertain or gap)
            print_json({"task": own, "subtasks": subtasks, "denials": listed, "denials_complete": is_whole})
            if gap:
                end_lacking(gap, as_json)
            return
        print_facts(own, how_it_ended(tx, ending) if ending else "")
        print_grants(tx, granted)
        if job.lines[1:]:
            say()
            print_jobs(tx, [job])
    print_denials(denied)
    say(f"\nTo list its payments: signerd payments --task {found.id}")


@task.command()
def close(
    task_id: IdArgument,
    agent: WhoseOption = None,
    customer: CustomerOption = None,
    as_json: JsonOption = False,
    home: HomeOption = DEFAULT_HOME,
) -> None:
    """End a task and those below it at once, and list what they can still spend."""
    store = Home(home).open_store(lenient=True)
    with store.read() as tx:
        whose = _whose(tx, agent, customer)
    found = act(store, operator(), tasks.close, task_id, *whose)
    with store.read() as tx:
        (job,) = jobs_of(tx, [found.id], 0)
        closed, spendable = task_json(tx, job.lines[0]), spendable_in(tx, found)
    if as_json:
        print_json({"task": closed, "spendable": [payment_json(payment) for payment in spendable]})
        return
    spent = f"{closed['spent']} of {format_money(found.terms.budget)}"
    say(
        f"Task {found.id} of {found.agent} {'is closed' if found.is_open(tx.now) else 'had ended already'}. "
        f"It spent {spent}, in {counted(closed['payments'], 'payment')}."
    )
    print_spendable(spendable)
    if spendable:
        say(f"That also cancels what {found.agent} has signed outside this task.")


def _query(
    tx: Transaction, search: str | None, agent: str | None, customer: str | None, team: str | None, month: str | None
) -> Query:
    whom = None if customer is None else customers.lookup(tx, customer, agent)
    agent = whom.agent if whom else agent
    if team is not None and team not in (teams := tx.unchecked_policy.teams):
        raise NotFound(f"The policy has no team {quote(team)}.{did_you_mean(team, teams)}")
    since, until = (None, None) if month is None else month_period(parse_month(month), tx.unchecked_policy.timezone)
    return Query(
        agents=None if agent is None else (account(tx, agent).name,),
        team=team,
        customer=whom.name if whom else None,
        words=None if search is None else Words.of(search),
        since=since,
        until=until,
    )


def _whose(tx: Transaction, agent: str | None, customer: str | None) -> tuple[str, str]:
    """As `tasks.lookup` takes them."""
    query = _query(tx, None, agent, customer, None, None)
    return query.agents[0] if query.agents else "", query.customer or ""
