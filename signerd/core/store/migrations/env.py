"""Runs migrations inside the transaction that `schema.migrate` has open."""

from alembic import context

context.configure(connection=context.config.attributes["connection"])
context.run_migrations()
