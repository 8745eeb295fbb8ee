"""A history as it would be sent, with each message measured once."""

from bisect import bisect_left

from msgspec.structs import replace

from thena import wording
from thena.prefixes import shared_prefix
from thena.text import as_text
from thena.values.messages import Message

# What the runner says of the message before, which makes no sense without it.
_REMARKS = (wording.INVALID_OUTPUT.partition("{")[0], wording.BLANK_REPLY)


class Tally:
    """The sizes and the landmarks of one history, which follow it as it grows or is edited.

    Attributes:
        messages: The history, with its long tool results shortened.
        starts: Where it is safe to cut: never before a result, or a remark of the runner's.
        prompts: Where the user's messages are, and any system messages.
    """

    def __init__(self, task: Message | None, max_tool_chars: int | None) -> None:
        self._task, self._max_tool_chars = task, max_tool_chars
        self._history: list[Message] = []
        self.messages: list[Message] = []
        self.starts: list[int] = []
        self.prompts: list[int] = []
        self._tasks: list[int] = []
        self._totals = [(0, 0)]  # The size of all that comes before each message, and of the whole.

    def update(self, history: list[Message]) -> None:
        same = len(self._history)
        self._history += history[same:]  # Comparing the two whole spares a copy of either.
        if self._history != history:
            same, self._history = min(same, shared_prefix(self._history, history)), history
        del self.messages[same:]
        for places in (self.starts, self.prompts, self._tasks):
            del places[bisect_left(places, same) :]
        for index, message in enumerate(history[same:], same):
            self.messages.append(_shortened(message, self._max_tool_chars))
            if message == self._task:
                self._tasks.append(index)
            elif message.role == "tool" or message.content.startswith(_REMARKS):
                continue
            self.starts.append(index)
            if message.role != "assistant":
                self.prompts.append(index)
        del self._totals[max(same, 1) :]  # A message's cue depends on the next.
        for index in range(len(self._totals) - 1, len(history)):
            self._totals.append(self._total_after(index))

    def pinned(self) -> set[int]:
        """What opens the conversation, and the run's prompt, or the latest if it was edited."""
        pinned = set(self._tasks[-1:] or self.prompts[-1:])
        for index in self.prompts:
            pinned.add(index)
            if self.messages[index].role == "user":
                break
        return pinned

    def size_from(self, start: int) -> tuple[int, int]:
        """The messages, cues included, and the characters from `start` to the end."""
        (count, chars), (all_count, all_chars) = self._totals[start], self._totals[-1]
        return all_count - count, all_chars - chars

    def _total_after(self, index: int) -> tuple[int, int]:
        (count, chars), message = self._totals[index], self.messages[index]
        chars += len(message.content) + sum(len(as_text(c.arguments)) for c in message.tool_calls)
        if all(one.role == "assistant" for one in self.messages[index : index + 2]):
            return count + 2, chars + len(wording.DEFAULT_CUE)
        return count + 1, chars


def _shortened(message: Message, limit: int | None) -> Message:
    if limit is None or message.role != "tool" or len(message.content) <= limit:
        return message
    note = wording.CUT_TEXT.format(count=len(message.content) - limit)
    return replace(message, content=message.content[:limit] + note)
