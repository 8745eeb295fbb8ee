"""What a live view needs before any event tells of it: a request, its reply so far, the totals."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from string import ascii_letters, digits, punctuation

from msgspec import Struct

from thena.events import Event
from thena.recording.entries import Json
from thena.recording.masking.names import compiled
from thena.recording.masking.nodes import Asked, Masker
from thena.recording.masking.secrets import FIELD_CLUES, Redact, redact_secrets
from thena.usage import Usage

# What follows one of these may be a secret of several words, which is known only once it ends.
_OPENS_A_SECRET = "(?i)" + "|".join([*FIELD_CLUES.split(), "-----begin"])


class Outset(Struct, frozen=True):
    """A run that is about to start. `usage` tells what it has spent so far, on any thread."""

    run_id: str
    is_resumed: bool
    usage: Callable[[], Usage]
    redact: Redact | None


class Watcher(ABC):
    """A plugin's `on_event` that also gets previews."""

    @abstractmethod
    def __call__(self, event: Event) -> None: ...

    @abstractmethod
    def expect(self, outset: Outset) -> None:
        """The next event of this run is the start of its root."""

    @abstractmethod
    def see_request(self, run_id: str, path: str, request: Json) -> None:
        """The chat at `path` is sending this masked request."""


class Previews:
    """Hands one run's previews to its watchers."""

    def __init__(self, watchers: Sequence[Watcher], run_id: str, redact: Redact | None) -> None:
        self._watchers, self._run_id, self._redact = watchers, run_id, redact
        self._masker = Masker(redact)

    def begin(self, usage: Callable[[], Usage], *, is_resumed: bool) -> None:
        for watcher in self._watchers:
            watcher.expect(Outset(self._run_id, is_resumed, usage, self._redact))

    def request(self, path: str, raw: Asked) -> None:
        messages, tools = self._masker.tables.messages, self._masker.tables.tools
        sent = [*map(messages.row, map(messages.of, raw.messages))]
        request = self._masker.request(raw, sent, tools.row(tools.of(raw.tools)))
        for watcher in self._watchers:
            watcher.see_request(self._run_id, path, request)


def safe_start(text: str, redact: Redact | None) -> str:
    """As much of an unfinished text, masked, as can't turn out to be part of a secret.

    Nobody knows what a user's own `redact` will make of the whole, so that gives nothing.
    """
    if redact is not redact_secrets:
        return "" if redact else text
    if opening := compiled(_OPENS_A_SECRET).search(text):
        text = text[: opening.end()]
    if text[-1:].strip():
        word = text.rsplit(maxsplit=1)[-1]
        # A script without spaces has no end of a word to wait for.
        kept = "" if "://" in word else word.rstrip(ascii_letters + digits + punctuation)
        text = text.removesuffix(word) + kept
    return redact_secrets(text)
