"""gRPC's wire format on the agents' port, from grpcio's client and from one that breaks the rules."""

import asyncio
import gzip
import random
import struct

import grpc
import pytest
from h2 import events
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import ContinuationFrame, GoAwayFrame, HeadersFrame, RstStreamFrame, SettingsFrame

from signerd.core.actors import Caller
from signerd.port import calls, stream
from signerd.port.http2 import MAX_STREAMS, STREAM_WINDOW, Http2
from signerd.port.stream import MAX_MESSAGE
from signerd.port.throttle import MAX_OPEN_BYTES
from tests.support.port import EchoPort, framed, until
from tests.support.tools import tool

LARGEST = MAX_MESSAGE - 4  # the rest is protobuf's
REQUEST = [(":method", "POST"), (":scheme", "https"), (":authority", "signerd"), (":path", "/")]


@pytest.fixture
async def echo(tmp_path, caplog):
    async with EchoPort(tmp_path) as running:
        yield running
    assert not caplog.get_records("call")


@pytest.mark.parametrize("compression", grpc.Compression, ids=lambda each: each.name)
async def test_messages_of_every_size_up_to_the_limit_arrive_whole(echo, compression):
    call, noise = echo.client(echo.credential()), random.Random(1).randbytes(LARGEST // 4) * 4
    values = [noise[:size] for size in (0, 1, STREAM_WINDOW - 8, STREAM_WINDOW, 70_000, LARGEST)]
    assert await asyncio.gather(*(call("Echo", value, compression=compression) for value in values)) == values
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await call("Echo", bytes(LARGEST + 1), compression=compression)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert await call("Echo", b"still there") == b"still there"


async def test_more_calls_than_a_connection_has_streams_wait_and_are_all_answered(echo):
    call, values = echo.client(echo.credential()), [b"%d" % number for number in range(MAX_STREAMS + 100)]
    answers = asyncio.gather(*(call("Hold", value) for value in values))
    await until(lambda: len(echo.heard) >= MAX_STREAMS)
    echo.release.set()
    assert await answers == values


async def test_an_errors_words_stay_text(echo):
    words = "100% sûr\r\ngrpc-status: 0 \U0001f600"
    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await echo.client(echo.credential())("Fail", words.encode())
    assert (raised.value.code(), raised.value.details()) == (grpc.StatusCode.NOT_FOUND, words)


def compressed(data):
    return struct.pack(">?I", True, len(data)) + data


@pytest.mark.parametrize(
    ("method", "data", "status", "words"),
    [
        ("Unknown", framed(), "UNIMPLEMENTED", "no such call"),
        ("Echo", b"", "INVALID_ARGUMENT", "no message"),
        ("Echo", framed(b"whole")[:-1], "INVALID_ARGUMENT", "cut short"),
        ("Echo", struct.pack(">?I", False, 1) + b"\xff", "INVALID_ARGUMENT", "not a BytesValue"),
        ("Echo", struct.pack(">?I", False, 2**32 - 1), "RESOURCE_EXHAUSTED", "over 1 MB"),
        ("Echo", compressed(b"snappy"), "INVALID_ARGUMENT", "neither gzip nor deflate"),
        ("Echo", compressed(gzip.compress(b"", mtime=0)[:-2]), "INVALID_ARGUMENT", "neither gzip nor deflate"),
        ("Echo", compressed(gzip.compress(bytes(10 * MAX_MESSAGE), mtime=0)), "RESOURCE_EXHAUSTED", "over 1 MB"),
    ],
    ids=["method", "empty", "short", "garbled", "huge", "snappy", "half gzip", "bomb"],
)
async def test_a_bad_call_is_refused_by_its_cause(echo, method, data, status, words):
    caller = await echo.raw(echo.credential())
    code, details = await caller.status(caller.call(method, data))
    assert (code, words in details, echo.heard) == (status, True, [])


async def test_only_a_few_large_messages_are_asked_for_at_once(echo):
    caller = await echo.raw(echo.credential())
    numbers = [caller.call("Echo", struct.pack(">?I", False, MAX_MESSAGE), end=False) for _ in range(100)]
    await caller.ping(), await caller.ping()
    windows = [caller.http.local_flow_control_window(number) for number in numbers]
    assert [window > STREAM_WINDOW for window in windows] == [True] * 4 + [False] * 96


async def test_an_answer_that_is_left_unread_counts_against_its_caller_until_it_hangs_up(echo):
    caller = await echo.raw(own := echo.credential())
    share = echo.throttle.share(Caller(own.fingerprint), stops=False)
    for _ in range(10):
        caller.call("Echo", framed(bytes(16_000)))
    await until(lambda: len(echo.heard) == 10)
    await caller.ping()
    # HTTP/2 starts with room for four of them.
    assert (share.open, share.bytes > 6 * 16_000) == (6, True)
    caller.writer.transport.abort()
    await until(lambda: (share.open, share.bytes) == (0, 0))


async def test_a_call_is_cancelled_when_its_caller_gives_up_or_hangs_up(echo):
    caller = await echo.raw(echo.credential())
    first, _ = caller.call("Hold", framed(b"reset")), caller.call("Hold", framed(b"cut"))
    await until(lambda: len(echo.heard) == 2)
    caller.http.reset_stream(first)
    await caller.ping()
    assert echo.cancelled == [b"reset"]
    caller.writer.transport.abort()
    await until(lambda: echo.cancelled == [b"reset", b"cut"])


async def test_a_call_ends_at_its_deadline_though_its_caller_says_nothing(echo):
    caller = await echo.raw(echo.credential())
    timeouts = "1H", "1M", "60S", "60000m", "60000000u", "soon", "20m"
    *patient, hasty = (caller.call("Hold", headers=[("grpc-timeout", each)]) for each in timeouts)
    assert (await caller.status(hasty))[0] == "DEADLINE_EXCEEDED"
    echo.release.set()
    assert {await caller.status(number) for number in patient} == {("OK", "")}


async def test_a_caller_that_says_goodbye_still_gets_its_answers(echo):
    caller = await echo.raw(echo.credential())
    number = caller.call("Hold")
    caller.writer.write(GoAwayFrame().serialize())
    await caller.ping()
    echo.release.set()
    assert await caller.status(number) == ("OK", "")


ENDLESS = {
    "frame": b"\xff\xff\xff\x00\x00\x00\x00\x00\x01" + bytes(120_000),
    "headers": HeadersFrame(1, bytes(16_000)).serialize() + ContinuationFrame(1, bytes(16_000)).serialize() * 7,
}


@pytest.mark.parametrize("kind", ENDLESS)
async def test_what_never_ends_is_not_kept(echo, kind):
    caller = await echo.raw(echo.credential())
    caller.writer.write(ENDLESS[kind])
    assert (await asyncio.wait([caller.listening], timeout=10))[0]


async def test_a_caller_that_ignores_the_size_of_windows_gets_no_room_for_more(echo):
    caller = await echo.raw(echo.credential(), listens=False)
    caller.flush = lambda: None  # so it acknowledges nothing
    caller.http.ping(b"12345678")
    caller.writer.write(caller.http.data_to_send())
    listening = asyncio.create_task(caller.listen())
    await until(lambda: caller.seen(events.PingAckReceived))
    listening.cancel()
    assert caller.http.outbound_flow_control_window == 65_535


async def test_garbled_frames_raise_nothing_and_harm_no_other_caller(echo):
    chance, other = random.Random(2), echo.client(echo.credential())
    for _ in range(60):
        caller = await echo.raw(echo.credential())
        caller.flush = lambda: None
        numbers = [caller.call(chance.choice(["Echo", "Hold", "Fail"]), end=chance.random() < 0.7) for _ in range(4)]
        caller.http.increment_flow_control_window(1, numbers[0])
        caller.http.reset_stream(numbers[1])
        data = bytearray(caller.http.data_to_send())
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 3, 5, 9, chance.randrange(256)])
        caller.listening.cancel()
        caller.writer.write(data)
        assert await other("Echo", b"served") == b"served"


