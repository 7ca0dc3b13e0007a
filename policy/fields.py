"""The kinds of value in a policy file: for each, what people may type, its parser and its JSON Schema."""

import re
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar
from zoneinfo import ZoneInfo

from pydantic import GetPydanticSchema, ValidationInfo
from pydantic_core import core_schema

from policy.address import Address, parse_address
from policy.assets import parse_network
from policy.descriptions import INPUT_NAME, MAX_ABOUT, MAX_INPUTS, Input, Place, parse_endpoint, parse_input
from policy.model import Probe, Rate
from policy.money import Money, parse_money
from policy.order import EXACT, UPTO
from policy.origin import Origin, parse_origin
from policy.prices import METHODS, Price, parse_pattern
from policy.quoting import did_you_mean, quote
from policy.task_terms import MAX_LABEL_KEY, MAX_LABEL_VALUE, MAX_LABELS, MAX_WINDOWS
from policy.verdict import Action
from policy.window import SECOND, Window, midnight, parse_duration, parse_timezone, parse_window

T = TypeVar("T")
Schema = dict[str, Any]
Earlier = dict[str, str]  # the policy's currency and timezone, on which other values depend

MIN_VALIDITY = 6 * SECOND  # facilitators refuse a signature with less time left
MAX_PRICES = 1000
MAX_PROBE = 16_384
MAX_ROUTE_LISTS, MAX_SKIPPED = 16, 10_000

_TEXT: Schema = {"type": "string"}
_AMOUNT: Schema = {"type": ["string", "number"], "minimum": 0, "maximum": 10**9, "pattern": "^[^-]*[0-9][^-]*$"}
_AMOUNTS: Schema = {"type": "object", "additionalProperties": _AMOUNT}
_ADDRESS: Schema = {"type": "string", "pattern": r"^\s*0[xX][0-9a-fA-F]{40}\s*$"}
_NETWORK: Schema = {"type": ["string", "integer"]}
_DURATION: Schema = {"type": "string", "pattern": r"^\s*([0-9]+ *[A-Za-z]+ *)+\s*$"}


def _kind(parse: Callable[[Any, Earlier], object], schema: Schema) -> GetPydanticSchema:
    def validate(value: object, info: ValidationInfo) -> object:
        return parse(value, info.context or {})

    return GetPydanticSchema(
        lambda *_: core_schema.with_info_plain_validator_function(validate), lambda *_: dict(schema)
    )


def _plain(parse: Callable[[Any], object], schema: Schema) -> GetPydanticSchema:
    return _kind(lambda value, _: parse(value), schema)


def _string(value: object, example: str) -> str:
    if not isinstance(value, str):
        raise ValueError(f'Found {quote(value)}. Write text in quotes, such as "{example}".')
    return value


def _set_of(parse: Callable[[Any], T], value: object) -> frozenset[T]:
    return frozenset(_list_of(parse, value))


def _list_of(parse: Callable[[Any], T], value: object) -> tuple[T, ...]:
    """In the order written, each once."""
    return tuple(dict.fromkeys(map(parse, value if isinstance(value, list) else [value])))


def _one_or_list(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "array", "items": schema}]}


def words(*allowed: str) -> Schema:
    any_case = "|".join("".join(f"[{letter}{letter.upper()}]" for letter in word) for word in allowed)
    return {"type": "string", "pattern": rf"^\s*({any_case})\s*$", "examples": list(allowed)}


def _one_of(value: object, *allowed: str) -> str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word not in allowed:
        choices = " or ".join(map(quote, allowed))
        raise ValueError(f"{quote(value)} is not a choice here.{did_you_mean(word, allowed)} Write {choices}.")
    return word


def _choice(*allowed: str) -> GetPydanticSchema:
    return _plain(lambda value: _one_of(value, *allowed), words(*allowed))


def _schemes(value: object) -> frozenset[str]:
    if not (found := _set_of(lambda each: _one_of(each, EXACT, UPTO), value)):
        raise ValueError('The list is empty, so nothing could be paid. Write ["exact"], or remove the payee.')
    return found


