"""No input makes a parser raise anything but its documented error."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
import tomlkit
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from hardware.errors import DeviceError
from hardware.hsm.pin import read_pin
from hardware.hsm.uri import TokenUri
from policy.address import parse_address
from policy.assets import parse_network
from policy.origin import parse_origin
from policy.prices import parse_pattern
from policy.window import parse_timezone, parse_window
from signerd.api import reading
from signerd.audit.export import verify_file
from signerd.core.mandates.sshsig import parse_key
from signerd.core.store.journal import GENESIS, Head, link
from signerd.core.store.postgres import Postgres
from signerd.drafting.replay.events import parse_since
from signerd.errors import SignerdError
from signerd.settings.document import store_in
from signerd.settings.main import Settings, parse_settings
from signerd.settings.sections import split_endpoint
from signerd_client import CredentialError, credential
from signerd_client.gen import signer_pb2 as pb
from signerd_client.reply import Reply
from tests.support.signer import PAYEE, SHOP, USDC, challenge

seeded = settings(
    derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=[*HealthCheck]
)


def near(*good):
    """A good value, one with a piece replaced, or any text."""
    piece = st.text(max_size=4) | st.sampled_from(["\0", "\n", "%", "[", ":", "@", "\u0663", "9" * 5000])
    edit = st.builds(
        lambda value, at, cut, new: value[: at % len(value)] + new + value[at % len(value) + cut :],
        *(st.sampled_from(good), st.integers(0, 999), st.integers(0, 3), piece),
    )
    return st.one_of(st.sampled_from(good), edit, st.text(max_size=20))


GOOD_TEXT = ("127.0.0.1:7402", "https://a.example", "pkcs11:token=a?module-path=/m.so&pin-source=/pin", "base")
VALUES = st.one_of(near(*GOOD_TEXT), st.integers(), st.floats(), st.booleans(), st.dates(), st.lists(near(*GOOD_TEXT)))
SCHEMA = Settings.model_json_schema()


def key_paths(node, path=()):
    if "$ref" in node:
        node = SCHEMA["$defs"][node["$ref"].rpartition("/")[2]]
    if path:
        yield path
    inner = [*node.get("patternProperties", {}).values(), node.get("additionalProperties")]
    for name, child in [*node.get("properties", {}).items(), *(("base", each) for each in inner if each)]:
        if isinstance(child, dict):
            yield from key_paths(child, (*path, name))


def use(text):
    with suppress(SignerdError):
        assert isinstance(store_in(text, "signerd.toml", Path("absent")), str)
    with suppress(SignerdError):
        parsed = parse_settings(text, "signerd.toml")
        for endpoint in parsed.endpoints:
            split_endpoint(endpoint)
        for name, device in parsed.devices.items():
            device.spec(name, Path("/home"))
        assert 0 < parsed.throttle.calls_per_second < float("inf")


@seeded
@given(st.sampled_from(list(key_paths(SCHEMA))), VALUES)
@example(("throttle", "calls_per_second"), float("inf"))
def test_no_value_of_any_setting_escapes_as_another_error(path, value):
    for name in reversed(path):
        value = {name: value}
    use(tomlkit.dumps(value))


@seeded
@given(near('listen = "127.0.0.1:7402"\n[throttle]\ncalls_burst = 5\n[devices.a]\nledger = true\n'))
@example("listen = " + "[" * 100_000)
@example("[throttle]\ncalls_burst = " + "9" * 5000)
def test_no_text_of_signerd_toml_escapes_as_another_error(text):
    use(text)


@seeded
@given(near("127.0.0.1:7402", "[::1]:7402", "signer.example:443"))
def test_an_endpoint_is_refused_or_means_what_it_says(text):
    try:
        host, port = split_endpoint(text)
    except ValueError:
        return
    written, _, number = text.rpartition(":")
    assert (written.strip("[]"), int(number)) == (host, port)
    assert text.isascii() and 0 < port < 65536


@seeded
@given(near("17:" + "ab" * 32))
def test_a_head_is_refused_or_survives_printing(text):
    with suppress(SignerdError):
        head = Head.parse(text)
        assert Head.parse(str(head)) == head
        assert 0 <= head.seq < 2**63


@seeded
@given(near("postgresql://user:pass@db.example:5432/signerd?sslmode=require"))
def test_a_store_url_is_refused_or_named(text):
    with suppress(SignerdError):
        assert Postgres(text).name.startswith("postgresql://")


BODY = json.dumps({"x402Version": 1, "accepts": [{"scheme": "exact", "network": "base", "description": "a\0b"}]})
PRICES = st.fixed_dictionaries(
    {"challenge": st.builds(pb.Challenge, header=near(challenge()), age_ms=st.integers(0, 2**32 - 1))}
) | st.one_of(
    st.fixed_dictionaries({"challenge": st.builds(pb.Challenge, body=near(BODY).map(str.encode) | st.binary())}),
    st.fixed_dictionaries(
        {"terms": st.builds(pb.Terms, network=near("base"), asset=near(USDC), payee=near(PAYEE), amount=near("100"))}
    ),
)
FIELDS = st.fixed_dictionaries(
    {},
    optional={
        "request_id": near("order-1"),
        "url": near(f"{SHOP}/a/b?c=d"),
        "method": near("POST"),
        "body_hash": near("ab" * 32),
        "max_amount": near("0.05"),
    },
)


@seeded
@given(PRICES, FIELDS, near("why"), st.dictionaries(near("team"), near("data"), max_size=2))
@example({"challenge": {"body": BODY.encode()}}, {}, "\0", {"\0": "\0"})
def test_a_request_is_refused_or_holds_only_text_that_both_databases_can_store(price, fields, reason, labels):
    fields = {"request_id": "order-1", "url": SHOP, **fields, **price}
    with suppress(SignerdError):
        reading.read_inspect(pb.InspectRequest(**fields), "fingerprint", "researcher")
    with suppress(SignerdError):
        message = pb.AuthorizeRequest(**fields, reason=reason, labels=labels)
        request = reading.read_authorize(message, "fingerprint", "researcher").request
        target = request.order.target
        stored = [request.request_id, request.reason, request.description, target.origin, target.path]
        assert b"\0" not in "".join([*stored, *request.labels, *request.labels.values()]).encode()
        assert request.offers


@seeded
@given(near(challenge()), near("12345"))
def test_a_pasted_payment_or_a_page_token_is_refused_or_read(header, token):
    with suppress(SignerdError):
        assert reading.read_inspect(pb.InspectRequest(payment_header=header), "fingerprint", "a").request.offers
    with suppress(SignerdError):
        assert 0 <= reading.number("page_token", token) < 2**63


OWNER = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI" + "A" * 43 + " laptop"
ENTRY = '{"at":1,"kind":"freeze","seq":1}'
PEM = "-----BEGIN X-----\nAA\n-----END X-----"
CREDENTIAL = {"endpoints": ["127.0.0.1:7402"], "server_name": "signerd", "ca": PEM, "certificate": PEM, "key": PEM}
TYPED = {
    "address": (parse_address, ValueError, [PAYEE]),
    "network": (parse_network, ValueError, ["base", "eip155:8453"]),
    "origin": (parse_origin, ValueError, [SHOP, "http://[::1]:8080", "https://b\u00fccher.example"]),
    "price pattern": (parse_pattern, ValueError, ["GET /v1/a%20b/*"]),
    "window": (lambda text: parse_window(text, "UTC"), ValueError, ["1h 30m", "month"]),
    "time zone": (parse_timezone, ValueError, ["Europe/Berlin", "Etc/GMT+1"]),
    "owner": (parse_key, ValueError, [OWNER]),
    "PKCS#11 URI": (TokenUri.parse, DeviceError, [GOOD_TEXT[2], "pkcs11:?module-path=~/m&pin-source=credential:pin"]),
    "since": (lambda text: parse_since(text, 2 * 10**12, "Asia/Tokyo"), SignerdError, ["7d", "0001-01-01T00:00+01:00"]),
}
SAVED = {
    "PIN": (lambda path: read_pin(str(path)), DeviceError, "123456\n"),
    "credential": (credential.read, CredentialError, json.dumps(CREDENTIAL)),
    "export": (verify_file, SignerdError, f'{{"hash":"{link(GENESIS, ENTRY)}","entry":{ENTRY}}}\n'),
}


@pytest.mark.parametrize(("parse", "refusal", "good"), TYPED.values(), ids=TYPED)
@seeded
@given(st.data())
def test_what_an_operator_types_is_read_or_refused(parse, refusal, good, data):
    assert all(parse(text) is not None for text in good)
    with suppress(refusal):
        parse(data.draw(near(*good)))


@pytest.mark.parametrize(("read", "refusal", "good"), SAVED.values(), ids=SAVED)
@seeded
@given(st.data())
def test_a_damaged_file_is_read_or_refused(tmp_path, read, refusal, good, data):
    path = tmp_path / "file"
    path.write_text(good)
    assert read(path)
    encodings = st.sampled_from(["utf-8", "utf-8-sig", "utf-16"])
    path.write_bytes(data.draw(st.builds(str.encode, near(good), encodings) | st.binary()))
    with suppress(refusal):
        read(path)


@seeded
@given(st.sampled_from([200, 402]), near(challenge(), '{"success":true,"errorReason":"a\\u001b\\ud800"}'), near(BODY))
def test_a_sellers_claim_is_never_more_than_short_printable_text(status, header, body):
    reply = Reply(status, lambda _: header, body.encode())
    assert status == 402 or not reply.asks_for_x402
    if claim := reply.settlement():
        assert (claim.error + claim.transaction).isprintable() and len(claim.error + claim.transaction) <= 700
