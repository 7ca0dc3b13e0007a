"""The table of what sellers do, against every Python way in."""

from dataclasses import replace

import pytest

from tests.client import ways
from tests.sellers.check import check
from tests.sellers.market import Market
from tests.sellers.table import ROWS, rows_for

pytestmark = pytest.mark.slow

EVERY_ROW = rows_for("cookies", "redirects", "streams", "memory", "nameless", "leaving", "large_headers", "whole_402")


def fits_mcp(row):
    """Its tools take no long header, fetch nothing from a stranger, and have their quote as a maximum."""
    plain = all(not (call.token_bytes or call.max_amount) for call in row.calls)
    return (
        plain
        and not {"streams", "nameless"} & set(row.needs)
        and "{other}" not in repr(row)
        and row.name not in ("approved_then_dearer", "lost_then_dearer")
    )


# What the SDK's own transports decide before the client is asked, or keep from it.
BEYOND_THE_SDK = {
    "get_dropped_once",
    "headers_in_bare_json",
    "idempotency_key_names_the_purchase",
    "funds_are_missing_in_the_official_facilitators_words",
    "mpp_only",
    "402_that_is_no_offer",
    "402_whose_body_breaks_off",
    "paid_redirect_to_nothing",
}
# What they add to a paid request.
SDK_HEADERS = ("access-control-expose-headers", "payment-retry", "payment-recovery")
SDK_ROWS = [name for name in rows_for("redirects", "streams", "large_headers") if name not in BEYOND_THE_SDK]
SDK_ROWS += ["job_polled_with_the_same_payment"]

# httpx2 shares httpx's code. These rows are those in which its own classes take part.
HTTPX2_ROWS = [
    "post_is_repeated_whole",
    "cookie_set_by_the_402",
    "compressed_challenge_and_goods",
    "402_whose_body_breaks_off",
    "paid_redirect_to_storage",
    "server_sent_events",
    "get_dropped_once",
    "body_breaks_off",
    "seller_forges_the_outcome",
    "refusal_explains_itself_in_its_body",
]

WAYS = {
    ways.httpx_client: EVERY_ROW,
    ways.httpx_transport: EVERY_ROW,
    ways.async_httpx_client: EVERY_ROW,
    ways.httpx2_client: HTTPX2_ROWS,
    ways.async_httpx2_client: HTTPX2_ROWS,
    ways.sdk_httpx_drop_in: EVERY_ROW,
    ways.sdk_requests_drop_in: EVERY_ROW,
    # Each command is a new process that leaves nothing on disk, so it cannot echo an earlier 402's own extension.
    ways.shell: [name for name in EVERY_ROW if not name.startswith("whole_payload_is_compared")],
    ways.mcp: [name for name in EVERY_ROW if fits_mcp(ROWS[name])],
    # The caller follows a redirect to a stranger by itself, where the proxy does not see how it ends.
    ways.proxy: [name for name in EVERY_ROW if name != "paid_redirect_to_another_paywall"],
    ways.sdk_own_httpx: SDK_ROWS,
    ways.sdk_own_requests: SDK_ROWS,
}


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    with Market(tmp_path_factory.mktemp("market")) as market:
        yield market


@pytest.mark.parametrize(
    ("way", "row"), [pytest.param(way, row, id=f"{way.__name__}-{row}") for way, rows in WAYS.items() for row in rows]
)
def test_no_way_in_has_an_outcome_of_its_own(market, way, row):
    play = market.sellers.play(row)
    if way is ways.mcp:
        # The quote is one more request, before those that the row counts.
        play.row = replace(play.row, unpaid=(play.row.unpaid[0], *play.row.unpaid))

    def buying(order):
        seen = caller.buy(order)
        for received in play.received if way in (ways.sdk_own_httpx, ways.sdk_own_requests) else ():
            for name in SDK_HEADERS:
                received.headers.pop(name, None)
        return seen

    with market.caller(way, play) as caller:
        check(play, caller, buying)