def whole(least: int, most: int) -> GetPydanticSchema:
    def parse(value: object) -> int:
        if type(value) is not int or not least <= value <= most:
            raise ValueError(f"Found {quote(value)}. Write a whole number from {least} to {most}, without quotes.")
        return value

    return _plain(parse, {"type": "integer", "minimum": least, "maximum": most})


def _line(example: str, limit: int) -> Callable[[object], str]:
    def parse(value: object) -> str:
        text = _string(value, example)
        if not (text.strip() and len(text) <= limit and text.isprintable()):
            raise ValueError(f'Found {quote(text)}. Write 1 to {limit} visible characters, such as "{example}".')
        return text

    return parse


def parse_category(value: object) -> str:
    return _line("data", 64)(value).strip().lower()


def parse_symbol(value: object) -> str:
    return _line("USDC", 64)(value).strip().upper()


def parse_currency(value: object) -> str:
    code = _string(value, "USD").strip().upper()
    if not re.fullmatch("[A-Z]{3}", code):
        raise ValueError(f'{quote(value)} is not a currency. Write a code of three letters, such as "USD".')
    return code


def _purpose(value: object) -> str:
    text = " ".join(_string(value, "Buy market data").split())
    if len(text) > 2000:
        raise ValueError("The purpose is too long. Cut it to 2000 characters.")
    return text


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"Found {quote(value)}. Write true or false, without quotes.")
    return value


def _amount(value: object, earlier: Earlier) -> Money:
    currency = earlier["currency"]
    if isinstance(value, str):
        if "$" in value and currency != "USD":
            raise ValueError(f"{quote(value)} is in dollars, but the policy's currency is {currency}. Remove the $.")
        if value.upper().rstrip().endswith(currency):
            value = value.rstrip()[: -len(currency)]
    return parse_money(value)


def _amounts(value: object, parse_key: Callable[[str], T], earlier: Earlier, example: str, most: int) -> dict[T, Money]:
    if not isinstance(value, dict):
        raise ValueError(f'Found {quote(value)}. Write a table such as {{ "{example}" = "5.00" }}.')
    if len(value) > most:
        raise ValueError(f"There are {len(value)} entries. Keep at most {most}.")
    found: dict[T, Money] = {}
    problems = []
    for text, amount in value.items():
        try:
            if (key := parse_key(text)) in found:
                raise ValueError("An earlier entry means the same. Keep one of them.")
            found[key] = _amount(amount, earlier)
        except ValueError as error:
            problems.append((text, str(error)))
    if problems:
        raise BadEntries(problems)
    return found


class BadEntries(ValueError):
    """Problems with single entries of a table, by their keys."""

    def __init__(self, problems: list[tuple[str, str]]) -> None:
        super().__init__(problems[0][1])
        self.problems = problems


def _limits(value: object, earlier: Earlier) -> dict[Window, Money]:
    return _amounts(value, lambda text: _window(text, earlier), earlier, "24h", MAX_WINDOWS)


def _prices(value: object, earlier: Earlier) -> tuple[Price, ...]:
    caps = _amounts(value, parse_pattern, earlier, "GET /v1/reports/*", MAX_PRICES)
    return tuple(Price(pattern, cap) for pattern, cap in caps.items())


def _texts(parse: Callable[[str], object], what: str, most: int, example: str) -> GetPydanticSchema:
    def parse_all(value: object) -> tuple[object, ...]:
        texts = value if isinstance(value, list) else [value]
        if len(texts) > most:
            raise ValueError(f"There are {len(texts)} {what}. Keep at most {most}.")
        return tuple(parse(_string(text, example)) for text in texts)

    return _plain(parse_all, _one_or_list(_TEXT))


def _route_list(text: str) -> str:
    if not re.fullmatch(r"/[^\s#\\]{0,4095}", path := text.strip()) or not path.isprintable():
        raise ValueError(f'{quote(text)} is not a path. Write one on the payee\'s origin, such as "/openapi.json".')
    return path


def parse_probe(text: str) -> Probe:
    found = re.fullmatch(r"(?:([A-Za-z]+) +)?(/[^\s#*\\]*)(?: +(.*))?", text.strip(), re.DOTALL)
    if len(text) > MAX_PROBE or not found or not found[2].isprintable() or "{id}" in found[2]:
        raise ValueError(
            f"{quote(text)} is not one request. Write a method, a real path and any body, in up to {MAX_PROBE} "
            'characters, as in "GET /v1/reports/today".'
        )
    if (method := (found[1] or "GET").upper()) not in METHODS:
        raise ValueError(f"{quote(method)} is not an HTTP method.{did_you_mean(method, METHODS)}")
    return Probe(method, found[2], found[3] or "")


