"""A key in SoftHSM pays real sellers from PyPI and npm, through the official facilitator, on a real chain."""

import base64
import json
import uuid
from contextlib import contextmanager
from types import SimpleNamespace

import httpx
import pytest

from signerd_client import Denied
from tests.support.chain import NETWORK, USDC, Anvil
from tests.support.node_process import NodeProcess
from tests.support.official import WEATHER, Official
from tests.support.signer import RunningSigner, policy_text

pytestmark = pytest.mark.slow

SELLERS = ["x402", "@x402/express", "x402-express", "mppx"]


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    with (
        Anvil() as chain,
        Official(chain) as shop,
        RunningSigner(tmp_path_factory.mktemp("signer")) as signer,
        NodeProcess(tmp_path_factory.mktemp("client")) as node,
    ):
        wallet = signer.add_agent()
        chain.mint(wallet, 10_000_000)
        origins = node.call("sell", facilitator=shop.facilitator_url, payTo=shop.pay_to)
        pins = {f"npm{number}": origin for number, origin in enumerate(origins.values())}
        lines = "sign_in = true\n" + "".join(
            f'[payees.{name}]\norigin = "{origin}"\npay_to = ["{shop.pay_to}"]\nsign_in = true\n'
            for name, origin in pins.items()
        )
        signer.apply(policy_text(origin=shop.url, pay_to=shop.pay_to, payee=lines, payees=json.dumps(["shop", *pins])))
        with signer.start().client() as client, httpx.Client(timeout=120, trust_env=False) as http:
            parts = {"chain": chain, "shop": shop, "signer": signer, "node": node, "client": client, "http": http}
            yield SimpleNamespace(**parts, wallet=wallet, origins=origins | {"x402": shop.url})


@pytest.fixture(params=["python", "typescript"])
def get(request, market):
    """Fetches a URL with one language's client, and returns the status and the text."""

    def with_python(url):
        with market.client.httpx_client(trust_env=False) as http:
            response = http.get(url)
        return response.status_code, response.text

    def with_typescript(url):
        seen = market.node.call("buy", credential=market.signer.credential(), url=url)
        return seen["status"], seen["text"] or seen["message"]

    return with_python if request.param == "python" else with_typescript


@contextmanager
def paying(market, amount):
    wallet, payee = balances(market)
    yield
    assert balances(market) == (wallet - amount, payee + amount)


def authorize(market, request_id, path="/weather"):
    asked = market.http.get(market.shop.url + path)
    assert asked.status_code == 402
    header = asked.headers["payment-required"]
    return market.client.authorize(url=str(asked.url), header=header, body=asked.content, request_id=request_id)


def send(market, payment):
    return market.http.get(f"{market.shop.url}/weather", headers={payment.header_name: payment.header_value})


def balances(market):
    return market.chain.balance(market.wallet), market.chain.balance(market.shop.pay_to)


def test_no_signature_of_the_hsm_fails_to_move_the_money(market):
    wallet, payee = balances(market)
    # Half of an HSM's signatures have a high s, which the token refuses, and v is not given at all.
    for number in range(12):
        response = send(market, authorize(market, f"order-{number}"))
        assert (response.status_code, response.json()) == (200, WEATHER)
    assert balances(market) == (wallet - 120_000, payee + 120_000)

    settlement = json.loads(base64.b64decode(response.headers["payment-response"]))
    assert settlement["payer"] == market.wallet
    assert market.chain.rpc("eth_getTransactionReceipt", settlement["transaction"])["status"] == "0x1"


def test_a_retry_after_a_lost_answer_does_not_move_the_money_again(market):
    wallet, payee = balances(market)
    market.shop.lose_answers = 1
    with pytest.raises(httpx.TransportError):
        send(market, authorize(market, "lost"))
    assert send(market, authorize(market, "lost")).status_code == 402
    assert balances(market) == (wallet - 10_000, payee + 10_000)


def test_a_request_id_cannot_buy_something_else(market):
    authorize(market, "one-thing")
    with pytest.raises(Denied) as refusal:
        authorize(market, "one-thing", "/report")
    assert refusal.value.code == "PA_REPLAY_DETECTED"


def test_a_payment_for_plain_terms_is_not_refused_by_the_facilitator(market):
    wallet, payee = balances(market)
    terms = {"network": NETWORK, "asset": USDC, "payee": market.shop.pay_to, "amount": 10_000}
    payment = json.loads(market.client.authorize(url=market.shop.url, terms=terms, request_id="terms").payment_json)
    body = {"x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"]}
    assert market.http.post(f"{market.shop.facilitator_url}/settle", json=body).json()["success"]
    assert balances(market) == (wallet - 10_000, payee + 10_000)


@pytest.mark.parametrize("seller", SELLERS)
def test_each_seller_is_paid_once_for_a_url_with_a_query_that_is_not_stored(market, get, seller):
    with paying(market, 10_000):
        status, text = get(f"{market.origins[seller]}/weather?city=Troms%C3%B8&key=SECRET")
        assert (status, "sunny" in text) == (200, True), text
    assert "SECRET" not in json.dumps(market.signer.journal())
    assert not any(b"SECRET" in file.read_bytes() for file in market.signer.home.glob("*.db*"))


def test_a_seller_that_must_choose_the_nonce_is_not_paid(market):
    with paying(market, 0):
        seen = market.node.call("buy", credential=market.signer.credential(), url=f"{market.origins['mppx']}/bound")
    assert (seen["outcome"], "bind" in seen["message"]) == ("unknown", True)


@pytest.mark.parametrize(
    ("model", "stream", "ending"),
    [
        ("good", False, {"text": "Hello"}),
        ("good", True, {"text": "Hello"}),
        ("bad-gateway", False, {"outcome": "unknown", "status": 502}),
        ("no-answer", False, {"outcome": "unknown", "status": None}),
    ],
)
def test_one_call_of_openais_typescript_sdk_is_paid_once(market, model, stream, ending):
    where = {"credential": market.signer.credential(), "url": market.origins["@x402/express"]}
    with paying(market, 10_000):
        assert market.node.call("chat", **where, model=model, stream=stream) == ending


@pytest.mark.parametrize("seller", ["x402", "@x402/express"])
def test_a_wallet_that_has_paid_signs_in_and_does_not_pay_again(market, get, seller):
    url = f"{market.origins[seller]}/members/{uuid.uuid4()}"
    for amount in (10_000, 0):
        with paying(market, amount):
            assert get(url)[0] == 200


def test_a_seller_that_wants_only_a_sign_in_gets_one(market, get):
    with paying(market, 0):
        assert get(f"{market.origins['@x402/express']}/lobby")[0] == 200


def test_a_caller_that_the_first_version_takes_for_a_browser_is_paid_for(market):
    browser = {"accept": "text/html", "user-agent": "Mozilla/5.0"}
    url = f"{market.origins['x402-express']}/weather"
    assert market.http.get(url, headers=browser).headers["content-type"].startswith("text/html")
    with market.client.httpx_client(trust_env=False) as http:
        assert http.get(url, headers=browser).status_code == 200
    assert market.node.call("buy", credential=market.signer.credential(), url=url, headers=browser)["status"] == 200
