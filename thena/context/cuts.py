"""Where to cut a history, and what is then sent. No cut parts a call from its results."""

from bisect import bisect_left
from collections.abc import Collection, Iterable
from operator import le

from msgspec import json
from msgspec.structs import replace

from thena import wording
from thena.context.marks import Cut
from thena.context.sizes import BYTES_IN_TOKEN, Size, shortened, size_of
from thena.context.tally import Tally
from thena.values.messages import Message

_SHORTEST_RESULT = 200


def sliding(tally: Tally, room: Size) -> Cut:
    """The least cut that fits. The user's older messages may take half of the spare room."""
    if room.holds(tally.size(0)):
        return Cut()
    kept, last = tally.task() | tally.opening(), tally.starts[-1]
    left = room.minus(size_of(_note(len(tally.messages))))
    spare = left.minus(_size_around(tally, last, kept)).times(1 / 2)
    for index in reversed(tally.prompts):
        if index < last and index not in kept:
            if min(spare := spare.minus(tally.size(index, index + 1))) < 0:
                break
            kept.add(index)
    return _cut_to(tally, Cut(), kept, left, room)


def step(tally: Tally, old: Cut, pinned: set[int], room: Size, summary: Size) -> Cut:
    """A cut that frees half of the spare room, so that it will do for many turns.

    The user's messages come first, then the exchange before the latest, then the others.
    """
    previous, last = tally.starts[-2:][0], tally.starts[-1]
    least = _size_around(tally, last, pinned)
    spare = room.minus(least.plus(summary, size_of(_note(len(tally.messages)))))
    results = (size_of(one).tokens for one in tally.messages[last:] if one.role == "tool")
    for_users = spare.plus(Size(tokens=sum(results)))  # If need be, those are shortened.
    sent = (*old.kept, *tally.prompts[bisect_left(tally.prompts, old.end) :])
    asked = [index for index in sent if index < last and index not in pinned]
    if not for_users.times(3 / 4).holds(size_of_each(tally, asked)):
        asked = _latest(tally, asked, for_users.times(1 / 2))
    kept = pinned | set(asked)
    goal, before = least.plus(spare.times(1 / 2)), _size_around(tally, previous, kept)
    if least.plus(spare.times(3 / 4)).holds(before):
        goal = Size(*map(max, goal, before))
    return _cut_to(tally, old, kept, goal, room)


def _latest(tally: Tally, places: list[int], room: Size) -> list[int]:
    """As many of these messages as fit, latest first."""
    fitting = []
    for index in reversed(places):
        if room.holds(size := tally.size(index, index + 1)):
            room = room.minus(size)
            fitting.append(index)
    return fitting


def _cut_to(tally: Tally, old: Cut, kept: set[int], goal: Size, room: Size) -> Cut:
    """The least cut past `old` that leaves no more than `goal`, or else the most there is."""

    def is_enough(end: int) -> bool:
        return end >= old.end and goal.holds(_size_around(tally, end, kept))

    end = tally.starts[bisect_left(tally.starts, True, hi=len(tally.starts) - 1, key=is_enough)]
    before = tuple(sorted(index for index in kept if index < end))
    new = replace(old, end=end, digest=tally.digests[end], kept=before)
    saves_nothing = all(map(le, *(room.minus(size_with(tally, cut)) for cut in (new, old))))
    return old if saves_nothing else new  # The note takes room too.


def size_of_each(tally: Tally, places: Iterable[int]) -> Size:
    return Size().plus(*(tally.size(index, index + 1) for index in places))


def _size_around(tally: Tally, end: int, kept: Collection[int]) -> Size:
    return tally.size(end).plus(size_of_each(tally, (index for index in kept if index < end)))


def size_with(tally: Tally, cut: Cut) -> Size:
    """The size of `sent_with(tally, cut)`."""
    return _size_around(tally, cut.end, cut.kept).plus(*map(size_of, _notes(cut)))


def sent_with(tally: Tally, cut: Cut) -> list[Message]:
    """What the user asked, a note of the cut with any summary, and the latest exchanges."""
    messages = tally.messages
    return [*(messages[index] for index in cut.kept), *_notes(cut), *messages[cut.end :]]


def squeezed(tally: Tally, cut: Cut, tokens: float) -> tuple[list[Message], float]:
    """What is sent and its tokens, with tool results shortened if it is more than `tokens`."""
    sent, size = sent_with(tally, cut), size_with(tally, cut).tokens
    if size <= tokens:
        return sent, size
    latest, whole = tally.messages[cut.end :], tally.history[cut.end :]
    others = size - sum(size_of(one).tokens for one in latest)

    def within(limit: int) -> tuple[list[Message], float]:
        pairs = zip(latest, whole, strict=True)
        short = [min(one, shortened(given, limit), key=_length) for one, given in pairs]
        return short, others + sum(size_of(one).tokens for one in short)

    limits = range(_SHORTEST_RESULT, _SHORTEST_RESULT + max(int(tokens) * BYTES_IN_TOKEN, 1))
    too_long = bisect_left(limits, True, key=lambda limit: within(limit)[1] > tokens)
    short, size = within(limits[max(too_long - 1, 0)])
    return sent[: len(sent) - len(short)] + short, size


def _length(message: Message) -> int:
    return len(message.content)


def _notes(cut: Cut) -> list[Message]:
    count = cut.end - len(cut.kept)
    return [_note(count, cut.summary)] if count else []


def _note(count: int, summary: str = "") -> Message:
    """Never a system message, and quoted as JSON, since a summary may repeat what a tool said."""
    quoted = wording.SUMMARY.format(summary=json.encode(summary).decode()) if summary else ""
    return Message("user", wording.CUT_MESSAGES.format(count=count) + quoted)
