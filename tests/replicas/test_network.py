"""Two replicas behind one address, and agents in both languages, on a network that forgets, resets and rebalances."""

import asyncio
import json
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import grpc
import pytest

from signerd_client import AsyncSigner, Signer, Unavailable
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.support.balancer import Balancer
from tests.support.node_process import NodeProcess
from tests.support.proxy import Proxy
from tests.support.replicas import Replica
from tests.support.signer import SHOP, RunningSigner, challenge, eventually, policy_text, unused_port
from tests.support.traffic import pay
from tests.support.watching import dialing

pytestmark = pytest.mark.slow


class Agent:
    """`pay` makes a few payments at once, and adds to `paid` or `errors`."""

    def __init__(self, credential, stack):
        self.credential, self.paid, self.errors = credential, 0, []
        self._start(stack)

    def pay(self, count=3, timeout=60):
        errors = self._pay([uuid.uuid4().hex for _ in range(count)], timeout)
        self.paid += count - len(errors)
        self.errors += errors


class Blocking(Agent):
    def _start(self, stack):
        self._signer = stack.enter_context(Signer.from_file(self.credential))
        self._threads = stack.enter_context(ThreadPoolExecutor())
        self.freeze = self._signer.freeze

    def _pay(self, ids, timeout):
        calls = [self._threads.submit(pay, self._signer, each, timeout=timeout) for each in ids]
        return [error for call in calls if (error := call.exception())]


class Asyncio(Agent):
    def _start(self, stack):
        self._signer, self._loop = AsyncSigner.from_file(self.credential), asyncio.new_event_loop()
        stack.callback(self._loop.close)
        (thread := threading.Thread(target=self._loop.run_forever)).start()
        stack.callback(thread.join)
        stack.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        stack.callback(lambda: self._run(self._signer.close()))

    def _run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def _pay(self, ids, timeout):
        async def together():
            calls = [pay(self._signer, each, timeout=timeout) for each in ids]
            return await asyncio.gather(*calls, return_exceptions=True)

        return [each for each in self._run(together()) if isinstance(each, BaseException)]

    def freeze(self):
        self._run(self._signer.freeze())


class TypeScript(Agent):
    def _start(self, stack):
        (folder := self.credential.with_suffix(".node")).mkdir()
        self._node = stack.enter_context(NodeProcess(folder))

    def _pay(self, ids, timeout):
        return self._node.call(
            "pay", credential=self.credential, url=SHOP, header=challenge(), ids=ids, timeout=timeout
        )

    def freeze(self):
        self._node.call("freeze", credential=self.credential)


KINDS = {"blocking": Blocking, "asyncio": Asyncio, "typescript": TypeScript}


@pytest.fixture(scope="module")
def replicas(postgres_server, tmp_path_factory):
    """Each reaches the database by a way of its own, its `link`."""
    folder, url = tmp_path_factory.mktemp("replicas"), postgres_server.new_database()
    with ExitStack() as stack:
        links = [stack.enter_context(Proxy(postgres_server.port)) for _ in range(2)]
        first = stack.enter_context(RunningSigner(folder / "first", "--softhsm", "--store", links[0].url(url)))
        for name in KINDS:
            first.add_agent(name)
        first.apply(policy_text(KINDS, budgets='{ "24h" = "10000.00" }'))
        second = stack.enter_context(Replica(first, folder / "second", unused_port(), links[1].url(url)))
        for each, link in zip((first, second), links, strict=True):
            each.configure(f'metrics = "127.0.0.1:{unused_port()}"')
            each.start().link = link
        yield first, second


@pytest.fixture
def site(replicas, tmp_path):
    """All the agents are connected to the first replica."""
    first, second = replicas
    with ExitStack() as stack:
        balancer = stack.enter_context(Balancer(first, second))
        eventually(lambda: len(balancer.ready) == 2)
        agents = []
        for name, kind in KINDS.items():
            held = json.loads(first.credential(name).read_text())
            (tmp_path / name).write_text(json.dumps({**held, "endpoints": [f"127.0.0.1:{balancer.port}"]}))
            agents.append(kind(tmp_path / name, stack))
        with balancer.only(first):
            together(agents, Agent.pay)
        assert balancer.daemons_in_use() == [first] * len(agents)
        yield SimpleNamespace(first=first, second=second, balancer=balancer, agents=agents)
        assert [agent.errors for agent in agents] == [[]] * len(agents)


def together(agents, action):
    with ThreadPoolExecutor() as threads:
        list(threads.map(action, agents))


@contextmanager
def load(agents):
    """Yields a function that waits until each agent has paid some more."""
    stop = threading.Event()

    def work(agent):
        while not stop.wait(0.01):
            agent.pay()

    def more():
        wanted = {agent: agent.paid + 9 for agent in agents}
        eventually(lambda: all(agent.errors or agent.paid >= count for agent, count in wanted.items()))

    with ThreadPoolExecutor() as threads:
        working = [threads.submit(work, agent) for agent in agents]
        try:
            yield more
        finally:
            stop.set()
        for each in working:
            each.result()


@contextmanager
def cut_off(*replicas):
    for each in replicas:
        each.link.cut()
    try:
        yield
    finally:
        for each in replicas:
            each.link.mend()


def test_a_rolling_restart_under_load_loses_no_call(site):
    before = len(site.first.journal("payment.signed")) - sum(agent.paid for agent in site.agents)
    with load(site.agents) as more:
        for replica in (site.first, site.second):
            more()
            assert replica.stop() == 0
            more()
            replica.start()
            eventually(lambda: len(site.balancer.ready) == 2)
        more()
    assert len(site.first.journal("payment.signed")) - before == sum(agent.paid for agent in site.agents)


def test_connections_that_are_reset_under_load_lose_no_call(site):
    with load(site.agents) as more:
        for _ in range(3):
            more()
            site.balancer.reset()
        more()


def test_the_next_payments_are_made_after_the_network_has_forgotten_every_idle_flow(site):
    time.sleep(0.1)
    site.balancer.forget()
    together(site.agents, lambda agent: agent.pay(timeout=14))  # gRPC's own pings would tell too late
    assert len(site.balancer.daemons_in_use()) > len(site.agents)


def test_agents_can_freeze_from_the_moment_their_replica_loses_the_database(site):
    with cut_off(site.first):
        together(site.agents, lambda agent: agent.freeze())
    for name, agent in zip(KINDS, site.agents, strict=True):
        agent.pay(1)
        assert "is frozen" in str(agent.errors.pop())
        site.second.cli("unfreeze", name)


def test_any_grpc_client_leaves_a_replica_that_is_unready_without_failing_a_call(site):
    _, tls, options = dialing(site.first, "blocking")
    with grpc.secure_channel(f"127.0.0.1:{site.balancer.port}", tls, options) as channel:
        with site.balancer.only(site.first):
            SignerStub(channel).GetStatus(pb.GetStatusRequest(), timeout=60)
        with cut_off(site.first):
            eventually(lambda: site.balancer.ready == [site.second])
            eventually(lambda: site.first not in site.balancer.daemons_in_use())
            SignerStub(channel).GetStatus(pb.GetStatusRequest(), timeout=60)
            together(site.agents, Agent.pay)


def test_with_no_replica_ready_the_error_still_gives_the_cause(site):
    def refused(agent):
        with pytest.raises((Unavailable, AssertionError), match=r"NOT FROZEN\..* The store failed") as raised:
            agent.freeze()
        assert "Another replica" not in str(raised.value)

    with cut_off(site.first, site.second):
        together(site.agents, refused)
