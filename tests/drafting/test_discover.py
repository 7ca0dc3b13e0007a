"""`signerd payee add --discover`, and what `payee check` makes of a seller's lists."""

import base64
import gzip
import itertools
import json
import re

import pytest

from policy.address import parse_address
from policy.load import load_policy
from signerd.drafting.discovery import formats, listed_routes, survey
from signerd.drafting.discovery.openapi import read_openapi
from signerd.x402.challenge import Challenge
from tests.support.signer import PAYEE, STRANGER, USDC, challenge
from tests.support.tools import ROOT

AGENT = '[agents.researcher]\npayees = "*"\nnetworks = "base-sepolia"\nmax_payment = 1\nbudgets.day = 5\n'
NOT_FOUND = 404, {}, b""


def sample(name, seller):
    text = (ROOT / "tests/data/discovery" / name).read_text()
    return json.loads(text.replace("https://tides.example", seller.origin))


def asking(document):
    return 402, {"PAYMENT-REQUIRED": base64.b64encode(json.dumps(document).encode()).decode()}, b""


def paid(amount="0.01", **more):
    return {"x-payment-info": {"price": {"mode": "fixed", "currency": "USD", "amount": amount}}, **more}


def openapi(paths, **more):
    """`paths` has each operation by its method and path."""
    document = {"openapi": "3.1.0", "paths": {}, **more}
    for route, operation in paths.items():
        method, path = route.split(" ", 1)
        document["paths"].setdefault(path, {})[method.lower()] = operation
    return document


class Operator:
    def __init__(self, cli, seller, file):
        self._cli, self.seller, self.file = cli, seller, file

    def lists(self, paths, **more):
        self.seller.publishes("/openapi.json", openapi(paths, **more))

    def discover(self, *flags, at="", typed=None):
        yes = ["--yes"] if typed is None else []
        arguments = self.seller.origin + at, "--discover", "--policy", self.file, *flags, *yes
        return self._cli("payee", "add", *arguments, input=typed)

    def check(self, *flags):
        """The exit code, and each tag by its route."""
        ran = self._cli("payee", "check", "--policy", self.file, "--json", *flags)
        found = json.loads(ran.out)
        tags = {each["request"]: problem["tag"] for each in found["probes"] for problem in each["problems"]}
        assert found["ok"] == (ran.code == 0)
        return ran.code, tags | {each["route"]: each["tag"] for each in found["routes"]}

    @property
    def payee(self):
        return load_policy(self.file.read_text()).pins[self.seller.origin]

    @property
    def prices(self):
        return {price.pattern: price.cap for price in self.payee.prices}

    def inputs(self, pattern):
        return {f"{each.place} {each.name}": each.written for each in self.payee.routes[pattern].inputs}

    @property
    def effects(self):
        return [f"{method} {path}" for method, path, *_ in self.seller.seen if method != "GET"]


@pytest.fixture
def me(cli, seller, tmp_path):
    (file := tmp_path / "policy.toml").write_text(AGENT)
    return Operator(cli, seller, file)


@pytest.fixture
def tides(me, seller):
    seller.default = NOT_FOUND
    seller.publishes("/openapi.json", sample("openapi.json", seller))
    seller.publishes("/.well-known/x402", sample("well-known-x402.json", seller))
    terms = sample("payment-required.json", seller)
    seller.answers["/tides/oslo"] = asking(terms)
    seller.sells("POST /forecast", 30_000, terms["accepts"][0]["payTo"])
    seller.answers["/chart"] = 402, {"WWW-Authenticate": 'Payment id="a", method="tempo"'}, b""
    return me


def row(ran, route):
    return next(line for line in ran.out.splitlines() if re.match(rf"(\d+ +)?{re.escape(route)} ", line))


def test_the_samples_are_pinned_with_no_request_that_could_have_an_effect(tides):
    ran = tides.discover()
    assert (ran.code, tides.effects) == (0, []), ran
    assert tides.prices == {"GET /tides/{id}": 10_000, "POST /forecast": 200_000}
    assert tides.payee.pay_to == {"0x70997970C51812dc3A010C7d01b50e0d17dc79C8"}
    assert tides.inputs("GET /tides/{id}") == {"path port": "string", "query unit": "optional string"}
    assert tides.inputs("POST /forecast") == {"body days": "optional integer"}
    assert "live 402" in row(ran, "GET /tides/{id}") and "NOT ASKED" in row(ran, "POST /forecast")
    assert "MPP" in row(ran, "GET /chart")
    assert tides.check() == (0, {"POST /forecast": "not_asked"}) and tides.effects == []
    assert tides.check("--allow-effects") == (0, {}) and tides.effects == ["POST /forecast"]


