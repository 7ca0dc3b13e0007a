"""`signerd doctor`."""

import typer

from signerd.cli.options import DEFAULT_HOME, RUN, HomeOption, JsonOption
from signerd.cli.output import print_json, say
from signerd.home.folder import Home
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
