import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
import traceback
from dataclasses import dataclass, field

import aiohttp
import pytest

from tests.models import Responder, forever
from thena import (
    Agent,
    App,
    DefinitionError,
    Message,
    MissingExtraError,
    Plugin,
    RunContext,
    Workflow,
    loop,
    parallel,
    run,
    run_sync,
    seq,
    tool,
)
from thena.testing import Scripted, call


@dataclass
class Notes:
    seen: list = field(default_factory=list)


def echo():
    return Agent("echo", Responder(lambda request: request.messages[-1].content))


async def test_a_thousand_concurrent_runs_never_mix():
    @tool
    async def whoami(ctx: RunContext) -> str:
        await asyncio.sleep(0)
        ctx.state.seen.append(ctx.data)
        return f"user{ctx.data}"

    def for_tenant(ctx):
        key = f"key{ctx.data}"
        return Scripted(call("whoami"), lambda r: " ".join([key, *(m.content for m in r.messages)]))

    workflow = Workflow("w", loop(Agent("a", for_tenant, tools=[whoami])), state=Notes)
    async with App(workflow) as app:
        results = await asyncio.gather(*(app.run(f"ask{n}", data=n) for n in range(1000)))
    for n, result in enumerate(results):
        assert result.output.split() == [f"key{n}", f"ask{n}", f"user{n}"]
        assert (result.state.seen, result.usage.chat_calls) == ([n], 2)
    assert len({result.run_id for result in results}) == 1000


async def test_a_conversation_continues_from_a_results_history():
    async with App(echo()) as app:
        first = await app.run("one", run_id="my-run_1")
        second = await app.run("two", history=first.history)
    assert [m.content for m in second.history] == ["one", "one", "two", "two"]
    assert (len(first.history), first.run_id) == (2, "my-run_1")


async def test_the_apps_provider_replaces_every_agents():
    agent = Agent("a", lambda ctx: 1 / 0)
    assert (await run(agent, "go", provider=Scripted("stood in"))).output == "stood in"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"memory": "user: 1"}, "memory= must be a list"),
        ({"history": [{"role": "user"}]}, "no Message"),
        ({"run_id": "../up"}, "1 to 64 letters"),
        ({"run_id": "ok\n"}, "1 to 64 letters"),
        ({"budget": 3}, "budget=Budget"),
        ({"log": "loud"}, "log"),
    ],
)
async def test_a_wrong_option_is_refused(options, words):
    with pytest.raises(DefinitionError, match=words):
        await run(echo(), "go", **options)


async def test_a_misspelt_option_or_a_wrong_prompt_is_refused():
    with pytest.raises(TypeError, match=r"^run\(\) .* 'histroy'. Did you mean 'history'"):
        await run(echo(), "go", histroy=[])
    with pytest.raises(DefinitionError, match="A prompt is a string"):
        await run(echo(), {"text": "go"})


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("run", "provider"),
        ("start", "task"),
        ("map", "run_id"),
        ("resume", "history"),
        ("start_resume", "thread"),
    ],
)
async def test_a_method_refuses_an_option_that_is_not_its_own(method, option):
    words = rf"^App.{method}\(\) got an unexpected keyword argument '{option}'"
    with pytest.raises(TypeError, match=words):
        await getattr(App(echo()), method)(["go"], **{option: None})


async def test_a_misspelt_parameter_is_told_the_nearest():
    app = App(echo())
    with pytest.raises(TypeError, match=r"^App.run.* 'thread_id'. Did you mean 'thread'"):
        await app.run("go", thread_id="t")
    with pytest.raises(TypeError, match=r"^App.fork.* Did you mean 'budget'"):
        await app.fork("r", at="a", budgt=None)
    with pytest.raises(TypeError, match=r"^App.as_completed.* Did you mean 'concurrency'"):
        await anext(app.as_completed({}, concurency=2))


