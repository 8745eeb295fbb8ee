"""Reading a Chat Completions reply, through the quirks of each compatible server."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct, json

from thena.providers.base import Finish
from thena.providers.http.faults import reported
from thena.providers.openai.call_fragments import NO_FUNCTION, Fragments, Function, WireCall
from thena.providers.wire.reader import Draft
from thena.values.budget import Usage
from thena.values.messages import ToolCall

_FINISHES: dict[str | None, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}
_EXTRA = attrgetter("extra_content")
_FAILED = ("error", "abort", "insufficient_system_resource")


class _Part(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[WireCall] | None = None
    function_call: Function | None = None


class _Choice(Struct, gc=False):
    message: _Delta | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _PromptDetails(Struct, gc=False):
    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _PromptDetails | None = None
    prompt_cache_hit_tokens: int | None = None


class _Chunk(Struct, gc=False):
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None
    type: Any = None
    code: Any = None
    message: Any = None
    x_groq: "_Chunk | None" = None


class ChatDraft(Draft):
    """A Chat Completions reply. Its `opaque` holds the fields that go back on the message."""

    decoder = json.Decoder(_Chunk, strict=False)  # Some servers write a count as 10.0.
    _has_choice = _refused = _keeps_reasoning = False
    _whole_calls: Sequence[WireCall] = ()
    _fragments: Fragments | None = None
    _details: list[dict[str, Any]] | None = None

    def take(self, event: _Chunk) -> None:
        if event.error:
            raise reported(event.error)
        if event.choices:
            choice = event.choices[0]
            reason, whole = choice.finish_reason, None if choice.delta else choice.message
            if choice.error or (reason and reason in _FAILED):
                raise reported(choice.error or f"generation ended with {reason!r}")
            if delta := choice.delta or whole:
                self._take_delta(delta, whole is not None)
            if reason or whole:
                self._finished(_FINISHES.get(reason, "stop"))
        elif event.message or event.type == "error":
            raise reported(event.message or {"code": event.code})
        if event.usage:
            self.usage = _usage(event.usage) or self.usage
        if event.x_groq:
            self.take(event.x_groq)
        self.model = event.model or self.model

    def end(self) -> None:
        self.ended = True
        if self._has_choice:  # Some servers give no finish reason.
            self._finished("length" if self._lacks_arguments() else "stop")

    def calls(self) -> list[ToolCall]:
        calls = []
        for call in self._wire_calls():
            function = call.function or NO_FUNCTION
            calls.append(self.call(str(call.id or ""), function.name, function.arguments))
        return calls

    def opaque(self) -> Any:
        kept: dict[str, Any] = {}
        if self._keeps_reasoning:
            kept["reasoning_content"] = "".join(self.thoughts)
        if self._details:
            kept["reasoning_details"] = _joined(self._details)
        if any(extras := list(map(_EXTRA, self._wire_calls()))):
            kept["extra_content"] = extras
        return kept or None

    def _wire_calls(self) -> Sequence[WireCall]:
        return self._fragments.joined() if self._fragments else self._whole_calls

    def _lacks_arguments(self) -> bool:
        """Whether the last call, of a tool that takes some, may have been cut before its own."""
        calls = self._wire_calls()
        last = (calls[-1].function if calls else None) or NO_FUNCTION
        takes_some = any(t.name == last.name and t.schema.get("properties") for t in self.tools)
        return takes_some and last.arguments in (None, "")

    def _finished(self, finish: Finish) -> None:
        """A later "stop" must not hide that the reply was cut or refused."""
        if self._refused:
            self.finish = "refusal"
        elif self.finish in (None, "stop") and (self._has_choice or finish != "stop"):
            self.finish = finish

    def _take_delta(self, delta: _Delta, is_whole: bool) -> None:
        self._has_choice = True
        if delta.reasoning_content is not None:
            self._keeps_reasoning = True
        if thought := delta.reasoning_content or delta.reasoning:
            self.think(thought)
        if delta.reasoning_details:
            self._details = self._details or []
            self._details += delta.reasoning_details
        if content := delta.content:
            if isinstance(content, str):
                self.say(content)
            else:
                self._take_parts(content)
        if delta.refusal:
            self._refused = True
            self.say(delta.refusal)
        if delta.tool_calls or delta.function_call:
            calls = delta.tool_calls or [WireCall(function=delta.function_call)]
            if is_whole:
                self._whole_calls = calls
            else:
                self._fragments = self._fragments or Fragments()
                self._fragments.take(calls)

    def _take_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            thinking = part.thinking or ""
            if not isinstance(thinking, str):
                thinking = "".join(inner.text or "" for inner in thinking)
            if thinking:
                self.think(thinking)
            if part.text:
                self.say(part.text)


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter's reasoning details, with the fragments of each text or summary as one."""
    runs: list[list[dict[str, Any]]] = []
    for detail in details:
        last = runs[-1][-1] if runs else {}
        is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        is_text = detail.get("type") in ("reasoning.text", "reasoning.summary")
        if is_same and is_text and not last.get("signature"):
            runs[-1].append(detail)
        else:
            runs.append([detail])
    joined = []
    for run in runs:
        whole = run[0] | {key: value for part in run for key, value in part.items() if value}
        for key in whole.keys() & {"text", "summary"} if len(run) > 1 else ():
            whole[key] = "".join(str(part.get(key) or "") for part in run)
        joined.append(whole)
    return joined


def _usage(usage: _Usage) -> Usage | None:
    if usage.prompt_tokens is None and usage.completion_tokens is None:
        return None
    read, details = usage.prompt_tokens or 0, usage.prompt_tokens_details
    return Usage(
        input_tokens=read,
        # Gemini counts reasoning in the total alone.
        output_tokens=max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read),
        cached_tokens=(details.cached_tokens if details else usage.prompt_cache_hit_tokens) or 0,
    )
