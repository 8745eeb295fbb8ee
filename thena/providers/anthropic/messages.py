"""Anthropic's Messages API."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError, ProviderError
from thena.providers.anthropic.reader import AnthropicReader
from thena.providers.base import ChatRequest, Reply
from thena.providers.http.client import Endpoint
from thena.providers.http.faults import mentions
from thena.providers.settings import Sampling
from thena.providers.text_tools.render import with_tools_as_text
from thena.providers.wire import schema_dialects
from thena.providers.wire.history import Round
from thena.providers.wire.part_order import filled, parts_of
from thena.providers.wire.provider import ServedProvider, checked_key
from thena.schema.refs import Schema, inline_references
from thena.values.media import Image
from thena.values.messages import Message, ToolCall, ToolSpec

_VERSION = "2026-10-21"  # From this one on, any temperature, top_p or top_k is refused.
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DROP_STALE = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_THINKING_REFUSED = ("bound to a different conversation", "block_binding", "invalid `signature`")
_TOOLS_MISSED = ("must define tools",)
_DEFAULT_MAX_TOKENS = 16_384
_MAX_UNSTREAMED_TOKENS = 21_333  # More can take ten minutes, and an idle connection is dropped.
_MAX_PAUSES = 10

_is_id = re.compile(r"[a-zA-Z0-9_-]{1,64}").fullmatch


@dataclass(frozen=True, repr=False)
class Anthropic(ServedProvider):
    """Claude, or any server that speaks Anthropic's Messages API.

    Attributes:
        base_url: The server's URL, with or without `/v1`.
        api_key: The key.
        cache: Whether to ask for the system prompt and the conversation to be cached.
    """

    base_url: str = "https://api.anthropic.com"
    api_key: str | None = None
    _: KW_ONLY
    cache: bool = True

    _draft = AnthropicReader
    _chat_path = "/v1/messages"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self._extra.get("thinking"), dict | None):
            raise DefinitionError('Anthropic: thinking is an object, as in {"type": "adaptive"}.')

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, and continue it while the server's own tools pause it."""
        reply = await super().chat(request)
        pauses = 0
        while reply.opaque and reply.opaque.get("paused"):
            if (pauses := pauses + 1) > _MAX_PAUSES:
                raise ProviderError(f"{self!r} paused over {_MAX_PAUSES} times. Ask for less.")
            so_far = Message("assistant", reply.content, opaque=reply.opaque)
            rest = await super().chat(replace(request, messages=(*request.messages, so_far)))
            reply = _continued(reply, rest)
        return reply

    def _address(self) -> str:
        return self.base_url

    def _own_headers(self) -> dict[str, str]:
        headers = {"anthropic-version": _VERSION}
        if key := checked_key(self, self.api_key):
            headers |= {"x-api-key": key} if self._is_old else {"Authorization": f"Bearer {key}"}
        return headers

    def _conversation(self, request: ChatRequest, system: str, items: list[Any]) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": items}
        if system.strip():
            # Its own mark lets other conversations read the prompt and tools from the cache.
            body["system"] = [{"type": "text", "text": system, **self._cache_mark}]
        if self._may_drop and _has_thinking(request):
            body["thinking"] = _DROP_STALE
        return body

    def _settings(
        self, sampling: Sampling, schema: Schema | None, streamed: bool
    ) -> dict[str, Any]:
        strict = schema and schema_dialects.strict(
            inline_references(schema), schema_dialects.ANTHROPIC
        )
        format = {"format": {"type": "json_schema", "schema": strict}} if strict else None
        body = {
            "max_tokens": self._max_tokens(sampling),
            "stop_sequences": sampling.stop or None,
            "output_config": format,
            **self._cache_mark,
        }
        if self._is_old:
            top_p = sampling.top_p if sampling.temperature is None else None  # Never both.
            body |= {"temperature": sampling.temperature, "top_p": top_p, "top_k": sampling.top_k}
        return body

    def _tool(self, tool: ToolSpec) -> Any:
        schema = {"type": "object", **tool.schema}
        return {"name": tool.name, "description": tool.description, "input_schema": schema}

    def _items(self, round: Round) -> list[Any]:
        items = []
        if round.assistant and (said := _assistant_blocks(round.assistant)):
            items.append(_message("assistant", said))
        blocks = list(map(_result_block, round.results))
        if user := round.user:
            blocks += map(_image_block, user.images)
            if user.content.strip() or not blocks:
                text = user.content if user.content.strip() else wording.DEFAULT_CUE
                blocks.append({"type": "text", "text": text})
        return [*items, _message("user", blocks)] if blocks else items

    def _takes_id(self, id: str, message: Message) -> bool:
        return _is_id(id) is not None

    def _streams(self, request: ChatRequest) -> bool:
        is_long = self._max_tokens(request.sampling) > _MAX_UNSTREAMED_TOKENS
        return request.on_text is not None or is_long

    def _endpoint_for(self, body: dict[str, Any]) -> Endpoint:
        binds = "block_binding" in body.get("thinking", ())
        return self._binding_endpoint if binds else self._chat_endpoint

    def _simpler(self, request: ChatRequest, refusal: str) -> ChatRequest | None:
        """Gateways may drop the binding beta, or refuse old calls from an agent without tools."""
        messages = request.messages
        if mentions(refusal, _THINKING_REFUSED) and _has_thinking(request):
            return replace(request, messages=tuple(replace(m, opaque=None) for m in messages))
        if mentions(refusal, _TOOLS_MISSED) and any(message.tool_calls for message in messages):
            return with_tools_as_text(request, "prompt")
        return super()._simpler(request, refusal)

    def _max_tokens(self, sampling: Sampling) -> int:
        """The API requires a cap, which has to leave room beyond any budget for thinking."""
        cap: int | None = self._extra.get("max_tokens") or sampling.max_tokens
        return cap or _DEFAULT_MAX_TOKENS + int(self._thinking.get("budget_tokens", 0))

    @cached_property
    def _extra(self) -> dict[str, Any]:
        return dict(self.extra_body or {})

    @cached_property
    def _thinking(self) -> dict[str, Any]:
        return self._extra.get("thinking") or {}

    @cached_property
    def _may_drop(self) -> bool:
        """Thinking is bound to all that came before it, which agents and trimming change.

        The server can be asked to drop the blocks that no longer fit, in adaptive mode alone.
        """
        return bool(self._thinking.get("type", "adaptive") == "adaptive")

    @cached_property
    def _binding_endpoint(self) -> Endpoint:
        betas = filter(None, (self._chat_endpoint.headers.get("anthropic-beta"), _BINDING_BETA))
        return self._endpoint(self._chat_path, {"anthropic-beta": ",".join(dict.fromkeys(betas))})

    @cached_property
    def _cache_mark(self) -> dict[str, Any]:
        mark = self._extra.get("cache_control") or {"type": "ephemeral"}
        return {"cache_control": mark} if self.cache else {}

    @cached_property
    def _is_old(self) -> bool:
        """Whether `headers` choose an API version that still takes sampling settings."""
        headers = {str(name).lower(): str(value) for name, value in (self.headers or {}).items()}
        return headers.get("anthropic-version", _VERSION) < _VERSION


