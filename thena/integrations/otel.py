"""Runs as OpenTelemetry traces, by the semantic conventions for generative AI."""

from collections.abc import Iterator
from contextvars import ContextVar, Token
from typing import Any, TypeAlias

import msgspec

from thena.errors import missing_extra
from thena.events import Event, NodeFinished, NodeStarted
from thena.graph.plugins import Plugin
from thena.recording.entries import Json, unpriced_calls
from thena.recording.masking.nodes import error_type

try:
    from opentelemetry import context, trace
except ImportError as error:
    raise missing_extra("thena.integrations.otel", "otel") from error

__all__ = ["opentelemetry"]

# The kinds of node that get a span: its operation, and the attribute that holds the node's name.
_OPERATIONS = {
    "workflow": ("invoke_workflow", "gen_ai.workflow.name"),
    "agent": ("invoke_agent", "gen_ai.agent.name"),
    "chat": ("chat", "gen_ai.request.model"),
    "tool": ("execute_tool", "gen_ai.tool.name"),
}
_PROVIDERS = {"OpenAIChat": "openai", "OpenAIResponses": "openai"}
_CHAT_FIELDS = {
    "stream": "gen_ai.request.stream",
    "model": "gen_ai.response.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "cost_usd": "thena.cost_usd",
    "attempts": "thena.attempts",
    "tool_call_source": "thena.tool_call_source",
}
_SAMPLING_FIELDS = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "top_k": "gen_ai.request.top_k",
    "seed": "gen_ai.request.seed",
    "max_tokens": "gen_ai.request.max_tokens",
}

# The spans that have not ended, outermost first, each with what to restore when it does.
_Open: TypeAlias = tuple[tuple[trace.Span, Token[context.Context]], ...]


def opentelemetry(
    tracer_provider: trace.TracerProvider | None = None, *, content: bool = False
) -> Plugin:
    """A plugin that makes a span of each workflow, agent turn, model call and tool call.

    A run's spans nest under the span that is current where it starts, and spans made inside a
    tool or a hook nest under the run's.

    The spans are `invoke_workflow`, `invoke_agent`, `chat` and `execute_tool`, with the `gen_ai.*`
    attributes of OpenTelemetry's conventions for names, models, sampling, finish reasons and
    tokens. `provider.name` is `openai` for any server behind the OpenAI providers. Each span has
    `thena.run_id`, `thena.path` and `thena.status`, and a chat has `thena.cost_usd`,
    `thena.unpriced_calls`, `thena.attempts` and `thena.tool_call_source`.

    A failure sets `error.type`, which is `tool_error` if the model was told of it. Loops, branches,
    function steps and embeddings have no span, and a resumed run makes new ones. With `content`,
    each chat holds its whole request, so a trace grows with the square of the turns.

    Content is in a chat's `system_instructions`, `input.messages`, `output.messages` and
    `tool.definitions`, and in a tool's `tool.call.arguments` and `tool.call.result`, without media.

    The conventions are still in development, so names may change. `server.address` is not set.

    Args:
        tracer_provider: Where spans go. The default is OpenTelemetry's global provider.
        content: Whether spans carry messages, arguments, results and the words of errors, masked.
    """
    tracer = trace.get_tracer("thena", tracer_provider=tracer_provider)
    # A node starts and finishes in the task that runs it, so the context can hold its span.
    unended: ContextVar[_Open] = ContextVar("thena.spans", default=())

    def on_event(event: Event) -> None:
        if not isinstance(event, NodeStarted | NodeFinished) or event.kind not in _OPERATIONS:
            return
        spans = unended.get()
        if isinstance(event, NodeStarted):
            span = _start(tracer, event, spans[-1][0] if spans else trace.INVALID_SPAN)
            unended.set((*spans, (span, context.attach(trace.set_span_in_context(span)))))
            _describe(span, event, content)
        elif spans:
            span, token = spans[-1]
            unended.set(spans[:-1])
            context.detach(token)
            try:
                _describe(span, event, content)
            finally:
                span.end()

    return Plugin("opentelemetry", on_event=on_event)


