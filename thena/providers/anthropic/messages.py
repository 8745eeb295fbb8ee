"""Anthropic's Messages API."""

import re
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from thena.errors import DefinitionError, ProviderError
from thena.providers.anthropic.blocks import messages_of
from thena.providers.anthropic.reader import AnthropicReader
from thena.providers.base import ChatRequest, Reply
from thena.providers.http.client import Endpoint
from thena.providers.http.faults import mentions
from thena.providers.http.keys import ApiKey
from thena.providers.settings import Sampling, refuse_unsendable
from thena.providers.text_tools.render import with_tools_as_text
from thena.providers.wire.history import Round
from thena.providers.wire.provider import Body, HttpProvider, Wire
from thena.providers.wire.schema_dialects import ANTHROPIC, strict, with_plain_root
from thena.schema.refs import inline_references
from thena.values.messages import Message, ToolSpec

_VERSION = "2026-10-21"  # From this one on, any temperature, top_p or top_k is refused.
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DROP_STALE = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_THINKING_REFUSED = ("bound to a different conversation", "block_binding", "invalid `signature`")
_TOOLS_MISSED = ("must define tools",)
_CONTAINER_LOST = ("container",)  # It has expired, or the request has no tool that runs in one.
_DEFAULT_MAX_TOKENS = 16_384
_MAX_UNSTREAMED_TOKENS = 21_333  # More can take ten minutes, and an idle connection is dropped.
_MAX_PAUSES = 10
_KEYS = "max_tokens", "stop", "reasoning", "tool_choice"
_OLD_KEYS = "temperature", "top_p", "top_k"
_TRY_OLD = (
    "Older models and other servers take temperature, top_p and top_k, if you give the provider "
    'headers={"anthropic-version": "2023-06-01"}.'
)
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
# Models up to 4.5 think within a budget of tokens. Later ones are told an effort.
_BUDGETED = r"claude-(3|4|[a-z]+-4(?![-.]([6-9]|\d\d)\b))"
_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384}
_LEAST_BUDGET = 1024
_NO_THINKING = {"claude-sonnet-5-5": "between_tools", "": "disabled"}


