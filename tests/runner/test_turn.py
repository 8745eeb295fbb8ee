import asyncio
from dataclasses import dataclass
from typing import Literal

import msgspec
import pytest

from tests.models import Responder, add, assert_paired, said
from thena import (
    DEFAULT_CUE,
    Agent,
    DefinitionError,
    Fallback,
    Image,
    Message,
    OutputError,
    Pricing,
    ProviderError,
    Reply,
    Sampling,
    ToolCall,
    Usage,
    loop,
    parallel,
    run,
    seq,
)
from thena.testing import Scripted, call


@dataclass
class Verdict:
    approved: bool


async def test_an_agent_step_is_one_turn():
    agent = Agent("a", Scripted([call("add", a=1, b=2), call("add", a=2, b=2)]), tools=[add])
    turns = []
    result = await run(seq(agent, lambda ctx: turns.append(ctx.turn)), "go")
    assert (result.status, result.output) == ("unanswered", "3\n4")
    [turn] = turns
    assert (turn.agent, turn.called_tool, turn.failed, turn.truncated) == ("a", True, False, False)
    assert [r.content for r in turn.results] == ["3", "4"]


async def test_the_model_gets_one_system_message_then_the_history():
    model = Scripted("ok")
    earlier = [Message("user", "hi"), Message("system", "Use French."), Message("assistant", "yo")]
    await run(Agent("a", model, "Be brief."), "go", memory=["user: 1"], history=earlier)
    system, *rest = model.requests[0].messages
    assert system.content == "Be brief.\n\nWhat you should know:\nuser: 1\n\nUse French."
    assert said(rest) == [("user", "hi"), ("assistant", "yo"), ("user", "go")]


async def test_the_cue_follows_an_assistant_message_on_the_wire_only():
    model = Scripted("one", "two", "three")
    agents = [Agent("a", model), Agent("b", model), Agent("c", model, cue="Next.")]
    result = await run(seq(*agents), "go")
    assert said(model.requests[1].messages)[-1] == ("user", DEFAULT_CUE)
    assert [m.content for m in model.requests[2].messages] == ["go", "one", "Next.", "two", "Next."]
    assert [m.content for m in result.history] == ["go", "one", "two", "three"]


async def test_each_request_begins_with_the_one_before():
    model = Scripted("one", call("add", a=1, b=1), "two", "three")
    await run(loop(Agent("a", model, tools=[add]), until=lambda ctx: ctx.iteration == 4), "go")
    for earlier, later in zip(model.requests, model.requests[1:], strict=False):
        assert later.messages[: len(earlier.messages)] == earlier.messages


async def test_an_edited_history_is_sent_as_edited_with_its_calls_paired():
    def cut(ctx):
        del ctx.history[1]  # The first call, but not its result.
        del ctx.history[-1]  # The second call's result.

    model = Scripted(call("add", a=1, b=1), call("add", a=2, b=2), "ok")
    agent = Agent("a", model, tools=[add])
    await run(seq(agent, agent, cut, agent), "go")
    assert_paired(model.requests[2].messages)
    assert said(model.requests[2].messages)[1:] == [
        ("assistant", ""),
        ("tool", "This call was not run."),
    ]


async def test_a_given_history_that_ends_on_a_call_gets_its_result():
    earlier = [Message("assistant", "", tool_calls=[ToolCall("c1", "add", {})])]
    result = await run(Agent("a", Scripted("ok")), "go", history=earlier)
    assert_paired(result.history)
    assert len(earlier) == 1


async def test_a_history_of_other_things_is_refused():
    step = seq(lambda ctx: ctx.history.append({"role": "user"}), Agent("a", Scripted("ok")))
    with pytest.raises(DefinitionError, match="holds Messages, not dict"):
        await run(step, "go")


async def test_sampling_overrides_the_providers_key_by_key():
    model = Scripted("ok", sampling=Sampling(temperature=1, seed=7))
    await run(Agent("a", model, sampling=Sampling(temperature=0)), "go")
    assert model.requests[0].sampling == Sampling(temperature=0, seed=7)


async def test_a_provider_function_is_called_once_a_run():
    keys = []

    async def for_tenant(ctx):
        keys.append(ctx.data)
        await asyncio.sleep(0)
        return Responder(lambda request: ctx.data)

    agent = Agent("a", for_tenant)
    for key in ("k1", "k2"):
        assert (await run(seq(parallel(agent, agent), agent), "go", data=key)).output == key
    assert keys == ["k1", "k2"]


async def test_output_to_memory_replaces_the_agents_earlier_entry():
    planner = Agent("planner", Scripted("old", "new"), output_to="memory")
    reader = Agent("reader", Scripted("ok"))
    result = await run(seq(planner, planner, reader), "go")
    assert reader.provider.requests[0].messages[0].content.endswith(":\nplanner: new")
    assert [m.content for m in result.history] == ["go", "ok"]


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (" \n", "unanswered"),
        (Reply("No.", finish="refusal"), "unanswered"),
        (Reply("Half a", finish="length"), "truncated"),
        (Reply("", finish="length"), "truncated"),
    ],
)
async def test_a_broken_reply_is_never_done(reply, status):
    result = await run(Agent("a", Scripted(reply)), "go")
    assert result.status == status
    with pytest.raises(OutputError, match=status):
        result.output_as(str)


