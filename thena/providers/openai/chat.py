"""Chat Completions, as OpenAI and the many compatible servers speak it."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from thena import wording
from thena.errors import DefinitionError
from thena.providers.base import ChatRequest
from thena.providers.http.encoding import encode
from thena.providers.openai.chat_reader import ChatReader
from thena.providers.openai.common import (
    SHARED_KEYS,
    TRY_EXTRA_BODY,
    OpenAIProvider,
    OpenAIWire,
    function,
    tool_choice,
)
from thena.providers.settings import refuse_unsendable
from thena.providers.wire.attachments import following, text_alone, unsendable, url_of
from thena.providers.wire.history import Round
from thena.providers.wire.provider import Body
from thena.values.messages import Message, ToolCall


class _ChatWire(OpenAIWire):
    path, reader = "/chat/completions", ChatReader

    def __init__(self, provider: "OpenAIChat") -> None:
        super().__init__(provider)
        self.output_cap = provider.max_tokens_field or self.vendor.output_cap
        if self.output_cap not in ("max_tokens", "max_completion_tokens"):
            raise DefinitionError(
                'OpenAIChat: max_tokens_field is "max_tokens" or "max_completion_tokens".'
            )

    def _settings(self, chat: ChatRequest) -> Body:
        sampling, format = chat.sampling, self.output_format(chat.output_schema)
        names = self.vendor.names
        refuse_unsendable(sampling, (*SHARED_KEYS, *names), self.provider, TRY_EXTRA_BODY)
        asks_for_counts = chat.on_text is not None and self.vendor.takes_stream_options
        return {
            "response_format": format and {"type": "json_schema", "json_schema": format},
            "stream_options": {"include_usage": True} if asks_for_counts else None,
            **{name: getattr(sampling, key) for key, name in names.items()},
            **(self.vendor.effort(sampling.reasoning) if sampling.reasoning else {}),
            "stop": sampling.stop or None,
            self.output_cap: sampling.max_tokens,
            "tools": [{"type": "function", "function": function(tool)} for tool in chat.tools],
            "tool_choice": tool_choice(chat, lambda name: {"function": {"name": name}}),
        }

    def items(self, round: Round) -> list[Any]:
        items = [self._assistant(round.assistant)] if round.assistant else []
        has_media = False
        for result in round.results:
            text = result.content
            if result.images or result.files:
                text, has_media = text_alone(result), True
            items.append({"role": "tool", "tool_call_id": result.tool_call_id, "content": text})
        user = round.user
        if user and not (has_media or user.images or user.files):
            content: Any = user.content
        elif user or has_media:
            spoken = [*following(round.results), *filter(None, [user])]
            content = [part for message in spoken for part in self._parts(message)]
        else:
            return items
        if round.results and not self.vendor.takes_user_after_tool:
            items.append({"role": "assistant", "content": wording.RESULTS_SEEN})
        items.append({"role": "user", "content": content})
        return items

    def _parts(self, message: Message) -> Iterator[Body]:
        if message.content:
            yield _text(message.content)
        for image in message.images:
            yield {"type": "image_url", "image_url": {"url": url_of(image)}}
        for file in message.files:
            if file.url and not self.vendor.fetches_files:
                why = "Chat Completions has no form for that. Download it, and use File.from_bytes."
                raise unsendable("OpenAIChat", file, why)
            yield self.vendor.file_part(file)

    def _assistant(self, message: Message) -> Body:
        item: Body = {"role": "assistant", "content": message.content}
        if calls := [*map(_call, message.tool_calls)]:
            item["content"], item["tool_calls"] = message.content or None, calls
        if message.opaque or self.vendor.expected:
            item |= message.opaque or {}
            item |= {key: v for key, v in self.vendor.expected.items() if not item.get(key)}
            for call, extra in zip(calls, item.pop("extra_content", ()), strict=False):
                if extra:
                    call["extra_content"] = extra
            if extra := item.pop("own_extra_content", None):
                item["extra_content"] = extra
            if thought := item.pop("thinking", None):
                said = [_text(message.content)] if message.content else []
                item["content"] = [{"type": "thinking", "thinking": [_text(thought)]}, *said]
        return item

    def takes_id(self, id: str, made: Message) -> bool:
        """A server takes its own ids. Of any other, Mistral takes only nine letters and digits."""
        return (
            len(id) == 9 and id.isalnum() and id.isascii()
        ) or made.origin == self.provider.origin


@dataclass(frozen=True, repr=False)
class OpenAIChat(OpenAIProvider):
    """A Chat Completions server: vLLM, llama-server, OpenRouter, Gemini, Azure and others.

    OpenAI's own current models take tools only through `OpenAIResponses`.

    It knows these servers by their host or by the model's name:

    - `Sampling.reasoning` goes as `reasoning_effort`, or to OpenRouter and Snowflake as
      `reasoning.effort`. DeepSeek, Kimi and Z.ai also get `thinking` turned on or off.
    - Azure keeps its `?api-version=`, and gets a key that is a string as `api-key` too.
    - Reasoning goes back in the field that it came in. DeepSeek and Kimi get a blank one on another
      model's turns, and Gemini gets its thought signatures or a placeholder.
    - Mistral and Gemma get call ids of nine characters, and no two user messages in a row. Mistral
      gets `random_seed`, no `stream_options`, and an "OK." between a result and a user message. For
      another server, `extra_body={"stream_options": None}` leaves those out.

    It takes pictures and documents, but a document's URL only on Mistral and OpenRouter. A tool's
    media follow the results in a user message. A typed answer is asked for in strict mode, if its
    schema fits OpenAI's rules. A tool's schema with a union at its root goes out as one object.

    Ollama's `/v1` endpoints silently cut a long conversation, and a long text for `embed` too, so
    use `Ollama` for that server.

    Attributes:
        max_tokens_field: The name under which `Sampling.max_tokens` is sent. By default it is
            `max_completion_tokens` for OpenAI's servers and models and for Groq, and
            `max_tokens` for the rest.
    """

    _: KW_ONLY
    max_tokens_field: str | None = None

    _speaks = _ChatWire


def _call(call: ToolCall) -> Body:
    called = {"name": call.name, "arguments": encode(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": called}


def _text(text: str) -> Body:
    return {"type": "text", "text": text}
