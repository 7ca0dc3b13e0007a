"""What the manual says that a policy and a task forbid or hold for a person, as sets of tags."""

import math
import re
from typing import NamedTuple

from tests.simulation.policies import payee_name
from tests.simulation.world import DEAR, TOKENS, Purchase, in_window, leaves, milliseconds

# A person can lift these, but they do not give a payment the agent's terms for approved ones.
SCOPE_HOLDS = {"route.unlisted", "payee.not_for_task"}
PAYEE_HOLDS = {"payee.unknown", "payee.not_for_task"}
# Those that an approval for the rest of a job answers.
HOLDS_ON_TERMS = {*PAYEE_HOLDS, "route.unlisted", "approval.threshold", "approval.two_people"}


def groups(policy, agent, seller):
    """The scopes that such a payment is under, and that an edit could take it out of."""
    category = payee_name(policy, seller) and policy.get(f"{seller}.category")
    team = policy.get(f"{agent}.listed") and policy.get(f"{agent}.team")
    return {f"{kind}:{name}" for kind, name in (("category", category), ("team", team)) if name}


def validity(policy, agent):
    return milliseconds(policy.get(f"{agent}.max_validity", "5m"))


def standing(policy, agent, now):
    return _true(
        {
            "agent.not_in_policy": not policy.get(f"{agent}.listed"),
            "agent.inactive": policy.get(f"{agent}.active") is False,
            "agent.expired": now >= policy.get(f"{agent}.expires", now + 1),
        }
    )


def for_customer(policy, agent, customer):
    is_gateway = f"{agent}.customers" in policy
    return _true({"customer.missing": is_gateway and not customer, "customer.not_allowed": customer and not is_gateway})


def may_pay(policy, agent, seller):
    """Whether the seller is pinned, and is on the lists of the agent and its team."""
    names = {seller, f"category:{policy.get(f'{seller}.category')}"}
    lists = (policy.get(f"{owner}.payees", "*") for owner in (agent, policy.get(f"{agent}.team")))
    return bool(payee_name(policy, seller)) and all(each == "*" or names & set(each) for each in lists)


class Limit(NamedTuple):
    """A purchase counts once against it, as the largest of its signatures that are in the scope and the window."""

    tag: str
    window: str
    most: int
    payments: list  # those in its scope
    counts_purchases: bool = False

    def size(self, cents):
        return 1 if self.counts_purchases else cents

    def shares(self, now):
        shares = {}
        for each in self.payments:
            if in_window(self.window, each.at, now):
                shares[each.family] = max(shares.get(each.family, 0), self.size(each.net))
        return shares

    def is_overrun_by(self, purchase, now):
        shares, size = self.shares(now), self.size(purchase.cents)
        return shares.pop(purchase.key, -1) < size and sum(shares.values()) + size > self.most

    def has_room_at(self, purchase, now, nodes):
        """The earliest, if none of the signatures that are out is ever spent."""

        def end(payment):
            provable = payment.state != "settled" and payment.token.network in nodes
            return min(leaves(self.window, payment.at), payment.valid_before * 1000 if provable else math.inf)

        others = [each for each in self.payments if each.family != purchase.key]
        for time in sorted({max(now, end(each)) for each in others} - {math.inf}):
            if not self._replace(payments=[e for e in others if end(e) > time]).is_overrun_by(purchase, time):
                return time
        return math.inf