def _start(tracer: trace.Tracer, event: NodeStarted, outer: trace.Span) -> trace.Span:
    operation, name_attribute = _OPERATIONS[event.kind]
    attributes = {
        "gen_ai.operation.name": operation,
        name_attribute: event.name,
        "thena.run_id": event.run_id,
        "thena.path": event.path,
    }
    kind = trace.SpanKind.INTERNAL
    if event.kind == "tool":
        attributes |= {"gen_ai.tool.call.id": event.data["call_id"], "gen_ai.tool.type": "function"}
    elif event.kind == "chat":
        kind, provider = trace.SpanKind.CLIENT, event.data["provider"]
        model = {"gen_ai.provider.name": _PROVIDERS.get(provider, provider.lower())}
        model[name_attribute] = event.name
        attributes |= model
        outer.set_attributes(model)  # An agent's model is known only once it is called.
    return tracer.start_span(f"{operation} {event.name}", kind=kind, attributes=attributes)


def _describe(span: trace.Span, event: NodeStarted | NodeFinished, content: bool) -> None:
    if not span.is_recording():
        return
    if content:
        for name, value in _content(event):
            text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
            span.set_attribute(name, text)
    if isinstance(event, NodeStarted):
        return
    span.set_attributes({name: value for name, value in _facts(event) if value is not None})
    if event.status == "error":
        span.set_attribute("error.type", error_type(event.error or "tool_error"))
        span.set_status(trace.StatusCode.ERROR, event.error if content else None)


def _facts(event: NodeFinished) -> Iterator[tuple[str, Any]]:
    data = event.data
    outcome = data.get("status", event.status) if event.kind == "workflow" else event.status
    yield "thena.status", outcome
    if event.kind == "chat":
        sampling = _sent(data).get("sampling", {})
        yield from ((name, data.get(key)) for key, name in _CHAT_FIELDS.items())
        yield "thena.unpriced_calls", unpriced_calls(data) or None
        yield from ((name, sampling.get(key)) for key, name in _SAMPLING_FIELDS.items())
        if _sent(data).get("output_schema") is not None:
            yield "gen_ai.output.type", "json"
        if "reply" in data:
            yield "gen_ai.response.finish_reasons", [_finish_reason(data)]


def _content(event: NodeStarted | NodeFinished) -> Iterator[tuple[str, object]]:
    data = event.data
    if event.kind == "tool":
        for key in data.keys() & {"arguments", "result"}:
            yield f"gen_ai.tool.call.{key}", data[key]
    elif event.kind == "chat" and (request := _sent(data)):
        messages = request["messages"]
        if messages and messages[0]["role"] == "system":
            yield "gen_ai.system_instructions", _message(messages[0])["parts"]
            messages = messages[1:]
        yield "gen_ai.input.messages", [_message(message) for message in messages]
        if request["tools"]:
            yield "gen_ai.tool.definitions", [_definition(tool) for tool in request["tools"]]
        if "reply" in data:
            reply = _message(data["reply"]) | {"finish_reason": _finish_reason(data)}
            yield "gen_ai.output.messages", [reply]


def _sent(chat: Json) -> Json:
    return chat.get("sent") or chat.get("request") or {}


def _finish_reason(chat: Json) -> str:
    if chat["finish"] == "stop":
        return "tool_call" if "tool_calls" in chat["reply"] else "stop"
    return "length" if chat["finish"] == "length" else "content_filter"


def _message(message: Json) -> Json:
    if message["role"] == "tool":
        response = {"id": message.get("tool_call_id"), "response": message["content"]}
        return {"role": "tool", "parts": [{"type": "tool_call_response", **response}]}
    texts = {"reasoning": message.get("reasoning"), "text": message["content"]}
    parts = [{"type": kind, "content": text} for kind, text in texts.items() if text]
    for call in message.get("tool_calls", ()):
        named = {key: call[key] for key in ("id", "name", "arguments")}
        parts.append({"type": "tool_call", **named})
    return {"role": message["role"], "parts": parts}


def _definition(tool: Json) -> Json:
    named = {"type": "function", "name": tool["name"], "description": tool["description"]}
    return named | {"parameters": tool["schema"]}
