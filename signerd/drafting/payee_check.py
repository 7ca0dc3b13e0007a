"""Compares what sellers ask today with what the policy pins."""

from collections.abc import Collection, Iterator, Sequence
from typing import Literal, NamedTuple

from policy.model import Payee, Policy, Probe
from policy.money import format_money
from policy.origin import parse_target
from policy.quoting import listed
from signerd.core.store.pages import Progress
from signerd.drafting.quotes import Failure, Quote, fetch_all, out_of_reach, payable_by_agents, quotes_of


class Problem(NamedTuple):
    tag: Literal["new_address", "over_cap", "cannot_pay", "not_for_sale", "no_answer"]
    message: str


class Checked(NamedTuple):
    payee: Payee
    request: str  # without its query and body, which can hold secrets
    quotes: Sequence[Quote]
    problems: Sequence[Problem]


def check(policy: Policy, seconds: float, progress: Progress) -> list[Checked]:
    probes = [(payee, probe) for payee in policy.payees.values() for probe in payee.probes]
    answers = fetch_all([(payee.origin, probe) for payee, probe in probes], seconds, progress)
    payable, checked = payable_by_agents(policy), []
    for (payee, probe), answer in zip(probes, answers, strict=True):
        request = f"{probe.method} {probe.path.partition('?')[0]}"
        quotes = answer if isinstance(answer, Failure) else quotes_of(answer, policy, payable, payee.pay_to or ())
        if isinstance(quotes, Failure):
            checked.append(Checked(payee, request, [], [Problem(*quotes)]))
        else:
            checked.append(Checked(payee, request, quotes, [*_problems(policy, payee, probe, quotes, payable)]))
    return checked


def _problems(
    policy: Policy, payee: Payee, probe: Probe, quotes: list[Quote], payable: Collection[tuple[int, str]]
) -> Iterator[Problem]:
    if payee.pay_to is not None and (new := {quote.address for quote in quotes} - payee.pay_to):
        yield Problem("new_address", f"It asks to be paid at {listed(new)}, but is pinned to {listed(payee.pay_to)}.")
    target = parse_target(payee.origin + probe.path.partition("?")[0][:4096])
    caps = [(p.cap, f"the price of {p.pattern}") for p in payee.prices if p.caps(probe.method, target)]
    if payee.max_payment is not None:
        caps.append((payee.max_payment, "its max_payment"))
    if caps and (cost := max(quote.cost for quote in quotes)) > (lowest := min(caps))[0]:
        cap, what = lowest
        yield Problem(
            "over_cap", f"It costs {format_money(cost)} {policy.currency}, above {what}, {format_money(cap)}."
        )
    if unreachable := out_of_reach(quotes, payable):
        yield Problem("cannot_pay", unreachable)
