"""Parses the command line, and turns errors into a message and an exit code."""

from __future__ import annotations

import argparse
import asyncio
import os
from collections.abc import Sequence
from inspect import iscoroutinefunction
from typing import TypeVar

import httpx

from signerd_client import state
from signerd_client.cli import catalog, child, customers, freeze, history, inspect, mcp, output, pay, proxy, run, status
from signerd_client.credential import VARIABLE
from signerd_client.errors import Denied, InvalidRequest, Pending, SignerError
from signerd_client.outcome import Outcome
from signerd_client.signer import AsyncSigner, Signer
from signerd_client.text import describe
from signerd_client.version import VERSION

S = TypeVar("S", Signer, AsyncSigner)

_EXIT_CODES = "exit codes: 0 done, 1 failed, 2 usage, 3 denied, 4 held for approval, 5 outcome unknown, 22 see --fail"


def main(arguments: Sequence[str] | None = None) -> int:
    flags = _parser().parse_args(arguments)
    # gRPC logs each failed handshake by itself, and the error that follows says the same. This stays out of
    # os.environ, which `run` hands to its command.
    os.putenv("GRPC_VERBOSITY", os.environ.get("GRPC_VERBOSITY", "NONE"))
    state.tidy()
    try:
        flags.customer = customers.chosen([*flags.customers_before, *flags.customers_after])
        if iscoroutinefunction(flags.run):
            ended = asyncio.run(_run_for_one_agent(flags))
            # A program that calls this with arguments of its own is not ours to kill.
            if ended < 0 and arguments is None:
                child.die_by(-ended)
            return ended if ended >= 0 else child.SIGNALLED - ended
        with Signer.from_file(flags.credential) as signer:
            code: int = flags.run(_narrowed(signer, flags), flags)
            return code
    except (SignerError, httpx.HTTPError, httpx.InvalidURL, UnicodeError, OSError, KeyboardInterrupt) as error:
        if isinstance(error, BrokenPipeError):
            output.silence()
        code, message = _explain(error)
        if flags.command == "freeze":
            # The signer's own refusal may say it too.
            message = f"NOT FROZEN. {message.replace('NOT FROZEN. ', '', 1)}"
        output.warn(message, *getattr(error, "__notes__", ()))
        return code


def _explain(error: BaseException) -> tuple[int, str]:
    match error:
        case Denied():
            later = f" It could pass from {output.moment(error.retry_at)}." if error.retry_at else ""
            sent = f" A payment under the request id {error.request_id} had already been sent." if error.payment else ""
            return output.DENIED, f"Denied, {error.code} ({error.tag}): {error.message}{later}{sent}"
        case Pending():
            return output.HELD, f"Held: {error.message} The owner answers with `signerd approve {error.approval_id}`."
        case SignerError():
            return output.FAILED if error.outcome is Outcome.NOT_PAID else output.UNKNOWN, f"Error: {error}"
        case httpx.LocalProtocolError():
            return output.FAILED, "Error: the method or a header holds a character that HTTP does not allow."
        case OSError():
            return output.FAILED, f"Error: {error.filename or 'output'}: {error.strerror}"
        case KeyboardInterrupt():
            return output.INTERRUPTED, "Interrupted."
    return output.FAILED, f"Error: the seller gave no usable answer ({describe(error)})."


async def _run_for_one_agent(flags: argparse.Namespace) -> int:
    async with AsyncSigner.from_file(flags.credential) as signer:
        if len(signer.agents) > 1 and not flags.agent:
            raise InvalidRequest("This credential names several agents. Choose one with --agent NAME.")
        code: int = await flags.run(_narrowed(signer, flags), flags)
        return code


def _narrowed(signer: S, flags: argparse.Namespace) -> S:
    signer = signer.for_agent(flags.agent) if flags.agent else signer
    return signer if flags.customer is None else signer.for_customer(flags.customer)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="signerd-client", description="Pay x402 sellers through a signerd daemon.", epilog=_EXIT_CODES
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {VERSION}", help="print the version")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    levels = [parser]
    for name, add_flags, work, summary in (
        ("pay", pay.add_flags, pay.run, "fetch a URL as curl would, and pay if it answers 402"),
        (
            "inspect",
            inspect.add_flags,
            inspect.run,
            "explain a challenge or a signed payment, with the policy's verdict; signs nothing",
        ),
        ("catalog", catalog.add_flags, catalog.run, "show what may be bought now: routes, prices and inputs"),
        ("status", status.add_flags, status.run, "show the agent's limits, sellers and latest payments"),
        ("payments", history.add_payments_flags, history.payments, "list payments by month, date, task or label"),
        ("spending", history.add_spending_flags, history.spending, "sum a month's spending, as for a bill"),
        ("customers", customers.add_listing_flags, customers.list_them, "list a gateway's customers and what is left"),
        ("set-customer", customers.add_setting_flags, customers.set_one, "set a customer's budgets, or stop it"),
        (
            "freeze",
            freeze.add_flags,
            freeze.run,
            "stop signing until an operator unfreezes: the kill switch for a guard credential",
        ),
        (
            "proxy",
            proxy.add_flags,
            proxy.run,
            "pay for any program that takes a base URL: prints BASE, and serves BASE/PAYEE/path",
        ),
        ("run", run.add_flags, run.run, "run a command within a budget of its own, and exit with its code"),
        ("mcp", mcp.add_flags, mcp.run, "serve MCP tools on standard input and output"),
    ):
        codes = None if name == "run" else _EXIT_CODES
        command = commands.add_parser(name, help=summary, description=summary, epilog=codes, allow_abbrev=False)
        levels.append(command)
        add_flags(command)
        command.set_defaults(run=work)
    for level in levels:
        # With a default, the command's parser would overwrite a flag that came before the command.
        unset = None if level is parser else argparse.SUPPRESS
        level.add_argument(
            "--credential", metavar="FILE", default=unset, help=f"the credential file (default: ${VARIABLE})"
        )
        level.add_argument(
            "--agent", metavar="NAME", default=unset, help="which agent to act as, if the credential names several"
        )
        level.add_argument(
            "--customer",
            action="append",
            default=[],
            dest="customers_before" if level is parser else "customers_after",
            metavar="NAME",
            help="which of a gateway's customers to act for",
        )
    return parser
