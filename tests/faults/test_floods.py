"""One agent floods the daemon, on a fast disk and a slow one."""

import itertools
import json
import re
import threading
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import grpc
import pytest

from signerd_client import Denied, Payment
from signerd_client.gen import signer_pb2 as pb
from signerd_client.gen.signer_pb2_grpc import SignerStub
from tests.support.faulty import FaultySigner
from tests.support.signer import PAYEE, SHOP, STRANGER, challenge, eventually, policy_text
from tests.support.traffic import check_books, pay
from tests.support.watching import channel

UNPAID_PER_SECOND, UNPAID_BURST = 5, 100
MB = 2**20

pytestmark = pytest.mark.slow

_numbers = itertools.count()


class Flood:
    """Keeps `width` calls open on one connection, and heeds no refusal."""

    def __init__(self, signer, width, pay_to=PAYEE, body=b"", deadline=120):
        self.outcomes, self.received = Counter(), []
        self._challenge, self._deadline = {"header": challenge(1, pay_to), "body": body}, deadline
        self._room, self._width, self.stopping = threading.Semaphore(width), width, False
        self._thread = threading.Thread(target=self._run, args=[signer])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.stopping = True
        self._thread.join()

    def _run(self, signer):
        with channel(signer, "flooder") as opened:
            authorize = SignerStub(opened).Authorize
            while self._room.acquire() and not self.stopping:
                name = f"flood-{next(_numbers)}"
                request = pb.AuthorizeRequest(request_id=name, url=f"{SHOP}/{name}", challenge=self._challenge)
                call = authorize.future(request, timeout=self._deadline)
                call.add_done_callback(lambda call, name=name: self._end(call, name))
            for _ in range(self._width - 1):
                self._room.acquire()

    def _end(self, call, name):
        if call.code() != grpc.StatusCode.OK:
            outcome = call.code().name
        elif (outcome := call.result().WhichOneof("result")) == "signed":
            self.received.append(Payment.read(call.result().signed, name))
        self.outcomes[outcome] += 1
        self._room.release()


@pytest.fixture(scope="module")
def flooded(tmp_path_factory):
    with FaultySigner(tmp_path_factory.mktemp("floods")) as signer:
        signer.configure(sections=f"[throttle]\nunpaid_per_second = {UNPAID_PER_SECOND}\nunpaid_burst = {UNPAID_BURST}")
        for name in ("flooder", "researcher"):
            signer.add_agent(name)
        signer.apply(policy_text(["flooder", "researcher"]))
        yield signer.start()


def peak_memory(signer):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{signer.process.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("commit", [0, 0.3], ids=["fast disk", "slow disk"])
@pytest.mark.parametrize(
    ("width", "options", "expected"),
    [
        (600, {}, "signed"),
        (600, {"pay_to": STRANGER}, "RESOURCE_EXHAUSTED"),
        (300, {"body": b"[" * (MB - 4096)}, "RESOURCE_EXHAUSTED"),
        (300, {"body": b"[" * (2 * MB)}, "RESOURCE_EXHAUSTED"),
        (64, {"deadline": 0.02}, "DEADLINE_EXCEEDED"),
    ],
    ids=["valid", "denied", "just under the size limit", "over the size limit", "short deadlines"],
)
def test_a_flood_starves_neither_another_agent_nor_freeze_and_fills_nothing(flooded, commit, width, options, expected):
    # A credential of its own is a throttle of its own.
    flooded.cli("credential", "issue", "flooder", "--out", flooded.credential("flooder"))
    entries, started = len(flooded.journal()), time.monotonic()
    flooded.set("commit", commit)
    try:
        with Flood(flooded, width, **options) as flood, flooded.client() as other:
            eventually(lambda: flood.outcomes[expected] >= 200, 120)
            received = [pay(other) for _ in range(2)]
            # A caller that pays is refused nothing, however many calls it makes at once beside another's.
            assert expected != "signed" or set(+flood.outcomes) == {"signed"}, flood.outcomes
            flooded.shell("freeze", "flooder")
            received.append(pay(other))
            other.freeze()
            with pytest.raises(Denied):
                pay(other)
    finally:
        flooded.set("commit", 0)
    for name in ("flooder", "researcher"):
        flooded.cli("unfreeze", name)

    assert set(+flood.outcomes) <= {"signed", "denied", "RESOURCE_EXHAUSTED", expected}
    assert peak_memory(flooded) < 400 * MB
    added = [entry for entry in flooded.journal()[entries:] if entry.get("agent") == "flooder"]
    kinds = [entry["kind"] for entry in added]
    # A call whose caller gave up may still be queued when the freeze is lifted.
    assert "payment.signed" not in kinds[kinds.index("freeze") : kinds.index("unfreeze")]
    seconds = time.monotonic() - started
    assert kinds.count("payment.denied") <= UNPAID_BURST + UNPAID_PER_SECOND * seconds
    assert kinds.count("calls.refused") <= seconds
    check_books(flooded, received + flood.received)


def test_many_connections_with_large_calls_do_not_fill_the_memory(flooded):
    flooded.cli("credential", "issue", "flooder", "--out", flooded.credential("flooder"))
    with flooded.client() as other, ExitStack() as cleanup:
        floods = [cleanup.enter_context(Flood(flooded, 32, STRANGER, b" " * 900_000)) for _ in range(16)]
        eventually(lambda: sum(flood.outcomes["RESOURCE_EXHAUSTED"] for flood in floods) >= 512, 120)
        assert pay(other).signature
        # All together, or each would wait in turn for its last refusals.
        for flood in floods:
            flood.stopping = True
    assert peak_memory(flooded) < 400 * MB


def test_no_throttled_call_is_missing_from_the_journals_counts(flooded):
    def counted():
        return sum(e["count"] for e in flooded.journal("calls.refused") if e["actor"] == f"credential:{issued['id']}")

    issued = flooded.json("credential", "issue", "flooder", "--out", flooded.credential("flooder"))
    with Flood(flooded, 100, pay_to=STRANGER) as flood:
        eventually(counted)
    eventually(lambda: counted() >= flood.outcomes["RESOURCE_EXHAUSTED"])
    assert counted() == flood.outcomes["RESOURCE_EXHAUSTED"]


def test_long_texts_do_not_multiply_what_a_denied_agent_adds_to_the_journal(flooded):
    flooded.cli("credential", "issue", "flooder", "--out", flooded.credential("flooder"))
    face, entries, started = "\U0001f600", len(flooded.journal()), time.monotonic()
    long = {"reason": face * 2000, "labels": {str(number): face * 256 for number in range(16)}}
    with channel(flooded, "flooder") as opened:
        for number in range(UNPAID_BURST):
            # Over the cap: the floods above have used up this agent's burst of payee.changed.
            price = {"header": challenge(2_000_000)}
            request = pb.AuthorizeRequest(request_id=f"long-{number}", url=SHOP, challenge=price, **long)
            SignerStub(opened).Authorize.future(request, timeout=120).code()
    added = sum(len(json.dumps(entry)) for entry in flooded.journal()[entries:])
    allowed = UNPAID_BURST + UNPAID_PER_SECOND * (time.monotonic() - started)
    assert 70_000 < added < 2048 * allowed + 100_000
