"""What all tests share: real servers, seeded property tests, a clock, and a guard against leaks."""

import asyncio
import gc
import os
import signal
from unittest.mock import Mock

import aiohttp
import aioresponses.core
import hypothesis
import pytest
import pytest_asyncio
from pytest_asyncio import is_async_test

from tests import browser
from tests.servers import installs, models
from tests.servers import postgres as postgres_server
from tests.servers import temporal as temporal_server

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# Each test process has one core, and more threads would only make the local model spin.
os.environ.setdefault("LLAMA_ARG_THREADS", "1")


class MockedResponse(aiohttp.ClientResponse):
    """Supplies an argument that aiohttp 3.14 requires and aioresponses does not pass."""

    def __init__(self, *arguments, **options):
        if "stream_writer" in aiohttp.ClientResponse.__init__.__annotations__:
            options.setdefault("stream_writer", Mock(output_size=0))
        super().__init__(*arguments, **options)


aioresponses.core.ClientResponse = MockedResponse


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make many objects that stay, and searching them for garbage takes seconds."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def no_leaks(request):
    """Fail a test that leaves an aiohttp session open or, if it is async, a task running."""
    sessions, initialize = [], aiohttp.ClientSession.__init__

    def tracked(session, *arguments, **options):
        initialize(session, *arguments, **options)
        sessions.append(session)

    if is_async_test(request.node):
        request.getfixturevalue("no_tasks_left")
    # Not the `monkeypatch` fixture, which would then outlast the test's own fixtures.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(aiohttp.ClientSession, "__init__", tracked)
        yield
    left_open = [session for session in sessions if not session.closed]
    for session in left_open:
        session.detach()  # Or its warning would fail whichever test next collects garbage.
    assert not left_open, "The test left an aiohttp session open."


@pytest.fixture
async def no_tasks_left():
    yield
    for _ in range(10):  # A task that was cancelled, or lost its socket, needs a few turns to end.
        await asyncio.sleep(0)
    left_running = asyncio.all_tasks() - {asyncio.current_task()}
    assert not left_running, "The test left a task running."


@pytest.fixture
async def skip_seconds(monkeypatch):
    """A function that puts the loop's clock forward, so that a test decides when time is up."""
    loop = asyncio.get_running_loop()

    def skip(seconds):
        now = loop.time
        monkeypatch.setattr(loop, "time", lambda: now() + seconds)
        loop.call_soon_threadsafe(lambda: None)  # Wakes the loop, if this is another thread.

    return skip


@pytest.fixture
def interruptible():
    """Let Ctrl+C through, which a test run that was started in the background ignores."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


# A model server's prompt cache can tip a reply, so no file inherits one from another.
@pytest.fixture(scope="module")
def ollama():
    """Ollama's URL. It serves `smol360`, `bare` (no tool support) and `minilm` (embeddings)."""
    with models.ollama() as url:
        yield url


@pytest.fixture(scope="module")
def llama_server():
    """llama-server's URL, without `/v1`."""
    with models.llama_server() as url:
        yield url


@pytest.fixture(scope="session")
def postgres_cluster():
    with postgres_server.cluster() as dsn:
        yield dsn


@pytest.fixture
def postgres(postgres_cluster):
    """The DSN of a fresh database, in which pgvector can be enabled."""
    with postgres_server.database(postgres_cluster) as dsn:
        yield dsn


@pytest.fixture(scope="session")
def temporal():
    """A Temporal server's host:port."""
    with temporal_server.server() as address:
        yield address


@pytest.fixture(scope="session")
def chromium():
    """The path of Chromium's executable."""
    return installs.chromium()


@pytest_asyncio.fixture(scope="module", loop_scope="module", params=["chromium", "firefox"])
async def visit(request):
    """`async with visit(address) as page`, in each browser. See tests/browser.py."""
    async with browser.tab(request.param) as visit:
        yield visit
