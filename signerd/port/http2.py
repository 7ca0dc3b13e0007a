"""The h2 library's state of one connection, with what it keeps in memory bounded."""

from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import Event
from h2.exceptions import DenialOfServiceError
from h2.settings import SettingCodes, Settings
from hyperframe.frame import Frame, GoAwayFrame, SettingsFrame

# A caller with more calls than this waits for a free stream.
MAX_STREAMS = 512
# How much of its message a call may send unasked.
STREAM_WINDOW = 16 * 1024

_CONNECTION_WINDOW = 2**29
# h2 keeps a frame of up to 16 MB, or 1 MB of headers, before it looks at the size. It allows 64 KB of headers.
_MAX_UNFINISHED = 96 * 1024
_HEEDED = SettingCodes.HEADER_TABLE_SIZE, SettingCodes.INITIAL_WINDOW_SIZE
_CONFIG = H2Configuration(
    client_side=False,
    validate_inbound_headers=False,
    normalize_inbound_headers=False,
    validate_outbound_headers=False,
    normalize_outbound_headers=False,
)


class Http2(H2Connection):
    MAX_CLOSED_STREAMS = 256

    def __init__(self) -> None:
        super().__init__(_CONFIG)
        self.local_settings = Settings(client=False, initial_values={SettingCodes.MAX_CONCURRENT_STREAMS: MAX_STREAMS})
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

    def farewell(self) -> bytes:
        """A GOAWAY that lets the calls under way finish. After `close_connection`, h2 would send nothing more."""
        return GoAwayFrame(last_stream_id=self.highest_inbound_stream_id).serialize()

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
