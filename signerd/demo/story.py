"""What the demo shows. Every line reports what really happened, and the demo fails if that is not what should."""

import re
import shutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import httpx

from signerd.demo.seller import PAYEE, Seller
from signerd.demo.stage import Stage, free_endpoint
from signerd.errors import SignerdError
from signerd_client import Denied, Pending, Signer

THIEF = "0xF1c703EB31C0591EE44565EE1d2d4c1b91c28132"

_POLICY = """\
currency = "USD"

[payees.shop]
origin = "{origin}"
pay_to = ["{payee}"]

[defaults]
duplicates = "ask"
risk.price_jump = "ask"
payees = ["shop"]
networks = ["base-sepolia"]

[agents.researcher]
max_payment = "0.02"
budgets = {{ "24h" = "0.03" }}
"""
_ANALYST = """
[agents.analyst]
purpose = "Buy market data for the weekly report"
max_payment = "0.50"
budgets = { "24h" = "2.00", "30d" = "20.00" }
approval = { at = "0.50", expires_after = "1h", max_payment = "10.00", budgets = { "30d" = "25.00" } }
"""


class Story:
    def __init__(self, stage: Stage, say: Callable[[str], None]) -> None:
        self._stage = stage
        self._say = say
        self._seller = Seller()
        self._policy = _POLICY.format(origin=self._seller.origin, payee=PAYEE)

    def tell(self) -> None:
        stage, seller, say = self._stage, self._seller, self._say
        stage.run("init", "--softhsm", "--listen", free_endpoint())
        address = stage.ask("agent", "add", "researcher")["address"]
        stage.apply(self._policy)
        stage.start("serve", ready="listening")
        say(f"The agent's key is in a new SoftHSM token. Its address is {_short(address)}.")
        say(f"Policy: only the shop, only at {_short(PAYEE)}, 0.03 USD in 24h.\n")

        with Signer.from_file(stage.folder / "researcher.credential") as signer, _client(signer) as http:
            first = self._buy(http, "/report", "order-1")
            payment = first.extensions["signerd"].payment
            _expect(first.json()["payer"] == address)
            say(f"1. The agent buys a report for {payment.cost} USD.")
            say(f"   SIGNED  The seller checked the signature: it is from {_short(address)}.")

            seller.pay_to = THIEF
            say(f"2. The seller is hacked, and asks to be paid at {_short(THIEF)}.")
            say(f"   DENIED  {self._denial(http, 'order-2', 'payee.changed')}: not the pinned address.")
            seller.pay_to = PAYEE

            again = self._buy(http, "/report", "order-1").extensions["signerd"].payment
            _expect(again.signature == payment.signature and len(seller.paid) == 1)
            say("3. The agent retries its first order.")
            say(f"   SAME    The same signature. The seller has been paid {len(seller.paid)} time.")

            for number in (3, 4):
                self._buy(http, f"/report?page={number}", f"order-{number}")
            say("4. The agent keeps buying.")
            denial = self._denial(http, "order-5", "budget.agent")
            say(f"   DENIED  {denial}, after {len(seller.paid)} payments.")

            spendable = stage.ask("freeze", "--reason", "demo")["spendable"]
            say(f"5. The owner runs `signerd freeze`. It lists {len(spendable)} signatures already out.")
            say(f"   DENIED  {self._denial(http, 'order-1', 'frozen.all')}, even for a retry.")

            audit = stage.ask("audit", "verify", "--head", payment.receipt.journal_head)
            say("6. The owner runs `signerd audit verify`.")
            say(f"   INTACT  The journal is verified: {audit['entries']} entries in one hash chain.\n")

    def open_console(self) -> None:
        """Adds some history and an approval, then plays the waiting agent until Ctrl-C."""
        stage, say = self._stage, self._say
        stage.run("unfreeze")
        stage.run("agent", "add", "analyst")
        stage.apply(self._policy + _ANALYST)
        with Signer.from_file(stage.folder / "analyst.credential") as signer, _client(signer) as http:
            for number in range(14):
                path = ("/forecast", "/report", "/archive", "/forecast")[number % 4]
                self._buy(http, f"{path}?day={number}", f"week-52-{number}", reason="Figures for the weekly report")
            dataset = {"path": "/dataset", "request_id": "dataset-2026", "reason": "Last year's prices, to compare"}
            with suppress(Pending):
                self._buy(http, **dataset)
            line = stage.start("console", "--listen", free_endpoint(), ready="http://")
            link = re.search(r"http://\S+", line)
            say(f"The console is running, and a payment waits for you. Sign in:\n  {link[0] if link else line}")
            say(f"Commands work too, with --home {stage.home}\nCtrl-C ends the demo and deletes its signer.")
            try:
                paid = self._buy(http, **dataset, wait_for_approval=True).extensions["signerd"].payment
                say(f"Approved: the agent has bought the dataset for {paid.cost} USD.")
            except Denied as denied:
                say(f"The agent was told {denied.code}: {denied.message}")
        signal.pause()

    def _buy(self, http: httpx.Client, path: str, request_id: str, **options: object) -> httpx.Response:
        extensions = {"signerd": {"request_id": request_id, **options}}
        return http.get(self._seller.origin + path, extensions=extensions).raise_for_status()

    def _denial(self, http: httpx.Client, request_id: str, tag: str) -> str:
        try:
            self._buy(http, "/report", request_id)
        except Denied as denied:
            _expect(denied.tag == tag)
            return denied.code
        raise SignerdError(f"The demo's {request_id} was paid, and should have been denied as {tag}.")


def own_signer() -> str:
    return f"""\
Set up your own signer{_activation()}:
  signerd init --softhsm             # or --pkcs11 URI, or --ledger
  signerd agent add researcher       # writes researcher.credential
  $EDITOR ~/.signerd/policy.toml     # pin sellers, set limits
  signerd policy apply ~/.signerd/policy.toml
  signerd serve"""


def _activation() -> str:
    return "" if shutil.which("signerd") else f", after `source {sys.prefix}/bin/activate`"


def _client(signer: Signer) -> httpx.Client:
    return signer.httpx_client(trust_env=False)


def _expect(holds: bool) -> None:
    if not holds:
        raise SignerdError("The demo did not go as it should. That is a bug in signerd.")


def _short(address: str) -> str:
    return f"{address[:6]}...{address[-4:]}"
