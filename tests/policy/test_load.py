import hashlib
from dataclasses import replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy import resolve
from policy.address import ZERO_ADDRESS
from policy.document import MAX_BYTES, MAX_PROBLEMS
from policy.load import PolicyError, load_policy
from policy.model import AGENT_NAME
from tests.support.deciding import BASE_USDC, NEWS, PAY_TO, SHOP, TOKEN, USDC, declared, policy, policy_text
from tests.support.policy_spellings import SAME, meaning


def error_for(text):
    with pytest.raises(PolicyError) as error:
        load_policy(text, "mine.toml")
    return str(error.value)


@pytest.mark.parametrize(("clean", "typed"), SAME)
def test_what_people_type_means_the_same_as_the_clean_form(clean, typed):
    assert meaning(policy(**typed)) == meaning(policy(**clean))


def test_a_windows_file_means_the_same_and_has_its_own_hash():
    text = "\ufeff" + policy_text().replace("\n", "\r\n")
    loaded = load_policy(text)
    assert meaning(loaded) == meaning(policy())
    assert (loaded.text, loaded.hash) == (text, hashlib.sha256(text.encode()).hexdigest())


@pytest.mark.parametrize(
    ("part", "line", "said"),
    [
        ("agent", 'max_paymnet = "1"', 'agents.bot.max_paymnet: Unknown key. Did you mean "max_payment"?'),
        ("agent", 'max-payment = "1"', 'Did you mean "max_payment"?'),
        ("agent", 'timezone = "UTC"', "It belongs at the top of the file"),
        ("agent", 'approval = { att = "1" }', 'agents.bot.approval.att: Unknown key. Did you mean "at"?'),
        ("agent", "risk.probing = { denails = 3 }", 'Did you mean "denials"?'),
        ("agent", "zzz = 1", "The keys here are purpose, payees"),
        ("agent", "max_payment = -1", "max_payment: -1 is negative"),
        ("agent", "max_payment = 0.0000001", "too many decimals"),
        ("agent", "max_payment = 1.00000000000000001", "too many decimals"),
        ("agent", "max_payment = nan", "not an amount"),
        ("agent", "max_payment = 1e99999999999999999999", "not an amount"),
        ("agent", "max_payment = $5", "in quotes"),
        ("agent", 'max_payment = "5 EUR"', "not an amount"),
        ("agent", "max_payment: 5", "Write key = value"),
        ("agent", "purpose = \u201cdata\u201d", "curly quotes"),
        ("agent", "purpose\xa0= 'data'", "special space"),
        ("agent", "active = False", "lower case"),
        ("agent", 'active = "false"', "Write true or false, without quotes"),
        ("agent", "budgets = {}", "budgets: Every agent needs this"),
        ("agent", "budgets = 5", 'Write a table such as { "24h" = "5.00" }'),
        ("agent", 'budgets = { "24h" = 5, "1d" = 9 }', "budgets.1d: An earlier entry means the same"),
        ("agent", 'budgets = { "1M" = 5 }', "minutes or months"),
        ("agent", "budgets = { daily = 5 }", 'the calendar "day"'),
        ("agent", 'payees = ["shpo"]', '"shpo" is an unknown payee. Did you mean "shop"?'),
        ("agent", 'payees = ["*", "nobody"]', "unknown payee"),
        ("agent", 'payees = ["category:data"]', "unknown category"),
        ("agent", "category_budgets = { data = { day = 1 } }", "unknown category"),
        ("agent", 'networks = ["bsae"]', 'unknown network. Did you mean "base"?'),
        ("agent", 'networks = ["eip155:8543"]', "eip155:8543 is an unknown network"),
        ("agent", 'assets = ["USDT"]', '"USDT" is an unknown asset'),
        ("agent", 'max_validity = "6s"', "no time to settle"),
        ("agent", "max_quote_age = 60", 'such as "60s"'),
        ("agent", 'rate = "600"', '"600/1m"'),
        ("agent", 'expires = "03/04/2099"', "year, month and day"),
        ("agent", "expires = 9999-12-31", "1971 to 9998"),
        ("agent", 'unknown_payee = "allow"', 'Write "deny" or "ask"'),
        ("agent", 'risk.lookalike = "off"', 'Write "flag" or "ask" or "deny"'),
        ("agent", 'approval = "0.50"', 'approval = { at = "0.50" }'),
        ("payee", 'prices = { "GET /a?b" = 1 }', 'prices."GET /a?b": '),
        ("payee", 'origin = "https://other.example"', "defined twice"),
        ("top", 'currency = "dollars"', "three letters"),
        ("top", 'timezone = "Berlin"', "unknown time zone"),
        ("top", 'networks = ["base"]', "It belongs under [agents.NAME] or [defaults]"),
        ("top", "```toml", "Remove the lines of backticks"),
        ("top", "serial = true", "whole number"),
        ("top", f'recovery_address = "{ZERO_ADDRESS}"', "zero address"),
        ("more", "[agent.other]", 'Did you mean "agents"?'),
        ("more", "[[agents.other]]", "single brackets"),
        ("more", '[agents."two words"]', "cannot name an agent"),
    ],
)
def test_a_mistake_is_never_ignored_and_names_its_file_line_and_fix(part, line, said):
    text = policy_text(**{part: line})
    message = error_for(text)
    assert message.startswith(f"mine.toml, line {text.splitlines().index(line) + 1}: ")
    assert said in message


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"pay_to": f'"{PAY_TO[:-1]}8"'}, "line 4: payees.shop.pay_to: " + PAY_TO[:-1] + "8 has a bad checksum"),
        ({"pay_to": PAY_TO}, "Put it in quotes"),
        ({"pay_to": f"[{PAY_TO}]"}, "Put it in quotes"),
        ({"pay_to": "[]"}, "empty"),
        ({"pay_to": f'"{ZERO_ADDRESS}"'}, "zero address"),
        ({"pay_to": f'"{BASE_USDC}"'}, "USDC token contract"),
        ({"pay_to": f'"{TOKEN}"', "more": declared()}, "DOLLAR token contract"),
        ({"pay_to": '"any"'}, "needs a budget of its own"),
        ({"pay_to": f'["any", "{PAY_TO}"]'}, "one or the other"),
        ({"origin": SHOP + "/v1"}, "line 3: payees.shop.origin: An origin has no path"),
        ({"more": NEWS.replace("news.example", "API.shop.example:443/")}, 'pinned twice: also by "shop"'),
        ({"more": "[payees.bare]"}, "payees.bare.pay_to: This key is missing"),
        ({"more": NEWS.replace("payees.news", 'payees."*"')}, "cannot be a name"),
        ({"more": declared(contract=USDC)}, "built in, as USDC"),
        ({"more": declared() + declared("OTHER")}, "already declared"),
        ({"more": declared("USDC", "EUR")}, "another currency"),
        ({"more": declared("EURC", "EUR"), "agent": 'assets = "EURC"'}, "no exchange rate"),
        ({"top": 'currency = "EUR"'}, "no exchange rate"),
        ({"top": 'currency = "EUR"', "agent": 'max_payment = "$1"'}, "in dollars"),
    ],
)
def test_a_pin_or_asset_that_could_lose_money_is_refused(parts, said):
    assert said in error_for(policy_text(**parts))


