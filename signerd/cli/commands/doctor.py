"""`signerd doctor` and `signerd notify test`, which check a signer's setup."""

from concurrent.futures import ThreadPoolExecutor

import typer

from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption, JsonOption, operator
from signerd.cli.output import print_json, say, warn
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd.notify import destinations
from signerd.notify.checks import mistyped_kinds, trial_sender
from signerd.text.values import counted

app = typer.Typer()


@app.command(rich_help_panel=RUN)
def doctor(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Check devices, keys, files, certificates, clock, store and policy. Exits with 1 if there is a problem."""
    from signerd.doctor.checkup import examine

    results = []
    for result in examine(Home(home)):
        results.append(result)
        if not as_json:
            level = result.level.upper() if result.level == "problem" else result.level
            say(f"{level:<8} {result.check}: {result.message}")
    levels = [result.level for result in results]
    if as_json:
        print_json({"ok": "problem" not in levels, "checks": [result._asdict() for result in results]})
    else:
        say(f"\n{counted(levels.count('problem'), 'problem')}, {counted(levels.count('warning'), 'warning')}.")
    if "problem" in levels:
        raise typer.Exit(1)


group = typer.Typer(no_args_is_help=True, help="Check that notifications arrive.")
app.add_typer(group, name="notify", rich_help_panel=RUN)


@group.command("test")
def send_tests(as_json: JsonOption = False, home: HomeOption = DEFAULT_HOME) -> None:
    """Send a test to every channel and webhook. Exits with 1 if one fails."""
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
