"""What the providers that call a server have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from msgspec import Raw
from msgspec.structs import replace
from yarl import URL

from thena import wording
from thena.errors import DefinitionError, ProviderError
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.base import ChatRequest, Provider, Reply, check_settings
from thena.providers.http.client import (
    DEFAULT_RETRY,
    DEFAULT_TIMEOUT,
    Endpoint,
    checked_url,
    without_keys,
)
from thena.providers.http.encoding import encode
from thena.providers.http.faults import UNPARSED_CALL, mentions
from thena.providers.http.retry import Retry
from thena.providers.settings import Pricing, Sampling, ToolMode
from thena.providers.wire.history import Round, SentHistory
from thena.providers.wire.reader import Reader, read_stream, read_whole
from thena.schema.refs import Schema
from thena.values.messages import Message, ToolCall, ToolSpec

_SCHEMA_REFUSED = ("schema", "grammar", "response_format", "output_config", "text.format")
_REFUSALS = (400, 422, 500)  # Local servers blame themselves for a request that they can't use.
_MAX_KNOWN_SETTINGS = 64


@dataclass(frozen=True, repr=False)
class ServedProvider(Provider):
    """A model behind an HTTP server. A subclass says how its protocol is written and read.

    Attributes:
        model: The model's name, as the server knows it.
        sampling: Defaults for every agent that uses this provider.
        parsers: How calls written as text are found. `()` turns that off.
        tool_mode: How the model is given its tools.
        pricing: What its tokens cost.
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
    pricing: Pricing | None = None
    retry: Retry | bool = DEFAULT_RETRY
    timeout: float | None = DEFAULT_TIMEOUT
    headers: Mapping[str, str] | None = field(default=None, hash=False)
    extra_body: Mapping[str, Any] | None = field(default=None, hash=False)

    _draft: ClassVar[type[Reader]]
    _chat_path: ClassVar[str]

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
        return f"{type(self).__name__}({self.model!r}, {without_keys(self._url)!r})"

    @cached_property
    def origin(self) -> str:
        """The protocol, the model and the server, without any key."""
        return f"{type(self).__name__}:{self.model}@{without_keys(self._url)}"

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, streamed if someone listens. A failure raises `ProviderError`."""
        streamed = self._streams(request)
        endpoint, body = self._prepared(request, streamed)
        read = read_stream if streamed else read_whole
        try:
            reply, attempts = await endpoint.post(
                body, lambda content: read(self._draft(request), content), request.session
            )
        except ProviderError as error:
            if request.tools and mentions(str(error), UNPARSED_CALL):
                broken = ToolCall("", wording.UNNAMED_TOOL, {}, error=wording.MALFORMED)
                return Reply(tool_calls=(broken,))
            simpler = self._simpler(request, str(error)) if error.status in _REFUSALS else None
            if simpler is None:
                raise
            reply = await self.chat(simpler)
            attempts = reply.attempts + 1
        return reply if attempts == 1 else replace(reply, attempts=attempts)

    # What a protocol supplies

    @abstractmethod
    def _address(self) -> str:
        """The server's URL, as the user gave it."""

    @abstractmethod
    def _conversation(self, request: ChatRequest, system: str, items: list[Any]) -> dict[str, Any]:
        """The part of the request's JSON that holds the prompt and the history."""

    @abstractmethod
    def _settings(
        self, sampling: Sampling, schema: Schema | None, streamed: bool
    ) -> dict[str, Any]:
        """The rest, but for `model`, `tools` and `stream`. `None` is left out."""

    @abstractmethod
    def _items(self, round: Round) -> list[Any]:
        """One round of the conversation, as JSON."""

    @abstractmethod
    def _tool(self, tool: ToolSpec) -> Any:
        """One tool, as JSON."""

    def _own_headers(self) -> dict[str, str]:
        return {}

    def _takes_id(self, id: str, message: Message) -> bool:
        """Whether the server takes `id`, from a call in `message`, as it is."""
        return True

    def _streams(self, request: ChatRequest) -> bool:
        return request.on_text is not None

    def _endpoint_for(self, body: dict[str, Any]) -> Endpoint:
        return self._chat_endpoint

    def _simpler(self, request: ChatRequest, refusal: str) -> ChatRequest | None:
        """A request that asks the same without what the server has just refused, if any does."""
        if request.output_schema is None or not mentions(refusal, _SCHEMA_REFUSED):
            return None
        return replace(request, output_schema=None)  # The prompt asks for it in words too.

    # What it is given

    @cached_property
    def _url(self) -> URL:
        return checked_url(type(self).__name__, self._address())

    @cached_property
    def _chat_endpoint(self) -> Endpoint:
        return self._endpoint(self._chat_path)

    def _endpoint(self, path: str, headers: Mapping[str, str] | None = None) -> Endpoint:
        """`path` under the server's URL, which may end in the path's own `/v1` already."""
        base = self._url.raw_path.rstrip("/")
        full = base + (path.removeprefix("/v1") if base.endswith("/v1") else path)
        return Endpoint(
            f"{type(self).__name__} model {self.model!r}",
            self._url.with_path(full, encoded=True, keep_query=True),
            {**self._own_headers(), **(self.headers or {}), **(headers or {})},
            self.retry,
            self.timeout,
        )

    def _prepared(self, request: ChatRequest, streamed: bool) -> tuple[Endpoint, bytes]:
        history = request.memo.get(self._chat_endpoint)
        if history is None:
            history = request.memo[self._chat_endpoint] = SentHistory(self._items, self._takes_id)
        system, messages = "", tuple(request.messages)
        if messages and messages[0].role == "system":
            system, messages = messages[0].content, messages[1:]
        try:
            conversation = self._conversation(request, system, history.items(messages))
            body = self._all_settings(request, streamed) | conversation
            if self.extra_body:
                body = overlaid(body, self.extra_body)
            return self._endpoint_for(body), encode(body)
        except (TypeError, RecursionError) as error:
            raise ProviderError(
                f"{self!r} can't send this request, since a tool's schema or a call in the "
                f"history is not JSON: {error}"
            ) from None

    def _all_settings(self, request: ChatRequest, streamed: bool) -> dict[str, Any]:
        """An agent sends the same objects in every run, so they are known by their identity."""
        tools, sampling, schema = request.tools, request.sampling, request.output_schema
        key = id(tools), id(sampling), id(schema), streamed
        known = self._known_settings.get(key)
        # A copy of the provider has the ids, but not the objects that they stood for.
        if known and known[1] is tools and known[2] is sampling and known[3] is schema:
            return known[0]
        given = {
            "model": self.model,
            "stream": streamed,
            **self._settings(sampling, schema, streamed),
            "tools": [Raw(encode(self._tool(tool))) for tool in tools] or None,
        }
        settings = {name: value for name, value in given.items() if value is not None}
        if len(self._known_settings) >= _MAX_KNOWN_SETTINGS:
            self._known_settings.clear()
        self._known_settings[key] = settings, tools, sampling, schema
        return settings

    @cached_property
    def _known_settings(self) -> dict[object, tuple[dict[str, Any], object, object, object]]:
        return {}


def checked_key(provider: Provider, api_key: str | None) -> str | None:
    """The key, if it can be sent. The error never shows it."""
    if api_key is None or (
        isinstance(api_key, str) and api_key.isprintable() and api_key == api_key.strip()
    ):
        return api_key
    raise DefinitionError(
        f"{type(provider).__name__}: api_key must be a string with no newline, and no space at "
        "its ends. If it came from a file, call .strip() on it."
    )


def overlaid(body: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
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
