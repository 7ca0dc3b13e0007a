"""The table of what sellers do, against every Python way in."""

import pytest

from tests.client import ways
from tests.sellers.check import check
from tests.sellers.table import ROWS, rows_for

pytestmark = pytest.mark.slow

EVERY_ROW = rows_for("cookies", "redirects", "streams", "memory")


def fits_mcp(row):
    """Its tools take no headers, other methods or maximum of their own, and fetch nothing from a stranger."""
    plain = all(call.method in ("GET", "POST") and not call.headers and not call.max_amount for call in row.calls)
    return plain and "streams" not in row.needs and "{other}" not in repr(row)


# What the SDK's own transports decide before the client is asked, or keep from it.
BEYOND_THE_SDK = {
    "get_dropped_once",
    "idempotency_key_names_the_purchase",
    "mpp_only",
    "402_that_is_no_offer",
}
SDK_ROWS = [name for name in rows_for("redirects", "streams") if name not in BEYOND_THE_SDK]

WAYS = {
    ways.httpx_client: EVERY_ROW,
    ways.httpx_transport: EVERY_ROW,
    ways.async_httpx_client: EVERY_ROW,
    ways.sdk_httpx_drop_in: EVERY_ROW,
    ways.sdk_requests_drop_in: EVERY_ROW,
    ways.shell: EVERY_ROW,
    ways.mcp: [name for name in EVERY_ROW if fits_mcp(ROWS[name])],
    ways.sdk_own_httpx: SDK_ROWS,
    ways.sdk_own_requests: SDK_ROWS,
}


@pytest.fixture(scope="module")
def buy(request, world):
    with request.param(world.credential("researcher")) as buying:
        yield buying


@pytest.mark.parametrize(
    ("buy", "row"),
    [pytest.param(way, row, id=f"{way.__name__}-{row}") for way, rows in WAYS.items() for row in rows],
    indirect=["buy"],
)
def test_no_way_in_has_an_outcome_of_its_own(world, buy, row):
    check(world.table.play(row), buy, lambda approval_id: world.answer(approval_id, True))
