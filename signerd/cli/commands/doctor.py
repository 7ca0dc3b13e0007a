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

    findings = []
    for finding in examine(Home(home)):
        findings.append(finding)
        if not as_json:
            level = finding.level.upper() if finding.level == "problem" else finding.level
            say(f"{level:<8} {finding.check}: {finding.message}")
    levels = [finding.level for finding in findings]
    if as_json:
        print_json({"ok": "problem" not in levels, "checks": [finding._asdict() for finding in findings]})
    else:
        say(f"\n{counted(levels.count('problem'), 'problem')}, {counted(levels.count('warning'), 'warning')}.")
    if "problem" in levels:
        raise typer.Exit(1)
