"""Policies as flat dictionaries, such as {"ann.max_payment": 50}: the first one, random edits, and their TOML."""

import json
from datetime import UTC, datetime

from tests.simulation.world import (
    ADDRESSES,
    AGENTS,
    DEAR,
    DECLARED,
    MINUTE,
    NETWORKS,
    ORIGINS,
    SELLERS,
    START,
    TEAMS,
    TOKENS,
    dollars,
)

CATEGORIES = ("data", "media")
WINDOWS = ("1m", "10m", "1h", "day", "month")

FIRST = {
    **{f"{seller}.name": seller for seller in SELLERS},  # one without a name is not pinned
    **{f"{seller}.pay_to": [seller] for seller in SELLERS},
    "maps.pay_to": ["maps", "news"],
    **{f"{agent}.listed": True for agent in AGENTS},
    **{f"{agent}.payees": "*" for agent in AGENTS},
    **{f"{agent}.networks": list(NETWORKS) for agent in AGENTS},
    **{f"{agent}.assets": ["USDC", "BUCK"] for agent in AGENTS},
    **{f"{agent}.max_payment": 50 for agent in AGENTS},
    **{f"{agent}.budgets": {"1h": 200} for agent in AGENTS},
}


def edited(policy, changes):
    """None takes a key out."""
    return {key: value for key, value in (policy | changes).items() if value is not None}


def some_budgets(chance):
    return {window: chance.choice((20, 30, 40, 60, 100)) for window in chance.sample(WINDOWS, chance.choice((1, 1, 2)))}


def _one_of(*values):
    return lambda chance: chance.choice(values)


def _often(make):
    return lambda chance: make(chance) if chance.random() < 0.75 else None


_ACTION = _one_of("ask", "ask", "deny", None)

# For each subject that a seed can dwell on: whose keys it edits, and how each value is drawn.
EDITS = {
    "budgets": [
        (AGENTS, "budgets", some_budgets),
        (AGENTS, "payee_budgets", _often(some_budgets)),
        (AGENTS, "rate", _one_of((2, "1m"), (4, "10m"), None)),
        (SELLERS, "budgets", _often(some_budgets)),
        (("all",), "budgets", _often(some_budgets)),
    ],
    "categories": [
        (SELLERS, "category", _one_of("data", "data", "data", "media", None)),
        (AGENTS, "category_budgets", _often(lambda chance: {name: some_budgets(chance) for name in CATEGORIES})),
    ],
    "pins": [
        (SELLERS, "name", _one_of("old", "new", None)),
        (SELLERS, "pay_to", _one_of(["shop"], ["news"], ["shop", "news", "maps"], ["maps", "thief"], "any")),
        (AGENTS, "payees", _one_of("*", "*", ["shop", "news"], ["category:data", "maps"])),
        (AGENTS, "unknown_payee", _one_of("ask", "ask", None)),
    ],
    "teams": [
        (AGENTS, "team", _one_of("red", "red", "blue", None)),
        (TEAMS, "budgets", _often(some_budgets)),
        (TEAMS, "max_payment", _one_of(20, None, None)),
        (TEAMS, "payees", _one_of(["shop", "news"], ["category:data", "shop"], None, None, None)),
    ],
    "routes": [
        (SELLERS, "prices", _one_of({"/a": 30}, {"/a": 20, "/b/{id}": 30}, {"/b/*": 30, "/a": 30}, None)),
        (SELLERS, "unlisted", _one_of("ask", "ask", "deny", None)),
        (SELLERS, "sign_in", _one_of(True, True, True, None)),
    ],
    "caps": [
        (AGENTS, "max_payment", _one_of(10, 20, 30, 50)),
        (SELLERS, "max_payment", _one_of(10, 20, None)),
        (SELLERS, "prices", _one_of({"/a": 10}, {"/a": 20, "/b/1": 10}, {"/*": 20, "/b/*": 30, DEAR: 30}, None)),
    ],
    "tokens": [
        (AGENTS, "networks", lambda chance: chance.sample(list(NETWORKS), chance.choice((1, 2, 2, 2)))),
        (AGENTS, "assets", _one_of(["USDC"], ["BUCK"], *[["USDC", "BUCK"]] * 4)),
        (DECLARED, "version", _one_of("3", None)),
    ],
    "standing": [
        (AGENTS, "listed", _one_of(True, True, True, None)),
        (AGENTS, "active", _one_of(False, None, None)),
        (AGENTS, "expires", _one_of(START + MINUTE, START + 20 * MINUTE, None)),
        (AGENTS, "max_validity", _one_of("20s", "1m", "10m", None)),
    ],
    "approvals": [
        (AGENTS, "approval.at", _one_of(10, 20, 20, 30, None)),
        (AGENTS, "approval.expires_after", _one_of("1m", "1h", None)),
        (AGENTS, "approval.max_payment", _one_of(30, 100, None)),
        (AGENTS, "approval.budgets", lambda chance: chance.choice((some_budgets(chance), None))),
        (AGENTS, "approval.two_approvers_above", _one_of(20, None, None)),
    ],
    "duplicates": [
        (AGENTS, "duplicates", _ACTION),
        (AGENTS, "duplicates_within", _one_of("30s", "1m", None)),
    ],
    "risks": [
        (AGENTS, "risk.structuring", _often(lambda chance: (chance.choice(("ask", "deny")), 30, "10m"))),
        (AGENTS, "risk.probing", _often(lambda chance: (chance.choice(("ask", "deny")), chance.choice((2, 5)), "1m"))),
    ],
}


