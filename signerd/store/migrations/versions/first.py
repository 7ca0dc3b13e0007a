"""The first format."""

import importlib
import pkgutil

from alembic import op

from signerd.store import tables

revision = "0001"
down_revision = None


def upgrade() -> None:
    for module in pkgutil.iter_modules(tables.__path__):
        importlib.import_module(f"{tables.__name__}.{module.name}")
    tables.metadata.create_all(op.get_bind())
