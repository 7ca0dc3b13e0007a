"""The steps of callers, a seller, the network and an operator. Time passes in `wait`, and the model speaks at `end`."""

import asyncio
import functools
import json
from collections import Counter
from contextlib import ExitStack
from decimal import Decimal
from unittest import mock

from signerd_client import AsyncSigner, Denied, Pending, SignerError
from signerd_client.endpoint import AsyncioEndpoint
from signerd_client.reply import Reply
from signerd_client.transport import AsyncPayingClient
from tests.simulation import policies
from tests.simulation.chain import Chain
from tests.simulation.purchases.clock import VirtualLoop, in_virtual_time, this_host
from tests.simulation.purchases.history import History, Try, Verdict, Wish
from tests.simulation.purchases.model import Books, Model
from tests.simulation.purchases.network import Channel, Network, Process
from tests.simulation.purchases.seller import ORIGIN, Act, Seller
from tests.simulation.world import MINUTE, REPLICAS, SECOND, SELLERS, Purchase, TaskTerms, dollars, require

AGENT_IN = {"one": "ann", "two": "ann", "worker": "ann", "other": "bob"}  # by process. The worker is in a task
_OPENER = Purchase("ann", "", None, 0, "", None, "ann")
_PEM = "-----BEGIN NOTHING-----END"


def step(method):
    @functools.wraps(method)
    def take(self, *arguments, **options):
        self.steps.append((method.__name__, arguments, options))
        self.reached[f"step: {method.__name__}"] += 1
        self._run(_in_the_loop(functools.partial(method, self, *arguments, **options)))

    return take


