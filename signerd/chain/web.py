"""Posting JSON to a node or a facilitator, whose URL may hold an API key and whose answer may be anything."""

import re
import ssl
import time
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import httpx
from pydantic_core import from_json

from policy.quoting import printable
from signerd_client import web

MAX_ANSWER = 16 * 1024 * 1024


class Response(NamedTuple):
    status: int
    body: Any  # None unless it is JSON of at most MAX_ANSWER bytes
    retry_after: str


def is_local(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "::1", "localhost")


@cache
def _tls() -> ssl.SSLContext:
    """Loading the authorities takes longer than a round does."""
    return httpx.create_ssl_context()


class JsonServer:
    def __init__(self, url: str, timeout: float, headers: Mapping[str, str] | None = None) -> None:
        parts = urlsplit(url)
        self.host = parts.netloc.rpartition("@")[2]
        self._url = url
        self._timeout = timeout
        hidden = "/".join(
            [parts.username or "", parts.password or "", parts.path, parts.query, *(headers or {}).values()]
        )
        self._secrets = sorted((word for word in re.split("[/&= ]", hidden) if len(word) > 5), key=len, reverse=True)
        self._http = web.client(timeout=timeout, headers=headers, verify=_tls())

    def post(self, value: object) -> Response:
        """Like `get`, it raises TimeoutError or ConnectionError, with a text that is safe to show."""
        return self._ask("POST", value)

    def get(self) -> Response:
        return self._ask("GET", None)

    def _ask(self, method: str, value: object) -> Response:
        deadline, data = time.monotonic() + self._timeout, bytearray()
        try:
            with self._http.stream(method, self._url, json=value) as response:
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > MAX_ANSWER:
                        return Response(413, None, "")
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("")
        except httpx.ReadTimeout:
            raise TimeoutError(f"no answer in {self._timeout:g} s") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise ConnectionError(self.shown(str(error) or type(error).__name__)) from None
        try:
            body = from_json(data)
        except ValueError:
            body = None
        return Response(response.status_code, body, response.headers.get("retry-after", ""))

    def shown(self, text: object) -> str:
        """The server's words, without any part of the URL or a header that it may have echoed."""
        words = str(text)[:2000]
        for secret in self._secrets:
            words = words.replace(secret, "***")
        return printable(words, 200).rstrip(".")

    def close(self) -> None:
        self._http.close()
