"""An MCP tool's result, as a `ToolResult`."""

from base64 import b64decode
from contextlib import suppress
from urllib.parse import unquote, urlsplit

from mcp import types

from thena import wording
from thena.errors import DefinitionError
from thena.graph.tools import RelayedError
from thena.text import as_text
from thena.values.media import PDF, File, Image, Media
from thena.values.messages import ToolResult


def tool_result(result: types.CallToolResult) -> ToolResult:
    """Its text, pictures and documents. What no model takes leaves a note in the text."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    has_text = any(isinstance(b, types.TextContent) and b.text.strip() for b in result.content)
    if result.structured_content is not None and not has_text:
        texts = [*filter(str.strip, texts), as_text(result.structured_content)]
    return (RelayedError if result.is_error else ToolResult)(
        "\n".join(texts),
        is_error=result.is_error,
        images=tuple(part for part in parts if isinstance(part, Image)),
        files=tuple(part for part in parts if isinstance(part, File)),
    )


def _part(block: types.ContentBlock) -> str | Media:
    content = block.resource if isinstance(block, types.EmbeddedResource) else block
    if isinstance(content, types.TextContent | types.TextResourceContents):
        return content.text
    if isinstance(content, types.ResourceLink):
        return content.model_dump_json(by_alias=True, exclude_none=True)
    with suppress(DefinitionError, ValueError):  # It is damaged, too large or of an unknown type.
        if media := _media(content):
            return media
    return wording.NOT_TEXT.format(kind=content.mime_type or "binary")


def _media(
    content: types.ImageContent | types.AudioContent | types.BlobResourceContents,
) -> Media | None:
    if not isinstance(content, types.BlobResourceContents):
        return Image.from_bytes(b64decode(content.data))  # Its bytes tell its type, not its label.
    data, name = b64decode(content.blob), unquote(urlsplit(content.uri).path)
    with suppress(DefinitionError):
        return Image.from_bytes(data)
    file = File.from_bytes(data, name=name, media_type=content.mime_type)
    is_document = file.media_type == PDF or "officedocument" in file.media_type or file.text
    return file if is_document else None
