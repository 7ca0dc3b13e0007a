"""Reads a policy file into a Policy, or says everything that is wrong with it."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

from pydantic import ValidationError

from policy.document import Key, PolicyError, Problem, explain, read_toml
from policy.fields import BadEntries, parse_currency
from policy.model import Policy
from policy.quoting import did_you_mean, quote
from policy.resolve import Resolver
from policy.schema import AgentTable, PayeeTable, PolicyFile, RouteTable, Table, TeamTable
from policy.window import parse_timezone

__all__ = ["PolicyError", "load_policy"]

_MAX_SUGGESTIONS = 100
_LISTS = ("payees", "assets")
_HOMES: dict[str, type[Table]] = {
    "under [agents.NAME] or [defaults]": AgentTable,
    "under [payees.NAME]": PayeeTable,
    'under [payees.NAME.routes."GET /path"]': RouteTable,
    "under [teams.NAME]": TeamTable,
    "at the top of the file, above the first [table]": PolicyFile,
}


def load_policy(text: str, source: str = "policy.toml") -> Policy:
    content = text.removeprefix("\ufeff")
    document = read_toml(content, source)
    try:
        file = PolicyFile.model_validate(document, context=_earlier(document))
    except ValidationError as error:
        raise explain(content, source, list(_problems(error))) from None
    resolver = Resolver(file)
    if resolver.problems:
        raise explain(content, source, resolver.problems)
    return Policy(
        hash=hashlib.sha256(text.encode()).hexdigest(),
        text=text,
        currency=file.currency,
        timezone=file.timezone,
        budgets=file.budgets,
        payees=resolver.payees,
        pins=resolver.pins,
        agents=resolver.agents,
        teams=resolver.teams,
        assets=resolver.assets,
        recovery_address=file.recovery_address,
        signer=file.signer,
        serial=file.serial,
    )


def _earlier(document: dict[str, Any]) -> dict[str, str]:
    """The values that others depend on. A bad one is reported under its own key."""
    earlier = {"currency": "USD", "timezone": "UTC"}
    for key, parse in (("currency", parse_currency), ("timezone", parse_timezone)):
        if isinstance(document.get(key), str):
            with suppress(ValueError):
                earlier[key] = parse(document[key])
    return earlier


def _problems(error: ValidationError) -> Iterator[Problem]:
    for count, found in enumerate(error.errors(include_url=False)):
        key = tuple(map(str, found["loc"]))
        cause = found.get("ctx", {}).get("error")
        if isinstance(cause, BadEntries):
            yield from (Problem((*key, entry), message) for entry, message in cause.problems)
        elif cause:
            yield Problem(key, str(cause))
        elif found["type"] == "extra_forbidden":
            yield Problem(key, "Unknown key." + (_advice(key) if count < _MAX_SUGGESTIONS else ""))
        elif found["type"] == "missing":
            about = _table_at(key[:-1]).model_fields[key[-1]].description
            yield Problem(key, f"This key is missing. Add it: {about}")
        else:
            yield Problem(key, f"Found {quote(found['input'])}, but this must be a table.{_table_hint(key)}")


def _table_hint(key: Key) -> str:
    if key[0] in ("agents", "payees", "assets", "teams") and len(key) <= 2:
        hint = f" Start each one with [{key[0]}.NAME], in single brackets."
        return hint + (" The list of allowed ones belongs under an agent or [defaults]." if key[0] in _LISTS else "")
    if key[0] == "payees" and key[2] == "routes":
        return ' Write it as in routes = { "GET /v1/today" = { about = "The news" } }. A price belongs in prices.'
    example = {
        "approval": '{ at = "0.50" }',
        "customers": '{ budgets = { month = "20.00" } }',
        "risk": '{ probing = "ask" }',
        "category_budgets": '{ data = { "24h" = 1 } }',
    }
    return f" Write it as in {key[-1]} = {example[key[-1]]}." if key[-1] in example else f" Start it with [{key[-1]}]."


def _advice(key: Key) -> str:
    known = _table_at(key[:-1]).model_fields
    word = re.sub("[- ]", "_", key[-1])
    home = next((home for home, table in _HOMES.items() if word in table.model_fields and word not in known), None)
    guess = did_you_mean(word, known)
    if home:
        return f" It belongs {home}.{guess}"
    return guess or f" The keys here are {', '.join(known)}."


def _table_at(key: Key) -> type[Table]:
    kind: Any = PolicyFile
    for part in key:
        kind = get_args(kind)[1] if get_args(kind) else kind.model_fields[part].annotation
    table: type[Table] = kind
    return table
