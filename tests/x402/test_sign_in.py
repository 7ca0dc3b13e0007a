import asyncio
import json
import time
from datetime import UTC, datetime

import pytest
from eth_account import Account
from eth_account.messages import encode_defunct
from x402.extensions.sign_in_with_x import (
    create_siwx_message,
    parse_siwx_header,
    validate_siwx_message,
    verify_siwx_signature,
)

from signerd.x402.sign_in import read_sign_in, write_sign_in
from tests.support.challenges import ABSENT, document, encoded

ORIGIN = "https://shop.example:8443"
NOW = 1_800_000_000_000
CHAINS = [{"chainId": "solana:5eykt4", "type": "ed25519"}, {"chainId": "eip155:84532", "type": "eip191"}]


def at(seconds, now=NOW):
    return datetime.fromtimestamp(now / 1000 + seconds, UTC).isoformat().replace("+00:00", "Z")


def offer(chains=CHAINS, **changed):
    info = {"domain": "shop.example:8443", "uri": f"{ORIGIN}/a?b=c", "version": "1", "nonce": "a1b2c3d4"}
    info = {key: value for key, value in (info | {"issuedAt": at(-1)} | changed).items() if value is not ABSENT}
    return {
        "x402Version": 2,
        "accepts": [],
        "extensions": {"sign-in-with-x": {"info": info, "supportedChains": chains}},
    }


def read(sent, now=NOW):
    return read_sign_in(encoded(sent), b"", ORIGIN, now)


@pytest.mark.parametrize("whole", [False, True])
def test_the_official_seller_accepts_the_header(whole):
    now, account = int(time.time() * 1000), Account.create()
    more = {"statement": "Sign in to Shop", "requestId": "r-1", "resources": [ORIGIN], "notBefore": at(-5, now)}
    fields = read(offer(issuedAt=at(-1, now), **more if whole else {}), now)
    unsigned = parse_siwx_header(write_sign_in(fields, 84532, account.address, "0x00"))
    signature = account.sign_message(encode_defunct(text=create_siwx_message(unsigned, account.address))).signature
    proof = parse_siwx_header(write_sign_in(fields, 84532, account.address, signature.to_0x_hex()))
    assert asyncio.run(validate_siwx_message(proof, ORIGIN)).is_valid
    assert asyncio.run(verify_siwx_signature(proof)).payer == account.address
    assert (proof.statement, proof.resources) == ((more["statement"], [ORIGIN]) if whole else (None, None))


def test_a_body_is_read_like_a_header_and_only_evm_chains_are_kept():
    fields = read_sign_in("", json.dumps(offer()).encode(), ORIGIN, NOW)
    assert (fields, fields.chain_ids) == (read(offer()), (84532,))


@pytest.mark.parametrize(("asked", "seconds"), [(ABSENT, 300), (None, 300), (at(86_400), 300), (at(30), 30)])
def test_no_proof_outlasts_five_minutes_or_the_sellers_own_end(asked, seconds):
    fields = read(offer(expirationTime=asked))
    assert (
        fields.expires_at == datetime.fromisoformat(fields.expiration_time).timestamp() * 1000 == NOW + seconds * 1000
    )


@pytest.mark.parametrize(
    ("changed", "tag"),
    [
        ({"domain": "bank.example"}, "sign_in.origin"),
        ({"domain": "shop.example"}, "sign_in.origin"),
        ({"uri": ABSENT}, "sign_in.origin"),
        ({"uri": "http://shop.example:8443/"}, "sign_in.origin"),
        ({"uri": f"{ORIGIN}0/"}, "sign_in.origin"),
        ({"uri": f"{ORIGIN}@bank.example/"}, "sign_in.origin"),
        ({"uri": f"{ORIGIN}\\@bank.example/"}, "sign_in.origin"),
        ({"resources": [ORIGIN, "urn:recap:eyJhdHQiOnt9fQ"]}, "sign_in.origin"),
        ({"resources": ["https://bank.example/"]}, "sign_in.origin"),
        ({"resources": [7]}, "sign_in.origin"),
        ({"resources": ORIGIN}, "sign_in.malformed"),
        ({"resources": [ORIGIN] * 17}, "sign_in.malformed"),
        ({"statement": "x" * 201}, "sign_in.statement"),
        ({"statement": "Velkommen til Troms\u00f8"}, "sign_in.statement"),
        ({"statement": ["a"]}, "sign_in.statement"),
        ({"version": 1}, "sign_in.malformed"),
        ({"nonce": "short"}, "sign_in.malformed"),
        ({"nonce": ABSENT}, "sign_in.malformed"),
        ({"issuedAt": ABSENT}, "sign_in.malformed"),
        ({"issuedAt": "2027-13-01T00:00:00Z"}, "sign_in.malformed"),
        ({"issuedAt": at(0).removesuffix("Z")}, "sign_in.malformed"),
        ({"issuedAt": at(-301)}, "sign_in.time"),
        ({"issuedAt": at(61)}, "sign_in.time"),
        ({"issuedAt": "0001-01-01T00:00:00+23:59"}, "sign_in.time"),
        ({"notBefore": at(61)}, "sign_in.time"),
        ({"expirationTime": at(0)}, "sign_in.time"),
        ({"chains": CHAINS[:1]}, "sign_in.chain"),
        (
            {"chains": [{"chainId": "eip155:1", "type": "eip1271"}, {"chainId": 1, "type": "eip191"}, 7]},
            "sign_in.chain",
        ),
        ({"chains": None}, "sign_in.chain"),
    ],
)
def test_a_field_that_could_do_harm_is_refused(changed, tag):
    assert read(offer(**changed)).tag == tag


@pytest.mark.parametrize("ending", ["\n", "\r", "\nResources:\n- urn:recap:e30", "\u2028", "\x85"])
def test_no_field_can_hold_a_line_break(ending):
    whole = offer(statement="Hi", requestId="r", notBefore=at(-1), expirationTime=at(9), resources=[ORIGIN + "/"])
    info = whole["extensions"]["sign-in-with-x"]["info"]
    assert read(whole).statement == "Hi"
    for key, value in info.items():
        broken = [value[0] + ending] if key == "resources" else value + ending
        assert read(offer(**info | {key: broken})).tag.startswith("sign_in."), key


def test_a_challenge_without_the_extension_is_refused():
    assert read(document()).tag == "sign_in.not_offered"
    assert read(document(extensions={"sign-in-with-x": []})).tag == "sign_in.malformed"
    assert read_sign_in("", b"<html>", ORIGIN, NOW).tag == "challenge.not_x402"
