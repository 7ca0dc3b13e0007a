"""The `signerd-client` command."""

from signerd_client.cli.commands import main

__all__ = ["main"]
