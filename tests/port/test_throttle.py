"""Each caller's share and the counts of refusals, with no daemon."""

import asyncio
import gc
from contextlib import suppress
from unittest import mock

import pytest
from structlog.testing import capture_logs

from signerd.core.actors import Caller
from signerd.errors import Throttled
from signerd.port import throttle
from signerd.port.refusals import Refusals
from signerd.port.throttle import MAX_ACTIVE, MAX_WIDENING, Throttle
from signerd.settings.sections import ThrottleSettings

OWN, WORKER, OTHER = Caller("a"), Caller("a", "t1", "researcher"), Caller("b")


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


class Held:
    """Work that starts when it is admitted, and ends when the test says."""

    def __init__(self):
        self.started, self.end = [], asyncio.Event()

    def call(self, lane, task=None, size=0):
        async def work():
            self.started.append(task)
            await self.end.wait()

        return asyncio.create_task(lane.in_gate(task, size, work))


async def test_a_caller_that_hangs_up_gets_no_more_places_in_the_gate():
    lane, held = Throttle(ThrottleSettings()).share(OWN, False).part("researcher"), Held()
    for _ in range(3):
        calls = [held.call(lane) for _ in range(2 * MAX_ACTIVE)]
        await settle()
        for call in calls:
            call.cancel()
        await settle()
    assert len(held.started) == MAX_ACTIVE
    held.end.set()
    await asyncio.wait_for(held.call(lane, size=2**20), 10)  # which needs every place


async def test_a_gateway_is_bounded_and_one_agent_or_task_does_not_shut_out_its_others():
    share, held = Throttle(ThrottleSettings()).share(OWN, False), Held()
    calls = [held.call(share.part("first"), "greedy") for _ in range(3 * MAX_ACTIVE)]
    calls.append(held.call(share.part("first"), "modest"))
    calls += [held.call(share.part(f"agent{number}")) for number in range(500)]
    await settle()
    assert (held.started.count("greedy"), len(held.started)) == (MAX_ACTIVE, 2 * MAX_ACTIVE)
    held.end.set()
    await asyncio.gather(*calls)
    assert [task for task in held.started if task].index("modest") <= MAX_ACTIVE + 1


def test_a_gateway_has_the_allowance_of_only_a_few_agents():
    share, allowed = Throttle(ThrottleSettings(unpaid_burst=10, unpaid_per_second=1e-6)).share(OWN, False), 0
    with pytest.raises(Throttled):
        for number in range(1000):
            lane = share.part(f"agent{number % 100}")
            lane.check_unpaid()
            lane.take_unpaid()
            allowed += 1
    assert allowed == 10 * MAX_WIDENING


def test_a_worker_uses_up_only_its_jobs_share_and_not_its_openers_means_to_close_it():
    limits = Throttle(ThrottleSettings(calls_burst=1, calls_per_second=1e-6))
    for stops in (False, True):
        limits.share(WORKER, stops).received(0)
    with pytest.raises(Throttled, match="job"):
        limits.share(WORKER._replace(task="below", outermost=WORKER.task), False).admit(writes=False)
    for caller, stops in ((OWN, False), (OWN, True), (OTHER, False), (WORKER._replace(task="t2"), False)):
        limits.share(caller, stops).admit(writes=False)


def test_each_wider_share_leaves_room_for_the_neighbours_of_one_that_is_used_up():
    whole = Throttle(ThrottleSettings(unpaid_burst=10, unpaid_per_second=1e-6)).share(OWN, False)

    def allowed(shares):
        count = 0
        for share in shares:
            with suppress(Throttled):
                while not share.check_unpaid():
                    share.take_unpaid()
                    count += 1
        return count

    assert allowed([whole.part("gateway", "acme", "job")]) == 10
    assert allowed(whole.part("gateway", "acme", f"job{number}") for number in range(50)) == 10
    assert allowed(whole.part("gateway", f"c{number}") for number in range(10_000)) == 10
    assert allowed(whole.part(f"agent{number}") for number in range(50)) == 10
    assert len(whole._parts) <= throttle._MAX_PARTS


def entries_allowed(share, most=10_000):
    count = 0
    with suppress(Throttled):
        while count < most:
            share.check_entries()
            share.take_entries(1)
            count += 1
    return count


def test_entries_that_pay_nothing_are_bounded_for_the_agent_and_no_job_or_customer_takes_them_all():
    whole = Throttle(ThrottleSettings(entries_per_day=400)).share(OWN, False)
    assert entries_allowed(whole.part("gateway", "acme", "job")) == 200
    assert entries_allowed(whole.part("gateway", "acme")) == 100
    assert sum(entries_allowed(whole.part("gateway", f"c{number}", "job")) for number in range(5000)) == 100
    assert entries_allowed(whole.part("another")) == 400


def test_an_agent_whose_jobs_pay_now_and_then_never_runs_out_of_entries():
    whole = Throttle(ThrottleSettings(entries_per_day=400)).share(OWN, False)
    for number in range(1000):
        assert entries_allowed(whole.part("researcher"), most=19) == 19
        whole.part("researcher", None, f"job{number}").paid()
    assert entries_allowed(whole.part("researcher")) == 400


