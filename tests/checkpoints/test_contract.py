"""What every store promises. Each test runs on SQLite and on PostgreSQL."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from thena import CheckpointError, DefinitionError, RunClaimedError

INSTANT = 1e-6  # A lease that has run out by the time of the next call.


async def listed(store, **options):
    return [(run.run_id, run.status, run.claimed) for run in await store.runs(**options)]


async def test_entries_come_back_whole_and_in_order(store, open_store):
    entries = [b"{}", '"é日本\\u0000 $1 {now} \'"'.encode(), b"1" * 300_000, *[b"7"] * 9]
    await store.create("run", "ann", entries[0])
    for entry in entries[1:]:
        await store.append("run", "ann", entry)
    await store.release("run", "ann", "paused")

    assert await open_store().read("run") == entries
    assert await open_store().claim("run", "bob") == entries


async def test_runs_written_at_once_keep_their_own_entries(store):
    async def write(run_id):
        await store.create(run_id, "ann", run_id.encode())
        await store.append(run_id, "ann", run_id.encode() * 2)
        return await store.read(run_id)

    ids = [str(number) for number in range(30)]
    assert await asyncio.gather(*map(write, ids)) == [[i.encode(), i.encode() * 2] for i in ids]


async def test_an_id_is_created_once(store):
    await store.create("run", "ann", b"1")
    await store.release("run", "ann", "done")

    with pytest.raises(CheckpointError, match=r"'run' is already in .* app\.resume"):
        await store.create("run", "bob", b"2")
    assert await store.read("run") == [b"1"]
    assert await listed(store) == [("run", "done", False)]


async def test_every_method_names_an_unknown_run(store):
    run_id = "x'; DROP TABLE thena_runs; --"
    for attempt in (
        store.claim(run_id, "ann"),
        store.append(run_id, "ann", b"1"),
        store.renew(run_id, "ann"),
        store.release(run_id, "ann", "done"),
        store.read(run_id),
        store.delete(run_id),
    ):
        with pytest.raises(CheckpointError, match=r"no run .*DROP TABLE") as raised:
            await attempt
        assert not isinstance(raised.value, RunClaimedError)
    assert await store.runs() == []


async def test_a_call_that_fails_harms_none_beside_it(store):
    first, bad, last = await asyncio.gather(
        store.create("first", "ann", b"1"),
        store.read("\ud800"),
        store.create("last", "ann", b"2"),
        return_exceptions=True,
    )

    assert (first, last) == (None, None)
    assert isinstance(bad, CheckpointError)
    assert [await store.read("first"), await store.read("last")] == [[b"1"], [b"2"]]


async def test_a_held_run_can_be_read_but_not_claimed_or_deleted(store):
    await store.create("run", "ann", b"1")

    with pytest.raises(RunClaimedError, match="has an owner"):
        await store.claim("run", "bob")
    with pytest.raises(RunClaimedError, match="has an owner"):
        await store.delete("run")
    assert await store.read("run") == [b"1"]


async def test_one_of_many_simultaneous_claims_wins(store, open_store):
    await store.create("run", "first", b"1")
    await store.release("run", "first", "paused")

    claims = [open_store().claim("run", f"owner-{number}") for number in range(10)]
    outcomes = await asyncio.gather(*claims, return_exceptions=True)

    assert outcomes.count([b"1"]) == 1
    assert sum(isinstance(outcome, RunClaimedError) for outcome in outcomes) == 9


async def test_an_owner_that_was_replaced_changes_nothing(store, open_store):
    slow = open_store(lease_seconds=INSTANT)
    await slow.create("run", "ann", b"1")
    assert await listed(store) == [("run", "running", False)]
    await store.claim("run", "bob")

    for attempt in (
        slow.append("run", "ann", b"2"),
        slow.renew("run", "ann"),
        slow.release("run", "ann", "done"),
    ):
        with pytest.raises(RunClaimedError, match="taken over"):
            await attempt
    assert await store.read("run") == [b"1"]
    assert await listed(store) == [("run", "running", True)]


async def test_an_owner_that_released_cannot_write(store):
    await store.create("run", "ann", b"1")
    await store.release("run", "ann", "paused")

    with pytest.raises(RunClaimedError):
        await store.append("run", "ann", b"2")


@pytest.mark.parametrize(("method", "arguments"), [("renew", []), ("append", [b"2"])])
async def test_a_late_owner_that_nobody_replaced_gets_a_new_lease(
    store, open_store, method, arguments
):
    await open_store(lease_seconds=INSTANT).create("run", "ann", b"1")

    await getattr(store, method)("run", "ann", *arguments)

    with pytest.raises(RunClaimedError):
        await store.claim("run", "bob")


@pytest.mark.parametrize("status", [None, "paused"])
async def test_a_claim_that_writes_nothing_leaves_the_run_as_it_was(store, status):
    await store.create("run", "ann", b"1")
    await store.release("run", "ann", "paused")
    before = await store.runs()

    await store.claim("run", "bob")
    await store.release("run", "bob", status)

    assert await store.runs() == before


async def test_runs_are_listed_by_status_with_the_last_written_first(store):
    for run_id in "abc":
        await store.create(run_id, "ann", b"1")
        await store.release(run_id, "ann", "paused")
    await store.claim("a", "bob")
    await store.append("a", "bob", b"2")

    assert await listed(store, status="paused") == [("c", "paused", False), ("b", "paused", False)]
    assert await listed(store, status="done") == []
    assert (await listed(store))[0] == ("a", "running", True)
    assert abs((await store.runs())[0].updated_at - datetime.now(UTC)) < timedelta(minutes=10)


async def test_deleting_a_run_frees_its_id_and_drops_its_entries(store):
    for run_id in ("gone", "kept"):
        await store.create(run_id, "ann", b"1")
        await store.append(run_id, "ann", b"2")
        await store.release(run_id, "ann", "done")

    await store.delete("gone")
    await store.create("gone", "bob", b"3")

    assert [await store.read("gone"), await store.read("kept")] == [[b"3"], [b"1", b"2"]]


async def test_closing_disturbs_no_call_and_the_store_works_afterwards(store):
    await store.aclose()
    await store.create("run", "ann", b"1")

    await asyncio.gather(store.aclose(), store.append("run", "ann", b"2"), store.aclose())

    assert await store.read("run") == [b"1", b"2"]


async def test_a_cancelled_call_leaves_the_store_usable(store):
    await store.create("run", "ann", b"1")
    reading = asyncio.create_task(store.read("run"))
    await asyncio.sleep(0)
    reading.cancel()

    assert await store.read("run") == [b"1"]


async def test_stores_may_all_create_the_tables_at_once(store, open_store):
    await asyncio.gather(*(open_store().create(str(n), "ann", b"1") for n in range(8)))

    assert len(await store.runs()) == 8


def test_a_store_works_under_successive_event_loops_without_being_closed(new_store):
    store = new_store()

    asyncio.run(store.create("run", "ann", b"1"))
    asyncio.run(store.append("run", "ann", b"2"))

    assert asyncio.run(store.read("run")) == [b"1", b"2"]
    asyncio.run(store.aclose())


@pytest.mark.parametrize("lease_seconds", [0, -1, float("inf"), float("nan"), "30", None])
def test_a_lease_is_a_positive_number(new_store, lease_seconds):
    with pytest.raises(DefinitionError, match="lease_seconds"):
        new_store(lease_seconds=lease_seconds)
