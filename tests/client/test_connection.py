"""Failover and renewal, against stand-in daemons that can be made to hang or to wait."""

import asyncio
import inspect
import json
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import signerd_client
from signerd_client import AsyncSigner, CredentialError, InvalidRequest, Signer, SignerError, Unavailable
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen import signer_pb2_grpc
from tests.client.certificates import self_signed
from tests.support.tools import free_port, wait_for

CERTIFICATE, KEY = self_signed("signerd")


class Replica(signer_pb2_grpc.SignerServicer):
    def __init__(self, port):
        self.requests, self.probes = [], 0
        self.signing, self.healthy = threading.Event(), threading.Event()
        self.signing.set()
        self.healthy.set()
        self.error = None
        self._server = grpc.server(ThreadPoolExecutor(8))
        signer_pb2_grpc.add_SignerServicer_to_server(self, self._server)
        health = {"Check": grpc.unary_unary_rpc_method_handler(self._check)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("grpc.health.v1.Health", health)])
        tls = grpc.ssl_server_credentials([(KEY, CERTIFICATE)], CERTIFICATE, require_client_auth=True)
        self.port = self._server.add_secure_port(f"127.0.0.1:{port}", tls)
        self._server.start()

    def Authorize(self, request, context):
        self.requests.append(request)
        self.signing.wait()
        if self.error:
            context.abort(self.error, "the daemon's words")
        return pb.AuthorizeResponse(signed=pb.Signed(cost=str(self.port), signature="0x5ec7e7", header_value="5ec7e7"))

    def _check(self, request, context):
        self.probes += 1
        self.healthy.wait()
        return b"\x08\x01"

    def stop(self):
        self.signing.set()
        self.healthy.set()
        self._server.stop(0).wait()


@pytest.fixture
def replica():
    started = []
    yield lambda port=0: started.append(Replica(port)) or started[-1]
    for each in started:
        each.stop()


@pytest.fixture
def credential(tmp_path):
    def write(*ports, **changes):
        fields = {"endpoints": [f"127.0.0.1:{port}" for port in ports], "server_name": "signerd", "agents": ["a"]}
        fields |= {"ca": CERTIFICATE.decode(), "certificate": CERTIFICATE.decode(), "key": KEY.decode(), **changes}
        (tmp_path / "new").write_text(json.dumps(fields, indent=1))
        return (tmp_path / "new").replace(tmp_path / "a.credential")

    return write


@pytest.fixture(params=[Signer, AsyncSigner])
async def connect(request):
    made = []
    yield lambda path: made.append(request.param.from_file(path)) or made[-1]
    for signer in made:
        if inspect.isawaitable(closing := signer.close()):
            await closing


async def signed_by(signer, **arguments):
    """The port of the replica that signed."""
    arguments = {"url": "https://shop.example/", "header": "e30=", "request_id": "order-1", **arguments}
    call = signer.authorize(**arguments) if isinstance(signer, AsyncSigner) else None
    return int((await (call or asyncio.to_thread(signer.authorize, **arguments))).cost)


async def until(condition):
    await asyncio.to_thread(wait_for, condition, "the replica")


async def test_an_endpoint_that_is_down_does_not_fail_the_call(replica, credential, connect):
    second = replica()
    assert await signed_by(connect(credential(free_port(), second.port))) == second.port


@pytest.mark.slow
async def test_a_hung_daemon_is_left_with_the_same_id_and_not_asked_first_again(replica, credential, connect):
    first, second = replica(), replica()
    signer = connect(credential(first.port, second.port))
    assert await signed_by(signer, request_id="warm") == first.port
    first.signing.clear()
    first.healthy.clear()
    assert await signed_by(signer) == second.port
    assert first.requests[-1] == second.requests[0]
    assert await signed_by(signer, request_id="next") == second.port
    assert len(first.requests) == 2


@pytest.mark.slow
async def test_a_port_that_never_shakes_hands_is_left(replica, credential, connect):
    second = replica()
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert await signed_by(connect(credential(mute.getsockname()[1], second.port))) == second.port


@pytest.mark.slow
async def test_a_wait_for_a_button_is_not_taken_for_a_hang(replica, credential, connect):
    first, second = replica(), replica()
    first.signing.clear()
    call = asyncio.ensure_future(signed_by(connect(credential(first.port, second.port))))
    await until(lambda: first.probes >= 2 or second.requests)
    first.signing.set()
    assert await call == first.port
    assert not second.requests


