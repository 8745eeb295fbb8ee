"""A report's messages, tool lists and images: each is stored once, and chats refer to it."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any, TypeAlias

from msgspec.json import decode

from thena.recording.masking.nodes import REPLIES, REQUESTS, TRIES, Excerpt, Json, with_tries
from thena.recording.masking.values import encode_settled

_Ranges: TypeAlias = tuple[tuple[int, int], ...]


class Held(dict[int, Any]):
    """What a run's chats have in common, by identity, until the run ends and it can be laid out."""

    def set_aside(self, chat: Json) -> Json:
        """A copy of a chat's masked data, with keys in place of its messages and tools."""
        chat, hold = chat.copy(), self._hold
        for form in REQUESTS:
            if request := chat.get(form):
                excerpt: Excerpt = request["messages"]
                keys = [*map(hold, excerpt.system)], hold(excerpt.thread), excerpt.length
                chat[form] = request | {"messages": keys, "tools": hold(request["tools"])}
        for form in REPLIES:
            if form in chat:
                chat[form] = hold(chat[form])
        if TRIES in chat:
            chat[TRIES] = [self.set_aside(one) for one in chat[TRIES]]
        return chat

    def _hold(self, value: object) -> int:
        self[id(value)] = value
        return id(value)


class Table:
    """Encoded rows. Only what is not among them yet is added."""

    def __init__(self, rows: Iterable[object]) -> None:
        self.rows: list[bytes] = []
        self._places: dict[tuple[bytes, int], int] = {}  # By row, and by how often it came before.
        self.ranges(rows)

    def place(self, row: object) -> int:
        """The index of `row`."""
        return self._place(encode_settled(row), 0)

    def ranges(self, rows: Iterable[object]) -> _Ranges:
        """The ranges of indexes that spell out `rows`.

        A row that recurs in `rows`, as a cue does, is stored each time. Otherwise it would break
        a range on every turn, and the ranges would grow with the square of the run.
        """
        ranges: list[tuple[int, int]] = []
        seen: Counter[bytes] = Counter()
        for row in map(encode_settled, rows):
            place = self._place(row, seen[row])
            seen[row] += 1
            start = ranges.pop()[0] if ranges and ranges[-1][1] == place else place
            ranges.append((start, place + 1))
        return tuple(ranges)

    def _place(self, row: bytes, recurrence: int) -> int:
        place = self._places.setdefault((row, recurrence), len(self.rows))
        if place == len(self.rows):
            self.rows.append(row)
        return place


class Tables:
    """A report's three tables: those of an `earlier` report, then what these chats refer to.

    The order of the rows follows that of the chats, and not the order in which they finished.
    """

    def __init__(self, chats: Iterable[Json], held: Held, earlier: Json | None) -> None:
        self.messages, self.tools, self.images = (
            Table(earlier[name] if earlier else ()) for name in ("messages", "tools", "images")
        )
        self._places: dict[int, int] = {}  # By the identity of a message, tool list or image.
        threads, systems, replies = list[int](), list[int](), list[int]()
        for chat in chain.from_iterable(map(with_tries, chats)):
            for request in filter(None, map(chat.get, REQUESTS)):
                system, thread, _ = request["messages"]
                systems += system
                threads.append(thread)
                self._place(self.tools, held[request["tools"]])
            replies += (chat[form] for form in REPLIES if form in chat)
        # With the longest laid out first, a branch of it is that range's start and a short tail.
        longest_first = sorted(dict.fromkeys(threads), key=lambda key: -len(held[key].masked))
        self._spans = {
            key: self.messages.ranges(map(self._stored, held[key].masked)) for key in longest_first
        }
        for key in dict.fromkeys(systems + replies):
            self._places[key] = self.messages.place(self._stored(held[key]))

    def pack_chat(self, data: Json) -> None:
        """Turn the keys that `Held.set_aside` left in a chat's data into references."""
        places = self._places
        for chat in with_tries(data):
            for form in REQUESTS:
                if request := chat.get(form):
                    system, thread, length = request["messages"]
                    ranges = [(places[key], places[key] + 1) for key in system]
                    ranges += _first(length, self._spans[thread])
                    request.update(messages=ranges, tools=places[request["tools"]])
            for form in REPLIES:
                if form in chat:
                    chat[form] = places[chat[form]]

    def tool_names(self) -> set[str]:
        """The name of each tool that a model was offered."""
        return {tool["name"] for row in self.tools.rows for tool in decode(row)}

    def _stored(self, message: Json) -> Json:
        if "images" not in message:
            return message
        return message | {"images": [self._place(self.images, one) for one in message["images"]]}

    def _place(self, table: Table, row: object) -> int:
        if id(row) not in self._places:
            self._places[id(row)] = table.place(row)
        return self._places[id(row)]


def unpack_chat(document: Json, data: Json) -> Json:
    """The data of a report's chat, or of one try, with its messages, tools and images."""

    def whole(message: Json) -> Json:
        if "images" not in message:
            return message
        return message | {"images": [document["images"][index] for index in message["images"]]}

    data = dict(data)
    for form in REQUESTS:
        if request := data.get(form):
            slices = (document["messages"][start:end] for start, end in request["messages"])
            messages = [whole(message) for message in chain.from_iterable(slices)]
            data[form] = request | {
                "messages": messages,
                "tools": document["tools"][request["tools"]],
            }
    for form in REPLIES:
        if data.get(form) is not None:
            data[form] = whole(document["messages"][data[form]])
    return data


def _first(count: int, ranges: _Ranges) -> list[tuple[int, int]]:
    taken = []
    for start, end in ranges:
        if count <= 0:
            break
        taken.append((start, min(end, start + count)))
        count -= end - start
    return taken
