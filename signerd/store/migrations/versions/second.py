"""Format 2."""

import importlib
import pkgutil

from signerd.store.migrations import parts

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for part in pkgutil.iter_modules(parts.__path__):
        importlib.import_module(f"{parts.__name__}.{part.name}").upgrade()
