"""Promises 3 and 7: the gate against a model that adds up every purchase each time."""

from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from policy.verdict import Denial
from signerd.core import payments, upkeep
from signerd.core.gate import steps
from signerd.core.gate.request import Signed
from signerd.queries.status import statuses
from tests.support.desk import AGENTS, HOUR, MINUTE, SECOND, Desk
from tests.support.signer import PAYEE

pytestmark = pytest.mark.slow

SELLERS = ("https://alpha.example", "https://omega.test")
WINDOWS = {"1m": MINUTE, "1h": HOUR, "day": None}
KINDS = ("all", "payee", "agent", "agent_payee", "category", "rate")
CENT = 10_000

budgets = st.tuples(st.sampled_from(list(WINDOWS)), st.integers(2, 9))
drafts = st.fixed_dictionaries(
    {"agent": budgets, "data": st.sampled_from(SELLERS), "suffix": st.sampled_from("xy")},
    optional={"all": budgets, "payee": budgets, "agent_payee": budgets, "category": budgets}
    | {"rate": st.tuples(st.sampled_from(["1m", "1h"]), st.integers(2, 5))},
)


def written(draft):
    def line(key, kind):
        return f'{key} = {{ "{draft[kind][0]}" = "0.0{draft[kind][1]}" }}' if kind in draft else ""

    lines = ['currency = "USD"', line("budgets", "all")]
    for number, origin in enumerate(SELLERS):
        lines += [f"[payees.{draft['suffix']}{number}]", f'origin = "{origin}"', f'pay_to = "{PAYEE}"']
        lines += [line("budgets", "payee"), 'category = "data"' * (origin == draft["data"])]
    lines += ["[defaults]", 'payees = ["*"]', 'networks = ["base-sepolia"]', 'max_payment = "1"']
    lines += [line("budgets", "agent"), line("payee_budgets", "agent_payee"), line("category_budgets.data", "category")]
    lines += [f'rate = "{draft["rate"][1]}/{draft["rate"][0]}"'] if "rate" in draft else []
    return "\n".join(lines + [f"[agents.{name}]" for name in AGENTS])


@dataclass(eq=False)
class Attempt:
    request: tuple  # id, cents, agent, origin
    at: int
    reserved: steps.Reserved
    policy: str
    was_data: bool  # the category that it recorded
    state: str = "reserved"
    signed: Signed | None = None


