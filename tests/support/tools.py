"""Finds the programs that scripts/test installs, and waits for the servers that tests start."""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

# Where programs are that are not on PATH. Debian and Homebrew keep PostgreSQL's in a folder for each version.
_FOLDERS = [
    *ROOT.glob(".tools/*/bin"),
    *ROOT.glob("tests/support/node_modules/@foundry-rs/anvil-*/bin"),
    *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True),
    *sorted(Path("/opt/homebrew/opt").glob("postgresql*/bin"), reverse=True),
]


def tool(name):
    """The path of a program. A missing one fails the test."""
    found = shutil.which(name, path=os.pathsep.join([*map(str, _FOLDERS), os.environ["PATH"]]))
    if found is None:
        raise FileNotFoundError(f"{name} is not installed: run scripts/test, which installs it")
    return found


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_for(condition, what, seconds=120):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)
    return value


def prepared(statements):
    """The start of a command line: runs Python statements, then becomes the command that follows.

    `preexec_fn` would fork this process, where gRPC's threads now and then abort the child.
    """
    script = f"""
import fcntl, os, signal, sys, termios
for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these
    signal.signal(number, signal.SIG_DFL)
{statements}
os.execvp(sys.argv[1], sys.argv[1:])
"""
    return [sys.executable, "-I", "-S", "-c", script]
