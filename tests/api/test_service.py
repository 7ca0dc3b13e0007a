"""The agents' port: who may call it, and what it refuses."""

import asyncio
import base64
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import grpc
import pytest
from cryptography import x509
from eth_account import Account
from eth_account.messages import encode_typed_data

from signerd.core.identity.certificates import Authority, create_authority
from signerd_client import (
    AsyncSigner,
    Denied,
    InvalidRequest,
    NotFound,
    Pending,
    PermissionDenied,
    Signer,
    Unauthenticated,
    Unavailable,
)
from signerd_client.batcher import Batcher
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.support.signer import PAYEE, SHOP, USDC, RunningSigner, challenge, eventually, policy_text, unused_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    with RunningSigner(tmp_path_factory.mktemp("service")) as made:
        names = ("researcher", "writer", "spare", "swapped")
        for name in names:
            made.add_agent(name)
        made.apply(policy_text(names, approval='{ at = "0.50" }', top='budgets = { "24h" = "500" }'))
        yield made.start("--verbose")


def pay(client, request_id, amount=10_000, **more):
    return client.authorize(url=SHOP, header=challenge(amount), request_id=request_id, **more)


def channel(address, ca, certificate=None, key=None, **_):
    pems = [pem and pem.encode() for pem in (ca, key, certificate)]
    options = [("grpc.ssl_target_name_override", "signerd"), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*pems), options)


def status_of(call, message):
    with pytest.raises(grpc.RpcError) as caught:
        call(message, timeout=30)
    return caught.value.code().name, caught.value.details()


@pytest.fixture(scope="module")
def credential(signer):
    return json.loads(signer.credential().read_text()) | {"address": f"127.0.0.1:{signer.port}"}


def test_port_has_no_call_that_signs_callers_bytes_or_loosens_anything():
    calls = " ".join(pb.DESCRIPTOR.services_by_name["Signer"].methods_by_name)
    assert calls == (
        "Authorize AuthorizeMany Inspect WaitForApproval ReportSettlement ReportTries KeepTries GetStatus "
        "GetCatalog ListPayments Freeze OpenTask CloseTask ListTasks SignIn SetCustomer ListCustomers Spending"
    )


def test_signature_is_over_the_local_domain_and_is_never_logged(signer):
    with signer.client() as client:
        payment = client.authorize(url=SHOP, header=challenge(extra=None), request_id="domain")
        address = client.address
    sent = json.loads(base64.b64decode(payment.header_value))["payload"]
    kinds = ["address", "address", "uint256", "uint256", "uint256", "bytes32"]
    names = ["from", "to", "value", "validAfter", "validBefore", "nonce"]
    types = {"TransferWithAuthorization": [{"name": n, "type": t} for n, t in zip(names, kinds, strict=True)]}
    domain = {"name": "USDC", "version": "2", "chainId": 84532, "verifyingContract": USDC}
    message = encode_typed_data(domain, types, sent["authorization"])
    assert Account.recover_message(message, signature=sent["signature"]) == address
    assert "domain" in signer.log.read_text() and sent["signature"][2:] not in signer.log.read_text()


def test_signature_from_another_key_never_leaves_and_costs_nothing(signer):
    with signer.store().write() as tx:
        wallets = {name: account.wallet for name, account in tx.registry.accounts.items()}
        swap = f"UPDATE wallets SET key = '{wallets['writer'].key}' WHERE key = '{wallets['swapped'].key}'"
        tx.session.command(swap)
        tx.registry_changed()
    with signer.client("swapped") as client, pytest.raises(Unavailable):
        pay(client, "a")
    assert [payment["state"] for payment in signer.json("payments", "--agent", "swapped")] == ["voided"]


def test_agent_cannot_spend_see_or_freeze_for_another(signer):
    with signer.client("writer") as writer, signer.client() as researcher:
        theirs = pay(writer, "theirs")
        with pytest.raises(Pending) as held:
            pay(writer, "held", 600_000)
        assert held.value.code == "PA_ESCALATION_REQUIRED"
        posing = researcher.for_agent("writer")
        for call in (posing.status, posing.payments, posing.freeze, lambda: pay(posing, "x")):
            with pytest.raises(PermissionDenied):
                call()
        with pytest.raises(PermissionDenied, match="guard"):
            researcher.freeze(payee="shop")
        with pytest.raises(NotFound):
            researcher.wait_for_approval(held.value.approval_id, 0)
        with pytest.raises(NotFound):
            researcher.report_settlement(theirs.receipt.payment_id, success=False)
        assert "theirs" not in [payment.request_id for payment in researcher.payments()]
        own, shared = researcher.status().budgets
        assert (shared.spent, shared.left) == ("", own.left)


