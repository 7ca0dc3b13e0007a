"""Calls made together travel together, except those that the signer may keep waiting."""

import asyncio
import json

import pytest

from signerd_client.batcher import Batcher
from signerd_client.gen import signer_pb2 as pb
from tests.client.scripted import challenge, encoded

METERED = challenge(offer={"scheme": "upto"}, error="???>>>")  # its base64 has + and /


class Stub:
    """Answers calls that come together, and keeps one that comes alone waiting."""

    def __init__(self):
        self.together, self.alone, self.hung_up = [], [], False

    async def AuthorizeMany(self, many, timeout):
        self.together.append([each.request_id for each in many.requests])
        answer = pb.AuthorizeManyResponse()
        for index in range(len(many.requests)):
            answer.outcomes.add(index=index)
        yield answer

    async def Authorize(self, request, timeout):
        self.alone.append(request.request_id)
        try:
            await asyncio.Event().wait()
        finally:
            self.hung_up = True


@pytest.mark.parametrize(
    "metered",
    [
        {"header": encoded(METERED)},
        {"header": encoded(METERED).rstrip("=")},
        {"header": json.dumps(METERED)},
        {"body": json.dumps(METERED).encode()},
    ],
)
async def test_a_metered_call_goes_alone_so_that_the_signer_sees_its_caller_leave(metered):
    def ask(request_id, asked):
        return asyncio.create_task(batcher.authorize(pb.AuthorizeRequest(request_id=request_id, challenge=asked), 60))

    batcher, exact = Batcher(stub := Stub()), {"header": encoded(challenge())}
    first, waiting, last = ask("first", exact), ask("metered", metered), ask("last", exact)
    await asyncio.gather(first, last)
    assert (stub.together, stub.alone, stub.hung_up) == ([["first", "last"]], ["metered"], False)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert stub.hung_up
