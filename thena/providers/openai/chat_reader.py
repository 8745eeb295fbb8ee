"""Reading a Chat Completions reply, through the quirks of each compatible server."""

from typing import Any

from msgspec import Struct, json

from thena.providers.base import ChatRequest, Finish
from thena.providers.http.faults import reported
from thena.providers.openai.call_fragments import joined
from thena.providers.wire.calls import NO_FUNCTION, Function, WireCall, once_each
from thena.providers.wire.finishes import finish_of
from thena.providers.wire.reader import Event, Reader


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


class _Chunk(Event, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    type: Any = None
    code: Any = None
    message: Any = None
    x_groq: "_Chunk | None" = None


class ChatReader(Reader):
    """A Chat Completions reply. Its `opaque` holds the fields that go back on the message."""

    decoder = json.Decoder(_Chunk, strict=False)  # Some servers write a count as 10.0.
    _has_choice = _refused = _keeps_reasoning = _is_astray = False

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._fragments: list[WireCall] = []
        self._details: list[dict[str, Any]] = []

    def take(self, event: _Chunk) -> None:
        groq = event.x_groq
        if groq and groq.error:
            raise reported(groq.error)
        if event.choices:
            self._take_choice(event.choices[0])
        elif event.message or event.type == "error":
            raise reported(event.message or {"code": event.code})
        if usage := event.usage or (groq and groq.usage):
            read, written = usage.prompt_tokens, usage.completion_tokens
            if read is not None:  # Gemini counts reasoning in the total alone.
                written = max(written or 0, (usage.total_tokens or 0) - read)
            details = usage.prompt_tokens_details
            self.count(
                read, written, details.cached_tokens if details else usage.prompt_cache_hit_tokens
            )
        self._is_astray = event.choices is None and not usage

    def end(self) -> None:
        """Some servers give no finish reason. A gateway may end a failed stream this way too."""
        self.ended = True
        if self.finish is None and self._has_choice and not self._is_astray:
            self._finished("length" if self._lacks_arguments() else "stop")

    def close(self) -> Any:
        if self._fragments and not self.calls:
            self.calls = list(joined(self._fragments))
        kept: dict[str, Any] = {}
        if self._keeps_reasoning:
            kept["reasoning_content"] = self.reasoning.whole()
        if self._details:
            kept["reasoning_details"] = _joined(self._details)
        if any(extras := [call.extra_content for call in self.calls]):
            kept["extra_content"] = extras
        return kept or None

    def _lacks_arguments(self) -> bool:
        """Whether the last call, of a tool that takes some, may have been cut before its own."""
        *_, last = NO_FUNCTION, *(call.function or NO_FUNCTION for call in joined(self._fragments))
        named = (tool for tool in self.request.tools if tool.name == last.name)
        return not last.arguments and any(tool.schema.get("properties") for tool in named)

    def _finished(self, finish: Finish) -> None:
        """A later "stop" must not hide that the reply was cut or refused."""
        if self._refused:
            self.finish = "refusal"
        elif self.finish in (None, "stop") and (self._has_choice or finish != "stop"):
            self.finish = finish

    def _take_choice(self, choice: _Choice) -> None:
        if choice.error:
            raise reported(choice.error)
        reason = None if choice.finish_reason == "null" else choice.finish_reason  # DashScope.
        is_whole = choice.message is not None and choice.delta is None
        finish = finish_of(reason) if reason or is_whole else None
        if delta := choice.delta or choice.message:
            self._take_delta(delta, is_whole)
        if finish or (self.finish and self._refused):
            self._finished(finish or "refusal")

    def _take_delta(self, delta: _Delta, is_whole: bool) -> None:
        self._has_choice = True
        if delta.reasoning_content is not None:
            self._keeps_reasoning = True
        if thought := delta.reasoning_content or delta.reasoning:
            self.reasoning.add(thought)
        self._details += delta.reasoning_details or ()
        if isinstance(delta.content, str):
            self.text.add(delta.content)
        else:
            for part in delta.content or ():
                thoughts = (
                    part.thinking if isinstance(part.thinking, list) else [_Part(part.thinking)]
                )
                self.reasoning.add("".join(inner.text or "" for inner in thoughts))
                self.text.add(part.text)
        if delta.refusal:
            self._refused = True
            self.text.add(delta.refusal)
        if delta.tool_calls or delta.function_call:
            calls = delta.tool_calls or [WireCall(function=delta.function_call)]
            if is_whole:
                self.calls = once_each(calls)
            else:
                self._fragments += calls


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
