"""Batches: read lazily, yielded as they end, and taken up again from the store."""

import asyncio
import gc
import subprocess
import sys
import tracemalloc
from collections import Counter
from contextlib import aclosing
from dataclasses import dataclass
from itertools import count

import pytest

from tests.models import Responder, forever
from tests.stand_in import Raw, StandIn
from thena import (
    Agent,
    App,
    DefinitionError,
    Pricing,
    ProviderError,
    Reply,
    Retry,
    RunContext,
    Usage,
    Workflow,
    ask,
    seq,
)
from thena.checkpoints import SqliteCheckpoints
from thena.errors import RunEndedError, RunExistsError


def echo(fails=lambda text: None):
    def respond(request):
        text = request.messages[0].content
        if error := fails(text):
            raise error
        return Reply(text.upper(), usage=Usage(input_tokens=1_000_000))

    model = Responder(respond)
    model.pricing = Pricing(1, 1)
    return Agent("echo", model)


async def outcomes(app, jobs, **options):
    return {key: outcome async for key, outcome in app.as_completed(jobs, **options)}


async def from_async(pairs):
    for pair in pairs:
        await asyncio.sleep(0)
        yield pair


KEYS = ["a", "../../etc", "ä b", "ö b", "", "x" * 500, "x" * 501, "caf\udce9"]


@pytest.mark.parametrize("form", [dict, list, iter, from_async])
async def test_each_key_gets_its_own_run(form):
    async with App(echo()) as app:
        found = await outcomes(app, form([(key, f"p{n}") for n, key in enumerate(KEYS)]))
        again = await outcomes(app, dict.fromkeys(KEYS, "p"))
    assert {key: one.output for key, one in found.items()} == {
        key: f"P{n}" for n, key in enumerate(KEYS)
    }
    ids = [found[key].run_id for key in KEYS]
    assert ids == [again[key].run_id for key in KEYS] and len(set(ids)) == len(KEYS)


async def test_outcomes_come_as_they_end_and_leaving_cancels_the_rest():
    read, cleaned = [], []

    async def step(ctx):
        if ctx.history[0].content == "0":
            ctx.defer(lambda: cleaned.append(True))
            await forever()

    jobs = (read.append(n) or (str(n), str(n)) for n in count())
    async with App(step) as app:
        async with aclosing(app.as_completed(jobs, concurrency=2)) as batch:
            assert (await anext(batch))[0] == "1"
            for _ in range(100):
                await asyncio.sleep(0)
            assert len(read) <= 5
        assert cleaned == [True]


