"""`signerd-client run`: runs a command within a task of its own, with a proxy that pays from it."""

from __future__ import annotations

import argparse
import os
import re
import secrets
import tempfile
import urllib.parse
import urllib.request
from contextlib import AsyncExitStack, suppress
from decimal import Decimal
from pathlib import Path

from signerd_client import credential
from signerd_client.cli import child, output, pay, proxy
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.gen import signer_pb2 as pb
from signerd_client.options import Options
from signerd_client.proxy.addresses import not_among
from signerd_client.signer import AsyncSigner, AsyncTask

VARIABLE = "SIGNERD_PROXY"


def add_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag("--budget", required=True, metavar="AMOUNT", help="what the command may spend in all")
    flag("--expires-after", metavar="DURATION", help="such as 20m (default: 1h)")
    flag("--payee", action="append", metavar="NAME", help="only this payee; repeat it for more")
    flag(
        "--price",
        action="append",
        default=[],
        type=_price,
        metavar="PAYEE:ROUTE=AMOUNT",
        help="allow only these routes at that payee, as in 'shop:GET /v1/quotes/*=0.02'",
    )
    flag("--unlisted", choices=("deny", "ask"), default="deny", help="what becomes of other routes (default: deny)")
    flag("--max-payment", metavar="AMOUNT", help="the most for one payment")
    flag("--max-payments", type=int, metavar="N", help="how many payments it may make")
    flag("--purpose", default="", metavar="TEXT", help="what it is for, for whoever approves or audits")
    flag("--label", action="append", default=[], type=pay.label, metavar="KEY=VALUE", help="for statements")
    flag("--task-id", default="", metavar="ID", help="your name for the task; reusing it never gives a new budget")
    flag("--proxy-only", action="store_true", help=f"give the command ${VARIABLE} and no credential")
    flag(
        "--base-url",
        action="append",
        default=[],
        type=_base_url,
        metavar="VARIABLE=PAYEE[/PATH]",
        help="also set that variable to the payee's URL at the proxy, as in OPENAI_BASE_URL=llm/v1",
    )
    proxy.add_listening_flags(parser, "127.0.0.1:0")
    flag("program", nargs=argparse.REMAINDER, metavar="-- COMMAND...", help="the command and its arguments")


async def run(signer: AsyncSigner, flags: argparse.Namespace) -> int:
    """The command's exit code, or minus the signal that ended it."""
    from signerd_client.proxy.server import listen, serving

    command = flags.program[1:] if flags.program[:1] == ["--"] else flags.program
    if not command:
        raise InvalidRequest("Give the command after --, as in: signerd-client run --budget 0.25 -- python worker.py")
    # Before the task is opened, since a --task-id can be used only once.
    try:
        child.require_runnable(command[0])
    except OSError as error:
        return _cannot_run(command[0], error)
    process = child.Child()
    await _check_base_urls(signer, flags)
    async with AsyncExitStack() as stack:
        stack.enter_context(process)
        listener = stack.enter_context(listen(flags.listen))
        # Another run may be using the same --task-id, and the last to end closes the task.
        holder = secrets.token_hex(16)
        task = await _open(signer, flags, holder)
        stack.push_async_callback(task.connection.close)
        last_line: list[str] = []
        stack.callback(lambda: proxy.tell(*last_line))
        try:
            hosts = [flags.listen.rpartition(":")[0], *flags.allow_host]
            defaults = Options(wait_for_approval=flags.wait)
            base = await stack.enter_async_context(serving(task, listener, defaults, _tell_trouble, hosts=hosts))
            proxy.warn_if_exposed(listener.getsockname()[0])
            environment, folder = _environment(signer, flags, base), ""
            if not flags.proxy_only:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="signerd-task-"))
                environment[credential.VARIABLE] = str(task.save(Path(folder, "task.credential")))
            try:
                return await process.run(command, environment, folder)
            except OSError as error:
                return _cannot_run(command[0], error)
        finally:
            # First of all, since whatever the command left running can spend until then.
            last_line.append(await _close(signer, task, holder))


def _cannot_run(name: str, error: OSError) -> int:
    proxy.tell(f"Error: {name}: {error.strerror}.")
    return child.code_for(error)


async def _check_base_urls(signer: AsyncSigner, flags: argparse.Namespace) -> None:
    if not flags.base_url:
        return
    status = await signer.status()
    names = {pin.name for pin in (*status.pins, *status.held_pins)}
    if flags.unlisted == "deny" and (listed := flags.payee or [payee for payee, _, _ in flags.price]):
        names &= set(listed)
    for variable, path in flags.base_url:
        if dict(flags.base_url)[variable] != path:
            raise InvalidRequest(f"--base-url gives {variable} two values.")
        # An agent that is not active may have no pins, and opening the task says why.
        if status.active and (payee := path.partition("/")[0]) not in names:
            raise InvalidRequest(f"--base-url {variable} needs a payee of this task, and {not_among(payee, names)}")


