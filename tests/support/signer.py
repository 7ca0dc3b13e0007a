"""A real signer for tests: a home folder with SoftHSM, the command line, and the daemon as its own process."""

import base64
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from typer.testing import CliRunner

from signerd.cli.main import build
from signerd.errors import SignerdError
from signerd.home.folder import Home
from signerd_client import Signer

SHOP = "https://api.shop.example"
PAYEE = "0x01989b6F69ED74b19FD01CDe2D4983b7995c5c69"
STRANGER = "0xF1c703EB31C0591EE44565EE1d2d4c1b91c28132"
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"  # on Base Sepolia


def policy_text(agents=("researcher",), origin=SHOP, pay_to=PAYEE, top="", payee="", **keys):
    """A policy with one payee, `shop`. `keys` are TOML values for every agent; `top` and `payee` are more lines."""
    limits = {
        "payees": '["shop"]',
        "networks": '["base-sepolia"]',
        "assets": '["USDC"]',
        "max_payment": '"1.00"',
        "budgets": '{ "24h" = "100.00" }',
        **keys,
    }
    lines = "".join(f"{key} = {value}\n" for key, value in limits.items())
    shop = f'[payees.shop]\norigin = "{origin}"\npay_to = ["{pay_to}"]\n{payee}\n'
    return f'currency = "USD"\n{top}\n{shop}' + "".join(f"[agents.{name}]\n{lines}\n" for name in agents)


def challenge(amount=10_000, pay_to=PAYEE, timeout=300, **entry):
    """The value of a PAYMENT-REQUIRED header."""
    offer = {
        "scheme": "exact",
        "network": "eip155:84532",
        "amount": str(amount),
        "asset": USDC,
        "payTo": pay_to,
        "maxTimeoutSeconds": timeout,
        "extra": {"name": "USDC", "version": "2"},
        **entry,
    }
    return base64.b64encode(json.dumps({"x402Version": 2, "accepts": [offer]}).encode()).decode()


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, timeout=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


class Ran(NamedTuple):
    code: int
    out: str
    err: str


class RunningSigner:
    """`with RunningSigner(tmp_path) as signer:` runs `init`. Then `add_agent`, `apply`, `start` and `client`."""

    def __init__(self, folder, *init):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.home = self.folder / "home"
        self.log = self.folder / "daemon.log"
        self.port = unused_port()
        self.process = None
        self.cli("init", *(init or ["--softhsm"]), "--listen", f"127.0.0.1:{self.port}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def cli(self, *arguments, check=True, input=None):
        """Runs a command in this process, which saves a second. Not from threads or a running event loop."""
        with mock.patch.dict(os.environ, SIGNERD_HOME=str(self.home)):
            result = CliRunner().invoke(build(), [str(argument) for argument in arguments], input=input)
        ran = Ran(result.exit_code, result.stdout, result.stderr)
        if isinstance(result.exception, SignerdError):
            ran = Ran(1, ran.out, f"{ran.err}error: {result.exception}\n")
        elif result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        assert not check or ran.code == 0, ran
        return ran

    def shell(self, *arguments, check=True):
        """Runs a command as a process of its own."""
        done = subprocess.run(self.command(*arguments), capture_output=True, text=True, cwd=self.folder, input="")
        assert not check or done.returncode == 0, done.stderr
        return Ran(done.returncode, done.stdout, done.stderr)

    def command(self, *arguments):
        return [sys.executable, "-m", "signerd", "--home", str(self.home), *map(str, arguments)]

    def json(self, *arguments):
        return json.loads(self.cli(*arguments, "--json").out)

    def add_agent(self, name="researcher", *options):
        """Returns its address."""
        return self.json("agent", "add", name, "--out", self.credential(name), *options)["address"]

    def credential(self, name="researcher"):
        return self.folder / f"{name}.credential"

    def client(self, name="researcher"):
        return Signer.from_file(self.credential(name))

    def apply(self, text):
        (self.home / "policy.toml").write_text(text)
        return self.cli("policy", "apply", self.home / "policy.toml", "--yes")

    def configure(self, top="", sections=""):
        """Adds top-level keys and sections to signerd.toml."""
        file = self.home / "signerd.toml"
        file.write_text(f"{top}\n{file.read_text()}\n{sections}\n")

    def store(self):
        return Home(self.home).open_store()

    def journal(self, kind=None):
        with self.store().read() as tx:
            rows = tx.session.connection.exec_driver_sql("SELECT entry FROM journal ORDER BY seq").scalars().all()
        return [entry for entry in map(json.loads, rows) if kind in (None, entry["kind"])]

    def start(self, *options, env=None):
        with self.log.open("ab") as log:
            offset = log.tell()
            self.process = subprocess.Popen(
                self.command("serve", *options), stdout=log, stderr=log, env={**os.environ, **(env or {})}
            )
        eventually(lambda: self.process.poll() is not None or b'"listening"' in self.log.read_bytes()[offset:], 120)
        assert self.process.poll() is None, self.log.read_text()
        return self

    def stop(self, how=signal.SIGTERM):
        """Returns the daemon's exit code."""
        if self.process is None:
            return None
        self.process.send_signal(how)
        code, self.process = self.process.wait(60), None
        return code
