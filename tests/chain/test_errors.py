"""Sorting a node's errors, and reading a facilitator's header file. Neither needs a chain."""

import pytest

from signerd.chain import errors
from signerd.chain.facilitator import read_headers
from signerd.errors import SignerdError


@pytest.mark.parametrize(
    ("status", "said", "kind"),
    [
        (503, "", errors.Temporary),
        (500, "something broke", errors.Temporary),
        (200, "header not found", errors.Temporary),
        (200, "block range extends beyond current head block", errors.Temporary),
        (200, "transaction indexing is in progress", errors.Temporary),
        (200, "query timeout exceeded", errors.TimedOut),
        (200, "state is temporarily unavailable", errors.Temporary),
        (503, "archive backend is overloaded", errors.Temporary),
        (200, "failed to load state at height 5: context deadline exceeded", errors.TimedOut),
        (504, "historical backend timed out", errors.TimedOut),
        (429, "", errors.RateLimited),
        (429, "Your app has exceeded its compute units per second capacity", errors.RateLimited),
        (400, "you can make eth_getLogs requests with up to a 10 block range", errors.TooLarge),
        (200, "query returned more than 10000 results", errors.TooLarge),
        (413, "", errors.TooLarge),
        (403, "Archive requests require a personal token", errors.TooOld),
        (200, "missing trie node 0xabc (path )", errors.TooOld),
        (200, "pruned history unavailable", errors.TooOld),
        (500, "height 5 is not available, lowest height is 900", errors.TooOld),
        (403, "", errors.NotAllowed),
        (429, "Monthly capacity limit exceeded", errors.NotAllowed),
        (200, "the method eth_getLogs does not exist/is not available", errors.NotAllowed),
        (200, "execution reverted", errors.Reverted),
        (200, "nyet", errors.Unclear),
    ],
)
def test_error_is_sorted_by_its_words_and_then_its_status(status, said, kind):
    assert errors.kind_of(status, said) is kind


@pytest.mark.parametrize(
    "saved", [b"X-Key: s3cret", b"\xef\xbb\xbfX-Key:s3cret \r\n\r\n", b"# the key\n  x-key :\ts3cret\n"]
)
def test_header_file_is_read_however_it_was_saved(tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    assert read_headers(tmp_path / "key", "https://facilitator.example") == {"x-key": "s3cret"}


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (b"s3cret", "Line 1"),
        (b"\nX-Key: s3cret\xe2\x80\x9d", "Line 2"),
        (b"X-Key: s3cret\nx-key: s3cret", "repeats"),
        (b"Host: s3cret", "signerd sets"),
        (b"\n", "no header"),
        ("X-Key: s3cret".encode("utf-16"), "UTF-8"),
        (b"X-Key: " + b"s3cret" * 3000, "limit"),
    ],
    ids=range(7),
)
def test_mistaken_header_file_is_explained_and_never_quoted(tmp_path, saved, words):
    (tmp_path / "key").write_bytes(saved)
    with pytest.raises(SignerdError, match=words) as refused:
        read_headers(tmp_path / "key", "https://facilitator.example")
    assert "s3cret" not in str(refused.value).replace(str(tmp_path), "")


def test_header_is_not_sent_in_the_clear(tmp_path):
    with pytest.raises(SignerdError, match="unencrypted"):
        read_headers(tmp_path / "key", "http://facilitator.example")
