"""An OpenAI-compatible endpoint on loopback that answers as it is told to."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content):
    return json.dumps({"choices": [{"message": {"role": "assistant", "content": content}}]}).encode()


def verdict(serves, reason="Because."):
    return completion(json.dumps({"reason": reason, "serves_purpose": serves}))


class FakeModel:
    """Says no to a purchase that mentions a horoscope, unless `body` is set. Answers only while `awake` is set."""

    def __init__(self):
        self.calls = []  # (path, headers, body)
        self.status, self.headers, self.body = 200, {}, None
        self.awake = threading.Event()
        self.awake.set()
        model = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                model.calls.append((self.path, self.headers, asked))
                model.awake.wait()
                body = model.body
                if body is None:
                    body = verdict("no" if "horoscope" in asked["messages"][-1]["content"] else "yes")
                with suppress(OSError):
                    self.send_response(model.status)
                    for name, value in {"Content-Length": len(body), **model.headers}.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()
