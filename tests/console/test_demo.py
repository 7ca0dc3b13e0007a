"""`signerd demo --console`, as someone at a terminal would use it."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.support.signer import eventually

pytestmark = pytest.mark.slow


def until(demo, text):
    said = ""
    while text not in said:
        line = demo.stdout.readline()
        assert line, said
        said += line
    return said


def test_the_demo_waits_for_an_approval_and_leaves_nothing_behind(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "signerd", "demo", "--console"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as demo:
        try:
            link = re.search(r"(http://localhost:\d+)/link/\w+", until(demo, "Ctrl-C"))
            options = {"headers": {"origin": link[1]}, "follow_redirects": True, "trust_env": False, "timeout": 60}
            with httpx.Client(base_url=link[1], **options) as browser:
                browser.post(link[0])
                overview = eventually(lambda: "Adding up" not in (page := browser.get("/").text) and page)
                assert "17 payments" in overview and "Over budget" in overview
                (path,) = re.findall(r'href="(/approvals/\w+)"', overview)
                browser.post(f"{path}/approve", data={"csrf": re.search(r'name="csrf" value="(\w+)"', overview)[1]})
                assert "bought the dataset for 4.50 USD" in until(demo, "USD")
                assert "Approved, and signed" in browser.get(path).text
        finally:
            os.killpg(demo.pid, signal.SIGINT)  # as Ctrl-C does
        farewell = demo.stdout.read()
    assert demo.returncode == 0 and "signerd init" in farewell and "Traceback" not in farewell
    assert list(tmp_path.glob("signerd-demo-*")) == []
    with pytest.raises(httpx.ConnectError):
        httpx.get(link[1], trust_env=False)
