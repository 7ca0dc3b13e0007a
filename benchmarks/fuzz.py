"""Fuzzes the readers of sellers' challenges and of URLs, guided by coverage.

    pip install atheris
    python -m benchmarks.fuzz challenge -max_total_time=90    # or url. Other flags are libFuzzer's

An input that breaks a check is saved as crash-*. Make it a case in tests/faults/test_parsers.py.
"""

import base64
import json
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["policy", "signerd"]):
    from policy.assets import BUILT_IN
    from policy.origin import parse_origin, parse_target
    from policy.prices import Price, parse_pattern
    from policy.purchase import Offer
    from signerd.x402.challenge import Authorization, InvalidChallenge, read_challenge, read_payment
    from signerd.x402.payment import write_payment

SAMPLES = Path(__file__).parents[1] / "tests/data/challenges"
ASSET = next(iter(BUILT_IN.values()))
URLS = [
    "https://api.shop.example/v1/reports/today?key=1#top\nGET /v1/reports/*",
    "http://user:secret@[::1]:8080/a/../%2e%2E/b;c//d\n/a/*/[b]",
    "HTTPS://bücher.example.:443/%252f/é\n* *",
    "http://127.0.0.1:80\nPOST /v1/{id}",
]
WORDS = [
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


def main():
    check, seeds = {"challenge": (challenge, _challenges()), "url": (url, URLS)}[sys.argv[1]]
    corpus = Path(tempfile.mkdtemp(prefix="fuzz-"))
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_text(seed)
    words = corpus / "words"
    words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word.encode()) + '"\n' for word in WORDS))
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={words}", *sys.argv[2:]], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
