"""Listing payments page by page, on both databases."""

from unittest import mock

from signerd.core import tasks
from signerd.queries.payments import Query, every_payment, total
from tests.support.desk import HOUR, START


def test_pages_give_what_one_query_gives(desk):
    for agent in ("researcher", "writer") * 3:
        desk.paid(agent=agent)
        desk.wait(HOUR)
    cases = {
        Query(): [6, 5, 4, 3, 2, 1],
        Query(agents=("writer",), state="signed"): [6, 4, 2],
        Query(since=START + HOUR, until=START + 5 * HOUR): [5, 4, 3, 2],
        Query(team="none", disputed=True, outside=True): [],
    }
    with desk.store.read() as tx:
        for wanted, ids in cases.items():
            assert [each.id for each in every_payment(tx, wanted, 10)] == ids
            with mock.patch("signerd.queries.payments.PAGE", 2):
                assert [each.id for each in every_payment(tx, wanted)] == ids


def test_a_task_with_many_below_it_has_all_their_payments(desk):
    job = desk.open_task()
    for by in (job, *(desk.open_task(by=job) for _ in range(2)), desk.open_task()):
        desk.paid(by=by)
    query = Query(task=desk.do(tasks.get, job.task))
    for few in (1, 500):
        with mock.patch("signerd.queries.payments.FEW_TASKS", few):
            assert desk.do(total, query).spent == 30_000