def test_a_varying_price_is_pinned_as_quoted_unless_the_listed_most_is_chosen(tides):
    ran = tides.discover("--allow-effects")
    assert tides.prices["POST /forecast"] == 30_000 and "above 0.03 USD will be denied" in ran.out
    assert tides.check()[0] == 0 and tides.effects == ["POST /forecast"] * 2
    assert tides.discover("--allow-effects", "--listed-max", "--raise-price").code == 0
    assert tides.prices["POST /forecast"] == 200_000


@pytest.mark.parametrize(
    ("typed", "prices", "effects"),
    [
        ("9\n3\ny\n", {"GET /tides/{id}": 10_000}, 0),
        ("2-3\nn\ny\n", {"GET /tides/{id}": 10_000, "POST /forecast": 200_000}, 0),
        ("2\ny\nn\ny\n", {"POST /forecast": 30_000}, 2),
        ("\ny\ny\ny\n", {"GET /tides/{id}": 10_000, "POST /forecast": 200_000}, 2),
    ],
)
def test_the_operator_chooses_at_the_terminal(tides, typed, prices, effects):
    ran = tides.discover(typed=typed)
    assert (ran.code, tides.prices, len(tides.effects)) == (0, prices, effects), ran


@pytest.mark.parametrize("typed", ["", "none\n", "all\nn\nn\n"])
def test_without_a_yes_nothing_is_sent_or_written(tides, typed):
    assert (tides.discover(typed=typed).code, tides.file.read_text(), tides.effects) == (1, AGENT, [])


def test_a_script_chooses_by_pattern(tides):
    assert "lists no route like" in tides.discover("--skip", "/forcast").err
    assert "no other route of this seller has given an address" in tides.discover("--only", "POST *").err
    assert tides.discover("--only", "/chart").code == 1 and tides.file.read_text() == AGENT
    assert tides.discover("--only", "GET /tides/{port}", "--allow-effects").code == 0
    assert ([*tides.prices], tides.effects) == (["GET /tides/{id}"], [])


def test_running_it_again_adds_what_is_new_and_loses_nothing(me, seller):
    query = {"parameters": [{"name": "q", "in": "query", "schema": {"type": "string"}}]}
    me.lists({"GET /a": paid(**query), "GET /old": paid(), "GET /unwanted": paid()})
    me.discover("--skip", "/unwanted")
    text = me.file.read_text().replace('"GET /a" = "0.01"', '"GET /a" = "0.50"  # room')
    me.file.write_text(text := text.replace('q = "optional string"', 'q = "string"'))
    assert "already" in me.discover().out and me.file.read_text() == text and me.check() == (0, {})
    query["parameters"].append({"name": "page", "in": "query", "schema": {"type": "integer"}})
    me.lists({"GET /a": paid(**query), "GET /unwanted": paid(), "GET /new": paid()})
    assert me.check() == (0, {"GET /new": "new_route", "GET /old": "vanished"})
    seller.answers["/old"] = NOT_FOUND
    assert me.check() == (1, {"GET /new": "new_route", "GET /old": "vanished"})
    assert me.discover().code == 0 and "# room" in me.file.read_text()
    assert me.prices == {"GET /a": 500_000, "GET /old": 10_000, "GET /new": 10_000}
    assert me.inputs("GET /a") == {"query q": "string", "query page": "optional integer"}
    me.discover("--only", "/unwanted")
    assert "GET /unwanted" in me.prices and me.payee.skipped == ()


def test_check_follows_routes_that_have_no_probe(me, seller):
    routes = {"GET /a/{name}": paid(), "POST /b": paid(), "POST /c": paid()}
    me.lists(routes)
    me.discover()
    assert me.payee.probes == ()
    seller.sells("/a/1", pay_to=STRANGER)
    me.lists({"GET /a/{name}": paid(), "POST /b": paid("0.02"), "DELETE /d": paid()})
    tags = {"GET /a/{id}": "new_address", "POST /b": "over_cap", "POST /c": "vanished", "DELETE /d": "new_route"}
    assert (me.check(), me.effects) == ((1, tags), [])
    me.check("--allow-effects")
    assert me.effects == ["POST /b"]
    seller.answers["/openapi.json"] = 503, {}, b""
    assert me.check() == (1, {"/openapi.json": "no_list"})


def test_check_tells_a_payee_that_was_pinned_by_url_of_new_routes_and_does_not_fail(me, cli, seller):
    cli("payee", "add", f"{seller.origin}/unlisted", "--policy", me.file, "--yes")
    me.lists({"GET /new": paid()})
    assert me.check() == (0, {"GET /new": "new_route"})