async def test_an_answer_that_is_left_unread_holds_up_no_other_on_its_connection(echo):
    caller = await echo.raw(echo.credential())
    caller.http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 100})
    first, second = caller.call("Echo", framed(bytes(1000))), caller.call("Echo", framed(bytes(1000)))
    assert await caller.status(caller.call("Echo")) == ("OK", "")
    caller.http.increment_flow_control_window(1000, second)
    caller.flush()
    assert await caller.status(second) == ("OK", "")
    caller.http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 2000})
    caller.flush()
    assert await caller.status(first) == ("OK", "")


@pytest.mark.parametrize("method", ["Echo", "Talk"])
@pytest.mark.parametrize(
    "sent", [b"", framed(b"whole")[:-1], struct.pack(">?I", False, MAX_MESSAGE)], ids=["none", "small", "large"]
)
async def test_messages_that_a_worker_never_finishes_hold_up_no_small_one(echo, method, sent):
    worker = await echo.raw(echo.task_of(own := echo.credential()))
    for _ in range(8):
        worker.call(method, sent, end=False)
    await worker.ping()
    opener = await echo.raw(own)
    number = opener.call("Echo")
    await opener.ping(), await opener.ping()
    assert len(echo.heard) == 1
    assert await opener.status(number) == ("OK", "")