def test_an_agent_is_given_no_limit_or_network_by_default():
    message = error_for("[agents.bot]\n")
    assert all(f"line 1: agents.bot.{key}: " in message for key in ("max_payment", "budgets", "networks"))


def test_the_default_asset_cannot_be_spent_in_another_currency():
    text = policy_text(top='currency = "EUR"').replace('assets = ["USDC"]', "")
    assert "no exchange rate" in error_for(text)


def test_a_mistake_in_defaults_is_reported_once_and_there():
    text = policy_text(more="[agents.other]").replace('["shop"]', '["shpo"]')
    assert [line.split(": ")[1] for line in error_for(text).splitlines()] == ["defaults.payees"]


def test_a_key_inside_a_long_string_does_not_shift_the_line():
    text = policy_text('purpose = """\n[agents.other]\nrate = 1\n"""\n[agents.bot.budgets]\nday = 1\n"1h" = -1')
    assert f"line {text.splitlines().index(chr(34) + '1h' + chr(34) + ' = -1') + 1}:" in error_for(text)


def test_all_problems_are_reported_up_to_a_bound():
    lines = error_for("".join(f"key{n} = 1\n" for n in range(500))).splitlines()
    assert len(lines) == MAX_PROBLEMS + 1 and f"and {500 - MAX_PROBLEMS} more" in lines[-1]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#" * (MAX_BYTES + 1), "larger than the limit"),
        ("a = " + "[" * 100_000, "nested deeper"),
        ("a = " + "{a=" * 100_000, "nested deeper"),
        ("a" + ".a" * 100_000 + " = 1", "nested deeper"),
        ('"="' + '."="' * 100_000 + " = 1", "nested deeper"),
        ("serial = " + "9" * 100_000, "longer than"),
        ("a = " + '"\\' * 100_000, "not valid TOML"),
        ("a = 1".encode("utf-16-le").decode(), "Save the file as UTF-8"),
        ("a = '\ud800'", "Save the file as UTF-8"),
        ('"\\u001b[2J\\u202e" = 1', '"<U+001B>[2J<U+202E>": Unknown key'),
    ],
    ids=range(10),
)
def test_a_hostile_file_gets_a_short_printable_refusal(text, said):
    message = error_for(text)
    assert said in message and len(message) < 400 and message.replace("\n", "").isprintable()


