"""What a failed run's thread leaves out, since it could fail every later run as well."""

import re
from typing import Any

from msgspec import UNSET, UnsetType

from thena import wording
from thena.durable.format import Progress
from thena.errors import ContextOverflowError, ProviderError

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


def without_refused(progress: Progress, history: list[Any]) -> list[Any]:
    """The history without the newest media that may be to blame, so that as little goes as can.

    First come those that the run sent just as it failed. After a refusal, next come those since the
    last run that was done, and if the server blames media, then all.
    """
    ending = progress.ending
    if not (ending and ending.error) or ending.error == "CancelledError":
        return history
    own = _own_unanswered(history, progress.values[progress.root]["task"])
    starts = [own]
    if ending.refused is not UNSET:
        starts.append(_unanswered(history[: progress.settled]))
    if ending.refused == "media":
        starts.append(0)
    start = next((start for start in starts if any(map(_has_media, history[start:]))), own)
    is_overflow = ending.error == "ContextOverflowError"
    is_from_model = is_overflow or ending.error == "ProviderError" or ending.refused is not UNSET
    kept = history[:start]
    for index, message in enumerate(history[start:], start):
        if index >= own and message["role"] == "user" and (is_overflow or _has_media(message)):
            continue
        kept.append(_as_text(message) if is_from_model and _has_media(message) else message)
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
    return rest | {"content": f"{message['content']}\n\n{wording.MEDIA_REMOVED}".lstrip()}
