"""Checkpoints of format version 1 resume to their right end, from wherever they were cut.

`version_1.json.gz` holds two whole logs of the graph in `version_1.py`, what had begun and ended by
each save, and the run's end. Commit 67f92ea wrote it, and it must never be made by later code:

    mkdir old && git archive 67f92ea thena | tar -x -C old
    PYTHONPATH=old:. python -P -m tests.durable.version_1
"""

from collections import Counter

import pytest

from tests.durable import version_1
from tests.durable.witness import RUN_ID, Witness, assert_same_end
from tests.models import assert_paired
from thena import App, CheckpointError, Workflow, seq
from thena.checkpoints import saved_run

STORED = version_1.load()
# A sibling failed while the start of three tools was being saved, and the next save took it back.
TOOLS_MAY_START, TOOLS_DID_NOT_START = (save.entry for save in STORED.logs["troubled"][21:23])
each_log = pytest.mark.parametrize("log", STORED.logs.values(), ids=STORED.logs)


@pytest.fixture
def witness():
    return Witness()


@pytest.fixture
async def app(witness):
    async with App(version_1.graph(witness), checkpoints=witness) as app:
        yield app


@pytest.fixture
async def resume(app, witness):
    """A function that takes a checkpoint to its end, and holds that to the stored one."""
    await witness.finish(app, **version_1.start())
    requests = dict(witness.requests)

    async def resume(saves):
        witness.rewind(saves)
        stored = {save.entry for save in saves}
        allowed = {}
        if TOOLS_MAY_START in stored:
            allowed = {"spare_tools": 3, "may_lose": TOOLS_DID_NOT_START not in stored}
        try:
            end = await witness.finish(app)
            assert_same_end(end, STORED.end, witness.requests, requests, **allowed)
        except Exception as error:
            error.add_note(f"Resumed from {len(saves)} saves, of which the last is {saves[-1]}")
            raise
        assert witness.entries[: len(saves)] == [save.entry.encode("latin-1") for save in saves]
        return witness.saves

    return resume


async def test_a_new_run_ends_as_the_stored_ones_did(app, witness):
    assert await witness.finish(app, **version_1.start()) == STORED.end


async def test_every_prefix_resumes_to_the_right_end_and_repeats_nothing(resume):
    log = STORED.logs["paused"]
    for point in range(1, len(log)):
        await resume(log[:point])


async def test_a_run_that_failed_or_ran_out_of_budget_resumes_to_the_right_end(resume):
    """The log is of the same graph, so of the saves of a running run a sample will do."""
    log = STORED.logs["troubled"]
    for point in range(1, len(log)):
        is_sampled = point % 8 == 0 or log[point - 1].entry in (
            TOOLS_MAY_START,
            TOOLS_DID_NOT_START,
        )
        if is_sampled or '"ending":' in log[point - 1].entry:
            await resume(log[:point])


async def test_a_prefix_resumes_after_a_deploy_that_added_a_step(witness):
    old, log, added = version_1.graph(witness), STORED.logs["paused"], []
    new = Workflow(old.name, seq(*old.step.steps, lambda ctx: added.append(1)), state=old.state)
    async with App(new, checkpoints=witness) as app:
        for point in (points := range(1, len(log) - 1, 7)):
            witness.rewind(log[:point])
            assert_paired((await saved_run(witness, RUN_ID)).history)
            end = await witness.finish(app)
            assert (end.status, end.output) == (STORED.end.status, STORED.end.output)
    assert len(added) == len(points)


@each_log
async def test_a_resumed_run_can_be_cut_and_resumed_again(resume, log):
    for point in range(1, len(log), 23):
        mixed = await resume(log[:point])
        for cut in (point + 1, point + 2 + point % 7):
            if cut < len(mixed):
                await resume(mixed[:cut])


@each_log
async def test_an_ended_run_can_be_read_but_not_resumed(app, witness, log):
    witness.rewind(log)
    saved = await saved_run(witness, RUN_ID)
    with pytest.raises(CheckpointError, match=r"has finished \(done\)"):
        await app.resume(RUN_ID)

    assert (saved.status, saved.pending, saved.error) == ("done", [], None)
    assert saved.output[0] == {"score": 1, "on": "2026-01-02"}
    assert saved.usage.input_tokens == STORED.end.usage["input_tokens"]
    assert (len(witness.entries), witness.owner, witness.requests) == (len(log), None, [])


async def test_the_history_of_a_paused_run_has_the_turn_that_waits(witness):
    log = STORED.logs["paused"]
    pause = next(n for n, save in enumerate(log) if '"ending":' in save.entry)
    witness.rewind(log[: pause + 1])
    saved = await saved_run(witness, RUN_ID)

    assert {call.id for call in saved.pending} <= {m.tool_call_id for m in saved.history} != {None}


async def test_a_run_that_was_given_up_tells_why_and_what_it_waits_for(witness):
    log, endings, amounts = STORED.logs["troubled"], Counter(), set()
    for point in range(1, len(log)):
        witness.rewind(log[:point])
        saved = await saved_run(witness, RUN_ID)
        endings[saved.status, saved.error] += 1
        amounts.update(call.arguments["amount"] for call in saved.pending)

    del endings["running", None]
    assert endings == {
        ("paused", None): 4,
        ("over_budget", None): 15,
        ("failed", "ProviderError"): 4,
    }
    assert amounts == {10, 20, 30, 50}
