"""Draws a run's steps. Each seed dwells on a few subjects, so that rare steps meet each other often."""

from tests.simulation import policies
from tests.simulation.world import (
    ADDRESSES,
    AGENTS,
    CREDENTIALS,
    DAY,
    FEBRUARY,
    HOUR,
    MINUTE,
    NETWORKS,
    ON_LEDGER,
    REPLICAS,
    SECOND,
    SELLERS,
    TEAMS,
    TOKENS,
    TREASURY,
    WALLETS_OF,
)

MOVES = 36
_PATHS = ("/a", "/a", "/b/1", "/b/1/2", "/c")
_WAITS = (1, SECOND, 7 * SECOND, 15 * SECOND, 30 * SECOND, MINUTE - 1, MINUTE, 5 * MINUTE, 10 * MINUTE, HOUR)


class Generator:
    def __init__(self, chance, simulation):
        self.chance, self.sim, self.pick = chance, simulation, chance.choice
        self.subjects = chance.sample(list(policies.EDITS), chance.randint(1, 3))
        self.agents = chance.sample(AGENTS, self.pick((1, 1, 2, 3)))
        self.replicas = REPLICAS[: self.pick((1, 1, 2))]
        self.tokens = chance.sample(list(TOKENS), 4 if "tokens" in self.subjects else self.pick((1, 2)))
        self.haste = self.pick((0.1, 0.5, 0.9))  # how often a call is seen through before the next move
        self.offers_rate = self.pick((0, 0, 0.5))
        self.sent, self.opened = [], {}
        always = {self.buy: 8, self.retry: 5, self.advance: 10, self.answer: 8, self.wait: 2, self.edit: 3}
        sometimes = {
            self.freeze: 2,
            self.owners: 2,
            self.chain: 5,
            self.restart: 1,
            self.beat: 2,
            self.restore: 2,
            self.hang_up: 1,
            self.dismiss: 0.3,
            self.lose_entry: 1,
            self.flood: 0.5,
            self.requote: 4,
            self.change_terms: 3,
            self.renew: 4,
            self.edit_while_signing: 3,
            self.task: 4,
            self.read: 4,
            self.correct: 2,
            self.rotate: 1.5,
            self.transfer: 2,
        }
        self.moves = always | {move: weight for move, weight in sometimes.items() if chance.random() < 0.45}
        if "routes" in self.subjects:
            self.moves[self.sign_in] = 3
        if {"routes", "approvals", "pins"} & set(self.subjects):
            self.moves[self.grant] = 3
        if "tokens" in self.subjects:
            self.moves[self.change_terms] = 6
        self.fault_rate, self.device_fault_rate = self.pick((0, 0, 0.1, 0.25)), self.pick((0, 0.1, 0.4))

    @property
    def records(self):
        return self.sim.model.records

    def run(self):
        self.sim.apply(policies.opening(self.chance, self.subjects, self.agents))
        for network in self.chance.sample(list(NETWORKS), self.pick((0, 1, 2, 2))):
            self.sim.node(network)
        for name in self.replicas if len(self.replicas) > 1 else ():
            self.sim.beat(name)
        for move in self.chance.choices(list(self.moves), self.moves.values(), k=MOVES):
            move()
            if self.odds(0.15):
                self.unblock()

    def unblock(self):
        """Little can be learned while everything is refused."""
        if ("all", "restored") in self.records.freezes:
            self.sim.confirm()
        elif ("all", "") in self.records.freezes:
            self.sim.unfreeze("all")
        elif self.sim.signer.owners and not self.records.mandated:
            self.sim.apply({})

    def odds(self, probability):
        return self.chance.random() < probability

    def maybe_fail(self):
        if self.odds(self.fault_rate):
            kind = self.pick(("disk", "bug", "refusal", "crash"))
            late = kind in ("disk", "crash") and self.odds(0.3)
            self.sim.fail(kind, "commit" if late else self.chance.randrange(self.pick((8, 16, 40))))

    def buy(self, agent=None):
        agent = agent or self.pick(self.agents)
        purchase = {"agent": agent, "id": self.new_id(agent, f"r{len(self.sent)}"), "seller": self.pick(SELLERS)}
        purchase |= {"cents": self.pick((10, 10, 10, 20, 20, 30)), "path": self.pick(_PATHS)}
        purchase |= {"token": self.pick(self.tokens)} | self.in_a_task(agent, 0.8)
        if (pinned := self.records.addresses(purchase["seller"])) and pinned != [purchase["seller"]]:
            purchase["pay_to"] = self.pick(pinned)
        if self.odds(self.offers_rate):
            others = [(self.pick(list(TOKENS)), self.pick((10, 10, 20, 30))) for _ in range(self.pick((1, 2)))]
            purchase["other_offers"] = tuple(others)
        if self.sent and self.odds(0.1):
            purchase["id"] = self.pick(self.sent)["id"]  # perhaps another agent's
        self.sent.append(purchase | self.oddity(agent) if self.odds(0.25) else purchase)
        self.send(self.sent[-1])

    def new_id(self, agent, plain):
        return plain

    def whose_task(self, agent):
        return {}

    def oddity(self, agent):
        key, values = self.pick(
            [
                ("cents", (0, 1, 11, 21, 50, 51, 100)),
                ("pay_to", list(ADDRESSES)),
                ("path", _PATHS),
                ("token", list(TOKENS)),
                ("seller", SELLERS),
                ("caller", [name for name, agents in CREDENTIALS.items() if agent in agents]),
                ("timeout", (10, 60, 3600)),
                ("max_cents", (10, 20)),
                ("quote_age", (MINUTE, MINUTE + 1)),
            ]
        )
        return {key: self.pick(values)}

    def retry(self):
        held = {each.key for each in self.records.approvals.values() if each.state != "used"}
        likely = [each for each in self.sent if (each["agent"], each["id"]) in held] if self.odds(0.5) else []
        if self.sent:
            purchase = self.pick(likely or self.sent[-self.pick((2, 6, 99)) :])
            purchase = purchase | self.in_a_task(purchase["agent"], 0.3)
            self.send(purchase | self.oddity(purchase["agent"]) if self.odds(0.2) else purchase)

    def lately_signed(self):
        signed = {each.key for each in self.sim.model.released[-2:]}
        return [each for each in self.sent if (each["agent"], each["id"]) in signed] or self.sent

    def change_terms(self):
        if earlier := self.lately_signed():
            purchase = self.pick(earlier)
            key, values = self.pick([("token", list(TOKENS)), ("pay_to", SELLERS)])
            self.send(purchase | {key: self.pick([each for each in values if each != purchase.get(key)])})

    def renew(self):
        """A signature runs out, or nearly, and its request is sent again."""
        if earlier := self.lately_signed():
            self.sim.wait(self.pick((5 * MINUTE - 5 * SECOND, 5 * MINUTE - 5 * SECOND, 6 * MINUTE, 20 * MINUTE, DAY)))
            self.send(purchase := self.pick(earlier))
            if self.odds(0.4):
                self.sim.finish()
                self.sim.settle(purchase["id"], self.pick((0, -1)))
                self.sim.reconcile()

    def requote(self):
        if earlier := self.lately_signed():
            changes = {"cents": self.pick((5, 10, 15, 20, 30)), "max_cents": self.pick((30, 30, None))}
            self.sent.append(self.pick(earlier) | changes | {"requote": True})
            self.send(self.sent[-1])

    def sign_in(self):
        agent = self.pick(self.agents)
        asked = {
            "agent": agent,
            "id": self.new_id(agent, f"s{len(self.sim.steps)}"),
            "seller": self.pick(SELLERS),
            "sign_in": True,
        }
        self.send(asked | self.in_a_task(agent, 0.5))

    def in_a_task(self, agent, probability):
        names = [name for name, task in self.sim.tasks.items() if task.agent == agent]
        if self.odds(0.85):
            names = [name for name in names if not self.records.has_ended(self.sim.tasks[name].id, self.sim.signer.now)]
        return {"task": self.pick(names[-self.pick((1, 3)) :])} if names and self.odds(probability) else {}

    def task(self):
        self.maybe_fail()
        if self.opened and self.odds(0.25):
            self.sim.close_task(self.pick(list(self.opened)), self.pick(("itself", "agent", "operator")))
        elif self.opened and self.odds(0.15):
            self.sim.open_task(**self.pick(list(self.opened.values())))
        else:
            agent, name = self.pick(self.agents), f"t{len(self.opened)}"
            opening = {"name": name, "agent": agent, "budget": self.pick((20, 30, 50, 100))} | self.whose_task(agent)
            if parent := self.in_a_task(agent, 0.7).get("task"):
                opening["parent"] = parent
            names = [policies.payee_name(self.records.policy, seller) or seller for seller in SELLERS]
            options = {
                "life": ("1m", "10m"),
                "payees": (tuple(names[:2]), tuple(names)),
                "prices": ({names[0]: {"/a": 20}}, {names[0]: {"/b/{id}": 10, "/a": 30}, names[1]: {"/*": 20}}),
                "unlisted": ("ask",),
                "max_payment": (10, 20),
                "max_payments": (1, 3),
                "caller": [name for name, agents in CREDENTIALS.items() if agent in agents],
            }
            odds = {"unlisted": 0.5}
            opening |= {key: self.pick(values) for key, values in options.items() if self.odds(odds.get(key, 0.2))}
            self.opened[name] = opening
            self.sim.open_task(**opening)
            self.buy(agent)

    def resend(self, agent, id):
        for purchase in [each for each in self.sent if (each["agent"], each["id"]) == (agent, id)][-1:]:
            change = self.pick((0, 0, 0, 0, -1, 1))
            self.send(purchase | {"cents": max(purchase["cents"] + change, 0)})

    def flood(self):
        if self.sent:
            purchase = self.pick(self.sent)
            for number in range(self.pick((3, 7))):
                self.sim.send(**purchase | {"id": f"{purchase['id']}-{number}"})

    def send(self, purchase):
        name = self.pick(self.replicas)
        self.sim.send(**purchase | ({"to": name} if name != REPLICAS[0] else {}))
        if self.odds(self.haste):
            self.commit(name)
            if self.odds(0.8) and (prompts := self.prompts()):
                self.device(prompts[-1])
                if self.odds(0.8):
                    self.commit(name)

    def prompts(self):
        return [prompt for replica in self.sim.replicas.values() for prompt in replica.prompts]

    def advance(self):
        if (prompts := self.prompts()) and self.odds(0.5):
            for prompt in self.chance.sample(prompts, self.chance.randint(1, len(prompts))):
                self.device(prompt)
        elif busy := [name for name, replica in self.sim.replicas.items() if replica.loop.is_busy]:
            self.commit(self.pick(busy))

    def commit(self, name):
        self.maybe_fail()
        self.sim.commit(name)

    def device(self, prompt):
        purchase = prompt.call.purchase
        faults = ("timeout", "wrong key", *(["rejected"] * 2 if purchase.agent == ON_LEDGER else ()))
        self.sim.device(purchase.id, *([self.pick(faults)] if self.odds(self.device_fault_rate) else ()))

    def answer(self):
        approvals = list(self.records.approvals.values())
        waiting = [each for each in approvals if each.is_(self.sim.signer.now, "pending", "approved")]
        if approvals := approvals if self.odds(0.1) else waiting:
            agent, id = self.pick(approvals).key
            self.maybe_fail()
            if self.odds(0.3):
                self.sim.deny(id)
            else:
                self.sim.approve(id, self.pick(("shell", "shell", "pat", "sam")), self.odds(0.3))
            if self.odds(0.3):
                self.pick((self.wait, self.wait, self.edit))()
            if self.odds(0.6):
                self.resend(agent, id)

    def grant(self):
        """A job is held twice and approved for the rest of it. Then it, or a neighbour, asks for much the same."""
        agent, name, seller = self.pick(self.agents), f"t{len(self.opened)}", self.pick(SELLERS)
        listed = policies.payee_name(self.records.policy, self.pick((seller, "shop", "news"))) or seller
        terms = {"prices": {listed: {"/a": 30}}, "unlisted": "ask"} if self.odds(0.7) else {}
        self.opened[name] = {"name": name, "agent": agent, "budget": 100, **terms, **self.whose_task(agent)}
        self.sim.open_task(**self.opened[name])
        prefix = f"{customer}/" if (customer := self.opened[name].get("customer")) else ""
        first = {"agent": agent, "seller": seller, "cents": self.pick((20, 30)), "path": "/c", "task": name}

        def again(**changes):
            self.sent.append(first | {"id": f"{prefix}r{len(self.sent)}"} | changes)
            self.send(self.sent[-1])
            return self.sent[-1]["id"]

        asked, _ = again(), again(cents=self.pick((10, 30)))
        self.sim.finish()
        for person in self.pick((["shell"], ["pat", "sam"])):
            self.sim.approve(asked, person, self.odds(0.85))
        for _ in range(2):
            others = {"cents": 10}, {"path": "/b/1"}, {"path": "/a"}, self.in_a_task(agent, 1), self.oddity(agent)
            again(**self.pick(({}, *others)))
            if self.odds(0.2):
                self.sim.deny(asked)

    def wait(self):
        self.sim.wait(self.pick(_WAITS))

    def edit(self):
        self.maybe_fail()
        self.sim.apply(
            policies.edit(self.chance, self.subjects if self.odds(0.8) else list(policies.EDITS), self.agents)
        )

    def edit_while_signing(self):
        self.while_signing(self.edit)

    def while_signing(self, move):
        haste, self.haste = self.haste, 0
        self.buy()
        self.haste = haste
        for name in self.replicas:
            self.commit(name)
        move()

    def freeze(self):
        self.maybe_fail()
        if (frozen := [each for each in self.records.freezes if each[1] != "restored"]) and self.odds(0.7):
            self.sim.unfreeze(*self.pick(frozen))
        else:
            subjects = {"all": [""], "agent": self.agents, "payee": SELLERS, "address": SELLERS}
            subjects |= {"team": TEAMS} if "teams" in self.subjects else {}
            kind = self.pick([*subjects, *["team"] * 4 * ("team" in subjects)])
            self.sim.freeze(kind, self.pick(subjects[kind]))

    def owners(self):
        if self.sim.signer.owners and not self.records.mandated and self.odds(0.5):
            self.sim.apply({})
        else:
            self.sim.owners(not self.sim.signer.owners)

    def chain(self):
        released, roll = self.sim.model.released, self.chance.random()
        if roll < 0.4 and released:
            self.sim.settle(self.pick(released[-4:]).key[1], self.pick((0, -1)))
        elif roll < 0.5 and released:
            self.sim.cancel(self.pick(released).key[1])
        elif 0.5 <= roll < 0.55:
            self.sim.steal(self.pick(self.agents), self.pick(list(ADDRESSES)), 10, self.pick(self.tokens))
        else:
            self.maybe_fail()
            self.sim.reconcile()

    def read(self):
        agent = self.pick(self.agents)
        self.sim.read(agent, self.pick(self.tokens), self.pick((0, 10, 20, 30, 50, 50, None)))
        self.buy(agent)

    def correct(self):
        if self.odds(0.2):
            self.sim.steal(self.pick(self.agents), self.pick(list(ADDRESSES)), 20, self.pick(self.tokens))
            self.sim.reconcile()
        elif self.odds(0.3):
            self.sim.wait(5 * MINUTE)
        if payments := list(self.records.payments.values()):
            payment = self.pick(payments[-self.pick((1, 4)) :])
            self.maybe_fail()
            if payment.family == payment.id and self.odds(0.8):
                self.sim.assign(payment.id, self.pick(("agent", "nobody")))
            else:
                self.sim.refund(payment.id, self.pick((5, 10, 10, 20)))
                self.resend(*payment.key)

    def restart(self):
        self.sim.restart(name := self.pick(self.replicas))
        self.sim.beat(name)

    def beat(self):
        self.sim.beat(self.pick(self.replicas))

    def restore(self):
        if ("all", "restored") in self.records.freezes:
            self.sim.confirm()
        elif not self.sim.backup or self.odds(0.3):
            self.sim.back_up()
        else:
            self.sim.restore()
            if self.odds(0.7):
                self.sim.reconcile()
            if self.odds(0.8):
                self.sim.confirm()

    def hang_up(self):
        if self.sim.calls:
            self.sim.hang_up(self.pick(list(self.sim.calls)).purchase.id)

    def dismiss(self):
        self.maybe_fail()
        if self.odds(0.6):
            self.sim.revoke(self.pick(list(CREDENTIALS)))
        else:
            self.sim.remove(self.pick(AGENTS))

    def rotate(self):
        self.maybe_fail()
        self.sim.rotate(self.pick(self.agents), self.odds(0.3))
        self.pick((self.renew, self.renew, self.transfer, self.retry))()

    def transfer(self):
        agent = self.pick(self.agents)
        source = self.pick((TREASURY, *WALLETS_OF[agent][: self.records.rotations[agent] + self.odds(0.2)]))
        target = self.records.wallet(agent) if self.odds(0.8) else self.pick(WALLETS_OF[self.pick(AGENTS)])
        if self.odds(0.2):
            self.sim.clear_alarm(self.pick((source, target)))
        self.maybe_fail()
        self.sim.transfer(source, target, self.pick((100, 200)), self.odds(0.7))
        if self.odds(0.5):
            self.sim.reconcile()

    def lose_entry(self):
        if released := self.sim.model.released:
            agent, id = self.pick(released[-4:]).key
            self.sim.lose_entry(id)
            self.resend(agent, id)