class _MessagesWire(Wire):
    path, reader = "/v1/messages", AnthropicReader
    call_ids = re.compile(r"[a-zA-Z0-9_-]{1,64}")

    def __init__(self, provider: "Anthropic") -> None:
        super().__init__(provider, provider.base_url, provider.api_key)
        chosen = {str(name).lower(): str(value) for name, value in (provider.headers or {}).items()}
        self.is_old = chosen.get("anthropic-version", _VERSION) < _VERSION
        if self.is_old and provider.api_key:
            self.headers = {"x-api-key": provider.api_key}
        self.headers["anthropic-version"] = _VERSION
        extra = provider.extra_body or {}
        if not isinstance(extra.get("thinking"), dict | None):
            raise DefinitionError('Anthropic: thinking is an object, as in {"type": "adaptive"}.')
        self.cap, self.thinking = extra.get("max_tokens"), extra.get("thinking") or {}
        self.is_budgeted = bool(re.search(_BUDGETED, provider.model))
        self.has_skills = isinstance(extra.get("container"), dict)
        mark = extra.get("cache_control") or {"type": "ephemeral"}
        self.cache_mark = {"cache_control": mark} if provider.cache else {}

    def request(self, chat: ChatRequest, system: str, items: list[Any]) -> Body:
        body = {**self.settings(chat), "messages": items}
        if system.strip():
            # Its own mark lets other conversations read the prompt and tools from the cache.
            body["system"] = [{"type": "text", "text": system, **self.cache_mark}]
        if kept := [message.opaque for message in chat.messages if message.opaque]:
            # Thinking is bound to all that came before it, which agents and trimming change. The
            # server can be asked to drop the blocks that no longer fit, in adaptive mode alone.
            mode = (self.thinking or body.get("thinking", {})).get("type", "adaptive")
            if mode == "adaptive" and not self.is_budgeted and _has_thinking(chat):
                body["thinking"] = _DROP_STALE
            if used := [each["container"] for each in kept if each.get("container")]:
                body["container"] = {"id": used[-1]} if self.has_skills else used[-1]
        return body

    def _settings(self, chat: ChatRequest) -> Body:
        sampling, schema = chat.sampling, chat.output_schema
        if self.is_old:
            refuse_unsendable(sampling, _KEYS + _OLD_KEYS, self.provider)
        else:
            refuse_unsendable(sampling, _KEYS, self.provider, _TRY_OLD)
        output: Body = {}
        if closed := schema and strict(inline_references(schema), ANTHROPIC):
            output["format"] = {"type": "json_schema", "schema": closed}
        if sampling.reasoning in _BUDGETS and not self.is_budgeted:
            output["effort"] = sampling.reasoning
        thinking = self._thinking(sampling)
        # The API requires a cap, which has to leave room beyond any budget for thinking.
        budget = int((thinking | self.thinking).get("budget_tokens", 0))
        cap = self.cap or sampling.max_tokens or _DEFAULT_MAX_TOKENS + budget
        return {
            "stream": chat.on_text is not None or cap > _MAX_UNSTREAMED_TOKENS,
            "max_tokens": cap,
            "stop_sequences": sampling.stop or None,
            "thinking": thinking or None,
            "output_config": output or None,
            "tools": map(_tool, chat.tools),
            "tool_choice": _tool_choice(sampling.tool_choice) if chat.tools else None,
            **{key: getattr(sampling, key) for key in _OLD_KEYS},
            **self.cache_mark,
        }

    def _thinking(self, sampling: Sampling) -> Body:
        if sampling.reasoning is None:
            return {}
        if sampling.reasoning == "none":
            model = self.provider.model
            return {"type": next(off for name, off in _NO_THINKING.items() if name in model)}
        if not self.is_budgeted:
            return {"type": "adaptive"}
        budget = _BUDGETS[sampling.reasoning]
        if cap := self.cap or sampling.max_tokens:
            if cap <= _LEAST_BUDGET:
                raise DefinitionError(
                    f"{self.provider!r} needs {_LEAST_BUDGET} tokens for reasoning alone. "
                    "Raise max_tokens above that, or leave reasoning out."
                )
            budget = min(budget, max(cap // 2, _LEAST_BUDGET))
        return {"type": "enabled", "budget_tokens": budget}

    def items(self, round: Round) -> list[Any]:
        return messages_of(round)

    def simpler(self, chat: ChatRequest, refusal: str) -> ChatRequest | None:
        """Gateways may drop the binding beta, or refuse old calls from an agent without tools."""
        if mentions(refusal, _THINKING_REFUSED) and _has_thinking(chat):
            return replace(chat, messages=tuple(replace(m, opaque=None) for m in chat.messages))
        if mentions(refusal, _TOOLS_MISSED) and any(m.tool_calls for m in chat.messages):
            return with_tools_as_text(chat, "prompt", "rules")
        return super().simpler(chat, refusal)


@dataclass(frozen=True, repr=False)
class Anthropic(HttpProvider):
    """Claude, or any server that speaks Anthropic's Messages API.

    - The cache lasts five minutes, unless `extra_body` has a `cache_control` with a `ttl`.
    - `max_tokens` is 16,384 unless it is set, and above 21,333 the reply is always streamed.
    - The current API refuses `temperature`, `top_p` and `top_k`. For an older model,
      `headers={"anthropic-version": "2023-06-01"}` sends them.
    - Thinking goes back with its signatures. If the server refuses old thinking, another agent's
      calls or an expired container, the request is made once more in a form that it takes.
    - A turn that the server's own tools pause is continued up to 10 times. The tokens of a
      compaction are counted, and those of an advisor model are not.
    - It takes pictures, PDFs and text documents. The server does not enforce a typed answer's
      bounds, patterns, recursion or free-form dicts, or over 24 optional or 16 union properties.

    Attributes:
        base_url: The server's URL, with or without `/v1`.
        api_key: The key, or a function that gives it for each request.
        cache: Whether to ask for the system prompt and the conversation to be cached.
    """

    base_url: str = "https://api.anthropic.com"
    api_key: ApiKey = None
    _: KW_ONLY
    cache: bool = True

    _speaks = _MessagesWire

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, and continue it while the server's own tools pause it."""
        try:
            reply = await super().chat(request)
        except ProviderError as error:
            messages = tuple(map(_without_container, request.messages))
            is_lost = error.status in (400, 404) and mentions(str(error), _CONTAINER_LOST)
            if not is_lost or messages == tuple(request.messages):
                raise
            reply = await self.chat(replace(request, messages=messages))
            return replace(reply, attempts=reply.attempts + 1)
        pauses = 0
        while reply.opaque and reply.opaque.get("paused"):
            if (pauses := pauses + 1) > _MAX_PAUSES:
                raise ProviderError(f"{self!r} paused over {_MAX_PAUSES} times. Ask for less.")
            so_far = Message("assistant", reply.content, opaque=reply.opaque)
            rest = await super().chat(replace(request, messages=(*request.messages, so_far)))
            reply = _continued(reply, rest)
        return reply

    def _endpoint_for(self, body: Body) -> Endpoint:
        binds = "block_binding" in body.get("thinking", ())
        return self._binding_endpoint if binds else self._chat_endpoint

    @cached_property
    def _binding_endpoint(self) -> Endpoint:
        betas = filter(None, (self._chat_endpoint.headers.get("anthropic-beta"), _BINDING_BETA))
        return self._endpoint(self._wire.path, {"anthropic-beta": ",".join(dict.fromkeys(betas))})


def _tool(tool: ToolSpec) -> Body:
    schema = {"type": "object", **with_plain_root(tool.schema)}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _tool_choice(choice: str | None) -> Body | None:
    if choice is None:
        return None
    return {"type": _CHOICES[choice]} if choice in _CHOICES else {"type": "tool", "name": choice}


def _has_thinking(chat: ChatRequest) -> bool:
    fields = (part["fields"] for m in chat.messages if m.opaque for part in m.opaque["parts"])
    return any(each.get("signature") or each.get("type") == "redacted_thinking" for each in fields)


def _without_container(message: Message) -> Message:
    if not (message.opaque and message.opaque.get("container")):
        return message
    return replace(message, opaque={**message.opaque, "container": None})


def _continued(first: Reply, rest: Reply) -> Reply:
    """A paused reply and its continuation, as one."""
    opaque = rest.opaque or {"parts": [{"fields": {}, "length": len(rest.content)}]}
    used = {"container": first.opaque["container"]} if "container" in first.opaque else {}
    return replace(
        rest,
        content=first.content + rest.content,
        reasoning=first.reasoning + rest.reasoning,
        usage=first.usage + rest.usage if first.usage and rest.usage else None,
        opaque={**used, **opaque, "parts": first.opaque["parts"] + opaque["parts"]},
        attempts=first.attempts + rest.attempts,
    )
