"""Ollama's own API."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from aiohttp import StreamReader
from msgspec import Struct, json

from thena.errors import ProviderError
from thena.providers.base import ChatRequest
from thena.providers.http.client import read_json
from thena.providers.settings import Sampling
from thena.providers.wire.calls import WireCall, once_each
from thena.providers.wire.embeddings import BATCH_SIZE, Vectors, check_batch_size, embed_in_batches
from thena.providers.wire.finishes import finish_of
from thena.providers.wire.history import Round
from thena.providers.wire.provider import ServedProvider, overlaid
from thena.providers.wire.reader import Event, Reader
from thena.providers.wire.schema_dialects import for_ollama
from thena.schema.refs import Schema
from thena.values.messages import Message, ToolSpec


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[WireCall] | None = None


class _Line(Event, gc=False):
    message: _Message | None = None
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: int | None = None
    eval_count: int | None = None


class _Embeddings(Struct):
    embeddings: Vectors


class _OllamaReader(Reader):
    decoder = json.Decoder(_Line)
    _has_message = False

    def take(self, event: _Line) -> None:
        finish = finish_of(event.done_reason) if event.done else None
        if message := event.message:
            self._has_message = True
            self.reasoning.add(message.thinking)
            self.text.add(message.content)
            self.calls += message.tool_calls or ()
        if event.done:
            self.ended, self.calls = True, once_each(self.calls)
            self.finish = finish if self._has_message else None
            self.count(event.prompt_eval_count, event.eval_count)


@dataclass(frozen=True, repr=False)
class Ollama(ServedProvider):
    """A model on an Ollama server, which is told to refuse an overlong input and not to cut it.

    Attributes:
        host: The server's URL.
        embed_batch_size: How many texts `embed` sends in one request.
    """

    host: str = "http://127.0.0.1:11434"
    _: KW_ONLY
    embed_batch_size: int = BATCH_SIZE

    _draft = _OllamaReader
    _chat_path = "/api/chat"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_batch_size("Ollama", self.embed_batch_size)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text, in order. An overlong text raises `ContextOverflowError`."""
        body: dict[str, Any] = {"model": self.model, "truncate": False}
        if self.sampling and self.sampling.num_ctx:
            body["options"] = {"num_ctx": self.sampling.num_ctx}
        body = overlaid(body, self.extra_body or {})
        endpoint = self._endpoint("/api/embed")
        return await embed_in_batches(endpoint, body, texts, self.embed_batch_size, _read_vectors)

    def _address(self) -> str:
        return self.host

    def _conversation(self, request: ChatRequest, system: str, items: list[Any]) -> dict[str, Any]:
        return {"messages": [{"role": "system", "content": system}, *items] if system else items}

    def _settings(
        self, sampling: Sampling, schema: Schema | None, streamed: bool
    ) -> dict[str, Any]:
        options = {key: value for key, value in vars(sampling).items() if value is not None}
        if "max_tokens" in options:
            options["num_predict"] = options.pop("max_tokens")
        return {
            "format": schema,
            "options": options or None,
            "truncate": False,
            "shift": False,
        }

    def _tool(self, tool: ToolSpec) -> Any:
        schema = for_ollama(tool.schema)
        function = {"name": tool.name, "description": tool.description, "parameters": schema}
        return {"type": "function", "function": function}

    def _items(self, round: Round) -> list[Any]:
        items = [_assistant(round.assistant)] if round.assistant else []
        calls = round.assistant.tool_calls if round.assistant else ()
        names: dict[str | None, str] = {call.id: call.name for call in calls}
        for result in round.results:
            id, content = result.tool_call_id, result.content
            name = names.get(id, result.name)
            items.append(
                {"role": "tool", "content": content, "tool_name": name, "tool_call_id": id}
            )
        if round.user:
            items.append(self._user(round.user))
        return items

    def _user(self, message: Message) -> dict[str, Any]:
        item: dict[str, Any] = {"role": "user", "content": message.content}
        if any(image.url for image in message.images):
            raise ProviderError(
                f"{self!r} can't take an image by its URL: Ollama fetches none, and nor does "
                "thena. Download it, and use Image.from_bytes or Image.from_path."
            )
        if message.images:
            item["images"] = [image.data for image in message.images]
        return item


def _assistant(message: Message) -> dict[str, Any]:
    item: dict[str, Any] = {"role": "assistant", "content": message.content}
    if message.reasoning:
        item["thinking"] = message.reasoning
    if message.tool_calls:
        item["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return item


async def _read_vectors(content: StreamReader) -> Vectors:
    return (await read_json(content, _Embeddings)).embeddings
