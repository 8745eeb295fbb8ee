"""Any value as text that a model can be sent."""

import json
from collections.abc import Callable
from functools import partial
from os import PathLike, fspath
from typing import Any

import msgspec


def encodable(text: str) -> str:
    """`text` as an exact `str`, with each lone surrogate, which UTF-8 can't hold, escaped."""
    if type(text) is str and text.isascii():
        return text
    return text.encode(errors="backslashreplace").decode()


def plain(value: Any) -> Any:
    """The `enc_hook` for what msgspec does not know: pydantic, paths, subclasses and arrays."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, str):
        return encodable(value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int(value) if isinstance(value, int) else float(value)
    if hasattr(value, "tolist"):  # NumPy's numbers have it too.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} can't be written as JSON")


_encode = msgspec.json.Encoder(enc_hook=plain).encode


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON. Raises `TypeError` if it has no JSON form."""
    if isinstance(value, str):
        return encodable(value)
    try:
        return _encode(value).decode()
    except (UnicodeEncodeError, TypeError):
        # The standard library also takes a lone surrogate, and None or a boolean as a key.
        return json.dumps(value, default=partial(msgspec.to_builtins, enc_hook=plain))
    except RecursionError:
        raise TypeError("it contains itself, or is nested too deeply") from None


def readable(value: Any) -> str:
    """Like `as_text`, but `None` is empty, and what has no JSON form is its `str`."""
    if value is None or isinstance(value, PathLike):
        return str(value or "")
    try:
        return as_text(value)
    except (TypeError, ValueError):
        return text_of(value)


def text_of(value: object) -> str:
    """`str(value)`, or the name of its class if even that fails."""
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}>"


def masked(value: object, redact: Callable[[str], str] | None) -> str:
    """An exception's text as a model may read it. If `redact` fails on it, none of it is shown."""
    try:
        return str.__str__(redact(text_of(value))) if redact else text_of(value)
    except Exception:
        return "[REDACTED]"


def shortened(text: str, limit: int) -> str:
    """`text`, without its middle if it is longer than `limit`."""
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[3 - limit // 2 :]}"
