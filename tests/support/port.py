"""The agents' port with no daemon behind it, and a caller that writes HTTP/2 by itself."""

import asyncio
import ssl
import struct
from contextlib import AsyncExitStack, suppress
from datetime import timedelta

import grpc
from google.protobuf.wrappers_pb2 import BytesValue
from h2 import events
from h2.connection import H2Connection

from signerd.core.actors import Caller
from signerd.core.identity.certificates import Authority, create_authority
from signerd.errors import NotFound
from signerd.port.calls import Method, Port
from signerd.port.listener import Listener, bind
from signerd.port.refusals import Refusals
from signerd.port.throttle import Throttle
from signerd.port.tls import server_context
from signerd.settings.sections import ThrottleSettings
from tests.support.signer import unused_port


def new_authority(folder):
    folder.mkdir(exist_ok=True)
    create_authority(folder / "ca.pem", folder / "ca.key", "test")
    return Authority(folder / "ca.pem", folder / "ca.key")


def framed(value=b""):
    message = BytesValue(value=value).SerializeToString()
    return struct.pack(">?I", False, len(message)) + message


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.005)


class EchoPort(AsyncExitStack):
    """`Echo` answers with its message, `Hold` does so once `release` is set, and `Fail` quotes it in an error.

    `Talk` hears any number of messages.
    """

    def __init__(self, folder):
        super().__init__()
        self.folder, self.authority, self.number = folder, new_authority(folder), unused_port()
        self.throttle, self.release = Throttle(ThrottleSettings()), asyncio.Event()
        self.heard, self.cancelled, self.peers = [], [], []
        port = Port(self.throttle, Refusals(), str, lambda _: None)
        answers = {"Echo": self._echo, "Hold": self._hold, "Fail": self._fail}
        port.add("test", {name: Method(BytesValue, answer) for name, answer in answers.items()})
        port.add("test", {"Talk": Method(BytesValue, self._echo, converses=True)})
        context = server_context(self.authority.for_server([]), self.authority.pem)
        self.listener = Listener(bind(f"127.0.0.1:{self.number}"), context, self.throttle, port.answer)

    async def __aenter__(self):
        await self.listener.start()
        self.push_async_callback(self.listener.stop, 0)
        return self

    def credential(self):
        return self.authority.for_client(timedelta(days=1))

    def task_of(self, credential, name="job"):
        return self.authority.for_client(timedelta(days=1), Caller(credential.fingerprint, name, "researcher"))

    def client(self, credential):
        """A function that makes a call, on one connection of grpcio's."""
        held = (credential.key.encode(), credential.certificate.encode()) if credential else ()
        options = {"ssl_target_name_override": "signerd", "enable_http_proxy": 0, "use_local_subchannel_pool": 1}
        channel = grpc.aio.secure_channel(
            f"127.0.0.1:{self.number}",
            grpc.ssl_channel_credentials(self.authority.pem.encode(), *held),
            [(f"grpc.{name}", value) for name, value in options.items()],
        )
        self.push_async_callback(channel.close)

        async def call(method, value=b"", **options):
            stub = channel.unary_unary(f"/test/{method}", BytesValue.SerializeToString, BytesValue.FromString)
            return (await stub(BytesValue(value=value), timeout=60, **options)).value

        return call

    async def raw(self, credential, listens=True):
        file = self.folder / f"{credential.fingerprint}.pem"
        file.write_text(credential.key + credential.certificate)
        context = ssl.create_default_context(cadata=self.authority.pem)
        context.load_cert_chain(file)
        streams = await asyncio.open_connection("127.0.0.1", self.number, ssl=context, server_hostname="signerd")
        caller = RawCaller(*streams)
        self.callback(caller.writer.transport.abort)
        if listens:
            caller.listening = asyncio.create_task(caller.listen())
            self.callback(caller.listening.cancel)
            await until(lambda: caller.seen(events.WindowUpdated))
        return caller

    async def _echo(self, message, call):
        self.peers.append(call.connection)
        self.heard.append((call.caller, message.value))
        return message

    async def _hold(self, message, call):
        self.heard.append((call.caller, message.value))
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled.append(message.value)
            raise
        return message

    async def _fail(self, message, _):
        raise NotFound(message.value.decode())


class RawCaller:
    def __init__(self, reader, writer):
        self.reader, self.writer, self.http, self.events = reader, writer, H2Connection(), []
        self.listening = None
        self.http.initiate_connection()
        self.flush()

    def flush(self):
        self.writer.write(self.http.data_to_send())

    def call(self, method, data=None, end=True, headers=()):
        number = self.http.get_next_available_stream_id()
        pseudo = {"method": "POST", "scheme": "https", "authority": "signerd", "path": f"/test/{method}"}
        usual = {f":{name}": value for name, value in pseudo.items()} | {"content-type": "application/grpc"}
        self.http.send_headers(number, [each for each in (usual | dict(headers)).items() if each[1] is not None])
        self.http.send_data(number, framed() if data is None else data, end_stream=end)
        self.flush()
        return number

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    async def answer(self, number):
        def found():
            blocks = self.seen(events.ResponseReceived | events.TrailersReceived)
            return dict(header for block in blocks if block.stream_id == number for header in block.headers)

        await until(lambda: b"grpc-status" in found())
        return found()

    async def status(self, number):
        headers = await self.answer(number)
        code = next(code for code in grpc.StatusCode if code.value[0] == int(headers[b"grpc-status"]))
        return code.name, headers.get(b"grpc-message", b"").decode()

    async def ping(self):
        """Once this returns, the port has read all that was sent before."""
        before = len(self.seen(events.PingAckReceived))
        self.http.ping(b"12345678")
        self.flush()
        await until(lambda: len(self.seen(events.PingAckReceived)) > before)

    async def listen(self):
        """Ends when the port closes the connection."""
        with suppress(OSError):
            while data := await self.reader.read(65536):
                self.events += self.http.receive_data(data)
                self.flush()
