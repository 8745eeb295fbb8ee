"""JSON on the wire, where half of a surrogate pair, which msgspec refuses, must not end a run."""

import json
from typing import Any, TypeVar

import msgspec

from thena.text import encodable

T = TypeVar("T")

UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
MALFORMED = (json.JSONDecodeError, UnicodeDecodeError)

_encode = msgspec.json.Encoder().encode


def encode(value: Any) -> bytes:
    """`value` as JSON, with each lone surrogate written out as its escape."""
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(_escaped(value))


def decode_with_halves(data: bytes) -> Any:
    """JSON whose strings may hold lone surrogates. NaN is left to msgspec, which refuses it."""
    return json.loads(data, parse_constant=msgspec.json.decode)


def rejoined(value: T, errors: str = "replace") -> T:
    """A JSON value with each pair of halves as one character, and U+FFFD for a lone half."""
    halves = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass")
    whole: T = json.loads(halves.decode("utf-16", errors))
    return whole


def _escaped(value: Any) -> Any:
    if not isinstance(value, dict | list | tuple | msgspec.Raw):
        value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        return {_escaped(key): _escaped(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_escaped, value))
    return encodable(value) if isinstance(value, str) else value
