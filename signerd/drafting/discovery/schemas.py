"""Reads a seller's JSON Schemas for the names and types of inputs, and for values with which to ask a price.

Any JSON value may stand anywhere. Each schema is read once, so the work is bounded by the document's size, whatever its
references do.
"""

import json
import math
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any
from urllib.parse import unquote

from policy.descriptions import TYPES, Place

MAX_DEPTH = 16  # of references, and of schemas made of others
MAX_WIDTH = 128  # properties, parameters or alternatives that are read of one list
_MAX_EXAMPLE = 8192
_MAX_VALUES = 200  # in one made-up value

_TYPE_OF = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_FORMATS = {
    "date": "2025-01-01",
    "date-time": "2025-01-01T00:00:00Z",
    "email": "test@example.com",
    "uri": "https://example.com/",
    "url": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}


def table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def items(value: object) -> list[Any]:
    return value[:MAX_WIDTH] if isinstance(value, list) else []


def text(value: object) -> str:
    """Nothing that is read as a word, a path or a URL is longer."""
    return value if isinstance(value, str) and len(value) <= 2048 else ""


@dataclass(frozen=True)
class Field:
    """An input as the seller has it. Its name may be one that a policy cannot hold."""

    place: Place
    name: str
    type: str
    required: bool
    value: Any = None  # sent to the seller, and never kept


@dataclass(frozen=True)
class _Shape:
    type: str = "any"
    properties: dict[str, Any] = field(default_factory=dict)
    required: frozenset[str] = frozenset()
    example: Any = None
    schema: dict[str, Any] = field(default_factory=dict)


