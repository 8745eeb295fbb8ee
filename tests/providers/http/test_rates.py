"""A `Rate`, and what calls do together about a 429 without one."""

import asyncio
import copy
import pickle
from contextlib import suppress

import pytest

from tests.providers.asking import AT_ONCE, ask, user
from tests.providers.limited import LIMITERS
from tests.stand_in import Raw, Says, StandIn
from thena import Agent, App, DefinitionError, Image, ProviderError, Rate, Retry, Sampling

BUSY = Raw("Slow down", 429)
QUICK = Retry(initial_delay=0.01, max_delay=0.1)


async def waiting(*calls):
    """The calls as tasks, once each has gone as far as it can without a server."""
    tasks = list(map(asyncio.ensure_future, calls))
    for _ in range(10):
        await asyncio.sleep(0)
    return tasks


def keyed(server, let_go, **options):
    """A provider whose key, which is fetched as a request leaves, notes that."""
    return server.provider(api_key=lambda: let_go.append(1) or "key", **options)


async def batch(model, runs, concurrency=16):
    async with App(Agent("a", model)) as app:
        jobs = {str(n): str(n) for n in range(runs)}
        pairs = app.as_completed(jobs, concurrency=concurrency)
        return [key async for key, outcome in pairs if isinstance(outcome, ProviderError)]


@pytest.mark.parametrize(
    "wrong", [{}, {"requests": 0}, {"tokens": 1.5}, {"tokens": 1, "seconds": 0}]
)
def test_a_wrong_rate_is_refused(wrong):
    with pytest.raises(DefinitionError, match="Rate"):
        Rate(**wrong)


def test_a_copy_shares_the_rate_and_a_pickle_has_its_limits():
    rate = Rate(requests=5)
    assert copy.deepcopy(rate) is rate
    assert repr(pickle.loads(pickle.dumps(rate))) == repr(rate)


async def test_providers_share_a_rate_that_counts_each_try_and_keeps_the_order(skip_seconds):
    rate, let_go = Rate(requests=2), []
    async with StandIn(Raw("Busy", 503), default="ok") as server:
        await ask(server.provider("ollama", limit=rate, retry=AT_ONCE))
        model = keyed(server, let_go, limit=rate)
        a, gone, b, c = await waiting(*(ask(model, user(text)) for text in "axbc"))
        gone.cancel()
        assert let_go == []
        skip_seconds(63)
        await asyncio.gather(a, b)
        assert len(let_go) == 2
        skip_seconds(63)
        await c


async def test_tokens_are_corrected_by_the_reply(skip_seconds):
    let_go = []
    async with StandIn(*["ok"] * 3, Says("ok", usage=(10, 985, 0)), "ok") as server:
        model = keyed(server, let_go, limit=Rate(tokens=1000))
        await asyncio.gather(*(ask(model, sampling=Sampling(max_tokens=900)) for _ in range(3)))
        await ask(model)
        [last] = await waiting(ask(model))
        assert len(let_go) == 4
        skip_seconds(63)
        await last


async def test_a_request_that_could_never_fit_is_an_error_but_a_pictures_bytes_are_no_tokens():
    async with StandIn("ok") as server:
        model = server.provider(limit=Rate(tokens=2000))
        for call in (ask(model, user("x" * 20_000)), model.embed(["x" * 20_000])):
            with pytest.raises(ProviderError, match="never fit"):
                await call
        await ask(model, user("Hi", images=[Image.from_bytes(b"\x89PNG\r\n\x1a\n" * 20_000)]))


async def test_a_call_that_is_cancelled_before_it_is_sent_gives_its_room_back():
    rate = Rate(requests=1)
    async with StandIn("ok") as server:
        stuck = server.provider(limit=rate, api_key=asyncio.Event().wait)
        first, second = await waiting(ask(stuck), ask(server.provider(limit=rate)))
        first.cancel()
        assert (await second).content == "ok"


@pytest.mark.parametrize("limiter", LIMITERS)
async def test_loops_on_several_threads_keep_one_rate(limiter):
    wait, let_go = limiter(4, 0.1), []

    def key():
        let_go.append(wait())
        return "key"

    async with StandIn(default="ok") as server:
        model = server.provider(limit=Rate(requests=4, seconds=0.1), api_key=key)
        await asyncio.gather(*(asyncio.to_thread(asyncio.run, batch(model, 4)) for _ in range(3)))
    assert let_go == [0] * 12


@pytest.mark.parametrize("limiter", LIMITERS)
@pytest.mark.parametrize("tells", [False, True])
async def test_a_batch_loses_no_run_to_a_limit(limiter, tells):
    wait = limiter(20, 0.2)

    def rules(seen):
        seconds = wait()
        return seconds and Raw("Slow down", 429, {"Retry-After": str(seconds)} if tells else {})

    async with StandIn(default="ok", rules=rules) as server:
        assert await batch(lambda ctx: server.provider(retry=QUICK), 60) == []


async def test_a_429_holds_back_the_other_calls_too(skip_seconds):
    refused, let_go = asyncio.Event(), []
    async with StandIn(Raw("Slow down", 429, {"Retry-After": "30"}), default="ok") as server:
        model = keyed(server, let_go, retry=Retry(on_retry=lambda *_: refused.set()))
        first = asyncio.create_task(ask(model))
        await refused.wait()
        [second] = await waiting(ask(model))
        assert len(let_go) == 1
        skip_seconds(31)
        await asyncio.gather(first, second)


async def test_a_lone_call_has_only_its_own_tries():
    async with StandIn("ok", BUSY, "ok", default=BUSY) as server:
        model = server.provider(retry=AT_ONCE)
        for _ in range(3):
            with suppress(ProviderError):
                await ask(model)
    assert len(server.requests) == 3 + 4


@pytest.mark.parametrize("served", [0, 8])
async def test_a_server_that_refuses_for_ever_ends_every_run(served):
    async with StandIn(*["ok"] * served, default=BUSY) as server:
        assert len(await batch(server.provider(retry=AT_ONCE), 24, 8)) == 24 - served


async def test_a_request_that_is_never_taken_fails_alone():
    async with StandIn(default=lambda s: BUSY if "'7'" in str(s.body) else "ok") as server:
        retry = Retry(initial_delay=0.005, max_delay=0.01)
        assert await batch(server.provider(retry=retry), 40, 4) == ["7"]


async def test_a_wait_of_zero_is_no_advice():
    def on_retry(error, attempt, delay):
        raise LookupError(delay)

    async with StandIn(Raw("Busy", 429, {"retry-after-ms": "0", "retry-after": "1"})) as server:
        with pytest.raises(LookupError, match=r"^1\.0$"):
            await ask(server.provider(retry=Retry(on_retry=on_retry)))
