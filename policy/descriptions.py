"""What a policy says of a route for the catalogue: a line about it, and its inputs. No rule reads any of it.

Inputs are often copied from a seller and then shown to a model, so names and types leave no room for sentences.
"""

import re
from dataclasses import dataclass
from typing import Literal, get_args

from policy.prices import SEGMENT
from policy.quoting import did_you_mean, quote

# `body` is a JSON object, `form` a form's fields, and `arguments` an MCP tool's.
Place = Literal["path", "query", "body", "form", "arguments"]
PLACES: tuple[Place, ...] = get_args(Place)

_ITEMS = ("string", "integer", "number", "boolean", "object")
TYPES = (*_ITEMS, "array", "any", *(f"{each}[]" for each in _ITEMS))
OPTIONAL = "optional "

MAX_ABOUT, MAX_INPUTS, MAX_INPUT_NAME, MAX_ENDPOINT = 200, 32, 40, 200

INPUT_NAME = re.compile(rf"[A-Za-z0-9_$][A-Za-z0-9_.\[\]-]{{0,{MAX_INPUT_NAME - 1}}}")
_ENDPOINT = re.compile(r"/|(/[A-Za-z0-9_~@-][A-Za-z0-9_.~@-]*)+/?")


@dataclass(frozen=True, slots=True)
class Input:
    """Raises ValueError for a name or a type that a policy cannot hold."""

    place: Place
    name: str
    type: str = "any"  # one of TYPES
    required: bool = True

    def __post_init__(self) -> None:
        if not INPUT_NAME.fullmatch(self.name):
            raise ValueError(
                f"{quote(self.name)} cannot name an input. Use up to {MAX_INPUT_NAME} ASCII letters, digits, _, ., - "
                "and square brackets."
            )
        if self.type not in TYPES:
            raise ValueError(
                f"{quote(self.type)} is not a type.{did_you_mean(self.type, TYPES)} Write {', '.join(_ITEMS)}, array "
                f'or any, as in "integer", "string[]" or "{OPTIONAL}string".'
            )
        if self.place == "path" and not self.required:
            raise ValueError(f"A part of the path cannot be left out. Remove {quote(OPTIONAL.strip())}.")

    @property
    def written(self) -> str:
        """Its value in a policy file."""
        return self.type if self.required else OPTIONAL + self.type


@dataclass(frozen=True, slots=True)
class Description:
    about: str = ""  # the operator's own words, and never a seller's
    inputs: tuple[Input, ...] = ()  # those of the path are in the order of its placeholders
    endpoint: str = ""  # for a tool, the path of its MCP server


def parse_input(place: Place, name: str, written: str) -> Input:
    words = " ".join(written.lower().split())
    return Input(place, name, words.removeprefix(OPTIONAL), not words.startswith(OPTIONAL))


def parse_endpoint(text: str) -> str:
    if len(path := text.strip()) > MAX_ENDPOINT or not _ENDPOINT.fullmatch(path):
        raise ValueError(
            f'{quote(text)} is not a plain path of up to {MAX_ENDPOINT} characters. Write one like "/mcp".'
        )
    return path


def check_description(pattern: str, description: Description) -> None:
    """Raises ValueError, which says why, if a policy could not hold it for that route."""
    inputs, is_tool = description.inputs, pattern.startswith("TOOL ")
    places = [each.place for each in inputs]
    if len(inputs) > MAX_INPUTS:
        raise ValueError(f"There are {len(inputs)} inputs. Keep at most {MAX_INPUTS}.")
    if len({(each.place, each.name) for each in inputs}) < len(inputs):
        raise ValueError("Two inputs have the same name and place. Keep one of them.")
    if is_tool and {*places} - {"arguments"}:
        raise ValueError("A tool has no path, query, body or form. Write its inputs under arguments.")
    if not is_tool and ("arguments" in places or description.endpoint):
        raise ValueError("Only a TOOL has arguments and an endpoint. Write inputs under path, query, body or form.")
    if "body" in places and "form" in places:
        raise ValueError("A request has a JSON body or a form, and not both. Keep one of them.")
    if (named := places.count("path")) not in (0, holes := pattern.count(SEGMENT) + pattern.count("*")):
        raise ValueError(f"path names {named} inputs, and the route has {holes}. Name each {SEGMENT} and *, in order.")
    if description.endpoint:
        parse_endpoint(description.endpoint)
