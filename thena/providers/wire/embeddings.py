"""Texts to vectors, a batch at a time."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import KW_ONLY, dataclass
from functools import partial
from operator import itemgetter

from aiohttp import ClientResponse, ClientSession
from msgspec import Struct

from thena.errors import DefinitionError
from thena.providers.base import lent_session
from thena.providers.http.client import Load, read_json, tokens_in
from thena.providers.http.encoding import encode
from thena.providers.http.faults import Fault
from thena.providers.http.session import own_session
from thena.providers.wire.provider import Body, HttpProvider, overlaid

Vectors = list[list[float]]


class _Row(Struct):
    embedding: list[float]
    index: int = 0


class _Usage(Struct):
    total_tokens: int | None = None


class _Answer(Struct):
    data: list[_Row] = []  # OpenAI
    usage: _Usage | None = None
    embeddings: Vectors = []  # Ollama
    prompt_eval_count: int | None = None


@dataclass(frozen=True, repr=False, init=False, eq=False)  # Each subclass makes its own.
class EmbeddingProvider(HttpProvider):
    """A server that embeds too. `embed_batch_size` texts go in one request."""

    _: KW_ONLY
    embed_batch_size: int = 32  # OpenAI takes 300,000 tokens a request and 8,192 a text.

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.embed_batch_size, int) or self.embed_batch_size < 1:
            owner = type(self).__name__
            raise DefinitionError(f"{owner}: embed_batch_size is a whole number, 1 or more.")

    async def embed(
        self, texts: Sequence[str], *, session: ClientSession | None = None
    ) -> list[list[float]]:
        """One vector for each text, in order. An overlong text raises `ContextOverflowError`.

        `session` is your own connection pool, for a proxy or TLS settings. In a run, it is by
        default the one that the app was given.
        """
        if isinstance(texts, str):
            raise DefinitionError("embed takes a list of texts. Pass [text].")
        for n, text in enumerate(texts := list(texts)):
            if not isinstance(text, str) or not text:
                raise DefinitionError(f"embed: text {n} is empty or not a string. Leave it out.")
        path, settings = self._embedding()
        body = overlaid({"model": self.model, **settings}, self.extra_body or {})
        endpoint = self._endpoint(path)
        vectors: Vectors = []
        session = session or lent_session()
        async with nullcontext(session) if session else own_session() as session:
            for start in range(0, len(texts), self.embed_batch_size):
                batch = texts[start : start + self.embed_batch_size]
                payload = encode(body | {"input": batch})
                tokens = tokens_in(len(payload))
                load = Load[tuple[Vectors, int]](tokens, used=itemgetter(1))
                read = partial(_read, len(batch), tokens, vectors[:1])
                (found, _), _ = await endpoint.post(payload, read, session, load)
                vectors += found
        return vectors

    def _embedding(self) -> tuple[str, Body]:
        """The path of an embedding request, and its JSON besides `model` and `input`."""
        return "/embeddings", {}


async def _read(
    count: int, estimate: int, earlier: Vectors, response: ClientResponse
) -> tuple[Vectors, int]:
    """The vectors, and the tokens that they took."""
    answer = await read_json(response, _Answer)
    rows = sorted(answer.data, key=lambda row: row.index)
    found = answer.embeddings or [row.embedding for row in rows]
    if any(indexes := [row.index for row in rows]) and indexes != list(range(len(rows))):
        raise Fault("gave vectors whose indexes do not match the texts")
    if len(found) != count:
        raise Fault(f"gave {len(found)} vectors for {count} texts")
    sizes = {len(vector) for vector in earlier + found}
    if len(sizes) > 1 or 0 in sizes:
        raise Fault(f"gave vectors of sizes {sorted(sizes)}", fix="Use an embedding model.")
    return found, (
        answer.usage and answer.usage.total_tokens
    ) or answer.prompt_eval_count or estimate
