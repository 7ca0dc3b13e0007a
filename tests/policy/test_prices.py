import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.origin import parse_target
from policy.prices import Price, parse_pattern
from tests.support.deciding import SHOP


def matches(pattern, method, path):
    return Price(parse_pattern(pattern), 1).caps(method, parse_target(SHOP + path))


@pytest.mark.parametrize(
    "path",
    ["/v1/report", "/v1/report/", "//v1///report", "/V1/Report", "/v1/%72eport", "/v1/%2572eport", "/v1%2Freport",
     "/v1/x/../report", "/v1/x%2F..%2Freport", "/v1;a=b/report;c", "/v1%5Creport", "/v1/report?x=1"],
)  # fmt: skip
@pytest.mark.parametrize("method", ["GET", "get", "HEAD"])
def test_respelling_a_request_does_not_dodge_its_price(method, path):
    assert matches("get /v1/report/", method, path)


@pytest.mark.parametrize(
    ("pattern", "request_line", "expected"),
    [
        ("GET /v1/*", "GET /v1/a/b", True),
        ("GET /v1/*", "GET /v1", True),
        ("GET /v1/*", "GET /v1/a%2F..%2F..%2Fb", True),
        ("GET /v1/*", "GET /v10/a", False),
        ("GET /v1/*", "POST /v1/a", False),
        ("/v1/*/pdf", "POST /v1/a/pdf", True),
        ("* /v1/report", "PUT /v1/reports", False),
        ("GET /", "GET /", True),
        ("GET /", "GET /a", False),
        ("POST *", "POST /a", True),
        ("/märz/[1]", "GET /m%C3%A4rz/[1]", True),
        ("/[ab]", "GET /a", False),
    ],
)
def test_a_price_covers_its_requests_and_no_others(pattern, request_line, expected):
    assert matches(pattern, *request_line.split()) is expected


@pytest.mark.parametrize(
    "pattern",
    ["", "GET", "v1/a", "GTE /a", "GET /a?b=1", "GET /{name}", "GET /a{id}", "/*/{id}", "GET /:id", SHOP + "/a"],
)
def test_a_pattern_that_could_never_match_is_refused(pattern):
    with pytest.raises(ValueError, match=r"Write|Remove|Leave"):
        parse_pattern(pattern)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("abZ9-_~/"), st.booleans()), max_size=12))
def test_no_percent_encoding_dodges_a_price(letters):
    plain = "".join(letter for letter, _ in letters)
    encoded = "".join(f"%{ord(letter):02x}" if encode else letter for letter, encode in letters)
    assert matches("GET /" + plain, "GET", "/" + encoded)


@pytest.mark.parametrize(
    ("pattern", "path"), [("/v1/*2026*", "/v1/a%2026"), ("/*/*0*", "/v/e\u3002ar/"), ("/v1/%7Bid%7Dx", "/v1/{id}x")]
)
def test_a_route_that_lists_a_request_also_caps_it(pattern, path):
    price, target = Price(parse_pattern(pattern), 0), parse_target(SHOP + path)
    assert price.lists("GET", target) and price.caps("GET", target)
