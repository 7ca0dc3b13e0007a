"""One Node process that buys with the TypeScript client and hosts npm's sellers, driven over its pipes."""

import json
import subprocess
import uuid
from contextlib import contextmanager

from tests.support.tools import ROOT, tool

CLIENT = ROOT / "clients/typescript"


def build_client(folder):
    """Compiles the client into `folder`, and returns the URL to import."""
    options = ["-p", CLIENT / "tsconfig.build.json", "--noCheck", "--declaration", "false", "--outDir", folder]
    subprocess.run([CLIENT / "node_modules/.bin/tsc", *options], check=True)
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "node_modules").symlink_to(CLIENT / "node_modules")
    return (folder / "index.js").as_uri()


class NodeProcess:
    """Use as a context manager. `call(name, ...)` runs a function that node/driver.mjs lists."""

    def __init__(self, folder):
        self.client = build_client(folder)
        self._command = [tool("node"), ROOT / "tests/support/node/driver.mjs", self.client]

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8")
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.__exit__(*error)

    def call(self, name, on_first_part=lambda: None, **arguments):
        print(json.dumps({"name": name, **arguments}, default=str), file=self._process.stdin, flush=True)
        while (answer := json.loads(self._process.stdout.readline())) == "first part":
            on_first_part()
        assert "failed" not in answer, answer["failed"]
        return answer["result"]

    @contextmanager
    def buying(self, credential, way="fetch"):
        """A new Signer, as the `buy` that tests/sellers/check.py takes."""
        client = {"credential": credential, "client": uuid.uuid4().hex}
        yield lambda request: self.call("buy", **client, way=way, **vars(request) | {"body": request.body.decode()})
        self.call("close", **client)