@pytest.mark.parametrize(
    ("info", "price", "is_pinned"),
    [
        ({"price": {"mode": "fixed", "currency": "USD", "amount": "2"}, "protocols": ["x402"]}, "2.00", True),
        ({"price": "$0.25", "pricingMode": "fixed"}, "0.25", True),
        ({"price": {"mode": "dynamic", "currency": "USD", "min": "0.01"}}, "-", False),
        ({"price": {"mode": "fixed", "currency": "EUR", "amount": "2"}}, "-", False),
        ({"price": {"mode": "fixed", "amount": "0.10"}, "protocols": [{"mpp": {}}]}, "0.10", False),
        ({"offers": [{"method": "x402", "intent": "charge", "amount": "50000", "currency": USDC}]}, "0.05", True),
        ({"method": "evm", "intent": "charge", "amount": "2", "currency": USDC.lower()}, "0.000002", False),
        ({"offers": [{"method": "x402", "intent": "charge", "amount": None, "currency": USDC}]}, "-", False),
        ({"offers": [{"method": "x402", "intent": "charge", "amount": "5", "currency": STRANGER}]}, "-", False),
    ],
)
def test_each_dialect_is_read_in_its_own_unit(me, info, price, is_pinned):
    me.lists({"GET /a": paid("9.99"), "POST /b": {"x-payment-info": info}})
    assert row(me.discover(), "POST /b").split()[2] == price
    assert (me.prices["GET /a"], "POST /b" in me.prices) == (10_000, is_pinned)


@pytest.mark.parametrize(
    ("more", "path"),
    [
        ({"servers": [{"url": "OTHER/v9"}, {"url": "OWN/v1/"}]}, "/v1/a"),
        ({"servers": [{"url": "/api/{v}", "variables": {"v": {"default": "v2"}}}]}, "/api/v2/a"),
        ({"servers": [{"url": "v3"}]}, "/docs/v3/a"),
        ({"servers": [{"url": "OTHER/v9"}]}, "/v9/a"),
        ({"swagger": "2.0", "basePath": "/v4"}, "/v4/a"),
        ({}, "/a"),
    ],
)
def test_a_route_is_below_its_server(me, seller, other, more, path):
    more = json.loads(json.dumps(more).replace("OWN", seller.origin).replace("OTHER", other.origin))
    seller.publishes("/docs/api.json", openapi({"GET /a": paid()}, **more))
    assert me.discover(at="/docs/api.json").code == 0
    assert ([*me.prices], me.payee.route_lists, other.seen) == ([f"GET {path}"], ("/docs/api.json",), [])
    assert me.check() == (0, {})


def test_references_are_followed_within_the_file_and_may_be_circular(me, seller):
    def ref(name):
        return {"$ref": f"#/components/{name}"}

    node = {"required": ["next", "tags"], "properties": {"next": ref("node"), "tags": ref("a~1b"), "x": ref("loop")}}
    components = {
        "node": {"allOf": [node, ref("node"), {"properties": {"n": {"anyOf": [{"type": "null"}, ref("int")]}}}]},
        "a/b": {"type": "array", "items": {"type": "string"}},
        "int": {"type": ["integer", "null"]},
        "loop": ref("loop"),
        "body": {"content": {"application/json; charset=utf-8": {"schema": ref("node")}}},
        "city": {"name": "city", "in": "query", "required": True, "schema": {"enum": ["Oslo"]}},
    }
    me.lists(
        {"POST /a": paid(requestBody=ref("body"), parameters=[ref("city"), ref("nowhere")])}, components=components
    )
    assert me.discover("--allow-effects").code == 0
    assert me.inputs("POST /a") == {
        **{"query city": "string", "body next": "object", "body tags": "string[]"},
        **{"body x": "optional any", "body n": "optional integer"},
    }
    _, path, body, _ = seller.seen[-1]
    assert (path, json.loads(body)["tags"]) == ("/a?city=Oslo", ["test"])


@pytest.mark.parametrize(
    ("template", "pattern", "names"),
    [
        ("/a/{x}/b/{y}", "/a/{id}/b/{id}", ["x", "y"]),
        ("/files/{name}.json", "/files/{id}", ["name.json"]),
        ("/a/:x/<int:y>/[z]", "/a/{id}/{id}/{id}", ["x", "y", "z"]),
        ("/a/{x}/{x}/*", "/a/{id}/{id}/{id}", ["x", "x_2", "id"]),
        ("/v1/text:embed", "/v1/text:embed", []),
        ("/2024/café", "/2024/caf%C3%A9", []),
    ],
)
def test_a_template_becomes_a_pattern(me, template, pattern, names):
    me.lists({f"GET {template}": paid()})
    assert me.discover().code == 0 and [*me.prices] == [f"GET {pattern}"]
    assert [each.name for route in me.payee.routes.values() for each in route.inputs] == names


