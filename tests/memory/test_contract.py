"""What holds for every store."""

import asyncio
import os
import random
from functools import partial

import pytest

from tests.checkpoints.shop import forked
from tests.memory.embedders import Altered, Fixed, Scattered, WordCounts
from tests.memory.qdrant_stand_in import qdrant_stand_in
from thena import Ollama, VectorStoreError
from thena.memory import Entry, PgVectorStore, QdrantStore, VectorMemory

AWKWARD = '\'); DROP TABLE thena_memory; -- {0} $1 %s "a.b[0]" \\u0000 猫 🐈'
SERVERS = [pytest.param(name, marks=pytest.mark.real) for name in ("postgres", "pooled_postgres")]


@pytest.fixture(params=["embedded", "rest", *SERVERS])
async def new_store(request, tmp_path):
    """Makes stores that share their data."""
    if request.param == "embedded":
        yield partial(QdrantStore, path=tmp_path / "memory")
    elif request.param == "rest":
        async with qdrant_stand_in() as url:
            yield partial(QdrantStore, url=url)
    else:
        yield partial(PgVectorStore, request.getfixturevalue(request.param))


@pytest.fixture
async def memory(new_store):
    async with VectorMemory(new_store(), WordCounts()) as memory:
        yield memory


async def texts_in(memory, **options):
    hits = await memory.recall("anything", **{"limit": 100, "dataset": None, **options})
    return sorted(hit.text for hit in hits)


async def test_an_empty_store_recalls_and_forgets_nothing(memory):
    assert await memory.recall("cats") == []
    assert await memory.forget(dataset="default") == 0


async def test_hits_come_nearest_first_with_their_cosine(memory):
    ids = await memory.remember_many(["dogs bark", "cats purr loudly today", "cats purr"])
    hits = await memory.recall("cats purr", limit=2)
    assert [(hit.id, hit.text, hit.dataset, hit.payload) for hit in hits] == [
        (ids[2], "cats purr", "default", {}),
        (ids[1], "cats purr loudly today", "default", {}),
    ]
    assert [hit.score for hit in hits] == pytest.approx([1, 0.5**0.5], abs=1e-5)
    assert await memory.recall("cats purr", score_threshold=0.9) == hits[:1]


async def test_datasets_stay_apart_even_with_one_id(memory):
    await memory.remember("mine", id="note")
    await memory.remember("theirs", dataset="other", id="note")
    assert [hit.text for hit in await memory.recall("theirs")] == ["mine"]
    assert await texts_in(memory, dataset="other") == ["theirs"]
    assert await texts_in(memory, dataset=None) == ["mine", "theirs"]


async def test_the_last_entry_of_an_id_replaces_the_others(memory):
    await memory.remember("cats", id="pet", payload={"old": True})
    await memory.remember_many(["fish", "dogs"], ids=["pet", "pet"])
    [hit] = await memory.recall("dogs")
    assert (hit.text, hit.payload, hit.score) == ("dogs", {}, pytest.approx(1))
    assert await memory.recall("dogs", where={"old": True}) == []


async def test_where_tests_equality_of_value_and_type(memory):
    values = {"one": 1, "text": "1", "true": True, "half": 0.5, "null": None, "list": [1]}
    await memory.remember_many(list(values), payloads=[{"v": v, "k": k} for k, v in values.items()])
    await memory.remember("absent")
    for text in ["one", "text", "true", "half", "null"]:
        assert await texts_in(memory, where={"v": values[text]}) == [text]
    assert await texts_in(memory, where={"v": 1.0, "k": "one"}) == ["one"]
    assert await texts_in(memory, where={"v": 1, "k": "text"}) == []


async def test_forget_removes_what_matches_every_selector(memory):
    for dataset in "ab":
        texts, payloads = [f"{dataset}{n}" for n in range(3)], [{"n": n} for n in range(3)]
        await memory.remember_many(texts, dataset, payloads=payloads, ids=["0", "1", "2"])
    assert await memory.forget(ids=[]) == 0
    assert await memory.forget(ids=["0", "1"], dataset="a", where={"n": 1}) == 1
    assert await memory.forget(ids=["0", "unknown"]) == 2
    assert await texts_in(memory) == ["a2", "b1", "b2"]
    assert await memory.forget(where={"n": 1}) == 1
    assert await memory.forget(dataset="a") == 1
    assert await texts_in(memory) == ["b2"]


