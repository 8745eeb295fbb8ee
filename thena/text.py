"""Any value as text that a model can be sent."""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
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
    match value:
        case PathLike():
            return fspath(value)
        case str():
            return encodable(value)
        case int() if not isinstance(value, bool):
            return int(value)
        case float():
            return float(value)
        case Decimal():
            return Decimal(value)
        case _ if type(value).__name__ in ("NAType", "NaTType"):  # A missing value of pandas.
            return None
        case datetime():
            return datetime.combine(datetime.date(value), datetime.timetz(value))
        case date():
            return date(value.year, value.month, value.day)
        case time():
            return datetime.combine(date.min, value).timetz()
        case timedelta():
            return timedelta.__pos__(value)
    if hasattr(value, "ndim") and hasattr(value, "items"):  # A series, or a table of them.
        return _labelled(list(value.items()))
    if hasattr(value, "tolist"):  # NumPy's numbers have it too.
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} can't be written as JSON")


def _labelled(pairs: list[tuple[Any, Any]]) -> Any:
    """Values by their labels. Mere positions are left out, and labels that repeat stay in pairs."""
    values = {as_text(_builtins(label)): item for label, item in pairs}
    if len(values) < len(pairs):
        return pairs
    return list(values.values()) if list(values) == [*map(str, range(len(pairs)))] else values


_encode = msgspec.json.Encoder(enc_hook=plain).encode
_builtins = partial(msgspec.to_builtins, enc_hook=plain)


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON. Raises `TypeError` if it has no JSON form."""
    if isinstance(value, str):
        return encodable(value)
    try:
        try:
            return _encode(value).decode()
        except (UnicodeEncodeError, TypeError):
            # The standard library also takes a lone surrogate, and None or a boolean as a key. It
            # writes NaN, which is no JSON, so that is read back as null.
            written = json.dumps(_builtins(value))
            return json.dumps(json.loads(written, parse_constant=lambda _: None))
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


def described(error: BaseException) -> str:
    """An exception's class and its text, as a record holds them."""
    return f"{type(error).__name__}: {text_of(error)}"


def masked(value: object, redact: Callable[[str], str] | None) -> str:
    """An exception's text as a model may read it. If `redact` fails on it, none of it is shown."""
    try:
        return str.__str__(redact(text_of(value))) if redact else text_of(value)
    except Exception:
        return "[REDACTED]"


def shortened(text: str, limit: int) -> str:
    """`text`, without its middle if it is longer than `limit`."""
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[3 - limit // 2 :]}"


def printable(text: str) -> str:
    """`text` on one line, with whatever a terminal would act on written as its escape."""
    controls = r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
    return re.sub(controls, lambda control: repr(control[0])[1:-1], text)
