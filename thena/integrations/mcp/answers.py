"""A `ToolResult` as an MCP client gets it: text, media, and a typed value under its schema."""

import json
from base64 import b64encode
from typing import Any, get_args
from urllib.parse import quote

from mcp import types
from pydantic import BaseModel, PydanticUserError, TypeAdapter

from thena import wording
from thena.errors import DefinitionError
from thena.graph.agents import Agent
from thena.graph.as_tool import Delegation
from thena.graph.context import Declared
from thena.graph.introspect import Signature
from thena.graph.steps import Ask, Loop, Seq, Workflow
from thena.graph.tools import Tool
from thena.schema.refs import Schema
from thena.schema.shape import shape_of
from thena.values.media import File, Image, Media
from thena.values.messages import ToolResult


def refusal(words: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=words)], is_error=True)


class Output:
    """What one tool gives. `schema` is its output schema, if its result is always JSON."""

    def __init__(self, tool: Tool[..., Any]) -> None:
        source = tool.fn.step if isinstance(tool.fn, Delegation) else tool.fn
        schema = None if tool.external else _declared(source)
        if schema is not None and (not _is_json(schema) or _has_media(schema)):
            schema = None
        self._name, self._is_wrapped = tool.name, bool(schema and schema.get("type") != "object")
        if schema and self._is_wrapped:  # The protocol's older versions take only an object.
            inner = dict(schema)
            shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
            schema = {"type": "object", "properties": {"result": inner}, "required": ["result"]}
            schema |= shared
        self.schema = schema
        self._shape = shape_of(schema, place=f"tool {tool.name!r}") if schema else None

    def of(self, result: ToolResult) -> types.CallToolResult:
        media: list[Media] = [*result.images, *result.files]
        content = [_block(part) for part in media]
        if result.content or not media:
            content.insert(0, types.TextContent(text=result.content))
        if result.is_error or self._shape is None:
            return types.CallToolResult(content=content, is_error=result.is_error)
        try:
            value = json.loads(result.content)
            structured = self._shape.convert({"result": value} if self._is_wrapped else value)
        except ValueError:
            note = types.TextContent(text=wording.MCP_UNFIT_RESULT.format(name=self._name))
            return types.CallToolResult(content=[note, *content], is_error=True)
        return types.CallToolResult(content=content, structured_content=structured)


def _declared(source: Any) -> Schema | None:
    """The schema of what a function returns, or of what a graph's last step gives."""
    match source:
        case Workflow(step=last) | Seq(steps=[*_, last]) | Loop(steps=[*_, last]):
            return _declared(last)
        case Agent(after_response=None, on_error=None, run=None) | Ask():  # A hook may give any.
            return _as_written(source.output)
        case Declared():
            return None
    return _as_written(Signature(source).returns)


def _as_written(kind: Any) -> Schema | None:
    """A pydantic model may write other fields than it reads, so it describes itself."""
    try:
        if _has_model(kind):
            kind = TypeAdapter(kind).json_schema(mode="serialization")
        return None if kind is None else shape_of(kind, place="result").schema
    except (DefinitionError, PydanticUserError):
        return None


def _has_model(kind: Any) -> bool:
    return isinstance(kind, type(BaseModel)) or any(map(_has_model, get_args(kind)))


def _is_json(schema: Schema) -> bool:
    """A string is sent as it is, and so is a list that may be of text and media."""
    choices = [one for one in schema.get("anyOf", [schema]) if one.get("type") != "null"]
    return bool(choices) and all(
        one.get("type") in ("object", "number", "integer", "boolean")
        or (one.get("type") == "array" and (one.get("items") or one.get("prefixItems")))
        for one in choices
    )


def _has_media(schema: Any) -> bool:
    """Media leave the value for blocks of their own, so it would not fit."""
    if isinstance(schema, dict):
        return schema.keys() >= {*Image.__struct_fields__} or _has_media([*schema.values()])
    return isinstance(schema, list) and any(map(_has_media, schema))


def _block(media: Media) -> types.ContentBlock:
    name = media.name if isinstance(media, File) else "image"
    if media.url:
        return types.ResourceLink(uri=media.url, name=name, mime_type=media.media_type)
    data = b64encode(media.data or b"").decode()
    if isinstance(media, Image):
        return types.ImageContent(data=data, mime_type=media.media_type or "")
    uri = f"attachment:///{quote(name)}"
    resource = types.BlobResourceContents(uri=uri, mime_type=media.media_type, blob=data)
    return types.EmbeddedResource(resource=resource)
