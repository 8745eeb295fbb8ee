"""A history as it would be sent, with each message measured once."""

from bisect import bisect_left
from operator import itemgetter
from zlib import crc32

from msgspec import convert

from thena import wording
from thena.context.marks import Cut, Gauge, Mark
from thena.context.sizes import Size, shortened, size_of
from thena.prefixes import shared_prefix
from thena.text import as_text
from thena.values.messages import Message

# What the runner says of the message before, which makes no sense without it.
_REMARKS = tuple(
    remark.partition("{")[0]
    for remark in (wording.INVALID_OUTPUT, wording.REJECTED, wording.BLANK_REPLY)
)
_CUE = size_of(Message("user", wording.DEFAULT_CUE))


class Tally:
    """The sizes and the landmarks of one history, which follow it as it grows or is edited.

    Attributes:
        history: As it was given.
        messages: The history with its long tool results shortened.
        starts: Where it is safe to cut: never before a result, or a remark of the runner's.
        prompts: Where the user's messages are, and any system messages.
        last_cut: For when the reply that was marked with it does not reach the history.
    """

    def __init__(self, task: Message | None, max_tool_chars: int | None) -> None:
        self._task, self._max_tool_chars = task, max_tool_chars
        self.history: list[Message] = []
        self.messages: list[Message] = []
        self.starts: list[int] = []
        self.prompts: list[int] = []
        self.last_cut = Cut()
        self._tasks: list[int] = []
        # Of all that comes before each message, and of the whole.
        self._totals, self.digests = [Size()], [0]
        # At each mark: its place, the longest cut so far, and each agent's gauge with its place.
        self._marks: list[tuple[int, Cut, dict[str | None, tuple[int, Gauge]]]] = [(-1, Cut(), {})]

    def update(self, history: list[Message]) -> None:
        same = len(self.history)
        self.history += history[same:]  # Comparing the two whole spares a copy of either.
        if self.history != history:
            same, self.history = min(same, shared_prefix(self.history, history)), history
        del self.messages[same:], self.digests[same + 1 :]
        del self._marks[bisect_left(self._marks, same, key=itemgetter(0)) :]
        for places in (self.starts, self.prompts, self._tasks):
            del places[bisect_left(places, same) :]
        for index in range(same, len(history)):
            self._add(index)
        del self._totals[max(same, 1) :]  # A message's cue depends on the next.
        for index in range(len(self._totals) - 1, len(history)):
            has_cue = all(one.role == "assistant" for one in self.messages[index : index + 2])
            size = size_of(self.messages[index])
            self._totals.append(self._totals[-1].plus(size, _CUE if has_cue else Size()))

    def _add(self, index: int) -> None:
        message = self.history[index]
        self.messages.append(shortened(message, self._max_tool_chars))
        said = as_text([message.role, message.content, message.tool_calls])
        self.digests.append(crc32(said.encode(), self.digests[-1]))
        if message.window:
            self._add_mark(index, convert(message.window, Mark))
        if message == self._task:
            self._tasks.append(index)
        elif message.role == "tool" or message.content.startswith(_REMARKS):
            return
        self.starts.append(index)
        if message.role != "assistant":
            self.prompts.append(index)

    def _add_mark(self, index: int, mark: Mark) -> None:
        _, cut, gauges = self._marks[-1]
        if mark.cut and cut.end <= mark.cut.end and self.can_apply(mark.cut):
            cut = mark.cut
        self._marks.append((index, cut, gauges | {self.history[index].agent: (index, mark.gauge)}))

    def can_apply(self, cut: Cut) -> bool:
        """Whether `cut` was made of this very history, and leaves a whole exchange after it."""
        is_safe = cut.end < len(self.messages) and self.messages[cut.end].role != "tool"
        return is_safe and self.digests[cut.end] == cut.digest

    def marked(self, agent: str, before: int) -> tuple[Cut, Gauge]:
        """What the marks say. A ceiling ends with its run, as the next may have another model."""
        _, cut, gauges = self._marks[bisect_left(self._marks, before, key=itemgetter(0)) - 1]
        index, gauge = gauges.get(agent, (0, Gauge()))
        return cut, Gauge(gauge.scale) if index < max(self.task(), default=0) else gauge

    def task(self) -> set[int]:
        """The run's prompt, or the latest if it was edited."""
        return set(self._tasks[-1:] or self.prompts[-1:])

    def opening(self) -> set[int]:
        """The user's first message, and any system messages before it."""
        opening = set()
        for index in self.prompts:
            opening.add(index)
            if self.messages[index].role == "user":
                break
        return opening

    def size(self, start: int, end: int = -1) -> Size:
        """Of the messages from `start`, cues included."""
        return self._totals[end].minus(self._totals[start])
