"""`signerd-client mcp`: serves a model's host on standard input and output."""

from __future__ import annotations

import argparse

from signerd_client.cli import output
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.proxy.headers import amount
from signerd_client.signer import AsyncSigner


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--upstream", metavar="URL", help="offer the tools of this pinned, paid MCP server")
    flag(
        "--max-amount",
        metavar="AMOUNT",
        help="with --upstream, a tool pays up to this as it is called (default: it returns a quote for pay_quote)",
    )


async def run(signer: AsyncSigner, flags: argparse.Namespace) -> int:
    try:
        from signerd_client.mcp import server, upstream_server
    except ModuleNotFoundError as error:
        raise SignerError(f"{error}. Install signerd-client with its extra: signerd-client[mcp]") from None
    if flags.upstream is not None:
        most = None if flags.max_amount is None else amount(flags.max_amount, "--max-amount")
        async with upstream_server.offering(signer, flags.upstream, most) as offered:
            await offered.run_stdio_async()
    elif flags.max_amount is not None:
        raise InvalidRequest("--max-amount goes with --upstream. Without that, each quote's price is the maximum.")
    else:
        await server.build(signer).run_stdio_async()
    return output.OK
