"""Signing in and out, and what a one-time link opens."""

from starlette.responses import JSONResponse, Response

from signerd.console.visit import LOCAL_ACTOR, Visit, route
from signerd.errors import NotFound
from signerd.store import operators
from signerd.store.operators import LIFETIMES, Operator
from signerd.store.transaction import Transaction

_SIGN_IN = {"action": "sign in"}


def sign_in_page(visit: Visit) -> Response:
    with visit.store.read() as tx:
        if visit.signed_in(tx):
            return visit.go_to(visit["next"])
        return visit.page(tx, "sign_in.html")


def sign_in_challenge(visit: Visit) -> Response:
    with visit.store.read() as tx:
        return JSONResponse(visit.console.ceremonies.ask(tx, _SIGN_IN))


def sign_in(visit: Visit) -> Response:
    # Here and below, a stranger is turned away before the write lock is taken.
    with visit.store.read() as tx:
        visit.console.ceremonies.asserted(tx, _SIGN_IN, visit["ticket"], visit["answer"])
    with visit.store.write(uses_policy=False) as tx:
        passkey, _ = visit.console.ceremonies.asserted(tx, _SIGN_IN, visit["ticket"], visit["answer"])
        operators.save_passkey(tx, passkey)
        tx.record_untyped("operator.signed_in", f"operator:{passkey.operator}", passkey=passkey.id)
        return _begin_session(visit, tx, passkey.operator)


def sign_out(visit: Visit) -> Response:
    with visit.store.write(uses_policy=False) as tx:
        tx.record_untyped("operator.signed_out", visit.person(tx).actor)
        operators.end(tx, visit.session)
    response, site = visit.go_to("/sign-in"), visit.console.site
    response.delete_cookie(site.cookie, secure=not site.is_local, httponly=True)
    return response


def link_page(visit: Visit) -> Response:
    """Spends nothing: chat programs fetch a link to show a preview."""
    with visit.store.read() as tx:
        return visit.page(tx, "link.html", invited=_invited(visit, tx))


def link_challenge(visit: Visit) -> Response:
    with visit.store.read() as tx:
        operator = _invited(visit, tx)
        if operator is None:
            raise NotFound("The local link enrols no passkey.")
        return JSONResponse(visit.console.ceremonies.ask_to_enrol(tx, operator))


def use_link(visit: Visit) -> Response:
    with visit.store.read() as tx:
        operator = _invited(visit, tx)
        passkey = operator and visit.console.ceremonies.enrolled(tx, operator, visit["ticket"], visit["answer"])
    with visit.store.write(uses_policy=False) as tx:
        _invited(visit, tx)
        operators.end(tx, visit["token"])
        if operator and passkey:
            operators.save_passkey(tx, passkey)
            tx.record_untyped("operator.enrolled", operator.actor, passkey=passkey.id, public_key=passkey.public_key)
        else:
            tx.record_untyped("operator.signed_in", LOCAL_ACTOR)
        return _begin_session(visit, tx, operator.name if operator else None)


def _invited(visit: Visit, tx: Transaction) -> Operator | None:
    holder = operators.holder(tx, "link", visit["token"])
    if holder is None or (holder.operator is None and not visit.console.site.is_local):
        raise NotFound(
            "This link has been used, replaced or has run out. For a new one, run `signerd operator link NAME`, "
            "or start `signerd console` again."
        )
    return holder.operator


def _begin_session(visit: Visit, tx: Transaction, name: str | None) -> Response:
    operators.end(tx, visit.session)
    response, site = visit.go_to(visit["next"]), visit.console.site
    response.set_cookie(
        site.cookie,
        operators.issue(tx, "session", name),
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
