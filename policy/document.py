"""The policy file as TOML: its limits, its syntax errors, and the line that each key is on."""

import re
import tomllib
from decimal import Decimal
from typing import Any, NamedTuple

from policy.quoting import printable, quote

Key = tuple[str, ...]

MAX_BYTES = 8 * 1024 * 1024
MAX_NESTING = 16
MAX_WORD = 200
MAX_PROBLEMS = 20

_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]++|\\[\s\S]|"(?!""))*+(?:"{3,5})?'
    r"|'''(?:[^']++|'(?!''))*+(?:'{3,5})?"
    r'|"(?:[^"\\\n]++|\\.)*+"?'
    r"|'[^'\n]*+'?"
    r"|#[^\n]*+"
)
_LONG_KEY = re.compile(rf"\.(?:[^.=,\n]*+\.){{{MAX_NESTING}}}")
_LONG_WORD = re.compile(rf"(?<!\w)\w{{{MAX_WORD + 1}}}")
_PART = r"""(?:[\w-]++|"(?:[^"\\]|\\.)*+"|'[^']*+')"""
_STATEMENT = re.compile(rf"\s*+(\[*+)\s*+({_PART}(?:\s*+\.\s*+{_PART})*+)\s*+([=\]])")

_SYNTAX_HINTS = (
    ("^```", "Remove the lines of backticks: they belong to the page that this was copied from."),
    ("[“”‘’]", "Replace the curly quotes with straight ones."),  # noqa: RUF001
    (
        r"[\xa0\u2000-\u200f\u202f\u2060\ufeff]",
        "The line holds an invisible character or a special space. Type it again.",
    ),
    (r"^\s*[\w-]+\s*:", "Write key = value, not key: value."),
    (r"=\s*(True|False|TRUE|FALSE)\b", "Write true or false in lower case."),
    (r"""=[\s\[]*+(?!true|false)[^\s"'{\[]""", 'Put text, addresses and times in quotes, as in key = "value".'),
)


class Problem(NamedTuple):
    key: Key
    message: str


class PolicyError(Exception):
    """Says, for each problem, the file, the line, the key and the fix."""


def read_toml(text: str, source: str) -> dict[str, Any]:
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise PolicyError(f"{source}: The file is larger than the limit of {MAX_BYTES >> 20} MB. Is it the right file?")
    if broken := re.search(r"[\x00\ud800-\udfff]", text):
        raise _at(text, broken.start(), source, "This is not plain UTF-8 text. Save the file as UTF-8.")
    _check_limits(text, source)
    try:
        return tomllib.loads(text, parse_float=_decimal)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(text, source, str(error)) from None


def explain(text: str, source: str, problems: list[Problem]) -> PolicyError:
    problems = list(dict.fromkeys(problems))
    shown = problems[:MAX_PROBLEMS]
    lines = _lines(text)
    report = []
    for line, (key, message) in sorted((_line_of(problem.key, lines), problem) for problem in shown):
        dotted = ".".join(part if re.fullmatch(r"[\w-]{1,80}", part, re.ASCII) else quote(part) for part in key)
        report.append(f"{source}, line {line}: {dotted}: {message}" if line else f"{source}: {dotted}: {message}")
    if len(problems) > len(shown):
        report.append(f"{source}: and {len(problems) - len(shown)} more problems. Fix these and check again.")
    return PolicyError("\n".join(report))


def _decimal(text: str) -> Decimal:
    """Exact, where a float would round a limit."""
    try:
        return Decimal(text)
    except ArithmeticError:
        return Decimal("nan")


def _check_limits(text: str, source: str) -> None:
    """tomllib recurses on brackets, and takes quadratic time over dotted keys and long numbers."""
    bare = _STRING_OR_COMMENT.sub(lambda found: '"' + "\n" * found[0].count("\n"), text)
    too_deep = f"This is nested deeper than the limit of {MAX_NESTING}. No policy key needs that."
    depth = 0
    for bracket in re.finditer(r"[\[\]{}]", bare):
        depth = depth + 1 if bracket[0] in "[{" else max(depth - 1, 0)
        if depth > MAX_NESTING:
            raise _at(bare, bracket.start(), source, too_deep)
    if found := _LONG_KEY.search(bare):
        raise _at(bare, found.start(), source, too_deep)
    if found := _LONG_WORD.search(bare):
        raise _at(bare, found.start(), source, f"A key or number is longer than {MAX_WORD} characters. Shorten it.")


def _at(text: str, offset: int, source: str, message: str) -> PolicyError:
    line = text.count("\n", 0, offset) + 1
    return PolicyError(f"{source}, line {line}: {message}")


def _syntax_error(text: str, source: str, error: str) -> PolicyError:
    lines = text.rstrip().split("\n")
    cause, _, place = error.rpartition(" (at ")
    number = min(int(found[1]), len(lines)) if (found := re.match(r"line (\d+)", place)) else len(lines)
    line = lines[number - 1].strip(" \t\r")
    hint = "Check the quotes, commas and brackets here and just above."
    if re.search("twice|overwrite|Duplicate|redefine|mutate", cause):
        hint = "It is defined twice. Keep one."
    elif "\r" in line:
        hint = "Save the file with LF or CRLF line endings."
    else:
        hint = next((hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line[:500])), hint)
    # The line is not quoted: the wrong file may have been given, and may hold a secret.
    return PolicyError(f"{source}, line {number}: This is not valid TOML ({printable(cause)}). {hint}")


def _lines(text: str) -> dict[Key, int]:
    """tomllib keeps no positions. A key inside an inline table gets the line on which that table starts."""
    flat = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n") or found[0], text)
    lines: dict[Key, int] = {}
    table: Key = ()
    for number, line in enumerate(flat.split("\n"), 1):
        if (found := _STATEMENT.match(line)) and bool(found[1]) == (found[3] == "]"):
            key = tuple(part.strip("\"'") for part in re.findall(_PART, found[2]))
            if found[1]:
                table = key
            else:
                key = table + key
            for length in range(1, len(key) + 1):
                lines.setdefault(key[:length], number)
    return lines


def _line_of(key: Key, lines: dict[Key, int]) -> int:
    return next((lines[key[:length]] for length in range(len(key), 0, -1) if key[:length] in lines), 0)
