"""What changes for payees and their routes. A payee is its origin: its name is only a label."""

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

from policy.changes.wording import Change, action, budgets, grouped, limit, members, switch, value
from policy.descriptions import MAX_ABOUT, Description
from policy.model import Payee, Policy
from policy.money import format_money
from policy.order import UPTO
from policy.prices import SEGMENT, Price
from policy.quoting import listed, printable, quote


def payee_changes(old: Policy | None, new: Policy) -> Iterator[Change]:
    before, after = old.pins if old else {}, new.pins
    yield from (_new_payee(payee) for origin, payee in after.items() if origin not in before)
    kept = ((before[origin], payee) for origin, payee in after.items() if before.get(origin, payee) != payee)
    yield from grouped("Payee", ((now.name, _payee(was, now)) for was, now in kept))
    gone = [payee for origin, payee in before.items() if origin not in after]
    yield from (Change("tighter", f"Payee {p.name}: {p.origin} is no longer pinned.", (p.name,)) for p in gone)
    if gone and (askers := [agent.name for agent in new.agents.values() if agent.unknown_payee == "ask"]):
        origins = listed(payee.origin for payee in gone)
        text = f"{origins} can now be put up for approval, at any address, by {listed(askers)}."
        yield Change("looser", text, tuple(askers))


def may_overlap(one: str, other: str) -> bool:
    """Whether one request could fall under both patterns. In doubt, it could."""
    (verb, path), (other_verb, other_path) = (_parts(pattern) for pattern in (one, other))
    if "TOOL" in (verb, other_verb) and verb != other_verb:
        return True
    if verb and other_verb and verb != other_verb:
        return False
    for segment, other_segment in zip(path, other_path, strict=False):
        if "*" in segment or "*" in other_segment:
            head, other_head = segment.partition("*")[0], other_segment.partition("*")[0]
            return SEGMENT in (head, other_head) or head.startswith(other_head) or other_head.startswith(head)
        if segment != other_segment and SEGMENT not in (segment, other_segment):
            return False
    return len(path) == len(other_path) or "*" in max(path, other_path, key=len)[min(len(path), len(other_path))]


def is_needed_as_cap(price: Price, others: Iterable[Price]) -> bool:
    """Whether, without this price, another could list one of its requests at a higher cap."""
    return any(other.cap > price.cap and may_overlap(price.pattern, other.pattern) for other in others)


def _parts(pattern: str) -> tuple[str, list[str]]:
    verb, _, glob = pattern.rpartition(" ")
    return verb.replace("HEAD", "GET"), re.findall(r"[^/\\]+", unquote(unquote(unquote(glob))).lower())


def _new_payee(payee: Payee) -> Change:
    addresses = "ANY address" if payee.pay_to is None else ", ".join(sorted(payee.pay_to))
    text = f"New payee {payee.name}: {payee.origin} may be paid at {addresses}."
    if payee.unlisted != "allow":
        routes = listed(f"{price.pattern} up to {format_money(price.cap)}" for price in payee.prices) or "none"
        text += f" Its routes: {routes}. Any other {'is denied' if payee.unlisted == 'deny' else 'goes to a person'}."
    if UPTO in payee.schemes:
        text += " It may be paid by upto, which gives Permit2 an allowance."
    if payee.sign_in:
        text += " Agents may sign in there."
    return Change("looser", text, (payee.name,))


def _payee(old: Payee, new: Payee) -> Iterator[Change]:
    yield from value("neutral", "name", old.name, new.name)
    if old.pay_to is not None and new.pay_to is not None:
        yield from (Change("looser", f"may now be paid at {each}.") for each in sorted(new.pay_to - old.pay_to))
        yield from (Change("tighter", f"is no longer paid at {each}.") for each in sorted(old.pay_to - new.pay_to))
    elif new.pay_to is not None:
        yield Change("tighter", f"is now paid only at {', '.join(sorted(new.pay_to))}.")
    elif old.pay_to is not None:
        yield Change("looser", "may now be paid at ANY address.")
    # Leaving a category is leaving its budgets.
    yield from value("looser" if old.category else "neutral", "category", old.category, new.category)
    yield from limit("max_payment", old.max_payment, new.max_payment)
    yield from budgets("budget", old.budgets, new.budgets)
    yield from action("unlisted", old.unlisted, new.unlisted)
    yield from _prices(old, new)
    yield from members("be paid by", old.schemes, new.schemes)
    yield from switch("sign_in", old.sign_in, new.sign_in)
    for probes, others, word in ((new.probes, set(old.probes), "now"), (old.probes, set(new.probes), "no longer")):
        # A query or a body can hold a secret.
        if named := [printable(f"{p.method} {p.path.partition('?')[0]}") for p in probes if p not in others]:
            yield Change("neutral", f"is {word} probed with {listed(named)}.")
    if {*old.route_lists} != {*new.route_lists}:
        lists = listed(printable(path.partition("?")[0]) for path in new.route_lists) or "no list"
        yield Change("neutral", f"its routes are now compared with {lists}.")
    for skipped, before, word in ((new.skipped, old.skipped, "now"), (old.skipped, new.skipped, "no longer")):
        if patterns := {*skipped} - {*before}:
            yield Change("neutral", f"`payee check` {word} skips {listed(patterns)}.")
    yield from _descriptions(old, new)


def _descriptions(old: Payee, new: Payee) -> Iterator[Change]:
    """They allow nothing. But models read them, so each new line is shown whole."""
    reshaped, lines = [], [("it", old.about, new.about)]
    for pattern in {**old.routes, **new.routes}:
        was, now = (payee.routes.get(pattern, Description()) for payee in (old, new))
        lines.append((pattern, was.about, now.about))
        if (was.inputs, was.endpoint) != (now.inputs, now.endpoint):
            reshaped.append(pattern)
    for what, before, after in lines:
        if before != after:
            says = quote(after, 2 * MAX_ABOUT) if after else "nothing"
            yield Change("neutral", f"the catalogue now says {says} about {what}.")
    if reshaped:
        yield Change("neutral", f"the catalogue has other inputs for {listed(reshaped)}.")


def _prices(old: Payee, new: Payee) -> Iterator[Change]:
    """A price is a cap. Where `unlisted` is not "allow", it is also what lets a route be paid."""
    before, after = ({price.pattern: price.cap for price in payee.prices} for payee in (old, new))
    for pattern in {**before, **after}:
        was, now = before.get(pattern), after.get(pattern)
        if was is None and now is not None and "allow" not in (old.unlisted, new.unlisted):
            yield Change("looser", f"{pattern} is now listed, and may be paid up to {format_money(now)}.")
        elif was is not None and now is None and _is_shut(Price(pattern, was), new):
            yield Change("tighter", f"{pattern} is no longer listed; its price was {format_money(was)}.")
        else:
            yield from limit(f"price of {pattern}", was, now)
    overrode = {price.pattern for price in old.prices if price.overrides}
    for price in new.prices:
        if price.overrides and price.pattern not in overrode:
            most = format_money(price.cap)
            yield Change("looser", f"{price.pattern} may cost {most} even where a wider pattern has a lower price.")
        elif not price.overrides and price.pattern in overrode:
            yield Change("tighter", f"{price.pattern} is now also capped by wider patterns.")


def _is_shut(removed: Price, payee: Payee) -> bool:
    return payee.unlisted == "deny" and not is_needed_as_cap(removed, payee.prices)
