"""Texts to vectors, a batch at a time."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from aiohttp import StreamReader

from thena.errors import DefinitionError
from thena.providers.http.client import Endpoint, own_session
from thena.providers.http.encoding import encode
from thena.providers.http.faults import Fault

# OpenAI takes 300,000 tokens a request and 8,192 a text, so this many always fit.
BATCH_SIZE = 32

Vectors = list[list[float]]


def check_batch_size(owner: str, size: int) -> None:
    """Refuse a batch size that is no count."""
    if not isinstance(size, int) or size < 1:
        raise DefinitionError(f"{owner}: embed_batch_size is a whole number, 1 or more.")


async def embed_in_batches(
    endpoint: Endpoint,
    body: Mapping[str, Any],
    texts: Sequence[str],
    batch_size: int,
    read: Callable[[StreamReader], Awaitable[Vectors]],
) -> Vectors:
    """One vector for each text, in order. Each batch is posted as the `input` of `body`."""
    checked = _checked(texts)
    vectors: Vectors = []

    async def read_batch(count: int, content: StreamReader) -> Vectors:
        found = await read(content)
        if len(found) != count:
            raise Fault(f"gave {len(found)} vectors for {count} texts")
        sizes = {len(vector) for vector in vectors[:1] + found}
        if len(sizes) > 1 or 0 in sizes:
            raise Fault(f"gave vectors of sizes {sorted(sizes)}", fix="Use an embedding model.")
        return found

    async with own_session() as session:
        for start in range(0, len(checked), batch_size):
            batch = checked[start : start + batch_size]
            payload = encode({**body, "input": batch})
            found, _ = await endpoint.post(payload, partial(read_batch, len(batch)), session)
            vectors += found
    return vectors


def _checked(texts: Sequence[str]) -> list[str]:
    if isinstance(texts, str):
        raise DefinitionError("embed takes a list of texts. Pass [text].")
    listed = list(texts)
    for index, text in enumerate(listed):
        if not isinstance(text, str) or not text:
            raise DefinitionError(f"embed: text {index} is empty or not a string. Leave it out.")
    return listed
