"""The gate, the theft alarm and the books as this search drives them, the last two on its own node."""

import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace

from signerd.api.answers import authorize_response
from signerd.api.reading import read_authorize
from signerd.chain.alarm import TheftAlarm
from signerd.chain.books import Bookkeeper
from signerd.chain.errors import NodeError, TooOld
from signerd.chain.node import Node
from signerd.core import copies, holdings, payments
from signerd.core.actors import Caller
from signerd.core.evidence import RoundReport
from signerd.core.gate import recovery, tries
from signerd.core.gate.request import Claim
from signerd.errors import SignerdError
from signerd.settings.chain import ChainSettings
from signerd_client.gen import signer_pb2 as pb
from tests.simulation import adapter
from tests.simulation.devices import WALLETS, Prompt
from tests.simulation.metered.chain import TOKEN
from tests.simulation.world import FINGERPRINTS, POLL
from tests.support.desk import SHELL
from tests.support.treasury import ASSET

AGENT, FINAL_DEPTH = "ann", 2

_CALLER = Caller(FINGERPRINTS[AGENT])
_SETTINGS = ChainSettings(url="http://127.0.0.1:1", confirmations=FINAL_DEPTH, outside_spending="notify")


class Replica(adapter.Replica):
    attended = False

    def __init__(self, signer, name):
        super().__init__(signer, name, [])
        self._gate.nodes.add(TOKEN.chain)

    async def get(self, name):
        return self

    async def sign(self, key, message):
        self.prompts.append(prompt := Prompt(None, key, message.digest(), asyncio.get_running_loop().create_future()))
        return await prompt.future

    async def buy(self, request_id, url, offers):
        """The API's answer, or None if it failed."""
        message = pb.AuthorizeRequest(request_id=request_id, url=url)
        message.challenge.body = json.dumps({"x402Version": 2, "accepts": offers}).encode()
        read = read_authorize(message, _CALLER, AGENT)
        with suppress(SignerdError):
            return authorize_response(await self._gate.authorize(read.request), read.challenge, None)


class _Node(Node):
    name = "The node"

    def __init__(self, chain):
        super().__init__(TOKEN.chain, _SETTINGS.model_copy(update={"url": []}))
        self._chain = chain

    def start(self, now):
        return self.head()

    def each_url(self):
        yield

    def _ask(self, method, questions, shape, can_shrink=False):
        try:
            return [shape.validate_python(self._chain.answer(method, each)) for each in questions]
        except LookupError:
            raise TooOld("missing trie node") from None


class Host:
    """All that happens beside the daemons."""

    def __init__(self, signer, chain):
        self.alarms, self._store, node = [], signer.open_store(), _Node(chain)
        self._alarm = TheftAlarm(self._store, node, _SETTINGS, self.alarms.append)
        self._books = Bookkeeper(self._store, node, _SETTINGS)

    def look(self):
        self._alarm.look()

    def book(self):
        report = RoundReport()
        with suppress(NodeError):  # a node that is behind the books
            self._books.catch_up(report, None)
        self.alarms += [*report.alarms, *(each.reason for each in report.outside)]
        return report.problems

    def restore(self):
        """For a store that has just been put back to a backup."""
        with self._store.write(uses_policy=False) as tx:
            copies.restore(tx, SHELL, tx.journal.head, tx.now, audited=True)
            holdings.save_node_state(tx, holdings.NodeState(TOKEN.chain, tx.now, POLL, []))

    def confirm(self):
        """Returns False if it is too early."""
        with suppress(SignerdError), self._store.write(uses_policy=False) as tx:
            copies.require_chains_read(tx, [TOKEN.chain])
            copies.confirm(tx, SHELL)
            return True
        return False

    def permit(self, amount, nonce):
        """Its deadline, or None if it was refused."""
        key = SimpleNamespace(sign=lambda _, message: message)
        with suppress(SignerdError):
            return recovery.permit(self._store, key, SHELL, ASSET, WALLETS[AGENT], amount, nonce).call.deadline

    def claim(self, payment, amount):
        with self._store.write() as tx:
            tries.note_claim(tx, _CALLER, AGENT, Claim(payment, True, amount=amount))

    def spent(self):
        """By request id."""
        found = {}
        with self._store.read() as tx:
            for each in payments.find(tx):
                if not each.outside:
                    found[each.request_id] = found.get(each.request_id, 0) + each.spent
        return found
