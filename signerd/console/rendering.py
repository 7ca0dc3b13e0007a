"""Turning values into pages. Whatever a template prints is escaped, with its hidden characters spelled out."""

import html
import re
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup
from starlette.responses import HTMLResponse

from policy.assets import network_name
from policy.model import Policy
from policy.money import format_money
from policy.quoting import did_you_mean, visible
from policy.window import Window
from signerd.core import approvals, grants
from signerd.core.actors import Actor, Kind, Right
from signerd.core.freezes import most_spendable
from signerd.core.store.transaction import Transaction
from signerd.queries.actors import who
from signerd.queries.approval_outlook import outlook
from signerd.queries.approvals import ender_of, job_of, why_held
from signerd.queries.customers import any_customers
from signerd.queries.denials import CAUSES
from signerd.text.untrusted import is_mostly_latin, twins_in, with_number
from signerd.text.values import counted, iso

_PICTURE = "[\u00a9\u00ae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23fa\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
_PICTURE += "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
# England, Scotland and Wales. Tag characters in any other order are hidden text.
_FLAGS = "|".join(
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in name) + "\U000e007f"
    for name in ("gbeng", "gbsct", "gbwls")
)
# The joiner and the selector show nothing by themselves, but are part of how these are spelled.
_EMOJI = re.compile(f"({_FLAGS}|{_PICTURE}\ufe0f?(?:\u200d{_PICTURE}\ufe0f?)*|[0-9#*]\ufe0f\u20e3)")
_WORD = re.compile(r"(\w+)")
_SPELLED_OUT = re.compile(r"&lt;U\+[0-9A-F]{4,6}&gt;")


def foreign(text: str) -> Markup:
    """An id, a path or an origin: on one line, and kept from changing the direction of what stands around it."""
    return Markup(f"<bdi>{_marked(text, is_mostly_latin(text))}</bdi>")


def prose(text: str) -> Markup:
    """Sentences, which may have line breaks and emoji. Blank lines cannot push what follows out of sight."""
    latin, lines = is_mostly_latin(text), re.sub(r"\n\s*\n", "\n\n", text.replace("\r\n", "\n").strip("\n"))
    shown = (
        "".join(part if odd % 2 else _marked(part, latin) for odd, part in enumerate(_EMOJI.split(line)))
        for line in lines.replace("\t", " ").split("\n")
    )
    return Markup(f"<bdi>{'<br>'.join(shown)}</bdi>")


def _marked(text: str, latin: bool) -> str:
    pieces = []
    for part in _WORD.split(visible(text)):
        if twins := twins_in(part, latin):
            pieces += [f"<mark>{with_number(char)}</mark>" if char in twins else html.escape(char) for char in part]
        else:
            pieces.append(html.escape(part))
    return _SPELLED_OUT.sub(r"<mark>\g<0></mark>", "".join(pieces))


def render(template: str, status: int, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(template).render(values), status)


def compile_templates() -> None:
    """It takes longer than a day's figures, and would otherwise fall on the first page."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def usable_policy(tx: Transaction) -> Policy | None:
    policy = tx.store.checked_policy(tx)
    return None if isinstance(policy, str) else policy


def zone(tx: Transaction) -> ZoneInfo:
    policy = usable_policy(tx)
    return ZoneInfo(policy.timezone if policy else "UTC")


def surroundings(tx: Transaction) -> dict[str, Any]:
    """What every page shows. It must not need the policy, since the freeze form is part of it."""
    policy = usable_policy(tx)
    return {
        "now": tx.now,
        **{ask.__name__: partial(ask, tx) for ask in (who, outlook, job_of, ender_of)},
        "zone": zone(tx),
        "policy": policy,
        "currency": policy.currency if policy else tx.stored_policy().currency,
        "signer": tx.state.signer_id,
        "policy_hash": tx.state.policy_hash,
        "teams": sorted(policy.teams) if policy else [],
        "gateways": [name for name, agent in policy.agents.items() if agent.customers] if policy else [],
        "has_customers": any_customers(tx),
        "freezes": tx.registry.freezes,
        "agents": [name for name, account in tx.registry.accounts.items() if account.removed_at is None],
        "accounts": tx.registry.accounts,
        "waiting": sum(approval.state == "pending" for approval in approvals.still_open(tx)),
    }


def _shown(value: object) -> object:
    return visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _is_person(recorded: str) -> bool:
    """An actor that cannot be read is shown too, since the journal may have been edited."""
    try:
        return Actor.recorded(recorded).kind not in (Kind.CREDENTIAL, Kind.SIGNERD)
    except ValueError:
        return True


def _query(fields: Mapping[str, object]) -> str:
    """For a link, without the fields that are empty."""
    return urlencode({name: value for name, value in fields.items() if value})


def _window(window: Window) -> str:
    if window.since:
        return "in all"
    return {"day": "today", "month": "this month"}.get(window.calendar, f"in the last {window}")


def _money(amount: int) -> str:
    whole, _, fraction = format_money(amount).partition(".")
    return f"{re.sub(r'(?<=[0-9])(?=([0-9]{3})+$)', ',', whole)}.{fraction}"


@pass_context
def _is_frozen(context: Context, agent: str) -> bool:
    return any(freeze.covers(agent) for freeze in context["freezes"])


@pass_context
def _when(context: Context, at: int, seconds: bool = True) -> Markup:
    moment, today = (datetime.fromtimestamp(time // 1000, context["zone"]) for time in (at, context["now"]))
    year = "" if moment.year == today.year else f" {moment.year}"
    clock = moment.strftime("%H:%M:%S" if seconds else "%H:%M")
    return Markup('<time datetime="{}">{}</time>').format(iso(at), f"{moment.day} {moment:%b}{year}, {clock}")


@pass_context
def _time_left(context: Context, until: int) -> str:
    minutes, seconds = divmod(max(until - context["now"], 0) // 1000, 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


_templates = Environment(
    loader=PackageLoader("signerd.console"),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    foreign=foreign,
    prose=prose,
    window=_window,
    money=_money,
    when=_when,
    time_left=_time_left,
    network=network_name,
    why_held=why_held,
    counted=counted,
    did_you_mean=did_you_mean,
    most_spendable=most_spendable,
    query=_query,
)
_templates.tests.update(for_any_route=grants.is_for_any_route, person=_is_person, frozen=_is_frozen)
_templates.globals.update(CAUSES=CAUSES, Right=Right)
