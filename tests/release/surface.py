"""Reads the public surface of the signerd that is installed, so that the release and today are read the same way.

A surface maps each subject, such as a command, to what it `has` and what it `needs` from its caller. A later version
may have more and need less.
"""

import argparse
import dataclasses
import importlib
import inspect
import json
import re
from pathlib import Path
from unittest import mock

import typer
from typer.testing import CliRunner

import signerd_client.cli
from signerd.cli.main import build

DATA = Path(__file__).parent / "data"


def subject(has=(), needs=()):
    return {"has": sorted(set(has)), "needs": sorted(set(needs))}


def recorded(name):
    return json.loads((DATA / f"{name}.json").read_text())


def breaks(released, today):
    """Each way in which a program that was written against `released` could fail `today`."""
    found = []
    for name, was in released.items():
        if name not in today:
            found.append(f"{name} is gone")
            continue
        found += [f"{name} lost {each}" for each in was["has"] if each not in today[name]["has"]]
        found += [f"{name} now needs {each}" for each in today[name]["needs"] if each not in was["needs"]]
    return found


def walk(command=None, words=("signerd",)):
    """Every command and group of `signerd`, with the words that name it."""
    command = command or typer.main.get_command(build())
    yield words, command
    if hasattr(command, "list_commands"):
        context = command.context_class(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*words, name))


def commands():
    found = {}
    for words, command in walk():
        has, needs, position = [], [], 0
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                position += 1
                names = [f"argument {position}"]
            else:
                names = [*parameter.opts, *parameter.secondary_opts]
            is_flag = getattr(parameter, "is_flag", False)
            has += [name if is_flag else f"{name} VALUE" for name in names]
            has += [f"{names[0]} repeated"] * (parameter.multiple or parameter.nargs == -1)
            has += [f"{names[0]} from ${parameter.envvar}"] * bool(parameter.envvar)
            if parameter.default and not callable(parameter.default):
                has.append(f"{names[0]} defaults to {parameter.default}")
            needs += names[:1] * parameter.required
        if hasattr(command, "list_commands") and not command.invoke_without_command:
            needs.append("a command")
        found[" ".join(words)] = subject(has, needs)
    return found


class _Parsing(BaseException):
    """Carries the client's parser out of `main`."""


def client_commands():
    def hand_over(parser, *_):
        raise _Parsing(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", hand_over):
            signerd_client.cli.main(["--help"])
    except _Parsing as parsing:
        return dict(_parsers(parsing.args[0], "signerd-client"))
    raise AssertionError("signerd-client parsed nothing")


def _parsers(parser, name):
    has, needs, position = [], [], 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from _parsers(inner, f"{name} {word}")
            continue
        position += not action.option_strings
        names = action.option_strings or [f"argument {position}"]
        has += [each if action.nargs == 0 else f"{each} VALUE" for each in names]
        needs += names[:1] * action.required
    yield name, subject(has, needs)


def python_client():
    found = {}
    for module in map(importlib.import_module, ["signerd_client", "signerd_client.x402"]):
        found[module.__name__] = subject(module.__all__)
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if hasattr(value, "DESCRIPTOR"):
                found[path] = subject(value.DESCRIPTOR.fields_by_name)
            elif inspect.isclass(value):
                found |= _class(path, value)
            else:
                found[f"{path}()"] = _signature(value)
    return found


def _class(path, kind):
    own = [base for base in kind.__mro__ if base.__module__.startswith("signerd_client")]
    names = {name for base in own for name in vars(base) if re.fullmatch("[a-z].*|__a?(enter|exit)__", name)}
    names -= {"read"}  # Payment's, which only the client itself calls
    found = {
        f"{path}.{name}()": _signature(getattr(kind, name)) for name in names if inspect.isroutine(getattr(kind, name))
    }
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind) if not field.name.startswith("_")}
    if issubclass(kind, Exception):
        names |= {*vars(kind("message")), *(f"base {base.__name__}" for base in kind.__mro__[1:])}
    # A signer comes from `from_file`, and a payment from a signer.
    if not hasattr(kind, "from_file") and not dataclasses.is_dataclass(kind):
        found[f"{path}()"] = _signature(kind)
    return {**found, path: subject(names)}


def _signature(function):
    has, needs = ["is awaited" if inspect.iscoroutinefunction(function) else "is not awaited"], []
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            has.append(each.kind.description)
            continue
        has += [f"{each.name} by name"] * (each.kind != each.POSITIONAL_ONLY)
        has += [f"{each.name} at {position}"] * (each.kind != each.KEYWORD_ONLY)
        if each.default is each.empty:
            needs.append(each.name)
        else:
            has.append(f"{each.name} defaults to {each.default!r}")
    return subject(has, needs)


def policy_keys():
    return schema_keys("policy", json.loads(CliRunner().invoke(build(), ["policy", "schema"]).stdout))


def schema_keys(name, schema):
    """Each table of a JSON Schema, with its keys and the words that they take."""
    found = {}

    def visit(path, node):
        if not isinstance(node, dict):
            return
        if "$ref" in node:
            visit(path, schema["$defs"][node["$ref"].rpartition("/")[2]])
        for other in [*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("allOf", ()), node.get("items")]:
            visit(path, other)
        for other in [node.get("additionalProperties"), *node.get("patternProperties", {}).values()]:
            visit(f"{path}.*", other)
        for key, other in node.get("properties", {}).items():
            visit(f"{path}.{key}", other)
        words = [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]
        if has := [*node.get("properties", ()), *map(json.dumps, words)]:
            before = found.get(path, subject())
            found[path] = subject(before["has"] + has, before["needs"] + node.get("required", []))

    visit(name, schema)
    return found


def codes_and_tags(root):
    """As docs/reference/api.md lists them. tests/test_docs.py holds that page to the source."""
    found, code = {}, None
    page = (root / "docs/reference/api.md").read_text()
    for first, tags in re.findall(r"^\| ?(?:`(PA_\w+)`)? \| (.*?) \|", _section(page, "Codes"), re.MULTILINE):
        if code := first or code:
            found.setdefault(code, []).extend(_tags(tags))
    found["warnings"] = _tags(_section(page, "Warnings"))
    return {code: subject(tags) for code, tags in found.items()}


def _section(page, heading):
    return re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)[1]


def _tags(text):
    return re.findall(r"`([a-z_]+\.[a-z_0-9]+)`", text)


def json_keys(value, path=""):
    """The path of each value in a JSON document, with its type. A null has none: it may come to be filled in."""
    kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
    yield path or "."
    if value is not None:
        yield f"{path or '.'} is {kinds[type(value)]}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from json_keys(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from json_keys(inner, f"{path}[]")
