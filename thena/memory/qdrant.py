"""Vector memory in Qdrant, embedded or on a server."""

import asyncio
import json
import os
import threading
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, TypeVar

from thena.errors import DefinitionError, VectorStoreError, missing_extra
from thena.memory.collection import MARK, check_collection, check_name
from thena.memory.store import Entry, Hit, Scalar, Selector

if TYPE_CHECKING:
    from qdrant_client import QdrantClient
    from qdrant_client.models import Filter, PointStruct

_T = TypeVar("_T")

_POINTS_A_WRITE = 128
_SERVER_THREADS = 8
_SERVER_TIMEOUT_SECONDS = 30
_FIELDS_OF_A_HIT = ["text", "id", "dataset", "payload"]

# Closing a parent's client, as collecting it does, would unlock the parent's folder.
_inherited: list[object] = []


class QdrantStore:
    """Keeps vector memory in Qdrant, through its official client. Needs the `qdrant` extra.

    The client runs on the store's own threads, so it never holds up the event loop.

    One store at a time can have a folder open, and a search there reads every entry. Open only a
    folder that you trust, since older clients unpickle its files. A failed write can leave some
    entries stored. `url` has been tested only against a stand-in, and a request may take 30
    seconds.

    The collection's one vector is named `thena-memory-1`, for the format's version. A point's
    payload has `id`, `dataset`, `text`, `payload` and `labels`. Its key is the digest of `[dataset,
    id]`, and `labels` has that of `[key, value]` for each top-level scalar, with `1.0` as `1`. A
    digest is `uuid5(NAMESPACE_OID, json.dumps(values))`.

    Args:
        path: A folder, for Qdrant embedded in this process. `":memory:"` keeps nothing on disk.
        url: A Qdrant server, instead of `path`.
        api_key: That server's key.
        collection: The collection's name. It is made on the first write.
    """

    def __init__(
        self,
        *,
        path: str | os.PathLike[str] | None = None,
        url: str | None = None,
        api_key: str | None = None,
        collection: str = "thena_memory",
    ) -> None:
        if not find_spec("qdrant_client"):  # Importing it takes a second, so a thread does that.
            raise missing_extra("QdrantStore", "qdrant")
        if bool(path) == bool(url):
            raise DefinitionError("QdrantStore takes either path= (a folder) or url= (a server).")
        check_name(collection)
        self._collection = collection
        self._is_embedded = not url
        self._options: dict[str, Any] = (
            {"path": os.fspath(path), "force_disable_check_same_thread": True}
            if path
            else {"url": url, "api_key": api_key, "timeout": _SERVER_TIMEOUT_SECONDS}
        )
        self._options["check_compatibility"] = False
        self._client: QdrantClient | None = None
        self._threads: ThreadPoolExecutor | None = None
        self._lock, self._process = threading.RLock(), os.getpid()

    def __repr__(self) -> str:
        return f"QdrantStore(collection={self._collection!r})"

    async def upsert(self, entries: Sequence[Entry]) -> None:
        """Store the entries, a batch at a time, so that searches get a turn."""
        for start in range(0, len(entries), _POINTS_A_WRITE):
            await self._call(self._upsert, entries[start : start + _POINTS_A_WRITE])

    async def search(self, vector: Sequence[float], selector: Selector, limit: int) -> list[Hit]:
        """The `limit` selected entries that are nearest to `vector`, the nearest first."""
        return await self._call(self._search, vector, selector, limit)

    async def delete(self, selector: Selector) -> int:
        """Remove the selected entries, and return how many there were."""
        return await self._call(self._delete, selector)

    async def aclose(self) -> None:
        """Finish the calls under way, and give up the folder or the connections."""
        self._notice_a_fork()
        threads, self._threads = self._threads, None
        if threads:
            await asyncio.to_thread(self._close, threads)

    async def _call(self, operation: Callable[..., _T], *arguments: object) -> _T:
        self._notice_a_fork()
        if not self._threads:
            count = 1 if self._is_embedded else _SERVER_THREADS
            self._threads = ThreadPoolExecutor(count, thread_name_prefix="thena-qdrant")
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._threads, self._perform, operation, *arguments)

    def _notice_a_fork(self) -> None:
        """A child has none of its parent's threads, and may not share its folder or its sockets."""
        if self._process != os.getpid():
            self._threads, self._lock, self._process = None, threading.RLock(), os.getpid()
            if self._options.get("path") != ":memory:":
                _inherited.append(self._client)
                self._client = None

    # The rest runs on threads.

    def _perform(self, operation: Callable[..., _T], *arguments: object) -> _T:
        try:
            from qdrant_client import QdrantClient

            with self._lock if self._is_embedded else nullcontext():
                with self._lock:
                    client = self._client = self._client or QdrantClient(**self._options)
                return operation(client, *arguments)
        except VectorStoreError:
            raise
        except Exception as error:  # The client's errors share no base class.
            advice = (
                "Check that path= is a folder that you can write, and that no other store has open."
                if self._is_embedded
                else "Check url= and api_key=, and that the server is up."
            )
            raise VectorStoreError(
                f"QdrantStore failed: {type(error).__name__}: {error}. {advice}"
            ) from error

    def _close(self, threads: ThreadPoolExecutor) -> None:
        threads.shutdown()
        with self._lock:
            client, self._client = self._client, None
            if client:
                client.close()

    def _upsert(self, client: "QdrantClient", entries: Sequence[Entry]) -> None:
        vector = entries[0].vector
        with self._lock:
            if not self._exists(client, vector):
                self._create(client, vector)
        client.upsert(self._collection, [_point(entry) for entry in entries])

    def _search(
        self, client: "QdrantClient", vector: Sequence[float], selector: Selector, limit: int
    ) -> list[Hit]:
        if not self._exists(client, vector):
            return []
        found = client.query_points(
            self._collection,
            list(vector),
            using=MARK,
            query_filter=_filter(selector),
            limit=limit,
            with_payload=_FIELDS_OF_A_HIT,
        )
        return [Hit(score=point.score, **point.payload or {}) for point in found.points]

    def _delete(self, client: "QdrantClient", selector: Selector) -> int:
        if not self._exists(client):
            return 0
        count = client.count(self._collection, _filter(selector)).count
        client.delete(self._collection, _filter(selector))
        return count

    def _exists(self, client: "QdrantClient", vector: Sequence[float] = ()) -> bool:
        """Whether there is a collection yet. One that is not fit for `vector` raises."""
        if not client.collection_exists(self._collection):
            return False
        vectors = client.get_collection(self._collection).config.params.vectors
        named = vectors if isinstance(vectors, dict) else {}
        mark = next(iter(named), None)
        check_collection(self._collection, mark, named[mark].size if mark else 0, vector)
        return True

    def _create(self, client: "QdrantClient", vector: Sequence[float]) -> None:
        from qdrant_client import models

        vectors = {MARK: models.VectorParams(size=len(vector), distance=models.Distance.COSINE)}
        try:
            client.create_collection(self._collection, vectors)
        except Exception:
            if not self._exists(client, vector):  # Or else another process was quicker.
                raise
        if not self._is_embedded:  # A server in strict mode filters on indexed fields only.
            for field in ("id", "dataset", "labels"):
                client.create_payload_index(
                    self._collection, field, models.PayloadSchemaType.KEYWORD
                )


def _point(entry: Entry) -> "PointStruct":
    from qdrant_client.models import PointStruct

    fields = {name: getattr(entry, name) for name in _FIELDS_OF_A_HIT}
    return PointStruct(
        id=_digest(entry.dataset, entry.id),
        vector={MARK: list(entry.vector)},
        payload={**fields, "labels": _labels(entry.payload)},
    )


def _filter(selector: Selector) -> "Filter":
    from qdrant_client.models import FieldCondition, Filter, MatchAny

    choices = [("labels", [label]) for label in _labels(selector.where)]
    if selector.dataset is not None:
        choices.append(("dataset", [selector.dataset]))
    if selector.ids is not None:
        choices.append(("id", list(selector.ids)))
    return Filter(must=[FieldCondition(key=key, match=MatchAny(any=any)) for key, any in choices])


def _labels(payload: Mapping[str, Any]) -> list[str]:
    """A keyword for each pair that `where` can ask for.

    Qdrant itself would read a key as a path, can't match a float, and needs an index for each key.
    """
    return [
        _digest(key, int(value) if isinstance(value, float) and value.is_integer() else value)
        for key, value in payload.items()
        if isinstance(value, Scalar)
    ]


def _digest(*values: Scalar) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps(values)))