class GatewayGenerator(Generator):
    """The same, for agents that have customers, and with more jobs that want the same things."""

    CUSTOMERS = ("acme", "acme", "beta")

    def __init__(self, chance, simulation):
        super().__init__(chance, simulation)
        self.agents = self.agents[:2]
        self.moves |= {self.set_customer: 4, self.set_while_signing: 2, self.freeze_customer: 1, self.namesake: 3}
        self.moves |= {self.task: 3, self.another_job: 6 if "duplicates" in self.subjects else 1, self.new_table: 2}
        if "routes" in self.subjects:
            self.moves[self.come_back] = 6

    def run(self):
        self.sim.apply({f"{agent}.customers": self.table() for agent in self.agents})
        super().run()

    def table(self):
        budgets = policies.some_budgets(self.chance)
        return budgets, self.pick(({}, dict.fromkeys(budgets, 100), dict.fromkeys(budgets, 100), {"month": 100}))

    def new_table(self):
        self.maybe_fail()
        # The model counts each customer's denials apart, as the signer does only while the agent has customers.
        self.sim.apply(
            {
                f"{self.pick(self.agents)}.customers": None
                if "risks" not in self.subjects and self.odds(0.2)
                else self.table()
            }
        )

    def edit(self):
        self.maybe_fail()
        self.sim.apply(policies.edit(self.chance, self.subjects, self.agents))

    def customer(self, agent):
        """Now and then, it is named where it must not be, or left out where it must be."""
        return self.pick(self.CUSTOMERS) if (f"{agent}.customers" in self.records.policy) != self.odds(0.05) else None

    def new_id(self, agent, plain):
        return f"{customer}/{plain}" if (customer := self.customer(agent)) else plain

    def whose_task(self, agent):
        return {"customer": self.customer(agent)}

    def set_customer(self):
        self.maybe_fail()
        change = self.pick(
            ({"active": self.odds(0.6)}, {"budgets": {}}, *[{"budgets": policies.some_budgets(self.chance)}] * 3)
        )
        self.sim.set_customer(self.pick(self.agents), self.pick(self.CUSTOMERS), **change)

    def set_while_signing(self):
        self.while_signing(self.set_customer)

    def freeze_customer(self):
        self.maybe_fail()
        subject = f"{self.pick(self.agents)}/{self.pick(self.CUSTOMERS)}"
        (self.sim.unfreeze if ("customer", subject) in self.records.freezes else self.sim.freeze)("customer", subject)

    def namesake(self):
        """The same request under the same id, perhaps for another customer."""
        if self.sent:
            earlier = self.pick(self.sent[-3:])
            self.sent.append(earlier | {"id": self.new_id(earlier["agent"], earlier["id"].rpartition("/")[2])})
            self.send(self.sent[-1])

    def another_job(self):
        """Two jobs of one customer buy the same thing."""
        agent, seller = self.pick(self.agents), self.pick(SELLERS)
        customer = self.customer(agent)
        for _ in range(2):
            name = f"t{len(self.opened)}"
            self.opened[name] = {"name": name, "agent": agent, "budget": 50, "customer": customer}
            self.sim.open_task(**self.opened[name])
            id = "/".join(filter(None, (customer, f"r{len(self.sent)}")))
            self.sent.append({"agent": agent, "id": id, "seller": seller, "cents": 10, "task": name})
            self.send(self.sent[-1])
            self.sim.finish()
            if self.odds(0.6):
                self.sim.deliver(id)

    def come_back(self):
        """Someone signs in for what was just bought."""
        for earlier in self.lately_signed()[-1:]:
            route = {key: earlier[key] for key in ("agent", "seller", "path") if key in earlier}
            self.send(route | {"id": self.new_id(earlier["agent"], f"s{len(self.sim.steps)}"), "sign_in": True})