def _about(value: object) -> str:
    text = " ".join(_string(value, "Tide tables").split())
    return text and _line("Tide tables", MAX_ABOUT)(text)


def _inputs(place: Place) -> GetPydanticSchema:
    def parse(value: object) -> tuple[Input, ...]:
        if not isinstance(value, dict) or len(value) > MAX_INPUTS:
            raise ValueError(f'Write a table of up to {MAX_INPUTS} inputs, such as {{ city = "string" }}.')
        found, problems = [], []
        for name, written in value.items():
            try:
                if isinstance(written, dict):
                    raise ValueError('Inputs do not nest. Write "object", or put a name that has a dot in quotes.')
                found.append(parse_input(place, name, _string(written, "string")))
            except ValueError as error:
                problems.append((name, str(error)))
        if problems:
            raise BadEntries(problems)
        return tuple(found)

    names = {"pattern": f"^{INPUT_NAME.pattern}$"}
    return _plain(parse, {"type": "object", "propertyNames": names, "additionalProperties": _TEXT})


def _labels(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or len(value) > MAX_LABELS:
        raise ValueError(f'Write a table of up to {MAX_LABELS} labels, such as {{ cost_center = "r-and-d" }}.')
    key, text = _line("cost_center", MAX_LABEL_KEY), _line("r-and-d", MAX_LABEL_VALUE)
    return {key(name): text(quote(label) if type(label) is int else label) for name, label in value.items()}


def _window(value: object, earlier: Earlier) -> Window:
    return parse_window(_string(value, "24h"), earlier["timezone"])


def _duration(value: object) -> int:
    return parse_duration(_string(value, "60s"))


def _validity(value: object) -> int:
    if (length := _duration(value)) <= MIN_VALIDITY:
        raise ValueError(
            f'{quote(value)} leaves no time to settle: facilitators need more than 6s. Write "30s" or more.'
        )
    return length


def _rate(value: object, earlier: Earlier) -> Rate:
    found = re.fullmatch(r"([0-9]{1,9}) */ *(.+)", _string(value, "600/1m").strip())
    if not found:
        raise ValueError(f'{quote(value)} is not a rate. Write payments and a window, as in "600/1m".')
    window = found[2]
    if window.isalpha() and window.lower() not in ("day", "month"):
        window = "1" + window
    return Rate(int(found[1]), _window(window, earlier))


def _expiry(value: object, earlier: Earlier) -> int:
    when = value
    try:
        if isinstance(value, str):
            text = value.strip()
            when = date.fromisoformat(text) if len(text) <= len("2099-03-31") else datetime.fromisoformat(text)
        if isinstance(when, date) and 1970 < when.year < 9999:
            if isinstance(when, datetime):
                return int(when.replace(tzinfo=when.tzinfo or ZoneInfo(earlier["timezone"])).timestamp() * SECOND)
            return midnight(when + timedelta(days=1), earlier["timezone"])
    except ValueError:
        pass
    raise ValueError(f"{quote(value)} is not a date from 1971 to 9998. Write year, month and day, as in 2099-03-31.")


def _address(value: object) -> Address:
    if type(value) is int:
        raise ValueError('Without quotes, TOML reads an address as a number. Put it in quotes: "0x...".')
    return parse_address(_string(value, "0x..."))


def _pay_to(value: object) -> frozenset[Address] | None:
    found = _set_of(
        lambda each: None if isinstance(each, str) and each.strip().lower() == "any" else _address(each), value
    )
    addresses = frozenset(each for each in found if each)
    if not found:
        raise ValueError("The list is empty. Add the seller's address, or remove the payee.")
    if addresses and None in found:
        raise ValueError('"any" would make the addresses beside it meaningless. Keep one or the other.')
    return addresses or None


def _network(value: object) -> int:
    text = quote(value) if type(value) is int else _string(value, "base").strip()
    return parse_network(f"eip155:{text}" if text.isdigit() else text)


def _domain_text(value: object) -> str:
    return _line("2", 64)(quote(value) if type(value) is int else value)


Amount = Annotated[Money, _kind(_amount, _AMOUNT)]
Limits = Annotated[dict[Window, Money], _kind(_limits, _AMOUNTS)]
Prices = Annotated[tuple[Price, ...], _kind(_prices, _AMOUNTS)]
Overrides = Annotated[tuple[str, ...], _texts(parse_pattern, "routes", MAX_PRICES, "GET /v1/reports/today")]
Probes = Annotated[tuple[Probe, ...], _texts(parse_probe, "probes", MAX_PRICES, "GET /v1/reports/today")]
RouteLists = Annotated[tuple[str, ...], _texts(_route_list, "lists", MAX_ROUTE_LISTS, "/openapi.json")]
Skipped = Annotated[tuple[str, ...], _texts(parse_pattern, "routes", MAX_SKIPPED, "GET /v1/reports/today")]
About = Annotated[str, _plain(_about, _TEXT)]
Endpoint = Annotated[str, _plain(lambda value: parse_endpoint(_string(value, "/mcp")), _TEXT)]
PathInputs = Annotated[tuple[Input, ...], _inputs("path")]
QueryInputs = Annotated[tuple[Input, ...], _inputs("query")]
BodyInputs = Annotated[tuple[Input, ...], _inputs("body")]
FormInputs = Annotated[tuple[Input, ...], _inputs("form")]
ArgumentInputs = Annotated[tuple[Input, ...], _inputs("arguments")]
Labels = Annotated[
    dict[str, str], _plain(_labels, {"type": "object", "additionalProperties": {"type": ["string", "integer"]}})
]
TeamName = Annotated[str, _plain(lambda value: _line("research", 64)(value).strip(), _TEXT)]
Unlisted = Annotated[Literal["allow", "ask", "deny"], _choice("allow", "ask", "deny")]
OneWindow = Annotated[Window, _kind(_window, _TEXT)]
Duration = Annotated[int, _plain(_duration, _DURATION)]
Validity = Annotated[int, _plain(_validity, _DURATION)]
PaymentRate = Annotated[Rate, _kind(_rate, {"type": "string", "pattern": r"^\s*[0-9]+ */"})]
Expiry = Annotated[int, _kind(_expiry, _TEXT)]
Timezone = Annotated[str, _plain(lambda value: parse_timezone(_string(value, "UTC")), _TEXT)]
Currency = Annotated[str, _plain(parse_currency, _TEXT)]
PinnedOrigin = Annotated[Origin, _plain(lambda value: parse_origin(_string(value, "https://shop.example")), _TEXT)]
OneAddress = Annotated[Address, _plain(_address, _ADDRESS)]
PayTo = Annotated[frozenset[Address] | None, _plain(_pay_to, _one_or_list({"anyOf": [_ADDRESS, words("any")]}))]
Network = Annotated[int, _plain(_network, _NETWORK)]
Networks = Annotated[tuple[int, ...], _plain(lambda value: _list_of(_network, value), _one_or_list(_NETWORK))]
Symbol = Annotated[str, _plain(parse_symbol, _TEXT)]
Symbols = Annotated[frozenset[str], _plain(lambda value: _set_of(parse_symbol, value), _one_or_list(_TEXT))]
PayeeNames = Annotated[
    frozenset[str],
    _plain(lambda value: _set_of(lambda each: _string(each, "shop").strip(), value), _one_or_list(_TEXT)),
]
Category = Annotated[str, _plain(parse_category, _TEXT)]
Purpose = Annotated[str, _plain(_purpose, _TEXT)]
SignerName = Annotated[str, _plain(lambda value: _line("signer-1", 200)(value).strip(), _TEXT)]
DomainText = Annotated[str, _plain(_domain_text, {"type": ["string", "integer"]})]
Schemes = Annotated[frozenset[str], _plain(_schemes, _one_or_list(words(EXACT, UPTO)))]
Switch = Annotated[bool, _plain(_switch, {"type": "boolean"})]
RiskAction = Annotated[Action, _choice("flag", "ask", "deny")]
UnknownPayee = Annotated[Literal["deny", "ask"], _choice("deny", "ask")]