async def test_a_blank_reply_is_not_stored_and_the_model_is_told():
    model = Scripted("", "ok")
    result = await run(loop(Agent("a", model)), "go")
    assert "empty" in model.requests[1].messages[-1].content
    assert said(result.history) == [("user", "go"), ("assistant", "ok")]


async def test_before_prompt_replaces_the_prompt_for_each_call():
    model = Scripted("one", "two")
    hook = lambda prompt, ctx: f"{prompt}!" if ctx.iteration == 1 else None  # noqa: E731
    agent = Agent("a", model, "Hi", before_prompt=hook)
    await run(loop(agent, until=lambda ctx: ctx.iteration == 2), "go")
    assert [r.messages[0].content for r in model.requests] == ["Hi!", "Hi"]


async def test_after_response_sees_only_answers_and_replaces_them():
    seen = []

    async def review(response, ctx):
        seen.append((response, ctx.turn.text))
        ctx.history.append(Message("user", "noted"))
        return {"said": response}

    model = Scripted(call("add", a=1, b=1), "", Reply("two", opaque={"signed": "two"}))
    result = await run(loop(Agent("a", model, tools=[add], after_response=review)), "go")
    assert (seen, result.output) == ([("two", "two")], {"said": "two"})
    assert result.history[-2:] == [
        Message("assistant", '{"said":"two"}', agent="a"),
        Message("user", "noted"),
    ]


async def test_on_error_gives_the_answer_or_lets_the_failure_through():
    def agent(fallback):
        return Agent("a", Scripted(ProviderError("down")), on_error=lambda error, ctx: fallback)

    result = await run(loop(agent("Sorry.")), "go")
    assert (result.status, result.history[-1].content) == ("done", "Sorry.")
    with pytest.raises(ProviderError, match="down"):
        await run(agent(None), "go")


async def test_on_error_replaces_an_answer_that_after_response_refused():
    hooks = {"after_response": lambda r, ctx: 1 / 0, "on_error": lambda error, ctx: "Withheld."}
    result = await run(Agent("a", Scripted("rude"), **hooks), "go")
    assert said(result.history) == [("user", "go"), ("assistant", "Withheld.")]


async def test_the_run_hook_stands_in_for_the_turn_and_the_other_hooks():
    never = lambda *arguments: 1 / 0  # noqa: E731
    agent = Agent("a", Scripted(), run=lambda text, ctx: text[::-1], after_response=never)
    result = await run(loop(agent), "abc")
    assert (result.output, result.status, result.usage.chat_calls) == ("cba", "done", 0)


@pytest.mark.parametrize(
    "options",
    [
        {"before_prompt": lambda prompt, ctx: 3},
        {"before_tool": lambda call, ctx: {"a": 1}},
        {"after_tool": lambda call, result, ctx: 3},
    ],
)
async def test_a_hook_that_returns_the_wrong_type_is_named(options):
    agent = Agent("a", Scripted(call("add", a=1, b=1)), tools=[add], **options)
    with pytest.raises(DefinitionError, match=f"{next(iter(options))} must return"):
        await run(agent, "go")


async def test_a_provider_of_the_wrong_kind_is_named():
    with pytest.raises(DefinitionError, match="returned int"):
        await run(Agent("a", lambda ctx: 3), "go")
    with pytest.raises(DefinitionError, match="vendor:model"):
        await run(Agent("a", lambda ctx: "qwen3"), "go")
    with pytest.raises(DefinitionError, match="must return a Reply"):
        await run(Agent("a", Responder(lambda request: 3)), "go")


@pytest.mark.parametrize(
    "text", ['{"approved": true}', '<think>hm</think>```json\n{"approved": true}\n```']
)
async def test_a_typed_answer_is_a_validated_value(text):
    seen = []
    agent = Agent("a", Scripted(text), output=Verdict, after_response=lambda v, c: seen.append(v))
    result = await run(agent, "go")
    assert [result.output] == seen == [result.output_as(Verdict)] == [Verdict(True)]
    assert result.text == '{"approved":true}'


async def test_an_invalid_answer_is_repaired_outside_the_history():
    model = Scripted('{"approved": "maybe"}', '{"approved": false}')
    result = await run(Agent("a", model, tools=[add], output=Verdict), "go")
    first, repair = model.requests
    assert (first.output_schema, repair.tools) == (None, ())
    assert "approved" in first.messages[0].content
    assert repair.output_schema["required"] == ["approved"]
    assert "$.approved" in repair.messages[-1].content
    assert [m.content for m in result.history] == ["go", '{"approved": false}']
    assert result.usage.chat_calls == 2


async def test_an_answer_that_stays_invalid_raises():
    with pytest.raises(OutputError, match="in 2 tries") as raised:
        await run(Agent("a", Scripted("no", "never"), output=Verdict, output_retries=1), "go")
    assert raised.value.text == "never"


