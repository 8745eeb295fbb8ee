"""What counts of a client's request, whichever protocol it came in."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import unquote_to_bytes

import msgspec
from msgspec import Struct

from thena.errors import DefinitionError, ThenaError
from thena.text import encodable
from thena.values.media import File, Image, Media
from thena.values.questions import Approve, Decision

MAX_BYTES = 20_000_000
MAX_CHARACTERS = 1_000_000
MAX_URL_LENGTH = 8000

Body = TypeVar("Body")

# A model's server fetches the address, so a client must not aim it at that server's own network.
_is_public = re.compile(
    r"https://([a-z0-9-]+\.)+(?!(local|localhost|internal|arpa)\b)[a-z][a-z0-9-]+(:443)?([/?#]|\Z)",
    re.IGNORECASE | re.ASCII,
).match


class RequestError(ThenaError, ValueError):
    """A client's request is malformed or too large. Its message is fit to send with a 400."""


class Wire(Struct, rename="camel"):
    """A part of a request's body. Keys that it does not declare are ignored."""


class Consent(Wire):
    """A person's word on a call that needs approval."""

    approved: bool
    edited_args: dict[str, Any] | None = None
    reason: str | None = None

    @property
    def decision(self) -> Decision:
        return Approve(self.edited_args or {}) if self.approved else self.reason or False


CANCELLED = object()


class Request(Struct, kw_only=True):
    """A request, before it has met its thread.

    Attributes:
        prompt: The user's message, if nothing was said after it.
        may_be_old: Whether that message may be the one that led to the question now answered.
        answers: By ticket, what a person said to an approval or a question, or `CANCELLED`.
        results: By call id, the results that the client holds, its own among them. One that
            may be unreadable is a function, so that only an answer to a pending call is judged.
        known: The ids of the calls that the client has been shown.
        is_continued: Whether the reply can add to those calls, or must show them again.
        room: How many bytes of media the reply may add to what the client holds.
    """

    prompt: list[str | Media]
    may_be_old: bool = False
    answers: dict[str, Any]
    results: dict[str, Any]
    known: set[str]
    is_continued: bool = True
    room: int

    def result(self, id: str) -> Any:
        return held() if callable(held := self.results[id]) else held

    def __post_init__(self) -> None:
        if sum(len(part) for part in self.prompt if isinstance(part, str)) > MAX_CHARACTERS:
            raise RequestError(f"The message is over {MAX_CHARACTERS:,} characters long.")
        if self.prompt and all(isinstance(part, str) and not part.strip() for part in self.prompt):
            raise RequestError("The message is empty.")


def read_body(body: object, kind: type[Body], max_bytes: int) -> tuple[Body, int]:
    """A body as a `kind`, from parsed JSON or from its bytes, and its `Request.room`.

    Media may fill half of the limit, so that they never keep a client from its next message.
    """
    with refusing("The body"):
        if not isinstance(body, bytes | bytearray):
            text = json.dumps(body, ensure_ascii=False, separators=(",", ":"))
            body = text.encode(errors="backslashreplace")
        if len(body) > max_bytes:
            raise RequestError(f"The body is too large: the limit is {max_bytes:,} bytes.")
        # Unlike msgspec's, this parser takes half of a surrogate pair, which a browser may send.
        given = msgspec.convert(json.loads(body, parse_constant=_refuse_constant), kind)
    return given, max_bytes // 2 - len(body)


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


@contextmanager
def refusing(what: str) -> Iterator[None]:
    """Blame the client for a value that can't be read in this block."""
    try:
        yield
    except RequestError:
        raise
    except (ValueError, TypeError, RecursionError, msgspec.MsgspecError, DefinitionError) as error:
        raise RequestError(encodable(f"{what} can't be read: {error!s:.300}")) from None


def attachment(url: str, media_type: str, name: str | None, *, is_image: bool = False) -> Media:
    """The picture or the document in a data URL, or at a web address that thena never fetches."""
    is_image = is_image or media_type.startswith("image/")
    with refusing("An attachment"):
        if not url.startswith("data:"):
            if len(url) > MAX_URL_LENGTH or not _is_public(url):
                raise RequestError(
                    "An attachment's URL is a data URL, or a public https address "
                    f"of at most {MAX_URL_LENGTH:,} characters."
                )
            if is_image:
                return Image.from_url(url)
            return File.from_url(url, name=name, media_type=media_type)
        head, _, payload = url.removeprefix("data:").partition(",")
        is_base64 = head.endswith(";base64")
        data = b64decode(payload, validate=True) if is_base64 else unquote_to_bytes(payload)
        if is_image:
            return Image.from_bytes(data)
        return File.from_bytes(data, name=name, media_type=media_type or head)
