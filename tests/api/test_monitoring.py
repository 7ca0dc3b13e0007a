"""What monitoring sees of a real daemon: metrics, health, reflection and the log."""

import json
import socket
import sqlite3
import time
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from signerd.daemon.health import Health
from signerd_client import Denied, InvalidRequest, Pending, PermissionDenied, SignerError
from signerd_client.gen import signer_pb2
from tests.support.faulty import FaultySigner
from tests.support.signer import SHOP, RunningSigner, challenge, eventually, policy_text, unused_port
from tests.support.traffic import pay
from tests.support.watching import channel, families, is_serving, logged, metric, probe

AGENTS = ("researcher", "counted")
POLICY = policy_text(AGENTS, approval='{ at = "0.50" }')
YEAR = 365 * 86_400

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def signer(tmp_path_factory):
    with FaultySigner(tmp_path_factory.mktemp("watched"), "--softhsm", "--metrics", f"127.0.0.1:{unused_port()}") as it:
        for name in AGENTS:
            it.add_agent(name)
        it.apply(POLICY)
        it.set("reconciliation", 1)
        it.start("--verbose")
        eventually(lambda: is_serving(it))
        yield it


def test_metrics_count_each_kind_of_answer_and_follow_the_books(signer):
    with signer.client("counted") as client:
        for request_id in ("first", "second", "second"):
            pay(client, request_id, 250_000)
        with pytest.raises(Denied):
            pay(client, amount=2_000_000)
        with pytest.raises(Pending):
            pay(client, amount=600_000)

    def decided(**labels):
        return metric(signer, "signerd_decisions_total", agent="counted", **labels)

    assert [decided(result=result) for result in ("signed", "repeated", "denied", "pending")] == [2, 1, 1, 1]
    assert decided(code="PA_OVER_REQUEST_CAP") == metric(signer, "signerd_denials_total", tag="cap.agent") == 1
    assert metric(signer, "signerd_holds_total", agent="counted", tag="approval.threshold") == 1
    eventually(lambda: metric(signer, "signerd_approvals_waiting", agent="counted") == 1)
    assert metric(signer, "signerd_budget_limit", agent="counted", window="24h") == 100
    assert metric(signer, "signerd_budget_left", agent="counted", window="24h") == 99.5
    assert metric(signer, "signerd_device_sign_seconds_count", device="softhsm") >= 2
    eventually(lambda: metric(signer, "signerd_device_up", device="softhsm") == 1)
    expires = metric(signer, "signerd_credential_expiry_timestamp_seconds", agents="counted")
    assert expires == pytest.approx(time.time() + YEAR, abs=86_400)
    assert metric(signer, "signerd_authority_expiry_timestamp_seconds") > expires


def test_nothing_that_a_caller_wrote_becomes_a_label(signer):
    with signer.client() as client:
        with pytest.raises(Denied):
            client.authorize(url="https://invented.example", header=challenge(), request_id="invented")
        with pytest.raises((PermissionDenied, InvalidRequest)):
            pay(client.for_agent("invented"))
    assert metric(signer, "signerd_calls_refused_total") >= 1
    assert "invented" not in repr(families(signer))


def test_a_freeze_shows_in_the_metrics_and_is_not_ill_health(signer):
    signer.cli("freeze")
    eventually(lambda: metric(signer, "signerd_freezes", kind="all") == 1)
    assert is_serving(signer) and probe(signer, "/readyz") == (200, "ok")
    assert "signerd_freezes" in probe(signer, "/anything")[1]
    signer.cli("unfreeze")
    eventually(lambda: metric(signer, "signerd_freezes") == 0)


def test_a_lost_store_is_ill_health_and_no_stale_figure_is_served(signer):
    store, away = signer.home / "signerd.db", signer.home / "away"
    try:
        with channel(signer) as opened:
            watched = health_pb2_grpc.HealthStub(opened).Watch(health_pb2.HealthCheckRequest(), timeout=60)
            assert next(watched).status == health_pb2.HealthCheckResponse.SERVING
            store.rename(away)
            assert next(watched).status == health_pb2.HealthCheckResponse.NOT_SERVING
        eventually(lambda: not is_serving(signer) and metric(signer, "signerd_store_up") == 0)
        assert metric(signer, "signerd_trouble", part="signing") == 1
        assert metric(signer, "signerd_budget_left") is None
        assert (probe(signer, "/readyz"), probe(signer, "/healthz")) == ((503, "signing"), (200, "ok"))
    finally:
        away.rename(store)
    eventually(lambda: is_serving(signer) and metric(signer, "signerd_store_up") == 1)
    said = [line["event"] for line in logged(signer) if line.get("part") == "signing"]
    assert "cannot be opened" in said[-2] and said[-1] == "in order again"