def test_agent_can_freeze_only_itself_and_a_guard_anything_but_cannot_pay(signer, tmp_path):
    signer.cli("credential", "issue", "--guard", "--out", tmp_path / "guard")
    with signer.client("spare") as spare, Signer.from_file(tmp_path / "guard") as guard:
        pay(spare, "a")
        assert spare.freeze(reason="odd\0").spendable_cost == "0.01"
        assert [freeze["subject"] for freeze in signer.json("status")["freezes"]] == ["spare"]
        guard.freeze()
        assert len(signer.json("unfreeze")["freezes"]) == 1
        with pytest.raises(PermissionDenied):
            pay(guard, "b")
    signer.cli("unfreeze", "spare")


def test_revoked_credential_fails_at_once_on_an_open_connection(signer, tmp_path):
    issued = signer.json("credential", "issue", "researcher", "--out", tmp_path / "second")
    with Signer.from_file(tmp_path / "second") as second, signer.client() as first:
        pay(second, "before")
        signer.cli("credential", "revoke", issued["id"])
        for call in (lambda: pay(second, "before"), second.status, second.payments, second.freeze):
            with pytest.raises(Unauthenticated, match="revoked"):
                call()
        assert pay(first, "before").repeated
    eventually(lambda: any(entry["status"] == "UNAUTHENTICATED" for entry in signer.journal("calls.refused")))


def test_no_certificate_a_strangers_or_an_unrecorded_one_gets_in(signer, credential, tmp_path):
    create_authority(tmp_path / "ca", tmp_path / "key", "stranger")
    strangers = Authority(tmp_path / "ca", tmp_path / "key").for_client(timedelta(1))
    unrecorded = Authority(signer.home / "ca.pem", signer.home / "ca.key").for_client(timedelta(1))
    for pems, status in (((), "UNAVAILABLE"), (strangers[:2], "UNAVAILABLE"), (unrecorded[:2], "UNAUTHENTICATED")):
        with channel(credential["address"], credential["ca"], *pems) as opened:
            assert status_of(SignerStub(opened).GetStatus, pb.GetStatusRequest(agent="researcher"))[0] == status


