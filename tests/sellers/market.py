"""What a row of the table is played in: the sellers, a real daemon, a chain, and a caller that can be restarted."""

from contextlib import ExitStack, contextmanager
from decimal import Decimal

import tomlkit

from tests.sellers.server import Sellers
from tests.support import metered
from tests.support.chain import Anvil
from tests.support.signer import PAYEE, RunningSigner

_USUAL = "researcher"
_LIMITS = {
    "payees": ["*"],
    "networks": ["base-sepolia"],
    "assets": ["USDC"],
    "max_payment": "1.00",
    "budgets": {"24h": "100.00"},
    "approval": {"at": "0.50"},
}


class Market:
    """Use as a context manager. A way in is a function from a credential's path to a context manager of its `buy`."""

    def __init__(self, folder):
        self._folder = folder
        self._opened, self._way, self._buy = ExitStack(), None, None

    def __enter__(self):
        with ExitStack() as stack:
            self.chain = stack.enter_context(Anvil("--slots-in-an-epoch", "1", "--accounts", "1"))
            metered.deploy(self.chain)
            self.sellers = stack.enter_context(Sellers(self.chain))
            self.signer = stack.enter_context(RunningSigner(self._folder))
            self.chain.mint(self.signer.add_agent(_USUAL), 1_000_000_000)
            self._apply({})
            # The books change only when a row reconciles them.
            self.signer.configure(sections=f'[chains.base-sepolia]\nurl = "{self.chain.url}"\npoll = 3600')
            # With a standing allowance, no metered row waits for another's signature.
            permit = self.signer.json("permit", _USUAL, "--amount", "100")
            self.chain.submit(permit["to"], permit["data"])
            self.signer.start()
            stack.enter_context(self._opened)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        self._stack.__exit__(*error)

    @contextmanager
    def caller(self, way, play, shared=True):
        """Most rows share one open way in."""
        agent = self.agent_for(play)
        if play.row.metered:
            self.chain.rpc("evm_mine")  # an allowance is not read from an old block
        with ExitStack() as own:
            yield Caller(self, agent, way, own, self._shared(way) if shared and agent == _USUAL else None)

    def agent_for(self, play):
        """A row that looks at limits or books gets a new agent."""
        if not (play.row.policy or play.row.spent):
            return _USUAL
        agent = f"agent-{play.key}"
        self.signer.add_agent(agent, "--wallet", _USUAL)
        self._apply({agent: play.row.policy})
        return agent

    def _shared(self, way):
        if way is not self._way:
            self._opened.close()
            self._way, self._buy = way, self._opened.enter_context(way(self.signer.credential(_USUAL)))
        return self._buy

    def _apply(self, agents):
        payees = {
            "shop": {"origin": self.sellers.url, "pay_to": [PAYEE], "schemes": ["exact", "upto"]},
            "deposits": {"origin": self.sellers.deposits, "pay_to": "any", "budgets": {"24h": "100.00"}},
        }
        policy = {"currency": "USD", "payees": payees, "defaults": _LIMITS, "agents": {_USUAL: {}} | agents}
        self.signer.apply(tomlkit.dumps(policy))


class Caller:
    """One agent that buys by one way in, and the operator beside it."""

    def __init__(self, market, agent, way, opened, shared):
        self._chain, self._signer = market.chain, market.signer
        self._agent, self._way, self._opened = agent, way, opened
        self.buy = shared
        if not shared:
            self.restart()

    def restart(self):
        """From here on it is a new client, which has nothing of the last one's memory."""
        self._opened.close()
        self.buy = self._opened.enter_context(self._way(self._signer.credential(self._agent)))

    def answer(self, approval_id, approved):
        self._signer.cli("approve" if approved else "deny", approval_id)

    def reconcile(self):
        self._chain.rpc("anvil_mine", "0x4", "0x0")
        self._signer.cli("reconcile")
        with self._signer.client(self._agent) as client:
            assert "settled" in [payment.state for payment in client.payments()]

    def spent(self):
        """What the agent has spent, by its budget and by its list of payments."""
        with self._signer.client(self._agent) as client:
            [budget] = client.status().budgets
            return {
                "budget": Decimal(budget.spent),
                "payments": sum(Decimal(payment.spent) for payment in client.payments()),
            }
