"""Takes one step at a time, sees from outside what it did, and puts that to the model."""

from collections import Counter
from dataclasses import dataclass, field

from tests.simulation.adapter import Refusal, Replica
from tests.simulation.chain import Chain
from tests.simulation.devices import AGENT_OF
from tests.simulation.disk import Crash
from tests.simulation.model import Model
from tests.simulation.world import Failed, Held, Signed, SignedIn, require


@dataclass
class Observed:
    transfers: list = field(
        default_factory=list
    )  # each call that went to a device, and its message once it was its turn
    answered: list = field(default_factory=list)
    unheard: list = field(default_factory=list)  # the buyers of calls whose answers may have been lost
    payments: list = field(default_factory=list)
    approvals: list = field(default_factory=list)
    entries: list = field(default_factory=list)  # those that the journal gained
    replica: str | None = None  # the one that took the step
    reconciled: bool = False
    fault: str | None = None
    excuse: str | None = None  # for any call that failed


class Harness:
    def __init__(self, signer):
        signer.reset()
        self.signer, self.chain = signer, Chain()
        self.model = Model(signer, self.chain)
        self.reached = self.model.reached
        self.calls = {}  # those under way, with their tasks
        self.replicas = {}
        self._transfers, self._hung_up, self._fault = [], [], None
        self._journal_seq = signer.disk.journal(0)[-1]["seq"]

    @property
    def records(self):
        return self.model.records

    @property
    def lacks_mandate(self):
        return bool(self.signer.owners) and not self.records.mandated

    def close(self):
        for name in list(self.replicas):
            self._kill(name)

    def _take(self, action):
        faults, observed = self.signer.faults, Observed()
        self._observed, statements = observed, faults.statements
        faults.arm(*self._fault or ())
        self._fault = None
        try:
            action()
        except Crash:
            assert faults.struck == "crash"
        if fault := faults.struck:
            observed.fault = fault
            observed.unheard += [call.purchase.buyer for call in self.calls]
            self.model.reached[f"fault: {fault}"] += 1
        if fault == "crash":
            self._kill(observed.replica)
        faults.arm()
        for call, task in list(self.calls.items()):
            if task.done():
                call.answer = self.calls.pop(call).result()
                observed.answered.append(call)
        if faults.statements > statements or observed.answered or self._transfers:
            self._check(observed)

    def _check(self, observed):
        disk, records = self.signer.disk, self.records
        observed.transfers, self._transfers[:] = self._transfers[:], []
        observed.unheard += [call.purchase.buyer for call in self._hung_up]
        observed.payments = sorted([*disk.payments(AGENT_OF), *records.archived.values()])
        observed.approvals = disk.approvals()
        observed.excuse = "no owner's signature" if self.lacks_mandate else observed.fault
        self._read_journal()
        unsigned = [each for each in records.payments.values() if not each.signature]
        self.model.check(observed)
        if observed.reconciled:
            self.model.check_reconciled()
        signed = {each.id for each in unsigned if each.signature}
        if signed or any(isinstance(call.answer, Signed | SignedIn) for call in observed.answered):
            require(not self.lacks_mandate, "9 signed under a policy that no owner signed")
        self._check_journal(observed, signed)
        # An owner's signature is checked, against the journal, before any job.
        if observed.fault in ("bug", "refusal") and not self.signer.owners:
            self._check_isolation(observed)

    def _check_journal(self, observed, signed):
        entries, answers = observed.entries, Counter(type(call.answer) for call in observed.answered)
        kinds = Counter(entry["kind"] for entry in entries)
        journaled = {entry["payment"] for entry in entries if entry["kind"] == "payment.signed"}
        require(journaled == signed, "10 signatures and their entries differ", (journaled, signed))
        require(kinds["approval.requested"] + kinds["approval.repeated"] >= answers[Held], "10 a hold has no entry")
        require(kinds["payment.repeated"] + len(signed) >= answers[Signed], "10 a retry has no entry")
        require(kinds["sign_in.signed"] >= answers[SignedIn], "10 a sign-in has no entry")
        counted = sum(entry["count"] for entry in entries if entry["kind"] == "denials.counted" and "code" in entry)
        self.records.journaled_denials += kinds["payment.denied"] + counted
        self.model.reached["denials journaled as counts"] += counted

    def _check_isolation(self, observed):
        """Unless the transaction itself could not begin or end, an exception fails the one job that met it."""
        failed = [call for call in observed.answered if isinstance(call.answer, Failed)]
        hit = {call.purchase.key for call in failed if self.signer.faults.words in call.answer.message}
        require(len(hit) <= 1 or self.signer.faults.struck_the_frame, "12 one job's exception failed others", hit)

    def _operate(self, action, *arguments, may_refuse=False):
        """Whether it took effect, which after a fault only the journal can tell."""
        try:
            self._result = None
            self._result = action(*arguments)
        except (Exception, Crash) as error:
            excused = self.signer.faults.struck or (may_refuse and isinstance(error, Refusal))
            require(excused, f"live: {action.__name__} was refused", repr(error))
            return bool(self._read_journal())
        return True

    def _read_journal(self):
        entries = self.signer.disk.journal(self._journal_seq)
        self._journal_seq += len(entries)
        self._observed.entries += entries
        return entries

    def _replica(self, name):
        self._observed.replica = name
        if name not in self.replicas:
            self.replicas[name] = Replica(self.signer, name, self._transfers)
        return self.replicas[name]

    def _kill(self, name):
        if replica := self.replicas.pop(name, None):
            self.calls = {call: task for call, task in self.calls.items() if call.replica != name}
            self._hung_up = [call for call in self._hung_up if call.replica != name]
            replica.loop.abandon()
