"""Pictures and files that a model's server refuses, and that must not fail a thread for good.

They leave the thread only if the server blames them. After any other refusal they stay, and a
request that is refused with them is sent again without.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from thena import wording
from thena.durable.format import Progress
from thena.errors import ContextOverflowError, ProviderError
from thena.providers.base import ChatRequest
from thena.runner.halts import raise_if_fatal
from thena.runner.place import Effect, Handler
from thena.values.messages import Message

_NAMES_MEDIA = re.compile(
    r"\b(images?|image_url|file_data|pdfs?|multi-?modal|take the file)\b(?!-|:\S)", re.IGNORECASE
)
_NOT_THE_REQUEST = (401, 402, 403, 404, 429)


def refused_by(error: BaseException) -> str | UnsetType:
    """What a failure is a refusal of, if of anything."""
    if not isinstance(error, ProviderError) or error.status in _NOT_THE_REQUEST:
        return UNSET
    if _NAMES_MEDIA.search(str(error)) and not isinstance(error, ContextOverflowError):
        return "media"  # Some servers tell of that in a 500.
    return UNSET if error.transient else "request"


async def send_with_fewer_media(proceed: Handler, effect: Effect, task: Message) -> Any:
    """The reply, if need be without the media from before `task`. Else the first failure."""
    request: ChatRequest = effect.input
    streamed: list[str] = []
    if on_text := request.on_text:

        def noting(text: str) -> None:
            streamed[:1] = streamed or text[:1]
            on_text(text)

        request = replace(request, on_text=noting)
    try:
        return await proceed(replace(effect, input=request))
    except Exception as refusal:
        raise_if_fatal(refusal)
        for messages in _with_fewer_media(request.messages, task, refusal):
            if streamed:
                break
            try:
                reply = await proceed(replace(effect, input=replace(request, messages=messages)))
            except Exception as error:
                raise_if_fatal(error)
            else:
                words = "The model answered only without earlier pictures or files of the thread."
                effect.at.run.shared.warn(words, refusal)
                return reply
        raise


def _with_fewer_media(
    messages: Sequence[Message], task: Message, error: Exception
) -> Iterator[tuple[Message, ...]]:
    """First without those that never got a reply, and after a plain refusal without the rest."""
    refused = refused_by(error)
    is_unrelated = isinstance(error, ProviderError) and refused is UNSET and error.status != 500
    if is_unrelated or refused == "media" or task not in messages:
        return
    earlier, unanswered, has_reply = list[int](), list[int](), False
    for index in reversed(range(len(messages) - 1 - messages[::-1].index(task))):
        if (message := messages[index]).images or message.files:
            earlier.append(index)
            unanswered += [] if has_reply else [index]
        if message.role != "tool":
            has_reply = message.role == "assistant"
    if unanswered:
        yield _noted(messages, {*unanswered})
    if refused == "request" and earlier != unanswered and type(error) is not ContextOverflowError:
        yield _noted(messages, {*earlier})


def _noted(messages: Sequence[Message], indexes: set[int]) -> tuple[Message, ...]:
    return tuple(
        replace(one, content=_with_note(one.content), images=(), files=()) if n in indexes else one
        for n, one in enumerate(messages)
    )


def without_refused(progress: Progress, history: list[Any]) -> list[Any]:
    """The history without what overflowed the context, or the newest media if they were blamed.

    First come those that the run sent just as it failed, next those since the last run that was
    done, and then all. So as little goes as can.
    """
    is_overflow = progress.ending.error == "ContextOverflowError"
    if not (is_overflow or progress.ending.refused == "media"):
        return history
    own = _own_unanswered(history, progress.values[progress.root]["task"])
    starts = () if is_overflow else (own, _unanswered(history[: progress.settled]), 0)
    start = next((start for start in starts if any(map(_has_media, history[start:]))), own)
    kept = history[:start]
    for index, message in enumerate(history[start:], start):
        if index >= own and message["role"] == "user" and (is_overflow or _has_media(message)):
            continue
        kept.append(_as_text(message) if _has_media(message) else message)
    return kept


def _unanswered(history: list[Any]) -> int:
    """Where the messages after the last reply start."""
    return max((n for n, one in enumerate(history, 1) if one["role"] == "assistant"), default=0)


def _own_unanswered(history: list[Any], task: Any) -> int:
    start = _unanswered(history)
    prompts = [index for index in range(start, len(history)) if history[index] == task]
    # With no reply and its prompt gone, nothing tells what is the run's.
    return max(prompts, default=start or len(history))


def _has_media(message: dict[str, Any]) -> bool:
    return "images" in message or "files" in message


def _as_text(message: dict[str, Any]) -> dict[str, Any]:
    rest = {key: value for key, value in message.items() if key not in ("images", "files")}
    return rest | {"content": _with_note(message["content"])}


def _with_note(content: str) -> str:
    return f"{content}\n\n{wording.MEDIA_REMOVED}".lstrip()
