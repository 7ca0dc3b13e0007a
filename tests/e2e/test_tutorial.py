"""docs/tutorial.md, pasted into one shell. Only the two ports differ, since the defaults may be a real signer's."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import pytest

from signerd.demo.seller import Seller
from tests.support.signer import unused_port
from tests.support.tools import ROOT

NEXT_STEP = "-- next step --"


@pytest.mark.slow
def test_each_step_prints_what_the_page_says(tmp_path):
    seller = f"127.0.0.1:{unused_port()}"
    page = (ROOT / "docs/tutorial.md").read_text().replace("127.0.0.1:4021", seller)
    page = page.replace("signerd demo seller", f"signerd demo seller --listen {seller}")
    page = page.replace("signerd init", f"signerd init --listen 127.0.0.1:{unused_port()}")
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", page, re.S | re.M)
    script = f"echo '{NEXT_STEP}'\n".join(commands for commands, _ in steps)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SIGNERD_")}
    environment |= {"HOME": str(tmp_path), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=environment, process_group=0, **pipes) as shell:
        try:
            shown = shell.communicate(timeout=400)[0]
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    assert shell.returncode == 0 and len(steps) == 8, shown
    for (commands, promised), printed in zip(steps, shown.split(NEXT_STEP), strict=True):
        for line in promised.splitlines():
            assert re.search(".*".join(map(re.escape, line.split("…"))), printed), (commands, line, printed)
    assert (tmp_path / "signerd-tutorial/seller.log").read_text().count("Took a valid signature") == 2


@pytest.mark.parametrize("header", ["x", "e30=", "eyJwYXlsb2FkIjogeyJhdXRob3JpemF0aW9uIjogN319"])
def test_the_demo_seller_answers_a_malformed_payment_with_its_price(header):
    with Seller() as seller:
        answer = httpx.get(f"{seller.origin}/report", headers={"PAYMENT-SIGNATURE": header}, trust_env=False)
        seller.shutdown()
    assert (answer.status_code, seller.paid) == (402, {})
