"""A signer's life, lived through its commands and its client alone, so that the release and today can both live it."""

import json
import re
import subprocess
import time
from contextlib import contextmanager

import httpx
import tomlkit

from signerd_client import Denied, Pending, Signer
from tests.release.released import OwnedSigner
from tests.release.surface import DATA, json_keys, subject
from tests.support.signer import PAYEE, SHOP, STRANGER, USDC, challenge, eventually, unused_port
from tests.support.tools import tool

POLICY = (DATA / "policy.toml").read_text()
NEWS = {"origin": "https://news.example", "pay_to": "0xfB6916095ca1df60bB79Ce92cE3Ea74c37c5d359"}
MAPS = {"origin": "https://maps.example", "pay_to": "0xdbF03B407c01E7cD3CBea99509d93f8DDDC8C6FB"}
YEARS = 3650 * 86400
BRIEF = "7s"  # the shortest life that a policy can give a signature
_TRANSFER_WITH_AUTHORIZATION = "0xe3ee160e"


def buy(client, request_id, amount, origin=SHOP, pay_to=PAYEE, timeout=300, **more):
    """Returns the payment, or the denial or hold."""
    header = challenge(amount, pay_to, timeout)
    try:
        return client.authorize(url=f"{origin}/v1/{request_id}", request_id=request_id, header=header, **more)
    except (Denied, Pending) as answer:
        return answer


def run_out(payment):
    eventually(lambda: time.time() > payment.authorization.valid_before)


