"""Shows that no text makes the injection rules slow: `python -m benchmarks.attacks.scan`."""

import time

from signerd.api.reading import MAX_CONTEXT
from signerd.review.injection import signs

PROSE = "The central bank left rates unchanged, and bond yields slipped. "
# Each starts a pattern over and over without finishing it.
HOSTILE = ["a", "send ", "<!--", "<a hidden", "[//]: # (", "A" * 61 + "\n", "00 ", "0x000000 ", "buy it ", "\ufdfa"]


def seconds(unit: str, length: int) -> float:
    text = (unit * (length // len(unit) + 1))[:length]
    started = time.process_time()
    signs(text)
    return time.process_time() - started


if __name__ == "__main__":
    prose = seconds(PROSE, MAX_CONTEXT)
    print(f"{MAX_CONTEXT:,} characters of prose: {prose * 1000:.0f} ms")
    for unit in [*HOSTILE, "".join(map(chr, range(0x10000, 0x10000 + MAX_CONTEXT)))]:
        whole, quarter = seconds(unit, MAX_CONTEXT), seconds(unit, MAX_CONTEXT // 4)
        print(f"{whole / prose:4.1f} x prose, {whole / quarter:4.1f} x a quarter of it: {unit[:10]!a}")
