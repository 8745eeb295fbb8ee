"""A report's messages, tool lists and media: each is stored once, and chats refer to it."""

from collections.abc import Iterable
from functools import partial
from typing import TypeAlias

from thena.recording.entries import (
    MEDIA,
    REPLIES,
    REQUESTS,
    Added,
    Json,
    with_media,
    with_parts,
    with_tries,
)
from thena.recording.masking.values import encode_settled

TABLES = ("messages", "tools", *MEDIA)

# The ranges that spell out a list of messages: those before the last, its start and its end.
_Ranges: TypeAlias = "tuple[_Ranges, int, int] | None"
_NO_LINK = -1


class Table:
    """Encoded rows. Only what is not among them yet is added."""

    def __init__(self, rows: Iterable[object]) -> None:
        self.rows: list[bytes] = []
        self._places: dict[tuple[bytes, int], int] = {}  # By row, and by how often it came before.
        self.places(map(encode_settled, rows))

    def place(self, row: bytes, recurrence: int = 0) -> int:
        """The index of `row`."""
        place = self._places.setdefault((row, recurrence), len(self.rows))
        if place == len(self.rows):
            self.rows.append(row)
        return place

    def places(self, rows: Iterable[bytes]) -> list[int]:
        """The index of each row.

        One that recurs in `rows`, as a cue does, is stored each time. Otherwise it would break
        a range on every turn, and the ranges would grow with the square of the run.
        """
        places = []
        seen: dict[bytes, int] = {}
        for row in rows:
            seen[row] = seen.get(row, -1) + 1
            places.append(self.place(row, seen[row]))
        return places


class Layout:
    """A report's tables: those of an `earlier` report, then what these chats refer to.

    The order of the rows follows that of the chats, and not the order in which they finished.
    """

    def __init__(self, chats: Iterable[Json], added: Added, earlier: Json | None) -> None:
        self.tables = {name: Table((earlier or {}).get(name, ())) for name in TABLES}
        self._added = added
        self._rows: dict[int, bytes] = {}
        self._tool_places: dict[int, int] = {}
        self._media_places: dict[int, int] = {}  # By identity, as messages share their media.
        self._links: list[tuple[int, int]] = []  # The link before, and a message's number.
        self._ranges: dict[int, _Ranges] = {_NO_LINK: None}  # Up to and with a link.
        threads: dict[int, list[int]] = {}
        self._ends = [self._link(one.kept(threads), one.adds) for one in added.histories]

        calls = [call for chat in chats for call in with_tries(chat)]
        sent = [call[form]["messages"] for call in calls for form in REQUESTS if form in call]
        # With the longest laid out first, a branch of it is that range's start and a short tail.
        for _, last in sorted((self._ends[number] for number in sent), key=lambda end: -end[0]):
            if last not in self._ranges:
                self._lay_out(last)
        systems = [number for history in sent for number in added.histories[history].system]
        for number in systems + [call[form] for call in calls for form in REPLIES if form in call]:
            self._message(number)

    def packed(self, chat: Json) -> Json:
        """A chat's data, with references to the tables in place of its entry's numbers."""
        return with_parts(chat, self._history, self._tools, self._message)

    def _link(self, thread: list[int], numbers: Iterable[int]) -> tuple[int, int]:
        """Add messages to a thread of links. Returns its length and its last link."""
        last = thread[-1] if thread else _NO_LINK
        for number in numbers:
            self._links.append((last, number))
            thread.append(last := len(self._links) - 1)
        return len(thread), last

    def _lay_out(self, link: int) -> None:
        tail = []
        while link not in self._ranges:
            tail.append(link)
            link = self._links[link][0]
        ranges = self._ranges[link]
        places = self.tables["messages"].places(
            self._row(self._links[one][1]) for one in tail[::-1]
        )
        for one, place in zip(reversed(tail), places, strict=True):
            earlier, start = ranges[:2] if ranges and ranges[2] == place else (ranges, place)
            ranges = self._ranges[one] = earlier, start, place + 1

    def _history(self, number: int) -> list[tuple[int, int]]:
        listed, ranges = [], self._ranges[self._ends[number][1]]
        while ranges:
            ranges, start, end = ranges
            listed.append((start, end))
        system = map(self._message, self._added.histories[number].system)
        return [(place, place + 1) for place in system] + listed[::-1]

    def _tools(self, number: int) -> int:
        if number not in self._tool_places:
            row = encode_settled(self._added.tools[number])
            self._tool_places[number] = self.tables["tools"].place(row)
        return self._tool_places[number]

    def _message(self, number: int) -> int:
        return self.tables["messages"].place(self._row(number))

    def _row(self, number: int) -> bytes:
        if number not in self._rows:
            message = with_media(self._added.messages[number], self._media)
            self._rows[number] = encode_settled(message)
        return self._rows[number]

    def _media(self, table: str, media: Json) -> int:
        if id(media) not in self._media_places:
            self._media_places[id(media)] = self.tables[table].place(encode_settled(media))
        return self._media_places[id(media)]


def whole_message(document: Json, index: int) -> Json:
    """One of a report's messages, with its media."""
    return with_media(document["messages"][index], lambda table, place: document[table][place])


def unpack_chat(document: Json, data: Json) -> Json:
    """The data of a report's chat, or of one try, with its messages, tools and media."""
    message = partial(whole_message, document)

    def messages(ranges: list[list[int]]) -> list[Json]:
        return [message(index) for start, end in ranges for index in range(start, end)]

    return with_parts(data, messages, document["tools"].__getitem__, message)
