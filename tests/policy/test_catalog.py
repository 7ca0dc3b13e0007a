"""The catalogue agrees with the rules, on random policies, tasks, customers, freezes and pasts."""

import json
import random
import re
from collections import Counter
from itertools import product

import pytest

from policy.address import parse_address
from policy.decide import Denied, Moment, Passed, judge, may_sign_in
from policy.freezes import Freeze
from policy.load import load_policy
from policy.model import Agent, Customer, Task
from policy.money import format_money, parse_money
from policy.order import EXACT, UPTO, Funds, Order
from policy.origin import parse_target
from policy.prices import Price
from policy.task_terms import parse_terms
from policy.verdict import Code, Denial
from signerd.errors import SignerdError
from signerd.queries.catalog import Catalog
from tests.support.deciding import NOW, SHOP, STRANGER, Paid, Past, moment, offer, policy, purchase

NAMES = ("p0", "p1", "p2", "p3")
AMOUNTS = ("0", "0.01", "0.02", "0.05", "0.10", "0.50", "1.00")
SEGMENTS = ("a", "b", "A", "ab", "é")
TOOLS = ("get_a", "get_b", "put")


def addresses(name):
    return [parse_address("0x" + f"{name[1]}{last}" * 20) for last in "12"]


def a_pattern(draw):
    if draw.random() < 0.15:
        return "TOOL " + draw.choice([*TOOLS, "get_*", "*"])
    path = "".join("/" + draw.choice([*SEGMENTS, "{id}", "{id}"]) for _ in range(draw.randint(0, 2)))
    path += draw.choice(["", "", "", "/*", "/a*", "/*/b", "/"])
    return draw.choice(["GET ", "GET ", "POST ", "HEAD ", ""]) + (path or draw.choice(["*", "/mcp"]))


def some(draw, **keys):
    """About half of these keys, as lines of TOML."""
    return "".join(f"{key.replace('__', '.')} = {value}\n" for key, value in keys.items() if draw.random() < 0.4)


class Wallet(Past):
    balance = None  # if it has been read
    allowance = -1  # for metered payments

    def funds(self, offer):
        return None if self.balance is None else Funds(STRANGER, self.balance + 7, 7)

    def metering(self, offer):
        return Denial(Code.WALLET, "wallet.allowance", "") if offer.amount > self.allowance else None


