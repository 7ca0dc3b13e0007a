"""Listing payments page by page, on both databases."""

from unittest import mock

from signerd.queries import listings
from signerd.queries.listings import Wanted
from tests.support.desk import HOUR, START


def test_pages_give_what_one_query_gives(desk):
    for agent in ("researcher", "writer") * 3:
        desk.paid(agent=agent)
        desk.wait(HOUR)
    cases = {
        Wanted(): [6, 5, 4, 3, 2, 1],
        Wanted(agents=("writer",), state="signed"): [6, 4, 2],
        Wanted(period=(START + HOUR, START + 5 * HOUR)): [5, 4, 3, 2],
        Wanted(team="none", disputed=True, outside=True): [],
    }
    with desk.store.read() as tx:
        for wanted, ids in cases.items():
            assert [each.id for each in listings.newest_first(tx, wanted, 10)] == ids
            with mock.patch.object(listings, "PAGE", 2):
                assert [each.id for each in listings.newest_first(tx, wanted)] == ids