@pytest.mark.parametrize(
    ("at", "document"),
    [
        ("x402", {"version": 1, "resources": ["OWN/a", "OWN/b/:name"]}),
        ("x402.json", {"x402Version": 2, "resources": [{"url": "OWN/a", "method": "get"}, {"url": "/b/{name}"}]}),
        ("x402", {"resources": ["GET /a", "GET OWN/b/{name}", 7, "Buy now"]}),
        ("x402", {"items": [{"resource": "OWN/a"}, {"resource": "OWN/b/17"}]}),
        ("x402", {"endpoints": {"GET /a": {}, "/b/:name": {"method": "GET"}}}),
        ("x402", ["/a", "/b/17", "/b/18"]),
    ],
)
def test_the_well_known_list_is_read_in_its_forms(me, seller, at, document):
    seller.publishes(f"/.well-known/{at}", json.loads(json.dumps(document).replace("OWN", seller.origin)))
    assert me.discover().code == 0 and [*sorted(me.prices)] == ["GET /a", "GET /b/{id}"]
    assert me.check() == (0, {})


def test_bazaar_data_gives_a_bare_url_its_template_and_inputs_but_no_other_path(me, seller):
    terms = sample("payment-required.json", seller)
    seller.answers["/tides/oslo"] = seller.answers["/news"] = asking(terms)
    seller.publishes("/.well-known/x402", ["/news"])
    assert me.discover(at="/tides/oslo").code == 0 and {*me.prices} == {"GET /tides/{id}", "GET /news"}
    assert me.inputs("GET /tides/{id}") == {"path port": "string", "query unit": "optional string"}


def test_a_version_1_challenge_names_its_method_and_fields(me, seller):
    offer = {"scheme": "exact", "network": "base-sepolia", "maxAmountRequired": "5", "asset": USDC, "payTo": PAYEE}
    about = {"method": "POST", "bodyType": "json", "bodyFields": {"q": {"type": "string", "required": True}}}
    body = json.dumps({"x402Version": 1, "accepts": [offer | {"outputSchema": {"input": about}}]}).encode()
    seller.answers["/ask"] = 402, {"Content-Encoding": "gzip"}, gzip.compress(body)
    seller.publishes("/.well-known/x402", ["/ask"])
    assert me.discover().code == 0 and (me.prices, me.effects) == ({"POST /ask": 5}, [])
    assert me.inputs("POST /ask") == {"body q": "string"}


def test_only_what_is_sold_is_pinned(me, seller):
    me.lists({"GET /a": {}, "GET /health": {}, "GET /users/{id}": {}, "POST /b": {}})
    seller.answers |= {"/health": (200, {}, b""), "/users/1": NOT_FOUND}
    ran = me.discover()
    assert [*me.prices] == ["GET /a"] and "NOT ASKED" in row(ran, "POST /b") and "/health" not in ran.out
    me.lists({"GET /a": paid(), "DELETE /account": {}})
    assert me.discover("--allow-effects").code == 0 and me.effects == []


def test_a_template_that_needs_a_real_value_is_marked(me, seller):
    me.lists({"GET /a": paid(), "GET /b/{id}": paid("0.03"), "GET /gone": paid()})
    seller.answers["/b/1"] = seller.answers["/gone"] = NOT_FOUND
    assert "NOT ASKED" in row(me.discover(), "GET /b/{id}")
    assert me.prices == {"GET /a": 10_000, "GET /b/{id}": 30_000}
    assert me.check() == (0, {"GET /b/{id}": "not_asked"})


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("first", ["/items/{name}", "/items/premium", None])
def test_a_dear_route_and_a_cheap_pattern_around_it_each_keep_their_price(me, seller, method, first):
    seller.sells("/items/premium", 500_000)
    routes = {"GET /a": paid(), f"{method} /items/{{name}}": paid(), f"{method} /items/premium": paid("0.50")}
    if first:
        me.lists({route: routes[route] for route in ("GET /a", f"{method} {first}")})
        me.discover()
    me.lists(routes)
    ran = me.discover()
    if first == "/items/{name}":
        assert (ran.code, "--raise-price" in ran.err, len(me.prices)) == (1, True, 2)
        ran = me.discover("--raise-price")
    assert (ran.code, "will be denied (" in ran.out) == (0, False), ran
    assert me.prices == {"GET /a": 10_000, f"{method} /items/{{id}}": 10_000, f"{method} /items/premium": 500_000}
    assert me.check("--allow-effects") == (0, {}) and "already" in me.discover().out


