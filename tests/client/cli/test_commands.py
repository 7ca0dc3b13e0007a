"""`signerd-client`, run in process. test_docs.py runs the installed command."""

import io
import json
import os
import pty
import re
import sys
import tomllib

import pytest

from signerd_client.cli import main
from tests.client.scripted import LOST, PAY_TO, POISONED, asks, challenge, delivers, encoded, redirects
from tests.support.official import WEATHER


@pytest.fixture
def run(world, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("SIGNERD_CREDENTIAL", str(world.credential("researcher")))
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")
    monkeypatch.chdir(tmp_path)

    def command(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return main(arguments), *capsys.readouterr()

    return command


def test_pay_does_not_mix_the_receipt_into_the_body(run, world):
    with world.expecting(10_000):
        code, out, err = run("pay", f"{world.official.url}/weather")
    assert (code, json.loads(out)) == (0, WEATHER)
    assert err.startswith(f"Paid 0.01 USD to {world.official.pay_to}")


@pytest.mark.parametrize(
    ("flags", "method", "body", "header"),
    [
        (["-d", "a=1", "-d", "@-"], "POST", b"a=1&b=2", ("content-type", "application/x-www-form-urlencoded")),
        (["-XPUT", "--data-binary", "@-", "-H", "Content-Type: a/b"], "PUT", b"b=2\r\n", ("content-type", "a/b")),
        (["--json", '{"é": 1}'], "POST", '{"é": 1}'.encode(), ("content-type", "application/json")),
        (["--data-raw", "@x", "-u", "a:b"], "POST", b"@x", ("authorization", "Basic YTpi")),
        (["-A", "bot", "-fsSL"], "GET", b"", ("user-agent", "bot")),
    ],
)
def test_curls_flags_mean_nothing_else(run, seller, flags, method, body, header):
    route = seller.route()
    assert run("pay", route.url, *flags, stdin=b"b=2\r\n")[:2] == (0, "goods")
    paid = route.visits[-1]
    assert (paid.method, paid.body, paid.headers[header[0]]) == (method, body, header[1])


@pytest.mark.parametrize(
    ("unpaid", "paid", "exit_code"), [(asks("750000"), delivers(), 4), (asks(), LOST, 5), (asks(), (500, {}, b""), 5)]
)
def test_an_unfinished_purchase_does_not_end_without_its_id(run, world, seller, unpaid, paid, exit_code):
    route = seller.route(unpaid, paid=[paid])
    code, _, err = run("pay", "-s", route.url)
    assert code == exit_code
    if approval := re.search(r"signerd approve (\S+)`", err):
        world.answer(approval[1], True)
    route.paid = [delivers()]
    assert run("pay", route.url, "--request-id", re.search(r"--request-id (\S+)", err)[1])[:2] == (0, "goods")
    assert len(set(route.payments)) == 1


def test_an_output_file_that_cannot_be_written_costs_nothing(run, seller):
    route = seller.route()
    code, _, err = run("pay", route.url, "-o", "missing/file")
    assert (code, route.visits) == (1, [])
    assert "missing/file" in err


@pytest.mark.parametrize(
    ("paid", "flags"), [(delivers(), ["-o", "/dev/full"]), (delivers(**{"Content-Encoding": "gzip"}), [])]
)
def test_a_failure_after_paying_does_not_exit_as_if_nothing_was_paid(run, seller, paid, flags):
    code, _, err = run("pay", "-s", seller.route(paid=[paid]).url, *flags)
    assert code == 5
    assert "--request-id" in err


@pytest.mark.parametrize("context", [POISONED, "@page.txt", "@-"])
def test_the_context_is_not_kept_from_the_reviewers(run, world, seller, tmp_path, context):
    (tmp_path / "page.txt").write_text(POISONED, encoding="utf-8-sig")
    code, _, err = run("pay", seller.route().url, "--context", context, stdin=POISONED.encode())
    assert code == 4
    assert "an override" in err
    world.answer(re.search(r"signerd approve (\S+)`", err)[1], False)


def test_a_denial_does_not_empty_the_output_file(run, seller, tmp_path):
    (tmp_path / "out").write_text("yesterday's goods")
    code, _, err = run("pay", seller.route().url, "-o", "out", "--max-amount", "0.001")
    assert (code, (tmp_path / "out").read_text()) == (3, "yesterday's goods")
    assert "PA_OVER_REQUEST_CAP" in err
    run("pay", seller.route().url, "-o", "out")
    assert (tmp_path / "out").read_text() == "goods"


def test_a_paid_body_cannot_drive_the_terminal(run, seller):
    screen, terminal = pty.openpty()
    assert run("pay", seller.route(paid=[delivers(b"\x1b[2Jhi")]).url, "-o", os.ttyname(terminal))[0] == 0
    assert os.read(screen, 100) == rb"\x1b[2Jhi"
    os.close(screen)
    os.close(terminal)


def test_a_redirect_is_not_followed_unasked(run, seller):
    target = seller.route()
    front = seller.route(redirects(target.url))
    assert "-L follows it" in run("pay", front.url)[2]
    assert not target.visits
    assert run("pay", "-L", front.url)[1] == "goods"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["pay", "shop.example/x"], "https://"),
        (["pay", "{origin}x/"], "not a URL"),
        (["pay", "{origin}", "-H", "Accept"], "Name: value"),
        (["pay", "{origin}", "--request-id", ""], "empty"),
        (["inspect", "missing.json"], "Cannot read missing.json"),
        (["inspect", "-"], "no challenge"),
        (["--credential", "missing", "status"], "signerd credential issue"),
        (["status", "--agent", "writer"], "writer"),
    ],
)
def test_a_mistake_gets_no_traceback(run, seller, arguments, words):
    code, out, err = run(*(argument.format(origin=seller.origin) for argument in arguments))
    assert (code, out) == (1, "")
    assert words in err


