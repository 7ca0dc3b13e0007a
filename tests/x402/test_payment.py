import json
import re
from dataclasses import replace

import pytest

from policy.assets import BUILT_IN
from policy.order import Authorization
from signerd.x402.challenge import from_terms, read_challenge
from signerd.x402.payment import write_payment
from tests.support.challenges import document, encoded, entry
from tests.support.deciding import PAY_TO, PAYER, USDC

SIGNED = Authorization(PAYER, PAY_TO, 10000, 0, 1_800_000_300, "0x" + "ab" * 32)


def written(challenge, authorization=SIGNED):
    return json.loads(write_payment(challenge, 0, authorization, "0x22", BUILT_IN[84532, USDC]).json)


def payment_for(authorization=SIGNED, **more):
    return written(read_challenge(encoded(document(**more)), b""), authorization)


def test_the_payload_holds_nothing_but_strings_under_the_names_that_sellers_read():
    assert payment_for()["payload"] == {
        "signature": "0x22",
        "authorization": {
            "from": PAYER,
            "to": PAY_TO,
            "value": "10000",
            "validAfter": "0",
            "validBefore": "1800000300",
            "nonce": SIGNED.nonce,
        },
    }


def test_the_payment_identifier_changes_with_the_purchase_and_not_with_a_retry():
    extensions = {"payment-identifier": {"info": {"required": True, "id": "the-sellers-choice"}, "schema": {}}}
    first, retry, other = (
        payment_for(authorization, extensions=extensions)["extensions"]["payment-identifier"]
        for authorization in (SIGNED, replace(SIGNED, valid_before=1), replace(SIGNED, nonce="0x" + "cd" * 32))
    )
    assert first == retry != other
    assert re.fullmatch(r"[A-Za-z0-9_-]{16,128}", first["info"]["id"])
    assert (first["info"]["required"], first["schema"]) == (True, {})


@pytest.mark.parametrize("name", ["offer-receipt", "sign-in-with-x"])
def test_what_is_new_in_every_402_and_meant_for_the_buyer_is_not_echoed(name):
    assert payment_for(extensions={name: {"info": {"nonce": "1"}}, "bazaar": {}})["extensions"] == {"bazaar": {}}


def test_writing_does_not_change_the_cached_challenge():
    sent = document(resource={"description": "x" * 600}, extensions={"payment-identifier": {"info": {}}})
    written(read_challenge(encoded(sent), b""))
    again = read_challenge(encoded(sent), b"")
    assert (again.resource, again.extensions) == (sent["resource"], sent["extensions"])


def test_a_long_description_is_not_echoed_whole_or_cut_inside_a_character():
    resource = payment_for(resource={"description": "a" + "\U0001f600" * 400, "mimeType": "text/csv"})["resource"]
    assert resource == {"description": "a" + "\U0001f600" * 249, "mimeType": "text/csv"}


def test_the_sellers_url_goes_back_unchanged_and_its_secrets_go_nowhere_else():
    resource = {"url": "https://me:SECRET@a.example/b?key=SECRET&city=Troms%c3%b8#top"}
    challenge = read_challenge(encoded(document(resource=resource)), b"")
    assert written(challenge)["resource"] == resource
    assert challenge.resource_url == "https://a.example/b"
    assert "SECRET" not in repr(challenge)


def test_plain_terms_do_not_give_a_payment_without_its_domain():
    assert written(from_terms("base-sepolia", USDC, PAY_TO, "10000"))["accepted"] == entry()


def test_a_long_payment_loses_first_what_describes_the_resource_and_the_rest_only_past_nodes_limit():
    def kept(**sizes):
        extensions = {name: {"info": "x" * size} for name, size in sizes.items()}
        return set(payment_for(extensions=extensions | {"payment-identifier": {}})["extensions"]) - {
            "payment-identifier"
        }

    assert kept(bazaar=4000, ticket=100) == {"bazaar", "ticket"}
    assert kept(bazaar=4000, ticket=9000) == {"ticket"}
    assert kept(ticket=100, manual=12_000) == {"ticket"}


@pytest.mark.parametrize(
    "more",
    [
        {"extensions": {f"e{number}": number for number in range(12_000)}},
        {"extensions": {"payment-identifier": {"schema": "x" * 50_000}}},
        {"resource": {"url": "https://shop.example/" + "x" * 8000, "iconUrl": "x" * 50_000}},
    ],
    ids=["many", "identifier", "resource"],
)
def test_a_payment_always_fits_nodes_limit(more):
    challenge = read_challenge(encoded(document(**more)), b"")
    sent = write_payment(challenge, 0, SIGNED, "0x" + "22" * 65, BUILT_IN[84532, USDC])
    assert len(sent.header_value) <= 15_000
    assert json.loads(sent.json)["accepted"] == entry()
    assert ('"id":"pay_' in sent.json) == ("payment-identifier" in more.get("extensions", {}))


def test_an_offer_that_no_payment_could_carry_is_refused_and_spoils_no_other():
    huge = entry(extra={"name": "USDC", "version": "2", "memo": "x" * 11_000})
    refused, usable = read_challenge(encoded(document(huge, entry())), b"").offers
    assert (refused.denial.tag, usable.amount) == ("challenge.too_large", 10000)
    assert "16 KB" in refused.denial.message


def test_a_payment_that_is_shortened_keeps_its_permit():
    offer = entry(
        scheme="upto", extra={"name": "USDC", "version": "2", "facilitatorAddress": PAYER, "memo": "x" * 9300}
    )
    declared = {name: {"schema": "x" * 5000} for name in ("eip2612GasSponsoring", "payment-identifier")}
    challenge = read_challenge(encoded(document(offer, extensions=declared)), b"")
    assert challenge.offers[0].amount == 10000
    terms, permit = replace(SIGNED, facilitator=PAYER, permit_nonce=0), "0x" + "33" * 65
    sent = write_payment(challenge, 0, terms, "0x" + "22" * 65, BUILT_IN[84532, USDC], permit)
    assert len(sent.header_value) <= 15_000
    assert json.loads(sent.json)["extensions"]["eip2612GasSponsoring"]["info"]["signature"] == permit


@pytest.mark.parametrize("request_bytes", [0, 4000, 14_000, 20_000])
def test_a_payment_fits_beside_the_requests_own_headers_unless_the_seller_has_shown_a_higher_limit(request_bytes):
    extensions = {"payment-identifier": {}, "small": "x" * 1000, "large": "x" * 9000}
    challenge = read_challenge(encoded(document(extensions=extensions)), b"", request_bytes=request_bytes)
    sent = write_payment(challenge, 0, SIGNED, "0x" + "22" * 65, BUILT_IN[84532, USDC])
    assert challenge.offers[0].amount == 10000
    assert ('"large"' in sent.json) == (request_bytes in (0, 20_000))
    assert request_bytes == 20_000 or request_bytes + len(sent.header_value) < 16_000
