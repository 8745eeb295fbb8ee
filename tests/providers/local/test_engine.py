"""The real engine, on a tiny model of random weights."""

import asyncio
import json
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import aiohttp
import pytest

from tests.providers.asking import ask, user
from tests.providers.local.tiny import tiny_model
from thena import Agent, App, ContextOverflowError, File, Local, ProviderError, Sampling, Tool, run

pytestmark = pytest.mark.real

SHORT = Sampling(max_tokens=3)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("hub")
        patch.setenv("HF_HOME", str(folder))
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield folder


@pytest.fixture(scope="module")
def model(cache, tmp_path_factory):
    return Local(tiny_model(tmp_path_factory.mktemp("tiny")), sampling=SHORT)


async def hello(model, prompt="Hi"):
    return await run(Agent("greeter", model), prompt)


async def server_of(model):
    from thena.providers.local.engine import engine_of

    await hello(model)
    return engine_of(model.model)._server


async def test_variants_and_event_loops_share_one_engine(model):
    first = await server_of(model)
    longer = replace(model, sampling=Sampling(max_tokens=5))
    elsewhere = [asyncio.to_thread(asyncio.run, hello(longer)) for _ in range(2)]
    results = await asyncio.gather(hello(model), *elsewhere)
    assert [each.usage.output_tokens for each in results] == [3, 5, 5]
    assert {each.status for each in results} == {"truncated"}
    assert await server_of(model) is first


async def test_the_engine_is_on_loopback_and_needs_its_key(model):
    server = await server_of(model)
    assert server.url.startswith("http://127.0.0.1:")
    async with aiohttp.ClientSession(server.url) as session:
        for path in ("/v1/chat/completions", "/completion", "/tokenize", "/props"):
            async with session.post(path, json={"prompt": "Hi"}) as response:
                assert response.status == 401


async def test_cancelling_frees_the_model_for_the_calls_behind(cache, tmp_path):
    model = Local(tiny_model(tmp_path, max_position_embeddings=2**19), sampling=SHORT)
    # Left to run, this reply would outlast the test's time limit.
    async with App(Agent("writer", model, sampling=Sampling(max_tokens=2**19))) as app:
        started = app.start("Go on.")
        async for _ in started.text():
            break
        behind = asyncio.gather(hello(model), hello(model))
        started.cancel()
    assert all(result.text for result in await behind)


async def test_an_engine_that_falls_silent_times_out(model):
    pid = (await server_of(model)).process.pid
    os.kill(pid, signal.SIGSTOP)
    try:
        with pytest.raises(ProviderError, match=r"\ALocal\(\S*\) timed out"):
            await hello(replace(model, timeout=0.05))
    finally:
        os.kill(pid, signal.SIGCONT)


async def test_an_engine_that_is_killed_is_an_error_and_starts_again(model):
    pid = (await server_of(model)).process.pid
    killed = []

    def kill(text):
        killed or killed.append(os.kill(pid, signal.SIGKILL))

    with pytest.raises(ProviderError, match="too large for memory"):
        await ask(model, sampling=Sampling(max_tokens=7000), on_text=kill)
    assert (await hello(model)).text


async def test_the_context_grows_as_far_as_the_models_own(model):
    reply = await ask(model, user("a" * 8100), sampling=Sampling(max_tokens=100))
    assert reply.usage.output_tokens == 100
    for length in (16380, 20000):
        with pytest.raises(ContextOverflowError, match=r"\ALocal.*16384"):
            await hello(model, "a" * length)


async def test_sampling_and_a_text_document_reach_the_model(model):
    def sampling(**keys):
        return replace(model, sampling=Sampling(temperature=50, max_tokens=8, **keys))

    first, again, other = [(await hello(sampling(seed=seed))).text for seed in (1, 1, 2)]
    assert first == again != other
    assert (await hello(sampling(top_k=1))).text.startswith((await hello(model)).text)
    read = await hello(model, ["Hi", File.from_bytes(b"a" * 500, name="a.txt")])
    assert read.usage.input_tokens > 500


async def test_keywords_that_the_grammar_lacks_do_not_fail_the_call(model):
    path = {"type": "string", "format": "path", "pattern": r"(?=a)\w+"}
    paths = {"type": "array", "uniqueItems": True, "items": path}
    schema = {"type": "object", "properties": {"paths": paths}, "required": ["paths"]}
    reader = Agent("reader", model, tools=[Tool("read", "Read files.", schema, lambda paths: "")])
    assert (await run(reader, "Read a.txt.")).usage.output_tokens == 3


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ({"model_type": "novel"}, "architecture, 'novel', is unknown.*GGUF"),
        ({"num_local_experts": 8}, "has experts"),
        ({"num_hidden_layers": 10**9}, "too large for memory"),
        ({"num_hidden_layers": 2}, "blk.1"),
    ],
)
async def test_a_model_that_cannot_run_says_why(cache, tmp_path, config, said):
    with pytest.raises(ProviderError, match=f"can't be loaded: .*{said}"):
        await hello(Local(tiny_model(tmp_path, **config)))


@pytest.mark.parametrize("name", ["./no-such-folder", "not/cached"])
async def test_a_missing_model_gives_one_line(cache, name):
    with pytest.raises(ProviderError, match=r"\ALocal\(.*can't be loaded: .*safetensors.*\Z"):
        await hello(Local(name))


def converting(folder):
    command = [sys.executable, "-m", "thena.providers.local.weights", folder]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, **pipes)


def outcome_of(process):
    with process:
        return json.loads(process.stdout.read()), process.stderr.read()


async def test_a_gguf_file_runs_from_disk_or_the_hub_unless_its_architecture_is_unknown(
    cache, model, tmp_path
):
    data = Path(outcome_of(converting(model.model))[0]["file"]).read_bytes()
    repository, commit = cache / "hub/models--some--model", "0" * 40
    for name, content in {"refs/main": commit.encode(), f"snapshots/{commit}/a.gguf": data}.items():
        (repository / name).parent.mkdir(parents=True)
        (repository / name).write_bytes(content)
    assert (await hello(replace(model, model="some/model/a.gguf"))).usage.output_tokens == 3
    (tmp_path / "novel.gguf").write_bytes(data.replace(b"llama", b"novel"))
    with pytest.raises(ProviderError, match="unknown model architecture: 'novel'"):
        await hello(Local(tmp_path / "novel.gguf"))


def test_a_failed_conversion_leaves_nothing_and_two_at_once_convert_once(cache, tmp_path):
    weights = tiny_model(tmp_path) / "model.safetensors"
    whole, before = weights.read_bytes(), set(cache.rglob("*.gguf"))
    weights.write_bytes(whole[:-100])
    assert "cut short" in outcome_of(converting(tmp_path))[0]["error"]
    assert {*cache.rglob("*.gguf"), *cache.rglob("partial")} == before

    weights.write_bytes(whole)
    (first, bar), (second, other_bar) = map(outcome_of, [converting(tmp_path) for _ in range(2)])
    assert first == second and Path(first["file"]).is_file()
    assert (b"Converting" in bar) != (b"Converting" in other_bar)
