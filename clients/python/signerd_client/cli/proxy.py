"""`signerd-client proxy`: pays for any program that takes a base URL."""

from __future__ import annotations

import argparse
import asyncio
import ipaddress
import os
import re
import signal
import sys
from contextlib import suppress

from signerd_client.cli import curl, output, pay
from signerd_client.errors import InvalidRequest
from signerd_client.options import Options
from signerd_client.proxy.headers import amount
from signerd_client.signer import AsyncSigner
from signerd_client.text import visible

SECRET = "SIGNERD_PROXY_SECRET"


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    add_listening_flags(parser, "127.0.0.1:8402")
    flag("--max-amount", metavar="AMOUNT", help="pay no more than this for one request, whatever its headers say")
    flag("--reason", metavar="TEXT", help="why, for requests that give no reason")
    flag("--label", action="append", default=[], type=pay.label, metavar="KEY=VALUE", help="for statements")


def add_listening_flags(parser: argparse.ArgumentParser, default: str) -> None:
    flag = parser.add_argument
    flag(
        "--listen",
        default=default,
        metavar="HOST:PORT",
        help=f"where to listen; port 0 picks a free one (default: {default})",
    )
    flag("--allow-host", action="append", default=[], metavar="NAME", help="another name by which callers reach it")
    flag("--wait", type=curl.seconds, metavar="SECONDS", help="keep a held request waiting this long for an approval")


async def run(signer: AsyncSigner, flags: argparse.Namespace) -> int:
    from signerd_client.proxy.server import listen, serving

    secret = os.environ.get(SECRET, "").strip()
    if secret and not re.fullmatch(r"[A-Za-z0-9_-]{20,200}", secret):
        raise InvalidRequest(f"{SECRET} takes 20 to 200 letters, digits, - and _. Try `openssl rand -hex 16`.")
    most = None if flags.max_amount is None else amount(flags.max_amount, "--max-amount")
    defaults = Options(max_amount=most, reason=flags.reason, labels=dict(flags.label), wait_for_approval=flags.wait)
    status = await signer.paying_status()
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with listen(flags.listen) as listener:
        hosts = [flags.listen.rpartition(":")[0], *flags.allow_host]
        async with serving(signer, listener, defaults, lambda line, _: tell(line), secret=secret, hosts=hosts) as base:
            print(base, flush=True)
            example = status.pins[0].name if status.pins else "PAYEE"
            payer = f"{status.agent}'s customer {status.customer.name}" if status.customer.name else status.agent
            tell(f"Paying for {payer}. Whoever has that URL can spend: add /{example}/PATH to it, or / for a list.")
            warn_if_exposed(listener.getsockname()[0])
            await stop.wait()
    return output.OK


def warn_if_exposed(host: str) -> None:
    if not ipaddress.ip_address(host).is_loopback:
        tell("Warning: the proxy listens beyond this machine, and its secret travels there without encryption.")


def tell(line: str) -> None:
    """A log that nobody reads any more must not cost an answer that has been paid for."""
    if sys.stderr:
        # Past the buffer: Python exits with 120 if it is left with a line that it cannot write.
        with suppress(OSError):
            os.write(sys.stderr.fileno(), f"{visible(line)}\n".encode(sys.stderr.encoding, "backslashreplace"))
