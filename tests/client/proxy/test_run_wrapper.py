"""A command under `signerd-client run` finds all as it would under `env`, and so does whoever started it."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.signer import eventually
from tests.support.tools import prepared

pytestmark = pytest.mark.slow

RUN = [sys.executable, "-m", "signerd_client", "run", "--budget=1", "--proxy-only", "--"]
# Prints the name of each signal that it gets, and ends on SIGTERM.
LISTENER = [
    sys.executable,
    "-c",
    """
import os, signal
heeded = {signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGWINCH, signal.SIGTERM, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, heeded)
print(os.getpid(), flush=True)
while (number := signal.sigwait(heeded)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
""",
]


@pytest.fixture
def environment(world):
    return {"PATH": os.environ["PATH"], "SIGNERD_CREDENTIAL": str(world.credential("researcher"))}


@contextmanager
def started(command, environment, **more):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "start_new_session": True} | more
    with subprocess.Popen(command, env=environment, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.send_signal(signal.SIGCONT)


def under_both(command, environment, first=(), **more):
    ways = [*first, *RUN], [*first, "env"]
    ran = [subprocess.run([*way, *command], env=environment, capture_output=True, **more) for way in ways]
    return [(each.returncode, each.stdout) for each in ran]


def test_descriptors_signals_and_arguments_are_inherited(environment, tmp_path):
    first = prepared("""
os.close(0)
os.umask(0o027)
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTSTP):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])
""")
    with (tmp_path / "extra").open("w") as extra:
        for command in (
            ["grep", "-E", "^(Sig(Blk|Ign)|Umask)", "/proc/self/status"],
            ["sh", "-c", 'ls /proc/$$/fd; echo "$@"', "sh", "--", "--budget", ""],
        ):
            ours, theirs = under_both(command, environment, first, pass_fds=[extra.fileno()])
            assert ours == theirs and ours[0] == 0


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}])
def test_the_environment_gains_only_the_proxy(environment, locale):
    given = environment | locale | {"EMPTY": "", "odd.name": os.fsdecode(b"\xff")}
    ours, theirs = (set(out.splitlines()) for _, out in under_both(["env"], given))
    assert {line.split(b"=")[0] for line in ours ^ theirs} == {b"SIGNERD_PROXY", b"SIGNERD_CREDENTIAL"}


@pytest.mark.parametrize(("name", "code"), [("bare", 3), ("lost", 127), ("plain", 126), ("./plain/a", 126), ("/", 126)])
def test_a_command_is_found_and_started_as_env_does(environment, tmp_path, name, code):
    for file, text, mode in (("bare", "exit 3", 0o700), ("lost", "#!/no/such/shell", 0o700), ("plain", "", 0o600)):
        (tmp_path / file).write_text(text + "\n")
        (tmp_path / file).chmod(mode)
    environment["PATH"] = f"{tmp_path}:/usr/bin:/bin"
    assert under_both([name], environment, cwd=tmp_path) == [(code, b"")] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL, signal.SIGPIPE])
def test_it_dies_of_the_commands_signal_once_the_task_is_closed(environment, signer, number):
    before = signer.list_tasks()
    command = [*RUN, "env", "--default-signal", "sh", "-c", f"kill -{number:d} $$"]
    assert subprocess.run(command, env=environment).returncode == -number
    assert signer.list_tasks() == before


def test_the_exit_code_survives_an_ignored_sigchld_and_a_lost_standard_error(environment):
    first = prepared("signal.signal(signal.SIGCHLD, signal.SIG_IGN); os.close(2)")
    assert under_both(["sh", "-c", "exit 7"], environment, first) == [(7, b"")] * 2
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as broken:
        assert subprocess.run([*RUN, "sh", "-c", "exit 7"], env=environment, stderr=broken).returncode == 7


def test_each_signal_arrives_once_whether_sent_to_it_or_to_its_group(environment):
    with started([*RUN, *LISTENER], environment) as run:
        run.stdout.readline()
        for send in (os.kill, os.killpg, os.kill):
            for number in (signal.SIGINT, signal.SIGHUP, signal.SIGALRM, signal.SIGWINCH):
                send(run.pid, number)
                assert run.stdout.readline() == f"{number.name}\n"
                # Once this one is through, `run` has dealt with the one before.
                os.kill(run.pid, signal.SIGRTMIN)
                assert run.stdout.readline() == "SIGRTMIN\n"
        run.terminate()
        assert (run.stdout.read(), run.wait()) == ("", 0)


def test_a_terminals_keys_arrive_once_and_do_not_hide_a_kill(environment):
    keyboard, terminal = pty.openpty()
    command = [*prepared("fcntl.ioctl(0, termios.TIOCSCTTY, 0)"), *RUN, *LISTENER]
    with os.fdopen(keyboard), os.fdopen(terminal), started(command, environment, stdin=terminal) as run:
        assert os.getpgid(int(run.stdout.readline())) == os.tcgetpgrp(keyboard)
        for act, heard in (
            (lambda: run.send_signal(signal.SIGINT), "SIGINT\n"),
            (lambda: os.write(keyboard, b"\x03"), "SIGINT\n"),
            (lambda: run.send_signal(signal.SIGRTMIN), "SIGRTMIN\n"),
        ):
            act()
            assert run.stdout.readline() == heard
        run.terminate()
        assert run.stdout.read() == ""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_it_stops_and_goes_on_with_the_command(environment, send):
    more = {"start_new_session": False, "process_group": 0}
    with started([*RUN, *LISTENER], environment, **more) as run:
        command = int(run.stdout.readline())
        for _ in range(2):
            run.send_signal(signal.SIGHUP)
            assert run.stdout.readline() == "SIGHUP\n"
            send(run.pid, signal.SIGTSTP)
            assert os.WSTOPSIG(os.waitpid(run.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
            assert "(stopped)" in Path(f"/proc/{command}/status").read_text()
            send(run.pid, signal.SIGCONT)
        run.terminate()
        assert run.wait() == 0


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_last_run_of_a_task_id_closes_the_task(environment, signer, tmp_path, order):
    command = [*RUN[:-1], f"--task-id={tmp_path}", "--", "sh", "-c", "echo up; read line"]
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with started(command, environment, **pipes) as first:
        assert first.stdout.readline() == "up\n"
        with started(command, environment, **pipes) as second:
            assert second.stdout.readline() == "up\n"
            for index, still_open in zip(order, (True, False), strict=True):
                _, told = (first, second)[index].communicate("\n")
                assert ("stays open" in told) == still_open
                assert (str(tmp_path) in [task.task_id for task in signer.list_tasks()]) == still_open


def test_a_holder_closes_no_task_under_another_opener_and_a_plain_close_ends_it_for_all(signer, tmp_path):
    with signer.open_task("1", task_id=str(tmp_path)) as task:
        for holder in ("a", "a", "b"):
            signer.open_task("1", task_id=str(tmp_path), holder=holder)
        assert [signer.close_task(task.id, holder=holder).task.open for holder in ("a", "a", "b")] == [True] * 3
        signer.open_task("1", task_id=str(tmp_path), holder="c")
    assert not signer.close_task(task.id, holder="c").task.open


def test_killing_it_kills_the_command_and_leaves_no_credential(environment, signer, tmp_path):
    before = {task.id for task in signer.list_tasks()}
    with_credential = [each for each in RUN if each != "--proxy-only"]
    with started([*with_credential, *LISTENER], environment | {"TMPDIR": str(tmp_path)}) as run:
        run.stdout.readline()
        run.send_signal(signal.SIGHUP)
        assert run.stdout.readline() == "SIGHUP\n"
        [credential] = tmp_path.glob("*/task.credential")
        run.kill()
        assert run.stdout.read() == ""
    eventually(lambda: not credential.parent.exists())
    [left] = {task.id for task in signer.list_tasks()} - before
    signer.close_task(left)