async def test_a_failure_is_an_outcome_and_counts_in_the_apps_usage(capsys):
    graph = seq(echo(), lambda ctx: 1 // (ctx.output != "B"))
    async with App(graph) as app:
        found = await outcomes(app, {"a": "a", "b": "b", "c": 3}, progress=True)
    assert [type(found[key]).__name__ for key in "bc"] == ["ZeroDivisionError", "DefinitionError"]
    assert (app.usage.chat_calls, app.usage.cost_usd) == (2, 2.0)
    assert "1 done, 2 failed, cost $2.0000" in capsys.readouterr().err


@pytest.mark.parametrize(("status", "ends"), [(401, True), (404, True), (400, False), (500, False)])
async def test_an_error_that_every_run_would_meet_ends_the_batch(status, ends):
    agent = echo(lambda text: ProviderError("No.", status=status))
    jobs = ((str(n), "p") for n in range(50))
    async with App(agent) as app:
        if ends:
            with pytest.raises(ProviderError):
                await outcomes(app, jobs, concurrency=4)
            assert len(agent.provider.requests) <= 4
        else:
            assert len(await outcomes(app, jobs)) == 50


@pytest.mark.parametrize(
    ("response", "most_requests"),
    [
        (Raw({"error": {"code": "insufficient_quota"}}, 429), 4),
        (Raw({"error": {"message": "Your credit balance is too low."}}, 400), 4),
        (Raw("This key may not use the model.", 403), 20),
        (Raw(status=None, then="drop"), 20),
    ],
)
async def test_a_server_that_serves_nobody_ends_the_batch(response, most_requests):
    async with StandIn(default=response) as server:
        agent = Agent("a", server.provider(retry=Retry(retries=0)))
        async with App(agent) as app:
            with pytest.raises(ProviderError):
                await outcomes(app, ((str(n), "p") for n in range(500)), concurrency=4)
    assert len(server.requests) <= most_requests


@pytest.mark.parametrize("told", [{"status": 403}, {"status": 429}, {"transient": True}])
async def test_quick_refusals_of_some_prompts_end_nothing(told):
    refused = asyncio.Event()

    async def respond(request):
        if (number := int(request.messages[0].content)) == 0:
            await refused.wait()
            return "Served."
        if number == 40:
            refused.set()
        raise ProviderError("No.", **told)

    async with App(Agent("a", Responder(respond))) as app:
        found = await outcomes(app, {str(n): str(n) for n in range(41)}, concurrency=2)
    assert (len(found), found["0"].output) == (41, "Served.")


@pytest.mark.parametrize("bad", [("a", "again"), "ab", (1, "p"), ("c", "p", "q")])
async def test_a_bad_job_is_an_error_once_the_runs_before_it_have_ended(bad):
    agent, seen = echo(), []
    async with App(agent) as app:
        with pytest.raises(DefinitionError, match="as_completed"):
            async for key, _ in app.as_completed([("a", "p"), ("b", "p"), bad, ("d", "p")]):
                seen.append(key)
    assert (sorted(seen), len(agent.provider.requests)) == (["a", "b"], 2)


@dataclass
class Word:
    text: str = ""


async def test_a_second_pass_reads_what_finished_and_resumes_the_rest(tmp_path):
    broken = {"B"}

    def note(ctx: RunContext[Word]) -> Word:
        ctx.state.text = ctx.output
        return Word(ctx.output * (1 // (ctx.output not in broken)))

    agent, jobs = echo(), {"a.pdf": "a", "b.pdf": "b"}
    graph = Workflow("w", seq(agent, note), state=Word)
    store = SqliteCheckpoints(tmp_path / "runs.db", fsync=False)
    async with App(graph, checkpoints=store) as app:
        first = await outcomes(app, jobs)
    broken.clear()
    async with App(graph, checkpoints=store) as app:
        second = await outcomes(app, jobs)
        changed = await outcomes(app, {"a.pdf": "another"})
    assert second["a.pdf"] == first["a.pdf"]
    assert second["a.pdf"]._repr_html_() == first["a.pdf"]._repr_html_()
    assert (second["b.pdf"].output, second["b.pdf"].state) == (Word("B"), Word("B"))
    assert (len(agent.provider.requests), app.usage) == (2, Usage())
    assert isinstance(changed["a.pdf"], RunExistsError)


async def test_memory_stays_flat():
    async def held_after(size):
        async with App(lambda ctx: "x") as app:
            async for key, _ in app.as_completed((str(n), "p") for n in range(size)):
                if key == str(size - 50):
                    gc.collect()
                    held = tracemalloc.get_traced_memory()[0]
        return held

    await held_after(100)
    tracemalloc.start()
    try:
        small, large = await held_after(200), await held_after(2000)
    finally:
        tracemalloc.stop()
    assert large - small < 1800 * 30


KILLED = """
import asyncio, os, signal, sys
from thena import Agent, App, Provider, Reply, seq
from thena.checkpoints import SqliteCheckpoints

class Model(Provider):
    async def chat(self, request):
        asked = f"{request.messages[0].content}{request.path.split('/')[-2]}"
        if asked == sys.argv[2]:
            os.kill(os.getpid(), signal.SIGKILL)
        print(asked, flush=True)
        return Reply(asked)

async def main():
    store = SqliteCheckpoints(sys.argv[1], lease_seconds=0.5, fsync=False)
    async with App(seq(Agent("a", Model()), Agent("b", Model())), checkpoints=store) as app:
        jobs = ((str(n), f"p{n}/") for n in range(40))
        async for key, result in app.as_completed(jobs, concurrency=1):
            assert result.output == f"p{key}/1:b"

asyncio.run(main())
"""


def test_a_batch_that_was_killed_repeats_no_finished_model_call(tmp_path):
    command = [sys.executable, "-c", KILLED, tmp_path / "runs.db"]
    killed = subprocess.run([*command, "p20/1:b"], capture_output=True, text=True, check=False)
    again = subprocess.run([*command, ""], capture_output=True, text=True, check=True)
    assert (killed.returncode, len(killed.stdout.split())) == (-9, 41)
    assert Counter((killed.stdout + again.stdout).split()).total() == 80
    assert len(set((killed.stdout + again.stdout).split())) == 80


async def test_a_run_that_is_cancelled_from_inside_is_one_failure_of_its_batch():
    async def step(ctx):
        if ctx.history[0].content == "3":
            raise asyncio.CancelledError

    async with App(step) as app:
        found = await outcomes(app, {str(n): str(n) for n in range(9)}, concurrency=2)
    assert isinstance(found.pop("3"), RunEndedError)
    assert [one.status for one in found.values()] == ["done"] * 8


@pytest.mark.parametrize("waits_in", ["run", "jobs"])
async def test_closing_the_app_ends_its_batch_with_an_error_and_starts_no_run(waits_in):
    waiting, closed, started = asyncio.Event(), asyncio.Event(), []

    async def wait(where):
        if where == waits_in:
            waiting.set()
            await closed.wait()

    async def jobs():
        for key in "abc":
            await wait("jobs")
            yield key, "p"

    async with App(lambda ctx: started.append(ctx.run_id) or wait("run")) as app:
        batch = asyncio.create_task(outcomes(app, jobs(), concurrency=1))
        await waiting.wait()
    closed.set()
    with pytest.raises(RunEndedError, match="closed"):
        await batch
    assert started == (["a"] if waits_in == "run" else [])


async def test_a_result_that_is_read_from_the_store_has_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    async def report_path(report):
        async with App(echo(), checkpoints=SqliteCheckpoints(tmp_path / "a.db")) as app:
            return (await outcomes(app, {"a": "a"}, report=report))["a"].report_path

    first = await report_path("old")
    assert first.is_file() and await report_path("old") == first
    assert await report_path(None) == await report_path("new") == first.absolute()
    moved = first.parents[1].rename("new")
    assert await report_path("new") == moved / "a" / "report.json"
    assert await report_path(None) is None


async def test_progress_does_not_call_a_paused_run_failed(tmp_path, capsys):
    async with App(ask("Well?"), checkpoints=SqliteCheckpoints(tmp_path / "a.db")) as app:
        await app.map(["a"], progress=True)
    assert "0 done, 0 failed, 1 paused, cost" in capsys.readouterr().err