class Simulation:
    def __init__(self, signer, daemon):
        """`daemon` makes one of the signer's, given its host."""
        signer.reset()
        self.signer, self.chain, self.history = signer, Chain(), History()
        self.steps, self.reached = [], Counter()
        self.loop = VirtualLoop(functools.partial(setattr, signer, "now"))
        self.network = Network(self.history, self.loop, functools.partial(daemon, signer))
        self.seller = Seller(self.history, self.chain, self.loop)
        self.model = Model(self.history, self.chain, self.reached)
        self._processes, self._callers, self._blocks_read = {}, {}, 0
        self._task, self._cleanup = None, ExitStack()
        self._cleanup.enter_context(in_virtual_time(self.loop))
        self._cleanup.enter_context(mock.patch.object(AsyncioEndpoint, "_secure_channel", staticmethod(_channel)))
        self._cleanup.enter_context(mock.patch("grpc.ssl_channel_credentials", lambda *_: None))
        self._cleanup.enter_context(mock.patch.object(Reply, "__init__", _dated_by(self.loop, Reply.__init__)))
        self._cleanup.callback(self.loop.finish)
        self._apply(1000, None)

    def close(self):
        self._cleanup.close()

    @property
    def tries(self):
        return self.history.tries

    # Callers

    @step
    def ask(self, name, *acts, by="one", method="POST", path="/a", body="", user="", **options):
        """Each act is the fields of an `Act`. Options are `id`, `max_cents`, `patience` and `wait_for_approval`."""
        self._start(name, by, Wish(AGENT_IN[by], by == "worker", method, path, body, user), None, acts, **options)

    @step
    def poll(self, name, job, *acts, by="one", with_id=False, **options):
        if (bought := self.tries.get(job)) and bought.location and bought.wish[:2] == (AGENT_IN[by], by == "worker"):
            wish = bought.wish._replace(method="GET", path=bought.location, body="")
            self._start(name, by, wish, bought, acts, id=bought.request_id if with_id else None, **options)

    @step
    def leave(self, name):
        if name in self._callers:
            self._callers[name].cancel()

    @step
    def kill(self, process):
        """It starts again with the next request, and remembers nothing."""
        if process in self._processes:
            self._processes.pop(process)[0].kill()

    # The seller

    @step
    def set_seller(self, **habits):
        vars(self.seller).update(habits)

    @step
    def collect(self):
        """It settles all that it still can, at the highest amounts."""
        for sale in sorted(self.seller.sales, key=lambda sale: -sale.cents):
            self.seller.settle(sale)

    # The network and the daemons

    @step
    def mishap(self, method, what):
        """The next such call is "lost", "late" or "late and lost", or has its "answer lost" or "answer late"."""
        self.network.mishaps.append((method, what))

    @step
    def cut(self, process, milliseconds):
        self.network.cut(self._process(process)[0], milliseconds)

    @step
    def restart(self, name="east", down=0):
        self.network.restart(name, down)

    # The operator

    @step
    def policy(self, budget=1000, approval_at=None):
        if not self.tries:
            self._apply(budget, approval_at)

    @step
    def decide(self, name, approved=True):
        """A person answers the approval that this try was told of."""
        now, verdicts = self.loop.now, self.history.verdicts
        for held in [each for each in getattr(self.tries.get(name), "answers", ()) if each.approval][-1:]:
            if held.approval not in verdicts and now < held.until and self.model.is_waiting(held):
                self.signer.approve(held.approval, "shell") if approved else self.signer.deny(held.approval)
                verdicts[held.approval] = Verdict(now, approved)

    @step
    def reconcile(self):
        self._reconcile()

    def wait(self, milliseconds):
        self.steps.append(("wait", (milliseconds,), {}))
        self._run(asyncio.sleep(milliseconds / 1000))

    def end(self):
        """Lets every caller finish, and compares the books with what the seller could collect, and at last did."""
        self.network.mishaps.clear()
        if waiting := [task for task in self._callers.values() if not task.done()]:
            stuck = self._run(asyncio.wait(waiting, timeout=30 * MINUTE / 1000))[1]
            require(not stuck, "live: a caller never gets an answer", stuck)
        self._run(asyncio.sleep(MINUTE / 1000))
        books = self._run(self._read_books())
        self._run(asyncio.sleep(10 * MINUTE / 1000))
        self._reconcile()
        self.model.check(books, self._run(self._read_books()))
        problems = self.signer.audit()
        require(not problems, "10 the audit fails", problems)

    def _apply(self, budget, approval_at):
        changes = {"shop.pay_to": list(SELLERS)}
        for agent in AGENT_IN.values():
            changes |= {f"{agent}.budgets": {"24h": budget}, f"{agent}.approval.at": approval_at}
        self.signer.apply(policies.toml(policies.edited(policies.FIRST, changes)))
        self.model.budget, self.model.approval_at = budget, approval_at

    def _reconcile(self):
        self.signer.reconcile(self.chain.events[self._blocks_read :], self.chain.used)
        self._blocks_read = len(self.chain.events)
        self.history.reconciled.append((self.loop.now, self._blocks_read))

    def _process(self, name, agent=None):
        if name not in self._processes:
            process = Process(name, agent or AGENT_IN[name], self.network)
            if name == "worker":
                self._task = process.task = self._task or self.signer.open_task(_OPENER, "work", TaskTerms(1000, "23h"))
            endpoints = REPLICAS[::-1] if name == "two" else REPLICAS
            fields = {"endpoints": endpoints, "server_name": "signerd", "agents": [process.agent]}
            signer = AsyncSigner.from_text(json.dumps(fields | dict.fromkeys(("ca", "certificate", "key"), _PEM)))
            client = AsyncPayingClient(signer, transport=self.seller.transport(process), trust_env=False)
            self._processes[name] = process, signer, client
        return self._processes[name]

    def _start(self, name, by, wish, job, acts, id=None, max_cents=None, patience=None, wait_for_approval=None):
        process, _, client = self._process(by)
        this = self.tries[name] = Try(name, process, wish, self.loop.now, id, max_cents, job)
        self.seller.scripts[name] = [Act(*each) for each in acts]
        # The signer hears the try's name as the reason, and the seller in a header that identifies nobody.
        options = {"reason": name, "request_id": id, "max_amount": max_cents and dollars(max_cents)}
        request = client.build_request(
            wish.method,
            ORIGIN + wish.path,
            content=wish.body or None,
            headers={"x-try": name} | ({"authorization": wish.user} if wish.user else {}),
            extensions={"signerd": options | {"wait_for_approval": wait_for_approval}},
        )
        self._callers[name] = process.start(self._call(this, client, request, patience))
        self._callers[name].add_done_callback(functools.partial(self._ended, this))

    async def _call(self, this, client, request, patience):
        async with asyncio.timeout(patience and patience / SECOND):
            response = await client.send(request)
        this.status, this.location = response.status_code, response.headers.get("location")
        this.request_id = response.headers.get("signerd-request-id")

    def _ended(self, this, task):
        this.ended, error = self.loop.now, None if task.cancelled() else task.exception()
        if not this.process.alive and not this.status:
            this.error = "died"
        elif task.cancelled() or isinstance(error, TimeoutError):
            this.error = "left"
        elif isinstance(error, SignerError):
            named = "held" if isinstance(error, Pending) else type(error).__name__
            this.error = error.tag if isinstance(error, Denied) else named
        elif error:
            self.loop.errors.append(error)

    async def _read_books(self):
        async def read(agent, signer):
            budget, listed = (await signer.status()).budgets[0], await signer.payments(None)
            rows = [
                (each.request_id, _cents(each.cost), _cents(each.spent)) for each in listed if each.state != "voided"
            ]
            return Books(self.loop.now, agent, _cents(budget.spent), rows)

        readers = {agent: self._process(f"{agent}'s accountant", agent) for agent in dict.fromkeys(AGENT_IN.values())}
        return [await process.start(read(agent, signer)) for agent, (process, signer, _) in readers.items()]

    def _run(self, coroutine):
        try:
            return self.loop.run_until_complete(coroutine)
        finally:
            if self.loop.errors:
                raise self.loop.errors[0]


async def _in_the_loop(action):
    action()


def _cents(text):
    return int(Decimal(text or 0) * 100)


def _channel(target, *_):
    return Channel(this_host(), target.rpartition("/")[2])


def _dated_by(loop, begin):
    """A reply's default time is bound to the real clock at import."""

    def dated(self, *arguments, **options):
        begin(self, *arguments, **({"received": loop.time()} if len(arguments) < 4 else {}) | options)

    return dated
