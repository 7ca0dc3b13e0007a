"""One request: who makes it, whether they may, and what they sent."""

import hmac
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlencode

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from signerd.console.alerts import trouble
from signerd.console.figures import Figures
from signerd.console.passkeys import PasskeyCheck
from signerd.console.rendering import render, surroundings
from signerd.console.site import Site
from signerd.core import operators
from signerd.core.actors import Actor, Right
from signerd.core.freezes import NOT_FROZEN
from signerd.core.operators import Person
from signerd.core.store.transaction import Store, Transaction
from signerd.errors import Forbidden, NotFound, SignerdError, Unauthenticated, Unavailable
from signerd.home.folder import Home

MAX_FORM = 32 * 1024

_STATUS = {Unauthenticated: 401, Forbidden: 403, NotFound: 404, Unavailable: 503, SignerdError: 400}


@dataclass(frozen=True)
class Console:
    home: Home
    store: Store
    site: Site
    passkeys: PasskeyCheck
    figures: Figures


class PageRequest:
    def __init__(self, http: Request, right: Right | None) -> None:
        self.console: Console = http.app.state.console
        self.store = self.console.store
        self.http = http
        self.fields: Mapping[str, str] = {}
        self.session = http.cookies.get(self.console.site.cookie, "")
        self._right = right

    def __getitem__(self, name: str) -> str:
        """From the path, then from the form or, for a GET, the query."""
        return str(self.http.path_params.get(name) or self.fields.get(name, "")).strip()

    @property
    def csrf(self) -> str:
        return hmac.new(self.session.encode(), b"form", "sha256").hexdigest()

    @property
    def place(self) -> str:
        """Where to come back to after signing in: this page, or the one that a form says it is on."""
        url = self.http.url
        return own_path(self["next"] if self.http.method == "POST" else url.path + (url.query and f"?{url.query}"))

    def signed_in(self, tx: Transaction) -> Person | None:
        return operators.holder(tx, "session", self.session) if self.session else None

    def person(self, tx: Transaction) -> Person:
        person = self.signed_in(tx)
        if person is None:
            raise Unauthenticated("You are not signed in, so nothing was done. Sign in and try again.")
        if self._right:
            person.actor.require(self._right)
        return person

    def actor(self, tx: Transaction) -> Actor:
        """For `act`, which asks within its transaction, so that nothing is done after `operator remove` returns."""
        return self.person(tx).actor

    def page(self, tx: Transaction, template: str, status: int = 200, **values: Any) -> Response:
        person = self.signed_in(tx)
        around = {**surroundings(tx), "trouble": list(trouble(self.console.home, tx))} if person else {}
        return render(template, status, request=self, person=person, **around, **values)

    def go_to(self, path: str, **query: str) -> Response:
        return RedirectResponse(own_path(path) + (f"?{urlencode(query)}" if query else ""), 303)

    def answer(self, handler: "Handler", sent: bytes) -> Response:
        try:
            self.fields = _fields(sent)
            if self._right:
                with self.store.read() as tx:
                    self.person(tx)
                if self.http.method == "POST" and not hmac.compare_digest(self["csrf"].encode(), self.csrf.encode()):
                    raise Forbidden("This page is from an earlier session, so nothing was done. Load it again.")
            return handler(self)
        except SignerdError as error:
            return self._problem(error)

    def _problem(self, error: SignerdError) -> Response:
        status, url = status_of(error), self.http.url
        if self.http.headers.get("accept") == "application/json":
            return JSONResponse({"error": str(error)}, status)
        if status == 401 and self.http.method != "POST":
            return self.go_to("/sign-in", next=self.place)
        try:
            with self.store.read() as tx:
                return self.page(tx, "problem.html", status, message=str(error))
        except SignerdError:
            # The store's own error names its path or host, and nobody can be recognised without it.
            outcome = NOT_FROZEN if url.path == "/freeze" else "Nothing was changed."
            message = f"{outcome} The console cannot read the store. To see why: signerd status"
            return render("problem.html", 503, request=self, person=None, message=message)


Handler = Callable[[PageRequest], Response]


def own_path(path: str) -> str:
    """The overview, unless every browser reads it as a path on this site."""
    return path if re.fullmatch(r"/(?!/)[\w/?=&%.+-]*", path, re.ASCII) else "/"


def status_of(error: SignerdError) -> int:
    return next(code for kind, code in _STATUS.items() if isinstance(error, kind))


def route(method: str, path: str, handler: Handler, right: Right | None = Right.LOOK) -> Route:
    """With no right, it is open to all. Handlers run in threads, since the store blocks."""

    async def endpoint(request: Request) -> Response:
        sent = request.scope["query_string"] if method == "GET" else b""
        try:
            async for chunk in request.stream():
                sent += chunk
                if len(sent) > MAX_FORM:
                    return Response(f"The request is larger than {MAX_FORM // 1024} KB.", 413, media_type="text/plain")
        except ClientDisconnect:
            return Response(status_code=400)
        return await run_in_threadpool(PageRequest(request, right).answer, handler, sent)

    return Route(path, endpoint, methods=[method])


def _fields(sent: bytes) -> dict[str, str]:
    fields = dict(parse_qsl(sent.decode(errors="replace")))
    if any("\0" in value for value in fields.values()):
        raise SignerdError("A field holds a NUL character. Type it again.")
    return fields