async def _open(signer: AsyncSigner, flags: argparse.Namespace, holder: str) -> AsyncTask:
    prices: dict[str, dict[str, str]] = {}
    for payee, route, most in flags.price:
        if prices.setdefault(payee, {}).setdefault(route, most) != most:
            raise InvalidRequest(f"--price gives {route} at {payee} two prices.")
    return await signer.open_task(
        flags.budget,
        expires_after=flags.expires_after,
        payees=flags.payee,
        prices=prices or None,
        unlisted=flags.unlisted,
        max_payment=flags.max_payment,
        max_payments=flags.max_payments,
        purpose=flags.purpose,
        labels=dict(flags.label),
        task_id=flags.task_id,
        holder=holder,
    )


async def _close(signer: AsyncSigner, task: AsyncTask, holder: str) -> str:
    # A closed task can no longer pass on what its last seller said.
    await task.tries.send_reports(task.agent)
    try:
        closed = await signer.close_task(task.id, holder=holder)
    except SignerError as error:
        return (
            f"Task {task.id} is NOT CLOSED, and can spend until {output.moment(task.expires_at)}. {error} "
            f"The owner closes it with `signerd task close {task.id}`."
        )
    where = ", ".join(f"{cost} at {origin}" for origin, cost in sorted(closed.spent_at.items()))
    spent = f"Task {task.id} spent {closed.task.spent} of {closed.task.terms.budget} {closed.currency}"
    line = f"{spent}: {where}." if where else f"{spent}."
    with suppress(SignerError):  # the task is closed all the same
        line += await _metered(signer, task) if closed.task.payments else ""
    if closed.task.open:
        until = output.moment(task.expires_at)
        line += f" It stays open for another opener of its --task-id, until {until} at the latest."
    return line


async def _metered(signer: AsyncSigner, task: AsyncTask) -> str:
    """How much of what it spent is only ceilings so far."""
    if not any("upto" in pin.schemes for pin in (await signer.status()).pins):
        return ""
    purchases: dict[str, list[pb.Metered]] = {}
    for payment in await signer.payments(task=task.id):
        if payment.HasField("metered") and payment.state in ("signed", "settled"):
            purchases.setdefault(payment.request_id, []).append(payment.metered)

    def total(figure: str) -> tuple[str, int]:
        known = ([Decimal(cost) for each in own if (cost := getattr(each, figure))] for own in purchases.values())
        costs = [max(each) for each in known if each]
        return f"{sum(costs, Decimal('0.00')):f}", len(costs)

    (ceilings, count), (said, told), (proved, shown) = map(total, ("ceiling_cost", "seller_cost", "proved_cost"))
    figures = f"ceilings {ceilings} for {count}, sellers say {said} for {told}, proved {proved} for {shown}"
    unproved = " Each counts as its ceiling until the chain proves less." * (shown < count)
    return f" Metered purchases: {figures}.{unproved}" if count else ""


def _environment(signer: AsyncSigner, flags: argparse.Namespace, base: str) -> dict[str, str]:
    """Without anything that spends as the parent does, under whatever name."""
    own = [os.environ.get(name, "").strip() for name in (VARIABLE, proxy.SECRET)]
    own += [max(signer.connection.credential.key.decode().splitlines(), key=len)]
    file = os.path.realpath(credential.locate(flags.credential))
    kept = {
        name: value
        for name, value in child.given_environment().items()
        if name != credential.VARIABLE
        and os.path.realpath(value) != file
        and not any(secret and secret in value for secret in own)
    }
    if urllib.request.getproxies_environment().keys() & {"http", "all"}:
        # Or the command would send the secret to that proxy.
        listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        direct = listed if listed == "*" else ",".join(filter(None, [listed, urllib.parse.urlsplit(base).hostname]))
        kept |= {"no_proxy": direct, "NO_PROXY": direct}
    return kept | {VARIABLE: base} | {name: f"{base}/{path}" for name, path in flags.base_url}


def _tell_trouble(line: str, is_trouble: bool) -> None:
    if is_trouble:
        proxy.tell(f"signerd-client: {line}")


def _price(text: str) -> tuple[str, str, str]:
    parts = re.fullmatch(r"([^:\s]+)\s*:(.+)=([^=]+)", text.strip())
    if not parts:
        raise argparse.ArgumentTypeError("write it as PAYEE:ROUTE=AMOUNT, such as 'shop:GET /v1/quotes/*=0.02'")
    return parts[1], parts[2].strip(), parts[3].strip()


def _base_url(text: str) -> tuple[str, str]:
    parts = re.fullmatch(r"((?!\d)\w+)=/?([^/:\s]+(/\S*)?)", text.strip())
    if not parts:
        raise argparse.ArgumentTypeError("write it as VARIABLE=PAYEE or VARIABLE=PAYEE/PATH, with the payee's name")
    if parts[1] in (VARIABLE, credential.VARIABLE):
        raise argparse.ArgumentTypeError(f"{parts[1]} is set by run itself, so choose another variable")
    if ".." in parts[2].split("/"):
        raise argparse.ArgumentTypeError("write the path without .., which would lead away from the payee")
    return parts[1], parts[2]
