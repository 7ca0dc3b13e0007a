"""From a seed to a run, and from a run that breaks a promise to the fewest steps that still do."""

import random
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tests.simulation import policies
from tests.simulation.adapter import Signer
from tests.simulation.generator import Generator
from tests.simulation.simulation import Simulation
from tests.simulation.world import Broken

_MEMORY = Path("/dev/shm")


class Run(NamedTuple):
    steps: list
    reached: dict
    broken: Broken | None


@contextmanager
def open_signer(postgres_url=None):
    with TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder:
        signer = Signer(postgres_url or f"{folder}/signerd.db", policies.toml(policies.FIRST))
        with closing(signer):
            yield signer


def run_seed(signer, seed):
    return _run(signer, lambda simulation: Generator(random.Random(seed), simulation).run())


def replay(signer, steps):
    def take(simulation):
        for name, arguments, options in steps:
            getattr(simulation, name)(*arguments, **options)

    return _run(signer, take)


def shrink(signer, run):
    """Leaves out steps, then keys of policy edits, for as long as the same promise breaks."""

    def still_breaks(steps):
        broken = replay(signer, steps).broken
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
    return replay(signer, steps)


def describe(seed, run):
    """The steps are Python, and can be pasted into a test."""
    lines = [f"Seed {seed}: {run.broken or 'every promise held'}"]
    for name, arguments, options in run.steps:
        written = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in options.items())]
        lines.append(f"    sim.{name}({', '.join(written)})")
    return "\n".join(lines)


def _run(signer, take_steps):
    with closing(Simulation(signer)) as simulation:
        try:
            take_steps(simulation)
            simulation.end()
        except Broken as broken:
            return Run(simulation.steps, simulation.model.reached, broken)
        return Run(simulation.steps, simulation.model.reached, None)
