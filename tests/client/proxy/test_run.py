"""`signerd-client run`."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from signerd_client.cli import main
from tests.client.scripted import asks, delivers
from tests.support.tools import prepared

pytestmark = pytest.mark.slow

CURL = "curl -s --noproxy '*'"


@pytest.fixture
def run(world, signer, capfd, monkeypatch):
    monkeypatch.setenv("SIGNERD_CREDENTIAL", str(world.credential("researcher")))

    def running(*arguments):
        before = signer.list_tasks()
        code = main(["run", *arguments])
        assert signer.list_tasks() == before
        return code, *capfd.readouterr()

    return running


def test_a_command_spends_its_budget_and_no_more(world, run):
    script = f'for i in 1 2 3; do {CURL} "$SHOP"; echo; done; exit 7'
    with world.expecting(20_000):
        code, out, err = run("--budget=0.025", "--base-url=SHOP=shop/weather", "--", "sh", "-c", script)
    first, second, third = map(json.loads, filter(None, out.splitlines()))
    assert (code, first, second["weather"], third["error"]["tag"]) == (7, second, "sunny", "budget.task")
    assert re.fullmatch(rf"Task \S+ spent 0.02 of 0.025 USD: 0.02 at {world.official.url}\.", err.splitlines()[-1])


def test_the_last_line_counts_a_purchase_once_however_often_it_was_signed(seller, run):
    route = seller.route(paid=[(503, {}, b""), asks("9000"), delivers()])
    get = f"{CURL} $SIGNERD_PROXY/scripted{httpx.URL(route.url).path}"
    _, out, err = run("--budget=1", "--", "sh", "-c", f"{get}; {get}")
    assert (out, len(set(route.payments))) == ("goods", 2)
    assert err.endswith(f"spent 0.01 of 1.00 USD: 0.01 at {seller.origin}.\n")


def test_the_tasks_payees_and_routes_bind_the_proxy(seller, run):
    route = seller.route()
    script = f"{CURL} $SIGNERD_PROXY/scripted{httpx.URL(route.url).path} -X GET $SIGNERD_PROXY/shop/report"
    _, out, _ = run("--budget=1", "--price=shop:GET /weather=0.01", "--", "sh", "-c", script)
    assert [json.loads(line)["error"]["tag"] for line in out.splitlines()] == ["fetch.unpinned", "route.unlisted"]
    assert route.visits == []


def test_unlisted_ask_holds_a_payment_to_another_payee(world, run):
    flags = "--budget=1", "--payee=scripted", "--unlisted=ask", "--base-url=SHOP=shop"
    with world.expecting(0):
        error = json.loads(run(*flags, "--", "sh", "-c", f"{CURL} $SHOP/weather")[1])["error"]
    assert error["type"] == "held" and error["approval_id"]


def test_an_expired_task_is_denied_with_its_reason(run):
    out = run("--budget=1", "--expires-after=1s", "--", "sh", "-c", f"sleep 1; {CURL} $SIGNERD_PROXY/shop/weather")[1]
    error = json.loads(out)["error"]
    assert (error["code"], error["tag"]) == ("PA_POLICY_INACTIVE", "task.ended") and "has ended" in error["message"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--base-url=SHOP=shpo/v1"],
        ["--base-url=SHOP=shop.example/v1"],
        ["--base-url=SHOP=shop", "--payee=scripted"],
        ["--base-url=SHOP=shop", "--price=scripted:GET /a=0.01"],
        ["--base-url=SHOP=shop", "--base-url=SHOP=scripted"],
    ],
)
def test_a_mistyped_base_url_runs_nothing_and_leaves_the_task_id_unused(run, tmp_path, flags):
    same = "--budget=1", f"--task-id={tmp_path}"
    code, out, err = run(*same, *flags, "--", "echo", "ran")
    assert (code, out) == (1, "") and "--base-url" in err
    assert run(*same, "--base-url=SHOP=shop", "--", "echo", "ran")[:2] == (0, "ran\n")


@pytest.mark.parametrize("text", ["1A=shop", "A=https://shop.example", "A=shop/../b", "SIGNERD_CREDENTIAL=shop", "A"])
def test_a_malformed_base_url_is_a_usage_error(text):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--budget=1", f"--base-url={text}", "--", "true"])


def test_the_command_gets_nothing_that_spends_as_its_parent(world, run, monkeypatch):
    parent = world.credential("researcher")
    outer = "http://127.0.0.1:1/" + "s" * 32
    inherited = {"COPY": str(parent), "TEXT": parent.read_text(), "SIGNERD_PROXY": outer, "LLM": f"{outer}/llm"}
    for name, value in (inherited | {"KEPT": "yes"}).items():
        monkeypatch.setenv(name, value)
    script = 'echo "${COPY-}${TEXT-}${LLM-}$KEPT"; echo "$SIGNERD_PROXY"; echo "${SIGNERD_CREDENTIAL-none}"'
    _, out, _ = run("--budget=1", "--", "sh", "-c", f'{script}; cat "$SIGNERD_CREDENTIAL"')
    kept, base, file, text = out.split("\n", 3)
    assert kept == "yes" and base != outer and json.loads(text)["task"] and not Path(file).exists()
    assert run("--budget=1", "--proxy-only", "--", "sh", "-c", script)[1].splitlines()[2] == "none"


def test_a_command_that_cannot_run_or_is_killed_leaves_no_task(run, tmp_path):
    (tmp_path / "garbage").write_bytes(b"\0")
    assert run("--budget=1", "--", str(tmp_path / "garbage"))[0] == 126
    (tmp_path / "garbage").chmod(0o700)
    assert run("--budget=1", "--", str(tmp_path / "garbage"))[0] == 126
    assert run("--budget=1", "--", "no-such-command")[0] == 127
    assert run("--budget=1", "--", "sh", "-c", "kill -9 $$")[0] == 137
    assert run("--budget=1")[0] == 1
    code, out, err = run("--budget=lots", "--", "echo", "ran")
    assert (code, out) == (1, "") and "budget" in err


def test_signals_reach_the_command_and_the_task_is_closed(world, signer):
    before = signer.list_tasks()
    script = "trap 'echo int' INT; trap 'echo hup' HUP; trap 'exit 9' TERM; echo up; while :; do sleep 0.05; done"
    command = [sys.executable, "-m", "signerd_client", "run", "--budget=1", "--", "sh", "-c", script]
    environment = os.environ | {"SIGNERD_CREDENTIAL": str(world.credential("researcher"))}
    command[:0] = prepared("for number in signal.SIGINT, signal.SIGHUP: signal.signal(number, signal.SIG_DFL)")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment, start_new_session=True, **pipes) as run:
        try:
            assert run.stdout.readline() == "up\n" and len(signer.list_tasks()) == len(before) + 1
            for number, heard in ((signal.SIGINT, "int\n"), (signal.SIGHUP, "hup\n")):
                run.send_signal(number)
                assert run.stdout.readline() == heard
        finally:
            run.terminate()
        [line] = run.stderr
    assert run.returncode == 9 and "spent 0" in line and signer.list_tasks() == before
