"""Runs the grpcurl example of docs/reference/api.md, word for word, against the real daemon."""

import json
import os
import re
import subprocess
from pathlib import Path

from tests.support.signer import PAYEE, RunningSigner, policy_text
from tests.support.tools import ROOT, tool


def test_the_grpcurl_example_does_not_fail_to_get_a_signature(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/reference/api.md").read_text(), re.S)
    [example] = [block for block in blocks if "grpcurl" in block]
    environment = os.environ | {"PATH": f"{Path(tool('grpcurl')).parent}{os.pathsep}{os.environ['PATH']}"}
    with RunningSigner(tmp_path) as signer:
        wallet = signer.add_agent()
        signer.apply(policy_text())
        signer.start()
        done = subprocess.run(["sh", "-ec", example], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        with signer.client() as client:
            [recorded] = client.payments()

    status, end = json.JSONDecoder().raw_decode(done.stdout)
    signed = json.loads(done.stdout[end:])["signed"]
    assert status["address"] == signed["eip3009"]["payer"] == wallet
    assert (signed["eip3009"]["payee"], signed["eip3009"]["value"]) == (PAYEE, "10000")
    assert signed["receipt"]["payment_id"] == recorded.payment_id
