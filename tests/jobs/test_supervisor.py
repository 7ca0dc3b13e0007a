"""A background job that fails, hangs, dies or never starts is noticed, and told in every way that trouble is."""

import asyncio
import os
import signal

import pytest
from structlog.testing import capture_logs

from signerd.jobs.process import HUNG, RESTART_AFTER, JobProcess
from signerd.jobs.supervisor import FAILURES, PATIENCE, Pulse, Supervisor
from tests.support.chain import Anvil
from tests.support.channels import SECRET, Receiver
from tests.support.signer import RunningSigner, eventually, policy_text, unused_port
from tests.support.traffic import pay
from tests.support.watching import logged, metric

ALARM = "theft alarm on base-sepolia"


@pytest.fixture
def supervisor():
    made = Supervisor(lambda: made.now)
    made.now = 0
    return made


def test_a_job_has_stopped_after_three_failures_in_a_row_and_until_it_succeeds(supervisor):
    supervisor.watch({"job": 10})
    states = []
    for pulse in "ffsfffbs":
        supervisor.hear(Pulse("job", "Why." if pulse == "f" else None, busy=pulse == "b"))
        states.append(supervisor.stopped().get("job"))
    assert states == [None] * 5 + ["Why.", "Why.", None]


def test_a_job_that_says_nothing_has_stopped_and_long_work_is_not_taken_for_that(supervisor):
    supervisor.watch({"silent": 10, "slow": 10})
    for supervisor.now in (9, 18, 27):
        supervisor.hear(Pulse("slow", busy=True))
        supervisor.watch({"silent": 10})
    assert list(supervisor.stopped()) == ["silent"]


async def test_a_round_that_hangs_is_logged_once_and_so_is_its_end(supervisor):
    released = asyncio.Event()
    hanging = asyncio.create_task(supervisor.attempt("job", released.wait))
    await asyncio.sleep(0)
    with capture_logs() as lines:
        for supervisor.now in (PATIENCE, PATIENCE + 1, PATIENCE + 2):
            supervisor.look()
        released.set()
        await hanging
        supervisor.look()
    assert [(line["log_level"], line["part"]) for line in lines] == [("warning", "job"), ("info", "job")]


async def test_the_text_of_an_unexpected_error_is_not_passed_on(supervisor):
    async def fail():
        raise ValueError("https://node.test/api-key")

    with capture_logs():
        for _ in range(FAILURES):
            await supervisor.attempt("job", fail)
    assert supervisor.stopped() == {"job": "It failed with ValueError, and will be tried again."}


@pytest.fixture
def process(supervisor, tmp_path, monkeypatch):
    """Its job fails with the process's id as the reason, which is how a test learns that."""
    code = "import json, os, sys; print('noise'); print(json.dumps(['job', str(os.getpid())]), flush=True); input()"
    (tmp_path / "toy_job.py").write_text(code)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    made = JobProcess(supervisor, "toy_job")
    made.expect({"job": 10})
    yield made
    made.stop()


def started(process, supervisor):
    supervisor.jobs["job"].failure = ""
    process.keep_running()
    eventually(lambda: supervisor.jobs["job"].failure.isdigit())
    return int(supervisor.jobs["job"].failure)


def test_a_process_that_dies_or_hangs_is_replaced(process, supervisor):
    first = started(process, supervisor)
    os.kill(first, signal.SIGKILL)
    eventually(lambda: not process.is_running)
    supervisor.now += RESTART_AFTER
    second = started(process, supervisor)
    os.kill(second, signal.SIGSTOP)
    supervisor.now += HUNG * 10
    process.keep_running()
    os.kill(second, 0)  # it may only be slow
    supervisor.now += 1
    assert started(process, supervisor) not in (first, second)
    with pytest.raises(ProcessLookupError):
        os.kill(second, 0)


def test_a_job_that_is_no_longer_wanted_is_no_trouble(process, supervisor):
    supervisor.now += 11
    supervisor.look()
    assert supervisor.troubles["job"]
    process.expect({})
    assert supervisor.stopped() == supervisor.troubles == {}


def test_a_devices_trouble_is_logged_once_and_forgotten_with_the_device(supervisor):
    with capture_logs() as lines:
        for trouble in (None, "It hangs.", "It hangs.", None):
            supervisor.report_devices({"hsm": trouble, "kms": None})
    assert [(line["event"], line["part"]) for line in lines] == [
        ("It hangs.", "device hsm"),
        ("in order again", "device hsm"),
    ]
    supervisor.report_devices({"kms": "It hangs."})
    assert (supervisor.devices, supervisor.troubles) == ({"kms": "It hangs."}, {})


@pytest.mark.slow
def test_an_alarm_that_cannot_even_start_is_told_everywhere_and_so_is_its_return(tmp_path):
    options = "--softhsm", "--metrics", f"127.0.0.1:{unused_port()}"
    with Anvil() as chain, Receiver() as chat, RunningSigner(tmp_path, *options) as signer:
        signer.add_agent()
        signer.apply(policy_text())
        node = f'[chains.base-sepolia]\nurl = "{chain.url}"\nconfirmations = 0\npoll = 0.2'
        signer.configure(sections=f'{node}\n[notify]\nchannels = "json://{chat.address}"')
        signer.start(env={"SSL_CERT_FILE": str(tmp_path / "late.pem")})
        eventually(lambda: chat.said(f": {ALARM}. To see why"), 120)
        eventually(lambda: metric(signer, "signerd_trouble", part=ALARM) == 1)
        assert metric(signer, "signerd_job_up", part=ALARM) == 0
        assert metric(signer, "signerd_job_last_success_timestamp_seconds", part=ALARM) == 0
        assert "FileNotFoundError" in next(line["event"] for line in logged(signer) if line.get("part") == ALARM)
        assert ALARM in signer.cli("status").err
        doctor = signer.cli("doctor", check=False)
        assert doctor.code == 1 and ALARM in " ".join(doctor.out.split())
        with signer.client() as client:
            assert pay(client).signature

        (tmp_path / "late.pem").symlink_to(signer.home / "ca.pem")
        eventually(lambda: not signer.json("status")["daemons"][0]["stopped_jobs"], 120)
        for kind in ("job.down", "job.up"):
            assert sorted(entry["job"] for entry in signer.journal(kind)) == ["books on base-sepolia", ALARM]
        assert metric(signer, "signerd_job_last_success_timestamp_seconds", part=ALARM) > 1e9


@pytest.mark.slow
def test_a_channel_that_cannot_be_used_is_told_through_the_others(tmp_path):
    with Receiver() as chat, RunningSigner(tmp_path) as signer:
        webhook = f'[[notify.webhooks]]\nurl = "http://{chat.address}"\nsecret = "{SECRET[:12]}"'
        signer.configure(sections=f'[notify]\nchannels = "json://{chat.address}"\n{webhook}')
        signer.start()
        eventually(lambda: chat.said("notifications to webhook 1"), 120)
        assert "`secret`" in signer.json("status")["daemons"][0]["stopped_jobs"]["notifications to webhook 1"]