async def test_a_run_records_as_its_app_does_unless_it_says_otherwise(tmp_path):
    async with App(echo(), report=tmp_path / "app") as app:
        assert (await app.run("go")).report_path.is_relative_to(tmp_path / "app")
        own = await app.run("go", report=tmp_path / "own")
        assert own.report_path.is_relative_to(tmp_path / "own")
        assert (await app.run("go", report=None)).report_path is None


async def test_the_app_owns_one_pool_with_no_cap_and_no_cookies():
    agent = echo()
    async with App(agent) as app:
        await app.map(["a", "b"])
        [session] = {request.session for request in agent.provider.requests}
        assert session.connector.limit == 0
        assert isinstance(session.cookie_jar, aiohttp.DummyCookieJar)
    assert session.closed


async def test_a_lent_session_is_used_and_never_closed():
    agent = echo()
    async with aiohttp.ClientSession() as session:
        await run(agent, "go", session=session)
        assert (agent.provider.requests[0].session, session.closed) == (session, False)


def test_an_app_left_open_closes_with_its_loop_and_works_under_the_next():
    agent = echo()
    app = App(agent)
    assert [asyncio.run(app.run(word)).output for word in ("a", "b")] == ["a", "b"]
    assert [request.session.closed for request in agent.provider.requests] == [True, True]


async def test_an_app_serves_one_loop_at_a_time():
    async with App(lambda ctx: forever()) as app, app.start("go"):
        with pytest.raises(DefinitionError, match="another event loop"):
            await asyncio.to_thread(asyncio.run, app.run("go"))


def test_start_needs_a_running_loop():
    with pytest.raises(DefinitionError, match="run_sync"):
        App(echo()).start("go")


async def test_map_gives_results_or_exceptions_in_order_and_copies_the_state():
    async def step(ctx):
        number = int(ctx.history[0].content)
        ctx.state.seen.append(number)
        await asyncio.sleep(0)
        return 6 // number

    seed = Notes(["seed"])
    async with App(Workflow("w", step, state=Notes)) as app:
        one, zero, three = await app.map(iter(["1", "0", "3"]), concurrency=2, state=seed)
        with pytest.raises(DefinitionError, match="list of prompts"):
            await app.map("123")
    assert (one.output, type(zero), three.output) == (6, ZeroDivisionError, 2)
    assert (three.state.seen, seed.seen) == (["seed", 3], ["seed"])


async def test_map_shows_a_bar_on_request(capsys, monkeypatch):
    monkeypatch.setattr("tqdm.tqdm.monitor_interval", 0)
    async with App(echo()) as app:
        await app.map(["a", "b"], progress=True)
        assert "2/2" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "tqdm.auto", None)
        with pytest.raises(MissingExtraError, match="notebook"):
            await app.map(["a"], progress=True)


def test_run_sync_works_in_a_script():
    assert run_sync(echo(), "hi").output == "hi"


async def test_run_sync_works_under_a_running_loop():
    assert run_sync(echo(), "hi").output == "hi"
    with pytest.raises(ZeroDivisionError):
        run_sync(lambda ctx: 1 / 0, "hi")


def test_interrupting_run_sync_under_a_running_loop_cancels_the_run(interruptible):
    cleaned, main = [], threading.main_thread().ident

    def awaits_the_result():
        *_, caller, callee = traceback.extract_stack(sys._current_frames()[main])
        return (caller.name, callee.name) == ("result", "wait")

    async def interrupted(ctx):
        ctx.defer(lambda: cleaned.append(True))
        while not awaits_the_result():
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.05)  # A signal that comes just before the thread blocks is missed.
        signal.pthread_kill(main, signal.SIGINT)
        await forever()

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            run_sync(interrupted, "go")

    with contextlib.closing(asyncio.new_event_loop()) as notebook_loop:
        notebook_loop.run_until_complete(cell())
    assert cleaned == [True]


