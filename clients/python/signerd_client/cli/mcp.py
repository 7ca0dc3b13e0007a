"""`signerd-client mcp`: serves a model's host on standard input and output."""

from __future__ import annotations

import argparse
import re

from signerd_client.cli import curl, output, pay
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.options import Options
from signerd_client.proxy.headers import amount
from signerd_client.signer import AsyncSigner


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--upstream", metavar="URL", help="offer the tools of this pinned, paid MCP server")
    flag(
        "--max-amount",
        metavar="AMOUNT",
        help="pay no more than this at a time. With --upstream, a tool then pays as it is called, with no quote",
    )
    flag("--reason", metavar="TEXT", help="why, for payments that give no reason")
    flag("--label", action="append", default=[], type=pay.label, metavar="KEY=VALUE", help="for statements")
    flag("--wait", type=curl.seconds, metavar="SECONDS", help="keep a held payment waiting this long for an approval")
    flag(
        "-H",
        "--header",
        action="extend",
        default=[],
        type=_headers,
        metavar="'NAME: VALUE'|@FILE",
        help="with --upstream, a header for that server, such as its API key; a file has one on each line",
    )


def _headers(given: str) -> list[tuple[str, str]]:
    lines = b"".join(curl.binary(given)).decode("utf-8-sig", "replace").splitlines()
    found = [re.fullmatch(r"([\w-]+):\s*([ -~]*)", line.strip(), re.ASCII) for line in lines if line.strip()]
    if not found or None in found:
        raise argparse.ArgumentTypeError("write each header as 'Name: value', in ASCII")
    return [(each[1], each[2]) for each in found if each]


async def run(signer: AsyncSigner, flags: argparse.Namespace) -> int:
    try:
        from signerd_client.mcp import server, upstream_server
    except ModuleNotFoundError as error:
        raise SignerError(f"{error}. Install signerd-client with its extra: signerd-client[mcp]") from None
    most = None if flags.max_amount is None else amount(flags.max_amount, "--max-amount")
    defaults = Options(max_amount=most, reason=flags.reason, labels=dict(flags.label), wait_for_approval=flags.wait)
    if flags.upstream is not None:
        async with upstream_server.offering(signer, flags.upstream, most, defaults, flags.header) as offered:
            await offered.run_stdio_async()
    elif flags.header:
        raise InvalidRequest("--header goes with --upstream. Without that, it would be shown to every seller.")
    else:
        await server.build(signer, defaults).run_stdio_async()
    return output.OK
