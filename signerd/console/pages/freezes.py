"""The kill switch, and what can still be spent in spite of it."""

from starlette.responses import Response

from policy.freezes import Freeze
from policy.quoting import printable
from signerd.admin import freezes
from signerd.console.visit import Visit, route
from signerd.errors import SignerdError, StoreError
from signerd.store.operators import Role
from signerd.store.transaction import Transaction


def listing(visit: Visit) -> Response:
    with visit.store.read() as tx:
        return visit.page(tx, "freezes.html", spendable=freezes.spendable(tx, list(tx.registry.freezes)))


def freeze(visit: Visit) -> Response:
    try:
        with visit.store.read() as tx:
            actor, target = visit.person(tx).actor, _target(tx, visit["what"], visit["agent"], visit["payee"])
    except StoreError as error:
        raise StoreError(f"{freezes.NOT_FROZEN} {error}") from error
    except SignerdError as error:
        raise SignerdError(f"NOT FROZEN. {error}") from error
    freezes.freeze(visit.store, actor, [target], printable(visit["reason"], 500))
    return visit.go_to("/freezes")


def unfreeze(visit: Visit) -> Response:
    kind, subject = visit["kind"], visit["subject"]
    if kind not in ("agent", "payee") and (kind, subject) != ("all", ""):
        raise SignerdError("The console cannot lift that freeze. The list of freezes says what does.")
    with visit.store.write() as tx:
        freezes.unfreeze(tx, visit.person(tx).actor, **({} if kind == "all" else {kind: subject}))
    return visit.go_to("/freezes")


def _target(tx: Transaction, what: str, agent: str, payee: str) -> Freeze:
    if what == "agent":
        return freezes.target(tx, agent=agent)
    return freezes.target(tx, payee=payee if what == "payee" else None)


ROUTES = [
    route("GET", "/freezes", listing),
    route("POST", "/freeze", freeze),
    route("POST", "/unfreeze", unfreeze, Role.ADMIN),
]
