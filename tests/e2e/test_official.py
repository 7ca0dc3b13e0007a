"""A key in SoftHSM pays the official x402 seller, through the official facilitator, on a real chain."""

import base64
import json
from types import SimpleNamespace

import httpx
import pytest

from signerd_client import Denied
from tests.support.chain import NETWORK, USDC, Anvil
from tests.support.official import WEATHER, Official
from tests.support.signer import RunningSigner, policy_text


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    with Anvil() as chain, Official(chain) as shop, RunningSigner(tmp_path_factory.mktemp("signer")) as signer:
        wallet = signer.add_agent()
        chain.mint(wallet, 10_000_000)
        signer.apply(policy_text(origin=shop.url, pay_to=shop.pay_to))
        with signer.start().client() as client, httpx.Client(timeout=120, trust_env=False) as http:
            yield SimpleNamespace(chain=chain, shop=shop, wallet=wallet, client=client, http=http)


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
