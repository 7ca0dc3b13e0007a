"""Turning any number of notices into a few messages, each of a size that the channel takes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from signerd.notify.notices import TOPICS, Notice

LINES_OF_A_TOPIC = 5
_TOPICS_IN_A_TITLE = 3


class Message(NamedTuple):
    title: str
    body: str


def condensed(notices: Iterable[Notice]) -> list[Notice]:
    """In the order of sending. Each approval keeps a line. Any other topic keeps its last few, and counts the rest."""
    lines: dict[str, dict[str, Notice]] = {topic: {} for topic in TOPICS}
    left_out: Counter[str] = Counter()
    counts: dict[str, Notice] = {}
    for notice in notices:
        if notice.more:
            left_out[notice.topic] += notice.more
            counts.setdefault(notice.topic, notice)
            continue
        kept, key = lines[notice.topic], notice.approval or notice.text
        # A repeat moves to the end, so that the last line about a freeze or a daemon is the one that holds.
        if (earlier := kept.pop(key, None)) and not notice.approval:
            left_out[notice.topic] += 1
        kept[key] = earlier if earlier and earlier.text == notice.text else notice
        if len(kept) > LINES_OF_A_TOPIC and not notice.approval:
            del kept[next(iter(kept))]
            left_out[notice.topic] += 1
    found: list[Notice] = []
    for topic, kept in lines.items():
        found += kept.values()
        if left_out[topic]:
            found.append(counts.get(topic, Notice(topic, ""))._replace(more=left_out[topic]))
    return found


def next_batch(unsent: Sequence[Notice], console: str, room: int, alone: bool) -> list[Notice]:
    """The most urgent that fit in `room` characters, and at least one. What was refused goes last, and alone."""
    first = min(unsent, key=lambda notice: notice.refusals)
    if alone:
        return [first]
    batch = [first]
    for notice in unsent:
        if notice is not first and not notice.refusals and not first.refusals:
            if sum(map(len, message([*batch, notice], console))) > room:
                break
            batch.append(notice)
    return batch


def message(batch: Sequence[Notice], console: str) -> Message:
    titles = list(dict.fromkeys(TOPICS[notice.topic].title for notice in batch))
    title = ", ".join(titles[:_TOPICS_IN_A_TITLE]) + (" and more" if len(titles) > _TOPICS_IN_A_TITLE else "")
    lines = (f"{_text(notice)}\n{console}{notice.path}" for notice in batch)
    return Message(f"signerd: {title}", "\n\n".join(lines))


def stand_in(notice: Notice, console: str) -> Message:
    """For a notice that the channel keeps refusing: signerd's own words alone."""
    return message([notice._replace(text="A notice could not be delivered here. The console has it.", more=0)], console)


def _text(notice: Notice) -> str:
    return f"And {notice.more:,} more: {TOPICS[notice.topic].title}." if notice.more else notice.text
