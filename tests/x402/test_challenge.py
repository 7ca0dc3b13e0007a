import base64
import json
import subprocess
import sys
from dataclasses import astuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from policy.assets import BUILT_IN
from policy.order import Authorization, Offer
from signerd.x402.challenge import MAX_OFFERS, from_terms, read_challenge, read_payment
from signerd.x402.payment import write_payment
from signerd.x402.wire import MAX_BYTES, MAX_NESTING, InvalidChallenge
from tests.support.challenges import document, encoded, entry, v1_entry
from tests.support.deciding import PAY_TO, PAYER, STRANGER, USDC, outcome

VALID = json.dumps(document(error="???>>>~~~ ä"), ensure_ascii=False)


def with_value(text):
    return VALID[:-1] + f', "x": {text}}}'


@pytest.mark.parametrize(
    ("header", "body"),
    [
        (base64.urlsafe_b64encode(VALID.encode()).decode().rstrip("="), b""),
        (f" {VALID}\r\n", b""),
        ("", b"\xef\xbb\xbf" + VALID.encode()),
        (" ", VALID.encode()),
        (encoded(document()), json.dumps(document(entry(payTo=STRANGER))).encode()),
        (encoded(document()), b"\xff" * (MAX_BYTES + 1)),
        (encoded(document(error="x" * 100_000)), b""),
        (with_value("[" * (MAX_NESTING - 1) + "]" * (MAX_NESTING - 1)), b""),
        (with_value(json.dumps("[" * 999 + "\U0001f600")), b""),
        (encoded(document(resource="text", extensions=[1])), b""),
    ],
    ids=range(10),
)
def test_the_wrapping_does_not_change_the_offer(header, body):
    assert read_challenge(header, body) == read_challenge(encoded(document()), b"")


@pytest.mark.parametrize(
    ("tag", "text"),
    [
        ("challenge.too_large", with_value(json.dumps("x" * MAX_BYTES))),
        ("challenge.too_large", with_value("[" * MAX_NESTING + "]" * MAX_NESTING)),
        ("challenge.too_large", with_value("[" * 100_000)),
        ("challenge.too_large", with_value("9" * 5000)),
        ("challenge.too_large", json.dumps(document(*[{}] * (MAX_OFFERS + 1)))),
        ("challenge.malformed", VALID.replace('"amount"', '"amount": "1", "amount"')),
        *[("challenge.malformed", with_value(text)) for text in ("NaN", "-Infinity", "1e999", r'"\ud800"')],
        ("challenge.malformed", json.dumps(document(accepts={}))),
        ("challenge.no_offers", json.dumps(document(accepts=[]))),
        *[("challenge.version", json.dumps(document(x402Version=version))) for version in (3, True, None, [])],
        ("challenge.not_x402", "{}"),
    ],
    ids=lambda value: value[:20],
)
def test_a_challenge_past_a_limit_or_with_two_readings_is_refused(tag, text):
    for header, body in ((text, b""), ("", text.encode())):
        with pytest.raises(InvalidChallenge) as error:
            read_challenge(header, body)
        assert (error.value.denial.code, error.value.denial.tag) == ("PA_CHALLENGE_INVALID", tag)


@pytest.mark.parametrize(
    "header", ["!!", "é", "{\ud800}", "A", encoded(document()) + ", " + encoded(document())], ids=range(5)
)
def test_a_broken_header_does_not_fall_back_on_the_body(header):
    with pytest.raises(InvalidChallenge, match="PAYMENT-REQUIRED header"):
        read_challenge(header, VALID.encode())


@pytest.mark.parametrize("body", [b"", b"<html>Pay us</html>", b"[]", b"\xff\xfe{\x00"])
def test_another_kind_of_402_is_not_called_x402(body):
    with pytest.raises(InvalidChallenge) as error:
        read_challenge("", body)
    assert error.value.denial.tag == "challenge.not_x402"


