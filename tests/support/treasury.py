"""A signer whose wallets hold money on an Anvil, with the parts that sellers and thieves play."""

import json
import secrets
import shutil
import time
from dataclasses import replace

import tomlkit

from hardware.messages import Domain, Transfer
from policy.address import address_bytes
from policy.assets import BUILT_IN
from signerd.chain.reconcile import Reconciler
from signerd.chain.token import calldata
from signerd.core import payments
from signerd.core.actors import Caller
from signerd.core.gate import steps, tries
from signerd.core.gate.request import Claim, Signed
from signerd.settings.chain import ChainSettings
from tests.support.chain import CHAIN_ID, USDC
from tests.support.desk import request
from tests.support.signer import STRANGER, RunningSigner, policy_text

ASSET = BUILT_IN[CHAIN_ID, USDC]
DOMAIN = Domain("USDC", "2", CHAIN_ID, address_bytes(USDC))
RECOVERY = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
AGENTS = ("researcher", "writer", "editor")  # the last two share a wallet
FUNDS = 10_000_000
FINAL_DEPTH = 4


def policy(top="", **keys):
    keys = {"budgets": '{ "24h" = "5.00" }', **keys}
    return policy_text(AGENTS, top=f'recovery_address = "{RECOVERY}"\n{top}', **keys)


class Treasury(RunningSigner):
    """A copy of a signer that is set up already. `keys` signs for an agent as its device, or a thief, would."""

    def __init__(self, original, folder, keys, chain, provider):
        vars(self).update(vars(original), folder=folder, home=folder / "home", log=folder / "daemon.log")
        shutil.copytree(original.folder, folder)
        self.keys, self.chain, self.provider = keys, chain, provider
        self.ahead = 0  # seconds by which the gate's clock leads
        self.wallets = {each["name"]: each["address"] for each in self.json("agent", "list")}
        self.wallet = self.wallets["researcher"]
        self.audited = True
        self._stores, self._reconcilers = [], []
        self.node(url=provider.url)

    def __exit__(self, *_):
        super().__exit__()
        for each in [*self._reconcilers, *self._stores]:
            each.close()

    def store(self):
        self._stores.append(super().store())
        return self._stores[-1]

    def node(self, network="base-sepolia", **section):
        """Sets the keys of [chains.NETWORK], or with none removes it."""
        file = self.home / "signerd.toml"
        settings = tomlkit.parse(file.read_text())
        settings["chains"] = {network: {"url": self.provider.url, **section}} if section else {}
        draft = file.with_suffix(".new")
        draft.write_text(tomlkit.dumps(settings))
        draft.chmod(0o600)
        draft.replace(file)

    def step(self, work, *arguments):
        store = self.store()
        store.clock = lambda: time.time_ns() // 1_000_000 + self.ahead * 1000
        with store.write() as tx:
            return work(tx, *arguments)

    def fingerprint(self, tx, agent):
        return next(key for key, each in tx.registry.credentials.items() if agent in each.agents)

    def reserve(
        self, request_id=None, amount=250_000, agent="researcher", labels=None, task=None, requote=False, **more
    ):
        def work(tx):
            asked = replace(request(request_id, amount, agent, **more), labels=labels or {}, requote=requote)
            caller = Caller(self.fingerprint(tx, agent), task, agent if task else None)
            return steps.reserve(tx, replace(asked, caller=caller), "test")

        return self.step(work)

    def commit(self, reserved):
        key, messages = self.keys[reserved.payment.agent], filter(None, [reserved.message(), reserved.permit()])
        signed = self.step(steps.commit, reserved, *(key.sign(ASSET, each).signature for each in messages))
        assert isinstance(signed, Signed), signed
        return signed.payment

    def pay(self, *arguments, **keywords):
        """Returns the signed payment, which no seller has submitted."""
        reserved = self.reserve(*arguments, **keywords)
        assert isinstance(reserved, steps.Reserved), reserved
        return self.commit(reserved)

    def claim_failure(self, payment):
        def work(tx):
            caller = Caller(self.fingerprint(tx, payment.agent))
            tries.note_claim(tx, caller, payment.agent, Claim(payment.id, False, "", "failed"))

        self.step(work)

    def settle(self, payment):
        """As the seller. Returns the transaction, or None if it reverted."""
        parties = address_bytes(payment.wallet), address_bytes(payment.payee)
        nonce = bytes.fromhex(payment.nonce[2:])
        message = Transfer(DOMAIN, *parties, int(payment.amount), 0, payment.valid_before, nonce)
        return self.send({"to": USDC, "data": calldata(message, bytes.fromhex(payment.signature[2:]))})

    def send(self, call):
        receipt = self.chain.submit(call["to"], call["data"])
        return receipt["transactionHash"] if receipt["status"] == "0x1" else None

    def forge(self, amount, to=STRANGER, nonce=None, agent="researcher"):
        """An authorization made with the key, and without the gate."""
        nonce = bytes.fromhex(nonce[2:]) if nonce else secrets.token_bytes(32)
        message = Transfer(DOMAIN, address_bytes(self.wallets[agent]), address_bytes(to), amount, 0, 2**40, nonce)
        return self.send({"to": USDC, "data": calldata(message, self.keys[agent].sign(ASSET, message).signature)})

    def transfer(self, amount, to=STRANGER, agent="researcher"):
        """A plain ERC-20 transfer from the wallet."""
        wallet = self.wallets[agent]
        self.chain.rpc("anvil_impersonateAccount", wallet)
        self.chain.rpc("anvil_setBalance", wallet, hex(10**18))
        data = f"0xa9059cbb{int(to, 16):064x}{amount:064x}"
        sent = self.chain.rpc("eth_sendTransaction", {"from": wallet, "to": USDC, "data": data})
        self.chain.mint(STRANGER, 0)  # waits until it is mined
        assert self.chain.rpc("eth_getTransactionReceipt", sent)["status"] == "0x1"
        return sent

    def mine(self, blocks=FINAL_DEPTH):
        """By default, enough to make all that has happened final."""
        self.chain.rpc("anvil_mine", hex(blocks), "0x0")

    def warp(self, seconds):
        """Mines one block at this Unix time."""
        self.chain.rpc("evm_setNextBlockTimestamp", seconds)
        self.chain.rpc("evm_mine")

    def reconcile(self, *options, mine=True, check=True):
        if mine:
            self.mine()
        ran = self.cli("reconcile", "--json", *options, check=check)
        assert ran.out, ran.err
        return json.loads(ran.out)[0]

    def reconciler(self, patience=0, chain_id=CHAIN_ID, **settings):
        """One that lives for several rounds, as the daemon's does."""
        settings = ChainSettings(url=self.provider.url, **settings)
        self._reconcilers.append(Reconciler(self.store(), chain_id, settings, patience))
        return self._reconcilers[-1]

    def head(self):
        return int(self.chain.rpc("eth_blockNumber"), 16)

    def rows(self):
        with self.store().read() as tx:
            return payments.find(tx)[::-1]

    def states(self):
        return [row.state for row in self.rows()]

    def spent(self, agent="researcher"):
        return next(each for each in self.json("status")["agents"] if each["name"] == agent)["budgets"][0]["spent"]

    def line(self, *options):
        """The researcher's wallet in a statement."""
        return next(each for each in self.json("statement", *options)["wallets"] if each["wallet"] == self.wallet)

    def frozen(self):
        return {each["name"] for each in self.json("status")["agents"] if each["frozen"]}
