"""A report's messages, tool lists and images: each is stored once, and chats refer to it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, product
from typing import Any

from msgspec.json import encode

from thena.recording.masking import REPLIES, REQUESTS, Excerpt, Json, Thread, with_tries


class Table:
    """Adds to a list whatever is not in it yet."""

    def __init__(self, rows: list[Any]) -> None:
        self._rows = rows
        self._places: dict[bytes, list[int]] = {}
        for place, row in enumerate(rows):
            self._places.setdefault(encode(row), []).append(place)

    def place(self, row: object) -> int:
        """The index of `row`."""
        return self._place(row, encode(row), 0)

    def ranges(self, rows: Iterable[object]) -> list[list[int]]:
        """The ranges of indexes that spell out `rows`.

        A row that recurs in `rows`, as a cue does, is stored each time. Otherwise it would break
        a range on every turn, and the ranges would grow with the square of the run.
        """
        ranges: list[list[int]] = []
        seen: Counter[bytes] = Counter()
        for row in rows:
            key = encode(row)
            place = self._place(row, key, seen[key])
            seen[key] += 1
            if ranges and ranges[-1][1] == place:
                ranges[-1][1] += 1
            else:
                ranges.append([place, place + 1])
        return ranges

    def _place(self, row: object, key: bytes, recurrence: int) -> int:
        places = self._places.setdefault(key, [])
        if recurrence == len(places):
            places.append(len(self._rows))
            self._rows.append(row)
        return places[recurrence]


def pack_chats(nodes: Sequence[Json], document: Json) -> None:
    """Move the messages and tools of these nodes into the document's tables, leaving references."""
    messages, tools, images = (Table(document[key]) for key in ("messages", "tools", "images"))
    places: dict[int, int] = {}

    def place(table: Table, row: object) -> int:
        if id(row) not in places:
            places[id(row)] = table.place(row)
        return places[id(row)]

    def stored(message: Json) -> Json:
        if "images" not in message:
            return message
        return message | {"images": [place(images, image) for image in message["images"]]}

    chats = [chat for node in nodes for chat in with_tries(node["data"])]
    requests = [(chat, form) for chat, form in product(chats, REQUESTS) if form in chat]
    threads = dict.fromkeys(chat[form]["messages"].thread for chat, form in requests)
    # With the longest laid out first, a branch of it is that range's start and a short tail.
    longest_first = sorted(threads, key=lambda thread: -len(thread.masked))
    spans: dict[Thread, list[list[int]]] = {
        thread: messages.ranges(map(stored, thread.masked)) for thread in longest_first
    }
    for chat, form in requests:
        request = chat[form]
        excerpt: Excerpt = request["messages"]
        system = [messages.place(stored(message)) for message in excerpt.system]
        ranges = [[index, index + 1] for index in system]
        ranges += _first(excerpt.length, spans[excerpt.thread])
        chat[form] = request | {"messages": ranges, "tools": place(tools, request["tools"])}
    for chat, form in product(chats, REPLIES):
        if form in chat:
            chat[form] = messages.place(stored(chat[form]))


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


def _first(count: int, ranges: list[list[int]]) -> list[list[int]]:
    taken = []
    for start, end in ranges:
        if count <= 0:
            break
        taken.append([start, min(end, start + count)])
        count -= end - start
    return taken
