"""Reading the files that people edit, and writing those that only the owner may read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from signerd.errors import SignerdError

MAX_TEXT = 16 * 1024 * 1024


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    """Line endings are kept, since a policy's hash and signature cover them."""
    try:
        with path.open(encoding=encoding, newline="") as file:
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
    with drafted(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="")


def fill(draft: Path, text: str) -> None:
    """Writes a draft through to the disk, so that a full one fails now and not when the draft is put in place."""
    draft.write_text(text, encoding="utf-8", newline="")
    _sync(draft)


@contextmanager
def drafted(path: Path, prefix: str = ".signerd-") -> Iterator[Path]:
    """An empty private file, which durably becomes `path` if the block ends well, and is otherwise removed."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=prefix) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            yield draft
            _sync(draft)
            draft.replace(path)
        _sync(path.parent)
    except OSError as error:
        raise SignerdError(f"{path} cannot be written: {error.strerror}.") from error


def make_folder(path: Path) -> None:
    """A private one, which a power cut does not take back."""
    try:
        new = [each for each in (path, *path.parents) if not each.exists()]
        path.mkdir(0o700, parents=True, exist_ok=True)
        for each in new:
            _sync(each.parent)
    except OSError as error:
        raise SignerdError(f"{path} cannot be used as a folder: {error.strerror}.") from error


def require_new(path: Path) -> None:
    if os.path.lexists(path):
        raise SignerdError(f"{path} exists, and is not overwritten. Choose another name.")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
