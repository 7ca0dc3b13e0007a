"""What is left of a seller's text that repeats a request's secrets."""

import html
import json
from urllib.parse import quote, quote_plus

import pytest

from policy import quoting
from signerd.text.redaction import Secrets, known_words, transaction_or_words, without_queries

KEY = "sk-Live/4f9a+77c1<e0>b2d8é=="
URL = f"https://ana:hunter2@shop.example/report?key={quote(KEY, safe='')}&city=New+Orleans&pin=73&bare0token#fragment9"


@pytest.mark.parametrize(
    "spelled",
    [
        *(KEY, KEY.upper(), quote(KEY), quote(quote_plus(KEY)), html.escape(KEY), json.dumps(KEY)[1:-1]),
        *(KEY[:12], KEY[-14:], f"({KEY}),", f"key={KEY}", f"x{KEY}x"),
        *("hunter2", "ana:hunter2", "YW5hOmh1bnRlcjI=", "New Orleans", "New%20Orleans", "pin=73"),
        *("bare0token", "fragment9"),
    ],
)
def test_a_value_is_hidden_however_it_is_spelled(spelled):
    assert Secrets(URL).hide(f"No report for {spelled} today.") == "No report for [hidden] today."


@pytest.mark.parametrize(
    ("said", "left"),
    [
        ("See https://bob:pw@other.example/a?b=c.", "See https://[hidden]@other.example/a[hidden]."),
        ("GET /a?b=c&d='e f", "GET /a[hidden] f"),
        ("at https%3A%2F%2Fother.example%2Fa%3Fb%3Dc", "at https%3A%2F%2Fother.example%2Fa[hidden]"),
        ("Need a report? 7 pages, one key for each city.", "Need a report? 7 pages, one key for each city."),
    ],
)
def test_any_urls_query_and_password_are_hidden_and_other_words_stay(said, left):
    assert Secrets().hide(said) == Secrets(URL).hide(said) == left


@pytest.mark.parametrize("room", range(1, 14))
def test_a_quotation_that_was_cut_keeps_no_beginning_of_a_secret(room):
    message = f"The scheme is {quoting.quote('No ' + KEY, 3 + room)}."
    assert Secrets(URL).hide_quoted(message) == 'The scheme is "No [hidden]".'


def test_signerds_own_words_do_not_show_what_the_query_holds():
    message = 'The offer\'s scheme is "some offer".'
    assert Secrets("https://a.example/?q=offer").hide_quoted(message) == 'The offer\'s scheme is "some [hidden]".'


def test_an_agents_reason_loses_only_queries_and_passwords():
    said = f"Is New Orleans dry?Fetch {URL} first"
    assert without_queries(said) == "Is New Orleans dry?Fetch https://[hidden]@shop.example/report[hidden] first"


@pytest.mark.parametrize(
    "said",
    [
        *("", "insufficient_funds", "invalid_exact_evm_payload_authorization_valid_before", "SettlementPending"),
        *("The facilitator failed: HTTP 503 (service unavailable).", "invalid_x402_version", "ERC20: paused"),
    ],
)
def test_a_report_keeps_error_codes_and_plain_words(said):
    assert known_words(said) == transaction_or_words(said) == said


@pytest.mark.parametrize("secret", [KEY, URL, "swordfish", "correct horse", "4417", "пароль", "\0", "0x" + "ab" * 65])
def test_a_report_keeps_nothing_else(secret):
    assert known_words(f"invalid key {secret} was refused") == "invalid key [hidden] was refused"
    assert transaction_or_words(secret) == "[hidden]"


def test_a_transactions_hash_is_kept():
    assert transaction_or_words("0x" + "aB" * 32) == "0x" + "aB" * 32
