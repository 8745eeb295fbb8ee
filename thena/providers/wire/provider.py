"""A provider that calls a server. It does the I/O, and its `Wire` says what goes to and fro."""

import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from msgspec import Raw
from msgspec.structs import replace

from thena import wording
from thena.errors import DefinitionError, ProviderError
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.base import ChatRequest, Provider, Reply, check_settings
from thena.providers.http.client import (
    DEFAULT_TIMEOUT,
    Endpoint,
    Load,
    checked_url,
    tokens_in,
    without_keys,
)
from thena.providers.http.encoding import encode
from thena.providers.http.faults import UNPARSED_CALL, mentions
from thena.providers.http.keys import ApiKey, Fetched, KeyFunction, is_key
from thena.providers.http.retry import DEFAULT_RETRY, Retry
from thena.providers.pricing import Prices, Pricing, listed
from thena.providers.settings import Sampling, ToolMode
from thena.providers.wire.history import Round, SentHistory
from thena.providers.wire.reader import Reader, read_whole
from thena.values.messages import Message, ToolCall

if TYPE_CHECKING:
    from thena.providers.http.rate import Rate

Body: TypeAlias = dict[str, Any]

_SCHEMA_REFUSED = ("schema", "grammar", "response_format", "output_config", "text.format")
_REFUSALS = (400, 422, 500)  # Local servers blame themselves for a request that they can't use.
_MAX_KNOWN_SETTINGS = 64
_MEDIA_TOKENS = 1000  # The bytes of a picture or a document say little of its tokens.


class Wire(ABC):
    """A protocol as one provider's server speaks it, with no I/O. It is made from the provider.

    Attributes:
        url: The server's.
        path: Where chat requests go, under `url`.
        headers: Those that the server needs, such as the key or its function.
        reader: Makes the reader of one response.
        call_ids: The ids of calls that the server takes. Any other is replaced.
    """

    path: str
    reader: type[Reader]
    call_ids = re.compile(".*")

    def __init__(self, provider: "HttpProvider", url: str, key: ApiKey = None) -> None:
        owner = type(provider).__name__
        if not (key is None or callable(key) or is_key(key)):
            raise DefinitionError(
                f"{owner}: api_key must be a string with no newline, and no space at its ends. "
                "If it came from a file, call .strip() on it. It may also be a function."
            )
        self.provider, self.url = provider, checked_url(owner, url)
        self.headers: dict[str, str | KeyFunction] = {}
        if key:
            self.headers["Authorization"] = key if callable(key) else f"Bearer {key}"
        self._known: dict[object, tuple[Body, object, object, object]] = {}

    def request(self, chat: ChatRequest, system: str, items: list[Any]) -> Body:
        """The request's JSON: `settings(chat)`, with the prompt and the history."""
        messages = [{"role": "system", "content": system}, *items] if system else items
        return {**self.settings(chat), "messages": messages}

    @abstractmethod
    def items(self, round: Round) -> list[Any]:
        """One round of the conversation, as JSON."""

    def takes_id(self, id: str, made: Message) -> object:
        """Whether the server takes `id`, from a call in the message `made`, as it is."""
        return self.call_ids.fullmatch(id)

    def reply_despite(self, chat: ChatRequest, error: ProviderError) -> Reply | None:
        """The reply that an error stands for, if it does: a call that the server can't parse."""
        if not (chat.tools and mentions(str(error), UNPARSED_CALL)):
            return None
        return Reply(tool_calls=(ToolCall("", wording.UNNAMED_TOOL, {}, error=wording.MALFORMED),))

    def simpler(self, chat: ChatRequest, refusal: str) -> ChatRequest | None:
        """A request that asks the same without what the server has just refused, if any does."""
        if chat.output_schema is None or not mentions(refusal, _SCHEMA_REFUSED):
            return None
        return replace(chat, output_schema=None)  # The prompt asks for it in words too.

    def settings(self, chat: ChatRequest) -> Body:
        """What an agent sends in every turn. It has the same objects each time, so it is kept."""
        tools, sampling, schema = chat.tools, chat.sampling, chat.output_schema
        key = id(tools), id(sampling), id(schema), chat.on_text is None
        known = self._known.get(key)
        # A copy of the provider has the ids, but not the objects that they stood for.
        if known and known[1] is tools and known[2] is sampling and known[3] is schema:
            return known[0]
        given: Body = {"model": self.provider.model, "stream": chat.on_text is not None}
        given |= self._settings(chat)
        given["tools"] = [Raw(encode(tool)) for tool in given["tools"]] or None
        settings = {name: value for name, value in given.items() if value is not None}
        if len(self._known) >= _MAX_KNOWN_SETTINGS:
            self._known.clear()
        self._known[key] = settings, tools, sampling, schema
        return settings

    @abstractmethod
    def _settings(self, chat: ChatRequest) -> Body:
        """The tools, the sampling and the output schema. `None` is left out."""


