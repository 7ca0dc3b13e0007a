"""Measures a client's peak memory while it pays for a large upload: python -m benchmarks.upload"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from tests.support.signer import RunningSigner, challenge, policy_text

_START = "import sys; from signerd_client import *; url, file = sys.argv[1], open(sys.argv[2], 'rb')\n"
WAYS = {
    "httpx": "Signer.from_file().httpx_client().post(url, content=file).raise_for_status()",
    "httpx, multipart": "Signer.from_file().httpx_client().post(url, files={'file': file}).raise_for_status()",
    "httpx, asyncio": (
        "import asyncio\n"
        "async def main():\n"
        "    async with AsyncSigner.from_file() as signer:\n"
        "        (await signer.httpx_client().post(url, files={'file': file})).raise_for_status()\n"
        "asyncio.run(main())"
    ),
    "requests": (
        "from signerd_client.x402 import x402_requests\n"
        "x402_requests(Signer.from_file()).post(url, data=file).raise_for_status()"
    ),
    "shell": "from signerd_client.cli import main\n"
    "assert not main(['pay', '-sf', url, '--data-binary', '@' + file.name])",
}
# Unlike getrusage, this does not count what the parent held when it forked.
_PEAK = "\nprint(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"


class Seller(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        left = int(self.headers["Content-Length"])
        while left and (piece := self.rfile.read(min(left, 1 << 20))):
            left -= len(piece)
        self.send_response(400 if left else 200 if "PAYMENT-SIGNATURE" in self.headers else 402)
        self.send_header("PAYMENT-REQUIRED", challenge())
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    megabytes = parser.parse_args().megabytes
    with (
        tempfile.TemporaryDirectory() as folder,
        HTTPServer(("127.0.0.1", 0), Seller) as seller,
        RunningSigner(folder) as signer,
    ):
        threading.Thread(target=seller.serve_forever, daemon=True).start()
        url, file = f"http://127.0.0.1:{seller.server_port}", Path(folder, "upload")
        signer.add_agent()
        signer.apply(policy_text(origin=url))
        signer.start()
        environment = os.environ | {"SIGNERD_CREDENTIAL": str(signer.credential()), "XDG_STATE_HOME": folder}

        def peak(code: str, size: int) -> float:
            with file.open("wb") as sparse:
                sparse.truncate(size)
            command = [sys.executable, "-c", _START + code + _PEAK, url, str(file)]
            return int(subprocess.check_output(command, env=environment)) * 1024 / 1e6

        print(f"{'Peak resident MB':<18} {'1 KB':>8} {f'{megabytes} MB':>8} {'ratio':>6}")
        for name, code in WAYS.items():
            small, large = peak(code, 1000), peak(code, megabytes * 1_000_000)
            print(f"{name:<18} {small:8.0f} {large:8.0f} {large / small:6.2f}")
        seller.shutdown()


if __name__ == "__main__":
    main()
