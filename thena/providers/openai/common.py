"""What OpenAI's two protocols share: the address, the key, output schemas and embeddings."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from aiohttp import StreamReader
from msgspec import Struct

from thena.providers.http.client import read_json
from thena.providers.http.faults import Fault
from thena.providers.wire import schema_dialects
from thena.providers.wire.embeddings import BATCH_SIZE, Vectors, check_batch_size, embed_in_batches
from thena.providers.wire.provider import ServedProvider, checked_key, overlaid
from thena.schema.refs import inline_references
from thena.values.messages import ToolSpec


@dataclass(frozen=True, repr=False)
class OpenAIProvider(ServedProvider):
    """A server that is addressed as OpenAI's is.

    Attributes:
        base_url: The URL that the protocol's paths lie under, usually ending in `/v1`. It may
            have a query, as Azure's does.
        api_key: Sent as a bearer token, and to Azure as `api-key` too.
        embed_batch_size: How many texts `embed` sends in one request.
    """

    base_url: str = "https://api.openai.com/v1"
    api_key: str | None = None
    _: KW_ONLY
    embed_batch_size: int = BATCH_SIZE

    def __post_init__(self) -> None:
        super().__post_init__()
        check_batch_size(type(self).__name__, self.embed_batch_size)

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text, in order."""
        body = overlaid({"model": self.model}, self.extra_body or {})
        endpoint = self._endpoint("/embeddings")
        return await embed_in_batches(endpoint, body, texts, self.embed_batch_size, _read_vectors)

    def _address(self) -> str:
        return self.base_url

    def _own_headers(self) -> dict[str, str]:
        if not (key := checked_key(self, self.api_key)):
            return {}
        is_azure = self._is_under("azure.com") or "api-version" in self._url.query
        return {"Authorization": f"Bearer {key}", **({"api-key": key} if is_azure else {})}

    def _is_under(self, *domains: str) -> bool:
        return f".{self._url.host}".endswith(tuple(f".{domain}" for domain in domains))

    @cached_property
    def _is_openai(self) -> bool:
        return self._is_under("openai.com", "openai.azure.com")

    def _function(self, tool: ToolSpec) -> dict[str, Any]:
        # OpenAI refuses an object schema without `properties`, which MCP servers often write.
        schema = tool.schema if "properties" in tool.schema else {**tool.schema, "properties": {}}
        return {"name": tool.name, "description": tool.description, "parameters": schema}

    def _output_format(self, schema: dict[str, Any] | None) -> dict[str, Any] | None:
        """The format that asks for `schema`, as strictly as OpenAI's rules allow.

        Local servers enforce any schema, strict or not. OpenAI refuses a root that is no object.
        """
        if schema is None:
            return None
        schema = inline_references(schema)
        is_object = schema.get("type") == "object" and not schema.keys() & {"anyOf", "oneOf"}
        if self._is_openai and not is_object:
            return None
        strict = schema_dialects.strict(schema, schema_dialects.OPENAI) if is_object else None
        return {"name": "answer", "schema": strict or schema, "strict": strict is not None}


class _Row(Struct):
    embedding: list[float]
    index: int = 0


class _Embeddings(Struct):
    data: list[_Row]


async def _read_vectors(content: StreamReader) -> Vectors:
    rows = sorted((await read_json(content, _Embeddings)).data, key=lambda row: row.index)
    indexes = [row.index for row in rows]
    if any(indexes) and indexes != list(range(len(rows))):
        raise Fault("gave vectors whose indexes do not match the texts")
    return [row.embedding for row in rows]
