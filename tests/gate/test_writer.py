import asyncio
import threading

import pytest

from signerd.errors import NotFound, StoreError
from signerd.gate.writer import Writer


def note(name, error=None):
    def work(tx):
        tx.record_untyped(name, "test")
        if error:
            raise error
        return name

    return work


async def as_one_group(desk, *jobs):
    writer, busy, go = Writer(desk.store), threading.Event(), threading.Event()
    first = writer.run(lambda _: (busy.set(), go.wait()))
    await asyncio.to_thread(busy.wait)
    futures = [writer.run(job) for job in jobs]
    await asyncio.sleep(0)  # hands them to the thread
    go.set()
    try:
        return (await asyncio.gather(first, *futures, return_exceptions=True))[1:]
    finally:
        writer.close()


async def test_job_with_a_bug_is_rolled_back_and_fails_no_other(desk):
    def refuse(_):
        raise NotFound

    outcomes = await as_one_group(desk, note("one"), note("two", KeyError()), refuse, note("three"))
    assert [o if isinstance(o, str) else type(o) for o in outcomes] == ["one", KeyError, NotFound, "three"]
    journal = "".join(desk.journal())
    assert [journal.count(f'"{name}"') for name in ("one", "two", "three")] == [1, 0, 1]


@pytest.mark.parametrize("failing", ["the next job", "the commit"])
async def test_no_result_leaves_a_group_that_was_not_committed(desk, failing):
    def fail(tx):
        if failing == "the commit":
            tx.save = lambda: tx.session.command("not sql")
        else:
            tx.session.command("not sql")

    outcomes = await as_one_group(desk, note("one"), fail)
    assert all(isinstance(outcome, StoreError) for outcome in outcomes)
    assert '"one"' not in "".join(desk.journal())
