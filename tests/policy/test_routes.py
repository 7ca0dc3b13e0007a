"""Listed routes: a list matches too little, and a cap too much."""

import pytest

from policy.changes import changes
from policy.document import PolicyError
from policy.origin import parse_target
from policy.prices import Price, parse_pattern
from tests.support.deciding import SHOP, outcome, policy, purchase

AMBIGUOUS = [
    "/v1/reports/../reports/a", "/v1/admin/../reports/a", "/v1/admin/%2e%2E/reports/a", "/v1/reports/./a",
    "/v1/reports/%252e%252e/admin", "/v1/reports/..%2Fadmin", "/v1/reports/a%2fb", "/v1/reports/a%5Cb",
    "/v1/reports/a;b", "/v1/reports/a%3Bb", "/v1/reports/..;/admin", "/v1/reports//a", "/v1/reports/a%00",
    "/v1/reports/a%3Fb", "/v1/reports/%c0%ae%c0%ae", "/v1/reports/%EF%BC%8E%EF%BC%8E", "/v1/reports/..%20/a",
    "/v1/reports/%%32%66",
]  # fmt: skip


def price(pattern):
    return Price(parse_pattern(pattern), 1)


@pytest.mark.parametrize(
    ("pattern", "request_line", "listed"),
    [
        ("GET /v1/reports/*", "GET /v1/reports/a/b?c=../d", True),
        ("GET /v1/reports/*", "GET /v1/reports", False),
        ("GET /v1/reports/*", "GET /V1/reports/a", False),
        ("GET /v1/reports/*", "GET /v1/%72eports/a", False),
        ("GET /v1/reports/*", "HEAD /v1/reports/a", False),
        ("/v1/report", "PUT /v1/report", True),
        ("/v1/report", "PUT /v1/report/", False),
        ("/v1/{id}", "GET /v1/a.b%20c", True),
        ("/v1/{id}", "GET /v1/", False),
        ("/v1/{id}", "GET /v1/a/b", False),
        ("/v1/{id}", "GET /v1/a/", False),
        ("/{id}/{id}/pdf", "GET /a/b/pdf", True),
        ("/{id}/{id}/pdf", "GET /a/b/c/pdf", False),
        ("/{id}/*.pdf", "GET /a/b/c.pdf", True),
        ("/a*a*a", "GET /aa", False),
        ("/a*a*a", "GET /aaa", True),
        ("/ab*ba", "GET /aba", False),
        ("/märz/{id}", "GET /m%c3%a4rz/1", True),
        ("/a%2Ab", "GET /axb", False),
    ],
)
def test_a_list_takes_its_routes_and_no_others(pattern, request_line, listed):
    method, path = request_line.split()
    assert price(pattern).lists(method, parse_target(SHOP + path)) is listed


@pytest.mark.parametrize("path", AMBIGUOUS)
def test_a_path_that_servers_read_in_different_ways_is_unlisted_and_capped(path):
    target = parse_target(SHOP + path)
    assert not price("*").lists("GET", target)
    assert price("/v1/reports/*").caps("GET", target) and price("/v1/reports/{id}").caps("GET", target)


def test_a_dot_segment_does_not_lead_out_of_a_cap():
    assert price("/v1/admin/*").caps("GET", parse_target(SHOP + "/v1/admin/%2e%2e/reports/a"))


def test_one_segments_price_does_not_cap_a_longer_route():
    assert price("/v1/{id}").caps("GET", parse_target(SHOP + "/V1/a/"))
    assert not price("/v1/{id}").caps("GET", parse_target(SHOP + "/v1/a/pdf"))


@pytest.mark.parametrize(
    ("setting", "expected"), [("", "allow"), ("ask", "ask route.unlisted"), ("deny", "deny route.unlisted")]
)
def test_a_payee_says_what_becomes_of_an_unlisted_route(setting, expected):
    rules = policy(payee='prices = { "GET /v1/report" = 0.01 }\n' + (f'unlisted = "{setting}"' if setting else ""))
    assert [outcome(rules), outcome(rules, url=SHOP + "/v2")] == ["allow", expected]


def test_a_payee_that_lists_no_route_has_only_unlisted_ones():
    assert outcome(policy(payee='unlisted = "deny"')) == "deny route.unlisted"


def test_prices_go_by_a_tools_name_and_by_its_servers_path():
    weather, other = (purchase(SHOP + "/mcp").target.for_tool(name) for name in ("get_weather", "get_news"))
    assert price("tool get_weather").lists("POST", weather) and price("TOOL get_*").caps("POST", other)
    assert not price("TOOL get_weather").lists("POST", other) and not price("TOOL get_weather").caps("POST", other)
    assert price("POST /mcp").caps("POST", weather)
    assert not price("TOOL *").lists("POST", parse_target(SHOP + "/mcp#get_weather"))


ITEMS = """prices = { "/*" = 0.02, "GET /items/{id}" = 0.01, "GET /items/premium" = 0.5, "GET /bulk/*" = 0.3, \
"/{id}/free" = 0, "GET /bulk/small" = 0.05 }
"""
OVERRIDES = ITEMS + 'overrides = ["get /items/premium", "GET /bulk/*"]'


@pytest.mark.parametrize(
    ("request_line", "most"),
    [
        ("GET /items/premium", "0.50"),
        ("GET /items/7", "0.01"),
        ("GET /items/Premium", "0.01"),
        ("GET /items/7/../premium", "0.01"),
        ("HEAD /items/premium", "0.01"),
        ("GET /bulk/a/b", "0.30"),
        ("GET /bulk/small", "0.05"),
        ("GET /bulk/free", "0.00"),
    ],
)
def test_an_override_lifts_only_wider_prices_and_only_for_what_it_lists(request_line, most):
    method, path = request_line.split()
    said = [outcome(policy(payee=OVERRIDES), url=SHOP + path, method=method, cost=c) for c in (most, most + "0001")]
    assert said == ["allow", "deny cap.price"]


def test_two_overrides_for_the_same_requests_leave_a_cap():
    rules = policy(payee='prices = { "/é" = 0.1, "/%C3%A9" = 0.1 }\noverrides = ["/é", "/%C3%A9"]')
    assert outcome(rules, url=SHOP + "/é", cost="0.11") == "deny cap.price"


def test_an_override_is_a_loosening_and_needs_a_price():
    plain, lifted = policy(payee=ITEMS), policy(payee=OVERRIDES)
    assert outcome(plain, url=SHOP + "/items/premium", cost="0.02") == "deny cap.price"
    assert {each.direction for each in changes(plain, lifted)} == {"looser"}
    assert {each.direction for each in changes(lifted, plain)} == {"tighter"}
    with pytest.raises(PolicyError, match=r"unknown route.*GET /items/premium"):
        policy(payee=ITEMS + 'overrides = "GET /items/premum"')
