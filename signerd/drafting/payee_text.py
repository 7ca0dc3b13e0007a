"""Writes a new payee, or what has changed of a pinned one, into the text of a policy."""

from typing import Any

from policy.model import Payee, Probe
from policy.money import format_money
from policy.order import UPTO
from policy.window import parse_window
from signerd.drafting.editing import PolicyText, as_array, set_descriptions, set_prices

ANY_ADDRESS_WINDOW = "24h"


def write_payee(text: PolicyText, old: Payee | None, new: Payee) -> None:
    if old:
        _write_changes(text, old, new)
    else:
        text.add_payee(new.name, _keys(new))
    changed = {key: each for key, each in new.routes.items() if not old or old.routes.get(key) != each}
    set_descriptions(text, new.name, changed)


def probe_text(probe: Probe) -> str:
    return f"{probe.method} {probe.path} {probe.body}".rstrip()


def _keys(payee: Payee) -> dict[str, Any]:
    keys = {
        "origin": payee.origin,
        "pay_to": "any" if payee.pay_to is None else sorted(payee.pay_to),
        "unlisted": payee.unlisted,
        "schemes": sorted(payee.schemes) if UPTO in payee.schemes else [],
        "sign_in": payee.sign_in,
        "probes": as_array([probe_text(probe) for probe in payee.probes]),
        "route_lists": list(payee.route_lists),
        "skipped": as_array(list(payee.skipped)),
        "overrides": as_array(_overrides(payee)),
        "budgets": {ANY_ADDRESS_WINDOW: format_money(*payee.budgets.values())} if payee.budgets else {},
        "prices": {price.pattern: format_money(price.cap) for price in payee.prices},
    }
    return {key: value for key, value in keys.items() if value}


def _write_changes(text: PolicyText, old: Payee, new: Payee) -> None:
    key = ("payees", old.name)
    if new.pay_to is None and old.pay_to is not None:
        text.set((*key, "pay_to"), "any")
    elif new.pay_to and old.pay_to and (addresses := new.pay_to - old.pay_to):
        text.add_to_list((*key, "pay_to"), sorted(addresses))
    for window, budget in new.budgets.items() - old.budgets.items():
        spelled = (each for each in text.get(*key, "budgets") or () if parse_window(each, "UTC") == window)
        text.set_entries((*key, "budgets"), {next(spelled, ANY_ADDRESS_WINDOW): format_money(budget)}, inline=True)
    if new.max_payment is not None and new.max_payment != old.max_payment:
        text.set((*key, "max_payment"), format_money(new.max_payment))
    if new.schemes != old.schemes:
        text.set((*key, "schemes"), sorted(new.schemes))
    if new.sign_in != old.sign_in:
        text.set((*key, "sign_in"), new.sign_in)
    if probes := new.probes[len(old.probes) :]:
        text.add_to_list((*key, "probes"), [probe_text(probe) for probe in probes])
    for name, before, after in (
        ("route_lists", old.route_lists, new.route_lists),
        ("skipped", old.skipped, new.skipped),
    ):
        if before != after:
            text.set_list((*key, name), list(after))
    if overrides := sorted({*_overrides(new)} - {*_overrides(old)}):
        text.add_to_list((*key, "overrides"), overrides)
    caps = {price.pattern: price.cap for price in old.prices}
    set_prices(text, old.name, {p.pattern: p.cap for p in new.prices if caps.get(p.pattern) != p.cap})


def _overrides(payee: Payee) -> list[str]:
    return [price.pattern for price in payee.prices if price.overrides]
