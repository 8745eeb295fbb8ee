"""Reading a Chat Completions reply, through the quirks of each compatible server."""

from operator import attrgetter
from typing import Any

from msgspec import Struct, field, json

from thena.providers.base import Finish
from thena.providers.http.faults import reported
from thena.providers.openai.call_fragments import joined
from thena.providers.wire.calls import NO_FUNCTION, Function, WireCall, once_each
from thena.providers.wire.reader import Event, Reader, finish_of

_extra_of = attrgetter("extra_content")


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


class CacheDetails(Struct, gc=False):
    """The part of the input that was read from a cache."""

    cached_tokens: int | None = None


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: CacheDetails | None = None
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
    _fragments: list[WireCall] = field(default_factory=list)
    _details: list[dict[str, Any]] = field(default_factory=list)
    _has_choice: bool = False
    _keeps_reasoning: bool = False
    _refused: bool = False
    _is_astray: bool = False  # A foreign event has come since the last delta.

    def take(self, event: _Chunk) -> None:
        if event.choices:
            choice = event.choices[0]
            if choice.error:
                raise reported(choice.error)
            reason, whole = choice.finish_reason, None if choice.delta else choice.message
            # DashScope writes "null" for none.
            finish = finish_of(reason) if whole or (reason and reason != "null") else None
            if delta := choice.delta or whole:
                self._take_delta(delta, whole is not None)
            if finish:
                self._finished(finish)
        elif event.message or event.type == "error":
            raise reported(event.message or {"code": event.code})
        if (groq := event.x_groq) and groq.error:
            raise reported(groq.error)
        if usage := event.usage or (groq and groq.usage):
            read, written = usage.prompt_tokens, usage.completion_tokens
            if read is not None:  # Gemini counts reasoning in the total alone.
                written = max(written or 0, (usage.total_tokens or 0) - read)
            cached = getattr(usage.prompt_tokens_details, "cached_tokens", None)
            self.count(read, written, cached or usage.prompt_cache_hit_tokens)
        elif event.choices is None:
            self._is_astray = True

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
        if any(map(_extra_of, self.calls)):
            kept["extra_content"] = list(map(_extra_of, self.calls))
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

    def _take_delta(self, delta: _Delta, is_whole: bool) -> None:
        if self._is_astray or not self._has_choice:
            self._has_choice, self._is_astray = True, False
        if delta.reasoning_content is not None:
            self._keeps_reasoning = True
        if thought := delta.reasoning_content or delta.reasoning:
            self.reasoning.add(thought)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
        if isinstance(delta.content, str):
            self.text.add(delta.content)
        elif delta.content:
            for part in delta.content:
                inner = part.thinking if isinstance(part.thinking, list) else [_Part(part.thinking)]
                self.reasoning.add("".join(each.text or "" for each in inner))
                self.text.add(part.text)
        if delta.refusal:
            self._refused, self.finish = True, self.finish and "refusal"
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