async def test_ids_datasets_and_filters_stay_data(memory):
    payload = {AWKWARD: AWKWARD, "text": "x", "dataset": "default", "deep": {"a": [1.5, None]}}
    await memory.remember("bystander")
    await memory.remember(AWKWARD, dataset=AWKWARD, payload=payload, id=AWKWARD)
    [hit] = await memory.recall("x", dataset=AWKWARD, where={AWKWARD: AWKWARD})
    assert (hit.text, hit.id, hit.dataset, hit.payload) == (AWKWARD, AWKWARD, AWKWARD, payload)
    assert await memory.forget(dataset="' OR ''='") == 0
    assert await memory.forget(ids=[AWKWARD], dataset=AWKWARD, where={AWKWARD: AWKWARD}) == 1
    assert await texts_in(memory) == ["bystander"]


async def test_a_wrong_vector_size_names_both_sizes_and_loses_nothing(memory):
    await memory.remember("cats")
    other = VectorMemory(memory.store, WordCounts(size=8))
    for attempt in (other.remember, other.recall):
        with pytest.raises(VectorStoreError, match=r"size 64.* size 8"):
            await attempt("dogs")
    assert await texts_in(memory) == ["cats"]


def backwards(vector):
    return vector[::-1]


@pytest.mark.parametrize(
    "alter",
    [backwards, lambda vector: [x + 0.1 for x in vector], lambda vector: [vector[7]] * 64],
    ids=["unrelated", "related", "knows-other-words"],
)
async def test_another_embedder_of_the_same_size_neither_recalls_nor_writes(memory, alter):
    await memory.remember_many(["cats purr", "dogs bark", "?"])
    other = VectorMemory(memory.store, Altered(alter))
    query = " ".join(f"word{n}" for n in range(200))
    for attempt in (
        partial(other.recall, query),
        partial(other.recall, query, dataset=None, score_threshold=0.99),
        partial(other.remember, query),
        partial(other.remember, query, dataset="new"),
    ):
        with pytest.raises(VectorStoreError, match="filled by another embedder"):
            await attempt()
    assert await texts_in(memory) == ["?", "cats purr", "dogs bark"]


async def test_an_embedder_whose_vectors_vary_a_little_is_the_same(memory):
    noise = random.Random(1)
    await memory.remember("cats purr")
    noisy = Altered(lambda vector: [3 * x + noise.gauss(0, 0.05) for x in vector])
    later = VectorMemory(memory.store, noisy)
    await later.remember("dogs bark")
    assert [hit.text for hit in await later.recall("cats")] == ["cats purr", "dogs bark"]


async def test_a_collection_that_was_emptied_belongs_to_the_next_embedder(memory, monkeypatch):
    other = VectorMemory(memory.store, Altered(backwards))
    assert await other.recall("cats") == []
    await memory.remember("cats", id="pet")
    assert await texts_in(memory) == ["cats"]
    assert await other.forget(dataset="default") == 1
    await other.remember("cats", id="pet")

    monkeypatch.setattr("thena.memory.embedder.monotonic", lambda: float("inf"))
    for attempt in (memory.remember, memory.recall):
        with pytest.raises(VectorStoreError, match=r"another embedder.*'pet'"):
            await attempt("dogs")
    assert await texts_in(other) == ["cats"]


async def test_datasets_that_two_embedders_filled_each_open_with_their_own(memory):
    other = VectorMemory(memory.store, Altered(backwards))
    await memory.remember("cats")
    [vector] = await other.embedder.embed(["dogs"])
    await memory.store.upsert([Entry(text="dogs", vector=vector, id="1", dataset="b", payload={})])

    await other.remember("fish", dataset="b")
    assert await texts_in(other, dataset="b") == ["dogs", "fish"]
    assert await texts_in(memory, dataset="default") == ["cats"]
    with pytest.raises(VectorStoreError, match="dataset 'b'"):
        await texts_in(memory, dataset="b")


