"""Changes values in a policy file, and leaves its comments, layout, mode, owner and links as they are."""

import os
import re
import shutil
import tomllib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.items import Array, InlineTable, Item, Table, Whitespace

from policy.descriptions import PLACES, Description
from policy.document import Key
from policy.model import Policy
from policy.money import Money, format_money
from policy.origin import Origin, hostname
from policy.prices import parse_pattern
from policy.quoting import listed
from signerd.errors import SignerdError
from signerd.files import drafted, fill

_ON_ONE_LINE = 6


class PolicyText:
    """Each edit is also made to the plain data, and `text` refuses a result that says anything else."""

    def __init__(self, policy: Policy) -> None:
        self._crlf = "\r\n" in policy.text
        plain = policy.text.removeprefix("\ufeff").replace("\r\n", "\n")
        self._data = tomllib.loads(plain)
        self._tables: dict[Key, Any] = {(): tomlkit.parse(plain if plain[-1:] in "\n" else plain + "\n")}
        self._appended: list[tomlkit.TOMLDocument] = []

    def get(self, *key: str) -> Any:
        """As it is written, or None."""
        found: Any = self._data
        for part in key:
            found = found.get(part) if found is not None else None
        return found

    def set(self, key: Key, value: Any) -> None:
        """The table that holds it must exist. A dict is added as a table of its own where the layout allows."""
        parent = self._table(key[:-1])
        is_section = isinstance(parent, Table) and not parent.is_super_table()
        with _above_next_heading(parent):
            parent[key[-1]] = _inline(value) if isinstance(value, dict) and not is_section else value
        self.get(*key[:-1])[key[-1]] = value

    def set_entries(self, key: Key, entries: dict[str, Any], inline: bool = False) -> None:
        """In a table that may not exist yet."""
        written = self._table(key[:-1]).get(key[-1])
        if written is not None and not isinstance(written, InlineTable):
            for name, value in entries.items():
                self.set((*key, name), value)
        elif entries and (inline or written is not None):
            # Written afresh, since tomlkit spaces what it appends to one unevenly.
            with _above_next_heading(parent := self._table(key[:-1])):
                parent[key[-1]] = self._tables[key] = _inline({**(written or {}), **entries})
            self.get(*key[:-1]).setdefault(key[-1], {}).update(entries)
        elif entries:
            self.set(key, dict(entries))

    def remove(self, key: Key) -> None:
        """A comment on its line stays behind."""
        parent = self._table(key[:-1])
        item = parent[key[-1]]
        comment = item.trivia.comment if isinstance(item, Item) else ""
        del parent[key[-1]], self.get(*key[:-1])[key[-1]]
        if comment and isinstance(parent, Table):
            with _above_next_heading(parent):
                parent.add(tomlkit.comment(comment.lstrip("# ")))

    def set_list(self, key: Key, values: list[str]) -> None:
        """A list that is there is changed in place, since its lines can have comments."""
        written = self._table(key[:-1]).get(key[-1])
        if not isinstance(written, Array):
            self.set(key, as_array(values))
            return
        had, wanted = self.get(*key), set(values)
        for index in reversed(range(len(had))):
            if had[index] not in wanted:
                del written[index], had[index]
        for value in [value for value in values if value not in had]:
            written.append(value)
            had.append(value)

    def add_to_list(self, key: Key, values: list[str]) -> None:
        self.set_list(key, [*_as_list(self.get(*key)), *values])

    def add_payee(self, name: str, keys: dict[str, Any]) -> None:
        if isinstance(payees := self._tables[()].get("payees"), InlineTable):
            payees[name] = _inline(keys)
        else:
            self._appended.append(section := tomlkit.parse(tomlkit.dumps({"payees": {name: keys}})))
            self._tables["payees", name] = section["payees"][name]
        self._data.setdefault("payees", {})[name] = keys

    def payees_of(self, agent: str, team: str | None) -> list[str]:
        """As they are written, for it or in the defaults that it takes."""
        places = ("agents", agent), ("teams", team or "", "defaults"), ("defaults",)
        return _as_list(next((found for at in places if (found := self.get(*at, "payees")) is not None), None))

    def grant(self, agent: str, team: str | None, payees: list[str]) -> list[str] | None:
        """Gives it a list of its own, so that those who shared a default gain nothing. None if it has "*"."""
        written = self.payees_of(agent, team)
        if "*" in map(str.strip, written):
            return None
        names = list(dict.fromkeys([*written, *payees]))
        self.set_list(("agents", agent, "payees"), names)
        return names

    def text(self) -> str:
        text: str = self._tables[()].as_string()
        if self._appended:
            sections = [section.as_string() for section in self._appended]
            text = "\n".join([text.rstrip() + "\n"] * bool(text.strip()) + sections)
        try:
            if tomllib.loads(text) == self._data:
                return text.replace("\n", "\r\n") if self._crlf else text
        except tomllib.TOMLDecodeError:
            pass
        raise SignerdError(
            "The policy is laid out in a way that signerd cannot edit safely, so nothing was changed. Give each payee "
            "and agent a [payees.NAME] or [agents.NAME] section of its own."
        )

    def _table(self, key: Key) -> Any:
        if key not in self._tables:
            self._tables[key] = self._table(key[:-1])[key[-1]]
        return self._tables[key]


