"""Notification channels for tests: an inbox in memory, and servers on loopback that keep the real services' limits."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from signerd.notify import destinations, notifier
from signerd.notify.chat import Chat, Sender
from signerd.notify.destinations import LONGEST_PAUSE
from signerd.settings.main import parse_settings
from tests.support.console import ORIGIN

URL = "json://user:hunter2@localhost"
SECRET = "whsec_" + "c2lnbmVyZA" * 4


def chat_on(desk, sender, url=URL):
    """As one more process would have it."""
    (to,), store = destinations.listed(parse_settings(f'[notify]\nchannels = "{url}"', "test")), desk.elsewhere()
    notifier.register(store, [to])
    return Chat(store, to.id, sender, lambda tx: ORIGIN)


class Inbox:
    def __init__(self, desk):
        self.desk, self.takes, self.messages = desk, lambda message: True, []
        self.restart()
        self.channel.step()

    def restart(self):
        self.channel = chat_on(self.desk, Sender(self.receive))

    def receive(self, message):
        if taken := self.takes(message):
            self.messages.append(message)
        return taken

    def news(self, after=LONGEST_PAUSE):
        self.desk.wait(after)
        self.channel.step()
        bodies, self.messages = [message.body for message in self.messages], []
        return bodies


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        status, text = self.server.answer(dict(self.headers), body)
        self.server.statuses.append(status)
        self.send_response(status)
        self.send_header("content-length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Takes every POST, unless `status` says otherwise."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.received, self.statuses, self.status = [], [], lambda body: 200

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def answer(self, headers, body):
        if (status := self.status(body)) == 200:
            self.received.append((headers, body))
        return status, "ok"

    def said(self, text):
        return sum(body.count(text) for _, body in self.received)


class Limited(Receiver):
    """A message has a size, and takes one from a burst that refills at one in `every` milliseconds of `clock`."""

    def __init__(self, clock, text_of, most, burst, every):
        super().__init__()
        self.texts = []
        self._clock, self._text_of, self._most, self._burst, self._every = clock, text_of, most, burst, every
        self._rested_at = 0

    def answer(self, headers, body):
        text, now = self._text_of(json.loads(body)), self._clock()
        if self._rested_at - now > (self._burst - 1) * self._every:
            return 429, "{}"
        self._rested_at = max(self._rested_at, now) + self._every
        if len(text.encode()) > self._most:
            return 400, "{}"
        self.texts.append(text)
        return 200, "ok"


def slack(clock):
    return Limited(clock, lambda sent: sent["attachments"][0]["text"], 3_000, 1, 1_000)


def discord(clock):
    return Limited(clock, lambda sent: sent["content"], 2_000, 5, 2_000)


def ntfy(clock):
    """With its burst of 60 already used up."""
    return Limited(clock, lambda sent: sent["message"], 4_096, 1, 5_000)