async def test_an_answer_that_fits_the_schema_is_never_a_call():
    text = '{"name": "add", "arguments": {"a": 1, "b": 2}}'
    result = await run(Agent("a", Scripted(text), tools=[add], output={"type": "object"}), "go")
    assert (result.output["name"], result.usage.tool_calls) == ("add", 0)


async def test_output_as_reads_an_untyped_answer_or_says_why_not():
    result = await run(Agent("a", Scripted("[1, 2]")), "go")
    assert result.output_as(list[int]) == [1, 2]
    with pytest.raises(OutputError, match="does not fit Verdict"):
        result.output_as(Verdict)


async def test_missing_and_repeated_call_ids_are_replaced_the_same_way_each_run():
    async def ids():
        same = ToolCall("c1", "add", {"a": 1, "b": 1})
        model = Scripted([same, same], [same, call("add", a=1, b=1)], "ok")
        result = await run(loop(Agent("a", model, tools=[add])), "go")
        assert_paired(result.history)
        return [c.id for m in result.history for c in m.tool_calls]

    first = await ids()
    assert (first[0], len(set(first)), first) == ("c1", 4, await ids())


async def test_a_history_survives_json_and_opaque_fields_go_only_to_their_maker():
    reply = Reply(tool_calls=[call("add", a=1, b=1)], reasoning="hm", opaque={"signature": "s"})
    prompt = ["Look \ud800", Image.from_bytes(b"GIF89a")]
    first = await run(Agent("a", Scripted(reply), tools=[add]), prompt)
    history = msgspec.json.decode(msgspec.json.encode(first.history), type=list[Message])
    assert history == first.history
    maker, other = Scripted("ok"), Responder(lambda request: "ok")
    await run(parallel(Agent("a", maker), Agent("b", other)), "more", history=history)
    assert maker.requests[0].messages[1].opaque == {"signature": "s"}
    assert (other.requests[0].messages[1].opaque, other.requests[0].messages[1].reasoning) == (
        None,
        "",
    )


async def test_usage_is_counted_and_priced():
    metered = Reply("ok", usage=Usage(input_tokens=1000, cached_tokens=400, output_tokens=100))
    model = Scripted(call("add", a=1, b=1), metered, pricing=Pricing(10, 100, 1))
    usage = (await run(loop(Agent("a", model, tools=[add])), "go")).usage
    assert (usage.chat_calls, usage.tool_calls, usage.unmetered_calls) == (2, 1, 1)
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (1000, 400, 100)
    assert usage.cost_usd == pytest.approx(0.0164)


async def test_fallback_tries_each_provider_with_its_own_settings():
    down = Scripted(ProviderError("down"))
    spare = Scripted("ok", tool_mode="prompt", sampling=Sampling(seed=1))
    result = await run(Agent("a", Fallback(Fallback(down), spare), tools=[add]), "go")
    assert (result.output, result.usage.chat_calls) == ("ok", 2)
    assert down.requests[0].tools
    assert (spare.requests[0].tools, spare.requests[0].sampling.seed) == ((), 1)


async def test_fallback_raises_the_last_failure_and_passes_over_no_other_kind():
    with pytest.raises(ProviderError, match="second"):
        both = Fallback(Scripted(ProviderError("first")), Scripted(ProviderError("second")))
        await run(Agent("a", both), "go")
    with pytest.raises(KeyError):
        await run(Agent("a", Fallback(Scripted(KeyError()), Scripted("ok"))), "go")


async def test_a_script_that_runs_out_or_is_wrong_says_so():
    with pytest.raises(DefinitionError, match="no reply left for call 1"):
        await run(Agent("a", Scripted()), "go")
    with pytest.raises(DefinitionError, match="can't reply with 3"):
        await run(Agent("a", Scripted(3)), "go")


@pytest.mark.parametrize(
    ("kind", "value"),
    [(Literal["billing", "other"], "billing"), (int | None, None), (str | None, "12")],
)
async def test_output_as_gives_back_a_typed_string_or_null(kind, value):
    agent = Agent("a", Scripted(msgspec.json.encode(value).decode()), output=kind)
    assert (await run(agent, "go")).output_as(kind) == value


async def test_a_method_that_makes_the_provider_is_called_once_a_run():
    class Tenants:
        def provider(self, ctx):
            return Scripted("first", "second")

    tenants = Tenants()
    both = seq(Agent("a", tenants.provider), Agent("b", tenants.provider))
    assert (await run(both, "go")).output == "second"


async def test_a_subclass_of_str_enters_the_history_as_plain_text():
    class Markup(str):
        pass

    agent = Agent("a", Scripted(Markup("Hi.")), Markup("Be brief."))
    history = (await run(agent, Markup("go"))).history
    assert msgspec.json.decode(msgspec.json.encode(history), type=list[Message]) == history


async def test_a_script_may_name_a_tool_by_the_tool_itself():
    result = await run(Agent("a", Scripted(call(add, a=1, b=2)), tools=[add]), "go")
    assert result.output == "3"
