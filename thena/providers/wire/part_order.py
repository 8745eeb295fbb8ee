"""The order of a reply's parts, for the protocols that want them back as they came.

A message's text and calls may change after the reply, so its `opaque` holds neither. It is
`{"parts": [...]}`, where a part has the `fields` that the server gave, and is one of: a text's
place, with its `length`; a `call`'s place; or, with neither, an item to return whole.
"""

from itertools import accumulate, pairwise
from typing import Any, TypeAlias

from thena.values.messages import Message, ToolCall

Part: TypeAlias = dict[str, Any]
Filled: TypeAlias = tuple[dict[str, Any], str | ToolCall | None]


def filled(message: Message) -> list[Filled]:
    """Each part's fields with the text or call that belongs there, or `None` for a whole item.

    A place that nothing fills gets `""`. What has no place comes last, with no fields.
    """
    if not message.opaque:
        said: list[Filled] = [({}, call) for call in message.tool_calls]
        return [({}, message.content), *said] if message.content else said
    parts: list[Part] = message.opaque["parts"]
    ends = list(accumulate((part["length"] for part in parts if "length" in part), initial=0))
    is_unchanged = ends[-1] == len(message.content)
    pieces = (
        [message.content[a:b] for a, b in pairwise(ends)] if is_unchanged else [message.content]
    )
    texts, calls = iter(pieces), iter(message.tool_calls)
    placed: list[Filled] = []
    for part in parts:
        value: str | ToolCall | None = None
        if "length" in part:
            value = next(texts, "")
        elif "call" in part:
            value = next(calls, None) or ""
        placed.append((part["fields"], value))
    return [*placed, *(({}, text) for text in texts if text), *(({}, call) for call in calls)]