async def test_small_messages_that_swell_are_refused_once_the_share_is_full(echo):
    caller = await echo.raw(own := echo.credential())
    data = compressed(gzip.compress(framed(bytes(LARGEST))[5:]))
    numbers = [caller.call("Hold", data[:-1], end=False) for _ in range(60)]
    await caller.ping()
    for number in numbers:
        caller.http.send_data(number, data[-1:], end_stream=True)
    caller.flush()
    assert (await caller.status(numbers[-1]))[0] == "RESOURCE_EXHAUSTED"
    assert 0 < echo.throttle.share(Caller(own.fingerprint), stops=False).bytes <= MAX_OPEN_BYTES


async def hold_large_answers(echo, caller, count):
    data = compressed(gzip.compress(framed(bytes(LARGEST))[5:]))
    numbers = [caller.call("Hold", data) for _ in range(count)]
    await until(lambda: len(echo.heard) == count)
    return numbers


async def test_large_answers_that_are_left_unread_are_refused_once_the_share_is_full(echo):
    caller = await echo.raw(own := echo.credential())
    share = echo.throttle.share(Caller(own.fingerprint), stops=False)
    share.calls.widen(10_000, 10_000)  # or its rate would refuse these first
    await hold_large_answers(echo, caller, 24)
    echo.release.set()
    await caller.ping()
    assert MAX_OPEN_BYTES / 2 < share.bytes <= MAX_OPEN_BYTES + MAX_MESSAGE


async def test_a_caller_that_leaves_its_socket_unread_is_neither_written_to_nor_read(echo):
    caller, other = await echo.raw(own := echo.credential()), echo.client(echo.credential())
    share = echo.throttle.share(Caller(own.fingerprint), stops=False)
    caller.http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 2**30})
    caller.http.increment_flow_control_window(2**30)
    large = await hold_large_answers(echo, caller, 15)  # more than the system's buffers take
    caller.writer.transport.pause_reading()
    echo.release.set()
    await other("Echo")
    assert share.bytes > MAX_MESSAGE
    late = [caller.call("Echo", framed(b"late" * 1000)) for _ in range(10)]
    for _ in range(100):
        await other("Echo")
    assert sum(value.startswith(b"late") for _, value in echo.heard) < len(late)
    caller.writer.transport.resume_reading()
    assert {await caller.status(number) for number in large + late} == {("OK", "")}


async def test_making_room_for_an_answer_byte_by_byte_uses_up_the_pace(echo, monkeypatch):
    monkeypatch.setattr(stream, "_RESUME_SECONDS", 1000)
    caller, charged = await echo.raw(own := echo.credential()), []
    echo.throttle.pace(Caller(own.fingerprint)).charge = charged.append
    caller.http.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1})
    number = caller.call("Echo")
    for count in range(1, 5):  # an empty answer has five bytes
        await until(lambda count=count: len(caller.seen(events.DataReceived)) == count)
        caller.http.increment_flow_control_window(1, number)
        caller.flush()
    assert (await caller.status(number), charged.count(1000)) == (("OK", ""), 4)


