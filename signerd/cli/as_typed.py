"""Parameters that need no conversion. Typer would load pydantic for them, which takes a fifth of `freeze`'s time."""

from pathlib import Path
from typing import Any

from typer.core import TyperCommand


class _AsTyped:
    def coerce(self, value: Any, param: Any, ctx: Any) -> Any:
        return Path(value) if value is not None and param.name == "home" else value


def as_typed(parameters: list[Any]) -> list[Any]:
    """Each must be text, a list of texts, a flag or `--home`. A Typer without this hook converts them as usual."""
    for parameter in parameters:
        parameter.get_runtime_param = _AsTyped
    return parameters


class AsTypedCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return as_typed(super().get_params(ctx))
