"""Metered payments, then a restore that forgets some of them, and then agents that send every request id again."""

from tests.simulation.metered import simulation
from tests.simulation.metered.adapter import FINAL_DEPTH, Host
from tests.simulation.metered.simulation import LONGEST, POLICY
from tests.simulation.world import MINUTE, REPLICAS, SECOND, require


class Simulation(simulation.Simulation):
    def __init__(self, signer):
        super().__init__(signer)
        self.is_restored = self.is_confirmed = False
        self.paid_before = {}  # what was collected by the time of the confirmation
        self._back_up()

    def end(self):
        """No id that was collected is paid again in the other scheme, and every other one can still be paid."""
        if not self.is_restored:
            return super().end()
        self._node(0, self.chain.is_pruned)
        while not self.is_confirmed:
            require(self.reached["waited to confirm"] < 4 * FINAL_DEPTH, "live: the restore is never confirmed")
            self.reached["waited to confirm"] += 1
            self._wait(11 * MINUTE)
            self._confirm()
        self._finish()
        self._beat()
        for id in [*self.paid_before, "last"] * 2:  # the node is looked at only between calls
            self._send(id, 1, ("exact",))
            self._finish()
        is_spent = self.reached["denial: budget.agent"]
        require("last" in self.schemes or is_spent, "live: no new purchase is signed after a restore")
        problems = self.signer.audit()
        return require(not problems, "10 the audit fails", problems)

    def _back_up(self):
        if not self.is_restored:
            self.backup, self.remembered = self.signer.disk.save(), set(self.host.spent())

    def _restore(self, with_older_policy):
        self.close()
        self.signer.disk.load(self.backup)
        self.host, self.is_restored = Host(self.signer, self.chain), True
        self.host.restore()
        self.backups_policy = POLICY.replace(', "upto"', "") if with_older_policy else POLICY
        self.schemes = {id: scheme for id, scheme in self.schemes.items() if id in self.remembered}

    def _confirm(self):
        """As the manual has it: the books first, and then the newest policy."""
        if self.is_restored and not self.is_confirmed:
            self.signer.apply(self.backups_policy)
            self._look()
            self._book()
            self.signer.apply(POLICY)
            self.is_confirmed = self.host.confirm()
            self.paid_before = dict(self.collected)

    def _ask_again(self, which, scheme, to):
        for given in self._picked(self.given, which) if self.is_confirmed else ():
            self._send(given.id, given.cheque.ceiling, (scheme,), to=to)

    def _receive(self, id, ceiling, permits, signed):
        if self.is_confirmed:
            is_forgotten = id in self.paid_before and id not in self.remembered
            require(not is_forgotten, "4 a purchase that a restore forgot is signed again", id)
            self.reached["signed after a restore"] += 1
        super()._receive(id, ceiling, permits, signed)

    def _refused(self, id, denied):
        if self.is_confirmed and denied.tag == "request.settled":
            require(id in self.collected, "live: an unpaid purchase is refused as paid", id)
            self.reached[f"paid, by {'the books' if denied.transaction else 'a lookup'}"] += 1
        super()._refused(id, denied)

    def _check(self):
        # The books now lack what the model has, and the alarm takes that for theft.
        if not self.is_restored:
            super()._check()


class Generator(simulation.Generator):
    def run(self):
        one_of, before = self._random.choice, {self._buy: 9, self._sell: 9, self._watch: 3, self._pass: 2}
        self._move(before, one_of([0, 5]))
        self._take("back_up")
        self._move(before, 12)
        self._take("restore", one_of([False, False, True]))
        for _ in range(FINAL_DEPTH + 2):
            self._move({self._collect_late: 2, self._watch: 1, self._misbehave: 1}, 1)
            self._take("confirm")
            self._take("wait", one_of([LONGEST // 2, LONGEST, LONGEST]) * SECOND)
        self._take("confirm")
        self._move({self._ask_again: 6, self._serve: 3, self._watch: 2, self._misbehave: 1}, 8)

    def _collect_late(self, one_of):
        self._take("settle", one_of([0, 0, 1]), 30, one_of([True, False]))

    def _ask_again(self, one_of):
        self._take("ask_again", one_of(range(4)), one_of(["exact", "upto"]), one_of(REPLICAS))
