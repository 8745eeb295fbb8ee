"""Ollama's own API."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import ClientError, ClientSession, ClientTimeout
from msgspec import MsgspecError, Struct, json

from thena.errors import DefinitionError
from thena.providers.base import ChatRequest, Reply
from thena.providers.wire.attachments import following, text_alone, unsendable
from thena.providers.wire.calls import WireCall, once_each
from thena.providers.wire.embeddings import EmbeddingProvider
from thena.providers.wire.history import Round
from thena.providers.wire.provider import Body, Wire
from thena.providers.wire.reader import Event, Reader, finish_of
from thena.providers.wire.schema_dialects import for_ollama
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


class _Shown(Struct):
    capabilities: list[str]


class _OllamaReader(Reader):
    decoder = json.Decoder(_Line)
    _has_message: bool = False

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


class _OllamaWire(Wire):
    path, reader = "/api/chat", _OllamaReader

    def __init__(self, provider: "Ollama") -> None:
        super().__init__(provider, provider.host)

    def _settings(self, chat: ChatRequest) -> Body:
        options = {key: value for key, value in vars(chat.sampling).items() if value is not None}
        level, choice = options.pop("reasoning", None), options.pop("tool_choice", "auto")
        if chat.tools and choice not in ("auto", "none"):
            raise DefinitionError(
                f"{self.provider!r} can't send Sampling's tool_choice={choice!r}, since Ollama has "
                'no way to force a call. Give the provider tool_mode="constrained", which has.'
            )
        if "max_tokens" in options:
            options["num_predict"] = options.pop("max_tokens")
        return {
            "format": chat.output_schema,
            "options": options or None,
            "truncate": False,
            "shift": False,
            "think": False if level == "none" else level,
            "tools": () if choice == "none" else map(_tool, chat.tools),
        }

    def items(self, round: Round) -> list[Any]:
        assistant = round.assistant
        items = [_assistant(assistant)] if assistant else []
        names = {call.id: call.name for call in assistant.tool_calls} if assistant else {}
        for result in round.results:
            id, text = result.tool_call_id, result.content or text_alone(result)
            name = names.get(id or "", result.name)
            items.append({"role": "tool", "content": text, "tool_name": name, "tool_call_id": id})
        if round.results:  # Few chat templates show a picture in a tool's message.
            items += map(_user, following(round.results))
        return [*items, _user(round.user)] if round.user else items


@dataclass(frozen=True, repr=False)
class Ollama(EmbeddingProvider):
    """A model on an Ollama server, which is told to refuse an overlong input and not to cut it.

    Its context is 4,096 tokens on most machines. `Sampling(num_ctx=...)` raises that, and reloads
    the model. `extra_body={"truncate": True, "shift": True}` lets it cut after all.

    It takes the bytes of pictures and text documents, and can't force a tool call. Ollama 0.24
    ignores a picture if the model can't read one, so thena asks it first whether the model can.
    Ollama swallows a call to an unknown tool, so a blank reply of over three tokens counts as a
    failed call.

    Attributes:
        host: The server's URL.
        embed_batch_size: How many texts `embed` sends in one request.
    """

    host: str = "http://127.0.0.1:11434"

    _speaks = _OllamaWire

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, unless it has a picture that the model would not be shown."""
        image = next((one.images[0] for one in request.messages if one.images), None)
        if image and "_has_vision" not in vars(self):
            abilities = await self._capabilities(request.session)
            if "vision" in abilities:
                vars(self)["_has_vision"] = True
            elif abilities:
                why = "the model has no vision. Use one that has, or give it text."
                raise unsendable(repr(self), image, why)
        return await super().chat(request)

    async def _capabilities(self, lent: ClientSession | None) -> list[str]:
        """There are none if the server does not tell, as a gateway that has only chat won't."""
        version, show = self._endpoint("/api/version"), self._endpoint("/api/show")
        options: Any = {"headers": show.headers, "allow_redirects": False}
        options |= {"timeout": ClientTimeout(total=10), "raise_for_status": True}
        with suppress(ClientError, TimeoutError, ValueError, MsgspecError):
            async with (
                nullcontext(lent) if lent else ClientSession() as session,
                session.get(version.url, **options),
                session.post(show.url, json={"model": self.model}, **options) as shown,
            ):
                return json.decode(await shown.read(), type=_Shown).capabilities
        return []

    def _embedding(self) -> tuple[str, Body]:
        size = self.sampling and self.sampling.num_ctx
        return "/api/embed", {"truncate": False, **({"options": {"num_ctx": size}} if size else {})}


def _tool(tool: ToolSpec) -> Body:
    named = {"name": tool.name, "description": tool.description}
    return {"type": "function", "function": {**named, "parameters": for_ollama(tool.schema)}}


def _user(message: Message) -> Body:
    for file in message.files:
        why = "it reads no PDF, and fetches no URL. Give it the text, or the pages as images."
        raise unsendable("Ollama", file, why)
    for image in message.images:
        if image.url:
            why = "it fetches none, and nor does thena. Download it, and use Image.from_bytes."
            raise unsendable("Ollama", image, why)
    images = {"images": [image.data for image in message.images]} if message.images else {}
    return {"role": "user", "content": message.content, **images}


def _assistant(message: Message) -> Body:
    item: Body = {"role": "assistant", "content": message.content}
    if message.reasoning:
        item["thinking"] = message.reasoning
    if message.tool_calls:
        item["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
    return item
