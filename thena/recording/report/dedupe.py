"""A report's messages, tool lists and media: each is stored once, and chats refer to it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

from msgspec import Struct

from thena.recording.entries import MEDIA, Added, Json, with_media, with_parts
from thena.recording.masking.values import encode_settled

TABLES = ("messages", "tools", *MEDIA)


class _Row(Struct, frozen=True, gc=False):
    json: bytes
    recurrence: int = 0  # How often it came before, in the same list of messages.


_Table: TypeAlias = dict[_Row, int]  # Each row, and its index.


class _Link(Struct, gc=False):
    """A message of a history, and the link `before` it. The first link, 0, stands for none.

    Once it is laid out, its history is that of the link `earlier`, and then one range.
    """

    before: int
    message: int
    earlier: int = 0
    start: int = 0
    end: int = 0


class _Sent(Struct, gc=False):
    system: tuple[int, ...]
    last: int  # A link.
    length: int


class Layout:
    """A report's tables: those of an `earlier` report, then what the run's chats refer to.

    The order of the rows follows that of the chats, and not the order in which they finished.
    """

    def __init__(self, earlier: Json | None) -> None:
        self._tables: dict[str, _Table] = {name: {} for name in TABLES}
        for name, table in self._tables.items():
            if earlier:
                _places(table, map(encode_settled, earlier.get(name, ())))
        self._messages: list[Any] = []  # Encoded, unless their media must get places first.
        self._tools: list[bytes] = []
        self._media: dict[int, int] = {}  # By identity, as messages share their media.
        self._links = [_Link(0, 0, end=-1)]
        self._threads: dict[int, list[int]] = {}
        self._histories: list[_Sent] = []
        self._places: dict[int, int] = {}  # Of the replies and the system messages.

    def add(self, added: Added) -> None:
        for message in added.messages:
            has_media = "images" in message or "files" in message
            self._messages.append(message if has_media else encode_settled(message))
        self._tools += map(encode_settled, added.tools)
        for history in added.histories:
            thread = history.kept(self._threads)
            last = thread[-1] if thread else 0
            for number in history.adds:
                self._links.append(_Link(last, number))
                thread.append(last := len(self._links) - 1)
            self._histories.append(_Sent(history.system, last, len(thread)))

    def arrange(self, chats: Iterable[Json]) -> None:
        """Give a place to each message of these chats."""
        numbers: list[int] = []
        replies: list[int] = []
        for chat in chats:
            with_parts(chat, numbers.append, int, replies.append)
        sent = [*map(self._histories.__getitem__, numbers)]
        # With the longest laid out first, a branch of it is that range's start and a short tail.
        for history in sorted(sent, key=attrgetter("length"), reverse=True):
            if not (link := self._links[history.last]).end:
                self._lay_out(link)
        for number in chain(*map(attrgetter("system"), sent), replies):
            self._places[number] = self._place("messages", self._row(number))

    def packed(self, chat: Json) -> Json:
        """A chat's data, with references to the tables in place of its entry's numbers."""
        return with_parts(chat, self._ranges, self._tool_list, self._places.__getitem__)

    def encoded(self) -> Iterator[bytes]:
        """The tables, as the last keys of a JSON object."""
        for name, table in self._tables.items():
            if table or name != "files":  # A report without any reads as it always has.
                yield b',"%b":[%b]' % (name.encode(), b",".join(map(attrgetter("json"), table)))

    def _lay_out(self, link: _Link) -> None:
        tail = []
        while not link.end:
            tail.append(link)
            link = self._links[link.before]
        tail.reverse()
        rows = map(self._row, map(attrgetter("message"), tail))
        for following, place in zip(tail, _places(self._tables["messages"], rows), strict=True):
            if link.end == place:
                following.earlier, following.start = link.earlier, link.start
            else:
                following.earlier, following.start = following.before, place
            following.end, link = place + 1, following

    def _ranges(self, number: int) -> list[tuple[int, int]]:
        history, ranges = self._histories[number], []
        link = self._links[history.last]
        while link.end > 0:
            ranges.append((link.start, link.end))
            link = self._links[link.earlier]
        for place in map(self._places.__getitem__, history.system[::-1]):
            ranges.append((place, place + 1))
        return ranges[::-1]

    def _tool_list(self, number: int) -> int:
        return self._place("tools", self._tools[number])

    def _row(self, number: int) -> bytes:
        row = self._messages[number]
        return row if type(row) is bytes else encode_settled(with_media(row, self._medium))

    def _medium(self, name: str, media: Json) -> int:
        if id(media) not in self._media:
            self._media[id(media)] = self._place(name, encode_settled(media))
        return self._media[id(media)]

    def _place(self, name: str, row: bytes) -> int:
        return self._tables[name].setdefault(_Row(row), len(self._tables[name]))


def _places(table: _Table, rows: Iterable[bytes]) -> list[int]:
    """The index of each row, which is added if it is new.

    One that recurs in `rows`, as a cue does, is stored each time. Otherwise it would break a range
    on every turn, and the ranges would grow with the square of the run.
    """
    places = []
    seen: dict[bytes, int] = {}
    for row in rows:
        recurrence = seen[row] = seen.get(row, -1) + 1
        places.append(table.setdefault(_Row(row, recurrence), len(table)))
    return places


def whole_message(document: Json, index: int) -> Json:
    """One of a report's messages, with its media."""
    return with_media(document["messages"][index], lambda table, place: document[table][place])


def unpack_chat(document: Json, data: Json) -> Json:
    """The data of a report's chat, or of one try, with its messages, tools and media."""
    message = partial(whole_message, document)

    def messages(ranges: list[list[int]]) -> list[Json]:
        return [message(index) for start, end in ranges for index in range(start, end)]

    return with_parts(data, messages, document["tools"].__getitem__, message)