def archiving(base):
    class Archiving(base):
        """Much happens in January's last minutes, which are then archived while the run goes on."""

        def run(self):
            usual, self.moves = self.moves, {move: weight for move, weight in self.moves.items() if move != self.renew}
            self.moves |= {self.task: 4, self.chain: 4, self.correct: 1, self.pay_whole: 6}
            super().run()
            self.sim.finish()
            self.sim.wait(DAY + self.pick((0, 10 * MINUTE, HOUR)))
            self.moves = usual | {self.archive: 6, self.look_back: 3, self.come_again: 6, self.chain: 4}
            for move in self.chance.choices(list(self.moves), self.moves.values(), k=MOVES):
                move()
                self.unblock()

        def wait(self):
            self.sim.wait(self.pick(_WAITS[:6] if self.sim.signer.now < FEBRUARY else _WAITS))

        def pay_whole(self):
            self.buy()
            self.sim.finish()
            if self.odds(0.7):
                self.sim.settle(self.sent[-1]["id"])

        def archive(self):
            if self.odds(0.5):
                self.sim.fail(self.pick(("disk", "crash")), self.chance.randrange(80, 250))
            self.sim.archive()

        def look_back(self):
            """A window that no earlier policy had."""
            agent, seller = self.pick(self.agents), self.pick(SELLERS)
            key = self.pick(("all.budgets", f"{agent}.budgets", f"{agent}.payee_budgets", f"{seller}.budgets"))
            self.sim.apply({key: {"720h": self.pick((20, 50, 100, 200))}})
            self.buy(agent)

        def come_again(self):
            if self.sent:
                self.send({key: value for key, value in self.pick(self.sent).items() if key != "task"})

    return Archiving