def test_a_failing_reconciliation_is_reported_once_and_stops_no_payment(signer):
    eventually(lambda: metric(signer, "signerd_trouble", part="reconciliation") == 1)
    with signer.client() as client:
        assert pay(client).signature
    signer.set("reconciliation", 0)
    eventually(lambda: metric(signer, "signerd_trouble", part="reconciliation") == 0)
    levels = [line["level"] for line in logged(signer) if line.get("part") == "reconciliation"]
    assert levels == ["error", "warning", "info"]  # the bug, that the job has stopped, and its end


def test_a_stalled_event_loop_is_first_unready_and_then_unhealthy(monkeypatch):
    health, now = Health(), time.monotonic()
    health.set("starting", False)
    states = []
    for seconds in (0, 20, 90):
        monkeypatch.setattr("signerd.daemon.health.time", SimpleNamespace(monotonic=partial(float, now + seconds)))
        states.append((health.faults(), health.is_alive()))
    assert states == [([], True), (["stalled"], True), (["stalled"], False)]


def test_reflection_describes_every_call(signer):
    own = signer_pb2.DESCRIPTOR.services_by_name["Signer"]
    with channel(signer) as opened:
        reflected = ProtoReflectionDescriptorDatabase(opened)
        assert {own.full_name, "grpc.health.v1.Health"} <= set(reflected.get_services())
        (service,) = reflected.FindFileContainingSymbol(own.full_name).service
    assert [method.name for method in service.method] == list(own.methods_by_name)


def test_health_is_not_told_to_a_caller_without_a_certificate(signer):
    tls = grpc.ssl_channel_credentials(json.loads(signer.credential().read_text())["ca"].encode())
    options = [("grpc.ssl_target_name_override", "signerd"), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(f"127.0.0.1:{signer.port}", tls, options) as opened, pytest.raises(grpc.RpcError) as ended:
        health_pb2_grpc.HealthStub(opened).Check(health_pb2.HealthCheckRequest(), timeout=60)
    assert ended.value.code() == grpc.StatusCode.UNAVAILABLE


def test_the_log_is_json_lines_with_no_secret_and_no_line_of_a_callers_making(signer):
    forged = '"}\n{"event": "forged"}\x1b[2J'
    with signer.client() as client:
        payment = client.authorize(url=f"{SHOP}/?key=hunter2", header=challenge(), request_id="logged")
        with pytest.raises(SignerError):
            client.authorize(url=f"{SHOP}/{forged}", header=forged, request_id=forged, reason=forged)
    lines, text = logged(signer), signer.log.read_text()
    assert all({"event", "level", "timestamp"} <= line.keys() and line["event"] != "forged" for line in lines)
    assert [line["result"] for line in lines if line.get("request_id") == "logged"] == ["signed"]
    pin = (signer.home / "softhsm" / "pin").read_text().strip()
    for secret in (pin, payment.signature[2:66], payment.header_value, "hunter2", "PRIVATE KEY", "\x1b"):
        assert secret not in text


def test_under_a_policy_that_cannot_be_loaded_status_and_metrics_still_show_freezes(signer):
    signer.cli("freeze", "researcher")
    with closing(sqlite3.connect(signer.home / "signerd.db", timeout=60)) as store, store:
        store.execute("UPDATE policies SET text = 'newer_key = 1'")
        store.execute("UPDATE state SET policy_hash = 'changed'")
    eventually(lambda: not is_serving(signer) and metric(signer, "signerd_budget_left") is None)
    assert metric(signer, "signerd_freezes", kind="agent") == 1
    ran = signer.cli("status")
    assert "is running" in ran.out and "researcher" in ran.out and "no agents" not in ran.out
    assert ran.err.count("nothing is signed") == 1 and "newer_key" in ran.err
    assert len(signer.json("status")["freezes"]) == 1
    signer.apply(POLICY)
    signer.cli("unfreeze", "researcher")
    eventually(lambda: is_serving(signer))


def test_a_metrics_port_in_use_stops_the_start_and_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ran = RunningSigner(tmp_path, "--softhsm", "--metrics", address).shell("serve", check=False)
    assert ran.code == 1
    assert f"Cannot serve metrics on {address}" in ran.err and "Traceback" not in ran.err
