"""A picture or a file is written once in an entry, though a turn holds it in several places."""

import re
from collections.abc import Sequence
from typing import TypeAlias

Repeat: TypeAlias = tuple[int, int, int]  # In the whole text: where, from where, and how long.

_MEDIA = re.compile(rb'"data":"([A-Za-z0-9+/=]{1000,})')


def without_repeats(whole: bytes) -> tuple[bytes, list[Repeat]]:
    firsts, repeats = dict[bytes, int](), list[Repeat]()

    def cut(found: re.Match[bytes]) -> bytes:
        if (first := firsts.setdefault(found[1], found.start(1))) == found.start(1):
            return found[0]
        repeats.append((found.start(1), first, found.end() - found.start(1)))
        return b'"data":"'

    return _MEDIA.sub(cut, whole), repeats


def with_repeats(short: bytes, repeats: Sequence[Repeat]) -> bytearray:
    whole, done = bytearray(), 0
    for at, first, length in repeats:
        start, done = done, done + at - len(whole)
        whole += short[start:done]
        whole += whole[first : first + length]
    return whole + short[done:]
