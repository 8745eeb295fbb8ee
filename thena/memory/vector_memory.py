"""Texts in, texts out: an embedder in front of a vector store."""

import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from thena.errors import DefinitionError
from thena.graph.checks import check_count
from thena.memory.arguments import (
    checked_list,
    checked_name,
    checked_payload,
    checked_selector,
    checked_text,
)
from thena.memory.embedder import Embedder, EmbedderCheck, embedded
from thena.memory.store import Entry, Hit, Scalar, Selector, VectorStore
from thena.providers.vendors import as_provider


@dataclass(frozen=True, init=False)
class VectorMemory:
    """Remembers texts and recalls them by meaning. Nothing is recalled unless you call `recall`.

    Use it in `async with`, or call `aclose`, to close the store. A store that another `embedder`
    filled raises `VectorStoreError`. `query_embedder` is for a model that embeds queries apart.

    To notice another embedder, it embeds one stored text of each dataset again, and needs a
    similarity of 0.95. Two embedders that start to fill an empty collection at once both succeed.

    A payload is a dict of JSON values, and an id or a dataset has at most 1,000 bytes. A blank text
    or a NUL character raises `DefinitionError`. A text that is too long is an error, and is not
    cut.
    """

    store: VectorStore
    embedder: Embedder
    query_embedder: Embedder | None

    def __init__(
        self,
        store: VectorStore,
        embedder: Embedder | str,
        query_embedder: Embedder | str | None = None,
    ) -> None:
        vars(self).update(
            store=store, embedder=as_provider(embedder), query_embedder=as_provider(query_embedder)
        )
        if not hasattr(self.store, "upsert") or not hasattr(self.embedder, "embed"):
            raise DefinitionError(
                "VectorMemory takes a store and then an embedder, as in "
                'VectorMemory(QdrantStore(path="memory"), Ollama("all-minilm")).'
            )

    async def remember(
        self,
        text: str,
        dataset: str = "default",
        payload: Mapping[str, Any] | None = None,
        id: str | None = None,
    ) -> str:
        """Store a text and return its id. It replaces any entry of that id in the dataset."""
        [stored] = await self.remember_many([text], dataset, payloads=[payload], ids=[id])
        return stored

    async def remember_many(
        self,
        texts: Iterable[str],
        dataset: str = "default",
        *,
        payloads: Iterable[Mapping[str, Any] | None] | None = None,
        ids: Iterable[str | None] | None = None,
    ) -> list[str]:
        """Store texts and return their ids. All are checked and embedded before any is written.

        `payloads` and `ids`, if given, hold one item for each text.
        """
        dataset = checked_name(dataset, "dataset")
        texts = [checked_text(text, "A text") for text in checked_list(texts, "texts")]
        copies = [checked_payload(one, "A payload") for one in _each(texts, payloads, "payloads")]
        names = [
            str(uuid.uuid4()) if id is None else checked_name(id, "An id")
            for id in _each(texts, ids, "ids")
        ]
        if texts:
            vectors = await embedded(self.embedder, texts)
            await self._check.before_write(dataset, vectors[0])
            entries = [
                Entry(text=text, vector=vector, id=id, dataset=dataset, payload=payload)
                for text, vector, id, payload in zip(texts, vectors, names, copies, strict=True)
            ]
            await self.store.upsert(entries)
        return names

    async def recall(
        self,
        query: str,
        limit: int = 5,
        dataset: str | None = "default",
        where: Mapping[str, Scalar] | None = None,
        score_threshold: float | None = None,
    ) -> list[Hit]:
        """The texts nearest in meaning to `query`, the nearest first.

        `where` compares top-level strings, numbers, booleans and `None`, and has no ranges. A
        server's index is approximate, and can miss a near entry.

        Args:
            query: What to look for. A blank one finds nothing.
            limit: How many hits to give at most.
            dataset: Where to look. `None` searches every dataset.
            where: Keys that the payload must have, with these values.
            score_threshold: The lowest score to give.
        """
        check_count("limit", limit)
        if not isinstance(score_threshold, int | float | None):
            raise DefinitionError(f"score_threshold must be a number, not {score_threshold!r:.60}.")
        selector = checked_selector(None, dataset, where)
        if isinstance(query, str) and not query.strip():
            return []
        embedder = self.query_embedder or self.embedder
        [vector] = await embedded(embedder, [checked_text(query, "The query")])
        hits = await self.store.search(vector, selector, limit)
        await self._check.of_hits(hits)
        return [hit for hit in hits if score_threshold is None or hit.score >= score_threshold]

    async def forget(
        self,
        *,
        ids: Iterable[str] | None = None,
        dataset: str | None = None,
        where: Mapping[str, Scalar] | None = None,
    ) -> int:
        """Remove the entries that match every selector given, and return how many there were.

        Without `dataset`, it looks in every dataset. A call with no selector is refused.
        """
        selector = checked_selector(ids, dataset, where)
        if selector == Selector():
            raise DefinitionError(
                "forget() with no selector would remove everything. Pass ids=, dataset= or where=."
            )
        return await self.store.delete(selector)

    async def aclose(self) -> None:
        """Close the store. It opens again if it is used again."""
        await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    @cached_property
    def _check(self) -> EmbedderCheck:
        return EmbedderCheck(self.store, self.embedder)


def _each(texts: list[str], items: object, what: str) -> list[Any]:
    """One of `items` for each text, or `None` for each if there are no items."""
    listed = [None] * len(texts) if items is None else checked_list(items, what)
    if len(listed) != len(texts):
        raise DefinitionError(
            f"remember_many got {len(texts)} texts and {len(listed)} {what}. Give one for each."
        )
    return listed
