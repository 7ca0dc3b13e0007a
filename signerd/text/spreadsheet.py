"""Text for CSV files that people open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

from policy.quoting import visible

# Spreadsheets skip spaces, and some read the full-width signs as the plain ones. Where the list separator is a
# semicolon, each one starts a new cell.
_FORMULA = re.compile('(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def safe_cell(text: str) -> str:
    """The text on one line, with an apostrophe wherever a formula could start. A negative number gets one too."""
    return _FORMULA.sub(r"\1'", visible(text))


def csv_line(values: Iterable[object]) -> str:
    """Every cell is quoted and safe, and None is an empty one."""
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow("" if value is None else safe_cell(str(value)) for value in values)
    return line.getvalue()
