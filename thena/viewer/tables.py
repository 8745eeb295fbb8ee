"""A chat's data with numbers in place of its messages, so that a browser is sent each once.

A report spells a request as ranges, which takes knowing the whole run. Here it is a chain: a link
is a message and the link before it, and a request names only its last link.
"""

from collections import Counter
from typing import Any

from thena.recording.masking import REPLIES, REQUESTS, Json


class Tables:
    """Numbers the messages, tool lists and images that the events of one run share."""

    def __init__(self) -> None:
        self._lengths: Counter[str] = Counter()
        self._new: dict[str, list[Any]] = {}
        # Each value is kept beside its number, or another could come to have its id.
        self._known: dict[int, tuple[int, object]] = {}
        self._links: dict[tuple[int | None, int], int] = {}

    def pack(self, chat: Json) -> Json:
        requests = {key: self._request(chat[key]) for key in REQUESTS if key in chat}
        replies = {key: self._number("messages", chat[key]) for key in REPLIES if key in chat}
        return chat | requests | replies

    def take_new(self) -> dict[str, list[Any]]:
        """What each table has gained since the last call."""
        new, self._new = self._new, {}
        return new

    def let_go(self) -> None:
        """Stop holding the values. The numbering goes on."""
        self._known.clear()
        self._links.clear()

    def _request(self, request: Json) -> Json:
        numbers = [self._number("messages", message) for message in request["messages"]]
        # The first message stays out of the chain, since a system message may change every turn.
        last = None
        for number in numbers[1:]:
            link = last, number
            if link not in self._links:
                self._links[link] = self._add("links", link)
            last = self._links[link]
        chain = {"first": numbers[:1], "last": last}
        return request | {"messages": chain, "tools": self._number("tools", request["tools"])}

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
