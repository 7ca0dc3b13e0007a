"""How much memory the TypeScript client needs to pay for a large upload, beside a small one. Linux only.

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

UPLOAD = """
import { createReadStream, readFileSync } from "node:fs";
const [client, credential, url, file] = process.argv.slice(1);
const signer = (await import(client)).Signer.fromFile(credential);
const response = await signer.fetch(url, { method: "PUT", body: createReadStream(file), duplex: "half" });
// resourceUsage() would count the memory of the process that started this one.
const peak = Number(/VmHWM:\\s*(\\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1]);
console.log(JSON.stringify([response.outcome, Number(await response.text()), peak]));
"""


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
            for size in (1000, megabytes * 1_000_000):
                with file.open("wb") as zeros:
                    zeros.truncate(size)
                command = [tool("node"), "--input-type=module", "-e", UPLOAD, client, signer.credential(), url, file]
                outcome, received, kilobytes = json.loads(subprocess.check_output(command))
                assert (outcome, received) == ("delivered", size)
                print(f"{size:>13,} bytes: peak resident memory {kilobytes * 1024 / 1e6:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 500)
