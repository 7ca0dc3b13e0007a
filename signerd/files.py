"""Reading the files that people edit, and writing those that only the owner may read."""

import os
import tempfile
from pathlib import Path

from signerd.errors import SignerdError

MAX_TEXT = 16 * 1024 * 1024


def read_text(path: Path) -> str:
    """Line endings are kept, since a policy's hash and signature cover them."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            text = file.read(MAX_TEXT + 1)
    except OSError as error:
        raise SignerdError(f"{path} cannot be read: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise SignerdError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    if len(text) > MAX_TEXT:
        raise SignerdError(f"{path} is larger than the limit of {MAX_TEXT // 2**20} MB.")
    return text


def write_private(path: Path, text: str) -> None:
    """Replaces the file in one step, so that a reader never sees half of it."""
    try:
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise SignerdError(f"{path} cannot be written: {error.strerror}.") from error
