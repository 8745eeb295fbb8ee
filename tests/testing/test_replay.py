import asyncio
from dataclasses import dataclass, replace

import msgspec
import pytest

from tests.recording.runs import KEY, TOKENS, VERSION_1, echo, echoing, review
from thena import (
    Agent,
    App,
    Budget,
    ContextOverflowError,
    Image,
    Ollama,
    Plugin,
    Pricing,
    ProviderError,
    ReplayError,
    Reply,
    Report,
    ReportError,
    Sampling,
    loop,
    parallel,
    run,
    seq,
    tool,
)
from thena.testing import Replay, Scripted, call


def said(result):
    return [msgspec.structs.replace(message, origin=None) for message in result.history]


async def test_branches_and_a_nested_run_replay_to_the_same_result(record, replay):
    prompt = ["Review", Image.from_bytes(b"GIF89a")]
    recorded, replayed = await record(review(), prompt), await replay(review(), prompt)

    assert (replayed.output, said(replayed)) == ("Approved.", said(recorded))
    assert replayed.usage == recorded.usage
    assert replayed.usage.cost_usd > 0


async def test_one_replay_of_a_version_1_report_serves_many_runs():
    async with App(review(), provider=Replay(VERSION_1)) as app:
        results = await app.map(["Review it"] * 5)

    assert [result.output for result in results] == ["Approved."] * 5


async def test_a_changed_prompt_fails_with_the_difference(record, replay):
    await record(review("Read.\nBe brief.\nThanks."))

    with pytest.raises(ReplayError, match=r"reader/chat1 differs") as caught:
        await replay(review(f"Read.\nBe \x1b[1mlong, {KEY}.\nThanks."))

    assert (
        " system | Read.\n-system | Be brief.\n+system | Be \\x1b[1mlong, [REDACTED].\n"
        " system | Thanks."
    ) in str(caught.value)


async def test_a_change_far_into_a_long_line_is_shown(record, replay):
    await record(echoing(), "word " * 5000 + "old" + " word" * 5000)

    with pytest.raises(ReplayError, match=r"-user .* old .*\n\+user .* new ") as caught:
        await replay(echoing(), "word " * 5000 + "new" + " word" * 5000)

    assert len(str(caught.value)) < 1000


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"after_tool": lambda call, result, ctx: "b"}, r"-tool \| a\n\+tool \| b"),
        (
            {"tools": [replace(echo, description="New.")]},
            r'\+tools: echo \| +"description": "New."',
        ),
        ({"sampling": Sampling(seed=1)}, r'\+sampling \| +"seed": 1'),
        ({"output": int}, r"\+output_schema"),
    ],
)
async def test_every_part_of_a_request_is_compared(change, shown, record, replay):
    agent = Agent("agent", Scripted(call("echo", text="a"), "Done."), tools=[echo])
    await record(loop(agent))

    with pytest.raises(ReplayError, match=shown):
        await replay(loop(replace(agent, on_error=lambda error, ctx: "Swallowed.", **change)))


async def test_a_call_that_was_not_recorded_names_the_nearest(record, replay):
    agent = Agent("agent", Scripted("One."))
    await record(seq(agent))

    with pytest.raises(ReplayError, match=r"no model call at \S+1:agent.*nearest is at \S+0:agent"):
        await replay(seq(agent, agent))


async def test_tool_modes_and_repairs_replay(record, replay):
    @dataclass
    class Total:
        amount: int

    replies = '{"name": "echo", "arguments": {"text": "3"}}', "three", '{"amount": 3}'
    model = Scripted(*replies, tool_mode="prompt", sampling=Sampling(seed=1))
    step = loop(Agent("agent", model, tools=[echo], output=Total))
    await record(step)

    assert (await replay(step)).output == Total(3)


async def test_a_plugin_that_rewrites_replies_does_so_once(record, replay):
    async def exclaim(request, ctx, call_next):
        reply = await call_next(request)
        return msgspec.structs.replace(reply, content=reply.content + "!")

    plugins = [Plugin("exclaim", chat=exclaim)]
    await record(echoing("a"), plugins=plugins)

    assert (await replay(echoing("a"), plugins=plugins)).output == "Done.!"


async def test_editing_one_runs_history_does_not_change_the_next(record, tmp_path):
    await record(echoing("a"))
    provider = Replay(tmp_path / "one")
    (await run(echoing(), "Go", provider=provider)).history[1].tool_calls[0].arguments.clear()

    assert (await run(echoing(), "Go", provider=provider)).history[2].content == "a"


@pytest.mark.parametrize("error", [ProviderError, ContextOverflowError])
async def test_a_recorded_failure_fails_again(error, record, replay):
    agent = Agent("agent", Scripted(error("too: much", status=400)))
    with pytest.raises(error):
        await record(agent)

    with pytest.raises(error, match=r"^too: much$") as caught:
        await replay(agent)

    assert caught.value.status == 400


async def hang(request):
    await asyncio.Event().wait()


async def test_a_call_cancelled_by_a_failing_sibling_is_cancelled_again(record, replay):
    step = parallel(Agent("slow", Scripted(hang)), Agent("bad", Scripted(ProviderError("down"))))
    with pytest.raises(ProviderError):
        await record(step)

    with pytest.raises(ProviderError, match="down"):
        await replay(step)