def opening(chance, subjects, agents):
    """Changes to FIRST that put the subjects in play."""
    return {
        f"{owner}.{key}": draw(chance)
        for subject in subjects
        for owners, key, draw in EDITS[subject]
        for owner in (agents if owners is AGENTS else owners)
        if chance.random() < (0.15 if subject in ("pins", "caps", "standing") else 0.3 if subject == "budgets" else 0.7)
    }


def edit(chance, subjects, agents):
    changes = {}
    for _ in range(chance.choice((1, 1, 2, 3))):
        owners, key, draw = chance.choice(EDITS[chance.choice(subjects)])
        changes[f"{chance.choice(agents if owners is AGENTS else owners)}.{key}"] = draw(chance)
    return changes


def is_valid(policy):
    return all(policy[f"{seller}.pay_to"] != "any" or f"{seller}.budgets" in policy for seller in SELLERS)


def payee_name(policy, seller):
    name = policy.get(f"{seller}.name")
    return name and (name if name == seller else f"{name}-{seller}")


def token(policy, name):
    return TOKENS[name]._replace(version=policy.get(f"{name}.version", TOKENS[name].version))


def toml(policy):
    pinned = [seller for seller in SELLERS if f"{seller}.name" in policy]
    categories = {policy.get(f"{seller}.category") for seller in pinned}
    names = {seller: payee_name(policy, seller) for seller in pinned}
    names |= {f"category:{each}": f"category:{each}" for each in categories if each}
    lines = [f'payees.{names[seller]}.origin = "{ORIGINS[seller]}"' for seller in pinned]
    lines += [f'teams.{team}.labels.team = "{team}"' for team in TEAMS]
    lines += [f"assets.{name} = {_value(_declaration(token(policy, name)))}" for name in DECLARED]
    dear = [seller for seller in pinned if DEAR in policy.get(f"{seller}.prices", ())]
    lines += [f'payees.{names[seller]}.overrides = "{DEAR}"' for seller in dear]
    for name, value in sorted(policy.items()):
        owner, key = name.split(".", 1)
        if owner in SELLERS:
            table = owner in pinned and key != "name" and f"payees.{names[owner]}."
        elif owner in AGENTS:
            table = f"{owner}.listed" in policy and key != "listed" and f"agents.{owner}."
        elif owner in DECLARED:
            table = False
        else:
            table = f"teams.{owner}." if owner in TEAMS else ""
        if table is not False:
            lines.append(f"{table}{key} = {_value(_written(key, value, names, categories))}")
    return "\n".join([*lines, ""])


def _declaration(token):
    where = {"network": token.network, "contract": token.contract, "symbol": token.symbol, "currency": "USD"}
    return where | {"eip712_name": token.name, "eip712_version": token.version, "decimals": token.decimals}


def _written(key, value, names, categories):
    match key.rpartition(".")[2], value:
        case (("payees" | "pay_to"), str()) | (("networks" | "assets"), _):
            return value
        case "payees", _:
            return [names[each] for each in value if each in names]
        case "pay_to", _:
            return [ADDRESSES[each] for each in value]
        case "customers", (budgets, ceilings):
            return {"budgets": _money(budgets), "max_budgets": _money(ceilings)}
        case "category_budgets", _:
            return {name: _money(budgets) for name, budgets in value.items() if name in categories}
        case "rate", (count, window):
            return f"{count}/{window}"
        case "expires", _:
            return f"{datetime.fromtimestamp(value // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"
        case "structuring", (action, total, within):
            return {"action": action, "total": _money(total), "within": within}
        case "probing", (action, denials, within):
            return {"action": action, "denials": denials, "within": within}
    return value if isinstance(value, bool | str) else _money(value)


def _money(cents):
    if isinstance(cents, dict):
        return {key: _money(value) for key, value in cents.items()}
    return dollars(cents)


def _value(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f'"{key}" = {_value(each)}' for key, each in value.items()) + "}"
    return json.dumps(value)
