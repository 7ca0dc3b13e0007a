"""Fuzzes the readers of sellers' challenges, sign-ins and URLs, and the route matcher, guided by coverage.

    pip install atheris
    python -m benchmarks.fuzz challenge -max_total_time=90    # or sign-in, url or route. Other flags are libFuzzer's

An input that breaks a check is saved as crash-*. Make it a case in tests/faults/test_parsers.py.
"""

import base64
import json
import re
import sys
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["policy", "signerd"]):
    from policy.assets import BUILT_IN
    from policy.order import Authorization, Offer, SignInFields
    from policy.origin import parse_origin, parse_target
    from policy.prices import Price, is_ambiguous, parse_pattern
    from signerd.x402.challenge import read_challenge, read_payment
    from signerd.x402.payment import write_payment
    from signerd.x402.sign_in import MAX_LIFE, read_sign_in, write_sign_in
    from signerd.x402.wire import InvalidChallenge

SAMPLES = Path(__file__).parents[1] / "tests/data/challenges"
ASSET = next(iter(BUILT_IN.values()))
URLS = [
    "https://api.shop.example/v1/reports/today?key=1#top\nGET /v1/reports/*",
    "http://user:secret@[::1]:8080/a/../%2e%2E/b;c//d\n/a/*/[b]",
    "HTTPS://bücher.example.:443/%252f/é\n* *",
    "http://127.0.0.1:80\nPOST /v1/{id}",
]
ROUTES = [
    "/v1/items/42/parts\nGET /v1/items/{id}/parts",
    "/v1/a%20b/É.json?day=1\n/v1/*b/*.json",
    "/v1/free/..%2F;x/dear/\nGET /v1/{id}/*",
    "/mcp\nTOOL get_*\nget_weather",
]
SHOP, NOW = parse_origin("https://api.shop.example"), 1_767_225_600_000  # the sample's origin and time
OPTIONAL = {
    "statement": "Sign in to the shop.",
    "expirationTime": "2026-01-01T01:02:00.5+01:00",
    "notBefore": "2025-12-31T23:59:59Z",
    "requestId": "a-1",
    "resources": [f"{SHOP}/v1/report?day=3#top", SHOP],
}
WORDS = [
    "{id}",
    "*",
    "%2F",
    "%25",
    "\\n",
    "@",
    "null",
    "true",
    "[]",
    "{}",
    "1e999",
    "1.5",
    "-1",
    "\\u0000",
    "\\ud800",
    "xn--",
    "%2e",
    "%00",
    "/../",
    "ß",
    "。",
]


def challenge(data):
    """A challenge is refused as such, or its text can be stored and each offer that was read can be paid."""
    text, encoded = data.decode(errors="replace"), base64.b64encode(data).decode()
    with suppress(InvalidChallenge):
        read_payment(encoded)
    for header, body in ((text, b""), (encoded, b""), ("", data)):
        try:
            read = read_challenge(header, body)
        except InvalidChallenge as refusal:
            assert refusal.denial.message.isprintable()
            continue
        assert read.description.isprintable() and read.resource_url.isprintable()
        for offer in read.offers:
            if not isinstance(offer, Offer):
                assert offer.denial.message.isprintable()
                continue
            assert 0 <= offer.amount < 2**256
            signed = Authorization(offer.payee, offer.payee, offer.amount, 0, 1, "0x" + "00" * 32)
            written = write_payment(read, offer.index, signed, "0x00", ASSET)
            assert json.loads(base64.b64decode(written.header_value))["payload"]["authorization"]["to"] == offer.payee


def sign_in(data):
    """A sign-in is refused in printable words, or is one line for each field, for this origin alone, and ends soon."""
    fields = read_sign_in("", data, SHOP, NOW)
    if not isinstance(fields, SignInFields):
        assert fields.message.isprintable()
        return
    proof = json.loads(base64.b64decode(write_sign_in(fields, fields.chain_ids[0], "0x00", "0x00")))
    assert all(text.isascii() and text.isprintable() for text in [*proof.pop("resources", ()), *proof.values()])
    assert f"https://{proof['domain']}" == SHOP
    assert all(parse_target(each[:8000]).origin == SHOP for each in (fields.uri, *fields.resources))
    assert NOW < round(datetime.fromisoformat(proof["expirationTime"]).timestamp() * 1000) <= NOW + MAX_LIFE


def route(data):
    """Whatever a route lists, it also caps. On plain text it lists just what a regular expression would."""
    path, pattern, tool, *_ = (*data.decode(errors="replace").split("\n"), "", "")
    pattern, target = _read(parse_pattern, pattern), _read(parse_target, f"{SHOP}/{path.removeprefix('/')}")
    if not pattern or not target or not (target := _read(target.for_tool, tool) if tool else target):
        return
    price, (verb, _, glob) = Price(pattern, 0), pattern.rpartition(" ")
    listed, capped = price.lists("GET", target), price.caps("GET", target)
    assert not listed or (capped and not is_ambiguous(target))
    plain = re.fullmatch(r"[\w/.*-]*", glob.replace("{id}", "") + target.url_path, re.ASCII)
    if plain and verb in ("", "GET") and glob.count("*") < 4 and not is_ambiguous(target):
        expression = re.escape(glob).replace(r"\*", ".*").replace(r"\{id\}", "[^/]+")
        assert listed == bool(re.fullmatch(expression, target.url_path))


def url(data):
    """A URL or a pattern is refused with ValueError, or reads the same when what was read is read again."""
    address, _, pattern = data.decode(errors="replace").partition("\n")
    if origin := _read(parse_origin, address):
        assert parse_origin(origin) == origin
    if pattern := _read(parse_pattern, pattern):
        assert parse_pattern(pattern) == pattern
    if target := _read(parse_target, address):
        assert target.path.startswith("/") and (target.origin + target.path).isascii()
        again = parse_target(target.origin + target.path)
        assert (again.origin, again.path) == (target.origin, target.path)
        assert Price("*", 0).caps("GET", target)
        if pattern:
            Price(pattern, 0).caps("GET", target)
        if exact := _read(parse_pattern, target.path):
            assert Price(exact, 0).caps("GET", target)


def _read(parse, text):
    with suppress(ValueError):
        return parse(text)
    return None


def _challenges():
    for file in sorted(SAMPLES.glob("*.json")):
        for value in json.loads(file.read_text()).values():
            if isinstance(value, dict) and "x402Version" in value:
                yield json.dumps(value)


def _sign_ins():
    document = json.loads((SAMPLES / "sign-in-only.json").read_text())["header_decoded_for_reading"]
    yield json.dumps(document)
    document["extensions"]["sign-in-with-x"]["info"] |= OPTIONAL
    yield json.dumps(document)


def main():
    check, seeds = {
        "challenge": (challenge, _challenges()),
        "sign-in": (sign_in, _sign_ins()),
        "url": (url, URLS),
        "route": (route, ROUTES),
    }[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(prefix="fuzz-"))
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_text(seed)
    words = corpus / "words"
    words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in WORDS))
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={words}", *sys.argv[2:]], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
