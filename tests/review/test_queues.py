import asyncio

from signerd.review.queues import FairQueue


async def test_one_agents_flood_neither_widens_the_queue_nor_keeps_another_waiting():
    queue, order, working, most = FairQueue(2), [], set(), 0

    async def work(agent, number):
        nonlocal most
        async with queue.place(agent):
            order.append(agent)
            working.add((agent, number))
            most = max(most, len(working))
            await asyncio.sleep(0)
            working.remove((agent, number))

    await asyncio.gather(*(work("flood", number) for number in range(50)), work("quiet", 0))
    assert (most, order.index("quiet")) == (2, 2)