def test_past_the_days_entries_a_flood_of_retries_slows_its_own_caller_alone():
    whole = Throttle(ThrottleSettings(entries_per_day=400, unpaid_per_second=1e-6)).share(OWN, False)
    flooder, retries = whole.part("researcher", None, "job"), 0
    with pytest.raises(Throttled, match="job"):
        for retries in range(2000):  # noqa: B007
            flooder.check_unpaid()
            flooder.take_entries(1)
    assert retries == 200 + 20
    neighbour = whole.part("researcher", None, "other")
    assert entries_allowed(neighbour) == 200
    neighbour.check_unpaid()


async def test_a_job_that_wastes_time_is_paced_and_its_neighbours_are_not():
    limits, held = Throttle(ThrottleSettings()), Held()
    limits.saw("a"), limits.saw("b")
    costly, modest = (limits.share(WORKER._replace(task=name), False) for name in ("costly", "modest"))
    with pytest.raises(Throttled, match="job has had more"):
        for _ in range(100):
            costly.admit(writes=True)
            costly.charge(0.01)
    calls = held.call(costly, "costly"), held.call(modest, "modest")
    await settle()
    assert held.started == ["modest"]
    held.end.set()
    calls[0].cancel()
    await calls[1]


async def test_time_is_charged_only_while_another_credential_calls():
    limits, held = Throttle(ThrottleSettings()), Held()
    share = limits.share(OWN, False)
    limits.saw("a")
    share.charge(60)
    share.admit(writes=True)
    limits.saw("b"), limits.saw("a")
    share.charge(60)
    calls = held.call(share.part("researcher"), "costly"), held.call(limits.share(OTHER, False).part("writer"), "other")
    await settle()
    assert held.started == ["other"]
    with pytest.raises(Throttled, match="share"):
        share.admit(writes=True)
    held.end.set()
    # A debt is forgiven once nobody else is there to be protected.
    with mock.patch.object(throttle, "CONTENDED_FOR", 0):
        share.admit(writes=True)
        await asyncio.wait_for(asyncio.gather(*calls), 10)


async def test_a_credential_that_pays_is_never_paced_and_one_that_does_not_is():
    limits, held = Throttle(ThrottleSettings()), Held()
    shares = {"pays": limits.share(OWN, False), "is denied": limits.share(OTHER, False)}
    limits.saw("a"), limits.saw("b")
    shares["is denied"].charge(60)
    for _ in range(10_000):
        with shares["pays"].under_way(3):  # Inspect, Authorize and ReportSettlement
            shares["pays"].charge(0.005)
            shares["pays"].paid()
    calls = [held.call(share.part("researcher"), name) for name, share in shares.items()]
    await settle()
    assert held.started == ["pays"]
    # Nor can it save up what it earns.
    shares["pays"].charge(30)
    with pytest.raises(Throttled, match="share"):
        shares["pays"].admit(writes=True)
    held.end.set()
    calls[1].cancel()
    await calls[0]


async def test_a_job_that_floods_its_connections_is_not_read_and_its_neighbour_is():
    limits = Throttle(ThrottleSettings())
    flooder, neighbour = limits.pace(WORKER), limits.pace(WORKER._replace(task="t2"))
    for _ in range(1000):
        flooder.charge(0.005)
    waits = [asyncio.create_task(pace.wait(None)) for pace in (flooder, neighbour)]
    await settle()
    assert [each.done() for each in waits] == [False, True]
    for number in range(100):
        limits.pace(WORKER._replace(task=f"job{number}")).charge(0.09)
    waits.append(asyncio.create_task(neighbour.wait(None)))
    await settle()
    assert not waits[-1].done()
    for each in waits:
        each.cancel()


def test_a_day_of_refusals_for_many_agents_is_few_entries_and_loses_no_count():
    now, entries = 0, []
    refusals = Refusals(lambda: now)
    for now in range(0, 86_400, 5):
        refusals.count("f" * 64, f"agent{now % 1000}", "RESOURCE_EXHAUSTED")
        refusals.journaled(due := refusals.due())
        entries += due.values()
    assert len(entries) < 1500
    assert sum(entries) + sum(refusals.due(everything=True).values()) == 86_400 // 5


@pytest.mark.parametrize(("error", "logged"), [(Throttled("An answer like any other."), 0), (KeyError("a bug"), 1)])
async def test_work_that_fails_after_its_caller_hung_up_is_logged_only_if_it_is_a_bug(caplog, error, logged):
    lane, end = Throttle(ThrottleSettings()).share(OWN, False).part("researcher"), asyncio.Event()

    async def work():
        await end.wait()
        raise type(error)(*error.args)

    with capture_logs() as logs:
        call = asyncio.create_task(lane.in_gate(None, 0, work))
        await settle()
        call.cancel()
        await settle()
        end.set()
        await settle()
        del call
        gc.collect()
    assert (len(logs), caplog.records) == (logged, [])
