import asyncio
import gc
import json
import threading
from contextlib import closing
from pathlib import Path

import pytest
from qdrant_client import QdrantClient, models

from tests.memory.embedders import Fixed, WordCounts
from tests.memory.qdrant_stand_in import KEY, qdrant_stand_in
from thena import VectorStoreError
from thena.memory import QdrantStore, VectorMemory

VERSION_1 = json.loads(Path(__file__).with_name("qdrant_version_1.json").read_text("utf-8"))
VECTORS = models.VectorParams(size=3, distance="Cosine")


async def test_a_collection_of_version_1_can_be_searched_and_updated(tmp_path):
    with closing(QdrantClient(path=str(tmp_path))) as client:
        client.create_collection(
            "thena_memory", models.CreateCollection(**VERSION_1["collection"]).vectors
        )
        client.upsert("thena_memory", [models.PointStruct(**one) for one in VERSION_1["points"]])
    async with VectorMemory(QdrantStore(path=tmp_path), Fixed([0, 0, 1])) as other:
        with pytest.raises(VectorStoreError, match="another embedder"):
            await other.recall("cats", dataset="pets")
    async with VectorMemory(QdrantStore(path=tmp_path), Fixed([1, 0, 0])) as memory:
        [hit] = await memory.recall("cats", dataset="pets", where={"legs": 4, "née": "Zoë"})
        assert (hit.id, hit.text, hit.score) == ("cat", "Cats purr.", 1)
        assert hit.payload == {"legs": 4, "née": "Zoë", "toys": ["ball"]}
        await memory.remember("Cats nap.", dataset="pets", id="cat")
        hits = await memory.recall("cats", dataset=None)
        assert [hit.text for hit in hits] == ["Cats nap.", "Rain falls."]


@pytest.mark.parametrize(
    ("vectors", "message"),
    [({"thena-memory-2": VECTORS}, "version 2.*Upgrade thena"), (VECTORS, "thena did not make it")],
)
async def test_a_newer_or_foreign_collection_is_left_alone(tmp_path, vectors, message):
    with closing(QdrantClient(path=str(tmp_path))) as client:
        client.create_collection("thena_memory", vectors)
    async with VectorMemory(QdrantStore(path=tmp_path), Fixed([1, 0, 0])) as memory:
        for attempt in (memory.remember, memory.recall, lambda name: memory.forget(dataset=name)):
            with pytest.raises(VectorStoreError, match=message):
                await attempt("cats")


async def test_the_event_loop_runs_while_the_embedded_engine_works(monkeypatch):
    loop, loop_ran, upsert = asyncio.get_running_loop(), threading.Event(), QdrantClient.upsert

    def upsert_once_the_loop_ran(*arguments):
        loop.call_soon_threadsafe(loop_ran.set)
        assert loop_ran.wait(10)
        return upsert(*arguments)

    monkeypatch.setattr(QdrantClient, "upsert", upsert_once_the_loop_ran)
    async with VectorMemory(QdrantStore(path=":memory:"), WordCounts()) as memory:
        await memory.remember_many(map(str, range(300)))
        assert await memory.forget(dataset="default") == 300
    assert not [thread for thread in threading.enumerate() if "qdrant" in thread.name]


def test_a_store_serves_one_event_loop_after_another():
    memory = VectorMemory(QdrantStore(path=":memory:"), WordCounts())
    asyncio.run(memory.remember("cats"))
    assert len(asyncio.run(memory.recall("cats"))) == 1
    asyncio.run(memory.aclose())


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The client drops its lock file unclosed.
async def test_a_folder_that_another_store_has_open_is_refused(tmp_path):
    first, second = (VectorMemory(QdrantStore(path=tmp_path), WordCounts()) for _ in range(2))
    async with second:
        async with first:
            await first.remember("cats")
            with pytest.raises(VectorStoreError, match="no other store has open"):
                await second.recall("cats")
        assert len(await second.recall("cats")) == 1
    gc.collect()


@pytest.mark.filterwarnings("ignore:Api key is used with an insecure connection")
async def test_a_server_is_sent_the_key_and_its_refusal_does_not_show_it():
    async with qdrant_stand_in() as url:
        async with VectorMemory(QdrantStore(url=url, api_key=KEY), WordCounts()) as memory:
            assert await memory.recall("cats") == []
        async with VectorMemory(QdrantStore(url=url, api_key="s3cret"), WordCounts()) as memory:
            with pytest.raises(VectorStoreError, match="403") as refusal:
                await memory.recall("cats")
    assert "s3cret" not in f"{refusal.value} {memory}"


async def test_a_server_that_is_down_is_one_clear_error():
    async with qdrant_stand_in() as url:
        pass
    async with VectorMemory(QdrantStore(url=url), WordCounts()) as memory:
        with pytest.raises(VectorStoreError, match="the server is up"):
            await memory.remember("cats")
