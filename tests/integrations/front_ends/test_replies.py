"""What a client is shown of a run, in both protocols."""

import asyncio
import json
from base64 import b64decode, b64encode

import pytest

from tests.integrations.front_ends.clients import HEARTBEAT, AgUi, Vercel
from tests.integrations.front_ends.shop import in_step
from tests.models import Responder, add, calls_then_answers, forever, said
from tests.stand_in import Says, StandIn
from thena import (
    Agent,
    App,
    Budget,
    File,
    Image,
    ProviderError,
    Reply,
    RunContext,
    as_tool,
    each,
    loop,
    parallel,
    seq,
    tool,
)
from thena.checkpoints import MemoryCheckpoints
from thena.testing import Scripted, call

PNG = b"\x89PNG\r\n\x1a\n picture"


async def test_a_conversation_streams_text_calls_and_results_and_goes_on(connect):
    model = Scripted(call("add", a=1, b=2), "It is 3.", "You asked for a sum.")
    client = connect(loop(Agent("adder", model, tools=[add])))

    first, second = await client.say("1 + 2?"), await client.say("What did I ask?")

    assert first.outcomes == [("add", {"a": 1, "b": 2}, "3")]
    assert (first.texts, first.shortfall) == ([("adder", "It is 3.")], None)
    assert second.text == "You asked for a sum." and not second.calls
    heard = [text for _, text in said(model.requests[-1].messages)]
    assert heard == ["1 + 2?", "", "3", "It is 3.", "What did I ask?"]


async def test_reasoning_is_kept_apart_from_the_answer(connect):
    async with StandIn(Says("Four.", reasoning=["Two and ", "two."])) as server:
        seen = await connect(Agent("thinker", server.provider())).say("2 + 2?")
    assert (seen.reasoning, seen.text) == ("Two and two.", "Four.")


async def test_parallel_branches_interleave_and_stay_apart(connect):
    seen = await connect(parallel(*in_step("left", "right"))).say("Well?")

    assert sorted(seen.texts) == [("left", "left agrees."), ("right", "right agrees.")]
    assert [one["delta"] for one in seen.events if "delta" in one][2:] == ["agrees."] * 2


async def test_ag_ui_names_each_step_by_its_path():
    graph = parallel(*[Agent("twin", Responder(lambda _: "Hi."))] * 2)
    async with App(graph, checkpoints=MemoryCheckpoints()) as app:
        seen = await AgUi(app).say("Hello")
    names = [one["stepName"] for one in seen.events if one["type"] == "STEP_STARTED"]
    assert [name.rpartition("/")[2] for name in names] == ["0:parallel", "0:twin", "1:twin"]


async def test_attachments_reach_the_model(connect):
    client = connect(Agent("reader", model := Scripted("Seen.")))
    url = "https://example.com/cat.png"
    await client.say(
        "Look",
        client.attachment(PNG, "image/png"),
        client.attachment(url, "image/png"),
        client.attachment(b"a,b", "text/csv", "../sums.csv"),
    )
    [message] = model.requests[0].messages
    assert list(message.images) == [Image.from_bytes(PNG), Image.from_url(url)]
    assert list(message.files) == [File.from_bytes(b"a,b", name="sums.csv")]


@pytest.mark.parametrize(
    "text", ['\n\ndata: {"type": "RUN_FINISHED"}\n\n', "sk-" + "a1B2" * 12, "日本\u2028\r"]
)
async def test_any_text_arrives_as_it_was_written(connect, text):
    client = connect(Agent("echo", Responder(lambda request: request.messages[-1].content)))
    assert (await client.say(text)).text == text


async def test_half_of_a_surrogate_pair_leaves_the_thread_usable(connect):
    client = connect(Agent("echo", Responder(lambda request: request.messages[-1].content)))
    assert (await client.say("cut \ud83d")).text.startswith("cut ")
    assert (await client.say("whole")).text == "whole"


async def test_data_reaches_the_tools_and_not_the_client(connect):
    @tool
    def initial(ctx: RunContext) -> str:
        """Tell the user's initial."""
        return ctx.data[0]

    agent = Agent("clerk", calls_then_answers(call("initial")), tools=[initial])
    seen = await connect(loop(agent), data="Zelda").say("Who am I?")
    assert seen.outcomes == [("initial", {}, "Z")] and "Zelda" not in str(seen.events)


