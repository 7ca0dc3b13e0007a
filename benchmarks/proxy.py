"""Measures what the proxy adds to a paid call, and its memory with many open streams: python -m benchmarks.proxy"""

import argparse
import http.client
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

from tests.support.signer import RunningSigner, challenge, policy_text

EVENT = b"data: " + b"x" * 1000 + b"\n\n"


class Seller(BaseHTTPRequestHandler):
    """It checks and settles nothing, so that no time of its own hides the proxy's."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    finish_streams = threading.Event()

    def do_GET(self) -> None:
        paid = "PAYMENT-SIGNATURE" in self.headers
        streams = paid and self.path.startswith("/stream")
        self.send_response(200 if paid else 402)
        self.send_header(*(("Content-Type", "text/event-stream") if paid else ("PAYMENT-REQUIRED", challenge())))
        self.send_header("Content-Length", str(2 * len(EVENT) if streams else 0))
        self.end_headers()
        if streams:
            self.wfile.write(EVENT)
            self.finish_streams.wait()
            self.wfile.write(EVENT)

    def log_message(self, *_: object) -> None:
        pass


def time_calls(signer: RunningSigner, origin: str, base: str, calls: int) -> None:
    with (
        signer.client() as agent,
        agent.httpx_client(trust_env=False) as paying,
        httpx.Client(trust_env=False) as plain,
    ):
        ways = {"direct": (paying, origin), "through the proxy": (plain, f"{base}/shop")}
        times: dict[str, list[float]] = {name: [] for name in ways}
        for number in range(calls + 20):
            for name, (client, url) in ways.items():
                start = time.perf_counter()
                assert client.get(f"{url}/item/{number}").headers["signerd-outcome"] == "delivered"
                times[name].append(time.perf_counter() - start)
    direct, proxied = (statistics.median(seconds[20:]) * 1000 for seconds in times.values())
    print(f"Median of {calls} paid calls: {direct:.1f} ms direct, and {proxied:.1f} ms through the proxy.")
    print(f"The proxy adds {proxied / direct - 1:.2f} of a direct payment's time. The target is at most 1.")


def hold_streams(base: str, process: int, count: int) -> None:
    url = httpx.URL(base)
    callers = [http.client.HTTPConnection(url.host, url.port) for _ in range(count)]
    for number, caller in enumerate(callers):
        caller.request("GET", f"{url.path}/shop/stream/{number}")
    streams = [caller.getresponse() for caller in callers]
    assert all(stream.read(len(EVENT)) == EVENT for stream in streams)
    peak = int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    Seller.finish_streams.set()
    assert all(stream.read() == EVENT for stream in streams)
    for caller in callers:
        caller.close()
    print(f"With {count} paid streams open, its peak is {peak:.0f} MB resident. The target is under 150 for 200.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--streams", type=int, default=200)
    flags = parser.parse_args()
    ThreadingHTTPServer.request_queue_size = flags.streams
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), Seller) as seller,
        RunningSigner(folder) as signer,
    ):
        threading.Thread(target=seller.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{seller.server_port}"
        signer.add_agent()
        signer.apply(policy_text(origin=origin))
        signer.start()
        command = [sys.executable, "-m", "signerd_client", "proxy", "--listen=127.0.0.1:0"]
        command.append(f"--credential={signer.credential()}")
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as proxy:
            try:
                base = proxy.stdout.readline().strip()
                time_calls(signer, origin, base, flags.calls)
                hold_streams(base, proxy.pid, flags.streams)
            finally:
                proxy.terminate()
        seller.shutdown()


if __name__ == "__main__":
    main()
