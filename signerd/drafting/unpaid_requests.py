"""Sends sellers requests without paying, within limits of time and size. Nothing leaves the origin that is asked."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple, TypeVar

import httpx

from policy.order import SignInFields
from policy.origin import Origin
from policy.quoting import printable
from policy.verdict import Denial
from signerd.core.store.pages import Progress
from signerd.drafting.routes import Wanted, path_on
from signerd.x402.challenge import Challenge, read_challenge, read_document
from signerd.x402.sign_in import read_sign_in
from signerd.x402.wire import MAX_BYTES, InvalidChallenge
from signerd_client import bodies, web

T = TypeVar("T")

MAX_DOCUMENT = 5 * 2**20  # bytes, after decompression
MAX_REDIRECTS = 3
_AT_ONCE = 32
_AT_ONE_SELLER = 4
_NO_MCP = "Reading MCP tools needs signerd's `mcp` extra. Install signerd again with it, as in '.[console,mcp]'."


class Failure(NamedTuple):
    tag: Literal["no_answer", "not_for_sale", "cannot_pay"]
    message: str
    status: int = 0  # of the seller's answer, if there was one


class Terms(NamedTuple):
    """What a 402 asks for."""

    challenge: Challenge  # it has no offers if the seller asks only for a sign-in
    sign_in: SignInFields | Denial | None = None
    again: Challenge | None = None  # the answer to the same request, sent once more


Answer = Terms | Failure


class Document(NamedTuple):
    status: int
    path: str  # where any redirects led
    body: bytes  # cut off just after MAX_DOCUMENT


class Asker:
    """Each request has `seconds` from its turn."""

    def __init__(self, client: httpx.AsyncClient, seconds: float, progress: Progress) -> None:
        self._client, self._seconds, self._progress = client, seconds, progress
        self._overall = asyncio.Semaphore(_AT_ONCE)
        self._sellers: dict[Origin, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(_AT_ONE_SELLER))
        self._begun = self._done = 0

    async def ask_all(self, requests: Iterable[Wanted], patience: float = math.inf) -> dict[Wanted, Answer]:
        """No redirect is followed: a pin is for one URL. After `patience` seconds of one seller, the rest fail."""
        left = patience * _AT_ONE_SELLER

        async def ask(wanted: Wanted) -> Answer:
            nonlocal left
            if left <= 0:
                return Failure("no_answer", f"The seller's other routes used up the limit of {patience:g}s.")
            started = time.monotonic()
            try:
                return await (self._call(wanted) if wanted.target.tool else self._request(wanted))
            finally:
                left -= time.monotonic() - started

        unique = list(dict.fromkeys(requests))
        answers = await asyncio.gather(*(self._in_turn(each.target.origin, ask, each) for each in unique))
        return dict(zip(unique, answers, strict=True))

    async def ask_twice(self, requests: Iterable[Wanted], patience: float = math.inf) -> dict[Wanted, Answer]:
        """To see whether the address changes. Only a request that was answered 402, and so did nothing, is repeated."""
        answers = await self.ask_all(requests, patience)
        priced = {wanted: said for wanted, said in answers.items() if isinstance(said, Terms) and said.challenge.offers}
        for wanted, second in (await self.ask_all(priced, patience)).items():
            if isinstance(second, Terms):
                answers[wanted] = priced[wanted]._replace(again=second.challenge)
        return answers

    async def document(self, origin: Origin, path: str) -> Document | Failure:
        """A GET, which follows redirects within the origin."""

        async def fetch(path: str) -> Document | Failure:
            for _ in range(MAX_REDIRECTS + 1):
                async with self._client.stream("GET", origin + path, headers={"Accept": "application/json"}) as got:
                    if not (300 <= got.status_code < 400 and (link := got.extensions["location"])):
                        is_stream = got.headers.get("Content-Type", "").startswith("text/event-stream")
                        body = b"" if is_stream else await bodies.apeek(got, MAX_DOCUMENT + 1)
                        return Document(got.status_code, path, body)
                if (next_path := path_on(origin, link, path)) is None:
                    return Failure("not_for_sale", "It redirects to another origin, which is not followed.")
                path = next_path
            return Failure("not_for_sale", f"It redirects more than {MAX_REDIRECTS} times.")

        return await self._in_turn(origin, fetch, path)

    async def tools(self, origin: Origin, path: str) -> list[dict[str, Any]] | Failure:
        """As the MCP server lists them. This calls none."""
        if find_spec("mcp") is None:
            return Failure("no_answer", _NO_MCP)
        from signerd.drafting import mcp_server

        return await self._in_turn(origin, lambda url: mcp_server.list_tools(url, MAX_DOCUMENT), origin + path)

    async def _in_turn(self, origin: Origin, work: Callable[[Any], Awaitable[T]], subject: object) -> T | Failure:
        self._begun += 1
        try:
            async with self._sellers[origin], self._overall, asyncio.timeout(self._seconds):
                return await work(subject)
        except TimeoutError:
            return Failure("no_answer", f"It did not answer within {self._seconds:g}s.")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            return Failure("no_answer", f"It cannot be reached: {printable(str(error) or type(error).__name__, 200)}")
        except ConnectionError as error:
            return Failure("no_answer", printable(str(error), 300))
        finally:
            self._done += 1
            self._progress("Asking sellers", self._done, self._begun)

    async def _request(self, wanted: Wanted) -> Answer:
        origin, probe = wanted.target.origin, wanted.probe
        headers = {"Content-Type": _content_type(probe.body)} if probe.body else {}
        content = probe.body.encode()
        async with self._client.stream(probe.method, origin + probe.path, content=content, headers=headers) as response:
            if (status := response.status_code) != 402:
                if status >= 500 or status in (408, 429):
                    return Failure("no_answer", f"It answered {status}.", status)
                hint = " A redirect is not followed: give the URL that it leads to." if 300 <= status < 400 else ""
                return Failure("not_for_sale", f"It answered {status}, and not 402 Payment Required.{hint}", status)
            header = response.headers.get("PAYMENT-REQUIRED", "").strip()
            body = b"" if header else await bodies.apeek(response, MAX_BYTES + 1)
            return _terms(origin, header, body, response.headers.get("WWW-Authenticate", ""))

    async def _call(self, wanted: Wanted) -> Answer:
        if find_spec("mcp") is None:
            return Failure("no_answer", _NO_MCP)
        from signerd.drafting import mcp_server

        origin, probe = wanted.target.origin, wanted.probe
        reply = await mcp_server.call_tool(origin + probe.path, wanted.target.tool, probe.body, MAX_DOCUMENT)
        if reply.status == 402:
            answer = _terms(
                origin, reply.header("PAYMENT-REQUIRED") or "", reply.body, reply.header("WWW-Authenticate") or ""
            )
            if isinstance(answer, Terms) and not answer.challenge.offers:
                return Failure("cannot_pay", "It asks for a sign-in, which an MCP call cannot carry.", 402)
            return answer._replace(sign_in=None) if isinstance(answer, Terms) else answer
        did = "ran" if reply.status == 200 else "failed, perhaps for its arguments,"
        return Failure("not_for_sale", f"The tool {did} and asked for no payment.", reply.status)


def with_asker(work: Callable[[Asker], Awaitable[T]], seconds: float, progress: Progress) -> T:
    async def run() -> T:
        # No cookies, as for a new buyer: a seller may keep one address for one session.
        jar = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        async with web.async_client(timeout=None, cookies=jar, event_hooks={"response": [_move_location]}) as client:
            return await work(Asker(client, seconds, progress))

    return asyncio.run(run())


def _terms(origin: Origin, header: str, body: bytes, www_authenticate: str = "") -> Answer:
    read = read_sign_in(header, body, origin, int(time.time() * 1000))
    sign_in = read if isinstance(read, SignInFields) or _is_offered(read) else None
    try:
        return Terms(read_challenge(header, body, www_authenticate), sign_in)
    except InvalidChallenge as error:
        if sign_in and not (document := read_document(header, body)).get("accepts"):
            return Terms(Challenge(2, (), "", "", extensions=document["extensions"]), sign_in)
        return Failure("cannot_pay", printable(error.denial.message, 400), 402)


def _is_offered(sign_in: Denial) -> bool:
    return sign_in.tag.startswith("sign_in.") and sign_in.tag != "sign_in.not_offered"


async def _move_location(response: httpx.Response) -> None:
    """httpx parses a Location that it does not follow, and would report a bad one as a failed connection."""
    response.extensions["location"] = response.headers.pop("Location", None)


def _content_type(body: str) -> str:
    return "application/json" if body.lstrip()[:1] in "{[" else "application/x-www-form-urlencoded"
