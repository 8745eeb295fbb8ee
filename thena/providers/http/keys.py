"""A request's headers, and the secrets among them."""

from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping
from inspect import isawaitable
from typing import TypeAlias

from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from thena.errors import DefinitionError

KeyFunction: TypeAlias = Callable[[], str | Awaitable[str]]
ApiKey: TypeAlias = str | KeyFunction | None

_NOT_SECRET = {"accept", "content-type", "anthropic-beta", "anthropic-version", "api-version"}


class Fetched(Struct):
    """In place of a header's value: the function that gives the key for each request."""

    key: KeyFunction


def is_key(key: object) -> bool:
    """Whether `key` can go in a header as it is."""
    return isinstance(key, str) and key.isprintable() and key == key.strip()


def checked_headers(
    owner: str, url: URL, headers: Mapping[str, str | Fetched]
) -> tuple[CIMultiDict[str], dict[str, KeyFunction]]:
    """The headers that every request has, and those that are fetched. A later one overrides."""
    merged: CIMultiDict[str | Fetched] = CIMultiDict({"Content-Type": "application/json"})
    for name, value in headers.items():
        texts = (name,) if isinstance(value, Fetched) else (name, value)
        if not all(isinstance(text, str) and text.isprintable() for text in texts):
            raise DefinitionError(
                f"{owner}: the header {name!r:.40} must be a string on one line. Strip it."
            )
        merged[name] = value
    if url.user or url.password:
        if "Authorization" in merged:
            raise DefinitionError(f"{owner}: give a key or a user in the URL, but not both.")
        login = f"{url.user or ''}:{url.password or ''}"
        merged["Authorization"] = f"Basic {b64encode(login.encode()).decode()}"
    fixed = CIMultiDict({name: value for name, value in merged.items() if isinstance(value, str)})
    return fixed, {name: value.key for name, value in merged.items() if isinstance(value, Fetched)}


async def with_keys(
    place: str, headers: CIMultiDict[str], functions: Mapping[str, KeyFunction]
) -> CIMultiDict[str]:
    """The headers of one request."""
    headers = headers.copy()
    for name, function in functions.items():
        key = await given if isawaitable(given := function()) else given
        if not key or not is_key(key):
            raise DefinitionError(
                f"{place}: the api_key function must return the key as a string, with no newline "
                f"and no space at its ends. This {type(key).__name__} is not one."
            )
        headers[name] = f"Bearer {key}" if name == "Authorization" else key
    return headers


def secrets_in(url: URL, headers: Mapping[str, str]) -> set[str]:
    """What a server may echo of a request, and an error must not show."""
    raw_query = (pair.partition("=")[::2] for pair in url.raw_query_string.split("&"))
    named = [*headers.items(), *url.query.items(), *raw_query]
    values = [value for name, value in named if name.lower() not in _NOT_SECRET]
    values += [value.rpartition(" ")[2] for value in values]  # The token after its scheme.
    values += [url.password or url.user or "", url.raw_password or ""]
    return {value for value in values if len(value) >= 4}
