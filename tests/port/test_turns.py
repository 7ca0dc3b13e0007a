import asyncio

from signerd.turns import Turns


async def test_a_flood_neither_widens_the_queue_nor_keeps_another_waiting():
    turns, order, working, most = Turns(2), [], set(), 0

    async def work(key, number):
        nonlocal most
        async with turns.take(key):
            order.append(key)
            working.add((key, number))
            most = max(most, len(working))
            await asyncio.sleep(0)
            working.remove((key, number))

    await asyncio.gather(*(work("flood", number) for number in range(50)), work("quiet", 0))
    assert (most, order.index("quiet")) == (2, 3)


async def test_one_who_gives_up_before_or_at_its_turn_keeps_no_place_and_blocks_nobody():
    turns = Turns(2)
    await turns.acquire("first")
    wide, at_its_turn, last = (asyncio.create_task(turns.acquire(*each)) for each in [("a", 9), ("b", 2), ("c", 2)])
    await asyncio.sleep(0)
    wide.cancel()
    turns.release()
    at_its_turn.cancel()
    await asyncio.wait_for(last, 10)
    turns.release(2)
    await asyncio.wait_for(turns.acquire("all", 2), 10)
    assert wide.cancelled() and at_its_turn.cancelled()