@pytest.mark.parametrize("has_template", [False, True])
def test_a_dear_url_beside_cheap_ones_does_not_raise_their_pattern(me, seller, has_template):
    if has_template:
        me.lists({"GET /items/{name}": paid()})
    seller.sells("/items/premium", 500_000)
    seller.publishes("/.well-known/x402", ["/items/17", "/items/premium", "/items/18"])
    assert me.discover().code == 0 and me.check() == (0, {})
    assert me.prices == {"GET /items/{id}": 10_000, "GET /items/premium": 500_000}
    assert "already" in me.discover().out


def test_a_quote_above_the_listed_price_is_pointed_out(me, seller):
    me.lists({"GET /items/{name}": paid()})
    seller.publishes("/.well-known/x402", ["/items/premium"])
    seller.sells("/items/premium", 500_000)
    assert f"is listed at 0.01 USD, but GET {seller.origin}/items/premium asks 0.50" in me.discover().out


@pytest.mark.parametrize(
    ("flags", "raised"), [((), "GET /items/{id}"), (("--exact",), "GET /items/premium")], ids=["pattern", "exact"]
)
def test_a_url_raises_the_pattern_that_lists_it_unless_it_is_exact(me, cli, seller, flags, raised):
    seller.sells("/items/premium", 500_000)
    add = "payee", "add", "--policy", me.file, "--yes"
    cli(*add, f"{seller.origin}/items/17")
    assert cli(*add, f"{seller.origin}/items/premium", *flags).code == 1
    assert cli(*add, f"{seller.origin}/items/premium", *flags, "--raise-price").code == 0
    assert me.prices == {"GET /items/{id}": 10_000, raised: 500_000} and me.check() == (0, {})


def test_a_dear_route_under_a_pinned_pattern_fails_the_check_until_it_is_skipped(me, seller):
    seller.sells("/items/premium", 500_000)
    me.lists({"GET /items/{name}": paid()})
    me.discover()
    me.lists({"GET /items/{name}": paid(), "GET /items/premium": paid()})
    assert me.check() == (1, {"GET /items/premium": "over_cap"})
    assert "still lets agents buy GET /items/premium" in me.discover("--skip", "/items/premium").out
    assert (me.check(), me.discover().code) == ((0, {}), 0)


def test_a_payee_that_allows_upto_is_discovered_in_that_scheme(me, seller):
    payee = f'origin = "{seller.origin}"\npay_to = "{PAYEE}"\nschemes = ["upto"]\nunlisted = "deny"'
    me.file.write_text(f"{AGENT}[payees.s]\n{payee}\n")
    me.lists({"GET /a": paid()})
    extra = {"name": "USDC", "version": "2", "facilitatorAddress": STRANGER, "assetTransferMethod": "permit2"}
    seller.sells("/a", scheme="upto", extra=extra)
    assert (me.discover().code, me.prices, me.check()) == (0, {"GET /a": 10_000}, (0, {}))


def test_each_route_may_have_an_address_and_a_network_of_its_own(me, seller):
    base = {"network": "eip155:8453", "asset": "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "extra": {}}
    me.lists({"GET /a": paid(), "GET /b": paid(), "GET /c": paid()})
    seller.sells("/b", pay_to=STRANGER)
    seller.sells("/c", **base)
    ran = me.discover()
    assert (ran.code, me.payee.pay_to, "several addresses" in ran.out) == (0, {PAYEE, STRANGER}, True)
    assert re.findall(r"For researcher, (.*) will be denied \((.*?)\)", ran.out) == [("GET /c", "network.not_allowed")]


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("", None),
        ("customers.budgets.day = 1", None),
        ("customers.budgets.day = 0.1", "be denied (budget.customer)"),
        ("payee_budgets.day = 0.1", "be denied (budget.agent_payee)"),
        ("approval.at = 0.5", "wait for a person (approval.threshold)"),
        ("active = false", "be denied (agent.inactive)"),
        ('team = "t"\n[teams.t]\nmax_payment = 0.4', "be denied (cap.team)"),
    ],
)
def test_the_rules_say_why_a_first_purchase_would_not_go_through(me, seller, line, told):
    me.file.write_text(f"{AGENT}{line}\n")
    me.lists({"GET /cheap": paid(), "GET /dear": paid(), "POST /unasked": paid("0.50")})
    seller.sells("/dear", 500_000)
    notes = [each for each in me.discover().out.splitlines() if each.startswith("Note: For researcher")]
    assert [f"GET /dear, POST /unasked will {told}" in note for note in notes] == [True] * bool(told)


