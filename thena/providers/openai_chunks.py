"""Reading a Chat Completions reply, through the quirks of each compatible server."""

from typing import Any

from msgspec import Struct, json

from thena.providers.base import ChatRequest, Finish
from thena.providers.drafts import Draft
from thena.providers.failures import UNREADABLE, reported
from thena.values.messages import ToolCall
from thena.values.usage import Usage

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "refusal",
}
_FAILED = ("error", "abort", "insufficient_system_resource")


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _CallDelta(Struct, gc=False):
    id: str | int | None = None
    index: int | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Part(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[_Part] | None" = None


class _Delta(Struct, gc=False):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    tool_calls: list[_CallDelta] | None = None
    function_call: _Function | None = None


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
    message: Any = None
    x_groq: "_Chunk | None" = None


class _Call(Struct):
    """A tool call that is arriving in fragments."""

    id: str
    index: int | None
    name: str = ""
    fragments: list[str] = []
    extra_content: Any = None
    is_echo: bool = False  # So far it only repeats the name of the call before it.


class ChatDraft(Draft):
    """A Chat Completions reply. Its `opaque` holds the fields that go back on the message."""

    decoder = json.Decoder(_Chunk, strict=False)  # Some servers write a count as 10.0.
    _has_choice = _refused = False
    _keeps_reasoning = False

    def __init__(self, request: ChatRequest) -> None:
        super().__init__(request)
        self._calls: list[_Call] = []
        self._latest: dict[str | int, _Call] = {}  # By id, and by index.
        self._details: list[dict[str, Any]] = []

    def take(self, event: _Chunk) -> None:
        if event.error or (event.message and not event.choices):
            raise reported(event.error or event.message)
        if event.choices:
            choice = event.choices[0]
            if choice.error or choice.finish_reason in _FAILED:
                raise reported(choice.error or f"generation ended with {choice.finish_reason!r}")
            if delta := choice.delta or choice.message:
                self._has_choice = True
                self._take_delta(delta, is_whole=choice.delta is None)
            if choice.finish_reason:
                self._finished(_FINISHES.get(choice.finish_reason, "stop"))
            elif delta and choice.delta is None:
                self._finished("stop")
        if event.usage:
            self.usage = _usage(event.usage) or self.usage
        if event.x_groq:
            self.take(event.x_groq)
        self.model = event.model or self.model

    def end(self) -> None:
        self.ended = True
        if self._has_choice:  # Some servers give no finish reason.
            self._finished("stop")

    def calls(self) -> list[ToolCall]:
        return [
            self.call(call.id, call.name, "".join(call.fragments))
            for call in self._calls
            if not call.is_echo
        ]

    def opaque(self) -> Any:
        kept: dict[str, Any] = {}
        if self._keeps_reasoning:
            kept["reasoning_content"] = "".join(self.thoughts)
        if self._details:
            kept["reasoning_details"] = _joined(self._details)
        if any(extras := [call.extra_content for call in self._calls if not call.is_echo]):
            kept["extra_content"] = extras
        return kept or None

    def _finished(self, finish: Finish) -> None:
        """A later "stop" must not hide that the reply was cut or refused."""
        if self._refused:
            self.finish = "refusal"
        elif self.finish in (None, "stop") and (self._has_choice or finish != "stop"):
            self.finish = finish

    def _take_delta(self, delta: _Delta, *, is_whole: bool) -> None:
        if delta.reasoning_content is not None:
            self._keeps_reasoning = True
        if thought := delta.reasoning_content or delta.reasoning:
            self.think(thought)
        if delta.reasoning_details:
            self._details += delta.reasoning_details
        if content := delta.content:
            if isinstance(content, str):
                self.say(content)
            else:
                self._take_parts(content)
        if delta.refusal:
            self._refused = True
            self.say(delta.refusal)
        if delta.tool_calls:
            for call in delta.tool_calls:
                self._take_call(call, is_whole=is_whole)
        elif delta.function_call:
            self._take_call(_CallDelta(function=delta.function_call), is_whole=is_whole)

    def _take_parts(self, parts: list[_Part]) -> None:
        for part in parts:
            thinking = part.thinking or ""
            if not isinstance(thinking, str):
                thinking = "".join(inner.text or "" for inner in thinking)
            if thinking:
                self.think(thinking)
            if part.text:
                self.say(part.text)

    def _take_call(self, delta: _CallDelta, *, is_whole: bool) -> None:
        function, id = delta.function or _Function(), str(delta.id or "")
        name, arguments = function.name or "", function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.encode(arguments).decode()
        call = None if is_whole else self._continued(id, delta.index, name)
        is_echo = call is not None and name == call.name and _is_complete(call)
        if call is None or is_echo:
            if not (id or name or arguments):
                return
            call = _Call(id, delta.index, is_echo=is_echo)
            self._calls.append(call)
            self._latest[id] = self._latest[-1 if delta.index is None else delta.index] = call
        if name != call.name:
            call.name += name
        if arguments:
            call.fragments.append(arguments)
            call.is_echo = False
        call.extra_content = delta.extra_content or call.extra_content

    def _continued(self, id: str, index: int | None, name: str) -> _Call | None:
        """The call that a fragment adds to. Ids and indexes may be missing, or all the same."""
        if not self._calls or (id and id not in self._latest):
            return None
        at_index = None if index is None else self._latest.get(index)
        if name and index is not None and at_index is None:
            return None
        if at_index is not None and id in ("", at_index.id):
            call = at_index
        else:
            call = self._latest[id] if id else self._calls[-1]
        is_rest_of_name = call.id and not id and not call.fragments
        names_another = name and call.name not in ("", name) and not is_rest_of_name
        return None if names_another else call


def _is_complete(call: _Call) -> bool:
    if not call.fragments or not call.fragments[-1].rstrip().endswith("}"):
        return False
    try:
        json.decode("".join(call.fragments))
    except UNREADABLE:
        return False
    return True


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