async def test_a_restarted_daemon_is_reached_by_the_very_next_call(replica, credential, connect):
    first = replica()
    signer = connect(credential(first.port))
    await signed_by(signer)
    first.stop()
    with pytest.raises(Unavailable, match=r"signerd serve.*same request id, 'order-1'") as raised:
        await signed_by(signer)
    assert raised.value.request_id == "order-1"
    replica(first.port)
    assert await signed_by(signer) == first.port


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (grpc.StatusCode.RESOURCE_EXHAUSTED, signerd_client.Throttled),
        (grpc.StatusCode.UNAUTHENTICATED, signerd_client.Unauthenticated),
        (grpc.StatusCode.PERMISSION_DENIED, signerd_client.PermissionDenied),
        (grpc.StatusCode.INVALID_ARGUMENT, InvalidRequest),
        (grpc.StatusCode.UNAVAILABLE, Unavailable),
        (grpc.StatusCode.INTERNAL, Unavailable),
    ],
)
async def test_no_error_loses_the_daemons_words_or_the_id(replica, credential, connect, code, kind):
    only = replica()
    only.error = code
    with pytest.raises(kind, match="the daemon's words") as raised:
        await signed_by(connect(credential(only.port)))
    assert raised.value.request_id == "order-1"
    assert len(only.requests) == 1


async def test_replacing_the_credential_fails_no_call_in_flight(replica, credential, connect):
    old, new = replica(), replica()
    signer = connect(credential(old.port))
    old.signing.clear()
    in_flight = asyncio.ensure_future(signed_by(signer))
    await until(lambda: old.requests)
    credential(new.port)
    assert await signed_by(signer) == new.port
    old.signing.set()
    assert await in_flight == old.port


async def test_revoking_the_replaced_credential_fails_no_call_in_flight(replica, credential, connect):
    old, new = replica(), replica()
    old.signing.clear()
    in_flight = asyncio.ensure_future(signed_by(connect(credential(old.port))))
    await until(lambda: old.requests)
    credential(new.port)
    old.error = grpc.StatusCode.UNAUTHENTICATED
    old.signing.set()
    assert await in_flight == new.port


async def test_a_half_copied_credential_is_no_outage(replica, credential, connect):
    only = replica()
    path = credential(only.port)
    signer = connect(path)
    path.write_text(path.read_text()[:100])
    assert await signed_by(signer) == only.port
    path.unlink()
    assert await signed_by(signer) == only.port


async def test_a_proxy_variable_does_not_divert_the_channel(replica, credential, connect, monkeypatch):
    for name in ("grpc_proxy", "https_proxy", "http_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    for name in ("no_grpc_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    only = replica()
    assert await signed_by(connect(credential(only.port))) == only.port


async def test_another_signers_daemon_is_not_trusted(replica, credential, connect):
    only = replica()
    with pytest.raises(Unavailable, match="credential is its own"):
        await signed_by(connect(credential(only.port, ca=self_signed("signerd")[0].decode())))
    assert not only.requests


def test_closing_one_agent_does_not_close_the_gateway(replica, credential):
    only = replica()
    with Signer.from_file(credential(only.port)) as gateway:
        with gateway.for_agent("b") as agent:
            agent.authorize(url="u", body=b"", request_id="1")
        payment = gateway.authorize(url="u", body=b"", request_id="2")
    assert [request.agent for request in only.requests] == ["b", ""]
    assert "5ec7e7" not in f"{payment!r} {payment}"
    with pytest.raises(SignerError, match="closed"):
        gateway.status()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({}, "either"),
        ({"body": b"", "terms": {"amount": 1}}, "either"),
        ({"body": b"", "labels": {"order": 7}}, "`labels`"),
        ({"body": b"", "reason": "\ud800"}, "`reason`"),
        ({"body": b"", "max_amount": ""}, "`max_amount`"),
        ({"terms": {"payto": "0x"}}, "`terms`"),
    ],
)
def test_a_bad_argument_is_named_and_never_sent(credential, arguments, words):
    with Signer.from_file(credential(free_port())) as signer, pytest.raises(InvalidRequest, match=words):
        signer.authorize(url="u", request_id="1", **arguments)


def test_a_credential_saved_on_windows_is_not_refused(credential, monkeypatch):
    path = credential(1)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    monkeypatch.setenv("SIGNERD_CREDENTIAL", str(path))
    assert Signer.from_file().agents == ("a",)


@pytest.mark.parametrize(
    ("changes", "words"),
    [({"endpoints": []}, "endpoints"), ({"endpoints": "a:1"}, "list"), ({"key": "x"}, "PEM"), ({"ca": None}, '"ca"')],
)
def test_a_damaged_credential_does_not_wait_for_the_first_call_to_fail(credential, changes, words):
    with pytest.raises(CredentialError, match=words):
        Signer.from_file(credential(1, **changes))


def test_a_credential_pasted_for_its_path_is_not_echoed(credential, monkeypatch):
    monkeypatch.setenv("SIGNERD_CREDENTIAL", credential(1).read_text())
    with pytest.raises(CredentialError, match="path") as raised:
        Signer.from_file()
    assert "KEY" not in str(raised.value)


def test_importing_the_stubs_loads_no_http_library():
    check = "import sys, signerd_client.gen.signer_pb2; print({'httpx', 'requests', 'mcp', 'x402'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"