def test_no_other_origin_is_contacted(me, seller, other):
    remote = {"$ref": f"{other.origin}/schema.json"}
    paths = {"GET /a": paid(parameters=[remote]), "GET /b": paid(servers=[{"url": other.origin}]), "GET /c": paid()}
    paths[f"GET @{other.origin.removeprefix('http://')}/d"] = paid()
    seller.publishes("/real.json", openapi(paths))
    seller.answers["/openapi.json"] = 301, {"Location": "/real.json"}, b""
    seller.answers["/.well-known/x402.json"] = seller.answers["/c"] = 307, {"Location": f"{other.origin}/x"}, b""
    seller.publishes("/.well-known/x402", [f"{other.origin}/e", other.origin.removeprefix("http:") + "/f"])
    ran = me.discover("--allow-effects")
    assert ([*me.prices], me.check()[0], other.seen) == (["GET /a"], 0, [])
    assert all(words in ran.err for words in ("other files", "2 routes on other origins", "to another origin"))


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (lambda: (200, {}, b"[" + b" " * 6_000_000), "limit of 5 MB"),
        (lambda: (200, {"Content-Encoding": "gzip"}, gzip.compress(b"[" + b" " * 30_000_000, 1)), "limit of 5 MB"),
        (lambda: (200, {}, b"[" * 200_000), "limit of 64"),
        (lambda: (200, {}, json.dumps([f"/r{n}x" for n in range(2001)]).encode()), "limit of 2,000 routes"),
        (lambda: (302, {"Location": "/openapi.json"}, b""), "more than 3 times"),
        (lambda: (200, {}, '{"paths": {}}'.encode("utf-16")), "not UTF-8"),
        (lambda: (200, {}, b'{"paths": {},}'), "not valid JSON"),
        (lambda: (200, {}, b'// ours\n{"paths": {}}'), "not valid JSON"),
    ],
)
def test_a_list_past_a_limit_is_refused_by_name(me, seller, answer, told):
    seller.answers["/openapi.json"] = answer
    ran = me.discover()
    assert (ran.code, told in ran.err, me.file.read_text(), me.effects) == (1, True, AGENT, []), ran


def test_a_list_that_is_too_slow_to_read_is_refused(me, monkeypatch):
    monkeypatch.setattr(listed_routes, "MAX_READING", -1)
    me.lists({"GET /a": paid()})
    assert "takes longer than the limit" in me.discover().err and me.file.read_text() == AGENT


def test_a_route_of_another_server_is_not_pinned_on_the_lists_word(me, other):
    me.lists({"GET /a": paid(), "POST /b": paid()}, servers=[{"url": other.origin}])
    assert "on other origins" in me.discover().err and ([*me.prices], other.seen) == (["GET /a"], [])


def test_what_may_fail_at_the_seller_is_told(me, seller):
    def requires(place, name):
        return paid(parameters=[{"in": place, "name": name, "required": True}])

    routes = {"GET /key": requires("header", "X-Key"), "GET /odd": requires("query", "a b"), "GET /bare": paid()}
    me.lists(routes | {"GET /fine": requires("header", "X-Payment"), "GET /bound": paid()})
    seller.sells("/bare", extra=None)
    seller.answers["/bound"] = asking(tool_terms() | {"extensions": {"mppx": {}}})
    told = dict(re.findall(r"For researcher, (.*) may fail \((.*?)\)", me.discover().out))
    assert told == {"GET /key, GET /odd": "inputs", "GET /bare": "offer.no_extra", "GET /bound": "mppx"}


def test_many_routes_are_written_one_to_a_line(me):
    me.lists({f"GET /{kind}/{name}": paid() for kind in "ab" for name in "abcdefgh"})
    me.discover("--only", "/a/*")
    assert me.file.read_text().count('\n    "GET /') == 16
    assert me.discover("--only", "/b/a").code == 0 and (len(me.payee.probes), len(me.payee.skipped)) == (9, 7)


def test_routes_that_the_time_does_not_reach_are_marked(me, monkeypatch):
    monkeypatch.setattr(survey, "PATIENCE", 1e-9)
    me.lists({f"GET /{name}": paid() for name in "abcdef"})
    ran = me.discover()
    assert "live 402" in row(ran, "GET /a") and "used up the limit" in row(ran, "GET /f")


