"""What a vector memory asks of its embedder, and how it knows the one that filled its store."""

import math
from array import array
from collections.abc import Sequence
from time import monotonic
from typing import Protocol

from thena.errors import ProviderError, VectorStoreError
from thena.memory.store import Hit, Selector, VectorStore

_TEXTS_A_CALL = 512  # Converting many more vectors at once would hold up the event loop.
_SAME = 0.95  # One model's vectors of one text differ a little with the hardware and the precision.
_MOST_SAMPLES = 1000


class Embedder(Protocol):
    """Turns texts into vectors, as `Ollama` and the OpenAI providers do."""

    async def embed(self, texts: Sequence[str], /) -> Sequence[Sequence[float]]:
        """One vector for each text, in order."""


async def embedded(embedder: Embedder, texts: list[str]) -> list[list[float]]:
    """A vector for each text, all finite and of one size."""
    vectors: list[list[float]] = []
    for start in range(0, len(texts), _TEXTS_A_CALL):
        batch = await embedder.embed(texts[start : start + _TEXTS_A_CALL])
        vectors += [list(map(float, vector)) for vector in batch]
    sizes = sorted({len(vector) for vector in vectors})
    if len(vectors) != len(texts):
        problem = f"{len(vectors)} vectors for {len(texts)} texts"
    elif len(sizes) > 1 or sizes == [0]:
        problem = f"vectors of size {' and '.join(map(str, sizes))}"
    elif not all(math.isfinite(sum(vector)) for vector in vectors):
        problem = "a vector that holds NaN or infinity"
    else:
        return vectors
    raise ProviderError(
        f"{type(embedder).__name__}.embed gave {problem}. "
        "Check that its model is an embedding model."
    )


class EmbedderCheck:
    """Raises unless a stored text, embedded again, comes out as its stored vector.

    It keeps that sample of each dataset, and embeds another only if the store's has changed.
    """

    def __init__(self, store: VectorStore, embedder: Embedder) -> None:
        self._store, self._embedder = store, embedder
        self._samples: dict[str, tuple[Selector, Sequence[float], float]] = {}

    async def before_write(self, dataset: str, vector: Sequence[float]) -> None:
        """Check the dataset or, if it is new, another."""
        # A search can read every entry, so a burst of writes is checked once a second.
        if dataset not in self._samples or monotonic() > self._samples[dataset][2] + 1:
            own = await self._store.search(vector, Selector(dataset=dataset), 5)
            await self.of_hits(own or await self._store.search(vector, Selector(), 5))

    async def of_hits(self, hits: list[Hit]) -> None:
        """Check the dataset of the nearest hit that can tell."""
        for hit in hits:
            if await self._passes(hit):
                break
        while len(self._samples) > _MOST_SAMPLES:
            del self._samples[next(iter(self._samples))]

    async def _passes(self, hit: Hit) -> bool:
        """False if the hit tells nothing: it has just changed, or its vector is all zeros."""
        found = []
        if sample := self._samples.get(hit.dataset):
            entry, vector, _ = sample
            found = await self._store.search(list(vector), entry, 1)
        if not found or found[0].score < _SAME:
            entry = Selector(ids=[hit.id], dataset=hit.dataset)
            [vector] = await embedded(self._embedder, [hit.text])
            found = await self._store.search(vector, entry, 1)
            if not found or found[0].text != hit.text or not (hit.score or any(vector)):
                return False
        if found[0].score < _SAME:
            self._samples.pop(hit.dataset, None)
            raise VectorStoreError(
                f"The collection was filled by another embedder: embedded again, its entry "
                f"{hit.id!r} of dataset {hit.dataset!r} has a similarity of {found[0].score:.2f} "
                "to its stored vector. Use the embedder that filled it, or another collection=. "
                "If this one is only for queries, pass it as query_embedder=."
            )
        self._samples[hit.dataset] = entry, array("f", vector), monotonic()
        return True
