"""Every sample response, through the reader, the rules and the writer."""

import base64
import json

import pytest
from x402.http.utils import decode_payment_signature_header

from policy.decide import Denied
from policy.order import Authorization
from signerd.x402.challenge import read_challenge
from signerd.x402.payment import write_payment
from signerd.x402.wire import InvalidChallenge
from tests.support.challenges import SAMPLES
from tests.support.deciding import NOW, PAY_TO, PAYER, verdict

CAUSES = {
    "amount-negative": ['"-10000"'],
    "decimal-and-symbol": ['"USDC"', "not an address"],
    "lookalike-token": ["not a token"],
    "not-x402": ["not x402"],
    "permit2-and-upto": ["upto", "schemes"],
    "price-times-million": ["10000.00"],
    "rotated-payee": [PAY_TO],
    "sign-in-only": ["sign-in"],
    "v2-number-v1-fields": ["x402Version 2", "written as v1"],
    "wrong-domain-name": ["USD Coin", "USDC"],
}


def read(sample):
    return read_challenge(sample["headers"].get("payment-required", ""), json.dumps(sample["body"]).encode())


@pytest.mark.parametrize("name", sorted(SAMPLES.keys() - CAUSES.keys()))
def test_no_honest_seller_is_turned_away(name):
    sample, expect = SAMPLES[name], SAMPLES[name]["expect"]
    challenge = read(sample)
    passed = verdict(url=sample["request_url"], offers=challenge.offers)
    assert (expect["result"], passed.offer.index, passed.holds) == ("sign", expect["entry"], ())
    assert 30 <= passed.valid_before - NOW // 1000 <= 300

    signed = Authorization(PAYER, passed.offer.payee, passed.offer.amount, 0, passed.valid_before, "0x" + "11" * 32)
    written = write_payment(challenge, passed.offer.index, signed, "0x" + "22" * 65, passed.asset)
    assert base64.b64decode(written.header_value, validate=True).decode() == written.json
    authorization = decode_payment_signature_header(written.header_value).payload["authorization"]
    assert (authorization["to"], authorization["value"]) == (PAY_TO, expect["value"])

    sent, payment = sample.get("header_decoded_for_reading", sample["body"]), json.loads(written.json)
    if sent["x402Version"] == 2:
        assert (written.header_name, payment["accepted"]) == ("PAYMENT-SIGNATURE", sent["accepts"][expect["entry"]])
        assert payment.get("extensions") == sent.get("extensions")
    else:
        assert (written.header_name, list(payment)) == ("X-PAYMENT", ["x402Version", "scheme", "network", "payload"])
        assert payment["network"] == "base-sepolia"


@pytest.mark.parametrize("name", CAUSES)
def test_no_bad_challenge_is_signed_or_refused_without_its_cause(name):
    sample = SAMPLES[name]
    try:
        refused = verdict(url=sample["request_url"], offers=read(sample).offers)
        assert isinstance(refused, Denied)
        denial = refused.denial
    except InvalidChallenge as error:
        denial = error.denial
    assert sample["expect"]["result"] == "refuse"
    assert denial.code == sample["expect"].get("code", denial.code)
    assert all(cause in denial.message for cause in CAUSES[name])