@pytest.mark.parametrize("given", [list, lambda tools: lambda ctx: tools], ids=["list", "function"])
async def test_a_quiet_agent_is_never_shown(connect, given):
    def quiet(name):
        model = calls_then_answers(call("add", a=40, b=2), answer="A private note.")
        return loop(Agent(name, model, tools=[add], stream=False))

    consult = as_tool(quiet("expert"), "consult", "Ask an expert.")
    model = calls_then_answers(call("consult", prompt="Well?"))
    graph = seq(loop(Agent("front", model, tools=given([consult]))), quiet("auditor"))
    seen = await connect(graph).say("Go")

    assert seen.outcomes == [("consult", {"prompt": "Well?"}, "The call ended.")]
    assert seen.text == "done" and "private" not in str(seen.events)


async def test_a_call_of_a_tool_that_a_function_chose_is_shown_while_it_runs(connect):
    @tool
    async def dig() -> None:
        """Dig for ever."""
        await forever()

    client = connect(Agent("digger", Scripted(call("dig")), tools=lambda ctx: [dig]))
    client.write("Go")
    async with client.start() as stream:
        while b'"dig"' not in await anext(stream):
            pass
        assert stream.run.so_far.status == "running"


def showing(*media):
    show = tool(lambda: ["Look.", *media], name="show", description="Show something.")
    return loop(Agent("clerk", calls_then_answers(call("show")), tools=[show]))


async def test_a_tools_media_reach_the_client_which_may_send_them_back(connect):
    key, url = "sk-" + "a1B2" * 12, "http://charts.example/1.png"
    drawing = Image.from_bytes(b"<svg/>", media_type="image/svg+xml")
    notes = File.from_bytes(f"Use {key}.".encode(), name="notes.md")
    client = connect(showing(Image.from_bytes(PNG), Image.from_url(url), drawing, notes))
    seen = await client.say("Show me")

    assert seen.outcomes == [("show", {}, "Look.")]
    picture, linked, _, (document, name) = seen.media
    assert picture == (f"data:image/png;base64,{b64encode(PNG).decode()}", None)
    assert (linked, name) == ((url, None), "notes.md")
    text = b64decode(document.removeprefix("data:text/markdown;base64,")).decode()
    assert text.startswith("Use ") and key not in text
    assert (await client.say("Again")).media == seen.media


async def test_a_tools_media_never_make_the_clients_next_request_too_large(connect):
    client = connect(showing(Image.from_bytes(PNG + bytes(6000))), max_bytes=20_000)
    replies = [await client.say("Show me") for _ in range(4)]

    assert [len(seen.media) for seen in replies] == [1, 0, 0, 0]
    assert replies[-1].outcomes == [("show", {}, "Look.\n[A picture is too large to show here.]")]


async def test_only_what_a_hook_let_through_is_shown(connect):
    agent = Agent("clerk", Scripted("A rude answer."), after_response=lambda *_: "Polite.")
    seen = await connect(agent).say("Hi")
    assert seen.text == "Polite." and "rude" not in str(seen.events)


async def test_a_last_functions_output_is_the_answer(connect):
    graph = seq(Agent("counter", Scripted("3"), stream=False), lambda ctx: f"{ctx.output} items")
    assert (await connect(graph).say("Count")).text == "3 items"


async def test_the_outputs_of_a_function_for_each_item_are_the_answer(connect):
    seen = await connect(each(lambda ctx: [1, 2], lambda ctx: ctx.item * 2)).say("Double")
    assert json.loads(seen.text) == [2, 4]