def test_agents_certificate_cannot_pass_as_the_servers_even_under_its_name(signer, credential, monkeypatch):
    authority = Authority(signer.home / "ca.pem", signer.home / "ca.key")
    real, issue = authority.for_server([]), authority._issue
    name = x509.Name.from_rfc4514_string("CN=signerd")
    monkeypatch.setattr(
        authority, "_issue", lambda _, use, expires, __: issue(name, use, expires, [x509.DNSName("signerd")])
    )
    for issued, status in ((real, "UNIMPLEMENTED"), (authority.for_client(timedelta(1)), "UNAVAILABLE")):
        impostor, address = grpc.server(ThreadPoolExecutor(1)), f"127.0.0.1:{unused_port()}"
        impostor.add_secure_port(
            address, grpc.ssl_server_credentials([(issued.key.encode(), issued.certificate.encode())])
        )
        impostor.start()
        try:
            with channel(**credential | {"address": address}) as opened:
                assert status_of(SignerStub(opened).GetStatus, pb.GetStatusRequest())[0] == status
        finally:
            impostor.stop(0).wait()


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"request_id": ""}, "request_id"),
        ({"request_id": "a\nb"}, "request_id"),
        ({"request_id": "a" * 201}, "request_id"),
        ({"url": "file:///etc/passwd"}, "url"),
        ({"method": "GET /x"}, "method"),
        ({"body_hash": "abc"}, "body_hash"),
        ({"max_amount": "-1"}, "max_amount"),
        ({"reason": "a" * 2001}, "reason"),
        ({"context": "a" * 65_537}, "context"),
        ({"labels": {str(n): "" for n in range(17)}}, "labels"),
        ({"challenge": None}, "challenge"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_field_is_refused_by_name(credential, fields, named):
    valid = {"request_id": "a", "url": SHOP, "challenge": pb.Challenge(header=challenge())}
    with channel(**credential) as opened:
        status, details = status_of(SignerStub(opened).Authorize, pb.AuthorizeRequest(**valid | fields))
    assert status == "INVALID_ARGUMENT" and named in details


@pytest.mark.parametrize(
    ("price", "code"),
    [
        ({"body": b"[" * 100_000}, "PA_CHALLENGE_INVALID"),
        ({"body": b" " * 2_000_000}, "PA_CHALLENGE_INVALID"),
        ({"header": challenge(2**256 - 1)}, "PA_OVER_REQUEST_CAP"),
        ({"header": challenge(network=f"eip155:{2**62}")}, "PA_NETWORK_NOT_ALLOWED"),
        ({"header": challenge(), "age": 61}, "PA_QUOTE_EXPIRED"),
        ({"header": challenge(), "max_amount": "0.009"}, "PA_OVER_REQUEST_CAP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_challenge_is_a_journaled_denial_and_inspect_agrees(signer, price, code):
    with signer.client() as client:
        assert client.inspect(url=SHOP, **price).denied.code == code
        with pytest.raises(Denied) as denied:
            client.authorize(url=SHOP, request_id="bad", **price)
    assert denied.value.code == signer.journal("payment.denied")[-1]["code"] == code


def test_a_call_that_is_unknown_empty_or_not_protobuf_is_refused(credential):
    with channel(**credential) as opened:
        assert status_of(opened.unary_unary("/signerd.v1.Signer/Unfreeze"), b"")[0] == "UNIMPLEMENTED"
        assert status_of(opened.unary_unary("/signerd.v1.Signer/Authorize"), b"\xff")[0] == "INVALID_ARGUMENT"
        assert status_of(opened.stream_unary("/signerd.v1.Signer/Authorize"), iter([]))[0] == "INVALID_ARGUMENT"


def test_inspect_signs_reserves_and_queues_nothing(signer):
    before = signer.json("payments"), signer.json("approvals")
    with signer.client() as client:
        assert client.inspect(url=SHOP, header=challenge()).allowed
        assert client.inspect(url=SHOP, header=challenge(600_000)).pending.holds[0].tag == "approval.threshold"
    assert (signer.json("payments"), signer.json("approvals")) == before


def test_waiting_caller_hears_of_an_approval_from_the_command_line(signer):
    terms = {"network": "Base-Sepolia", "asset": USDC, "payee": PAYEE.lower(), "amount": 700_000}
    with signer.client() as client, ThreadPoolExecutor() as pool:
        with pytest.raises(Pending) as held:
            client.authorize(url=SHOP, terms=terms, request_id="large", reason="urgent\x1b[2J\n\u202e[bold]")
        waiting = pool.submit(client.wait_for_approval, held.value.approval_id)
        assert "urgent<U+001B>[2J<U+000A><U+202E>[bold]" in signer.cli("approvals").out
        signer.cli("approve", held.value.approval_id)
        assert waiting.result() == "approved"
        assert client.authorize(url=SHOP, terms=terms, request_id="large").cost == "0.70"


def test_pages_of_payments_skip_and_repeat_none(signer, credential):
    with signer.client() as client, ThreadPoolExecutor(7) as pool:
        list(pool.map(lambda number: pay(client, f"page-{number}"), range(7)))
    seen, token = [], None
    with channel(**credential) as opened:
        while token != "":
            page = SignerStub(opened).ListPayments(pb.ListPaymentsRequest(page_size=2, page_token=token))
            seen, token = seen + [payment.payment_id for payment in page.payments], page.next_page_token
    assert seen == [payment["id"] for payment in signer.json("payments", "--agent", "researcher")]


async def test_calls_sent_together_do_not_share_an_answer_an_error_or_a_credentials_reach(signer, monkeypatch):
    sizes, send = [], Batcher._send
    monkeypatch.setattr(Batcher, "_send", lambda self, calls: sizes.append(len(calls)) or send(self, calls))
    async with AsyncSigner.from_file(signer.credential()) as client:
        calls = [pay(client, f"together-{number}", 1000 + number) for number in range(70)]
        calls += [pay(client, "dear", 2_000_000), pay(client, "a\nb"), pay(client.for_agent("writer"), "posing")]
        calls += [pay(client, "hasty", timeout=0.000001)]
        *paid, dear, malformed, posing, hasty = await asyncio.gather(*calls, return_exceptions=True)
    assert sizes[0] == 64
    assert [int(payment.authorization.value) for payment in paid] == list(range(1000, 1070))
    assert list(map(type, (dear, malformed, posing, hasty))) == [Denied, InvalidRequest, PermissionDenied, Unavailable]
