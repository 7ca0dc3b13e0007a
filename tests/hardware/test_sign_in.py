"""The sign-in text, against the official SDK's."""

import itertools

import pytest
from eth_account import Account
from eth_account.messages import encode_defunct
from x402.extensions.sign_in_with_x.message import create_siwx_message

from hardware.messages import SignIn
from hardware.signature import verified

ACCOUNT = Account.from_key(b"\x07" * 32)
NEEDED = {
    "sender": bytes.fromhex(ACCOUNT.address[2:]),
    "domain": "api.shop.example:8443",
    "uri": "https://api.shop.example:8443/v1/jobs/1?a=b%20c",
    "chain_id": 84532,
    "nonce": "a1b2c3d4e5f6",
    "issued_at": "2027-01-02T03:04:05.678Z",
    "expiration_time": "2027-01-02T03:09:05+00:00",
}
OPTIONAL = {
    "not_before": ["2027-01-02T03:04:05Z"],
    "statement": ["Sign in to fetch what you've bought."],
    "request_id": ["job-1"],
    "resources": [(), ("https://api.shop.example:8443/a", "https://api.shop.example:8443")],
}


def test_the_text_and_its_signature_are_the_official_sdks():
    for values in itertools.product(*([None, *each] for each in OPTIONAL.values())):
        fields = NEEDED | dict(zip(OPTIONAL, values, strict=True))
        info = {
            name.replace("_" + name.partition("_")[2], name.partition("_")[2].title()): fields[name] for name in fields
        }
        official = create_siwx_message(info | {"version": "1", "chainId": "eip155:84532"}, ACCOUNT.address)
        message = SignIn(**fields)
        assert message.text() == official
        signature = bytes(ACCOUNT.sign_message(encode_defunct(text=official)).signature)
        assert verified(message, signature[:64]) == signature


@pytest.mark.parametrize("stray", ["\n", "\r", "\nURI: https://bank.example", "\u2028", "\x85", "\0", "é", "\u0661"])
def test_no_field_can_forge_a_line(stray):
    fields = NEEDED | {name: values[-1] for name, values in OPTIONAL.items()}
    changes = {name: value + stray for name, value in fields.items() if isinstance(value, str)}
    for name, value in (changes | {"resources": (fields["uri"] + stray,)}).items():
        with pytest.raises(ValueError, match=name):
            SignIn(**fields | {name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("uri", "https://bank.example/"),
        ("uri", "https://api.shop.example:8443@bank.example/"),
        ("uri", "https://api.shop.example:84430/"),
        ("resources", ("urn:recap:eyJhdHQiOnt9fQ",)),
        ("resources", ("https://bank.example/",)),
        ("resources", (NEEDED["uri"],) * 21),
        ("domain", "user@api.shop.example"),
        ("statement", "x" * 201),
        ("statement", ""),
        ("nonce", "short"),
        ("chain_id", "1\n"),
        ("expiration_time", None),
        ("sender", bytes(19)),
    ],
)
def test_a_sign_in_names_no_other_site_and_has_no_field_out_of_bounds(name, value):
    with pytest.raises(ValueError, match=name):
        SignIn(**NEEDED | {name: value})
