"""The Dockerfile, compose.yaml and the Kubernetes example: their linters, and their commands run for real."""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
import yaml

from signerd.admin.first_run import create_shared_authority
from signerd.core import daemons
from signerd.daemon.serve import DRAIN_SECONDS
from signerd.home.folder import Home
from signerd_client import Signer
from tests.support.containers import DATA, IS_ROOT, SETTINGS, Engine, Pod, finished, instruction
from tests.support.kms import Kms
from tests.support.signer import eventually
from tests.support.tools import ROOT
from tests.support.traffic import pay

pytestmark = pytest.mark.slow

KUBERNETES = ROOT / "deploy/kubernetes.yaml"
OBJECTS = {each["kind"]: each for each in yaml.safe_load_all(KUBERNETES.read_text())}


@pytest.mark.parametrize(
    ("linter", "name", "mistake"),
    [
        ("hadolint", "Dockerfile", ("USER 10001:10001", "USER root")),
        ("check-jsonschema --builtin-schema vendor.compose-spec", "compose.yaml", ("healthcheck", "healthchek")),
        ("kubernetes-validate --strict", "deploy/kubernetes.yaml", ("readinessProbe", "readynessProbe")),
    ],
)
def test_a_linter_passes_the_file_and_would_not_pass_a_mistake(tmp_path, linter, name, mistake):
    program, *options = linter.split()
    (wrong := tmp_path / Path(name).name).write_text((ROOT / name).read_text().replace(*mistake))
    for file, passes in ((ROOT / name, True), (wrong, False)):
        done = subprocess.run([Path(sys.executable).with_name(program), *options, file], capture_output=True, text=True)
        assert (done.returncode == 0) == passes, done


def answers(process, url):
    def answer():
        assert process.poll() is None, process.log.read_text()
        with suppress(httpx.TransportError):
            return httpx.get(url, trust_env=False, timeout=60).status_code < 400

    eventually(answer, 120)


def credential(pod, documented_after):
    """By the command in the docs."""
    line = re.search(
        rf"{documented_after} signerd (credential issue .*)", (ROOT / "docs/reference/deployment.md").read_text()
    )
    arguments = shlex.split(line[1])
    pod.run(arguments)
    return pod.data / arguments[-1]


def test_compose_brings_up_a_signer_that_pays_the_seller_and_can_be_brought_up_again():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    (source, *settings), (_, data) = (each.split(":") for each in services["setup"]["volumes"])
    assert (settings, data) == ([SETTINGS, "ro"], DATA)
    assert all(services[name]["volumes"] == services["setup"]["volumes"] for name in ("signer", "console"))
    with Engine() as engine:
        files = {file.name: file.read_text() for file in (ROOT / source).iterdir()}
        pod = Pod(engine, files, *instruction("USER").split(":"))
        assert "Made a new signer" in pod.run(services["setup"]["command"])
        assert pod.home.stat().st_uid == (10001 if IS_ROOT else os.geteuid())
        running = {name: pod.start(services[name]["command"]) for name in ("signer", "console", "seller")}
        url = {name: pod.translate("http://" + services[name]["ports"][0].rpartition(":")[0]) for name in running}
        answers(running["signer"], pod.translate("http://127.0.0.1:7404/readyz"))
        finished(pod.start(services["signer"]["healthcheck"]["test"][3:], entrypoint=["-c"]))
        answers(running["seller"], url["seller"])
        answers(running["console"], url["console"])
        link = re.search(r"http://localhost\S+/link/\S+", running["console"].log.read_text())[0]
        assert httpx.get(link, trust_env=False, timeout=60).status_code == 200

        file = credential(pod, "docker compose exec signer")
        with Signer.from_file(file) as signer, signer.httpx_client(trust_env=False, timeout=60) as client:
            assert client.get(f"{url['seller']}/report").status_code == 200
            assert "in force already" in pod.run(services["setup"]["command"])
            pod.mount({**files, "policy.toml": files["policy.toml"].replace('"0.50"', '"0.03"')})
            assert "now in force" in pod.run(services["setup"]["command"])
            assert 'max_payment = "0.03"' in pod.run(["policy", "show"])
            assert client.get(f"{url['seller']}/report?again").status_code == 200
        running["signer"].terminate()
        finished(running["signer"])


