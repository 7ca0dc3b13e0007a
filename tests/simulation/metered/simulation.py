"""Metered payments from one wallet, to a seller that settles any amount, late or never. Amounts are base units."""

import json
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tests.simulation.devices import WALLETS
from tests.simulation.disk import Crash
from tests.simulation.metered.adapter import AGENT, FINAL_DEPTH, Host, Replica
from tests.simulation.metered.chain import PERMIT2, PROXY, TOKEN, Chain, Cheque, Permit
from tests.simulation.world import ADDRESSES, MINUTE, ORIGINS, REPLICAS, SECOND, require

BUDGET, LONGEST = 400_000, 120
WALLET, PAYEE = WALLETS[AGENT].lower(), ADDRESSES["shop"].lower()
FACILITATORS = "0x" + "a1" * 20, "0x" + "b2" * 20
POLICY = f"""
payees.shop = {{ origin = "{ORIGINS["shop"]}", pay_to = "{PAYEE}", schemes = ["exact", "upto"] }}
[agents.{AGENT}]
payees = "shop"
networks = {TOKEN.chain}
max_payment = "1"
budgets = {{ 24h = "{BUDGET / 10**6}" }}
max_validity = "{LONGEST}s"
"""


class Given(NamedTuple):
    """A signature that has left."""

    id: str
    payment: int
    cheque: Cheque
    asked_after: int  # so many of the operator's permits