class Schemas:
    """References are looked up in `roots`, and never fetched."""

    def __init__(self, *roots: object) -> None:
        self.has_remote = False
        self._roots = roots
        self._targets: dict[str, dict[str, Any]] = {}
        # By id(). Each entry holds its value, so that no other can get that id.
        self._shapes: dict[int, tuple[object, _Shape]] = {}
        self._small: dict[int, tuple[object, bool]] = {}
        self._values_left = 0

    def resolve(self, node: object) -> dict[str, Any]:
        """Empty for a reference that is remote, broken or circular."""
        if not (first := text(table(node).get("$ref"))):
            return table(node)
        if first not in self._targets:
            found = table(node)
            for _ in range(MAX_DEPTH):
                if reference := text(found.get("$ref")):
                    found = self._look_up(reference)
            self._targets[first] = {} if text(found.get("$ref")) else found
        return self._targets[first]

    def example(self, holder: dict[str, Any]) -> Any:
        """Of a schema, a parameter or a media type. None if it has none of a size to send."""
        several = holder.get("examples")
        named = [self.resolve(each).get("value") for each in islice(table(several).values(), 1)]
        given = [holder.get("const"), holder.get("example"), *named, *items(several)[:1], holder.get("default")]
        return next(filter(self._can_be_sent, [*given, *items(holder.get("enum"))[:1]]), None)

    def field(self, place: Place, name: str, schema: object, required: bool, example: Any = None) -> Field:
        shape = self._shape(schema)
        kind = shape.type
        if kind == "array" and (many := f"{self._shape(shape.schema.get('items')).type}[]") in TYPES:
            kind = many
        if example is None and required:
            example = "1" if place == "path" and _is_any_text(shape) else self.value(schema)
        return Field(place, name, kind, required, example)

    def fields(self, place: Place, schema: object, example: object = None) -> list[Field]:
        """The properties of an object. Where the schema names none, those of the example."""
        shape = self._shape(schema)
        if not shape.properties:
            given = islice(table(example).items(), MAX_WIDTH)
            return [Field(place, name, _TYPE_OF.get(type(value), "any"), False) for name, value in given]
        return [
            replace(self.field(place, name, each, False), required=name in shape.required)
            for name, each in shape.properties.items()
            if self.resolve(each).get("readOnly") is not True
        ]

    def value(self, schema: object) -> Any:
        """The seller's own example, or the least that is likely to pass the schema."""
        self._values_left = _MAX_VALUES
        return self._value(schema, 0)

    def _value(self, schema: object, depth: int) -> Any:
        shape = self._shape(schema)
        self._values_left -= 1
        if shape.example is not None:
            return shape.example
        goes_on = depth < MAX_DEPTH and self._values_left > 0
        match shape.type:
            case "object":
                names = (name for name in shape.properties if name in shape.required and self._values_left > 0)
                return {name: self._value(shape.properties[name], depth + 1) for name in names} if goes_on else {}
            case "array":
                return [self._value(shape.schema.get("items"), depth + 1)] if goes_on else []
            case "boolean":
                return False
            case "integer" | "number":
                least = max(_number(shape.schema, "minimum", 1), _number(shape.schema, "exclusiveMinimum", 0) + 1)
                return min(least, _number(shape.schema, "maximum", least))
        least, most = _number(shape.schema, "minLength", 0), _number(shape.schema, "maxLength", 256)
        return _FORMATS.get(text(shape.schema.get("format"))) or "test".ljust(min(least, 256), "a")[:most]

    def _can_be_sent(self, value: object) -> bool:
        if id(value) not in self._small:
            self._small[id(value)] = value, value is not None and len(json.dumps(value)) <= _MAX_EXAMPLE
        return self._small[id(value)][1]

    def _look_up(self, reference: str) -> dict[str, Any]:
        if not reference.startswith("#"):
            self.has_remote = True
            return {}
        steps = [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]]
        for node in self._roots:
            for step in steps:
                members = dict(zip(map(str, range(MAX_WIDTH)), node, strict=False)) if isinstance(node, list) else node
                node = table(members).get(step)
            if isinstance(node, dict):
                return node
        return {}

    def _shape(self, node: object, depth: int = 0) -> _Shape:
        if not (schema := self.resolve(node)) or depth > MAX_DEPTH:
            return _Shape()
        if id(schema) not in self._shapes:
            self._shapes[id(schema)] = schema, _Shape()  # what a schema that is made of itself finds
            self._shapes[id(schema)] = schema, self._read(schema, depth)
        return self._shapes[id(schema)][1]

    def _read(self, schema: dict[str, Any], depth: int) -> _Shape:
        own = dict(islice(table(schema.get("properties")).items(), MAX_WIDTH))
        # x402 version 1 marks a required property on the property itself.
        marked = [name for name, each in own.items() if table(each).get("required") is True]
        required = frozenset(map(text, [*items(schema.get("required")), *marked]))
        named = {text(each) for each in items(schema.get("type")) or [schema.get("type")]} & {*_TYPE_OF.values()}
        example = self.example(schema)
        guessed = "object" if own else _TYPE_OF.get(type(example), "any") if not named else "any"
        parts = [_Shape(named.pop() if len(named) == 1 else guessed, own, required, example, schema)]
        parts += [self._shape(each, depth + 1) for each in items(schema.get("allOf"))]
        choices = [self._shape(each, depth + 1) for each in items(schema.get("anyOf") or schema.get("oneOf"))]
        # Of alternatives, the first is the one that is described and sent.
        parts += [each for each in choices if each.schema.get("type") != "null"][:1]
        typed = next((each for each in parts if each.type != "any"), parts[0])
        return _Shape(
            typed.type,
            dict(islice((pair for each in parts for pair in each.properties.items()), MAX_WIDTH)),
            frozenset(islice((name for each in parts for name in each.required), 2 * MAX_WIDTH)),
            next((each.example for each in parts if each.example is not None), None),
            typed.schema,
        )


def _is_any_text(shape: _Shape) -> bool:
    return shape.type in ("string", "any") and shape.example is None and "format" not in shape.schema


def _number(schema: dict[str, Any], key: str, default: int) -> int:
    value = schema.get(key)
    return math.ceil(value) if isinstance(value, int | float) and value is not True and abs(value) < 2**53 else default
