"""What a policy says about its payees and routes: how it is read, compared and written."""

import pytest

from policy.changes import changes
from policy.descriptions import Description, Input
from policy.load import PolicyError, load_policy
from signerd.drafting.editing import PolicyText, set_descriptions, set_prices

ADDRESS = "0xF1c703EB31C0591EE44565EE1d2d4c1b91c28132"
PIN = f'origin = "https://tides.example"\npay_to = "{ADDRESS}"\n'
PAYEE = f'[payees.tides]\n{PIN}prices = {{ "GET /tides/{{id}}" = "0.01" }}\n'
TIDES = "GET /tides/{id}"
PORT, DAYS = Input("path", "port", "string"), Input("query", "days", "integer", required=False)


def described(keys, pattern=TIDES):
    return load_policy(f'{PAYEE}[payees.tides.routes."{pattern}"]\n{keys}\n')


def test_a_route_has_a_line_and_inputs_however_they_are_typed():
    keys = 'query = { days = " Optional  Integer" }\npath.port = "string"\nabout = """\nNext\u00a0high\n tides"""'

    routes = described(keys, "get  /tides/{id}").payees["tides"].routes

    assert routes == {TIDES: Description("Next high tides", (PORT, DAYS))}


@pytest.mark.parametrize(
    ("pattern", "keys", "cause"),
    [
        (TIDES, 'query = { "pay me now" = "string" }', "cannot name an input"),
        (TIDES, f'query = {{ {"a" * 41} = "string" }}', "cannot name an input"),
        (TIDES, 'query = { "a\\n" = "string" }', "cannot name an input"),
        (TIDES, 'query = { "stadt_\u00e4" = "string" }', "cannot name an input"),
        (TIDES, 'query = { days = "strng" }', 'Did you mean "string"'),
        (TIDES, "query = { days = 3 }", "Write text in quotes"),
        (TIDES, 'query = ["days"]', "Write a table"),
        (TIDES, 'body = { page.size = "integer" }', "do not nest"),
        (TIDES, 'path = { port = "optional string" }', "cannot be left out"),
        (TIDES, 'path = { a = "string", b = "string" }', "names 2 inputs, and the route has 1"),
        (TIDES, 'body = { a = "any" }\nform = { a = "any" }', "not both"),
        (TIDES, 'arguments = { a = "any" }', "Only a TOOL"),
        (TIDES, "\n".join(f'{place}.a{n} = "any"' for place in ("query", "body") for n in range(17)), "at most 32"),
        (TIDES, f'about = "{"a" * 201}"', "1 to 200 visible"),
        (TIDES, 'about = "a\\u202eb"', "1 to 200 visible"),
        (TIDES, 'abuot = "Tides"', 'Did you mean "about"'),
        (TIDES, '[payees.tides.routes."get /tides/{id}"]', "means the same"),
        ("GET /tides/{port}", 'about = "Tides"', "placeholder"),
        ("TOOL tides", 'query = { a = "any" }', "under arguments"),
        ("TOOL tides", 'endpoint = "//other.example/mcp"', "not a plain path"),
        ("TOOL tides", 'endpoint = "/mcp?key=1"', "not a plain path"),
    ],
)
def test_a_bad_description_is_refused_with_its_line_and_cause(pattern, keys, cause):
    with pytest.raises(PolicyError, match=rf"line \d+: payees\.tides\.routes.*{cause}"):
        described(keys, pattern)


def test_a_price_under_routes_is_sent_to_prices():
    with pytest.raises(PolicyError, match="A price belongs in prices"):
        load_policy(PAYEE + 'routes = { "GET /a" = "0.01" }')


def test_descriptions_are_neither_looser_nor_tighter():
    bare = load_policy(PAYEE)
    full = load_policy(PAYEE + f'about = "Tides"\nroutes."{TIDES}" = {{ about = "Next", path.port = "string" }}')

    there, back = changes(bare, full), changes(full, bare)

    assert [each.direction for each in there + back] == ["neutral"] * 6
    assert '"Next" about GET /tides/{id}' in there[1].text


