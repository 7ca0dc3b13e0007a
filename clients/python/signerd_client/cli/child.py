"""Runs a command so that neither it nor whoever started us can tell that a process stands between them."""

from __future__ import annotations

import asyncio
import errno
import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

CANNOT_RUN, NOT_FOUND, SIGNALLED = 126, 127, 128

# These cannot be caught, or tell of this process's own doings.
_NOT_PASSED_ON = "KILL STOP CHLD SEGV BUS FPE ILL TRAP SYS PIPE XFSZ XCPU TTIN TTOU"
_NOT_FATAL = "CONT TSTP WINCH URG INFO"

# A signal to the whole process group, such as Ctrl-C, has reached the command already, and many programs take a second
# one as an order to die at once. No signal says to whom it was sent, so this idle member of the group is asked whether
# it got one too. If its input ends, we were killed, and that was meant for the command. It then also
# deletes the folder that we would have.
_WITNESS = """
import os, signal, sys, time
folder = sys.argv[1]
command, *numbers = map(int, sys.argv[2:])
heard = {}
for number in numbers:
    signal.signal(number, lambda number, _: heard.update({number: time.monotonic() + 2}))
signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)
try:
    while asked := os.read(0, 1):
        os.write(1, b"y" if time.monotonic() < heard.pop(asked[0], 0) else b"n")
finally:
    try:
        os.kill(command, signal.SIGKILL)
    finally:
        if folder:
            import shutil
            shutil.rmtree(folder)
"""


def require_runnable(name: str) -> None:
    """Raises the OSError that starting it would, as far as that can be told without starting it."""
    _locate(name)


def code_for(error: OSError) -> int:
    return NOT_FOUND if error.errno == errno.ENOENT else CANNOT_RUN


def given_environment() -> dict[str, str]:
    """Python sets LC_CTYPE as it starts in the C locale. Only Linux keeps what was there before."""
    environment = dict(os.environ)
    with suppress(OSError):
        given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        environment |= dict(each.split("=", 1) for each in given if each.startswith("LC_CTYPE="))
    return environment


def die_by(number: int) -> None:
    """A shell ends a loop on Ctrl-C only if its command died of it. Returns in a container's first process."""
    import resource

    # Our core would replace the command's, and it holds the credential.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.raise_signal(number)


