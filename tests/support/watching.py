"""Looks at a running daemon as monitoring does: health, metrics and the log."""

import json
import os
from pathlib import Path

import grpc
import httpx
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from signerd.home.folder import Home


def dialing(signer, name):
    """The arguments for a gRPC channel with a connection of its own."""
    held = json.loads(signer.credential(name).read_text())
    tls = grpc.ssl_channel_credentials(*(held[part].encode() for part in ("ca", "key", "certificate")))
    options = [
        ("grpc.ssl_target_name_override", "signerd"),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    return f"127.0.0.1:{signer.port}", tls, options


def channel(signer, name="researcher"):
    return grpc.secure_channel(*dialing(signer, name))


def is_serving(signer, name="researcher"):
    with channel(signer, name) as opened:
        answer = health_pb2_grpc.HealthStub(opened).Check(health_pb2.HealthCheckRequest(), timeout=60)
    return answer.status == health_pb2.HealthCheckResponse.SERVING


def families(signer):
    text = httpx.get(f"http://{Home(signer.home).settings().metrics}/metrics", timeout=60, trust_env=False).text
    return list(text_string_to_metric_families(text))


def probe(signer, path):
    answer = httpx.get(f"http://{Home(signer.home).settings().metrics}{path}", timeout=60, trust_env=False)
    return answer.status_code, answer.text.strip()


def metric(signer, name, **labels):
    """The sum of the samples that have these labels, or None if there are none."""
    samples = [sample for family in families(signer) for sample in family.samples if sample.name == name]
    values = [sample.value for sample in samples if labels.items() <= sample.labels.items()]
    return sum(values) if values else None


def peak_megabytes(signer):
    """Of the daemon and its workers together."""
    pid = signer.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    status = "".join(Path(f"/proc/{each}/status").read_text() for each in (pid, *children))
    return sum(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM")) / 1024


def processor_seconds(task):
    """What a process or a thread, by its name under /proc, has used so far, without its children."""
    fields = Path(f"/proc/{task}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def logged(signer):
    """Fails on a line that is not JSON."""
    return [json.loads(line) for line in signer.log.read_text().splitlines()]
