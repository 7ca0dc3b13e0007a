"""A new way to pay takes one file, `tests/support/toy_scheme.py`, a line in the table, and its name in the policy."""

import json
from types import SimpleNamespace

import pytest
from coincurve import PrivateKey
from eth_account import Account
from eth_account.messages import encode_typed_data

from hardware.messages import keccak256
from policy import fields
from signerd.api.answers import authorize_response
from signerd.api.reading import read_authorize
from signerd.audit.verify import verify_store
from signerd.chain.token import Token
from signerd.core import accounts, evidence, holdings, payments
from signerd.core.actors import Caller
from signerd.core.gate.gate import Gate
from signerd.core.schemes import SCHEMES
from signerd_client.gen import signer_pb2 as pb
from tests.support.desk import HOUR, START
from tests.support.signer import PAYEE, SHOP, USDC, challenge, policy_text
from tests.support.toy_scheme import BANK, Cheque, Cheques

KEY = PrivateKey(b"\1" * 32)
WALLET = Account.from_key(KEY.secret).address
CALLER = Caller("a" * 64)


class Hsm:
    name, attended = "hsm", False

    async def get(self, name):
        return self

    async def sign(self, key, message):
        return KEY.sign_recoverable(message.digest(), hasher=None)[:64]


@pytest.fixture
async def buy(desk, monkeypatch):
    monkeypatch.setitem(SCHEMES, "cheque", Cheques())
    desk.operate(accounts.add_agent, "buyer", desk.operate(accounts.add_wallet, WALLET, "hsm", "key"))
    desk.operate(accounts.add_credential, CALLER.credential, ["buyer"], False, START + HOUR)
    monkeypatch.setattr(fields, "UPTO", "cheque")  # as a name that a payee may list
    desk.apply(policy_text(["buyer"], payee='schemes = ["exact", "cheque"]', approval='{ at = "0.50" }'))
    gate = Gate(desk.store, Hsm())

    async def buy(scheme, amount=10_000, **entry):
        message = pb.AuthorizeRequest(request_id="one", url=SHOP)
        message.challenge.header = challenge(amount, scheme=scheme, **entry)
        read = read_authorize(message, CALLER, "buyer")
        return authorize_response(await gate.authorize(read.request), read.challenge, None)

    yield buy
    gate.writer.close()


async def test_a_new_scheme_is_read_signed_written_and_settled(desk, buy):
    assert (await buy("cheque", extra={"postdated": True})).denied.tag == "offer.scheme"
    assert (await buy("cheque", extra={"bank": PAYEE})).denied.tag == "offer.scheme"
    assert (await buy("cheque", 1_000_001)).denied.tag == "cap.agent"

    payload = json.loads((await buy("cheque")).signed.payment_json)["payload"]
    domain = {"name": "Bank", "version": "1", "chainId": 84532, "verifyingContract": BANK}
    types = {"Cheque": [{"type": kind, "name": name} for kind, name in Cheque.FIELDS]}
    signed = encode_typed_data(domain, types, payload["cheque"])
    assert Account.recover_message(signed, signature=payload["signature"]) == WALLET
    assert (payload["cheque"]["to"], payload["cheque"]["most"]) == (PAYEE, 10_000)

    holding = holdings.Holding(84532, USDC, WALLET, "USDC", 6, 0, 0, 0, "", 0, 0, None)
    cashed = holdings.Event(
        holding.place, 1, 0, START // 1000, "0x01", "out", PAYEE, 4000, payload["cheque"]["number"], scheme="cheque"
    )
    desk.do(evidence.apply_event, holding, cashed, True, evidence.RoundReport())
    assert [(each.scheme, each.state) for each in desk.do(payments.find)] == [("cheque", "settled")]
    assert desk.entries("payment.signed")[0]["scheme"] == "cheque" and desk.do(verify_store).ok


@pytest.mark.parametrize("amount", [10_000, 600_000], ids=["signed", "held"])
@pytest.mark.parametrize(("first", "second"), [("exact", "cheque"), ("cheque", "exact")])
async def test_a_purchase_keeps_its_scheme(desk, buy, first, second, amount):
    answer = await buy(first, amount)
    assert not answer.HasField("denied")
    assert (await buy(second, amount)).denied.tag == "request.other_terms"
    again = await buy(first, amount)
    assert (again.signed.signature, again.pending) == (answer.signed.signature, answer.pending)


def test_a_node_is_asked_about_a_nonce_in_its_schemes_way():
    asked = []
    node = SimpleNamespace(read=lambda contract, calls, block: asked.append((contract, calls[0][:10])) or [0])
    assert Token(node, USDC).spent(Cheques(), [(WALLET, "0x01")], 1) == [True]
    assert asked == [(BANK, "0x" + keccak256(b"uncashed(address,bytes32)")[:4].hex())]