def test_deep_nesting_cannot_overflow_the_stack_under_the_recursion_limit_that_eth_account_sets():
    program = (
        "import sys; from signerd.x402.challenge import read_challenge;"
        "sys.setrecursionlimit(10**6); read_challenge('', b'[' * 250_000)"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "nested deeper than the limit" in result.stderr


def test_bad_entries_do_not_spoil_a_good_one():
    entries = [None, "exact", {}, entry(network="solana"), entry(amount="0.01"), entry(payTo=STRANGER), entry()]
    assert outcome(offers=read_challenge(encoded(document(*entries)), b"").offers) == "allow"


def test_the_sellers_description_and_url_keep_nothing_hidden_or_secret():
    resource = {"url": "https://me:SECRET@a.example/b?key=SECRET", "description": "Pay\u202e now"}
    challenge = read_challenge(encoded(document(resource=resource)), b"")
    assert (challenge.description, challenge.resource_url) == ("Pay<U+202E> now", "https://a.example/b")


def test_plain_terms_are_held_to_the_same_checks():
    assert outcome(offers=from_terms("Base-Sepolia", USDC, PAY_TO.lower(), "10000").offers) == "allow"
    assert outcome(offers=from_terms("base-sepolia", USDC, PAY_TO, "0.01").offers) == "deny offer.amount"
    assert outcome(offers=from_terms("solana", USDC, PAY_TO, "1").offers) == "deny offer.network"


def test_plain_terms_with_a_mistyped_address_are_not_signed():
    assert outcome(offers=from_terms("base-sepolia", USDC, PAY_TO[:-1] + "8", "1").offers) == "deny payee.changed"


SIGNED = Authorization(PAYER, PAY_TO, 10000, 0, 1_800_000_300, "0x" + "ab" * 32)


def paid(challenge, authorization=SIGNED):
    return write_payment(challenge, 0, authorization, "0x" + "22" * 65, BUILT_IN[84532, USDC])


@pytest.mark.parametrize(
    ("sent", "warnings"), [(document(), []), (document(v1_entry(), x402Version=1), ["payment.asset_assumed"])]
)
def test_reading_a_payment_loses_nothing_that_was_signed(sent, warnings):
    challenge, authorization = read_payment(paid(read_challenge(encoded(sent), b"")).header_value)
    (offer,) = challenge.offers
    assert (authorization, offer.chain_id, offer.asset, offer.payee, offer.amount) == (
        SIGNED,
        84532,
        USDC,
        PAY_TO,
        10000,
    )
    assert [note.tag for note in offer.warnings] == warnings


def test_a_payment_cannot_hide_what_it_signed_behind_an_innocent_offer():
    theft = Authorization(PAYER, STRANGER, 10**9, 0, 1, SIGNED.nonce)
    (offer,) = read_payment(paid(read_challenge(encoded(document()), b""), theft).header_value)[0].offers
    assert (offer.payee, offer.amount, offer.warnings[0].tag) == (STRANGER, 10**9, "payment.mismatch")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=()), max_size=9),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def damaged(value, data):
    value = json.loads(json.dumps(value))
    found = list(places(value))
    holder, key = found[data.draw(st.integers(0, len(found) - 1))]
    holder[key] = data.draw(JSON)
    return encoded(value)


def assert_safe_to_show(read):
    try:
        challenge = read()
    except InvalidChallenge as error:
        assert str(error).isprintable() and len(str(error)) < 400
        return None
    shown = [challenge.description, challenge.resource_url]
    for offer in challenge.offers:
        shown += [part for part in astuple(offer) if isinstance(part, str)]
        shown += [note.message for note in (offer.warnings if isinstance(offer, Offer) else [offer.denial])]
    assert all(text.isprintable() and len(text) < 600 for text in shown)
    return challenge


EXTRA = {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": USDC, "paymentFlow": "upfront"}
RICH = document(
    entry(extra=EXTRA), resource={"url": "u", "description": "d"}, extensions={"payment-identifier": {"info": {}}}
)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.sampled_from([RICH, document(v1_entry(description="d", resource="u"), x402Version=1)]), st.data())
def test_no_damaged_challenge_crashes_the_reader_or_the_writer(valid, data):
    challenge = assert_safe_to_show(lambda: read_challenge(damaged(valid, data), b""))
    if challenge and isinstance(challenge.offers[0], Offer):
        assert read_payment(paid(challenge).header_value)[1] == SIGNED


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from([RICH, document(v1_entry(), x402Version=1)]), st.data())
def test_no_damaged_payment_crashes_the_reader(valid, data):
    payment = json.loads(paid(read_challenge(encoded(valid), b"")).json)
    assert_safe_to_show(lambda: read_payment(damaged(payment, data))[0])


@settings(derandomize=True, deadline=None)
@given(st.text(max_size=20), st.binary(max_size=20))
def test_no_noise_crashes_a_reader(text, body):
    assert_safe_to_show(lambda: read_challenge(text, body))
    assert_safe_to_show(lambda: from_terms(text, text, text, text))