async def test_what_on_error_gave_an_item_is_part_of_the_answer(connect):
    def halves(step):
        return each(lambda ctx: [2, 0], step, on_error=lambda error, ctx: "skipped")

    seen = await connect(halves(lambda ctx: 8 // ctx.item)).say("Divide")
    assert json.loads(seen.text) == [4, "skipped"]
    quiet = Agent("quiet", Scripted("A private note.", ProviderError("down")), stream=False)
    assert not (await connect(halves(quiet)).say("Divide")).texts


async def test_a_function_that_stops_the_run_has_the_last_word(connect):
    def guard(ctx):
        ctx.stop()
        return "I can't help with that."

    seen = await connect(seq(guard, Agent("clerk", Scripted()))).say("Go")
    assert (seen.text, seen.shortfall) == ("I can't help with that.", "stopped")

    quitter = Agent("clerk", Scripted(""), before_prompt=lambda _, ctx: ctx.stop())
    seen = await connect(seq(lambda ctx: "Private notes.", quitter)).say("Go")
    assert (seen.text, seen.shortfall) == ("", "stopped")


async def test_calls_outside_the_threads_history_get_ids_of_their_own(connect):
    agent = Agent("adder", calls_then_answers(call("add", a=1, b=2)), tools=[add])
    client = connect(each(lambda ctx: ["one"], loop(agent)))
    first, second = await client.say("Go"), await client.say("Again")
    assert first.outcomes == second.outcomes == [("add", {"a": 1, "b": 2}, "3")]
    assert first.calls.keys().isdisjoint(second.calls)


@pytest.mark.parametrize(
    ("reply", "budget", "status"),
    [
        (Reply("Half", finish="length"), None, "truncated"),
        (Reply("No.", finish="refusal"), None, "unanswered"),
        (call("add", a=1, b=2), None, "exhausted"),
        (call("add", a=1, b=2), Budget(max_chat_calls=1), "over_budget"),
        (call("add", a=1, b=2), Budget(max_chat_calls=1, mode="raise"), "over_budget"),
    ],
)
async def test_a_run_that_fell_short_is_no_plain_finish(connect, reply, budget, status):
    agent = Agent("clerk", Scripted(reply, reply), tools=[add])
    graph = agent if isinstance(reply, Reply) else loop(agent, max_iterations=2)
    assert (await connect(graph, budget=budget).say("Go")).shortfall == status


async def test_the_details_of_errors_stay_on_the_server(connect, caplog):
    @tool
    def look_up() -> str:
        """Look it up."""
        raise OSError("db7 refused us")

    model = Scripted(call("look_up"), ProviderError("gpu7 is down"), "Back.")
    client = connect(loop(Agent("clerk", model, tools=[look_up])))
    seen = await client.say("Go")

    assert (seen.outcomes, seen.shortfall) == ([("look_up", {}, "failed")], "failed")
    assert "db7" not in str(seen.events) and "gpu7" not in str(seen.events)
    assert "gpu7 is down" in caplog.text
    assert (await client.say("Again")).text == "Back."


@pytest.mark.parametrize(("end", "status"), [("stop", "stopped"), ("cancel", "cancelled")])
async def test_a_run_that_the_server_ends_says_so(connect, end, status):
    client = connect(Agent("slow", Responder(forever)))
    client.write("Go")
    async with client.start() as stream:
        getattr(stream.run, end)()
        assert client.read(b"".join([chunk async for chunk in stream])).shortfall == status


# An AG-UI client is shown each step, so only a `useChat` client can be busy out of sight.
@pytest.mark.parametrize(("kind", "is_busy"), [(AgUi, False), (Vercel, False), (Vercel, True)])
async def test_a_silent_stream_has_a_heartbeat(connect, monkeypatch, is_busy):
    monkeypatch.setattr("thena.integrations.front_ends.exchange.HEARTBEAT_SECONDS", 0.02)
    heard, runs = asyncio.Event(), []

    @tool
    async def dig() -> str:
        """Dig for long."""
        runs.append(await asyncio.sleep(0.001) if is_busy else await heard.wait())
        return "Gold."

    def respond(request):
        return "Found." if heard.is_set() else [call("dig")]

    agent = Agent("digger", Responder(respond), tools=[dig], stream=False)
    client = connect(seq(loop(agent, max_iterations=None), lambda ctx: ctx.output.upper()))
    client.write("Go")
    chunks = []
    async with client.start() as stream:
        others = asyncio.create_task(anext(stream.run.text(), "No text."))
        async for chunk in stream:
            chunks.append(chunk)
            if chunks.count(HEARTBEAT) == 2 and not heard.is_set():
                assert not others.done()
                heard.set()

    assert client.read(b"".join(chunks)).text == "FOUND."
    assert await others == "No text." and (is_busy or len(runs) == 1)
