"""A paid MCP server made with Cloudflare's real `agents` library, in a Node process of its own."""

import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

from tests.support.tools import ROOT, tool


@contextmanager
def cloudflare_tools(facilitator_url, pay_to):
    """Has `origin` and `url`. It sells get_weather(city, days) for 0.01 and get_news() for 0.02; get_time() is free.

    Even an unpaid call of a paid tool asks the facilitator, such as `Official`'s, what it supports.
    """
    command = [tool("node"), ROOT / "tests/support/node/cloudflare.mjs", facilitator_url, pay_to]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            origin = f"http://127.0.0.1:{int(process.stdout.readline())}"
            yield SimpleNamespace(origin=origin, url=f"{origin}/mcp", pay_to=pay_to)
        finally:
            process.kill()