class Child:
    """Within its `with` block, signals go to the command and do not end this process, which has a task to close."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptors = [number for number in map(int, os.listdir("/dev/fd")) if _is_inherited(number)]  # noqa: PTH208
        self._passed_on = signal.valid_signals() - _signals(_NOT_PASSED_ON)
        self._handlers = {number: signal.getsignal(number) for number in (*self._passed_on, signal.SIGCHLD)}
        self._blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        self._ended: asyncio.Future[int] = self._loop.create_future()
        self._pid = 0
        self._witness: subprocess.Popen[bytes] | None = None
        self._stopped_by = 0
        self._told_to_stop = False

    def __enter__(self) -> Self:
        # The command inherits what is ignored only if we still ignore it then.
        heeded = {number for number in self._passed_on if self._handlers[number] is not signal.SIG_IGN}
        self._catch(heeded - _signals(_NOT_FATAL))
        self._loop.add_signal_handler(signal.SIGCHLD, self._look)
        return self

    def __exit__(self, *_: object) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._blocked)
        for number, handler in self._handlers.items():
            if self._loop.remove_signal_handler(number) and handler is not None:
                signal.signal(number, handler)

    async def run(self, command: list[str], environment: dict[str, str], folder: str = "") -> int:
        """Its exit code, or minus the signal that ended it. Raises OSError if it cannot be started.

        `folder` is deleted if this process is killed meanwhile.
        """
        if self._ended.done():
            return self._ended.result()
        process = self._start(command, environment)
        self._pid = process.pid
        self._catch(self._passed_on)
        # After the command, so that a signal in between is repeated and not lost.
        self._witness = self._start_witness(folder)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, self._handlers)
        try:
            process.returncode = await self._ended
            return process.returncode
        finally:
            if self._witness:
                with self._witness:
                    self._witness.kill()

    def _start(self, command: list[str], environment: dict[str, str]) -> subprocess.Popen[bytes]:
        program = _locate(command[0])
        try:
            return subprocess.Popen(command, executable=program, env=environment, pass_fds=self._descriptors)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # As in a shell, a text file with no #! line is a script.
            with Path(program).open("rb") as file:
                if b"\0" in file.readline(80):
                    raise
            return subprocess.Popen(["/bin/sh", program, *command[1:]], env=environment, pass_fds=self._descriptors)

    def _start_witness(self, folder: str) -> subprocess.Popen[bytes] | None:
        numbers = [str(int(number)) for number in (self._pid, *self._passed_on)]
        # By the interpreter's own path, so that whoever signals processes by our name does not reach it too.
        command = [os.path.realpath(sys.executable), "-I", "-S", "-c", _WITNESS, folder, *numbers]
        before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            pipe = subprocess.PIPE
            return subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        except OSError:
            return None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def _catch(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._loop.add_signal_handler(number, self._pass_on, number)

    def _pass_on(self, number: int) -> None:
        if self._ended.done():
            return
        if not self._pid:
            self._ended.set_result(-number)
            return
        with suppress(ProcessLookupError, PermissionError):
            if number == signal.SIGCONT or not self._went_to_group(number) or os.getpgid(self._pid) != os.getpgrp():
                os.kill(self._pid, number)
        if number in (signal.SIGTSTP, signal.SIGCONT):
            self._told_to_stop = number == signal.SIGTSTP
            self._look()

    def _went_to_group(self, number: int) -> bool:
        if not (self._witness and self._witness.stdin and self._witness.stdout):
            return False
        try:
            # A stopped witness would never answer. But SIGCONT would wipe out a SIGTSTP that it has yet to note.
            if number != signal.SIGTSTP:
                self._witness.send_signal(signal.SIGCONT)
            self._witness.stdin.write(bytes([number]))
            return self._witness.stdout.read(1) == b"y"
        except OSError:
            return False

    def _look(self) -> None:
        """Ends when the command has ended, and stops when it has stopped."""
        if not self._pid or self._ended.done():
            return
        changed, status = os.waitpid(self._pid, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
        if changed and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            self._ended.set_result(os.waitstatus_to_exitcode(status))
            return
        if changed:
            self._stopped_by = os.WSTOPSIG(status) if os.WIFSTOPPED(status) else 0
        # Otherwise no shell is waiting, and whoever stopped the command alone would not think to continue us.
        if self._stopped_by and (self._told_to_stop or _in_foreground()):
            number, self._stopped_by, self._told_to_stop = self._stopped_by, 0, False
            self._loop.remove_signal_handler(signal.SIGTSTP)
            signal.raise_signal(number)
            self._catch([signal.SIGTSTP])


def _locate(name: str) -> str:
    """As execvp searches. It takes the first file that may be run, and tells of one that may not if there is none."""
    places = [name] if os.sep in name or not name else [f"{folder or '.'}/{name}" for folder in os.get_exec_path()]
    found = [place for place in places if os.access(place, os.F_OK)]
    for place in found:
        if Path(place).is_file() and os.access(place, os.X_OK):
            return place
    if os.sep in name:
        Path(name).stat()
    raise OSError(errno.EACCES, "not executable") if found else OSError(errno.ENOENT, "no such command")


def _is_inherited(descriptor: int) -> bool:
    try:
        return descriptor > 2 and os.get_inheritable(descriptor)
    except OSError:
        return False


def _signals(names: str) -> set[int]:
    return {getattr(signal, f"SIG{name}") for name in names.split() if hasattr(signal, f"SIG{name}")}


def _in_foreground() -> bool:
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