def _has_thinking(request: ChatRequest) -> bool:
    kept = filter(None, map(attrgetter("opaque"), request.messages))
    fields = (part["fields"] for opaque in kept for part in opaque["parts"])
    return any(each.get("signature") or each.get("type") == "redacted_thinking" for each in fields)


def _message(role: str, blocks: list[dict[str, Any]]) -> dict[str, Any]:
    """Text alone goes as a string, since some chat templates print a list of blocks as it is."""
    is_text = len(blocks) == 1 and blocks[0].get("type") == "text"
    return {"role": role, "content": blocks[0]["text"] if is_text else blocks}


def _assistant_blocks(message: Message) -> list[dict[str, Any]]:
    blocks = []
    for fields, value in filled(message, parts_of(message)):
        if value is None:
            blocks.append(fields)
        elif isinstance(value, ToolCall):
            call = {"id": value.id, "name": value.name, "input": value.arguments}
            blocks.append({"type": "tool_use", **call})
        elif value.strip():
            blocks.append({"type": "text", "text": value})
    return blocks


def _result_block(result: Message) -> dict[str, Any]:
    block: dict[str, Any] = {"type": "tool_result", "tool_use_id": result.tool_call_id}
    if result.content.strip():
        block["content"] = result.content
    if result.is_error:
        block = {"content": wording.BLANK_ERROR, **block, "is_error": True}
    return block


def _image_block(image: Image) -> dict[str, Any]:
    held = {"type": "base64", "media_type": image.media_type, "data": image.data}
    return {"type": "image", "source": {"type": "url", "url": image.url} if image.url else held}


def _continued(first: Reply, rest: Reply) -> Reply:
    """A paused reply and its continuation, as one."""
    opaque = rest.opaque or {"parts": [{"fields": {}, "length": len(rest.content)}]}
    return replace(
        rest,
        content=first.content + rest.content,
        reasoning=first.reasoning + rest.reasoning,
        usage=first.usage + rest.usage if first.usage and rest.usage else None,
        opaque={**opaque, "parts": first.opaque["parts"] + opaque["parts"]},
        attempts=first.attempts + rest.attempts,
    )