def tracked_lifespan(log, name, failures=0):
    @contextlib.asynccontextmanager
    async def lifespan():
        nonlocal failures
        await asyncio.sleep(0)
        if failures:
            failures -= 1
            raise OSError("port taken")
        log.append((f"enter {name}", asyncio.current_task()))
        try:
            yield
        finally:
            log.append((f"leave {name}", asyncio.current_task()))

    return Plugin(name, lifespan=lifespan)


async def test_lifespans_are_entered_once_and_left_by_the_same_task():
    log = []
    app = App(echo(), plugins=[tracked_lifespan(log, "a"), tracked_lifespan(log, "b")])
    await asyncio.gather(app.run("one"), app.run("two"))
    await app.aclose()
    await app.aclose()
    assert [entry for entry, _ in log] == ["enter a", "enter b", "leave b", "leave a"]
    assert len({task for _, task in log}) == 1


async def test_a_lifespan_that_fails_to_start_fails_that_use_only():
    log = []
    app = App(echo(), plugins=[tracked_lifespan(log, "a", failures=2)])
    with pytest.raises(OSError, match="port taken"):
        await app.__aenter__()
    with pytest.raises(OSError, match="port taken"):
        await app.run("go")
    assert (await app.run("go")).output == "go"
    await app.aclose()


async def test_closing_does_not_wait_for_a_lifespan_that_never_starts():
    entering = asyncio.Event()

    @contextlib.asynccontextmanager
    async def stuck():
        entering.set()
        yield await forever()

    app = App(echo(), plugins=[Plugin("stuck", lifespan=stuck)])
    started = app.start("go")
    await entering.wait()
    await app.aclose()
    with pytest.raises(asyncio.CancelledError):
        await started


def test_a_run_prints_nothing_and_imports_nothing_heavy():
    script = """
import sys, thena, thena.testing
assert thena.run_sync(thena.Agent("a", thena.testing.Scripted("hi")), "go").output == "hi"
heavy = "jsonschema jinja2 structlog aiohttp.web xllamacpp mcp qdrant_client asyncpg tqdm pydantic"
assert not sys.modules.keys() & {*heavy.split(), "temporalio", "opentelemetry"}
unused = "providers.text_tools.echoes providers.text_tools.render graph.mermaid"
assert not sys.modules.keys() & {f"thena.{name}" for name in unused.split()}
from thena.checkpoints import MemoryCheckpoints
thena.run_sync(lambda ctx: 1, "go", checkpoints=MemoryCheckpoints())
assert not sys.modules.keys() & {"thena.durable.forks", "thena.recording.writing"}
"""
    done = subprocess.run([sys.executable, "-X", "dev", "-c", script], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize("within", [seq, parallel])
async def test_a_run_cannot_close_its_own_app(within):
    async with App(within(lambda ctx: app.aclose(), lambda ctx: None)) as app:
        with pytest.raises(DefinitionError, match="its own App"):
            await app.run("go")


async def test_start_takes_the_memory_and_history_as_they_are_then():
    memory, history = ["user: 1"], []
    async with App(lambda ctx: (ctx.memory, len(ctx.history))) as app:
        started = app.start("go", memory=memory, history=history)
        memory[0] = "user: 2"
        history.append(Message("user", "late"))
        assert (await started).output == (["user: 1"], 1)


async def test_a_second_aclose_also_waits_for_the_cleanups():
    begun, cleaning, may_end = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def clean_up():
        cleaning.set()
        await may_end.wait()

    async def step(ctx):
        ctx.defer(clean_up)
        begun.set()
        await asyncio.Event().wait()

    app = App(step)
    app.start("go")
    await begun.wait()
    closers = [asyncio.create_task(app.aclose()) for _ in range(2)]
    await cleaning.wait()
    assert not any(closer.done() for closer in closers)
    may_end.set()
    await asyncio.gather(*closers)


async def test_a_value_that_claims_every_attribute_is_not_awaited():
    class Dotted(dict):
        __getattr__ = dict.get

    assert (await run(lambda ctx: Dotted(a=1), "go")).output == {"a": 1}
