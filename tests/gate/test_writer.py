import asyncio
import threading
from functools import partial
from unittest import mock

import pytest

from signerd.audit.verify import verify_store
from signerd.core import payments
from signerd.core.gate import steps, writer
from signerd.core.store.entries import ClockFault
from signerd.errors import NotFound, StoreError, Unavailable
from tests.support.desk import SHELL, request


def note(name, error=None):
    def work(tx):
        tx.record(SHELL, ClockFault(message=name))
        if error:
            raise error
        return name

    return work


async def as_one_group(desk, *jobs):
    one, busy, go = writer.Writer(desk.store), threading.Event(), threading.Event()
    first = one.run(lambda _: (busy.set(), go.wait()))
    await asyncio.to_thread(busy.wait)
    futures = [one.run(job) for job in jobs]
    await asyncio.sleep(0)  # hands them to the thread
    go.set()
    try:
        return (await asyncio.gather(first, *futures, return_exceptions=True))[1:]
    finally:
        one.close()


def bad_sql(tx):
    note("two")(tx)
    tx.session.command("not sql")


def bad_row(tx):
    tx.record(SHELL, ClockFault(message="two"))
    tx.journal._unwritten[-1]["at"] = None


@pytest.mark.parametrize(
    ("job", "error"),
    [
        (note("two", KeyError()), KeyError),
        (note("two", NotFound()), NotFound),
        (bad_sql, StoreError),
        (bad_row, StoreError),
    ],
)
async def test_a_job_that_fails_leaves_nothing_behind_and_fails_no_other(desk, job, error):
    outcomes = await as_one_group(desk, note("one"), job, note("three"))
    assert [o if isinstance(o, str) else type(o) for o in outcomes] == ["one", error, "three"]
    assert [entry["message"] for entry in desk.entries("clock.fault")] == ["one", "three"]


async def test_no_result_leaves_a_group_that_was_not_committed(desk, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_SECONDS", 60)

    def fail(tx):
        tx.save = lambda: tx.session.command("not sql")

    outcomes = await as_one_group(desk, note("one"), fail)
    assert all(isinstance(outcome, StoreError) for outcome in outcomes)
    assert desk.entries("clock.fault") == []


async def test_a_lost_entry_fails_only_the_retry_of_its_own_payment(desk):
    desk.paid("a")
    desk.do(lambda tx: tx.session.command("DELETE FROM journal WHERE kind = 'payment.signed'"))
    asked = request(agent="writer"), request("a"), request()
    outcomes = await as_one_group(desk, *(partial(steps.reserve, request=each, daemon="d") for each in asked))
    assert [type(each) for each in outcomes] == [steps.Reserved, Unavailable, steps.Reserved]


def test_a_reservation_is_given_back_whole_under_a_policy_that_cannot_be_used(desk):
    timed_out, returned = desk.reserve(), desk.reserve()
    desk.store.checked_policy = lambda tx: "No owner has signed it."
    desk.do(payments.void, timed_out.payment, "The device timed out.")
    assert desk.commit(returned) == steps.Again()
    desk.restart()
    assert (desk.states(), desk.do(verify_store).problems) == (["voided"] * 2, [])


async def test_callers_take_turns_and_pay_for_their_own_work(desk):
    class Payer:
        jobs = 0
        line = property(lambda self: self)

        def charge(self, seconds):
            self.jobs += 1

    flood, other, futures = Payer(), Payer(), []
    one = writer.Writer(desk.store)
    for payer, name in [(flood, "flood")] * 20 + [(other, "other")]:
        writer.payer.set(payer)
        futures.append(one.run(note(name)))
    await asyncio.gather(*futures)
    one.close()
    assert [entry["message"] for entry in desk.entries("clock.fault")].index("other") == 1
    assert (flood.jobs, other.jobs) == (20, 1)


async def test_a_group_takes_no_more_work_once_its_time_is_up(desk, monkeypatch):
    monkeypatch.setattr(writer, "_MAX_SECONDS", 0)
    assert len(set(await as_one_group(desk, *[lambda tx: tx] * 3))) == 3


@pytest.mark.parametrize(("callers", "groups"), [(1, 1), (2, 2)])
async def test_a_group_ends_sooner_when_callers_wait_for_each_other(desk, monkeypatch, callers, groups):
    monkeypatch.setattr(writer, "_MAX_SECONDS", 60)
    monkeypatch.setattr(writer, "_SHARED_PART", 0)
    one, futures = writer.Writer(desk.store), []
    for payer in [mock.Mock() for _ in range(callers)] * (4 // callers):
        writer.payer.set(payer)
        futures.append(one.run(lambda tx: tx))
    assert len(set(await asyncio.gather(*futures))) == groups
    one.close()