async def test_a_conversation_goes_on_at_its_callers_pace(echo, monkeypatch):
    caller = await echo.raw(echo.credential())
    assert await caller.status(caller.call("Talk", framed() * 3)) == ("OK", "")
    monkeypatch.setattr(calls, "WASTED_SECONDS", 10**6)
    caller.call("Talk", framed() * 1000)
    await until(lambda: len(echo.heard) > 3)
    assert len(echo.heard) == 4


def settled():
    """Both ends of a connection. The caller has yet to read the port's settings."""
    server, caller = Http2(), H2Connection()
    server.start()
    caller.initiate_connection()
    server.receive(caller.data_to_send())
    return server, caller


def test_a_callers_settings_take_no_memory():
    server, _ = settled()
    before = len(server.remote_settings)
    for number in range(100, 200):
        server.receive(SettingsFrame(settings={number: 1, SettingCodes.HEADER_TABLE_SIZE: 2**20 + number}).serialize())
    assert (len(server.remote_settings), server.encoder.header_table_size) == (before, 4096)
    for size in (0, 4096) * 100:
        server.receive(SettingsFrame(settings={SettingCodes.HEADER_TABLE_SIZE: size}).serialize())
    assert server.encoder.table_size_changes == [0]


def test_only_the_latest_ended_calls_are_remembered():
    server, caller = settled()
    for number in range(1, 2000, 2):
        caller.send_headers(number, REQUEST)
        caller.reset_stream(number)
        server.receive(caller.data_to_send())
    assert 0 < len(server.streams) + len(server._closed_streams) < 300


def test_the_first_settings_hold_the_window_since_the_first_acknowledgement_brings_it_into_force():
    server, caller = settled()
    first = caller.receive_data(server.data_to_send())[0].changed_settings
    assert first[SettingCodes.INITIAL_WINDOW_SIZE].new_value == STREAM_WINDOW
    assert first[SettingCodes.MAX_CONCURRENT_STREAMS].new_value == MAX_STREAMS


def test_a_message_sent_before_the_settings_were_read_can_still_be_ended():
    server, caller = settled()
    caller.send_headers(1, REQUEST)
    for _ in range(3):
        caller.send_data(1, bytes(10_000))
    caller.receive_data(server.data_to_send())
    caller.end_stream(1)
    assert isinstance(server.receive(caller.data_to_send())[-1], events.StreamEnded)


@pytest.mark.parametrize("kind", [0x0B, 0x0C, 0x10, 0xFF])
async def test_a_frame_of_an_extension_is_ignored(echo, kind):
    caller = await echo.raw(echo.credential())
    caller.writer.write(bytes([0, 0, 4, kind, 0, 0, 0, 0, 0, 0, 2]) + b"ab")
    assert await caller.status(caller.call("Echo")) == ("OK", "")


@pytest.mark.parametrize(
    ("headers", "http", "status"),
    [
        ({"content-type": "application/grpc+proto"}, b"200", "OK"),
        ({"content-type": "Application/GRPC; charset=utf-8", "grpc-encoding": "identity"}, b"200", "OK"),
        ({"content-type": "application/json"}, b"415", "INVALID_ARGUMENT"),
        ({"content-type": "application/grpc+json"}, b"415", "INVALID_ARGUMENT"),
        ({"content-type": "application/grpc-web"}, b"415", "INVALID_ARGUMENT"),
        ({"content-type": None}, b"415", "INVALID_ARGUMENT"),
        ({":method": "GET"}, b"405", "INVALID_ARGUMENT"),
        ({"grpc-encoding": "snappy"}, b"200", "UNIMPLEMENTED"),
    ],
    ids=str,
)
async def test_only_grpc_is_heard_and_anything_else_fails_in_its_own_terms(echo, headers, http, status):
    caller = await echo.raw(echo.credential())
    answer = await caller.answer(number := caller.call("Echo", headers=headers))
    assert (answer[b":status"], (await caller.status(number))[0], len(echo.heard)) == (http, status, status == "OK")
    assert answer[b"grpc-accept-encoding"] == b"deflate,gzip"


