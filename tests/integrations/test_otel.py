import asyncio
import json

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from tests.recording.runs import KEY, echoing, review
from thena import Agent, App, FatalToolError, Reply, Sampling, loop, run, tool
from thena.integrations.otel import opentelemetry
from thena.testing import Scripted, call


class Traces:
    def __init__(self):
        self.exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def ancestors(self, span):
        spans = {one.context.span_id: one for one in self.exporter.get_finished_spans()}
        names = []
        while span.parent:
            span = spans[span.parent.span_id]
            names.append(span.name)
        return names

    def text(self):
        return "".join(span.to_json() for span in self.exporter.get_finished_spans())


@pytest.fixture
def traces(caplog):
    yield Traces()
    assert not caplog.get_records("call")


async def test_spans_follow_the_run_and_nest_under_the_callers(traces):
    with traces.span("request") as request:
        await run(review(), "Go", plugins=[opentelemetry(traces.provider)])
        assert trace.get_current_span() is request

    [expert], [critic] = traces.named("invoke_agent expert"), traces.named("invoke_agent critic")
    assert traces.ancestors(critic) == ["invoke_workflow review", "request"]
    assert traces.ancestors(expert)[1:] == [
        "execute_tool ask",
        "invoke_agent reader",
        "invoke_workflow review",
        "request",
    ]
    assert critic.attributes["gen_ai.provider.name"] == "scripted"
    assert len(traces.named("chat scripted")) == 6


async def test_a_chat_span_carries_the_conventional_attributes(traces):
    agent = review().step.steps[1]
    agent = Agent("agent", agent.provider, sampling=Sampling(max_tokens=9))
    await run(agent, "Go", plugins=[opentelemetry(traces.provider)])

    [chat] = traces.named("chat scripted")
    assert chat.kind is trace.SpanKind.CLIENT
    assert {key: value for key, value in chat.attributes.items() if "gen_ai" in key} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.request.model": "scripted",
        "gen_ai.request.max_tokens": 9,
        "gen_ai.response.model": "scripted",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 1200,
        "gen_ai.usage.output_tokens": 30,
        "gen_ai.usage.cache_read.input_tokens": 0,
    }


async def test_a_span_made_in_a_tool_nests_under_the_tools(traces):
    @tool
    def query() -> str:
        """Query a database, on a thread."""
        with traces.span("select"):
            return "rows"

    agent = Agent("agent", Scripted([call("query"), call("query")]), tools=[query])
    await run(agent, "Go", plugins=[opentelemetry(traces.provider)])

    tools = {span.context.span_id for span in traces.named("execute_tool query")}
    assert {span.parent.span_id for span in traces.named("select")} == tools
    assert len(tools) == 2


async def test_concurrent_runs_have_traces_of_their_own(traces):
    agent = Agent("agent", Scripted(*["Hi"] * 5))
    async with App(agent, plugins=[opentelemetry(traces.provider)]) as app:
        await asyncio.gather(*[app.start("Go") for _ in range(5)])

    spans = traces.exporter.get_finished_spans()
    pairs = {(span.context.trace_id, span.attributes["thena.run_id"]) for span in spans}
    assert len(pairs) == len(dict(pairs)) == 5


async def test_content_is_left_out_unless_asked_for(traces):
    def fail(response, ctx):
        raise ValueError("PRIVATE")

    step = echoing("PRIVATE", after_response=fail)
    with pytest.raises(ValueError):
        await run(step, "PRIVATE", plugins=[opentelemetry(traces.provider)])

    failed = traces.named("invoke_agent echoer")[-1]
    assert (failed.status.is_ok, failed.attributes["error.type"]) == (False, "ValueError")
    assert "PRIVATE" not in traces.text()


async def test_content_is_masked_and_in_the_conventional_form(traces):
    await run(echoing(KEY), "Go", plugins=[opentelemetry(traces.provider, content=True)])

    [echoed], chat = traces.named("execute_tool echo"), traces.named("chat scripted")[-1].attributes
    call_id, arguments = echoed.attributes["gen_ai.tool.call.id"], {"text": "[REDACTED]"}
    assert json.loads(echoed.attributes["gen_ai.tool.call.arguments"]) == arguments
    assert json.loads(chat["gen_ai.system_instructions"]) == [{"type": "text", "content": "Echo."}]
    assert [message["parts"] for message in json.loads(chat["gen_ai.input.messages"])] == [
        [{"type": "text", "content": "Go"}],
        [{"type": "tool_call", "id": call_id, "name": "echo", "arguments": arguments}],
        [{"type": "tool_call_response", "id": call_id, "response": "[REDACTED]"}],
    ]
    assert json.loads(chat["gen_ai.output.messages"])[0]["finish_reason"] == "stop"
    assert KEY not in traces.text()


async def test_failures_are_marked_and_a_fatal_cause_stays_out(traces):
    @tool
    async def fail() -> str:
        """Fail."""
        raise FatalToolError("Stop.") from OSError("PLANTED")

    model = Scripted(Reply(tool_calls=[call("missing")], finish="length"), call("fail"))
    plugin = opentelemetry(traces.provider, content=True)
    with pytest.raises(FatalToolError):
        await run(loop(Agent("agent", model, tools=[fail])), "Go", data="PLANTED", plugins=[plugin])

    [missing], [fatal] = traces.named("execute_tool missing"), traces.named("execute_tool fail")
    assert missing.attributes["error.type"] == "tool_error"
    assert fatal.status.description == "FatalToolError: Stop."
    assert "PLANTED" not in traces.text()


async def test_without_a_tracer_provider_the_run_is_unaffected(caplog):
    result = await run(echoing("a"), "Go", plugins=[opentelemetry(content=True)])

    assert (result.output, caplog.records) == ("Done.", [])


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("typed", [False, True])
async def test_a_chat_span_tells_of_streaming_and_of_a_typed_answer(traces, streams, typed):
    options = {"output": dict[str, int]} if typed else {}
    agent = Agent("agent", Scripted('{"sum": 5}'), **options)
    async with App(agent, plugins=[opentelemetry(traces.provider)]) as app:
        await (app.start if streams else app.run)("Go")

    [chat] = traces.named("chat scripted")
    assert chat.attributes.get("gen_ai.request.stream") is (True if streams else None)
    assert chat.attributes.get("gen_ai.output.type") == ("json" if typed else None)