def a_world(draw):
    def amount(least=0):
        return f'"{draw.choice(AMOUNTS[least:])}"'

    def budget():
        return f'{{ "24h" = {amount(3)} }}'

    def prices(most):
        return {a_pattern(draw): draw.choice(AMOUNTS) for _ in range(draw.randint(0, most))}

    def names():
        return draw.sample(NAMES, draw.randint(2, 4))

    text = some(draw, budgets=budget())
    for name in NAMES:
        rotates = draw.random() < 0.2
        text += f'[payees.{name}]\norigin = "https://{name}.example"\ncategory = "c{int(name[1]) % 2}"\n'
        text += f'pay_to = "any"\nbudgets = {budget()}\n' if rotates else f"pay_to = {json.dumps(addresses(name))}\n"
        text += f'unlisted = "{draw.choice(["deny", "deny", "ask", "allow"])}"\n'
        text += some(draw, max_payment=amount(1), sign_in="true", **({} if rotates else {"budgets": budget()}))
        text += some(draw, schemes=json.dumps(draw.choice([UPTO, [EXACT, UPTO]])))
        own = prices(6)
        text += some(draw, overrides=json.dumps(draw.sample([*own], len(own) * 2 // 3)))
        text += f"[payees.{name}.prices]\n" + "".join(f'"{each}" = "{cap}"\n' for each, cap in own.items())
        for each in prices(2):
            text += f'[payees.{name}.routes."{each}"]\n' + 'endpoint = "/mcp"\n' * each.startswith("TOOL")
    text += "[teams.team]\n" + some(draw, payees=json.dumps(names()), max_payment=amount(2), budgets=budget())
    text += f'[agents.bot]\nnetworks = "base-sepolia"\npayees = {json.dumps(names())}\nmax_payment = {amount(2)}\n'
    text += 'budgets = { "24h" = "1.00" }\n'
    text += some(
        draw, team='"team"', payee_budgets=budget(), category_budgets__c0=budget(), customers__budgets=budget()
    )
    approvals = some(draw, approval__at=amount(), approval__max_payment=amount(), approval__budgets=budget())
    text += approvals if draw.random() < 0.7 else f"approval.at = {amount(3)}\napproval.max_payment = 1\n"
    rules = load_policy(text + some(draw, approval__two_approvers_above=amount(3)))
    tasks = []
    for depth in range(draw.choice([0, 1, 1, 2])):
        payees = names() if draw.random() < 0.7 else []
        lists = {name: routes for name in payees if (routes := prices(3))}
        cap, unlisted = draw.choice(["", *AMOUNTS[2:]]), draw.choice(["deny", "deny", "ask"])
        tasks.append(Task(f"t{depth}", "bot", parse_terms("0.50", payees, lists, unlisted, cap), NOW - 5000, NOW + 1))
    frozen = draw.choice(NAMES)
    subjects = draw.choice([[], [f"https://{frozen}.example"], addresses(frozen)[:1], addresses(frozen)])
    past = Wallet([Paid("0.02", url=f"https://{name}.example/old", scopes=("task:t0",)) for name in names()[:2]])
    past.balance, past.allowance = draw.choice([None, None, None, 30_000]), draw.choice([-1, 15_000, 10**18])
    customer = Customer("bot", "acme") if rules.agents["bot"].customers else None
    return Moment(rules, [Freeze("payee", each) for each in subjects], past, NOW, tuple(tasks), customer)


def verdict(world, name, method, path, tool, cost):
    """At the best of its addresses. Only a payee that takes any can be paid at the stranger's."""
    target = parse_target(f"https://{name}.example{path}")
    order = Order("bot", target.for_tool(tool) if tool else target, method)
    ways = product((*addresses(name), STRANGER), sorted(world.policy.payees[name].schemes))
    verdicts = [judge(world, order, offer(format_money(cost), payee=to, scheme=scheme)) for to, scheme in ways]
    return next((each for each in verdicts if isinstance(each, Passed)), max(verdicts, key=is_about_money))


def is_about_money(said):
    return isinstance(said, Denied) and said.denial.tag.startswith("budget.")


def requests_for(route, filler, method):
    """With one segment for each *, and with several."""
    if route.is_tool:
        return [("POST", "/mcp", route.glob.replace("*", filler))]
    plain = route.glob.replace("{id}", filler)
    return [(route.verb or method, plain.replace("*", each), "") for each in (filler, f"{filler}/{filler}")]


@pytest.mark.parametrize("seed", range(4))
def test_the_catalogue_shows_what_the_rules_allow_and_nothing_else(seed):
    draw, seen = random.Random(seed), Counter()
    for _ in range(100):
        world = a_world(draw)
        found = {each.payee.payee.name: each for each in Catalog(world, world.policy.agents["bot"]).find()}
        for name in NAMES:
            entries = [found[name].payee.entry(each) for each in found[name].listed] if name in found else []
            signs_in = isinstance(may_sign_in(world, "bot", f"https://{name}.example"), Agent)
            assert signs_in == (name in found and found[name].payee.sign_in)
            assert entries or signs_in or name not in found
            for entry in entries:
                check_entry(world, name, entry, draw)
                seen[entry.approval_from and "from", bool(world.tasks)] += 1
            for _ in range(8):
                method, tool = draw.choice([("GET", ""), ("GET", ""), ("POST", ""), ("POST", draw.choice(TOOLS))])
                path = "/mcp" if tool else "".join("/" + draw.choice(SEGMENTS) for _ in range(draw.randint(1, 2)))
                if isinstance(said := verdict(world, name, method, path, tool, 0), Passed) and not said.holds:
                    target = parse_target(SHOP + path)
                    target = target.for_tool(tool) if tool else target
                    assert any(Price(each.route.pattern, 0).lists(method, target) for each in entries) or has_odd_stars(
                        world, name
                    )
                    seen["allowed"] += 1
    assert len(seen) == 7 and min(seen.values()) > 3, seen


def check_entry(world, name, entry, draw):
    requests = requests_for(entry.route, "zz9", "PATCH")
    for request in requests:
        said = verdict(world, name, *request, entry.max_price)
        if isinstance(said, Denied):
            assert entry.max_price == 0 and is_about_money(said), (entry, said)
        elif not said.holds or entry.approval_from is None:
            # A part of a held route may be listed by itself.
            assert not said.holds and (entry.approval_from is None or is_wide(entry)), (entry, said)
    assert any(isinstance(verdict(world, name, *each, entry.max_price + 1), Denied) for each in requests), entry
    for cost in {each + step for each in (*map(parse_money, AMOUNTS), *(entry.gap or ())) for step in (-1, 0, 1)}:
        if 0 < cost < entry.max_price:
            is_in_gap = bool(entry.gap) and entry.gap[0] < cost < entry.gap[1]
            assert isinstance(verdict(world, name, *requests[0], cost), Denied) == is_in_gap, (entry, cost)
    if entry.approval_from:
        below, at = (verdict(world, name, *requests[0], entry.approval_from - less) for less in (1, 0))
        assert at.holds and (isinstance(below, Denied) or not below.holds), entry
    for request in requests_for(entry.route, draw.choice(SEGMENTS), draw.choice(["GET", "POST"])):
        said = verdict(world, name, *request, 0)
        assert isinstance(said, Passed) or is_about_money(said), (entry, request, said)


def has_odd_stars(world, name):
    """No pattern says what /a* and /{id} have in common, so under a task's list the catalogue may leave that out."""
    narrower = [price for task in world.tasks for price in task.terms.prices.get(name, ())]
    prices = [*narrower, *world.policy.payees[name].prices]
    return narrower and any(re.search(r"/a\*|\*/", price.pattern) for price in prices)


def is_wide(entry):
    return entry.approval_from == 0 and ("*" in entry.route.glob or entry.route.is_tool)


def catalog(payee, *terms, **parts):
    tasks = [Task(f"t{at}", "bot", parse_terms("1", **each), NOW, NOW + 1) for at, each in enumerate(terms)]
    world = moment(policy(payee=payee, **parts), tasks=tasks)
    return Catalog(world, world.policy.agents["bot"])


def paths(found):
    return [f"{one.route.verb} {one.route.path}" for each in found for one in each.listed]


TIDES = """unlisted = "deny"
about = "Maritime data"
prices = { "GET /tides/{id}/{id}" = "0.02", "/reports/*" = "0.05", "GET /forecast" = "0.01", "TOOL get_tide" = "0.01" }
routes."GET /tides/{id}/{id}" = { path = { port = "string", day = "integer" }, query = { units = "optional string" } }
routes."GET /reports/weekly" = { about = "Shipping news" }
routes."GET /gone" = { about = "It has no price" }
"""


def test_a_tasks_part_of_a_route_keeps_the_inputs_that_are_left():
    [found] = catalog(TIDES, {"prices": {"shop": {"/tides/dover/*": "0.01", "PUT /*": "1"}}}).find()

    assert paths([found]) == ["GET /tides/dover/{day}", "PUT /reports/*"]
    assert [each.name for each in found.listed[0].route.description.inputs] == ["day", "units"]


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ("the TIDES for a port", ["GET /tides/{port}/{day}"]),
        ("tide", ["GET /tides/{port}/{day}", "TOOL "]),
        ("shipping news in Calais", ["GET /reports/weekly"]),
        ("maritime forecasts", ["GET /forecast"]),
        (f"{SHOP}/forecast", ["GET /forecast"]),
        ("gone", []),
    ],
)
def test_a_search_finds_what_has_the_most_of_its_words(search, expected):
    assert paths(catalog(TIDES).find(search)) == expected


@pytest.mark.parametrize(
    ("method", "path", "first"),
    [
        ("GET", "/v1/tide/dover", "GET /tides/{id}/{id}"),
        ("POST", "/forcast", "GET /forecast"),
        ("GET", "/report/weekly", "GET /reports/weekly"),
        ("GET", "/forecast/" + "x/" * 4000, "GET /forecast"),
    ],
)
def test_the_nearest_route_is_the_one_that_was_meant(method, path, first):
    assert catalog(TIDES).nearest(purchase(SHOP + path, method=method))[0].route.pattern == first


def test_the_nearest_routes_are_the_tasks_own():
    narrowed = catalog(TIDES, {"prices": {"shop": {"GET /forecast": "1"}}})

    assert [each.route.pattern for each in narrowed.nearest(purchase(SHOP + "/reports/a"))] == ["GET /forecast"]


def test_a_tasks_tool_is_found_at_the_server_that_the_policy_lists():
    server = 'unlisted = "deny"\nprices = { "POST /api/mcp" = "0.02" }'

    [(payee, [tool])] = catalog(server, {"prices": {"shop": {"TOOL get_tide": "1"}}}).find()

    assert (tool.route.glob, tool.route.path, payee.entry(tool).max_price) == ("get_tide", "/api/mcp", 20_000)


def test_prices_between_the_agents_cap_and_its_threshold_are_said_to_be_denied():
    world = moment(policy("max_payment = 0.1\napproval = { at = 0.5, max_payment = 2 }"))
    [(payee, [anything])] = Catalog(world, world.policy.agents["bot"]).find()

    assert payee.entry(anything)[2:] == (2_000_000, None, 500_000, (100_000, 500_000))


def test_a_task_that_has_made_its_payments_has_nothing_left():
    assert [catalog(TIDES, {"max_payments": most}).left for most in (0, 1)] == [0, 1_000_000]


THOUSAND = 'unlisted = "deny"\n[payees.shop.prices]\n' + "".join(
    f'"GET /v1/{{id}}/r{n}" = "0.01"\n' for n in range(1000)
)


def test_a_thousand_routes_are_not_each_compared_with_the_others(monkeypatch):
    compared = Counter()
    for name in ("lists", "caps"):
        real = getattr(Price, name)
        monkeypatch.setattr(Price, name, lambda *given, real=real: compared.update([real]) or real(*given))
    wide = catalog(THOUSAND, {"prices": {"shop": {f"GET /v1/*/r{n}": "1" for n in range(900, 1000)}}})

    [found] = wide.find()

    assert {found.payee.entry(each).max_price for each in found.listed} == {10_000}
    assert len(found.listed) == 100 and compared.total() < 3000


def test_a_task_with_endless_patterns_is_refused():
    patterns = {"/" + "*v*1" * n + "*/*/*/*": "1" for n in range(1, 101)}

    with pytest.raises(SignerdError, match=re.escape("fewer * in its prices")):
        catalog(THOUSAND, {"prices": {"shop": patterns}}).find()