@pytest.mark.parametrize("options", [["--json", "{}"], ["-d", "{}"], ["-X", "POST"], []], ids=str)
async def test_curl_does_not_take_a_call_that_did_nothing_for_a_success(echo, tmp_path, options):
    own = echo.credential()
    (tmp_path / "own.pem").write_text(own.key + own.certificate)
    tls = "--cacert", tmp_path / "ca.pem", "--cert", tmp_path / "own.pem"
    route = "--noproxy", "*", "--resolve", f"signerd:{echo.number}:127.0.0.1"
    url = f"https://signerd:{echo.number}/test/Echo"
    curl = await asyncio.create_subprocess_exec(tool("curl"), "--fail", "--silent", *tls, *route, *options, url)
    assert (await curl.wait(), echo.heard) == (22, [])


MALFORMED = {
    "upper case": [*REQUEST, ("Name", "x")],
    "no name": [*REQUEST, ("", "x")],
    "space in a name": [*REQUEST, ("a b", "x")],
    "colon in a name": [*REQUEST, ("a:b", "x")],
    "line break": [*REQUEST, ("name", "a\r\nb")],
    "NUL": [*REQUEST[:3], (":path", "/\0")],
    "padded value": [*REQUEST, ("name", " x")],
    "unknown pseudo-header": [*REQUEST, (":name", "x")],
    "a response's pseudo-header": [*REQUEST, (":status", "200")],
    "late pseudo-header": [*REQUEST[:3], ("name", "x"), REQUEST[3]],
    "of HTTP/1": [*REQUEST, ("connection", "keep-alive")],
    "te": [*REQUEST, ("te", "trailers, deflate")],
    "empty path": [*REQUEST[:3], (":path", "")],
    **{f"no {REQUEST[at][0]}": REQUEST[:at] + REQUEST[at + 1 :] for at in (0, 1, 3)},
    **{f"two {header[0]}": [*REQUEST, header] for header in REQUEST},
}


def sent(server, caller, number, headers, flags=()):
    """The events for a block of headers that h2's own client would refuse to send."""
    frame = HeadersFrame(number, caller.encoder.encode(headers), flags=["END_HEADERS", *flags])
    return [(type(event), getattr(event, "error_code", None)) for event in server.receive(frame.serialize())]


@pytest.mark.parametrize("kind", MALFORMED)
def test_malformed_headers_end_their_own_stream_and_no_other(kind):
    server, caller = settled()
    assert sent(server, caller, 1, MALFORMED[kind]) == [(events.StreamReset, ErrorCodes.PROTOCOL_ERROR)]
    assert server.data_to_send().endswith(RstStreamFrame(1, ErrorCodes.PROTOCOL_ERROR).serialize())
    assert sent(server, caller, 3, [*REQUEST, ("te", "trailers")]) == [(events.RequestReceived, None)]


def test_a_pseudo_header_among_trailers_ends_the_call():
    server, caller = settled()
    sent(server, caller, 1, REQUEST)
    assert sent(server, caller, 1, REQUEST[:1], ["END_STREAM"]) == [(events.StreamReset, ErrorCodes.PROTOCOL_ERROR)]


def test_a_call_after_the_last_goodbye_is_refused_as_safe_to_send_again():
    server, caller = settled()
    server.farewell()
    assert sent(server, caller, 1, REQUEST) == [(events.StreamReset, ErrorCodes.REFUSED_STREAM)]


async def test_streams_opened_before_the_limit_was_read_are_refused_one_by_one(echo):
    caller = await echo.raw(echo.credential(), listens=False)
    numbers = [caller.call("Hold") for _ in range(MAX_STREAMS + 400)]
    listening = asyncio.create_task(caller.listen())
    await caller.ping()
    echo.release.set()
    assert {await caller.status(number) for number in numbers[MAX_STREAMS - 5 : MAX_STREAMS]} == {("OK", "")}
    refused = [(event.stream_id, event.error_code) for event in caller.seen(events.StreamReset)]
    assert refused == [(number, ErrorCodes.REFUSED_STREAM) for number in numbers[MAX_STREAMS:]]
    assert await caller.status(caller.call("Echo")) == ("OK", "")
    listening.cancel()