async def test_knowing_the_embedder_costs_one_more_text(memory):
    await memory.remember("cats")
    later = VectorMemory(memory.store, Altered())
    await later.recall("one")
    await later.remember("two")
    await later.recall("three")
    assert later.embedder.texts == ["one", "cats", "two", "three"]


async def test_queries_can_have_an_embedder_of_their_own(memory):
    await memory.remember_many(["cats purr", "dogs bark"])
    asking = VectorMemory(memory.store, WordCounts(), Altered(lambda v: [x + 0.2 for x in v]))
    await asking.remember("cats nap")
    assert [hit.text for hit in await asking.recall("dogs", limit=1)] == ["dogs bark"]
    assert asking.query_embedder.texts == ["dogs"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Windows can't fork.")
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
async def test_a_fork_shares_a_server_with_its_parent_but_not_a_folder(memory, request):
    async def write(pipe):
        try:
            async with memory:
                pipe.send(await asyncio.wait_for(memory.remember("dogs", id="stored"), 20))
        except VectorStoreError as error:
            pipe.send(str(error))

    await memory.remember("cats")
    with forked(write) as pipe:
        outcome = await asyncio.to_thread(pipe.recv)

    if request.node.callspec.id == "embedded":
        assert "no other store has open" in outcome
        assert await texts_in(memory) == ["cats"]
    else:
        assert (outcome, await texts_in(memory)) == ("stored", ["cats", "dogs"])


async def test_a_vector_of_zeros_scores_zero(memory):
    await memory.remember_many(["cats", "?"])
    assert [hit.score for hit in await memory.recall("cats")] == pytest.approx([1, 0])
    assert [hit.score for hit in await memory.recall("!")] == [0, 0]


async def test_vectors_too_large_to_index_still_work(new_store):
    async with VectorMemory(new_store(), Fixed([0.5] * 3072)) as memory:
        await memory.remember("cats")
        assert await texts_in(memory) == ["cats"]


async def test_simultaneous_first_writes_all_land(memory):
    await asyncio.gather(*(memory.remember(f"note {n}") for n in range(10)))
    assert len(await texts_in(memory)) == 10


async def test_entries_outlive_their_store_and_a_closed_store_reopens(memory, new_store):
    await memory.remember("cats")
    await memory.aclose()
    async with VectorMemory(new_store(), WordCounts()) as later:
        await later.remember("dogs")
    async with VectorMemory(new_store(collection="Other-one"), WordCounts(size=8)) as apart:
        await apart.remember("fish")
    assert await texts_in(memory) == ["cats", "dogs"]


@pytest.mark.real
async def test_a_filtered_search_over_ten_thousand_rows_gives_its_full_limit(new_store):
    async with VectorMemory(new_store(), Scattered()) as memory:
        payloads = [{"rare": n % 400, "common": n % 5} for n in range(10_000)]
        await memory.remember_many(map(str, range(10_000)), payloads=payloads)
        for where, limit in [({"rare": 7}, 25), ({"common": 3}, 100), ({}, 2000)]:
            hits = await memory.recall("query", limit=limit, where=where)
            assert len({hit.id for hit in hits}) == limit
            assert all(where.items() <= hit.payload.items() for hit in hits)
            assert hits == sorted(hits, key=lambda hit: -hit.score)


@pytest.mark.real
async def test_a_paraphrase_finds_its_passage(new_store, ollama):
    passages = {
        "How do I get my money back?": "Refunds are issued within five days of a return.",
        "Can I bring my dog?": "Pets are welcome in all ground-floor rooms.",
        "When can we eat in the morning?": "Breakfast is served from seven until ten.",
        "Where do I leave the car?": "Parking is free behind our main building.",
    }
    async with VectorMemory(new_store(), Ollama("minilm", host=ollama)) as memory:
        await memory.remember_many(passages.values())
        for question, passage in passages.items():
            assert [hit.text for hit in await memory.recall(question, limit=1)] == [passage]