@dataclass(frozen=True, repr=False, init=False, eq=False)  # Each subclass makes its own.
class HttpProvider(Provider):
    """A model behind an HTTP server.

    Attributes:
        model: The model's name, as the server knows it.
        sampling: Defaults for every agent that uses this provider.
        parsers: How calls written as text are found. `()` turns that off.
        tool_mode: How the model is given its tools.
        tool_examples: Whether a text mode opens with made-up example turns.
        pricing: What its tokens cost, if not what the `prices` extra lists.
        limit: A `Rate` to keep, which other providers may share.
        retry: How failures are retried, or `False`.
        timeout: The longest silence to bear, in seconds, or `None` for no limit.
        headers: Sent with every request, over thena's own.
        extra_body: Laid over every request's JSON. Objects are merged, `tools` are added to the
            agent's, and `None` removes a key.
    """

    model: str
    _: KW_ONLY
    sampling: Sampling | None = None
    parsers: Sequence[Parser] = DEFAULT_PARSERS
    tool_mode: ToolMode = "native"
    tool_examples: bool = True
    pricing: Pricing | None = None
    limit: "Rate | None" = None
    retry: Retry | bool = DEFAULT_RETRY
    timeout: float | None = DEFAULT_TIMEOUT
    headers: Mapping[str, str] | None = field(default=None, hash=False)
    extra_body: Mapping[str, Any] | None = field(default=None, hash=False)

    _speaks: ClassVar[Callable[..., Wire]]

    def __post_init__(self) -> None:
        owner = type(self).__name__
        if not isinstance(self.model, str) or not self.model.strip():
            raise DefinitionError(f"{owner}: the first argument is the model's name.")
        check_settings(self)
        for name in ("headers", "extra_body"):
            if not isinstance(mapping := getattr(self, name), Mapping | None):
                raise DefinitionError(f"{owner}: {name} is a dict.")
            if mapping is not None:
                object.__setattr__(self, name, deepcopy(dict(mapping)))
        try:
            encode(self.extra_body)
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"{owner}: extra_body must hold JSON values. {error}") from None
        self._chat_endpoint  # noqa: B018  Building it checks the rest.

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model!r}, {without_keys(self._wire.url)!r})"

    @cached_property
    def origin(self) -> str:
        """The protocol, the model and the server, without any key."""
        return f"{type(self).__name__}:{self.model}@{without_keys(self._wire.url)}"

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, streamed if someone listens. A failure raises `ProviderError`."""
        posting = self._post(request)
        try:
            reply, attempts = await posting
        except ProviderError as error:
            wire = self._wire
            if meant := wire.reply_despite(request, error):
                return meant
            simpler = wire.simpler(request, str(error)) if error.status in _REFUSALS else None
            if simpler is None:
                raise
            reply = await self.chat(simpler)
            attempts = reply.attempts + 1
        return reply if attempts == 1 else replace(reply, attempts=attempts)

    def _post(self, request: ChatRequest) -> Awaitable[tuple[Reply, int]]:
        """No coroutine, so that only the request's bytes are held while the model thinks."""
        wire = self._wire
        if (history := request.memo.get(wire)) is None:
            history = request.memo[wire] = SentHistory(wire.items, wire.takes_id)
        system, messages = "", tuple(request.messages)
        if messages and messages[0].role == "system":
            system, messages = messages[0].content, messages[1:]
        try:
            body = wire.request(request, system, history.items(messages))
            read = partial(read_whole, wire.reader, request)
            if body["stream"]:
                from thena.providers.wire.stream import read_stream

                read = partial(read_stream, wire.reader, request)
            body = overlaid(body, self.extra_body) if self.extra_body else body
            payload = encode(body)
        except (TypeError, RecursionError) as error:
            raise ProviderError(
                f"{self!r} can't send this request, since a tool's schema or a call in the "
                f"history is not JSON: {error}"
            ) from None
        load = _load(request, payload) if self.limit else None
        return self._endpoint_for(body).post(payload, read, request.session, load)

    @cached_property
    def _prices(self) -> Prices | None:
        return self.pricing or listed(without_keys(self._wire.url), self.model)

    @cached_property
    def _wire(self) -> Wire:
        return type(self)._speaks(self)

    @cached_property
    def _chat_endpoint(self) -> Endpoint:
        return self._endpoint(self._wire.path)

    def _endpoint_for(self, body: Body) -> Endpoint:
        return self._chat_endpoint

    def _endpoint(self, path: str, headers: Mapping[str, str] | None = None) -> Endpoint:
        """`path` under the server's URL, which may end in the path's own `/v1` already."""
        url = self._wire.url
        base = url.raw_path.rstrip("/")
        full = base + (path.removeprefix("/v1") if base.endswith("/v1") else path)
        own = {name: Fetched(v) if callable(v) else v for name, v in self._wire.headers.items()}
        return Endpoint(
            f"{type(self).__name__} model {self.model!r}",
            url.with_path(full, encoded=True, keep_query=True),
            {**own, **(self.headers or {}), **(headers or {})},
            self.retry,
            self.timeout,
            self.limit,
        )


def _load(request: ChatRequest, payload: bytes) -> Load[Reply]:
    """Servers count all of `max_tokens` against a limit, until the reply has been written."""
    media = [image.data for message in request.messages for image in message.images]
    media += [file.data for message in request.messages for file in message.files]
    text_bytes = max(len(payload) - sum(map(len, filter(None, media))) * 4 // 3, 0)
    asked, cap = tokens_in(text_bytes) + _MEDIA_TOKENS * len(media), request.sampling.max_tokens

    def used(reply: Reply) -> int:
        if reply.usage:
            return reply.usage.input_tokens + reply.usage.output_tokens
        return asked + tokens_in(len(encode([reply.content, reply.reasoning, reply.tool_calls])))

    return Load(asked + (cap or 0), cap is None, used)


def overlaid(body: Mapping[str, Any], extra: Mapping[str, Any]) -> Body:
    """`body` under a provider's `extra_body`."""
    merged = dict(body)
    for key, value in extra.items():
        ours = merged.pop(key, None)
        if isinstance(ours, Mapping) and isinstance(value, Mapping):
            merged[key] = overlaid(ours, value)
        elif key == "tools" and ours and value:
            merged[key] = [*ours, *value]
        elif value is not None:
            merged[key] = value
    return merged
