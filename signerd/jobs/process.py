"""Jobs in a process of their own, which takes no time from signing. It sends their pulses on its standard output."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

import structlog

from signerd.errors import SignerdError
from signerd.jobs.supervisor import Pulse, Supervisor

log = structlog.get_logger()

CHECK_EVERY, RESTART_AFTER = 2, 4  # seconds
# A process is killed once a job of its has been silent for this many times its patience. Sooner, a job that is only
# slow would never get to its end.
HUNG = 5
_LONGEST_FAILURE = 300  # characters, so that a pulse is written in one piece whatever other threads write


def send(pulse: Pulse) -> None:
    """In the jobs' process."""
    line = json.dumps(pulse._replace(failure=pulse.failure and pulse.failure[:_LONGEST_FAILURE]))
    with suppress(OSError):  # the daemon has gone
        os.write(1, f"{line}\n".encode())


class JobProcess:
    """Runs `python -m MODULE` for as long as it has jobs. The process must end when its standard input does."""

    def __init__(self, supervisor: Supervisor, module: str, *arguments: str) -> None:
        self._supervisor = supervisor
        self._module = module
        self._command = [sys.executable, "-P", "-m", module, *arguments]  # -P: not from this folder
        self._jobs: Mapping[str, float] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._started = -float(RESTART_AFTER)

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def expect(self, jobs: Mapping[str, float]) -> None:
        """Which jobs it is to have from now on, each with its patience."""
        for name in self._jobs.keys() - jobs.keys():
            self._supervisor.forget(name)
        self._jobs = jobs
        self._supervisor.watch(jobs)

    def keep_running(self) -> None:
        """Starts it, and starts it again if it has ended or hangs."""
        now = self._supervisor.steady()
        if self._process and (why := self._fault(self._process, now)):
            log.warning(why, part=self._module)
            for name in self._jobs:
                self._supervisor.hear(Pulse(name, why))
            self.stop()
        if self._jobs and not self._process and now - self._started >= RESTART_AFTER:
            try:
                # Its own session keeps it out of reach of the terminal's Ctrl-C.
                self._process = subprocess.Popen(
                    self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
                )
            except OSError as error:
                raise SignerdError(f"Its process cannot be started: {error.strerror}.") from error
            self._started = now
            threading.Thread(target=self._listen, args=(self._process.stdout,), daemon=True).start()

    def stop(self, last_words: float = 0) -> None:
        """With `last_words`, it is told that this is an orderly end, and has that many seconds.

        It holds nothing that is not in the store, and a transaction that is cut short rolls back.
        """
        process, self._process = self._process, None
        if process and process.stdin:
            if not last_words:
                process.kill()
            with suppress(OSError), process.stdin:
                process.stdin.write(b"stop")
            with suppress(subprocess.TimeoutExpired):
                process.wait(last_words)
            process.kill()
            process.wait()

    def _fault(self, process: subprocess.Popen[bytes], now: float) -> str | None:
        if process.poll() is not None:
            return f"Its process ended with code {process.returncode}, and is being restarted."
        for name, patience in self._jobs.items():
            if now - max(self._supervisor.jobs[name].heard_at, self._started) > HUNG * patience:
                return "Its process hung, and is being restarted."
        return None

    def _listen(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                with suppress(ValueError, TypeError):  # a library printed it
                    self._supervisor.hear(Pulse(*json.loads(line)))