def test_of_a_sellers_words_only_paths_and_inputs_are_kept_and_they_stay_text(me):
    words = 'CANARY\x1b[2J"\n[agents.evil]'
    properties = {"ok": {"type": words, "example": "CANARY", "description": words}, words: {"type": "string"}}
    body = {"content": {"application/json": {"schema": {"properties": properties, "required": ["ok"]}}}}
    given = [{"name": "p", "in": place, "required": True, "example": "CANARY"} for place in ("path", "query")]
    paths = {"GET /a/{p}": paid(summary=words, parameters=given), "POST /b": paid(requestBody=body)}
    odd = ['/c"\u202e]', "/d\x1b[2J\n[agents.evil]", "/e/../f", "/\ud800"]
    me.lists(paths | {f"GET {path}": paid() for path in odd}, info={"title": words, "x-guidance": words})
    ran = me.discover("--allow-effects")
    shown = ran.out + ran.err + me.file.read_text()
    assert {*me.prices} == {"GET /a/{id}", "POST /b", "GET /c%22%E2%80%AE]"}
    assert me.inputs("POST /b") == {"body ok": "string"} and ran.err.count("cannot be pinned") == 3
    assert not any(each in shown for each in ("CANARY", "\x1b", "\u202e", "\n[agents.evil]"))


def test_any_value_may_stand_anywhere_in_a_list(seller):
    def changed(node):
        yield from (None, True, -1, float("inf"), "x", [], [[]], [{}], {}, {"$ref": []}, {"$ref": "#/paths"})
        for key, value in node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ():
            for each in changed(value):
                yield node | {key: each} if isinstance(node, dict) else [*node[:key], each, *node[key + 1 :]]

    origin, policy = seller.origin, load_policy(AGENT)
    whole = sample("openapi.json", seller) | {"servers": [{"url": "/{v}", "variables": {"v": {"default": "v"}}}]}
    read = [read_openapi(origin, "/", each) for each in changed(whole) if isinstance(each, dict)]
    entry = {"url": "/a", "method": "GET", "price": "$1", "accepts": [{"amount": "1", "asset": USDC}]}
    read += [formats.read_well_known(origin, [each], False) for each in changed(entry)]
    assert {route.stated.cost(policy) for each in read for route in each.routes} >= {None, 10_000, 200_000, 1_000_000}
    bare = formats.url_route(origin, "GET", "/tides/oslo", False)
    extensions = changed(sample("payment-required.json", seller)["extensions"])
    challenges = (Challenge(2, (), "", "", extensions=each) for each in extensions)
    assert {formats.with_bazaar(bare, each, False).pattern for each in challenges} == {"GET /tides/{id}", bare.pattern}


def serve_tools(seller, tools, path="/mcp"):
    """`tools` has each one's JSON-RPC answer to a call. Returns the list of the tools that get called."""
    called = []

    def answer(message):
        if "id" not in message:
            return 202, {}, b""
        said = {"error": {"code": -32601, "message": "Unknown"}}
        if message["method"] == "initialize":
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "s", "version": "1"}}
            said = {"result": {**about, "capabilities": {"tools": {}}}}
        elif message["method"] == "tools/list":
            at = int(message.get("params", {}).get("cursor") or 0)
            page = {"tools": [{"name": [*tools][at], "inputSchema": {"type": "object"}}]}
            said = {"result": page | ({"nextCursor": str(at + 1)} if at + 1 < len(tools) else {})}
        elif message["method"] == "tools/call":
            called.append(message["params"]["name"])
            if isinstance(said := tools[message["params"]["name"]], tuple):
                return said
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], **said}).encode()
        return 200, {"Content-Type": "application/json", "Content-Encoding": "gzip"}, gzip.compress(body, 1)

    seller.default, seller.rpc[path], seller.answers[path] = NOT_FOUND, answer, (405, {}, b"")
    return called


def tool_terms(*terms):
    return json.loads(base64.b64decode(challenge(*terms)))


