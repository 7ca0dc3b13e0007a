"""The agent of `benchmarks.purchases`. It runs under the released client too, so it uses only the documented API."""

import asyncio
import json
import sys
import time
import uuid
from statistics import median

from signerd_client import AsyncSigner, Signer

WARM_UP = 10  # purchases before each measure, which open the connections


def request(origin, with_id):
    name = uuid.uuid4().hex
    return {
        "url": f"{origin}/v1/report?page={name}",
        "extensions": {"signerd": {"request_id": name} if with_id else {}},
    }


def check(response):
    if response.extensions["signerd"].outcome != "delivered":
        sys.exit(f"A purchase ended with status {response.status_code}, and was not delivered.")


def latency(credential, count, **seller):
    """The median seconds of one blocking caller's purchases."""
    times = []
    with Signer.from_file(credential) as signer, signer.httpx_client(trust_env=False) as http:
        for _ in range(WARM_UP + count):
            start = time.perf_counter()
            check(http.get(**request(**seller)))
            times.append(time.perf_counter() - start)
    return median(times[WARM_UP:])


async def rate(credential, count, callers, **seller):
    """Purchases a second, by callers that share one asyncio client."""

    async def buy(purchases):
        async def caller():
            for _ in left:
                check(await http.get(**request(**seller)))

        left, start = iter(range(purchases)), time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(callers)))
        return purchases / (time.perf_counter() - start)

    async with AsyncSigner.from_file(credential) as signer, signer.httpx_client(trust_env=False, timeout=60) as http:
        await buy(WARM_UP)
        return await buy(count)


if __name__ == "__main__":
    order = json.loads(sys.argv[1])
    print(asyncio.run(rate(**order)) if "callers" in order else latency(**order))
