"""A node event as it is kept: with numbers in place of a chat's messages and tools.

Each request repeats the history, so an entry brings only what is new. Entries are read in order.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import Annotated, Any, Generic, TypeAlias, TypeVar

from msgspec import Meta, Struct, to_builtins
from msgspec.structs import replace

from thena.events import NodeFinished, NodeStarted
from thena.prefixes import shared_prefix

Json: TypeAlias = dict[str, Any]
Index = Annotated[int, Meta(ge=0)]
Value = TypeVar("Value")

# The keys of a chat's data that hold a request, and those that hold a reply.
REQUESTS = ("request", "sent")
REPLIES = ("received", "reply")
# The key of a list with each call that the plugins made, in the form of a chat's data.
TRIES = "plugin_tries"
# The keys of a message that hold its media.
MEDIA = ("images", "files")

# A thread is rewritten, and not copied, if it keeps this many times as much as it loses.
_KEPT_FOR_EACH_LOST = 16
# The latest thread will do for a request, if that adds no more messages to it than these.
_FEW = 4


class History(Struct, gc=False):
    """The messages of one request: `system`, and then what `thread` holds after this edit.

    The thread becomes the first `keeps` messages of the thread `base`, followed by `adds`.
    """

    system: tuple[Index, ...]
    thread: Index
    base: Index
    keeps: Index
    adds: list[Index]

    def kept(self, threads: dict[int, list[Value]]) -> list[Value]:
        """Make the first half of the edit, and return the thread for the caller to extend."""
        if self.thread != self.base:
            threads[self.thread] = threads[self.base][: self.keeps] if self.keeps else []
        del threads[self.thread][self.keeps :]
        return threads[self.thread]


class Added(Struct, omit_defaults=True, gc=False):
    """New rows of the tables that a chat's numbers refer to."""

    messages: list[Json] = []
    tools: list[list[Json]] = []
    histories: list[History] = []


class Entry(Struct, omit_defaults=True, gc=False):
    """One event, masked, which happened `at_ms` after the run started or resumed."""

    at_ms: float
    added: Added | None = None
    started: NodeStarted | None = None
    finished: NodeFinished | None = None


class Numbers(Generic[Value]):
    """Numbers values as they first come. A `likeness` is a cheap key that equal ones share."""

    def __init__(
        self, likeness: Callable[[Value], Any], copy: Callable[[Value], Any] = lambda value: value
    ) -> None:
        self._likeness, self._copy = likeness, copy
        self._values: list[Value] = []
        self._by_identity: dict[int, int] = {}
        self._by_likeness: dict[int, int] = {}
        self._new: dict[int, Any] = {}

    def of(self, value: Value) -> int:
        number = self._by_identity.get(id(value))
        if number is not None:
            return number
        likeness = hash(self._likeness(value))
        number = self._by_likeness.get(likeness)
        if number is None or self._values[number] != value:
            number = len(self._values)
            self._new[number] = self._copy(value)
            self._by_identity[id(value)] = self._by_likeness[likeness] = number
            self._values.append(value)
        return number

    def row(self, number: int) -> Any:
        """The copy of a value. One that has been taken is made again."""
        return self._new[number] if number in self._new else self._copy(self._values[number])

    def take_new(self) -> list[Any]:
        new, self._new = self._new, {}
        return [*new.values()]


