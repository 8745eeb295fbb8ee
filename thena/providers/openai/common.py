"""What OpenAI's two protocols share: the vendors, the key, tools, output schemas and images."""

import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from thena.providers.wire.embeddings import EmbeddingProvider
from thena.providers.wire.provider import Body, Wire
from thena.providers.wire.schema_dialects import OPENAI, strict
from thena.schema.refs import Schema, inline_references
from thena.values.messages import Message, ToolSpec

_NEW_CAP = {"output_cap": "max_completion_tokens"}
# Google's stand-in for the signature of a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# Each pattern is sought in ".host model", and a later row overrides an earlier one.
_VENDORS: dict[str, Body] = {
    "": {"output_cap": "max_tokens", "expected": {}, "takes_any_root": True, "may_reason": True},
    r"\.openai(\.azure)?\.com ": {**_NEW_CAP, "takes_any_root": False},
    r" .*stral": {"output_cap": "max_tokens"},  # Azure serves Mistral's models by their own rules.
    r" (gpt-[5-9]|o[1-9]\b)": _NEW_CAP,
    r" gpt-[34]": {"may_reason": False},
    r"\.deepseek\.com | (?i:deepseek-)": {"expected": {"reasoning_content": ""}},
    r"\.groq\.com ": {**_NEW_CAP, "expected": {}},
    r"\.googleapis\.com | (?i:gemini)": {"expected": {"extra_content": [_UNSIGNED]}},
}


@dataclass(frozen=True, repr=False)
class OpenAIProvider(EmbeddingProvider):
    """A server that is addressed as OpenAI's is.

    Attributes:
        base_url: The URL that the protocol's paths lie under, usually ending in `/v1`. It may
            have a query, as Azure's does.
        api_key: Sent as a bearer token, and to Azure as `api-key` too.
    """

    base_url: str = "https://api.openai.com/v1"
    api_key: str | None = None


class OpenAIWire(Wire):
    """What both protocols know of their server.

    Attributes:
        vendor: The name of its `output_cap`; the reasoning state that is `expected` even in turns
            that it did not write; whether it `takes_any_root` in a schema; whether it `may_reason`.
    """

    def __init__(self, provider: OpenAIProvider) -> None:
        super().__init__(provider, provider.base_url, provider.api_key)
        name = f".{self.url.host} {provider.model}"
        rows = (row for pattern, row in _VENDORS.items() if re.search(pattern, name))
        self.vendor = {trait: value for row in rows for trait, value in row.items()}
        if provider.api_key and (".azure.com " in name or "api-version" in self.url.query):
            self.headers["api-key"] = provider.api_key

    def output_format(self, schema: Schema | None) -> Body | None:
        """The format that asks for `schema`, as strictly as OpenAI's rules allow."""
        if schema is None:
            return None
        schema = inline_references(schema)
        is_object = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf"}
        if not (is_object or self.vendor["takes_any_root"]):
            return None
        closed = strict(schema, OPENAI) if is_object else None
        return {"name": "answer", "schema": closed or schema, "strict": closed is not None}


def function(tool: ToolSpec) -> Body:
    """A tool. OpenAI refuses an object without `properties`, which MCP servers often write."""
    schema = tool.schema if "properties" in tool.schema else {**tool.schema, "properties": {}}
    return {"name": tool.name, "description": tool.description, "parameters": schema}


def user_content(message: Message, text_type: str, image: Callable[[str], Body]) -> Any:
    """The text alone, or its part and then the part that `image` makes of each picture's URL."""
    if not message.images:
        return message.content
    parts = [{"type": text_type, "text": message.content}] if message.content else []
    for each in message.images:
        data = b64encode(each.data or b"").decode()
        parts.append(image(each.url or f"data:{each.media_type};base64,{data}"))
    return parts
