"""One search for payments, denials and approvals."""

from dataclasses import replace

from starlette.responses import Response

from policy.quoting import did_you_mean
from signerd.console import filters
from signerd.console.filters import Filter
from signerd.console.rendering import usable_policy
from signerd.console.request import PageRequest, route, status_of
from signerd.core.store.transaction import Transaction
from signerd.errors import SignerdError, StoreError
from signerd.queries import journal
from signerd.queries.approvals import find_approvals
from signerd.queries.payments import find_payments

_SHOWN = 20
# The filter with which the longer lists go on, for each meaning of the words.
_FIELDS = {"id": ["request_id"], "day": ["since", "until"], "": []}


def results(request: PageRequest) -> Response:
    wanted, words = Filter.of(request.fields), request["q"]
    with request.store.read() as tx:
        try:
            meanings = filters.meanings(tx, words, wanted.query(tx)) if words or wanted.typed else {}
        except StoreError:
            raise
        except SignerdError as error:
            return request.page(tx, "search.html", status_of(error), wanted=wanted, found=[], mistake=str(error))
        found = [
            (
                meaning,
                replace(wanted, **dict.fromkeys(_FIELDS.get(meaning, [meaning]), words)).link,
                find_payments(tx, query, None, _SHOWN + 1),
                journal.find_entries(tx, replace(query, kinds=journal.DENIALS), None, _SHOWN + 1),
                find_approvals(tx, query, None, _SHOWN + 1),
            )
            for meaning, query in meanings.items()
        ]
        found = [each for each in found if any(each[2:])]
        hint = "" if found else _hint(tx, words)
        return request.page(tx, "search.html", wanted=wanted, found=found, shown=_SHOWN, hint=hint, mistake=None)


def _hint(tx: Transaction, words: str) -> str:
    names = set(tx.registry.accounts)
    if policy := usable_policy(tx):
        names |= {*policy.teams, *policy.payees, *(origin.removeprefix("https://") for origin in policy.pins)}
    return "" if words in names else did_you_mean(words, names)


ROUTES = [route("GET", "/search", results)]