class SharedMedia:
    """Written entries hold a picture or a document in place once, and after that its number."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._seen: list[Json] = []

    def written(self, entry: Entry) -> Entry:
        return self._with(entry, self._once)

    def read(self, entry: Entry) -> Entry:
        return self._with(entry, self._whole)

    def _with(self, entry: Entry, form: Callable[[str, Any], Any]) -> Entry:
        if not entry.added:
            return entry
        messages = [with_media(message, form) for message in entry.added.messages]
        return replace(entry, added=replace(entry.added, messages=messages))

    def _once(self, key: str, media: Json) -> Json | int:
        likeness = key, *media.values()
        if likeness in self._numbers:
            return self._numbers[likeness]
        self._numbers[likeness] = len(self._numbers)
        return media

    def _whole(self, key: str, media: Json | int) -> Json:
        if isinstance(media, int):
            return self._seen[media]
        self._seen.append(media)
        return media


class _Thread(Struct, gc=False):
    number: int
    messages: Sequence[Any] = ()


class Tables:
    """Numbers what a run's chats refer to. `role` gives that of one of its `messages`."""

    def __init__(
        self, messages: Numbers[Any], tools: Numbers[Any], role: Callable[[Any], str]
    ) -> None:
        self.messages, self.tools, self._role = messages, tools, role
        self._new: list[History] = []
        # For each form of request, by the number of a message in them, and the latest as `None`.
        self._threads: dict[str, dict[int | None, _Thread]] = {"request": {}, "sent": {}}
        self._history_numbers, self._thread_numbers = count(), count(1)

    def added(self) -> Added:
        """The rows that are new since the last call, for the entry of a chat that has finished."""
        added, self._new = Added(self.messages.take_new(), self.tools.take_new(), self._new), []
        return added

    def history(self, sent: Sequence[Any], form: str = "request") -> int:
        """The number of a request's messages."""
        number_of, role, threads = self.messages.of, self._role, self._threads[form]
        # The system message stays out of the thread, since it may change on every turn.
        system = (number_of(sent[0]),) if sent and role(sent[0]) == "system" else ()
        messages = tuple(sent[len(system) :])
        # The thread that they most likely continue. A wrong guess costs only time and room.
        base = threads.get(None) or _Thread(0)
        keeps = shared_prefix(base.messages, messages)
        if len(messages) - keeps > _FEW and base.number:
            base = next(filter(None, map(threads.get, map(number_of, reversed(messages)))), base)
            keeps = shared_prefix(base.messages, messages)
        thread = base
        if (len(base.messages) - keeps) * _KEPT_FOR_EACH_LOST >= keeps:
            thread = _Thread(next(self._thread_numbers))
        threads[None], thread.messages, adds = thread, messages, []
        for message in messages[keeps:]:
            adds.append(number := number_of(message))
            if role(message) != "user":  # That may be the cue, which every thread has.
                threads[number] = thread
        self._new.append(History(system, thread.number, base.number, keeps, adds))
        return next(self._history_numbers)


class Copies:
    """Turns a run's entries back into events, of which nobody else holds any part."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._tools: list[list[Json]] = []
        self._threads: dict[int, list[Json]] = {}
        self._histories = count()

    def event(self, entry: Entry) -> NodeStarted | NodeFinished:
        event = entry.started or entry.finished
        assert event
        data = to_builtins(event.data)
        return replace(event, data=self._whole(data, entry.added) if entry.added else data)

    def _whole(self, chat: Json, added: Added) -> Json:
        self._messages += to_builtins(added.messages)
        self._tools += to_builtins(added.tools)
        message, sent = self._messages.__getitem__, {}
        for history in added.histories:
            thread = history.kept(self._threads)
            thread += map(message, history.adds)
            sent[next(self._histories)] = [*map(message, history.system), *thread]
        return with_parts(chat, sent.__getitem__, self._tools.__getitem__, message)


def with_parts(
    chat: Json,
    messages: Callable[[Any], Any],
    tools: Callable[[Any], Any],
    reply: Callable[[Any], Any],
) -> Json:
    """A chat's data, with each request's messages and tools, and each reply, in another form."""
    chat = chat.copy()
    for form in REQUESTS:
        if request := chat.get(form):
            parts = {"messages": messages(request["messages"]), "tools": tools(request["tools"])}
            chat[form] = request | parts
    for form in REPLIES:
        if chat.get(form) is not None:
            chat[form] = reply(chat[form])
    if TRIES in chat:
        chat[TRIES] = [with_parts(one, messages, tools, reply) for one in chat[TRIES]]
    return chat


def with_media(message: Json, form: Callable[[str, Any], Any]) -> Json:
    """A message with each of its media in another form. `form` is also told the key."""
    if message.keys().isdisjoint(MEDIA):
        return message
    keys = (key for key in MEDIA if key in message)
    return message | {key: [form(key, media) for media in message[key]] for key in keys}


def unpriced_calls(chat: Mapping[str, Any]) -> int:
    """How many of a chat's replies had no price."""
    tries = () if chat.get("from_plugin") else chat.get(TRIES, [chat])
    return sum("finish" in one and one.get("cost_usd") is None for one in tries)
