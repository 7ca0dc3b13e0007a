"""From a seed to a run, and from a run that breaks a promise to the fewest steps that still do."""

import random
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from tests.simulation.world import Broken


class Run(NamedTuple):
    steps: list
    reached: dict
    broken: Broken | None


class Search(NamedTuple):
    begin: Callable  # gives a new simulation
    generator: type

    def run(self, seed):
        return self._run(lambda simulation: self.generator(random.Random(seed), simulation).run())

    def replay(self, steps):
        def take(simulation):
            for name, arguments, options in steps:
                getattr(simulation, name)(*arguments, **options)

        return self._run(take)

    def shrink(self, run):
        """Leaves out steps, then keys of policy edits, for as long as the same promise breaks."""

        def still_breaks(steps):
            broken = self.replay(steps).broken
            return broken and broken.promise == run.broken.promise

        steps = run.steps
        for size in (16, 8, 4, 2, 1, 2, 1):
            for start in reversed(range(0, len(steps), size)):
                if still_breaks(fewer := steps[:start] + steps[start + size :]):
                    steps = fewer
        for place, (name, arguments, _) in enumerate(steps):
            for key in arguments[0] if name == "apply" else ():
                changes = {other: value for other, value in steps[place][1][0].items() if other != key}
                if still_breaks(fewer := [*steps[:place], (name, (changes,), {}), *steps[place + 1 :]]):
                    steps = fewer
        return self.replay(steps)

    def _run(self, take_steps):
        with closing(self.begin()) as simulation:
            try:
                take_steps(simulation)
                simulation.end()
            except Broken as broken:
                return Run(simulation.steps, simulation.reached, broken)
            return Run(simulation.steps, simulation.reached, None)


def describe(seed, run):
    """The steps are Python, and can be pasted into a test."""
    lines = [f"Seed {seed}: {run.broken or 'every promise held'}"]
    for name, arguments, options in run.steps:
        written = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
        lines.append(f"    sim.{name}({', '.join(written)})")
    return "\n".join(lines)
