"""`signerd notify`."""

from concurrent.futures import ThreadPoolExecutor

import typer

from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, warn
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.notify.trial import mistyped_kinds, trial_sender

app = typer.Typer()
group = typer.Typer(no_args_is_help=True, help="Check that notifications arrive.")
app.add_typer(group, name="notify", rich_help_panel=RUN)


@group.command("test")
def send_tests(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Send a test to every channel and webhook. Exits with 1 if one does not take it."""
    folder = Home(home)
    listed = destinations.listed(folder.settings())
    if not listed:
        raise SignerdError(
            f'{folder.settings_file} lists no channel. Add one, as in: [notify] channels = ["ntfys://ntfy.sh/TOPIC"]'
        )
    with folder.open_store(lenient=True).read() as tx:
        send = trial_sender(tx, operator(), destinations.console_url(folder.settings(), tx))
    with ThreadPoolExecutor(len(listed)) as pool:
        problems = {to.name: problem for to, problem in zip(listed, pool.map(send, listed), strict=True)}
    if as_json:
        print_json([{"name": name, "sent": not problem, "problem": problem} for name, problem in problems.items()])
    else:
        for name, problem in problems.items():
            say(f"{name}: NOT SENT. {problem}" if problem else f"{name}: sent")
    for warning in filter(None, map(mistyped_kinds, listed)):
        warn(warning)
    if any(problems.values()):
        raise typer.Exit(1)