OLD = 'about = "Mine", body = { old = "any" }, query = { older = "any" }'
AFTER = "\n# The next one\n[defaults]\nactive = true\n"


@pytest.mark.parametrize(
    "layout",
    [
        PAYEE + f'routes = {{ "get /tides/{{id}}" = {{ {OLD} }} }}\n' + AFTER,
        PAYEE + f'[payees.tides.routes]\n"{TIDES}" = {{ {OLD} }}\n' + AFTER,
        PAYEE + f'[payees.tides.routes."{TIDES}"]\n{OLD.replace(", ", chr(10))}\n' + AFTER,
        PAYEE + AFTER + f'[payees.tides.routes."{TIDES}"]\n{OLD.replace(", ", chr(10))}\n',
        PAYEE + f'[payees.tides.routes."{TIDES}"]\nabout = "Mine"\nquery.older = "any"\n' + AFTER,
        PAYEE + f'routes."{TIDES}".about = "Mine"\n' + AFTER,
    ],
)
def test_writing_inputs_keeps_the_operators_line_in_any_layout(layout):
    text = PolicyText(load_policy(layout))
    tool = Description(inputs=(Input("arguments", "a.b", "string[]"),), endpoint="/mcp")

    set_descriptions(text, "tides", {TIDES: Description(inputs=(PORT, DAYS)), "TOOL t": tool, "GET /": Description()})
    set_prices(text, "tides", {TIDES: None, "TOOL t": 1})

    assert load_policy(text.text()).payees["tides"].routes == {TIDES: Description("Mine", (PORT, DAYS)), "TOOL t": tool}
    assert "# The next one\n[defaults]" in text.text()


SECTION = f'[payees.tides.routes."{TIDES}"]\nabout = "Mine"\npath.port = "string"\n'
OTHER = "[payees.other]\n" + PIN.replace("tides", "other")


@pytest.mark.parametrize("between", ["", AFTER, OTHER, OTHER + AFTER])
@pytest.mark.parametrize("prices", ["", 'prices = { "GET /a" = 1 }\n', '[payees.tides.prices]\n"GET /a" = 1\n'])
def test_the_edits_of_suggest_and_payee_add_keep_a_description_wherever_it_stands(prices, between):
    old = load_policy(f'[payees.tides]\n{PIN}about = "Tides"\n{prices}{between}{SECTION}')
    text = PolicyText(old)

    text.set(("payees", "tides", "unlisted"), "deny")
    text.add_to_list(("payees", "tides", "probes"), ["GET /b"])
    set_prices(text, "tides", {"GET /b": 5, **({"GET /a": None} if prices else {})})
    set_descriptions(text, "tides", {"GET /b": Description(inputs=(DAYS,))})
    text.add_payee("new", {"origin": "https://new.example", "pay_to": [ADDRESS]})

    new = load_policy(text.text()).payees["tides"]
    assert (new.about, new.routes[TIDES]) == ("Tides", Description("Mine", (PORT,)))
    assert (new.unlisted, [price.pattern for price in new.prices], len(new.probes)) == ("deny", ["GET /b"], 1)


@pytest.mark.parametrize("start", ["", "payees = {}\n", PAYEE.replace("tides", "other") + AFTER])
def test_inputs_are_written_for_a_payee_that_was_just_added(start):
    text = PolicyText(load_policy(start))
    routes = {TIDES: Description(inputs=(PORT,)), "GET /days": Description(inputs=(DAYS,))}

    text.add_payee("tides", {"origin": "https://tides.example", "pay_to": [ADDRESS], "prices": {TIDES: "0.01"}})
    set_descriptions(text, "tides", routes)

    assert load_policy(text.text()).payees["tides"].routes == routes
    assert '"GET /days" = {query = {days = "optional integer"}}' in text.text()