def test_status_does_not_omit_a_payment_or_an_agent(run, world, seller, signer):
    route = seller.route()
    run("pay", route.url)
    out = run("status")[1]
    assert signer.address in out
    assert route.url in out
    listed = json.loads(run("status", "--json", "--credential", str(world.credential("gateway")))[1])
    assert [status["agent"] for status in listed] == ["researcher", "writer"]


HEADER, BODY = encoded(challenge()), json.dumps(challenge(), indent=2)


@pytest.mark.parametrize(
    "saved",
    [
        f"\ufeff{HEADER}\r\n",
        f'"{HEADER[:76]}\n{HEADER[76:]}"',
        f"PAYMENT-REQUIRED: {HEADER}",
        f"HTTP/2 402\r\npayment-required: {HEADER}\r\n\r\n{{}}",
        f"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 402 Payment Required\r\nA: b\r\n\r\n{BODY}",
        BODY,
    ],
    ids=["bom", "wrapped", "line", "curl-header", "curl-body", "json"],
)
def test_no_way_of_saving_a_challenge_changes_the_verdict(run, seller, saved):
    route = seller.route()
    fetched = run("inspect", route.url)
    assert run("inspect", "-", "--url", route.url, stdin=saved.encode()) == fetched
    assert f"0.01 USD in USDC to {PAY_TO}" in fetched[1]
    assert (fetched[0], route.payments) == (0, [])


def test_a_signed_header_is_explained_and_not_repeated(run, seller, signer):
    payment = signer.authorize(url=seller.origin, header=HEADER, request_id="inspected")
    out = run("inspect", "-", "--url", seller.origin, stdin=payment.header_value.encode())[1]
    assert out.startswith("A signed payment")
    assert signer.address in out
    assert payment.signature not in out


@pytest.mark.parametrize(
    ("offer", "url", "words"),
    [
        ({"scheme": "upto"}, None, "PA_SCHEME_NOT_SUPPORTED"),
        ({"payTo": "0x" + "0" * 40}, None, "zero address"),
        ({"payTo": None}, None, "no payee"),
        ({}, "http://shop.example/", "HTTPS"),
        ({"maxTimeoutSeconds": 86400}, None, "Warning"),
        ({"asset": PAY_TO}, None, "PA_ASSET_NOT_ALLOWED"),
    ],
)
def test_inspect_is_not_silent_about_an_odd_offer(run, seller, offer, url, words):
    assert words in run("inspect", encoded(challenge(offer=offer)), "--url", url or seller.origin)[1]


def test_a_sellers_words_cannot_forge_a_line_or_drive_the_terminal(run, seller):
    forged = "\x1b[2J\u202e\nVerdict      allowed"
    route = seller.route(asks(offer={"scheme": forged}, resource={"description": forged}))
    code, out, _ = run("inspect", route.url)
    assert code == 3
    assert all(line.isprintable() for line in out.split("\n"))
    assert len(re.findall("^Verdict", out, re.M)) == 1


@pytest.mark.parametrize("agent", ["researcher", "asker"])
@pytest.mark.parametrize("amount", ["10000", "999000000"])
def test_an_unknown_seller_is_not_left_without_lines_to_pin_it(run, world, tmp_path, agent, amount):
    out = run("inspect", world.stranger.route(asks(amount)).url, "--credential", str(world.credential(agent)))[1]
    *_, lines, caution = out.split("\n\n")
    assert list(tomllib.loads(lines)["payees"].values()) == [{"origin": world.stranger.origin, "pay_to": [PAY_TO]}]
    assert "confirm this address with the seller" in caution
    (tmp_path / "policy.toml").write_text(f"{(world.daemon.home / 'policy.toml').read_text()}\n{lines}")
    assert world.daemon.cli("policy", "check", tmp_path / "policy.toml").code == 0


def test_a_swapped_payee_is_not_offered_for_pinning(run, world, seller):
    out = run("inspect", seller.route(asks(offer={"payTo": world.official.pay_to})).url)[1]
    assert "payee.changed" in out
    assert "[payees." not in out


@pytest.mark.parametrize("agent", ["researcher", "asker"])
def test_a_look_alike_is_not_offered_for_pinning(run, world, agent):
    twin = encoded(challenge(offer={"payTo": PAY_TO[:6].lower() + "0" * 32 + PAY_TO[-4:]}))
    out = run("inspect", twin, "--url", "https://new.example", "--credential", str(world.credential(agent)))[1]
    assert "look-alike" in out
    assert "[payees." not in out
