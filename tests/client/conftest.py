"""One real daemon, chain and set of sellers for all tests of the client."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.client.paid_tools import paid_tools
from tests.client.scripted import PAY_TO, Scripted
from tests.sellers.server import Sellers
from tests.support.chain import Anvil
from tests.support.official import Official
from tests.support.signer import RunningSigner, unused_port

POLICY = """
currency = "USD"

[payees.shop]
origin = "{official.url}"
pay_to = "{official.pay_to}"

[payees.scripted]
origin = "{seller.origin}"
pay_to = "{pay_to}"

[payees.table]
origin = "{table.url}"
pay_to = "{pay_to}"

[payees.club]
origin = "{club.origin}"
pay_to = "{pay_to}"
sign_in = true

[payees.tools]
origin = "{tools.origin}"
pay_to = "{tools.pay_to}"

[defaults]
payees = ["*"]
networks = ["base-sepolia"]
assets = ["USDC"]
max_payment = "1.00"
budgets = {{ "24h" = "100.00" }}
approval = {{ at = "0.50" }}

[agents.researcher]

[agents.writer]

[agents.asker]
unknown_payee = "ask"

[agents.hasty]
max_validity = "30s"
approval = {{ at = "0.50", expires_after = "2s" }}
"""


@dataclass
class World:
    daemon: RunningSigner
    chain: Anvil
    official: Official
    seller: Scripted
    stranger: Scripted  # not pinned
    club: Scripted  # agents may sign in
    table: Sellers
    tools: object  # a paid MCP server
    policy: str

    def credential(self, name):
        return self.daemon.credential(name)

    def answer(self, approval_id, approved):
        # The command runs an event loop of its own, and the test may be inside one.
        with ThreadPoolExecutor() as pool:
            pool.submit(self.daemon.cli, "approve" if approved else "deny", approval_id).result()

    @contextmanager
    def expecting(self, amount):
        """Fails unless the official seller's balance rises by exactly this within the block."""
        before = self.chain.balance(self.official.pay_to)
        yield
        assert self.chain.balance(self.official.pay_to) - before == amount

    @contextmanager
    def paused(self):
        self.daemon.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.daemon.process.send_signal(signal.SIGCONT)


def pytest_itemcollected(item):
    if "world" in item.fixturenames:
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    with (
        RunningSigner(tmp_path_factory.mktemp("client")) as daemon,
        Anvil() as chain,
        Official(chain) as official,
        Scripted() as seller,
        Scripted() as stranger,
        Scripted() as club,
        Sellers() as table,
        paid_tools(official.facilitator_url) as tools,
    ):
        for name in ("researcher", "writer", "asker", "hasty"):
            chain.mint(daemon.add_agent(name), 100_000_000)
        daemon.cli("credential", "issue", "researcher", "writer", "--out", daemon.credential("gateway"))
        policy = POLICY.format(official=official, seller=seller, club=club, table=table, tools=tools, pay_to=PAY_TO)
        daemon.apply(policy)
        daemon.configure(f'metrics = "127.0.0.1:{unused_port()}"', sections='[review]\ninjection = "ask"')
        yield World(daemon.start(), chain, official, seller, stranger, club, table, tools, policy)


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    """Where the MCP server keeps its quotes, which one test must not leave to the next."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/signerd-client"


@pytest.fixture
def seller(world):
    return world.seller


@pytest.fixture
def signer(world):
    with world.daemon.client() as client:
        yield client
