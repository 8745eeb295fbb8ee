"""Which calls amid prose a model meant to make, and which it only showed or quoted."""

import json
from collections import Counter
from collections.abc import Callable, Container, Sequence
from enum import IntEnum

from thena import wording
from thena.parsing.scanner import Markup
from thena.providers.text_tools.echoes import Echo
from thena.values.messages import Message, ToolCall


class _Trust(IntEnum):
    QUOTED = 0
    DOUBTFUL = 1
    SURE = 2


def is_stray(text: str) -> bool:
    """Whether a text beside calls is at most a bracket closed once too often, or a full stop."""
    return not text.strip().strip("]}.")


def is_amid_prose(parts: Sequence[str]) -> bool:
    """Whether a reply has both calls and prose, which a stray bracket or full stop is not."""
    return any(isinstance(part, Markup) for part in parts) and any(
        part.hides_prose if isinstance(part, Markup) else not is_stray(part) for part in parts
    )


class Doubt:
    """The calls of a reply that also has prose. `parts` are its text and its markup, in order.

    Marked calls that end the reply are sure, and the others doubtful. A faint echo of a tool's
    result takes a call one step down, and a plain one makes it a quotation. A failed call can't
    run, so the model is told of it without a question, unless it is a quotation.
    """

    def __init__(
        self, parts: Sequence[str], tools: Container[str], echo_of: Callable[[ToolCall], Echo]
    ) -> None:
        self._parts, self._tools = parts, tools
        self._calls: list[tuple[int, ToolCall, int]] = []  # From the last, with part and trust.
        standing = _Trust.SURE
        for index, part in reversed(list(enumerate(parts))):
            if not isinstance(part, Markup):
                standing = _Trust.DOUBTFUL if part.strip() else standing
                continue
            standing = standing if part.marked and not part.hides_prose else _Trust.DOUBTFUL
            for call in reversed(part.calls):
                if (trust := standing - echo_of(call)) > _Trust.QUOTED:
                    self._calls.append((index, call, trust))

    def question(self) -> tuple[Message, ...]:
        """The messages that put the reply back to the model, or none if no call is doubtful."""
        calls = [(call.name, trust) for _, call, trust in reversed(self._calls) if self._runs(call)]
        if all(trust == _Trust.SURE for _, trust in calls):
            return ()
        asked = wording.CONFIRM_CALL.format(tools=", ".join(dict(calls)))
        return Message("assistant", "".join(self._parts).strip()), Message("user", asked)

    def settle(self, answer: Sequence[ToolCall] | None) -> tuple[str, list[ToolCall]]:
        """The reply's text and calls, given those in the `answer`, if a question was put.

        An answer that repeats none of them takes back even the sure ones. Markup whose calls are
        all left out stays in the text.
        """
        repeated = Counter(_spelled(call) for call in answer or () if call.error is None)
        is_upheld = answer is None or any(repeated[_spelled(c)] for _, c, _ in self._calls)
        calls, dropped = [], set()
        for index, call, trust in self._calls:
            is_meant = repeated[_spelled(call)] > 0 or (is_upheld and trust == _Trust.SURE)
            if is_meant or not self._runs(call):
                repeated[_spelled(call)] -= 1
                calls.append(call)
                dropped.add(index)
        text = "".join(part for index, part in enumerate(self._parts) if index not in dropped)
        return text, calls[::-1]

    def _runs(self, call: ToolCall) -> bool:
        return call.error is None and call.name in self._tools


def _spelled(call: ToolCall) -> str:
    """The same for the same call: the order of keys is free and 2 is 2.0, but `true` is not 1."""
    arguments = json.loads(json.dumps(call.arguments), parse_float=_whole_if_it_can_be)
    return json.dumps([call.name, arguments], sort_keys=True)


def _whole_if_it_can_be(number: str) -> float:
    return int(value) if (value := float(number)).is_integer() else value
