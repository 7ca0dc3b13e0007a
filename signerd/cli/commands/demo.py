"""`signerd demo` and `signerd demo seller`."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from signerd.cli.options import SET_UP
from signerd.cli.output import say
from signerd.errors import SignerdError

app = typer.Typer()
demo = typer.Typer(invoke_without_command=True)
app.add_typer(demo, name="demo", rich_help_panel=SET_UP)


@demo.callback()
def tell(
    context: typer.Context,
    console: Annotated[bool, typer.Option("--console", help="Afterwards, serve its console until Ctrl-C.")] = False,
) -> None:
    """Watch a throwaway signer pay, refuse and freeze. It uses no real money, and leaves nothing behind."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    if context.invoked_subcommand:
        return
    say("Starting a real signerd and a small seller, on this machine only.")
    from signerd.demo.stage import staged
    from signerd.demo.story import Story, own_signer

    with staged() as stage:
        story = Story(stage, say)
        story.tell()
        if console:
            with suppress(KeyboardInterrupt):
                story.open_console()
            say()
    say(own_signer())


@demo.command()
def seller(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to listen.")] = "127.0.0.1:4021",
) -> None:
    """Run a seller to practise on, until Ctrl-C. It checks each signature and settles none, so no money moves."""
    from signerd.demo.seller import PAYEE, PRICES, Seller, dollars
    from signerd.settings.sections import split_endpoint

    try:
        shop = Seller(PAYEE, *split_endpoint(listen.strip()), say=say)
    except (ValueError, OSError) as error:
        why = getattr(error, "strerror", None) or error
        raise SignerdError(f"The seller cannot listen there: {why}. Choose another address with --listen.") from None
    with suppress(KeyboardInterrupt):
        say(f"The demo seller is listening on {shop.origin}, for test USDC on base-sepolia to {PAYEE}.")
        for path, price in PRICES.items():
            say(f"  {dollars(price)}  GET {shop.origin}{path}")
        say("It settles nothing, so no wallet needs funds. Ctrl-C stops it.")
        signal.pause()
