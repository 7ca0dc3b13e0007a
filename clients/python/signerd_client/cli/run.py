"""`signerd-client run`: runs a command within a task of its own, with a proxy that pays from it."""

from __future__ import annotations

import argparse
import asyncio
import os
import re
import shutil
import signal
import tempfile
import urllib.parse
import urllib.request
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from signerd_client import credential
from signerd_client.cli import output, pay, proxy
from signerd_client.errors import InvalidRequest, SignerError
from signerd_client.options import Options
from signerd_client.signer import AsyncSigner, AsyncTask

VARIABLE = "SIGNERD_PROXY"
CANNOT_RUN, NOT_FOUND, SIGNALLED = 126, 127, 128
_PASSED_ON = ("SIGINT", "SIGQUIT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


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
        help="at that payee, only such routes, as in 'shop:GET /v1/quotes/*=0.02'",
    )
    flag("--unlisted", choices=("deny", "ask"), default="deny", help="what becomes of other routes (default: deny)")
    flag("--max-payment", metavar="AMOUNT", help="the most for one payment")
    flag("--max-payments", type=int, metavar="N", help="how many payments it may make")
    flag("--purpose", default="", metavar="TEXT", help="what it is for, for whoever approves or audits")
    flag("--label", action="append", default=[], type=pay.label, metavar="KEY=VALUE", help="for statements")
    flag("--task-id", default="", metavar="ID", help="your name for the task: one name gets one budget, ever")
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
    from signerd_client.proxy.server import listen, serving

    command = flags.program[1:] if flags.program[:1] == ["--"] else flags.program
    if not command:
        raise InvalidRequest("Give the command after --, as in: signerd-client run --budget 0.25 -- python worker.py")
    # Before the task is opened, since a --task-id can be used only once.
    if not shutil.which(command[0]):
        exists = os.sep in command[0] and Path(command[0]).exists()
        output.warn(f"Error: {command[0]}: {'not executable' if exists else 'no such command'}.")
        return CANNOT_RUN if exists else NOT_FOUND
    child = _Child()
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(listen(flags.listen))
        task = await _open(signer, flags)
        last_line: list[str] = []
        stack.callback(lambda: proxy.tell(*last_line))
        try:
            hosts = [flags.listen.rpartition(":")[0], *flags.allow_host]
            defaults = Options(wait_for_approval=flags.wait)
            base = await stack.enter_async_context(serving(task, listener, defaults, _tell_trouble, hosts=hosts))
            proxy.warn_if_exposed(listener.getsockname()[0])
            environment = _environment(signer, flags, base)
            if not flags.proxy_only:
                folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="signerd-task-"))
                environment[credential.VARIABLE] = str(task.save(Path(folder, "task.credential")))
            return await child.run(command, environment)
        finally:
            # First of all, since whatever the command left running can spend until then.
            last_line.append(await _close(task))


class _Child:
    """From when it is made, signals go to the command and no longer end this process, which has a task to close."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._early: list[int] = []
        for number in (getattr(signal, name) for name in _PASSED_ON):
            # What nohup ignores stays ignored, here and in the command.
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, self._pass_on, number)

    async def run(self, command: list[str], environment: dict[str, str]) -> int:
        if self._early:
            return SIGNALLED + self._early[0]
        try:
            self._process = await asyncio.create_subprocess_exec(*command, env=environment)
        except OSError as error:
            proxy.tell(f"Error: {command[0]}: {error.strerror}.")
            return CANNOT_RUN
        for number in self._early:
            self._pass_on(number)
        code = await self._process.wait()
        return SIGNALLED - code if code < 0 else code

    def _pass_on(self, number: int) -> None:
        if self._process is None:
            self._early.append(number)
        # A terminal has sent its keys' signals to the command too, and many take a second Ctrl-C as an order to die.
        elif number not in (signal.SIGINT, signal.SIGQUIT) or not _in_foreground():
            with suppress(ProcessLookupError):
                self._process.send_signal(number)


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


async def _open(signer: AsyncSigner, flags: argparse.Namespace) -> AsyncTask:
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
    )


async def _close(task: AsyncTask) -> str:
    try:
        closed = await task.close()
    except SignerError as error:
        return (
            f"Task {task.id} is NOT CLOSED, and can spend until {output.moment(task.expires_at)}. {error} "
            f"The owner closes it with `signerd task close {task.id}`."
        )
    where = ", ".join(f"{cost} at {origin}" for origin, cost in sorted(closed.spent_at.items()))
    spent = f"Task {task.id} spent {closed.task.spent} of {closed.task.terms.budget} {closed.currency}"
    return f"{spent}: {where}." if where else f"{spent}."


def _environment(signer: AsyncSigner, flags: argparse.Namespace, base: str) -> dict[str, str]:
    """Without anything that spends as the parent does, under whatever name."""
    own = [os.environ.get(name, "").strip() for name in (VARIABLE, proxy.SECRET)]
    own += [max(signer.connection.credential.key.decode().splitlines(), key=len)]
    file = os.path.realpath(credential.locate(flags.credential))
    kept = {
        name: value
        for name, value in os.environ.items()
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
    parts = re.fullmatch(r"(\w+)=/?([^/:\s]+(/\S*)?)", text.strip())
    if not parts:
        raise argparse.ArgumentTypeError("write it as VARIABLE=PAYEE or VARIABLE=PAYEE/PATH, with the payee's name")
    return parts[1], parts[2]
