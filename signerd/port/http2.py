"""The h2 library's state of one connection, with its memory bounded and one bad stream harming no other."""

import re
from collections.abc import Iterable
from itertools import takewhile

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import Event, RequestReceived, StreamReset, TrailersReceived
from h2.exceptions import DenialOfServiceError
from h2.settings import SettingCodes, Settings
from hyperframe.frame import Frame, GoAwayFrame, HeadersFrame, SettingsFrame

# A caller with more calls than this waits for a free stream.
MAX_STREAMS = 512
# How much of its message a call may send unasked.
STREAM_WINDOW = 16 * 1024

_CONNECTION_WINDOW = 2**29
# h2 keeps a frame of up to 16 MB, or 1 MB of headers, before it looks at the size. It allows 64 KB of headers.
_MAX_UNFINISHED = 96 * 1024
_HEEDED = SettingCodes.HEADER_TABLE_SIZE, SettingCodes.INITIAL_WINDOW_SIZE
_ANY_STREAM = 2**31 - 1
# h2's own check of headers ends the whole connection, and takes milliseconds over what a few bytes can decompress to.
_CONFIG = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)


# RFC 9113, sections 8.2 and 8.3.
_NAME = re.compile(rb"[!-9;-@\[-~]+")
_NEEDED = {b":method", b":scheme", b":path"}
_OF_HTTP1 = {b"connection", b"proxy-connection", b"keep-alive", b"transfer-encoding", b"upgrade"}


class _OwnSettings(Settings):
    # Past the limit that is announced, h2 would end the connection, though its caller may not have read that yet.
    max_concurrent_streams = _ANY_STREAM


class Http2(H2Connection):
    MAX_CLOSED_STREAMS = 256

    def __init__(self) -> None:
        super().__init__(_CONFIG)
        self.local_settings = _OwnSettings(False, {SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS})
        self.takes_calls = True
        self._is_acknowledged = False
        self._unfinished = 0

    def start(self) -> None:
        """In one frame: h2 takes the first acknowledgement to cover all the settings that it has sent."""
        self.update_settings({**self.local_settings, SettingCodes.INITIAL_WINDOW_SIZE: STREAM_WINDOW})

    def receive(self, data: bytes) -> list[Event]:
        """Raises h2's ProtocolError."""
        self._unfinished += len(data)
        events = self.receive_data(data)
        if self._unfinished > _MAX_UNFINISHED:
            raise DenialOfServiceError("A frame or a block of headers is too long.")
        # Streams' windows bound the memory, but only once the caller has accepted their size.
        if self._is_acknowledged and self.inbound_flow_control_window < _CONNECTION_WINDOW:
            self.increment_flow_control_window(_CONNECTION_WINDOW)
        return events

    def warning(self) -> bytes:
        """A GOAWAY that still admits the calls that are on their way here."""
        return GoAwayFrame(last_stream_id=_ANY_STREAM).serialize()

    def farewell(self) -> bytes:
        """A GOAWAY that lets the calls under way finish. After `close_connection`, h2 would send nothing more."""
        self.takes_calls = False
        return GoAwayFrame(last_stream_id=self.highest_inbound_stream_id).serialize()

    def _receive_headers_frame(self, frame: HeadersFrame) -> tuple[list[Frame], list[Event]]:
        frames, events = super()._receive_headers_frame(frame)
        match events[0]:
            case RequestReceived() if not self.takes_calls or len(self.streams) > MAX_STREAMS:
                code = ErrorCodes.REFUSED_STREAM  # which says that it is safe to send again
            case RequestReceived(headers=headers) if not _is_request(headers):
                code = ErrorCodes.PROTOCOL_ERROR
            case TrailersReceived(headers=headers) if not _are_fields(headers):
                code = ErrorCodes.PROTOCOL_ERROR
            case _:
                return frames, events
        if self.streams[frame.stream_id].open:
            self.reset_stream(frame.stream_id, code)
        return frames, [StreamReset(stream_id=frame.stream_id, error_code=code, remote_reset=False)]

    def _receive_frame(self, frame: Frame) -> list[Event]:
        self._unfinished = 0
        # Node's client says this when it is closed, and still awaits its answers. h2 would send none.
        if isinstance(frame, GoAwayFrame):
            return []
        if type(frame) not in self._frame_dispatch_table:  # an extension that hyperframe reads and h2 does not
            return []
        if not isinstance(frame, SettingsFrame):
            return super()._receive_frame(frame)
        # h2 would keep every unknown setting, and a table of our headers that is as large as the caller likes.
        frame.settings = {key: value for key, value in frame.settings.items() if key in _HEEDED}
        if frame.settings.get(SettingCodes.HEADER_TABLE_SIZE, 0) >= self.encoder.header_table_size:
            frame.settings.pop(SettingCodes.HEADER_TABLE_SIZE, None)
        events = super()._receive_frame(frame)
        if "ACK" in frame.flags:
            self._is_acknowledged = True
            # An earlier call may rightly be past its new window, and h2 would refuse even its empty last frame.
            for number, stream in self.streams.items():
                if stream.open and stream.inbound_flow_control_window < 0:
                    self.increment_flow_control_window(-stream.inbound_flow_control_window, number)
        return events


def _is_request(headers: list[tuple[bytes, bytes]]) -> bool:
    pseudo = dict(first := list(takewhile(lambda header: header[0].startswith(b":"), headers)))
    return (
        len(pseudo) == len(first)
        and pseudo.keys() - {b":authority"} == _NEEDED
        and all(value and _is_value(value) for value in pseudo.values())
        and _are_fields(headers[len(first) :])
    )


def _are_fields(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return all(
        _NAME.fullmatch(name)
        and _is_value(value)
        and name not in _OF_HTTP1
        and (name != b"te" or value.lower() == b"trailers")
        for name, value in set(headers)
    )


def _is_value(value: bytes) -> bool:
    return value == value.strip(b" \t") and not (b"\0" in value or b"\r" in value or b"\n" in value)
