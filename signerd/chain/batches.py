"""Cutting work into pieces that fit one request or one transaction."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

BATCH = 100  # events or payments in one transaction, and wallets in one request


def batched(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterator[Sequence[T]]:
    """Batches whose items have the same key."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return (batch for group in groups.values() for batch in batched(group))
