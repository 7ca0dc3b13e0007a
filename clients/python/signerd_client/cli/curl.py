"""curl's common flags, and the request that they describe."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import httpx

from signerd_client.errors import InvalidRequest
from signerd_client.text import describe
from signerd_client.transport import TIMEOUT


def add_flags(parser: argparse.ArgumentParser, *, json_flag: bool) -> None:
    """`json_flag` is for a command whose --json does not already mean its output."""
    group = parser.add_argument_group("the request, as in curl")
    flag = group.add_argument
    flag("-X", "--request", metavar="METHOD", help="GET, or POST if there is data")
    flag("-H", "--header", action="append", default=[], metavar="'NAME: VALUE'", help="a header; may be repeated")
    data: dict[str, Any] = {"dest": "data", "action": "append", "default": [], "metavar": "DATA"}
    flag("-d", "--data", type=_data, help="a form body; @FILE or @- reads it, without line breaks", **data)
    flag("--data-binary", type=binary, help="the same, with a file's bytes unchanged", **data)
    flag("--data-raw", type=_raw, help="the same, with no meaning for @", **data)
    if json_flag:
        flag("--json", dest="json_body", type=binary, metavar="DATA", help="a JSON body; @FILE or @- reads it")
    flag("-u", "--user", metavar="USER:PASSWORD", help="basic authentication")
    flag("-A", "--user-agent", metavar="NAME", help="the User-Agent header")
    flag("-L", "--location", action="store_true", help="follow redirects; a payment never follows one")
    flag("-m", "--max-time", type=seconds, default=TIMEOUT, metavar="SECONDS", help="the longest silence of the seller")
    flag("--compressed", action="store_true", help="accepted, and always on")
    parser.set_defaults(json_body=None)


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value < math.inf:
        raise ValueError(text)
    return min(value, 365 * 86400)


def client_arguments(flags: argparse.Namespace) -> dict[str, Any]:
    user, _, password = (flags.user or "").partition(":")
    auth = (user, password) if flags.user else None
    return {"timeout": flags.max_time, "follow_redirects": flags.location, "auth": auth}


def request(http: httpx.Client, url: str, flags: argparse.Namespace) -> httpx.Request:
    if flags.data and flags.json_body is not None:
        raise InvalidRequest("Give the body with --json or with --data, not both.")
    body = b"&".join(flags.data) if flags.data else flags.json_body
    headers = httpx.Headers([_header(line) for line in flags.header])
    if flags.user_agent:
        headers["user-agent"] = flags.user_agent
    if flags.json_body is not None:
        headers.setdefault("content-type", "application/json")
        headers.setdefault("accept", "application/json")
    elif body is not None:
        headers.setdefault("content-type", "application/x-www-form-urlencoded")
    try:
        built = http.build_request(
            flags.request or ("GET" if body is None else "POST"), url.strip(), content=body, headers=headers
        )
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidRequest(f"That is not a URL ({describe(error)}).") from None
    if built.url.scheme not in ("http", "https") or not built.url.raw_host:
        raise InvalidRequest("Give the whole URL, starting with https://.")
    return built


def _header(line: str) -> tuple[bytes, bytes]:
    name, colon, value = line.partition(":")
    if not colon or not name.strip():
        raise InvalidRequest("Write each header as -H 'Name: value'.")
    return _raw(name.strip()), _raw(value.strip())


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def binary(text: str) -> bytes:
    if not text.startswith("@"):
        return _raw(text)
    try:
        return sys.stdin.buffer.read() if text == "@-" else Path(text[1:]).read_bytes()
    except OSError as error:
        raise argparse.ArgumentTypeError(f"cannot read {text[1:]}: {error.strerror}") from None


def _data(text: str) -> bytes:
    return binary(text).translate(None, b"\r\n") if text.startswith("@") else _raw(text)
