"""How much memory the TypeScript client needs to pay for a large upload, beside a small one and Node alone. Linux only.

python -m benchmarks.typescript_upload [MEGABYTES]
"""

import json
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.node_process import build_client
from tests.support.signer import RunningSigner, challenge, policy_text
from tests.support.tools import tool

SCRIPT = """
import { createReadStream, readFileSync, statSync } from "node:fs";
const [client, credential, url, file] = process.argv.slice(1);
const init = { method: "PUT", body: createReadStream(file), duplex: "half" };
const response = await %s;
const received = Number(await response.text());
// resourceUsage() would count the memory of the process that started this one.
const peak = Number(/VmHWM:\\s*(\\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1]);
console.log(JSON.stringify([response.status, received, peak]));
"""
PAYING = "(await import(client)).Signer.fromFile(credential).fetch(url, init)"
# Unless redirects are an error, Node's fetch keeps the whole body in memory.
ALONE = 'fetch(url, { ...init, headers: { "content-length": statSync(file).size }, redirect: "error", window: null })'
# A small young generation, and no optimising compiler for the WebAssembly with which fetch parses HTTP.
FLAGS = ["--max-semi-space-size=1", "--liftoff-only"]
WAYS = {"Node's fetch alone": (ALONE, [], 402), "signer.fetch": (PAYING, [], 200), "with flags": (PAYING, FLAGS, 200)}


class Counting(BaseHTTPRequestHandler):
    """Reads the whole body, paid or not, and answers with its size."""

    def do_PUT(self) -> None:
        size, read = int(self.headers["content-length"]), 0
        while chunk := self.rfile.read(min(size - read, 1 << 20)):
            read += len(chunk)
        self.send_response(200 if "payment-signature" in self.headers else 402)
        self.send_header("payment-required", challenge())
        self.end_headers()
        self.wfile.write(str(read).encode())

    def log_message(self, *_: object) -> None:
        pass


def main(megabytes: int) -> None:
    with tempfile.TemporaryDirectory() as name, ThreadingHTTPServer(("127.0.0.1", 0), Counting) as seller:
        threading.Thread(target=seller.serve_forever, daemon=True).start()
        folder, url = Path(name), f"http://127.0.0.1:{seller.server_port}"
        client, file = build_client(folder / "client"), folder / "upload"
        with RunningSigner(folder / "signer") as signer:
            signer.add_agent()
            signer.apply(policy_text(origin=url))
            signer.start()

            def peak(call: str, flags: list[str], status: int, size: int) -> float:
                with file.open("wb") as zeros:
                    zeros.truncate(size)
                command = [tool("node"), *flags, "--input-type=module", "-e", SCRIPT % call]
                *answer, kilobytes = json.loads(
                    subprocess.check_output([*command, client, signer.credential(), url, file])
                )
                assert answer == [status, size]
                return kilobytes * 1024 / 1e6

            print(f"{'Peak resident MB':<18} {'1 KB':>8} {f'{megabytes} MB':>8}")
            for title, way in WAYS.items():
                print(f"{title:<18} {peak(*way, 1000):8.0f} {peak(*way, megabytes * 1_000_000):8.0f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
