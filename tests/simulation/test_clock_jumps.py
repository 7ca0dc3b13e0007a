"""Seeded runs in which the clock jumps under daemons, between them and across reboots. Only the test knows the time."""

import dataclasses
import random
from collections import Counter
from unittest import mock

import pytest

from signerd.core import payments
from signerd.core.clock import accept_time, live_signatures
from signerd.core.store.clock_watch import ClockWatch
from tests.simulation import adapter, policies
from tests.simulation.world import CENT, DAY, HOUR, MINUTE, REPLICAS, START, Call, Purchase, Signed, require
from tests.support.desk import SHELL

BUDGET, LONGEST_LIFE = 40, 5 * MINUTE


class Run:
    def __init__(self, signer, seed):
        signer.reset()
        signer.apply(policies.toml(policies.edited(policies.FIRST, {"ann.budgets": {"1h": BUDGET}})))
        self.signer, self.random, self.reached = signer, random.Random(seed), Counter()
        self.time, self.boots, self.booted, self.replicas = START, 0, START, {}
        self.spent = {}  # by payment: when it was truly signed, and its cents
        self.blind = False
        self.beat()

    def watch(self, *_):
        return ClockWatch(lambda: self.time - self.booted, f"boot {self.boots}")

    def pay(self, tells_time=None):
        tells_time = self.random.random() < 0.5 if tells_time is None else tells_time
        id, cents, plain = f"r{self.random.getrandbits(40)}", self.random.choice([10, 20]), adapter._pay
        replica = self._replica()
        said = self.time if tells_time else 0
        with mock.patch.object(adapter, "_pay", lambda wanted: dataclasses.replace(plain(wanted), caller_time=said)):
            wanted = Purchase("ann", id, "shop", cents, f"/{id}", "shop", "ann")
            answer = self._finish(replica, replica.authorize(Call(wanted, replica.name)))
        self.reached[type(answer).__name__] += 1
        if isinstance(answer, Signed):
            self._check(answer.payment, tells_time)
        return answer

    def wait(self):
        self._pass(self.random.choice([MINUTE, 20 * MINUTE, 2 * HOUR]))

    def beat(self):
        replica = self._replica()
        self._finish(replica, replica.beat())

    def jump(self):
        self.signer.now = self.time + self.random.choice([2 * HOUR, 30 * DAY, -2 * HOUR, -30 * DAY])

    def restart(self):
        for replica in self.replicas.values():
            replica.loop.abandon()
        self.replicas = {}

    def reboot(self):
        """The new boot clock is a witness only if the time was right when a daemon first saw it."""
        self.restart()
        self.boots, self.booted = self.boots + 1, self.time
        self.blind = self.signer.now != self.time
        self.beat()

    def correct(self):
        self.signer.now, self.blind = self.time, False
        with self.signer.open_store().write(uses_policy=False) as tx:
            self.reached["redated"] += accept_time(tx, SHELL, self.watch()).redated
            rows, listed = payments.find(tx), {each.id for each in live_signatures(tx)}
        for row in rows:
            require(row.at <= self.time, "clock: a payment lies in the future", row)
            if row.id in self.spent:
                require(row.at >= self.spent[row.id][0], "clock: a payment is dated before it was made", row)
                require(row.id in listed or row.valid_before * 1000 < self.time, "clock: a signature is not listed")
        require(not (problems := self.signer.audit()), "10 the audit fails", problems)

    def end(self):
        self.correct()
        self._pass(HOUR)
        require(isinstance(self.pay(True), Signed), "live: a budget stays full")
        self.restart()

    def _check(self, payment, told_time):
        with self.signer.open_store().read() as tx:
            row = payments.get(tx, payment)
        life = row.valid_before * 1000 - self.time
        if life < 0:
            return  # it can never be spent
        self.spent[payment] = self.time, row.cost // CENT
        if self.blind and not told_time:
            self.reached["signed with no witness"] += 1
            return
        require(life <= LONGEST_LIFE, "clock: a signature lasts too long", life)
        lately = sum(cents for at, cents in self.spent.values() if at > self.time - HOUR)
        require(lately <= BUDGET or self.blind, "clock: a budget was exceeded", lately)

    def _pass(self, milliseconds):
        self.time, self.signer.now = self.time + milliseconds, self.signer.now + milliseconds

    def _replica(self):
        name = self.random.choice(REPLICAS)
        if name not in self.replicas:
            with mock.patch.object(adapter, "ClockWatch", self.watch):
                self.replicas[name] = adapter.Replica(self.signer, name, [])
        return self.replicas[name]

    def _finish(self, replica, work):
        task = replica.loop.create_task(work)
        for _ in range(20):
            replica.loop.run()
            for prompt in list(replica.prompts):
                prompt.future.set_result(prompt.signature(None))
            replica.loop.fire_timers()
            replica.loop.run(replica.commit)
            if task.done():
                return task.result()
        raise AssertionError("a call never ends")


def search(signer, seeds):
    reached = Counter()
    for seed in seeds:
        run = Run(signer, seed)
        steps = [run.pay] * 8 + [run.wait, run.beat, run.jump, run.jump, run.restart, run.reboot, run.correct]
        try:
            for _ in range(60):
                run.random.choice(steps)()
            run.end()
        finally:
            run.restart()
        reached += run.reached
    return reached


def test_no_jump_gives_money_or_leaves_damage(signer):
    assert search(signer, range(25)).keys() == {"Signed", "Denied", "Failed", "redated", "signed with no witness"}


@pytest.mark.parametrize(
    ("target", "stand_in"),
    [
        ("signerd.core.store.clock_watch.ClockWatch.noted", lambda self, wall, boots: boots),
        ("signerd.core.clock.refusal", lambda *_: None),
        ("signerd.core.clock.redate", lambda *_: 0),
        ("signerd.core.store.totals.Totals.drop", lambda *_, **__: None),
    ],
)
def test_each_guard_is_missed_when_it_is_taken_out(signer, target, stand_in):
    with mock.patch(target, stand_in), pytest.raises(AssertionError, match=r"clock:|audit"):
        search(signer, range(25))