def test_an_empty_policy_allows_nobody():
    assert not load_policy("").agents


def test_an_agents_own_value_is_not_merged_with_the_default():
    agent = policy('budgets = { "1h" = 2 }').agents["bot"]
    assert [(str(window), limit) for window, limit in agent.budgets.items()] == [("1h", 2_000_000)]


def test_a_category_grants_only_its_own_payees():
    assert policy('payees = ["Category: Data"]', more=NEWS).agents["bot"].payees == {"news"}


@pytest.mark.parametrize(
    ("typed", "ends"),
    [
        ("2099-03-31", "2099-04-01T00:00+09:00"),
        ("2099-03-31T12:00:00", "2099-03-31T12:00+09:00"),
        ("2099-03-31T12:00:00Z", "2099-03-31T12:00Z"),
    ],
)
def test_expiry_is_not_read_in_the_hosts_time_zone(typed, ends):
    agent = policy(f"expires = {typed}", top='timezone = "Asia/Tokyo"').agents["bot"]
    assert agent.expires == datetime.fromisoformat(ends).timestamp() * 1000


def test_the_agent_name_pattern_lets_no_trailing_newline_through():
    assert AGENT_NAME.match("a-1.b_") and not AGENT_NAME.match("a\n") and not AGENT_NAME.match("a" * 65)


def test_agents_with_the_same_list_do_not_each_hold_a_copy():
    lists = ['"*"', '["shop", "*"]', '"category:data"', '["category:data"]']
    agents = policy(more=NEWS + "".join(f"[agents.a{n}]\npayees = {each}\n" for n, each in enumerate(lists))).agents
    assert agents["a0"].payees is agents["a1"].payees and agents["a2"].payees is agents["a3"].payees
    assert agents["a0"] == replace(agents["bot"], name="a0", payees={"shop", "news"})


def test_different_lists_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(resolve, "MAX_GRANTS", 2)
    assert "Let agents share lists" in error_for(policy_text(more=NEWS + '[agents.b]\npayees = ["shop", "news"]'))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(0, 400), st.integers(0, 6), st.text("[]{}\"'=.,#\\\n\r 0x-$é\u202e", max_size=4))
def test_no_slip_of_the_keyboard_gives_a_traceback(at, cut, typed):
    text = policy_text('rate = "5/1m"\nexpires = 2099-03-31\napproval = { at = 0.5 }\nrisk.probing = "ask"')
    try:
        loaded = load_policy(text[:at] + typed + text[at + cut :])
    except PolicyError as error:
        assert str(error).startswith("policy.toml, line ") and str(error).replace("\n", "").isprintable()
    else:
        assert all(agent.budgets for agent in loaded.agents.values())
