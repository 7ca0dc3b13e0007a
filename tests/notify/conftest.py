"""The console's fixtures, since notices link to its pages and it shows a failing channel."""

from tests.console.conftest import office, quick

__all__ = ["office", "quick"]