class Gate(RuleBasedStateMachine):
    def __init__(self, database):
        super().__init__()
        self.desk, self.attempts, self.frozen = Desk(database), [], False
        self.edit_policy({"agent": ("1h", 6), "data": SELLERS[0], "suffix": "x"})

    def teardown(self):
        self.desk.database.close()

    def counted(self, kind, agent, origin, besides=None):
        """The purchases in that budget. One that has settled is there by that signature alone."""
        window, now, settled = WINDOWS[self.draft[kind][0]], self.desk.now, self.settled()
        return {
            each.request
            for each in self.having("reserved", "signed", "settled")
            if each is not besides
            and (each.state == "settled" or each.request not in settled)
            and (now - each.at < window if window else each.at // (24 * HOUR) == now // (24 * HOUR))
            and (kind in ("all", "payee") or each.request[2] == agent)
            and (
                kind in ("all", "agent", "rate") or each.request[3] == origin or (kind == "category" and each.was_data)
            )
        }

    def used(self, kind, agent, origin, besides=None):
        return sum(1 if kind == "rate" else each[1] for each in self.counted(kind, agent, origin, besides))

    def fits(self, request, besides=None):
        _, cents, agent, origin = request
        return request in self.settled() or all(
            request in self.counted(kind, agent, origin, besides)
            or self.used(kind, agent, origin, besides) + (1 if kind == "rate" else cents) <= self.draft[kind][1]
            for kind in KINDS
            if kind in self.draft and (kind != "category" or origin == self.draft["data"])
        )

    def settled(self):
        return {each.request for each in self.having("settled")}

    def having(self, *states):
        return [each for each in self.attempts if each.state in states]

    def ask(self, request):
        request_id, cents, agent, origin = request
        outcome = self.desk.reserve(request_id, cents * CENT, agent, origin)
        earlier = [each for each in self.attempts if each.request == request and each.state != "voided"]
        if self.frozen:
            assert outcome.code == "PA_FROZEN"
        elif any(each.state == "settled" for each in earlier):
            assert outcome.code == "PA_ALREADY_PAID"
        elif any(each.state == "cancelled" for each in earlier):
            assert outcome.code == "PA_REPLAY_DETECTED"
        elif earlier and earlier[-1].state == "signed" and self.time_left(earlier[-1]) >= 6 * SECOND:
            assert outcome.payment.signature == earlier[-1].signed.payment.signature
        elif self.fits(request):
            assert isinstance(outcome, steps.Reserved), outcome
            assert all(each.reserved.payment.nonce == outcome.payment.nonce for each in earlier)
            self.attempts.append(
                Attempt(request, self.desk.now, outcome, written(self.draft), origin == self.draft["data"])
            )
            return self.attempts[-1]
        else:
            assert isinstance(outcome, Denial) and outcome.code in ("PA_OVER_BUDGET", "PA_RATE_LIMITED"), outcome
        return None

    def time_left(self, attempt):
        return attempt.reserved.payment.valid_before * 1000 - self.desk.now

    def commit(self, attempt):
        outcome = self.desk.commit(attempt.reserved)
        allowed = attempt.state == "reserved" and not self.frozen and self.time_left(attempt) >= 6 * SECOND
        if attempt.policy != written(self.draft):
            same_scopes = attempt.was_data == (attempt.request[3] == self.draft["data"])
            allowed = allowed and same_scopes and self.fits(attempt.request, besides=attempt)
        assert isinstance(outcome, Signed) == allowed
        state = "expired" if attempt.request in self.settled() else "signed"
        attempt.state, attempt.signed = (state, outcome) if allowed else ("voided", None)

    @rule(cents=st.integers(0, 3), agent=st.sampled_from(AGENTS), origin=st.sampled_from(SELLERS), finish=st.booleans())
    def request(self, cents, agent, origin, finish):
        if (attempt := self.ask((f"r{len(self.attempts)}", cents, agent, origin))) and finish:
            self.commit(attempt)

    @rule(cents=st.integers(1, 3), agent=st.sampled_from(AGENTS), origin=st.sampled_from(SELLERS))
    def burst(self, cents, agent, origin):
        for _ in range(3):
            self.request(cents, agent, origin, finish=True)

    @precondition(lambda self: self.attempts)
    @rule(data=st.data())
    def retry(self, data):
        request = data.draw(st.sampled_from([each.request for each in self.attempts]))
        if not any(each.request == request for each in self.having("reserved")):
            self.ask(request)

    @precondition(lambda self: self.having("reserved", "voided"))
    @rule(data=st.data())
    def finish(self, data):
        self.commit(self.pick(data, "reserved", "voided"))

    @precondition(lambda self: self.having("reserved"))
    @rule(data=st.data())
    def void(self, data):
        attempt = self.pick(data, "reserved")
        self.desk.do(payments.void, attempt.reserved.payment, "the device failed")
        attempt.state = "voided"

    @precondition(lambda self: self.having("signed"))
    @rule(data=st.data(), state=st.sampled_from(["expired", "expired", "settled", "cancelled"]))
    def hear_from_the_chain(self, data, state):
        attempt = self.pick(data, "signed")
        # They share a nonce. Proof that one ran out covers those before it, and any other evidence ends them all.
        own = [each for each in self.having("signed") if each.request == attempt.request]
        with self.desk.elsewhere().write() as tx:
            for each in own[: own.index(attempt) + 1] if state == "expired" else own:
                each.state = "expired" if state == "settled" and each is not attempt else state
                assert payments.move(tx, each.signed.payment, each.state)

    def pick(self, data, *states):
        return self.having(*states)[data.draw(st.integers(0, len(self.having(*states)) - 1))]

    @rule(step=st.sampled_from([1, 5 * SECOND, MINUTE - 1, MINUTE, 30 * MINUTE, HOUR - 1, 16 * HOUR]))
    def wait(self, step):
        self.desk.wait(step)

    @rule(draft=drafts)
    def edit_policy(self, draft):
        self.draft = draft
        self.desk.apply(written(draft))

    @rule(briefly=st.booleans())
    def switch(self, briefly):
        if not self.frozen:
            listed = {payment.id for payment in self.desk.freeze()}
            assert listed >= {each.signed.payment.id for each in self.having("signed") if self.time_left(each) > 0}
        if self.frozen or briefly:
            self.desk.unfreeze()
        self.frozen = not (self.frozen or briefly)

    @rule()
    def restart(self):
        self.desk.restart()
        self.desk.do(upkeep.void_orphans, self.desk.daemon, lambda *_: False)
        for attempt in self.having("reserved"):
            attempt.state = "voided"

    @invariant()
    def status_shows_what_the_model_has_spent(self):
        with self.desk.store.read() as tx:
            for status in statuses(tx):
                assert status.gauges[0].spent == self.used("agent", status.account.name, None) * CENT


def test_gate_allows_exactly_what_the_naive_model_allows(new_database):
    limits = settings(
        max_examples=25,
        stateful_step_count=50,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Gate(new_database()), settings=limits)
