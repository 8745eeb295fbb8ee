"""What a vector memory asks of its store."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

Scalar: TypeAlias = str | int | float | bool | None


class Entry(Struct, frozen=True, kw_only=True):
    """A text as it is stored. Its `dataset` and `id` together identify it."""

    text: str
    vector: Sequence[float]
    id: str
    dataset: str
    payload: dict[str, Any]


class Hit(Struct, frozen=True, kw_only=True):
    """A recalled text. `score` is its cosine similarity to the query, from -1 to 1."""

    text: str
    score: float
    id: str
    dataset: str
    payload: dict[str, Any]


class Selector(Struct, frozen=True, kw_only=True):
    """Picks the entries that meet all of its conditions.

    Attributes:
        ids: The id is one of these. `None` admits any.
        dataset: The dataset is this one. `None` admits any.
        where: The payload has each of these keys, with an equal value.
    """

    ids: Sequence[str] | None = None
    dataset: str | None = None
    where: Mapping[str, Scalar] = {}


class VectorStore(Protocol):
    """Keeps entries and finds the nearest. `VectorMemory` checks the arguments before it calls.

    A store that has never been written to is empty. A failure raises `VectorStoreError`.
    """

    async def upsert(self, entries: Sequence[Entry]) -> None:
        """Store one or more entries in order, each replacing any of its dataset and id."""

    async def search(self, vector: Sequence[float], selector: Selector, limit: int) -> list[Hit]:
        """The `limit` selected entries that are nearest to `vector`, the nearest first."""

    async def delete(self, selector: Selector) -> int:
        """Remove the selected entries, and return how many there were."""

    async def aclose(self) -> None:
        """Release files, threads and connections. The store opens again if it is used again."""
