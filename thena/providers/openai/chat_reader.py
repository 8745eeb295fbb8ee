"""Reading a Chat Completions reply, through the quirks of each compatible server."""

from types import GenericAlias
from typing import Any

from msgspec import DecodeError, Struct, defstruct, field, json

from thena.providers.base import Finish
from thena.providers.http.faults import reported
from thena.providers.openai.call_fragments import joined
from thena.providers.wire.calls import NO_FUNCTION, Function, WireCall, once_each
from thena.providers.wire.reader import Event, Reader, finish_of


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
    extra_content: Any = None


class _Choice(Struct, gc=False):
    message: _Delta | None = None
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class CacheDetails(Struct, gc=False):
    """The parts of the input that were read from a cache, and written to one."""

    cached_tokens: int | None = None
    cache_write_tokens: int | None = None


NO_DETAILS = CacheDetails()


class _Usage(Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: CacheDetails | None = None
    prompt_cache_hit_tokens: int | None = None  # DeepSeek
    num_cached_tokens: int | None = None  # Mistral
    cached_tokens: int | None = None  # Kimi


class _Chunk(Event, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    type: Any = None
    code: Any = None
    message: Any = None
    x_groq: "_Chunk | None" = None


def _only(kind: type[Struct], **wanted: Any) -> Any:
    """`kind` with these fields alone. Any other of its own must be null or missing."""
    others = [(name, None, None) for name in kind.__struct_fields__ if name not in wanted]
    return defstruct(kind.__name__, [*wanted.items(), *others], gc=False)


_TEXT_CHOICES: Any = GenericAlias(tuple, _only(_Choice, delta=_only(_Delta, content=str)))
_decode_text = json.Decoder(_only(_Chunk, model=str, choices=_TEXT_CHOICES)).decode


class ChatReader(Reader):
    """A Chat Completions reply. Its `opaque` holds the fields that go back on the message.

    Three stand for something else: `thinking` is a part of the content, `extra_content` has an
    entry for each call, and `own_extra_content` is the message's.
    """

    decoder = json.Decoder(_Chunk, strict=False)  # Some servers write a count as 10.0.
    _fragments: list[WireCall] = field(default_factory=list)
    _details: list[dict[str, Any]] = field(default_factory=list)
    _has_choice: bool = False
    _reasoning_field: str = ""  # Where the reasoning came, and so where it goes back.
    _extra: Any = None
    _refused: bool = False
    _is_astray: bool = False  # A foreign event has come since the last delta.
    _is_varied: bool = False  # Anything but more text has come since the text began.

    def decode(self, data: bytes) -> _Chunk | str:
        """Most events only add to the text. The decoder sees that faster than `take` would."""
        if self.text.pieces and not self._is_varied:
            try:
                event = _decode_text(data)
                if event.model == self.model:
                    text: str = event.choices[0].delta.content
                    return text
            except DecodeError:
                self._is_varied = True
        chunk: _Chunk = Reader.decode(self, data)
        return chunk

    def take(self, event: _Chunk | str) -> None:
        if isinstance(event, str):
            self.text.add(event)
            return
        if event.choices:
            choice = event.choices[0]
            if choice.error:
                raise reported(choice.error)
            reason, delta, whole = choice.finish_reason, choice.delta, choice.message
            # Perplexity gives both: a blank delta beside a reply, and the text so far in a stream.
            if whole and delta and not self._is_all_in(choice, delta):
                whole = None
            # DashScope writes "null" for none.
            finish = finish_of(reason) if whole or (reason and reason != "null") else None
            if delta := whole or delta:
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
            details = usage.prompt_tokens_details or NO_DETAILS
            cached = usage.prompt_cache_hit_tokens or usage.num_cached_tokens or usage.cached_tokens
            self.count(read, written, details.cached_tokens or cached, details.cache_write_tokens)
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
        if self._details:
            kept["reasoning_details"] = _joined(self._details)
        if self._reasoning_field and not (kept and self._reasoning_field == "reasoning"):
            kept[self._reasoning_field] = self.reasoning.whole()
        if self._extra:
            kept["own_extra_content"] = self._extra
        for call in self.calls:
            if call.extra_content and "extra_content" not in kept:
                kept["extra_content"] = [each.extra_content for each in self.calls]
        return kept or None

    def _is_all_in(self, choice: _Choice, delta: _Delta) -> bool:
        """Whether a choice that has a delta too holds the whole reply in its message."""
        is_only = not self._has_choice and (choice.finish_reason or self.request.on_text is None)
        return bool(is_only and not (delta.content or delta.tool_calls))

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
            self._reasoning_field = "reasoning_content"
            self.reasoning.add(delta.reasoning_content or delta.reasoning)
        elif delta.reasoning:
            self._reasoning_field = self._reasoning_field or "reasoning"
            self.reasoning.add(delta.reasoning)
        if delta.reasoning_details:
            self._take_details(delta.reasoning_details)
        if delta.extra_content:
            self._extra = delta.extra_content
        if isinstance(delta.content, str):
            self.text.add(delta.content)
        elif delta.content:
            self._take_parts(delta.content)
        if delta.refusal:
            self._refused, self.finish = True, self.finish and "refusal"
            self.text.add(delta.refusal)
        # Snowflake writes every field that it has no use for, with blank values.
        if delta.tool_calls or ((old := delta.function_call) and (old.name or old.arguments)):
            calls = delta.tool_calls or [WireCall(function=delta.function_call)]
            if is_whole:
                self.calls = once_each(calls)
            else:
                self._fragments += calls

    def _take_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            if part.thinking:
                inner = part.thinking if isinstance(part.thinking, list) else [_Part(part.thinking)]
                self._reasoning_field = "thinking"
                self.reasoning.add("".join(each.text or "" for each in inner))
            self.text.add(part.text)

    def _take_details(self, details: list[dict[str, Any]]) -> None:
        """Their text is the reasoning, unless that has a field of its own too."""
        for detail in details:
            if not self._reasoning_field:
                if self._details and not _continues(self._details[-1], detail):
                    self.reasoning.end_paragraph()
                self.reasoning.add(str(detail.get("text") or detail.get("summary") or ""))
            self._details.append(detail)


def _continues(last: dict[str, Any], detail: dict[str, Any]) -> bool:
    is_same = all(last.get(key) == detail.get(key) for key in ("type", "index"))
    is_text = detail.get("type") in ("reasoning.text", "reasoning.summary")
    return is_same and is_text and not last.get("signature")


def _joined(details: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter's reasoning details, with the fragments of each text or summary as one."""
    runs: list[list[dict[str, Any]]] = []
    for detail in details:
        if runs and _continues(runs[-1][-1], detail):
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