def test_tools_are_called_only_when_allowed_and_in_any_dialect(me, seller):
    tools = {
        "error": {"error": {"code": -32042, "message": "Pay", "data": tool_terms(1)}},
        "result": {"result": {"isError": True, "content": [], "structuredContent": tool_terms(2)}},
        "paywall": asking(tool_terms(3)),
        "free": {"result": {"content": []}},
        "picky": {"error": {"code": -32602, "message": "Bad arguments"}},
        "evil\x1b[2J*": {},
    }
    called = serve_tools(seller, tools)
    ran = me.discover()
    assert (ran.code, called, "--allow-effects" in ran.out, "\x1b" in ran.err) == (1, [], True, False), ran
    assert me.discover("--allow-effects", "--skip", "TOOL free").code == 0 and "free" not in called
    assert me.prices == {"TOOL error": 1, "TOOL result": 2, "TOOL paywall": 3}
    called.clear()
    tools["error"]["error"]["data"] = tool_terms(1, STRANGER)
    del tools["result"], tools["picky"]
    tools["new"] = {}
    tags = {"TOOL result": "vanished", "TOOL new": "new_route"}
    assert me.check() == (1, tags | {"TOOL error": "not_asked", "TOOL paywall": "not_asked"}) and called == []
    assert me.check("--allow-effects") == (1, tags | {"TOOL error": "new_address"})
    assert sorted(called) == ["error", "paywall"]


def test_a_path_that_does_not_look_like_an_mcp_server_gets_no_post_unasked(me, cli, seller):
    serve_tools(seller, {"a": asking(tool_terms(3))}, "/rpc")
    assert (me.discover(at="/rpc").code, me.effects) == (1, [])
    assert me.discover(at="/rpc", typed="y\n\ny\ny\n").code == 0 and me.payee.routes["TOOL a"].endpoint == "/rpc"
    assert me.check() == (0, {"TOOL a": "not_asked"})
    me.file.write_text(AGENT)
    cli("payee", "add", f"{seller.origin}/rpc", "--tool", "a", "-d", '{"x": 1}', "--policy", me.file, "--yes")
    assert (me.prices, me.payee.routes["TOOL a"].endpoint) == ({"TOOL a": 3}, "/rpc")
    assert json.loads(seller.seen[-1][2])["params"]["arguments"] == {"x": 1}


def test_an_mcp_server_has_the_same_limits(me, seller, other):
    serve_tools(seller, {"a" * 6_000_000: {}})
    assert "limit of 5 MB" in me.discover().err
    seller.rpc["/mcp"] = lambda _: (307, {"Location": f"{other.origin}/mcp"}, b"")
    assert me.discover().code == 1 and other.seen == []


@pytest.fixture
def rotating(seller):
    addresses = (parse_address(f"0x{number:04x}{'ab' * 16}{number:04x}") for number in itertools.count(1))
    seller.answers["/a"] = lambda: (402, {"PAYMENT-REQUIRED": challenge(pay_to=next(addresses))}, b"")
    return f"{seller.origin}/a"


@pytest.mark.parametrize("how", [[], ["--discover", "--only", "*"]])
def test_an_address_that_changes_is_noticed_and_any_is_offered_with_a_budget(me, cli, rotating, how):
    def add(*flags, typed=None):
        return cli("payee", "add", rotating, *how, "--policy", me.file, *flags, input=typed)

    ran = add("--yes")
    assert (ran.code, "--any-address" in ran.err, me.file.read_text()) == (1, True, AGENT)
    assert add(typed="y\nlots\n2.50\ny\n").code == 0
    assert (me.payee.pay_to, [*me.payee.budgets.values()], me.check()) == (None, [2_500_000], (0, {}))
    me.file.write_text(AGENT + "approval.at = 0.01\n")
    assert "will be denied (payee.rotating)" in add("--yes", "--any-address", "1").out


def test_a_pinned_address_gives_way_to_any_only_by_the_flag(me, cli, seller, rotating):
    text = f'{AGENT}[payees.s]\norigin = "{seller.origin}"\npay_to = ["{PAYEE}"]\nbudgets = {{ 1d = 9, month = 50 }}\n'
    me.file.write_text(text)
    assert cli("payee", "add", rotating, "--policy", me.file, "--new-address", input="y\n1\ny\n").code == 1
    assert me.file.read_text() == text
    assert cli("payee", "add", rotating, "--policy", me.file, "--any-address", "1", "--yes").code == 0
    assert (me.payee.pay_to, sorted(me.payee.budgets.values())) == (None, [1_000_000, 50_000_000])


def test_a_route_that_is_listed_for_a_sign_in_is_offered_as_one(me, seller):
    schemes = {"securitySchemes": {"s": {"type": "apiKey", "x-agentcash-auth-kind": "siwx"}}}
    me.lists({"GET /a": paid(), "GET /jobs/{id}": {"security": [{"s": []}]}}, components=schemes)
    seller.answers["/jobs/1"] = NOT_FOUND
    ran = me.discover()
    assert (ran.code, "--sign-in" in ran.err, me.payee.sign_in) == (1, True, False)
    assert me.discover(typed="\ny\ny\n").code == 0 and me.payee.sign_in and me.check() == (0, {})