class Simulation:
    def __init__(self, signer):
        signer.reset()
        signer.apply(POLICY)
        self.signer, self.chain = signer, Chain(WALLET, signer.now // 1000)
        self.host = Host(signer, self.chain)
        self.steps, self.reached, self.replicas, self.calls = [], Counter(), {}, {}
        self.given, self.schemes, self.permits = [], {}, []
        self.collected = {}  # by request id: the amount, whether the input shows it, and the block
        self.last_mined = 0  # of the operator's permits, counting from 1
        self.last_served = None  # a payment's id
        self.waived = set()  # the payments that the seller said it charged nothing for
        self.was_lied_to = self.was_robbed = self.broke_its_word = False

    def take(self, name, *arguments):
        self.steps.append(("take", (name, *arguments), {}))
        self.reached[f"step: {name}"] += 1
        getattr(self, f"_{name}")(*arguments)
        self._hear()
        self._check()

    def end(self):
        """Once all has run out and is final, the books are exact, and the wallet pays again."""
        self._finish()
        self._node(0, self.chain.is_pruned)
        for _ in range(FINAL_DEPTH + 2):
            self._wait(11 * MINUTE)
        self._beat()
        self._look()
        problems = self.host.book()
        require(self.was_robbed or not problems, "live: the books have a problem", problems)
        require(self.host.alarms or not self.was_robbed, "alarm: a theft was missed")
        self._check()
        ceilings, spent = {each.id: each.cheque.ceiling for each in self.given}, self.host.spent()
        due = {id: amount if direct else ceilings[id] for id, (amount, direct, _) in self.collected.items()}
        found = {id: amount for id, amount in spent.items() if amount}
        require(found == due, "7 budget did not come back on proof", (found, due))
        if sum(due.values()) < BUDGET and not self.was_robbed:
            self._send("last", 1)
            self._finish()
            require("last" in self.schemes, "live: the wallet is stuck")
        problems = self.signer.audit()
        require(not problems, "10 the audit fails", problems)

    def close(self):
        for name in list(self.replicas):
            self._restart(name)

    # Agents and their daemons

    def _send(self, id, ceiling, schemes=("upto",), facilitator=0, to="east"):
        terms = {"network": f"eip155:{TOKEN.chain}", "asset": TOKEN.contract, "payTo": PAYEE, "amount": str(ceiling)}
        extra = {"facilitatorAddress": FACILITATORS[facilitator]}
        offers = [terms | {"scheme": each, "maxTimeoutSeconds": 3600, "extra": extra} for each in schemes]
        replica = self._replica(to)
        task = replica.loop.create_task(replica.buy(id, f"{ORIGINS['shop']}/{id}", offers))
        self.calls[task] = to, id, ceiling, len(self.permits)
        replica.loop.run()

    def _retry(self, which):
        """With the node up to date, whatever is served for a purchase that is still unpaid can be collected."""
        self._finish()
        for given in self._picked([each for each in self.given if each.id not in self.collected], which):
            self._node(0, self.chain.is_pruned)
            self._look()
            self.last_served = None
            self._send(given.id, given.cheque.ceiling, facilitator=FACILITATORS.index(given.cheque.facilitator))
            self._finish()
            for cheque in (each.cheque for each in self.given if each.payment == self.last_served):
                works = self.chain.settled(self._block(), cheque, cheque.ceiling, direct=True)
                require(works or self.was_lied_to, "allowance: a retry was served what cannot settle", cheque)

    def _commit(self, name, crash_at=None):
        replica = self._replica(name)
        replica.loop.fire_timers()
        self.signer.faults.arm(*("crash", crash_at) if crash_at else ())
        with suppress(Crash):
            replica.loop.run(replica.commit)
        if self.signer.faults.struck:
            self.reached["crash"] += 1
            self.signer.faults.arm()
            self._restart(name)
        self.signer.faults.arm()

    def _device(self, name):
        replica = self._replica(name)
        for prompt in replica.prompts[:1]:
            replica.prompts.remove(prompt)
            prompt.future.set_result(prompt.signature())
            replica.loop.run()

    def _restart(self, name):
        if replica := self.replicas.pop(name, None):
            self.calls = {task: call for task, call in self.calls.items() if call[0] != name}
            replica.loop.abandon()

    def _beat(self):
        replica = self._replica("east")
        replica.loop.create_task(replica.beat())
        self._finish()

    def _finish(self):
        for round in range(400):
            if not (busy := [each for each in self.replicas.values() if each.loop.is_busy]):
                return self._hear()
            if round == 0:
                self._look()
            if round == 200:  # a daemon that has died counts as running for a while
                self._wait(30 * SECOND)
            for replica in busy:
                if round == 5:  # until both have said that they live, each voids what the other reserves
                    replica.loop.create_task(replica.beat())
                self._device(replica.name)
                self._commit(replica.name)
            self._hear()
        return require(False, "live: a call never ends", list(self.calls.values()))

    def _wait(self, milliseconds):
        self.signer.now += milliseconds
        self.chain.blocks.append(self._block())

    # The seller, the operator and a thief

    def _settle(self, which, percent, direct):
        for given in self._picked(self.given, which):
            cheque, before = given.cheque, self.chain.head
            amount = max(cheque.ceiling * percent // 100, 1)
            if block := self.chain.settled(self._block(), cheque, amount, direct):
                self._require_not_lowered(before, block, cheque)
                self.broke_its_word |= given.payment in self.waived
                self.collected[given.id] = amount, direct, len(self.chain.blocks)
                self.chain.blocks.append(block)
                self.reached[f"settled {'directly' if direct else 'through a contract'}"] += 1
            elif self._is_live(cheque):
                excused = self.was_lied_to or self.last_mined > given.asked_after
                excused |= self.broke_its_word or given.payment in self.waived
                require(excused, "allowance: an open ceiling was not covered", given)
                self.reached["suspended"] += 1

    def _use_permit_alone(self, which):
        for given in self._picked([each for each in self.given if self._is_under_way(each.cheque)], which):
            block = self.chain.permitted(self._block(), given.cheque.permit)
            self._require_not_lowered(self.chain.head, block, given.cheque)
            self.broke_its_word |= given.payment in self.waived
            self.chain.blocks.append(block)

    def _claim(self, which, amount):
        for given in self._picked(self.given, which):
            self.host.claim(given.payment, amount)
            if not amount:
                self.waived.add(given.payment)

    def _permit(self, amount):
        if deadline := self.host.permit(amount, self.chain.head.permit_nonce):
            self.permits.append(Permit(amount, self.chain.head.permit_nonce, deadline))

    def _mine_permit(self, which):
        for number, permit in self._picked(list(enumerate(self.permits, 1)), which):
            if block := self.chain.permitted(self._block(), permit):
                self.last_mined = number
                self.chain.blocks.append(block)

    def _steal(self, amount):
        """To the seller's own address, where it is hardest to tell."""
        self.was_robbed = True
        self.chain.blocks.append(self.chain.moved(self._block(), PAYEE, amount))

    # The node

    def _node(self, lag, is_pruned, lie=None):
        self.chain.lag, self.chain.is_pruned, self.chain.lie = lag, is_pruned, lie
        self.was_lied_to |= bool(lie)

    def _look(self):
        self.host.look()

    def _book(self):
        self.host.book()

    # The model

    def _hear(self):
        for task in [each for each in self.calls if each.done()]:
            (_, id, ceiling, permits), answer = self.calls.pop(task), task.result()
            if answer and answer.HasField("signed"):
                self._receive(id, ceiling, permits, answer.signed)
            elif answer:
                self._refused(id, answer.denied)

    def _refused(self, id, denied):
        self.reached[f"denial: {denied.tag}"] += 1
        waits = denied.tag.startswith("allowance.")
        require(not waits or denied.retry_at > 0, "live: no time to retry", denied)
        is_known = denied.tag in ("budget.agent", "request.other_terms", "request.settled")
        require(waits or is_known, "live: an honest request was refused", (id, denied))

    def _receive(self, id, ceiling, permits, signed):
        payment = json.loads(signed.payment_json)
        scheme, self.last_served = payment["accepted"]["scheme"], int(signed.receipt.payment_id)
        require(self.schemes.setdefault(id, scheme) == scheme, "4 a purchase has two schemes", id)
        if scheme != "upto" or any(each.payment == self.last_served for each in self.given):
            return
        terms, permit = payment["payload"]["permit2Authorization"], None
        deadline = int(terms["deadline"])
        require(
            terms["spender"].lower() == PROXY and deadline < self.signer.now // 1000 + LONGEST, "1 other terms", terms
        )
        if info := payment.get("extensions", {}).get("eip2612GasSponsoring", {}).get("info"):
            permit = Permit(ceiling, int(info["nonce"]), deadline)
            is_right = info["spender"].lower() == PERMIT2 and permit.signer(WALLET, info["signature"]) == WALLET
            require(is_right, "1 another permit", info)
        facilitator = payment["accepted"]["extra"]["facilitatorAddress"]
        cheque = Cheque(ceiling, int(terms["nonce"]), deadline, PAYEE, facilitator, permit)
        require(cheque.signer(payment["payload"]["signature"]) == WALLET, "1 another message", terms)
        earlier = {each.cheque.nonce for each in self.given if each.id == id}
        require(earlier <= {cheque.nonce}, "4 a purchase has two nonces", id)
        if permit and any(each.id != id and self._is_under_way(each.cheque) for each in self.given):
            self.reached["took a waived turn"] += 1
        # A retry may be given a signature that was made before its own call, and whose answer was lost.
        self.given.append(Given(id, self.last_served, cheque, 0 if signed.repeated else permits))
        self.reached[f"{'renewed' if earlier else 'signed'} {'with' if permit else 'without'} a permit"] += 1

    def _check(self):
        under_way = {
            each.id for each in self.given if self._is_under_way(each.cheque) and each.payment not in self.waived
        }
        require(len(under_way) < 2 or self.was_lied_to, "allowance: two permits are under way", under_way)
        require(self.was_robbed or self.was_lied_to or not self.host.alarms, "alarm: a false one", self.host.alarms)
        spent, final = self.host.spent(), len(self.chain.blocks) - 1 - FINAL_DEPTH
        for id, _, cheque, _ in self.given:
            amount, direct, block = self.collected.get(id, (0, True, 0))
            is_over = block <= final if amount else self.chain.blocks[max(final, 0)].time > cheque.deadline
            require(spent[id] >= (amount if is_over and direct else cheque.ceiling), "7 freed without proof", id)
        require(sum(spent.values()) <= BUDGET, "3 the budget is overrun", spent)

    def _require_not_lowered(self, before, after, cheque):
        if after.permit_nonce > before.permit_nonce and not self.was_lied_to:
            require(cheque.ceiling > before.allowance, "allowance: a payment's permit lowered it", cheque)

    def _is_live(self, cheque):
        return self.signer.now // 1000 <= cheque.deadline and cheque.nonce not in self.chain.head.used

    def _is_under_way(self, cheque):
        return self._is_live(cheque) and cheque.permit and cheque.permit.nonce == self.chain.head.permit_nonce

    def _block(self):
        return self.chain.begin(self.signer.now // 1000)

    def _picked(self, items, back):
        return [items[-1 - back % len(items)]] if items else []

    def _replica(self, name):
        if name not in self.replicas:
            self.replicas[name] = Replica(self.signer, name)
        return self.replicas[name]


class Generator:
    def __init__(self, random, simulation):
        self._random, self._take, self._ceilings = random, simulation.take, {}
        self._is_hostile = random.random() < 0.25  # a lie or a theft excuses much, so most runs have neither

    def run(self):
        moves = {self._buy: 9, self._serve: 4, self._sell: 9, self._watch: 5, self._pass: 4, self._operate: 2}
        self._move(moves | {self._misbehave: 2}, 30)

    def _move(self, weights, times):
        for move in self._random.choices(list(weights), weights.values(), k=times):
            move(self._random.choice)

    def _buy(self, one_of):
        id = one_of([f"r{len(self._ceilings)}"] * 3 + list(self._ceilings)[-2:])
        ceiling = self._ceilings.setdefault(id, one_of([20_000, 50_000, 100_000]))
        schemes = one_of([("upto",)] * 8 + [("exact",), ("exact", "upto")])
        self._take("send", id, ceiling, schemes, one_of([0, 0, 1]), replica := one_of(REPLICAS))
        crash = "commit", replica, self._random.randint(1, 25)
        self._take(*one_of([*[("finish",)] * 6, ("commit", replica), ("commit", replica), crash]))

    def _serve(self, one_of):
        name = one_of(REPLICAS)
        crash = "commit", name, self._random.randint(1, 14)
        self._take(*one_of([("commit", name), ("device", name), ("finish",), ("restart", name), crash]))

    def _sell(self, one_of):
        which = one_of([0, 0, 0, 1, 2, 3])
        settle = "settle", which, one_of([0, 30, 70, 100]), one_of([True, True, False])
        step = one_of([settle] * 5 + [("claim", which, one_of([0, 1])), ("use_permit_alone", 0)])
        self._take(*step)
        if step[0] == "claim":  # the agent's next call follows at once
            self._take("send", f"after {len(self._ceilings)}", 20_000)
            self._take("finish")

    def _watch(self, one_of):
        self._take(one_of(["look", "look", "book"]))

    def _pass(self, one_of):
        self._take("wait", one_of([1, 1, 30, LONGEST - 1, LONGEST]) * SECOND)

    def _operate(self, one_of):
        self._take("permit", one_of([0, 60_000, 200_000, 200_000, 900_000]))
        if one_of([True, True, True, False]):
            self._take("mine_permit", one_of([0, 0, 0, 1]))
        self._take("retry", one_of([0, 0, 1]))

    def _misbehave(self, one_of):
        if self._is_hostile and one_of([True, False]):
            self._take("steal", one_of([1, 15_000]))
        else:
            lie = (one_of([0, 10**30]), one_of([0, 1, 2**255])) if self._is_hostile else None
            self._take("node", one_of([0, 0, 1, 2]), one_of([True, False]), lie)