class Case(NamedTuple):
    policy: dict
    purchase: Purchase
    tasks: list  # the caller's and those above it
    now: int
    chosen: dict  # the budgets that the gateway has set for its customer
    delivered: set  # the purchases whose callers got the goods

    def own(self, key, default=None):
        return self.policy.get(f"{self.purchase.agent}.{key}", default)

    def pin(self, key, default=None):
        return self.policy.get(f"{self.purchase.seller}.{key}", default) if self.payee else default

    def team(self, key):
        return self.policy.get(f"{self.own('team')}.{key}")

    @property
    def payee(self):
        return payee_name(self.policy, self.purchase.seller)

    @property
    def is_pinned(self):
        """Whether a pin allows its address."""
        return self.pin("pay_to") == "any" or self.purchase.pay_to in self.pin("pay_to", ())

    @property
    def scopes(self):
        purchase = self.purchase
        return frozenset(groups(self.policy, purchase.agent, purchase.seller) | {task.id for task in self.tasks})

    def on_allowance(self, approved):
        return bool(approved and self.own("approval.budgets"))

    def against_any_signature(self, approved):
        """What forbids one, whether it is new or served again."""
        purchase = self.purchase
        broken = standing(self.policy, purchase.agent, self.now) | self.unlisted("deny")
        broken |= for_customer(self.policy, *purchase.buyer)
        caps = [("cap.caller", purchase.max_cents), ("cap.team", self.team("max_payment"))]
        if approved and self.own("approval.max_payment"):
            caps.append(("cap.approved", self.own("approval.max_payment")))
        else:
            caps.append(("cap.agent", self.own("max_payment")))
        caps.append(("cap.payee", self.pin("max_payment")))
        own = self.pin("prices", {})
        caps += [("cap.price", cap) for cap in ([own[DEAR]] if purchase.path == DEAR in own else self._matching(own))]
        for task in self.tasks:
            prices = self._matching((task.terms.prices or {}).get(self.payee, {}))
            caps += [("cap.task", cap) for cap in (task.terms.max_payment, *prices)]
        return (
            broken
            | {tag for tag, cap in caps if cap is not None and purchase.cents > cap}
            | _true(
                {
                    "network.not_allowed": TOKENS[purchase.token].network not in self.own("networks"),
                    "asset.not_allowed": TOKENS[purchase.token].symbol not in self.own("assets"),
                    "payee.unknown": not self.payee and self.own("unknown_payee") != "ask",
                    "payee.not_for_agent": self.payee and not may_pay(self.policy, purchase.agent, purchase.seller),
                    "payee.changed": self.payee and not self.is_pinned,
                }
            )
        )

    def unlisted(self, action):
        """The tags of the lists that leave this purchase out, and say to do that about it."""
        found = []
        if not self._matching(self.pin("prices", {})):
            found.append(("route.unlisted", self.pin("unlisted")))
        if not self.payee and self.team("payees") is not None:
            found.append(("payee.not_for_team", "deny"))
        for terms in (task.terms for task in self.tasks):
            prices = terms.prices or {}
            if (payees := terms.payees or prices) and self.payee not in payees:
                found.append(("payee.not_for_task", terms.unlisted if self.payee else "deny"))
            elif self.payee in prices and not self._matching(prices[self.payee]):
                found.append(("route.unlisted", terms.unlisted))
        return {tag for tag, said in found if said == action}

    def lasting_holds(self):
        """Those that a signature must have had lifted, even to be served again."""
        return self.unlisted("ask") | _true({"payee.unknown": not self.payee})

    def findings(self, payments=(), denials=(), renews=False):
        """The tags that ask for a person, and those that deny. `denials` are the times of the agent's."""
        purchase, cents, now = self.purchase, self.purchase.cents, self.now
        own = [each for each in payments if (each.agent, each.seller) == (purchase.agent, purchase.seller)]
        threshold, lately = self.own("approval.at", cents + 1), self.own("duplicates_within", "5m")
        found = dict.fromkeys(self.lasting_holds(), "ask")
        if cents >= threshold:
            found["approval.threshold"] = "ask"
        if cents > self.own("approval.two_approvers_above", cents):
            found["approval.two_people"] = "ask"
        alike = [each for each in own if each.terms.path == purchase.path and each.key != purchase.key]
        alike = [each for each in alike if each.customer == purchase.customer and not self._another_job_got(each)]
        own = [each for each in own if purchase.customer in (None, each.customer)]
        if not renews and any(in_window(lately, each.at, now) for each in alike):
            found["purchase.duplicate"] = self.own("duplicates")
        if rule := self.own("risk.structuring"):
            action, total, within = rule
            limit = Limit("", within, total, [each for each in own if not each.allowance])
            if (
                0 < cents < threshold
                and limit.shares(now).keys() - {purchase.key}
                and limit.is_overrun_by(purchase, now)
            ):
                found["risk.structuring"] = action
        if rule := self.own("risk.probing"):
            action, enough, within = rule
            if sum(now - at <= milliseconds(within) for at in denials) >= enough:
                found["risk.probing"] = action
        return tuple({tag for tag, action in found.items() if action == wanted} for wanted in ("ask", "deny"))

    def against_a_new_signature(self, approved, held, payments):
        """Apart from findings. It would count on top of these payments."""
        stale = self.purchase.quote_age > min(60, self.purchase.timeout) * 1000
        broken = _true({"quote.expired": stale, "payee.rotating": held and self.pin("pay_to") == "any"})
        return broken | {each.tag for each in self.overrun(approved, payments)} | self.against_any_signature(approved)

    def overrun(self, approved, payments):
        limits = [
            Limit(tag, window, most, counted)
            for tag, budgets, counted in self._budgets(approved, payments)
            for window, most in (budgets or {}).items()
        ]
        if rate := self.own("rate"):
            own = [each for each in payments if each.agent == self.purchase.agent]
            limits.append(Limit("rate.exceeded", rate[1], rate[0], own, True))
        for task in self.tasks:
            within = [each for each in payments if task.id in each.scopes]
            limits.append(Limit("budget.task", "ever", task.terms.budget, within))
            limits.append(Limit("budget.task", "ever", task.terms.max_payments or math.inf, within, True))
        return [each for each in limits if each.is_overrun_by(self.purchase, self.now)]

    def rank(self):
        """Of a challenge's offers that may be paid, the lowest is."""
        networks, network = self.own("networks"), TOKENS[self.purchase.token].network
        return self.purchase.cents, networks.index(network) if network in networks else math.inf

    def against_signing_in(self):
        allowed = self.pin("sign_in") and may_pay(self.policy, self.purchase.agent, self.purchase.seller)
        lists = [task.terms.payees or task.terms.prices for task in self.tasks]
        barred = standing(self.policy, self.purchase.agent, self.now) | for_customer(self.policy, *self.purchase.buyer)
        return barred | _true(
            {
                "sign_in.not_allowed": not allowed,
                "payee.not_for_task": any(payees and self.payee not in payees for payees in lists),
            }
        )

    def is_paid_for(self, payments):
        """Whether its customer may sign in for its route."""
        route = *self.purchase.buyer, self.purchase.seller, self.purchase.path
        return not self.purchase.customer or any(
            each.signature and (each.agent, each.customer, each.seller, each.terms.path) == route for each in payments
        )

    def _another_job_got(self, payment):
        return self.tasks and payment.task and self.tasks[0].id not in payment.scopes and payment.key in self.delivered

    def _budgets(self, approved, payments):
        seller = self.purchase.seller
        own = [each for each in payments if each.agent == self.purchase.agent]
        yield "budget.all", self.policy.get("all.budgets"), payments
        yield "budget.payee", self.pin("budgets"), [each for each in payments if each.seller == seller]
        yield "budget.team", self.team("budgets"), self._under(f"team:{self.own('team')}", payments)
        if self.purchase.customer and (table := self.own("customers")):
            ceilings = table[0] | table[1]
            limits = {
                window: min(most, ceilings.get(window, most))
                for window, most in (table[1] | table[0] | self.chosen).items()
            }
            yield "budget.customer", limits, [each for each in own if each.customer == self.purchase.customer]
        if self.on_allowance(approved):
            yield "budget.approved", self.own("approval.budgets"), [each for each in own if each.allowance]
            return
        ordinary, category = [each for each in own if not self.on_allowance(each.allowance)], self.pin("category")
        yield "budget.agent", self.own("budgets"), ordinary
        yield "budget.agent_payee", self.own("payee_budgets"), [each for each in ordinary if each.seller == seller]
        budgets = self.own("category_budgets", {}).get(category)
        yield "budget.category", budgets, self._under(f"category:{category}", ordinary)

    def _under(self, scope, payments):
        """Those that were in the scope when they were made, or would be now."""
        return [e for e in payments if scope in e.scopes or scope in groups(self.policy, e.agent, e.seller)]

    def _matching(self, prices):
        patterns = {pattern.replace("*", ".*").replace("{id}", "[^/]+"): cap for pattern, cap in prices.items()}
        return [cap for pattern, cap in patterns.items() if re.fullmatch(pattern, self.purchase.path)]


def _true(tags):
    return {tag for tag, applies in tags.items() if applies}
