"""What OpenAI's two protocols share: the key, filtered prompts, tools and output schemas."""

from collections.abc import Callable
from dataclasses import dataclass

from thena.errors import ProviderError
from thena.providers.base import ChatRequest, Reply
from thena.providers.http.faults import FILTERED, mentions
from thena.providers.http.keys import ApiKey
from thena.providers.openai.vendors import vendor_of
from thena.providers.wire.embeddings import EmbeddingProvider
from thena.providers.wire.provider import Body, Wire
from thena.providers.wire.schema_dialects import OPENAI, strict, with_items, with_plain_root
from thena.schema.refs import Schema, inline_references
from thena.usage import Usage
from thena.values.messages import ToolSpec

SHARED_KEYS = "max_tokens", "reasoning", "tool_choice"
TRY_EXTRA_BODY = "If the server has a field for it, pass that in extra_body."


@dataclass(frozen=True, repr=False, init=False, eq=False)  # Each subclass makes its own.
class OpenAIProvider(EmbeddingProvider):
    """A server that is addressed as OpenAI's is.

    Attributes:
        base_url: The URL that the protocol's paths lie under, usually ending in `/v1`. It may
            have a query, as Azure's does.
        api_key: Sent as a bearer token, and to Azure as `api-key` too. A function, sync or
            async, gives the bearer token for each request.
    """

    base_url: str = "https://api.openai.com/v1"
    api_key: ApiKey = None


class OpenAIWire(Wire):
    """What both protocols know of their server."""

    def __init__(self, provider: OpenAIProvider) -> None:
        super().__init__(provider, provider.base_url, provider.api_key)
        self.vendor = vendor_of(self.url.host, provider.model)
        is_azure = str(self.url.host).endswith(".azure.com") or "api-version" in self.url.query
        if is_azure and provider.api_key and isinstance(provider.api_key, str):
            self.headers["api-key"] = provider.api_key

    def reply_despite(self, chat: ChatRequest, error: ProviderError) -> Reply | None:
        """A prompt that a content filter blocks gives a refusal."""
        reply = super().reply_despite(chat, error)
        if reply is None and mentions(str(error), FILTERED):
            return Reply(finish="refusal", usage=Usage() if error.status == 400 else None)
        return reply

    def output_format(self, schema: Schema | None) -> Body | None:
        """The format that asks for `schema`, as strictly as OpenAI's rules allow."""
        if schema is None:
            return None
        schema = inline_references(schema)
        is_object = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf"}
        if not (is_object or self.vendor.takes_any_root):
            return None
        closed = strict(schema, OPENAI) if is_object else None
        return {
            "name": "answer",
            "schema": closed or with_items(schema),
            "strict": closed is not None,
        }


def tool_choice(chat: ChatRequest, naming: Callable[[str], Body]) -> str | Body | None:
    """The request's choice, where `naming` makes the fields that name a tool."""
    choice = chat.sampling.tool_choice if chat.tools else None
    if choice is None or choice in ("auto", "none", "required"):
        return choice
    return {"type": "function", **naming(choice)}


def function(tool: ToolSpec) -> Body:
    """A tool. OpenAI refuses an object without `properties`, which MCP servers often write."""
    schema = with_items(with_plain_root(tool.schema))
    schema.setdefault("properties", {})
    return {"name": tool.name, "description": tool.description, "parameters": schema}