def save(path: Path, text: str) -> None:
    """In one step, and through a symlink."""
    with drafted(real := path.resolve()) as draft:
        fill_like(draft, real, text)


def fill_like(draft: Path, path: Path, text: str) -> None:
    fill(draft, text)
    if path.exists():
        # Under sudo, the file would otherwise become root's. Nobody else can give one away.
        with suppress(PermissionError):
            os.chown(draft, path.stat().st_uid, path.stat().st_gid)
        shutil.copymode(path, draft)


@contextmanager
def _above_next_heading(table: object) -> Iterator[None]:
    """To tomlkit, the comments over the next section are the end of this one. What is added goes before them."""
    body = table.value.body if isinstance(table, Table) else []
    start = len(body)
    for index in reversed(range(len(body))):
        if body[index][0] is not None:
            break
        start = index if isinstance(body[index][1], Whitespace) else start
    tail, body[start:] = body[start:], []
    yield
    body += tail


def _inline(keys: dict[str, Any]) -> InlineTable:
    table = tomlkit.inline_table()
    table.update({key: _inline(value) if isinstance(value, dict) else value for key, value in keys.items()})
    return table


def as_array(values: list[str]) -> list[str]:
    """A long list gets a line for each value, so that adding one later is a change of one line."""
    return tomlkit.item(values).multiline(True) if len(values) > _ON_ONE_LINE else values


def _as_list(written: Any) -> list[str]:
    return [written] if isinstance(written, str) else list(written or ())


def free_name(origin: Origin, taken: Container[str]) -> str:
    stem = re.sub(r"[^a-z0-9]+", "-", hostname(origin)).strip("-")[:48]
    stem = stem if stem[:1].isalpha() else f"host-{stem}"
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in taken)


def set_prices(text: PolicyText, payee: str, caps: Mapping[str, Money | None]) -> None:
    """None removes a price. One that the file has keeps its spelling and its place."""
    key = ("payees", payee, "prices")
    spelled = {parse_pattern(each): each for each in text.get(*key) or ()}
    text.set_entries(key, {spelled.get(p, p): format_money(cap) for p, cap in caps.items() if cap is not None})
    for pattern in [pattern for pattern, cap in caps.items() if cap is None]:
        text.remove((*key, spelled[pattern]))
    overrides = _as_list(text.get("payees", payee, "overrides"))
    if (kept := [each for each in overrides if caps.get(parse_pattern(each), 0) is not None]) != overrides:
        text.set_list(("payees", payee, "overrides"), kept)


def set_descriptions(text: PolicyText, payee: str, routes: Mapping[str, Description]) -> None:
    """Replaces the inputs of each route, by its pattern. A line or an endpoint that is not given stays as it is.

    The payee may just have been added to `text`. Each description must pass `check_description`.
    """
    table = ("payees", payee, "routes")
    spelled = {parse_pattern(each): each for each in text.get(*table) or ()}
    for pattern, description in routes.items():
        keys: dict[str, Any] = {"about": description.about, "endpoint": description.endpoint}
        for each in description.inputs:
            keys.setdefault(each.place, {})[each.name] = each.written
        keys = {name: value for name, value in keys.items() if value}
        key = (*table, spelled.get(pattern, pattern))
        for place in [name for name in text.get(*key) or () if name in PLACES and name not in keys]:
            text.remove((*key, place))
        if keys:
            if text.get(*table) is None:
                text.set(table, {})
            text.set_entries(key, keys, inline=True)


def opened_to_others(policy: Policy, payee: str, besides: Container[str]) -> str | None:
    """For a payee that is new, which only a "*" can have given to an agent that it was not meant for."""
    others = [agent.name for agent in policy.agents.values() if payee in agent.payees and agent.name not in besides]
    return f'payees = "*" also lets {listed(others)} pay {payee}.' if others else None
