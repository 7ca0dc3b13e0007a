"""Draws a run's steps. A few equal requests are made again and again, so that tries meet each other often."""

from tests.simulation.world import MINUTE, REPLICAS, SECOND

MOVES = 16
_WAITS = (5, 30, 200, SECOND, 3 * SECOND, 8 * SECOND, 35 * SECOND, 2 * MINUTE, 4 * MINUTE, 6 * MINUTE, 20 * MINUTE)
_PAUSES = (25, 40, 200, 200, 2 * SECOND, 15 * SECOND, 35 * SECOND, 35 * SECOND, 35 * SECOND, 4 * MINUTE)
_STALLS = (0, 0, 0, 0, 500, 3 * SECOND, 12 * SECOND, 31 * SECOND)
_ANSWERS = ("deliver", "deliver", 503, 504, 400, 402, 429, "requote", "hang up", "break off")
_DIFFERENCES = ({"path": "/a?b"}, {"body": "other"}, {"user": "pat"}, {"method": "PUT"}, {"id": "own"}, {"id": "own"})
_CALLS = ("Authorize", "Authorize", "ReportTries", "ReportTries", "KeepTries")
_MISHAPS = ("lost", "late", "late and lost", "answer lost", "answer late")


class Generator:
    def __init__(self, chance, simulation):
        self.chance, self.sim, self.pick = chance, simulation, chance.choice
        self.processes = self.pick((["one"], ["one"], ["one", "two"], ["one", "two", "worker", "other"]))
        self.answers = chance.sample(_ANSWERS, self.pick((2, 4, 10))) + ["job"] * self.pick((0, 0, 1, 8, 20))
        self.wish = {"method": self.pick(("GET", "POST"))}
        self.held = self.odds(0.3)
        self.moves = {self.ask: 8, self.wait: 3, self.poll: 8 * ("job" in self.answers), self.decide: 5 * self.held}
        sometimes = {self.leave: 2, self.kill: 2, self.mishap: 4, self.cut: 1, self.restart: 1.5, self.chain: 3}
        self.moves |= {move: weight for move, weight in sometimes.items() if self.odds(0.45)}

    def odds(self, probability):
        return self.chance.random() < probability

    def run(self):
        self.sim.policy(self.pick((30, 60, 1000, 1000, 1000)), 20 if self.held else None)
        self.sim.set_seller(timeout=self.pick((30, 30, 300)), rotates=self.odds(0.25), serves_again=self.odds(0.7))
        for move in self.chance.choices(list(self.moves), self.moves.values(), k=MOVES):
            move()

    def act(self, answers):
        answer, stall = self.pick(answers), self.pick(_STALLS)
        return answer, self.odds(0.6), *((stall, 0) if self.odds(0.8) else (0, stall))

    def caller(self):
        options = {"by": self.pick(self.processes)}
        return options | ({"patience": self.pick((25, 40, 80, 2 * SECOND, 10 * SECOND))} if self.odds(0.15) else {})

    def ask(self):
        options = self.wish | self.caller()
        if self.odds(0.2):
            options |= self.pick(_DIFFERENCES)
        if options["by"] == "worker":
            options.pop("id", None)  # an id that is in use outside a task is closed to it
        options |= {"max_cents": 40} if self.odds(0.5) else {}
        options |= {"wait_for_approval": 5} if self.held and self.odds(0.3) else {}
        acts = [self.act(self.answers) for _ in range(self.pick((1, 1, 2)))]
        self.sim.ask(f"t{len(self.sim.tries)}", *acts, **options)
        self.pause()

    def poll(self):
        tries = self.sim.tries.values()
        done = {each.wish.path for each in tries if each.job and each.status == 200}
        if jobs := [each for each in tries if each.location and each.location not in done]:
            if self.odds(0.3):
                self.pick((self.wait, self.chain))()
            act = self.act(("job", "job", "job", "deliver", 503, "hang up", "break off"))
            options = self.caller() | ({"with_id": True} if self.odds(0.3) else {})
            self.sim.poll(f"t{len(tries)}", self.pick(jobs[-2:]).name, act, **options)
            self.pause()

    def pause(self):
        """Often long enough for the try to end, and sometimes not."""
        if self.odds(0.85):
            self.sim.wait(self.pick(_PAUSES))

    def wait(self):
        self.sim.wait(self.pick(_WAITS))

    def decide(self):
        if held := [each.name for each in self.sim.tries.values() if any(a.approval for a in each.answers)]:
            self.sim.decide(self.pick(held[-2:]), self.odds(0.85))
            if self.odds(0.7):
                self.ask()
                self.poll()

    def leave(self):
        if working := [each.name for each in self.sim.tries.values() if each.ended > self.sim.loop.now]:
            self.sim.leave(self.pick(working))

    def kill(self):
        self.sim.kill(self.pick(self.processes))

    def mishap(self):
        method, what = (
            self.pick(_CALLS),
            self.pick(_MISHAPS),
        )
        # The client tries both daemons, and each twice.
        for _ in range(self.pick((1, 1, 4)) if "lost" in what else 1):
            self.sim.mishap(method, what)

    def cut(self):
        self.sim.cut(self.pick(self.processes), self.pick((500, 6 * SECOND, 20 * SECOND)))

    def restart(self):
        down = self.pick((0, 0, SECOND, 8 * SECOND))
        for name in self.chance.sample(REPLICAS, self.pick((1, 2))):
            self.sim.restart(name, down)

    def chain(self):
        self.sim.collect() if self.odds(0.3) else self.sim.reconcile()
