"""Signing in and out, and what a one-time link opens."""

from starlette.responses import JSONResponse, Response

from signerd.admin.writing import act
from signerd.console.passkeys import AnswerSpent
from signerd.console.request import PageRequest, own_path, route
from signerd.core import operators
from signerd.core.operators import LIFETIMES, Assertion, Operator
from signerd.core.store.transaction import Transaction
from signerd.errors import NotFound

_SIGN_IN = {"action": "sign in"}
_COMES_BACK_WITHIN = 15 * 60


def sign_in_page(request: PageRequest) -> Response:
    with request.store.read() as tx:
        if request.signed_in(tx):
            return request.go_to(request["next"])
        response = request.page(tx, "sign_in.html")
    # Someone with no passkey leaves this page for a link, which cannot know where they were.
    _set_cookie(request, response, _place_cookie(request), own_path(request["next"]), _COMES_BACK_WITHIN)
    return response


def sign_in_challenge(request: PageRequest) -> Response:
    with request.store.read() as tx:
        return JSONResponse(request.console.passkeys.ask(tx, _SIGN_IN))


def sign_in(request: PageRequest) -> Response:
    def check(tx: Transaction) -> Assertion:
        return request.console.passkeys.asserted(tx, _SIGN_IN, request["ticket"], request["answer"])

    # Here and below, a stranger is turned away before the write lock is taken.
    with request.store.read() as tx:
        try:
            check(tx)
        except AnswerSpent:
            if not request.signed_in(tx):
                raise
            return request.go_to(request["next"])  # a second tap
    return _signed_in(request, operators.sign_in(request.store, check, request.session))


def sign_out(request: PageRequest) -> Response:
    act(request.store, request.actor, operators.sign_out, request.session)
    response, site = request.go_to("/sign-in", next=request.place), request.console.site
    response.delete_cookie(site.cookie, secure=not site.is_local, httponly=True)
    return response


def link_page(request: PageRequest) -> Response:
    """Spends nothing: chat programs fetch a link to show a preview."""
    with request.store.read() as tx:
        return request.page(tx, "link.html", invited=_invited(request, tx))


def link_challenge(request: PageRequest) -> Response:
    with request.store.read() as tx:
        operator = _invited(request, tx)
        if operator is None:
            raise NotFound("The local link enrols no passkey.")
        return JSONResponse(request.console.passkeys.ask_to_enrol(tx, operator))


def use_link(request: PageRequest) -> Response:
    with request.store.read() as tx:
        if request.signed_in(tx) and not operators.holder(tx, "link", request["token"]):  # a second tap
            return request.go_to(request["next"])
        operator = _invited(request, tx)
        answer = request["ticket"], request["answer"]
        passkey = request.console.passkeys.enrolled(tx, operator, *answer) if operator else None
    return _signed_in(request, operators.use_link(request.store, request["token"], passkey, request.session))


def _invited(request: PageRequest, tx: Transaction) -> Operator | None:
    holder = operators.holder(tx, "link", request["token"])
    if holder is None or (holder.operator is None and not request.console.site.is_local):
        raise NotFound(operators.LINK_GONE)
    return holder.operator


def _signed_in(request: PageRequest, session: str) -> Response:
    response = request.go_to(request["next"] or request.http.cookies.get(_place_cookie(request), ""))
    _set_cookie(request, response, request.console.site.cookie, session, LIFETIMES["session"] // 1000)
    if _place_cookie(request) in request.http.cookies:
        _set_cookie(request, response, _place_cookie(request), "", 0)
    return response


def _place_cookie(request: PageRequest) -> str:
    return f"{request.console.site.cookie}-place"


def _set_cookie(request: PageRequest, response: Response, name: str, value: str, seconds: int) -> None:
    # Lax, so that a notification's link opens signed in.
    secure = not request.console.site.is_local
    response.set_cookie(name, value, max_age=seconds, secure=secure, httponly=True, samesite="lax")


ROUTES = [
    route("GET", "/sign-in", sign_in_page, None),
    route("POST", "/sign-in/challenge", sign_in_challenge, None),
    route("POST", "/sign-in", sign_in, None),
    route("POST", "/sign-out", sign_out),
    route("GET", "/link/{token}", link_page, None),
    route("POST", "/link/{token}/challenge", link_challenge, None),
    route("POST", "/link/{token}", use_link, None),
]
