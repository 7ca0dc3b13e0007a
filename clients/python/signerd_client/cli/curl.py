"""curl's common flags, and the request that they describe."""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import httpx

from signerd_client import httpx_exchange
from signerd_client.errors import InvalidRequest
from signerd_client.spool import PIECE, Spool
from signerd_client.text import describe


def add_flags(parser: argparse.ArgumentParser, *, json_flag: bool) -> None:
    """`json_flag` is for a command whose --json does not already mean its output."""
    group = parser.add_argument_group("the request, as in curl")
    flag = group.add_argument
    flag("-X", "--request", metavar="METHOD", help="GET, or POST if there is data")
    flag("-H", "--header", action="append", default=[], metavar="'NAME: VALUE'", help="a header; may be repeated")
    data: dict[str, Any] = {"dest": "data", "action": "append", "default": [], "metavar": "DATA"}
    flag("-d", "--data", type=_data, help="a form body; @FILE or @- reads it, without line breaks", **data)
    flag("--data-binary", type=binary, help="like --data, but sends a file's bytes unchanged", **data)
    flag("--data-raw", type=lambda text: [_raw(text)], help="like --data, but @ is plain text", **data)
    if json_flag:
        flag("--json", dest="json_body", type=binary, metavar="DATA", help="a JSON body; @FILE or @- reads it")
    flag("-u", "--user", metavar="USER:PASSWORD", help="basic authentication")
    flag("-A", "--user-agent", metavar="NAME", help="the User-Agent header")
    flag("-L", "--location", action="store_true", help="follow redirects, except with a payment attached")
    flag("-m", "--max-time", type=seconds, metavar="SECONDS", help="give up if the seller is silent this long")
    flag("--compressed", action="store_true", help="ignored, since compression is always on")
    parser.set_defaults(json_body=None)


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise ValueError(text)
    return min(value, 365 * 86400)


def client_arguments(flags: argparse.Namespace) -> dict[str, Any]:
    user, _, password = (flags.user or "").partition(":")
    auth = (user, password) if flags.user else None
    return {"timeout": flags.max_time or httpx_exchange.TIMEOUT, "follow_redirects": flags.location, "auth": auth}


def request(http: httpx.Client, url: str, flags: argparse.Namespace) -> httpx.Request:
    if flags.data and flags.json_body is not None:
        raise InvalidRequest("Give the body with --json or with --data, not both.")
    parts = flags.data if flags.json_body is None else [flags.json_body]
    body = Spool(_joined(parts)) if parts else None
    headers = httpx.Headers([_header(line) for line in flags.header])
    if flags.user_agent:
        headers["user-agent"] = flags.user_agent
    if flags.json_body is not None:
        headers.setdefault("content-type", "application/json")
        headers.setdefault("accept", "application/json")
    elif body is not None:
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
    if body is not None and "transfer-encoding" not in headers:
        headers.setdefault("content-length", str(body.size))
    try:
        built = http.build_request(flags.request or ("GET" if body is None else "POST"), url.strip(), headers=headers)
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidRequest(f"That is not a URL ({describe(error)}).") from None
    if built.url.scheme not in ("http", "https") or not built.url.raw_host:
        raise InvalidRequest("Give the whole URL, starting with https://.")
    if body is None:
        return built
    return httpx.Request(built.method, built.url, headers=built.headers, stream=body, extensions=built.extensions)


def _joined(parts: list[Iterable[bytes]]) -> Iterator[bytes]:
    for position, part in enumerate(parts):
        yield b"&" if position else b""
        yield from part


def _header(line: str) -> tuple[bytes, bytes]:
    name, colon, value = line.partition(":")
    if not colon or not name.strip():
        raise InvalidRequest("Write each header as -H 'Name: value'.")
    return _raw(name.strip()), _raw(value.strip())


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def binary(text: str) -> Iterable[bytes]:
    if not text.startswith("@"):
        return [_raw(text)]
    try:
        return _pieces(sys.stdin.buffer if text == "@-" else Path(text[1:]).open("rb"))
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {text[1:]}: {error.strerror}") from None


def _pieces(file: BinaryIO) -> Iterator[bytes]:
    yield from iter(lambda: file.read(PIECE), b"")
    if file is not sys.stdin.buffer:
        file.close()


def _data(text: str) -> Iterable[bytes]:
    return (piece.translate(None, b"\r\n") for piece in binary(text)) if text.startswith("@") else [_raw(text)]
