"""Chat Completions, as OpenAI and the many compatible servers speak it."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from thena.errors import DefinitionError
from thena.providers.base import ChatRequest
from thena.providers.http.encoding import encode
from thena.providers.openai.chat_reader import ChatReader
from thena.providers.openai.common import OpenAIProvider
from thena.providers.settings import Sampling
from thena.providers.wire.history import Round, image_url
from thena.schema.refs import Schema
from thena.values.messages import Message, ToolCall, ToolSpec

# Google's stand-in for the signature of a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}

_is_reasoning_model = re.compile(r"gpt-[5-9]|o[1-9]\b").match


@dataclass(frozen=True, repr=False)
class OpenAIChat(OpenAIProvider):
    """A Chat Completions server: vLLM, llama-server, OpenRouter, Gemini, Azure and others.

    OpenAI's own current models take tools only through `OpenAIResponses`.

    Attributes:
        max_tokens_field: The name under which `Sampling.max_tokens` is sent. By default it is
            `max_completion_tokens` for OpenAI's servers and models and for Groq, and
            `max_tokens` for the rest.
    """

    _: KW_ONLY
    max_tokens_field: str | None = None

    _draft = ChatReader
    _chat_path = "/chat/completions"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_tokens_field not in (None, "max_tokens", "max_completion_tokens"):
            raise DefinitionError(
                'OpenAIChat: max_tokens_field is "max_tokens" or "max_completion_tokens".'
            )

    def _conversation(self, request: ChatRequest, system: str, items: list[Any]) -> dict[str, Any]:
        return {"messages": [{"role": "system", "content": system}, *items] if system else items}

    def _settings(
        self, sampling: Sampling, schema: Schema | None, streamed: bool
    ) -> dict[str, Any]:
        format = self._output_format(schema)
        return {
            "response_format": format and {"type": "json_schema", "json_schema": format},
            "stream_options": {"include_usage": True} if streamed else None,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "seed": sampling.seed,
            "stop": sampling.stop or None,
            self._output_cap: sampling.max_tokens,
        }

    def _tool(self, tool: ToolSpec) -> Any:
        return {"type": "function", "function": self._function(tool)}

    def _items(self, round: Round) -> list[Any]:
        items = [self._assistant(round.assistant)] if round.assistant else []
        for result in round.results:
            id = result.tool_call_id
            items.append({"role": "tool", "tool_call_id": id, "content": result.content})
        if round.user:
            items.append({"role": "user", "content": _user_content(round.user)})
        return items

    def _assistant(self, message: Message) -> dict[str, Any]:
        item: dict[str, Any] = {"role": "assistant", "content": message.content}
        if calls := list(map(_call, message.tool_calls)):
            item["content"], item["tool_calls"] = message.content or None, calls
        if kept := self._expected | message.opaque if message.opaque else self._expected:
            item |= {key: value for key, value in kept.items() if key != "extra_content"}
            for call, extra in zip(calls, kept.get("extra_content", ()), strict=False):
                if extra:
                    call["extra_content"] = extra
        return item

    def _takes_id(self, id: str, message: Message) -> bool:
        """A server takes its own ids. Of any other, Mistral takes only nine letters and digits."""
        return message.origin == self.origin or (len(id) == 9 and id.isalnum() and id.isascii())

    @cached_property
    def _expected(self) -> dict[str, Any]:
        """The reasoning state that this server insists on, even in turns that it did not write."""
        model = self.model.lower()
        if self._is_under("googleapis.com") or model.startswith("gemini"):
            return {"extra_content": [_UNSIGNED]}
        is_deepseek = self._is_under("deepseek.com") or model.startswith("deepseek-")
        return {"reasoning_content": ""} if is_deepseek and not self._is_under("groq.com") else {}

    @cached_property
    def _output_cap(self) -> str:
        is_mistral = "stral" in self.model  # Azure serves these too, by their own rules.
        is_new_host = (self._is_openai and not is_mistral) or self._is_under("groq.com")
        is_new = is_new_host or _is_reasoning_model(self.model)
        return self.max_tokens_field or ("max_completion_tokens" if is_new else "max_tokens")


def _call(call: ToolCall) -> dict[str, Any]:
    function = {"name": call.name, "arguments": encode(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function}


def _user_content(message: Message) -> str | list[Any]:
    if not message.images:
        return message.content
    text = [{"type": "text", "text": message.content}] if message.content else []
    urls = map(image_url, message.images)
    return [*text, *({"type": "image_url", "image_url": {"url": url}} for url in urls)]
