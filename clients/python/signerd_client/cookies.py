"""Brings a request's Cookie header up to date with what a 402 set, below the client that has the jar."""

from __future__ import annotations

from collections.abc import Sequence

import httpx

from signerd_client.exchange import cookie_name, cookie_pairs


def updated(header: str, set_cookies: Sequence[str], url: str) -> str:
    request, jar = httpx.Request("GET", url), httpx.Cookies()
    lines = [(b"set-cookie", line.encode()) for line in set_cookies]
    jar.extract_cookies(httpx.Response(402, headers=lines, request=request))
    jar.set_cookie_header(request)
    fresh = cookie_pairs(request.headers.get("cookie", ""))
    deleted = set(map(cookie_name, set_cookies)) - {cookie.name for cookie in jar.jar}
    replaced = deleted | set(map(cookie_name, fresh))
    return "; ".join([*(pair for pair in cookie_pairs(header) if cookie_name(pair) not in replaced), *fresh])
