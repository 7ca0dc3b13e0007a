"""Sets up the demo's signer with the real commands, and takes it all down again."""

import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from signerd.errors import SignerdError


class Stage:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self.folder = folder
        self.home = folder / "home"
        self._cleanup = cleanup

    def run(self, *arguments: str) -> str:
        done = subprocess.run(self._command(arguments), cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise SignerdError(done.stderr.strip().removeprefix("error: "))
        return done.stdout

    def ask(self, *arguments: str) -> Any:
        return json.loads(self.run(*arguments, "--json"))

    def apply(self, policy: str) -> None:
        (self.home / "policy.toml").write_text(policy)
        self.run("policy", "apply", "--yes")

    def start(self, *arguments: str, ready: str) -> str:
        """Starts a command that keeps running, and returns the first line in which it says `ready`."""
        process = subprocess.Popen(
            self._command(arguments), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self._cleanup.callback(process.communicate)
        self._cleanup.callback(process.terminate)
        said = []
        for line in process.stdout or ():
            if ready in line:
                return line.strip()
            said.append(line)
        raise SignerdError("".join(said).strip().removeprefix("error: "))

    def _command(self, arguments: tuple[str, ...]) -> list[str]:
        return [sys.executable, "-P", "-m", "signerd", "--home", str(self.home), *arguments]


@contextmanager
def staged() -> Iterator[Stage]:
    with tempfile.TemporaryDirectory(prefix="signerd-demo-") as folder, ExitStack() as cleanup:
        yield Stage(Path(folder), cleanup)


def free_endpoint() -> str:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"
