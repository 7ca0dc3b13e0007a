"""`signerd demo`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from signerd.cli.options import SET_UP
from signerd.cli.output import say

app = typer.Typer()


@app.command(rich_help_panel=SET_UP)
def demo(
    console: Annotated[bool, typer.Option("--console", help="Then open the console on it, until Ctrl-C.")] = False,
) -> None:
    """Watch a throwaway signer pay, refuse and freeze. It uses no real money, and leaves nothing behind."""
    say("Starting a real signerd and a small seller, on this machine only.")
    from signerd.demo.stage import staged
    from signerd.demo.story import Story, own_signer

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with staged() as stage:
        story = Story(stage, say)
        story.tell()
        if console:
            with suppress(KeyboardInterrupt):
                story.open_console()
            say()
    say(own_signer())
