"""The searches of today's code: of the gate, of a gateway's customers there, of whole purchases, and of metering."""

from collections import Counter
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation import generator, policies, simulation
from tests.simulation.adapter import Signer
from tests.simulation.metered import restore
from tests.simulation.metered import simulation as metered
from tests.simulation.purchases.adapter import Daemon
from tests.simulation.purchases.generator import Generator
from tests.simulation.purchases.simulation import Simulation
from tests.simulation.search import Search, describe

_MEMORY = Path("/dev/shm")


@contextmanager
def open_signer(postgres_url=None):
    with TemporaryDirectory(dir=_MEMORY if _MEMORY.is_dir() else None) as folder:
        signer = Signer(postgres_url or f"{folder}/signerd.db", policies.toml(policies.FIRST))
        with closing(signer):
            yield signer


def of_the_gate(signer):
    return Search(partial(simulation.Simulation, signer), generator.Generator)


def of_customers(signer):
    return Search(partial(simulation.Simulation, signer), generator.GatewayGenerator)


def of_archives(signer):
    def either(chance, sim):
        return generator.archiving(chance.choice((generator.Generator, generator.GatewayGenerator)))(chance, sim)

    return Search(partial(simulation.Simulation, signer), either)


def of_purchases(signer):
    return Search(partial(Simulation, signer, Daemon), Generator)


def of_metering(signer):
    return Search(partial(metered.Simulation, signer), metered.Generator)


def of_restores(signer):
    return Search(partial(restore.Simulation, signer), restore.Generator)


def run_seeds(search, seeds):
    """Fails with the fewest steps that break a promise. Returns how often each step and outcome came up."""
    reached = Counter()
    for seed in seeds:
        run = search.run(seed)
        assert not run.broken, describe(seed, search.shrink(run))
        reached += run.reached
    return reached
