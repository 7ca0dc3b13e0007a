"""Who may connect to the agents' port, and what one credential's connections can cost the others."""

import asyncio
import errno
from contextlib import suppress
from datetime import timedelta

import grpc
import pytest
from h2 import events

from signerd.core.actors import Caller
from signerd.port import calls, connection, listener
from tests.support.port import EchoPort, framed, new_authority, until

FOR_GOOD = 10**6


@pytest.fixture
async def echo(tmp_path):
    async with EchoPort(tmp_path) as running:
        yield running


async def test_a_call_is_known_by_the_certificate_of_its_connection(echo):
    own = echo.credential()
    for credential in (own, echo.task_of(own)):
        await echo.client(credential)("Echo")
    assert [who for who, _ in echo.heard] == [Caller(own.fingerprint), Caller(own.fingerprint, "job", "researcher")]


@pytest.mark.parametrize("kind", ["none", "another authority's", "expired", "the server's own"])
async def test_no_call_is_heard_without_a_good_certificate(echo, tmp_path, kind):
    credential = {
        "none": None,
        "another authority's": new_authority(tmp_path / "other").for_client(timedelta(days=1)),
        "expired": echo.authority.for_client(timedelta(hours=-1)),
        "the server's own": echo.authority.for_server([]),
    }[kind]
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await echo.client(credential)("Echo")
    assert (raised.value.code(), echo.heard) == (grpc.StatusCode.UNAVAILABLE, [])


async def refuse(caller):
    await caller.status(caller.call("Fail"))


async def give_up(caller):
    caller.http.reset_stream(caller.call("Hold"))
    await caller.ping()


@pytest.mark.parametrize(("waste", "module"), [(refuse, calls), (give_up, connection)], ids=["refused", "given up"])
async def test_a_worker_that_wastes_calls_is_no_longer_read_while_its_opener_and_others_are(
    echo, monkeypatch, waste, module
):
    monkeypatch.setattr(module, "WASTED_SECONDS", FOR_GOOD)
    own = echo.credential()
    worker, second = await echo.raw(echo.task_of(own)), await echo.raw(echo.task_of(own))
    await waste(worker)
    for caller in (worker, second):
        caller.call("Echo", framed(b"flood"))
    for credential in (own, echo.credential()):
        assert await echo.client(credential)("Echo", b"served") == b"served"
    assert b"flood" not in [value for _, value in echo.heard]


async def test_frames_that_are_no_call_use_up_the_pace_too(echo):
    caller = await echo.raw(own := echo.credential())
    pace, charged = echo.throttle.pace(Caller(own.fingerprint)), []
    pace.charge = charged.append
    await caller.ping()
    assert sum(charged) > 0


