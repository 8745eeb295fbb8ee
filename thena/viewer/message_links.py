"""A chat's data with numbers in place of its messages, so that a browser is sent each once.

A report spells a request as ranges, which takes knowing the whole run. Here it is a chain: a link
is a message and the link before it, and a request names only its last link.
"""

from collections import Counter
from typing import Any

from thena.recording.masking.nodes import REPLIES, REQUESTS, TRIES, Json


class Tables:
    """Numbers the messages, tool lists and images that the events of one run share."""

    def __init__(self) -> None:
        self._lengths: Counter[str] = Counter()
        self._new: dict[str, list[Any]] = {}
        # Each value is kept beside its number, or another could come to have its id.
        self._known: dict[int, tuple[int, object]] = {}
        self._links: dict[tuple[int | None, int], int] = {}
        self._ends: dict[tuple[int, int], tuple[list[Json], int | None]] = {}

    def pack(self, chat: Json) -> Json:
        requests = {key: self._request(chat[key]) for key in REQUESTS if key in chat}
        replies = {key: self._number("messages", chat[key]) for key in REPLIES if key in chat}
        tries = {TRIES: [self.pack(one) for one in chat[TRIES]]} if TRIES in chat else {}
        return chat | requests | replies | tries

    def take_new(self) -> dict[str, list[Any]]:
        """What each table has gained since the last call."""
        new, self._new = self._new, {}
        return new

    def let_go(self) -> None:
        """Stop holding the values. The numbering goes on."""
        self._known.clear()
        self._links.clear()
        self._ends.clear()

    def _request(self, request: Json) -> Json:
        # The first message stays out of the chain, since a system message may change every turn.
        first = [self._number("messages", message) for message in request["messages"][:1]]
        chain = {"first": first, "last": self._chain(request["messages"][1:])}
        return request | {"messages": chain, "tools": self._number("tools", request["tools"])}

    def _chain(self, messages: list[Json]) -> int | None:
        """The last link of `messages`."""
        linked, last = self._continued(messages)
        for message in messages[linked:]:
            link = last, self._number("messages", message)
            if link not in self._links:
                self._links[link] = self._add("links", link)
            last = self._links[link]
        if messages:
            self._ends[len(messages), id(messages[-1])] = messages, last
        return last

    def _continued(self, messages: list[Json]) -> tuple[int, int | None]:
        """The length and last link of an earlier request that `messages` begin with."""
        for length in range(len(messages), 0, -1):
            end = self._ends.pop((length, id(messages[length - 1])), None)
            if end and end[0] == messages[:length]:
                return length, end[1]
        return 0, None

    def _number(self, table: str, value: Any) -> int:
        if id(value) not in self._known:
            row = value
            if table == "messages" and "images" in value:
                row = value | {"images": [self._number("images", one) for one in value["images"]]}
            self._known[id(value)] = self._add(table, row), value
        return self._known[id(value)][0]

    def _add(self, table: str, row: object) -> int:
        self._new.setdefault(table, []).append(row)
        self._lengths[table] += 1
        return self._lengths[table] - 1
