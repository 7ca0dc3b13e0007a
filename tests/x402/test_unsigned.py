import json

import pytest

from policy.verdict import Code, Denial
from signerd.x402.challenge import read_challenge
from signerd.x402.unsigned import missed_kinds
from signerd.x402.wire import InvalidChallenge
from tests.support.challenges import document, encoded, entry

MPP = 'Payment id="q1", realm="shop", method="tempo", intent="charge", request="e30"'
SOLANA = entry(network="solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp")


def offers_of(*entries):
    return read_challenge(encoded(document(*entries)), b"").offers


@pytest.mark.parametrize(
    ("offer", "kind", "tag", "name"),
    [
        (entry(scheme="upto"), "upto", "offer.scheme", "upto"),
        (entry(extra={"assetTransferMethod": "permit2"}), "permit2", "offer.scheme", "Permit2"),
        (SOLANA, "solana", "offer.network", "Solana"),
        (entry(network="solana-devnet"), "solana", "offer.network", "Solana"),
        (entry(scheme="batch-settlement"), "other_scheme", "offer.scheme", "batch-settlement"),
        (entry(network="stellar:pubnet"), "other_network", "offer.network", "stellar"),
    ],
)
def test_a_way_to_pay_that_is_left_out_is_named_and_has_a_fixed_kind(offer, kind, tag, name):
    [refused] = offers = offers_of(offer)
    assert (missed_kinds(offers, refused.denial), refused.denial.tag) == ({kind}, tag)
    assert name in refused.denial.message


def test_nothing_is_missed_beside_an_offer_that_can_be_signed_or_in_a_broken_one():
    def missed(*entries, code=Code.SCHEME_NOT_SUPPORTED):
        return missed_kinds(offers_of(*entries), Denial(code, "", ""))

    metered = entry(scheme="upto", extra={"facilitatorAddress": "0x" + "fa" * 20})
    assert missed(SOLANA, entry()) == missed(entry(amount="x")) == missed(metered, code=Code.OVER_BUDGET) == set()
    assert missed(SOLANA, SOLANA, entry(scheme="upto")) == missed(SOLANA, metered) == {"solana", "upto"}


@pytest.mark.parametrize("header", [MPP, MPP.lower(), "Payment", f'Bearer realm="a", {MPP}'])
@pytest.mark.parametrize("body", [b"", b"<html>", json.dumps({"title": "Payment Required"}).encode()])
def test_mpp_is_refused_by_name(header, body):
    [refused] = offers = read_challenge("", body, header).offers
    assert (missed_kinds(offers, refused.denial), refused.denial.code) == ({"mpp"}, Code.SCHEME_NOT_SUPPORTED)
    assert "MPP" in refused.denial.message


@pytest.mark.parametrize("header", ["", "Payments", 'Bearer realm="a, Payment id"', "Bearer a=b, payment = c"])
def test_another_authentication_scheme_is_not_taken_for_mpp(header):
    with pytest.raises(InvalidChallenge) as refusal:
        read_challenge("", b"{}", header)
    assert refusal.value.denial.tag == "challenge.not_x402"


def test_mpp_beside_x402_does_not_hide_it():
    assert read_challenge(encoded(document()), b"", MPP).offers == offers_of(entry())


@pytest.mark.parametrize(("amount", "warned"), [("0", False), ("1", True), ("999", True), ("1000", False)])
def test_a_price_that_a_facilitator_refuses_has_a_warning(amount, warned):
    [offer] = offers_of(entry(amount=amount))
    assert ("offer.tiny_amount" in [note.tag for note in offer.warnings]) == warned