async def test_a_cancelled_call_has_no_reply_to_give(record, replay):
    agent = Agent("slow", Scripted(hang))
    with pytest.raises(ZeroDivisionError):
        await record(parallel(agent, lambda ctx: 1 / 0))

    with pytest.raises(ReplayError, match="was cancelled"):
        await replay(parallel(agent, lambda ctx: 1))


async def test_a_cost_budget_stops_the_replay_where_it_stopped_the_run(record, replay):
    replies = [Reply(tool_calls=[call("echo", text="a")], usage=TOKENS)] * 5
    step = loop(Agent("agent", Scripted(*replies, pricing=Pricing(1000, 0)), tools=[echo]))
    budget = Budget(max_cost_usd=2)
    recorded, replayed = await record(step, budget=budget), await replay(step, budget=budget)

    assert (replayed.status, replayed.usage) == ("over_budget", recorded.usage)


async def test_secrets_in_requests_are_compared_masked(record, replay):
    await record(echoing("a"), f"Use {KEY}")

    assert (await replay(echoing(), f"Use {KEY}0")).output == "Done."


async def test_a_masked_answer_that_is_only_passed_on_replays_whatever_the_redact(record, tmp_path):
    def redact(text):
        return text.replace("ana", "<ana>")

    step = seq(Agent("first", Scripted("Ask ana.")), Agent("second", Scripted("Hi.")))
    await record(step, redact=redact)

    result = await run(step, "Go", provider=Replay(tmp_path / "one", redact=redact))

    assert (result.history[1].content, result.output) == ("Ask <ana>.", "Hi.")


async def test_a_masked_answer_that_a_model_reads_in_the_memory_replays(record, replay):
    step = seq(Agent("first", Scripted(KEY), output_to="memory"), Agent("second", Scripted("Hi.")))
    await record(step)

    assert (await replay(step)).output == "Hi."


@pytest.mark.parametrize(
    ("answer", "output", "after"),
    [
        ('{"token": "USD"}', {"type": "object"}, []),
        ('{"password": 12345}', {"type": "object"}, []),
        (f"Use {KEY}", None, []),
        (f"Use {KEY}", None, [lambda ctx: len(ctx.output)]),
        (KEY, None, [Agent("next", Scripted("Hi.")), lambda ctx: ctx.history[1].content]),
    ],
    ids=["typed", "no longer JSON", "text", "read by code", "passed on and returned"],
)
async def test_a_masked_answer_that_could_change_the_output_is_refused(
    answer, output, after, record, replay
):
    step = seq(Agent("agent", Scripted(answer), output=output), *after)
    await record(step)

    with pytest.raises(ReplayError, match=r"answer was masked.*redact=None"):
        await replay(step)


@pytest.mark.parametrize(
    "argument", [KEY, {"password": "a"}, object()], ids=["key", "field", "object"]
)
async def test_a_call_whose_arguments_were_masked_is_refused(argument, record, replay):
    await record(echoing(argument))

    with pytest.raises(ReplayError, match="arguments of a tool call were masked"):
        await replay(echoing())


async def test_with_no_redaction_any_arguments_replay(record, tmp_path):
    await record(echoing(KEY), redact=None)

    result = await run(echoing(), "Go", provider=Replay(tmp_path / "one", redact=None))

    assert result.history[2].content == KEY


async def test_a_report_without_content_is_refused(tmp_path):
    result = await run(echoing(), "Go", report=Report(tmp_path, content=False))

    with pytest.raises(ReplayError, match="has no content"):
        Replay(result.report_path)


def test_a_missing_report_is_refused(tmp_path):
    with pytest.raises(ReportError, match="can't be read"):
        Replay(tmp_path / "missing")


@pytest.mark.real
async def test_a_run_on_a_real_model_replays_with_no_server(ollama, record, replay):
    cities = []

    @tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        cities.append(city)
        return "Sunny, 21 degrees."

    def graph(model, prompt="Answer in one sentence."):
        poet = Agent("poet", model, prompt)

        async def nested(ctx):
            return (await ctx.run(poet, "Say hello.")).output

        forecaster = Agent("forecaster", model, "Use your tool.", tools=[get_weather])
        return seq(parallel(loop(forecaster, max_iterations=2), nested), poet)

    sampling = Sampling(temperature=0, seed=1, max_tokens=60)
    real = Ollama("smol360", host=ollama, sampling=sampling, tool_mode="constrained")
    question = "What is the weather in Paris?"
    recorded = await record(graph(real), question)
    asked, cities[:] = list(cities), []
    replayed = await replay(graph(Scripted()), question)

    assert recorded.text
    assert (said(replayed), replayed.usage) == (said(recorded), recorded.usage)
    assert cities == asked != []
    with pytest.raises(ReplayError, match=r"\+system \| Answer in verse\."):
        await replay(graph(Scripted(), "Answer in verse."), question)


async def test_nested_runs_may_start_in_another_order(record, replay):
    def asking(prompts, *answers):
        agent = Agent("a", Scripted(*answers))

        async def step(ctx):
            return {prompt: (await ctx.run(agent, prompt)).text for prompt in prompts}

        return step

    await record(asking("xy", "1", "2"))

    assert (await replay(asking("yx"))).output == {"x": "1", "y": "2"}
    with pytest.raises(ReplayError, match=r"-user \| x\n\+user \| z"):
        await replay(asking("zx"))
    with pytest.raises(ReplayError, match=r"no model call at \S+step\.3"):
        await replay(asking("xyx"))
