"""`signerd-client mcp`: serves a model's host on standard input and output."""

from __future__ import annotations

import argparse

from signerd_client.cli import curl, output, pay
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.options import Options
from signerd_client.proxy.addresses import not_among
from signerd_client.proxy.headers import amount, read_line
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
    flag(
        "--payee-header",
        action="append",
        default=[],
        nargs=2,
        metavar=("PAYEE", "'NAME: VALUE'|@FILE"),
        help="without --upstream, the same for one payee",
    )


def _headers(given: str) -> list[tuple[str, str]]:
    try:
        lines = b"".join(curl.binary(given)).decode("utf-8-sig", "replace").splitlines()
        return [read_line(line) for line in [line for line in lines if line.strip()] or [""]]
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


async def _keys(signer: AsyncSigner, given: list[list[str]]) -> dict[str, list[tuple[str, str]]]:
    keys: dict[str, list[tuple[str, str]]] = {}
    for payee, headers in given:
        try:
            keys.setdefault(payee, []).extend(_headers(headers))
        except argparse.ArgumentTypeError as error:
            raise InvalidRequest(f"--payee-header: {error}.") from None
    if keys and (status := await signer.status()).active:
        names = {pin.name for pin in (*status.pins, *status.held_pins)}
        if unknown := keys.keys() - names:
            raise InvalidRequest(f"--payee-header takes a payee's name, and {not_among(min(unknown), names)}")
    return keys


async def run(signer: AsyncSigner, flags: argparse.Namespace) -> int:
    try:
        from signerd_client.mcp import server, upstream_server
    except ModuleNotFoundError as error:
        raise SignerError(f"{error}. Install signerd-client with its extra: signerd-client[mcp]") from None
    most = None if flags.max_amount is None else amount(flags.max_amount, "--max-amount")
    defaults = Options(max_amount=most, reason=flags.reason, labels=dict(flags.label), wait_for_approval=flags.wait)
    if flags.payee_header if flags.upstream is not None else flags.header:
        raise InvalidRequest(
            "Give a seller's headers with --header if there is an --upstream, and else with --payee-header."
        )
    if flags.upstream is not None:
        async with upstream_server.offering(signer, flags.upstream, most, defaults, flags.header) as offered:
            await offered.run_stdio_async()
    else:
        await server.build(signer, defaults, await _keys(signer, flags.payee_header)).run_stdio_async()
    return output.OK
