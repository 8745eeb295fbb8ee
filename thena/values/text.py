"""Any value as text that a model can be sent."""

from os import PathLike, fspath
from typing import Any

import msgspec


def encodable(text: str) -> str:
    """`text` with each lone surrogate, which UTF-8 can't hold, written as its escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def plain(value: Any) -> Any:
    """The `enc_hook` for what msgspec does not know: pydantic models and paths."""
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    if isinstance(value, PathLike):
        return fspath(value)
    raise TypeError(f"a {type(value).__name__} can't be written as JSON")


_encode = msgspec.json.Encoder(enc_hook=plain).encode


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON. Raises `TypeError` if it has no JSON form."""
    return encodable(value) if isinstance(value, str) else _encode(value).decode()