def test_kubernetes_replicas_and_their_job_start_at_once_from_the_same_files(postgres_server, tmp_path):
    signer_id = create_shared_authority(tmp_path)
    secret = {name: (tmp_path / name).read_text() for name in ("ca.pem", "ca.key")}
    files = {**OBJECTS["ConfigMap"]["data"], **secret, "store-url": f"{postgres_server.new_database()}\n"}
    deployment, job = (OBJECTS[kind]["spec"]["template"]["spec"] for kind in ("Deployment", "Job"))

    def pod(spec):
        for container in (*spec.get("initContainers", ()), *spec["containers"]):
            mounts = {each["mountPath"]: each.get("readOnly") for each in container["volumeMounts"]}
            assert mounts == {SETTINGS: True, DATA: None}
        who = (spec["securityContext"][key] for key in ("runAsUser", "runAsGroup", "fsGroup"))
        return Pod(engine, files, *who, spec["volumes"][0]["projected"]["defaultMode"], kms.environment)

    with Kms() as kms, Engine() as engine:
        replicas, jobs = (
            [pod(deployment) for _ in range(OBJECTS["Deployment"]["spec"]["replicas"])],
            [pod(job), pod(job)],
        )
        starting = [each.start(deployment["initContainers"][0]["args"]) for each in replicas]
        starting += [each.start(job["containers"][0]["args"]) for each in jobs]
        said = "".join(map(finished, starting))
        assert [said.count(each) for each in ("Made a new signer", "researcher pays from", "now in force")] == [1] * 3

        (container,) = deployment["containers"]
        ports = {each["name"]: each["containerPort"] for each in container["ports"]}
        for each, process in [(each, each.start(container["args"])) for each in replicas]:
            for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")):
                answers(process, each.translate(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}"))

        held = json.loads(credential(replicas[0], r"POD --").read_text())
        service = OBJECTS["Service"]
        assert held["endpoints"] == [f"{service['metadata']['name']}.signerd.svc:{service['spec']['ports'][0]['port']}"]
        paid = []
        for each in replicas:
            endpoint = each.translate(f"127.0.0.1:{ports[service['spec']['ports'][0]['targetPort']]}")
            (tmp_path / "credential").write_text(json.dumps({**held, "endpoints": [endpoint]}))
            with Signer.from_file(tmp_path / "credential") as client:
                paid.append(pay(client, "one-purchase"))
        assert paid[0].signature == paid[1].signature and paid[1].repeated
        with closing(Home(jobs[0].home).open_store()) as store, store.read() as tx:
            assert (tx.state.signer_id, len(daemons.running(tx))) == (signer_id, 2)
        assert "Frozen" in replicas[1].run(["freeze"])
        replicas[1].run(["doctor"])


def test_each_selector_finds_the_signers_pods_and_only_the_network_policy_finds_the_jobs():
    signer, job = (OBJECTS[kind]["spec"]["template"]["metadata"]["labels"].items() for kind in ("Deployment", "Job"))
    narrow = [OBJECTS[kind]["spec"]["selector"]["matchLabels"] for kind in ("Deployment", "PodDisruptionBudget")]
    for selector in (*narrow, OBJECTS["Service"]["spec"]["selector"]):
        assert selector.items() <= signer and not selector.items() <= job
    assert OBJECTS["NetworkPolicy"]["spec"]["podSelector"]["matchLabels"].items() <= signer & job


def test_a_deleted_pod_serves_on_for_a_while_and_then_has_time_to_drain():
    pod = OBJECTS["Deployment"]["spec"]["template"]["spec"]
    program, seconds = pod["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
    assert program == "sleep" and 5 <= int(seconds) <= pod["terminationGracePeriodSeconds"] - 3 * DRAIN_SECONDS