async def test_past_the_limit_the_idlest_connection_goes_and_never_the_openers(echo, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    own = echo.credential()
    opener, other = await echo.raw(own), await echo.raw(echo.credential())
    busy, used, idle = [await echo.raw(echo.task_of(own)) for _ in range(3)]
    busy.call("Hold")
    for caller in (idle, used):
        await caller.status(caller.call("Echo"))
    newest = await echo.raw(echo.task_of(own))
    await idle.listening
    assert idle.seen(events.ConnectionTerminated)
    for caller in (opener, other, busy, used, newest):
        assert await caller.status(caller.call("Echo")) == ("OK", "")


async def stranger(echo, host="127.0.0.1"):
    """Ends when the port closes a connection that says nothing."""
    reader, writer = await asyncio.open_connection("127.0.0.1", echo.number, local_addr=(host, 0))
    echo.callback(writer.close)

    async def closed():
        with suppress(OSError):
            await reader.read()

    return asyncio.create_task(closed())


async def test_one_hosts_silent_connections_push_out_only_its_own(echo, monkeypatch):
    monkeypatch.setattr(listener, "MAX_STRANGERS", 4)
    known, slow = await echo.raw(echo.credential()), await stranger(echo, "127.0.0.2")
    many = [await stranger(echo) for _ in range(8)]
    await asyncio.wait_for(asyncio.gather(*many[:5]), 10)
    await known.ping()
    assert not any(each.done() for each in (slow, *many[5:]))


async def test_a_handshake_that_never_ends_is_given_up(echo, monkeypatch):
    monkeypatch.setattr(listener, "HANDSHAKE_SECONDS", 0.01)
    silent = await stranger(echo)
    assert (await asyncio.wait([silent], timeout=10))[0]


async def test_stopping_lets_a_call_finish_and_takes_no_more(echo):
    call = echo.client(echo.credential())
    held = asyncio.create_task(call("Hold", b"first"))
    await until(lambda: echo.heard)
    stopping = asyncio.create_task(echo.listener.stop(60))
    await asyncio.sleep(0)
    await until(lambda: all(each.has_left.is_set() for each in echo.listener._connections()))
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call("Echo", b"second")
    echo.release.set()
    assert (await held, raised.value.code(), len(echo.heard)) == (b"first", grpc.StatusCode.UNAVAILABLE, 1)
    await stopping


async def test_a_port_in_use_is_refused_by_any_name_of_it(echo):
    for host in ("127.0.0.1", "localhost", "0.0.0.0", "[::]"):
        with pytest.raises(OSError) as raised:
            listener.bind(f"{host}:{echo.number}")
        assert raised.value.errno == errno.EADDRINUSE


async def test_a_worker_with_many_connections_pushes_out_only_its_own(echo, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    own = echo.credential()
    sibling = await echo.raw(echo.task_of(own, "sibling"))
    for count in range(1, 6):
        (await echo.raw(echo.task_of(own))).call("Hold")
        await until(lambda count=count: len(echo.heard) == count)
    assert not sibling.seen(events.ConnectionTerminated)
    assert await sibling.status(sibling.call("Echo")) == ("OK", "")


async def test_a_connection_past_the_limit_uses_up_the_pace(echo, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(listener, "_SURPLUS_SECONDS", FOR_GOOD)
    own, charged = echo.credential(), []
    echo.throttle.pace(Caller(own.fingerprint)).charge = charged.append
    for surplus in (0, 0, 1, 2):
        await echo.raw(own)
        assert charged.count(FOR_GOOD) == surplus


async def test_a_silent_caller_is_pinged_and_kept_only_if_it_answers(echo, monkeypatch):
    monkeypatch.setattr(connection, "QUIET_SECONDS", 0.5)
    there, gone = await echo.raw(echo.credential()), await echo.raw(echo.credential())
    for caller in (there, gone):
        await caller.status(caller.call("Echo"))
    gone.flush = lambda: None
    await until(lambda: not echo.peers[1].is_open and len(there.seen(events.PingReceived)) >= 3)
    assert echo.peers[0].is_open and len(gone.seen(events.PingReceived)) == 1


async def test_a_caller_that_is_sent_away_loses_no_call_and_comes_back_on_a_new_connection(echo):
    call = echo.client(echo.credential())
    held = asyncio.create_task(call("Hold", b"held"))
    await until(lambda: echo.heard)
    await call("Echo")
    echo.listener.send_away()
    assert await call("Echo", b"on its way") == b"on its way"
    while echo.peers[-1] is echo.peers[0]:
        await call("Echo")
    echo.release.set()
    assert await held == b"held"
    await until(lambda: not echo.peers[0].is_open)


async def test_stopping_answers_a_call_that_was_sent_before_its_caller_knew(echo):
    caller = await echo.raw(echo.credential())
    caller.writer.transport.pause_reading()
    stopping = asyncio.create_task(echo.listener.stop(60))
    await asyncio.sleep(0)
    caller.call("Echo", framed(b"on its way"))
    await stopping
    assert [value for _, value in echo.heard] == [b"on its way"]
