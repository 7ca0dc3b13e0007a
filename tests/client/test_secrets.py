"""What tells one caller from another is hashed, and no secret of a request is reported, logged or left on disk."""

import hashlib
import json
from urllib.parse import quote

import httpx
import pytest

from signerd_client.cli import main
from signerd_client.exchange import Order
from signerd_client.reply import Reply
from tests.client.proxying import proxying
from tests.client.scripted import asks, delivers, encoded

URL = "https://ann:hunter%402@shop.example/v1/item?key=sk-live%2F42+x&pin=7391&format=json"
ANONYMOUS = hashlib.sha256().hexdigest()  # the identity of a request with no header that names its caller


def order(*headers, set_cookies=()):
    return Order.of_request(URL, "GET", "", headers, set_cookies)


@pytest.mark.parametrize("name", ["Authorization", "X-API-Key", "apikey", "OpenAI-Organization", "x_user_id"])
def test_a_header_that_names_the_caller_is_part_of_its_identity(name):
    assert len({order((name, "ann")).identity, order((name, "bob")).identity, ANONYMOUS}) == 3


@pytest.mark.parametrize("name", ["User-Agent", "Proxy-Authorization", "Sec-Fetch-User", "X-CSRF-Token", "Cookie"])
def test_a_header_that_does_not_name_the_caller_is_not(name):
    assert order((name, "ann")).identity == ANONYMOUS


def test_the_identity_is_the_one_that_typescript_computes():
    passing = ["proxy-auth", "sec-fetch-user", "x-amz-security-token", "x-csrf-token", "signerd-user", "x-author"]
    headers = [("X-Api-Key", " k1 "), ("Authorization", "Bearer a"), ("x-api-key", "k2")]
    headers += [("Cookie", "session=ann; quote=7"), *((name, "1") for name in passing)]
    sent = order(*headers, set_cookies=["quote=8; Path=/"])
    assert sent.identity == hashlib.sha256(b"authorization:Bearer a\nx-api-key:k1, k2\n").hexdigest()
    assert sent.cookies == (hashlib.sha256(b"session=ann").hexdigest(),)


def test_a_cookie_that_the_402_sets_again_does_not_tell_tries_apart():
    tries = [order(("Cookie", f"session=ann; quote={n}"), set_cookies=["quote=3; Path=/"]) for n in (1, 2)]
    assert tries[0].cookies == tries[1].cookies == order(("cookie", "session=ann")).cookies != ()


@pytest.mark.parametrize(
    "echo",
    [
        URL,
        quote(URL, safe=""),
        json.dumps(URL).replace("/", "\\/"),
        "bad key 'sk-live/42 x'",
        "bad key SK-LIVE%2f42%20X",
        "pin: 7391.",
        "password hunter@2",
        "token tok-9911 or session c00k1e",
        "x" * 495 + "sk-live/42 x",
    ],
)
def test_a_sellers_error_keeps_no_secret_of_the_request(echo):
    sent = order(("authorization", "Bearer tok-9911"), ("cookie", "session=c00k1e"))
    header = encoded({"success": False, "errorReason": echo, "transaction": echo[-150:]})
    claim = Reply(400, {"PAYMENT-RESPONSE": header}.get).settlement(sent.without_secrets)
    for secret in ("sk-l", "7391", "hunter", "tok-9911", "c00k1e"):
        assert secret not in (claim.error + claim.transaction).lower()


def test_a_sellers_other_words_stay():
    words = "Is it paid? No: insufficient_funds for 173910 at /v1/item, says jsonrpc"
    assert order().without_secrets(words) == words


def test_an_error_that_repeats_the_url_reaches_neither_the_signer_nor_the_proxys_log(world, seller, tmp_path):
    route, said = seller.route(), []
    route.paid = [asks(error=f"Refused {route.url}?key=MARKED-1 since MARKED-1 is no key")]
    with proxying(world.credential("researcher"), said) as base:
        answer = httpx.get(route.url.replace(seller.origin, f"{base}/scripted") + "?key=MARKED-1", timeout=60)
    world.daemon.cli("audit", "export", "--out", tmp_path / "journal")
    for text in (answer.text, "".join(said), (tmp_path / "journal").read_text()):
        assert "is no key" in text and "MARKED" not in text


def test_pay_leaves_nothing_on_disk_and_deletes_what_the_release_left(world, seller, state):
    state.mkdir(parents=True)
    for name in ("purchases.db", "purchases.db-journal"):
        (state / name).write_text(URL)
    job = seller.route(paid=[(503, {}, b""), delivers()])
    route = seller.route(paid=[(202, {"Location": f"{job.url}?key=1"}, b"")])
    for url, code in ((route.url, 0), (f"{job.url}?key=1", 5), (f"{job.url}?key=1", 0)):
        assert main(["pay", url, f"--credential={world.credential('researcher')}"]) == code
        assert list(state.iterdir()) == []
    assert len(job.payments) == 2


@pytest.mark.parametrize("last", [delivers(), (404, {}, b"")], ids=["delivered", "refused"])
def test_a_payload_is_kept_only_until_its_purchase_ends(signer, seller, last):
    route, kept = seller.route(paid=[(503, {}, b""), last]), signer.calls.tries.kept
    with signer.httpx_client() as http:
        http.get(route.url)
        assert kept._sent
        http.get(route.url)
    assert not kept._sent


def test_a_jobs_challenge_is_kept_only_until_its_result(signer, seller):
    job, kept = seller.route(asks("1")), signer.calls.tries.kept
    route = seller.route(paid=[(202, {"Location": job.url}, b"")])
    with signer.httpx_client() as http:
        http.post(route.url)
        assert kept._jobs
        http.get(job.url)
    assert (job.payments, kept._jobs, kept._sent) == (route.payments, {}, {})
