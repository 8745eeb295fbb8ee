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


class History(Struct, gc=False):
    """The messages of one request: `system`, and then what `thread` holds after this edit.

    The thread becomes the first `keeps` messages of the thread `base`, followed by `adds`.
    """

    system: tuple[Index, ...]
    thread: Index
    base: Index
    keeps: Index
    adds: tuple[Index, ...]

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
        self.likeness, self._copy = likeness, copy
        self.rows: list[Any] = []
        self._values: list[Value] = []
        self._numbers: dict[object, int] = {}
        self._taken = 0

    def of(self, value: Value) -> int:
        likeness = self.likeness(value)
        number = self._numbers.get(likeness)
        if number is None or self._values[number] != value:
            self.rows.append(self._copy(value))
            number = self._numbers[likeness] = len(self._values)
            self._values.append(value)
        return number

    def take_new(self) -> list[Any]:
        new, self._taken = self.rows[self._taken :], len(self.rows)
        return new


class SharedMedia:
    """Entries hold a picture or a document in place once, and after that its number among those."""

    def __init__(self) -> None:
        self._numbers: dict[object, int] = {}
        self._seen: list[Json] = []

    def written(self, messages: list[Json]) -> list[Json]:
        return [with_media(message, self._once) for message in messages]

    def read(self, messages: list[Json]) -> list[Json]:
        return [with_media(message, self._whole) for message in messages]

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
    """Makes a run's entries. The likeness of one of its `messages` starts with the role."""

    def __init__(self, messages: Numbers[Any], tools: Numbers[Any]) -> None:
        self.messages, self.tools = messages, tools
        self._media = SharedMedia()
        self._new: list[History] = []
        self._threads: dict[object, _Thread] = {}  # By the likeness of a message in them.
        self._history_numbers, self._thread_numbers = count(), count(1)

    def entry(self, event: NodeStarted | NodeFinished, at_ms: float) -> Entry:
        """The entry of an event whose data has been numbered."""
        if isinstance(event, NodeStarted):
            return Entry(at_ms, started=event)
        if event.kind != "chat":
            return Entry(at_ms, finished=event)
        messages = self._media.written(self.messages.take_new())
        added, self._new = Added(messages, self.tools.take_new(), self._new), []
        return Entry(at_ms, added, finished=event)

    def history(self, sent: Sequence[Any], form: str = "request") -> int:
        """The number of a request's messages."""
        number, likeness = self.messages.of, self.messages.likeness
        # The system message stays out of the thread, since it may change on every turn.
        system = (number(sent[0]),) if sent and likeness(sent[0])[0] == "system" else ()
        messages = tuple(sent[len(system) :])
        thread = base = self._nearest_thread(messages, form)
        keeps = shared_prefix(base.messages, messages)
        if (len(base.messages) - keeps) * _KEPT_FOR_EACH_LOST >= keeps:
            thread = _Thread(next(self._thread_numbers))
        thread.messages, new = messages, messages[keeps:]
        for key in map(likeness, new):
            if key[0] != "user":  # That may be the cue, which every thread has.
                self._threads[form, key] = thread
        self._new.append(History(system, thread.number, base.number, keeps, (*map(number, new),)))
        return next(self._history_numbers)

    def _nearest_thread(self, messages: Sequence[Any], form: str) -> _Thread:
        """The one that `messages` most likely continue. A wrong guess costs only time and room."""
        for message in reversed(messages):
            if thread := self._threads.get((form, self.messages.likeness(message))):
                return thread
        return _Thread(0)


class Copies:
    """Turns a run's entries back into events, of which nobody else holds any part."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._tools: list[list[Json]] = []
        self._threads: dict[int, list[Json]] = {}
        self._media, self._histories = SharedMedia(), count()

    def event(self, entry: Entry) -> NodeStarted | NodeFinished:
        event = entry.started or entry.finished
        assert event
        data = to_builtins(event.data)
        return replace(event, data=self._whole(data, entry.added) if entry.added else data)

    def _whole(self, chat: Json, added: Added) -> Json:
        self._messages += self._media.read(to_builtins(added.messages))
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


def with_tries(chat: Json) -> list[Json]:
    """A chat's data and that of each of its tries: all that may hold a request or a reply."""
    return [chat, *chat.get(TRIES, ())]
