import datetime
import math
import sys

import pytest

from tests.memory.embedders import Fixed, WordCounts
from thena import DefinitionError, MissingExtraError, ProviderError
from thena.memory import PgVectorStore, QdrantStore, VectorMemory


class Untouchable:
    """A store that fails on any use."""

    upsert = search = delete = None


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda memory: memory.forget(), "no selector"),
        (lambda memory: memory.forget(where={}), "no selector"),
        (lambda memory: memory.forget(ids="abc"), "ids must be a list"),
        (lambda memory: memory.forget(dataset=""), "dataset must be a string that is not blank"),
        (lambda memory: memory.remember(" \n"), "not blank"),
        (lambda memory: memory.remember("a\0b"), "NUL"),
        (lambda memory: memory.remember("\ud800"), "UTF-8"),
        (lambda memory: memory.remember("a", id=7), "An id must be a string"),
        (lambda memory: memory.remember("a", id="é" * 501), "longer than 1000 bytes"),
        (lambda memory: memory.remember("a", dataset=None), "dataset must be a string"),
        (lambda memory: memory.remember("a", payload={1: "a"}), "string keys"),
        (lambda memory: memory.remember("a", payload={"a": ["\\\0"]}), "NUL"),
        (lambda memory: memory.remember("a", payload={"a": math.nan}), "not JSON"),
        (lambda memory: memory.remember("a", payload={"a": datetime.date.min}), "date"),
        (lambda memory: memory.remember_many("abc"), "texts must be a list"),
        (lambda memory: memory.remember_many(["a", None]), "not None"),
        (lambda memory: memory.remember_many(["a", "b"], ids=["a"]), "2 texts and 1 ids"),
        (lambda memory: memory.recall(None), "The query must be a string"),
        (lambda memory: memory.recall("a", limit=0), "limit"),
        (lambda memory: memory.recall("a", score_threshold="high"), "score_threshold"),
        (lambda memory: memory.recall("a", where={"year": {"$gt": 1}}), "equality"),
    ],
)
async def test_a_mistake_is_refused_before_the_store_is_touched(mistake, message):
    with pytest.raises(DefinitionError, match=message):
        await mistake(VectorMemory(Untouchable(), WordCounts()))


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1]], "1 vectors for 2 texts"),
        ([[1], [1, 2]], "size 1 and 2"),
        ([[], []], "size 0"),
        ([[1], [math.nan]], "NaN"),
    ],
)
async def test_broken_embeddings_are_never_stored(vectors, message):
    with pytest.raises(ProviderError, match=message):
        await VectorMemory(Untouchable(), Fixed(*vectors)).remember_many(["a", "b"])


async def test_no_texts_and_a_blank_query_cost_nothing():
    memory = VectorMemory(Untouchable(), Fixed([math.nan]))
    assert await memory.remember_many([]) == []
    assert await memory.recall(" ") == []


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: VectorMemory(WordCounts(), Untouchable()), "a store and then an embedder"),
        (lambda: QdrantStore(), "either path="),
        (lambda: QdrantStore(path="a", url="http://127.0.0.1"), "either path="),
        (lambda: QdrantStore(path="a", collection="../b"), "collection's name"),
        (lambda: PgVectorStore("postgresql:///a", collection='a"; --'), "collection's name"),
    ],
)
def test_a_wrong_declaration_fails_at_once(mistake, message):
    with pytest.raises(DefinitionError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("module", "extra", "declare"),
    [
        ("qdrant_client", "qdrant", lambda: QdrantStore(path="a")),
        ("asyncpg", "postgres", lambda: PgVectorStore("postgresql:///a")),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, extra, declare):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
        declare()
