"""Signing in and out, and what a one-time link opens."""

from starlette.responses import JSONResponse, Response

from signerd.console.visit import LOCAL_ACTOR, Visit, route
from signerd.errors import NotFound
from signerd.store import operators
from signerd.store.books import Books
from signerd.store.operators import LIFETIMES, Operator

_SIGN_IN = {"action": "sign in"}


def sign_in_page(visit: Visit) -> Response:
    with visit.store.read() as books:
        if visit.signed_in(books):
            return visit.go_to(visit["next"])
        return visit.page(books, "sign_in.html")


def sign_in_challenge(visit: Visit) -> Response:
    with visit.store.read() as books:
        return JSONResponse(visit.console.ceremonies.ask(books, _SIGN_IN))


def sign_in(visit: Visit) -> Response:
    # Here and below, a stranger is turned away before the write lock is taken.
    with visit.store.read() as books:
        visit.console.ceremonies.asserted(books, _SIGN_IN, visit["ticket"], visit["answer"])
    with visit.store.write(uses_policy=False) as books:
        passkey, _ = visit.console.ceremonies.asserted(books, _SIGN_IN, visit["ticket"], visit["answer"])
        operators.save_passkey(books, passkey)
        books.record("operator.signed_in", f"operator:{passkey.operator}", passkey=passkey.id)
        return _begin_session(visit, books, passkey.operator)


def sign_out(visit: Visit) -> Response:
    with visit.store.write(uses_policy=False) as books:
        books.record("operator.signed_out", visit.person(books).actor)
        operators.end(books, visit.session)
    response, site = visit.go_to("/sign-in"), visit.console.site
    response.delete_cookie(site.cookie, secure=not site.is_local, httponly=True)
    return response


def link_page(visit: Visit) -> Response:
    """Spends nothing: chat programs fetch a link to show a preview."""
    with visit.store.read() as books:
        return visit.page(books, "link.html", invited=_invited(visit, books))


def link_challenge(visit: Visit) -> Response:
    with visit.store.read() as books:
        operator = _invited(visit, books)
        if operator is None:
            raise NotFound("The local link enrols no passkey.")
        return JSONResponse(visit.console.ceremonies.ask_to_enrol(books, operator))


def use_link(visit: Visit) -> Response:
    with visit.store.read() as books:
        operator = _invited(visit, books)
        passkey = operator and visit.console.ceremonies.enrolled(books, operator, visit["ticket"], visit["answer"])
    with visit.store.write(uses_policy=False) as books:
        _invited(visit, books)
        operators.end(books, visit["token"])
        if operator and passkey:
            operators.save_passkey(books, passkey)
            books.record("operator.enrolled", operator.actor, passkey=passkey.id, public_key=passkey.public_key)
        else:
            books.record("operator.signed_in", LOCAL_ACTOR)
        return _begin_session(visit, books, operator.name if operator else None)


def _invited(visit: Visit, books: Books) -> Operator | None:
    holder = operators.holder(books, "link", visit["token"])
    if holder is None or (holder.operator is None and not visit.console.site.is_local):
        raise NotFound(
            "This link has been used, replaced or has run out. For a new one, run `signerd operator link NAME`, "
            "or start `signerd console` again."
        )
    return holder.operator


def _begin_session(visit: Visit, books: Books, name: str | None) -> Response:
    operators.end(books, visit.session)
    response, site = visit.go_to(visit["next"]), visit.console.site
    response.set_cookie(
        site.cookie,
        operators.issue(books, "session", name),
        max_age=LIFETIMES["session"] // 1000,
        secure=not site.is_local,
        httponly=True,
        samesite="lax",  # so that a notification's link opens signed in
    )
    return response


ROUTES = [
    route("GET", "/sign-in", sign_in_page, None),
    route("POST", "/sign-in/challenge", sign_in_challenge, None),
    route("POST", "/sign-in", sign_in, None),
    route("POST", "/sign-out", sign_out),
    route("GET", "/link/{token}", link_page, None),
    route("POST", "/link/{token}/challenge", link_challenge, None),
    route("POST", "/link/{token}", use_link, None),
]