class Story(OwnedSigner):
    """`seen` is a surface: the exit code and the `--json` keys of each command that `run` has run."""

    def __init__(self, folder, chain, *init):
        super().__init__(folder, "--softhsm", *init)
        self.chain, self.seen, self.signatures = chain, {}, {}

    def note(self, name, has):
        self.seen[name] = subject([*has, *self.seen.get(name, subject())["has"]])

    def run(self, command, *arguments, case="", code=0):
        ran = self.cli(*command.split(), *arguments, "--json", check=False)
        assert ran.code == code, ran
        self.note(f"signerd {command} {case}".strip(), [f"exit {ran.code}", *json_keys(json.loads(ran.out))])
        return json.loads(ran.out)

    @contextmanager
    def settings(self):
        file = self.home / "signerd.toml"
        settings = tomlkit.parse(file.read_text())
        yield settings
        draft = file.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(tomlkit.dumps(settings))
        draft.replace(file)

    @contextmanager
    def console(self):
        """A browser that is signed in with the local link."""
        port, log = unused_port(), self.folder / "console.log"
        with log.open("w") as output:
            command = self.command("console", "--listen", f"127.0.0.1:{port}")
            process = subprocess.Popen(command, stdout=output, stderr=output)
        try:
            link = eventually(lambda: re.search(r"(http://\S+)(/link/\S+)\s", log.read_text()))
            with httpx.Client(base_url=link[1], headers={"origin": link[1]}, trust_env=False, timeout=60) as browser:
                assert browser.post(link[2]).status_code == 303
                yield browser
        finally:
            process.kill()
            process.wait()

    def live(self):
        """Leaves the daemon running."""
        self._enrol()
        self.apply(POLICY.replace('"500.00"', '"400.00"'))
        self.apply(POLICY)
        subprocess.run(
            [tool("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", self.folder / "owner"], check=True
        )
        with self.settings() as settings:
            settings["owners"] = [(self.folder / "owner.pub").read_text().strip()]
            settings["chains"] = {"base-sepolia": {"url": self.chain.url, "confirmations": 0, "poll": 3600}}
        self.apply(POLICY)
        self.start()
        # The daemon's own first round must not take what the story's `reconcile` is to report.
        eventually(lambda: any(each["lag_seconds"] is not None for each in self.json("status")["chains"]))
        for wallet in set(self.wallets.values()):
            self.chain.mint(wallet, 50_000_000)
        self._reconcile()
        with self.client("gateway") as gateway:
            agents = {name: gateway.for_agent(name) for name in gateway.agents}
            analyst, intern = agents.pop("analyst"), agents.pop("intern")
            self._pay(**agents)
            self._ask(agents["researcher"], agents["editor"])
            self._requote(analyst)
            self._work_in_tasks(analyst)
            buy(intern, "first-day", 40_000)
            self._stop_some()
            self._renew(analyst)

    def _enrol(self):
        first = self.run("agent add", "researcher", "--out", self.credential())["address"]
        self.wallets = {
            "researcher": first,
            "writer": self.json("agent", "add", "writer", "--no-credential")["address"],
            "analyst": self.json("agent", "add", "analyst", "--no-credential")["address"],
        }
        for name in ("editor", "paused", "retired", "intern"):
            self.wallets[name] = self.json("agent", "add", name, "--no-credential", "--wallet", "writer")["address"]
        (revoked,) = self.json("credential", "list")
        for file, agents in {"researcher": ["researcher"], "gateway": self.wallets, "guard": ["--guard"]}.items():
            self.run("credential issue", *agents, "--days", 3650, "--out", self.credential(file))
        self.run("credential issue", "writer", "--days", 3650, "--out", self.credential("revoked"))
        for each in (revoked, *(each for each in self.json("credential", "list") if each["agents"] == ["writer"])):
            self.cli("credential", "revoke", each["id"])

    def _pay(self, researcher, writer, editor, paused, retired):
        settled = buy(researcher, "settled", 250_000, reason="Für den Bericht ✓", labels={"job": "weekly"})
        researcher.report_settlement(settled.receipt.payment_id, success=True, transaction=self._settle(settled))
        disputed = buy(researcher, "disputed", 120_000, **NEWS)
        self._settle(disputed)
        researcher.report_settlement(disputed.receipt.payment_id, success=False, error="The seller said no.")
        buy(paused, "cancelled", 70_000)
        self.run("freeze", "paused", "--reason", "Looks hijacked")
        for call in self.run("cancel", "paused"):
            self.chain.submit(call["to"], call["data"])
        self.run("payments record", "researcher", "0.40", "--id", "invoice-7", "--payee", "news", "--label", "job=hand")
        buy(editor, "expired", 30_000, timeout=60)
        # The chain's clock passes the end of that signature alone.
        self.chain.rpc("evm_increaseTime", 90)
        buy(researcher, "ran-out", 310_000, timeout=290)
        self.signatures["lasting"] = buy(writer, "lasting", 500_000, timeout=YEARS)
        buy(writer, "deposit", 90_000, "https://pay.rotating.example", STRANGER, method="POST", request_body="{}")
        buy(retired, "last", 10_000, **MAPS)
        assert buy(researcher, "changed", 10_000, pay_to=STRANGER).tag == "payee.changed"
        assert buy(writer, "dear", 3_000_000).tag == "cap.agent"
        self._reconcile()

    def _ask(self, researcher, editor):
        self.cli("approve", buy(researcher, "used", 3_000_000).approval_id)
        assert buy(researcher, "used", 3_000_000).signature
        self.cli("approve", buy(researcher, "approved", 1_500_000).approval_id)
        self.cli("deny", buy(researcher, "denied", 1_200_000).approval_id, "--reason", "Too dear")
        assert buy(researcher, "pending", 1_100_000).approval_id
        assert buy(editor, "ended", 1_000_000).approval_id

    def _requote(self, analyst):
        def twice(request_id, first, second, timeout=YEARS):
            signed = buy(analyst, request_id, first, timeout=timeout)
            again = buy(analyst, request_id, second, timeout=timeout, requote=True, max_amount="2.00")
            assert again.authorization.nonce == signed.authorization.nonce
            return signed, again

        self.signatures["requoted-up"] = twice("requoted-up", 200_000, 260_000)[1]
        self.signatures["requoted-down"] = twice("requoted-down", 330_000, 240_000)[1]
        self._settle(twice("first-quote-settled", 110_000, 170_000)[0])
        self._settle(twice("requote-settled", 190_000, 130_000)[1])
        self.cli("approve", buy(analyst, "approved-requote", 1_400_000).approval_id)
        twice("approved-requote", 1_400_000, 1_300_000)

    def _renew(self, analyst):
        """Each of these request ids is signed again after its first signature has run out."""
        brief = POLICY.replace('defaults]\nmax_validity = "3650d"', f'defaults]\nmax_validity = "{BRIEF}"')
        self.apply(brief)
        buy(analyst, "renewed-after-expiry", 140_000)
        run_out(buy(analyst, "renewed-and-settled", 150_000))
        self.apply(POLICY)
        self._settle(buy(analyst, "renewed-and-settled", 150_000, timeout=YEARS))
        self._reconcile()
        self.signatures["renewed-after-expiry"] = buy(analyst, "renewed-after-expiry", 140_000, timeout=YEARS)
        # The chain has no say on the rest.
        self.apply(brief)
        with analyst.open_task(budget="0.50", task_id="first-try") as task:
            buy(task, "restarted", 80_000)
        # Nobody closes this one, so it ends when its time is up.
        forgotten = analyst.open_task(budget="0.20", task_id="forgotten", expires_after=BRIEF)
        with Signer.from_text(forgotten.credential) as worker:
            assert buy(worker, "in-forgotten-task", 30_000).signature
        run_out(buy(analyst, "renewed", 750_000))
        self.apply(POLICY)
        assert not buy(analyst, "renewed", 750_000).repeated
        with analyst.open_task(budget="0.50", task_id="second-try") as task:
            assert not buy(task, "restarted", 80_000).repeated

    def _work_in_tasks(self, analyst):
        terms = {"prices": {"shop": {"GET /v1/*": "0.30"}}, "unlisted": "ask", "max_payment": "0.40", "max_payments": 9}
        with analyst.open_task(budget="1.00", task_id="job", purpose="Prices", labels={"job": "q1"}, **terms) as job:
            delivered = buy(job, "in-task", 60_000, timeout=YEARS)
            job.report_settlement(delivered.receipt.payment_id, success=True)
            assert buy(job, "held-in-task", 20_000, **NEWS).approval_id
            with job.open_task(budget="0.10", task_id="part") as part:
                buy(part, "in-subtask", 50_000)
                assert buy(part, "over-task", 60_000).tag == "budget.task"

    def _stop_some(self):
        with self.client("guard") as guard:
            guard.freeze(payee="maps", reason="Its address was reported")
        self.run("freeze", "--team", "interns", "--reason", "Term is over", case="of a team")
        # A thief with the key of the shared wallet, which freezes its agents and ends the editor's approval.
        thief = self.wallets["writer"]
        self.chain.rpc("anvil_impersonateAccount", thief)
        self.chain.rpc("anvil_setBalance", thief, hex(10**18))
        transfer = f"0xa9059cbb{int(STRANGER, 16):064x}{50_000:064x}"
        self.chain.rpc("eth_sendTransaction", {"from": thief, "to": USDC, "data": transfer})
        self._reconcile()
        for name in ("writer", "editor", "intern"):
            self.run("unfreeze", name)
        self.cli("agent", "remove", "retired")

    def _settle(self, payment):
        signed, signature = payment.authorization, payment.signature[2:]
        words = [int(signed.payer, 16), int(signed.payee, 16), int(signed.value), 0, signed.valid_before]
        words += [int(each, 16) for each in (signed.nonce, signature[128:], signature[:64], signature[64:128])]
        receipt = self.chain.submit(USDC, _TRANSFER_WITH_AUTHORIZATION + "".join(f"{word:064x}" for word in words))
        assert receipt["status"] == "0x1"
        return receipt["transactionHash"]

    def _reconcile(self):
        self.chain.mint(STRANGER, 0)  # a block after all that was sent
        self.run("reconcile")
