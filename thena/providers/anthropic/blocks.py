"""A conversation as the content blocks of Anthropic's Messages API."""

from thena import wording
from thena.providers.wire.attachments import following, unsendable
from thena.providers.wire.history import Round
from thena.providers.wire.part_order import filled
from thena.providers.wire.provider import Body
from thena.values.media import PDF, Media
from thena.values.messages import Message, ToolCall

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp", None)  # A URL has no type.


def messages_of(round: Round) -> list[Body]:
    """The assistant's message, and the user's, which starts with the results."""
    said = _assistant_blocks(round.assistant) if round.assistant else []
    blocks = list(map(_result_block, round.results))
    for result in round.results:
        if result.is_error:  # The API refuses anything but text in one.
            for message in following([result]):
                blocks += _text(message.content), *_media_blocks(message)
    if user := round.user:
        if user.images or user.files:
            blocks += _media_blocks(user)
        if user.content.strip() or not blocks:
            blocks.append(_text(user.content if user.content.strip() else wording.DEFAULT_CUE))
    return _messages("assistant", said) + _messages("user", blocks)


def _messages(role: str, blocks: list[Body]) -> list[Body]:
    """Text alone goes as a string, since some chat templates print a list of blocks as it is."""
    is_text = len(blocks) == 1 and blocks[0].get("type") == "text"
    return [{"role": role, "content": blocks[0]["text"] if is_text else blocks}] if blocks else []


def _assistant_blocks(message: Message) -> list[Body]:
    blocks = []
    for fields, value in filled(message):
        if value is None:
            blocks.append(fields)
        elif isinstance(value, ToolCall):
            call = {"id": value.id, "name": value.name, "input": value.arguments}
            blocks.append({"type": "tool_use", **call, **fields})
        elif value.strip():
            blocks.append({"type": "text", "text": value})
    return blocks


def _result_block(result: Message) -> Body:
    block: Body = {"type": "tool_result", "tool_use_id": result.tool_call_id}
    if result.content.strip():
        block["content"] = result.content
    if result.is_error:
        block = {"content": wording.BLANK_ERROR, **block, "is_error": True}
    elif result.images or result.files:
        said = [_text(result.content)] if "content" in block else []
        block["content"] = said + _media_blocks(result)
    return block


def _media_blocks(message: Message) -> list[Body]:
    blocks: list[Body] = []
    for image in message.images:
        if image.media_type not in _PICTURES:
            raise unsendable("Anthropic", image, "it reads PNG, JPEG, GIF and WebP. Convert it.")
        blocks.append({"type": "image", "source": _source(image)})
    for file in message.files:
        if file.media_type != PDF:
            why = "it reads PDFs, and text that is no URL. Convert it, or download it."
            raise unsendable("Anthropic", file, why)
        blocks.append({"type": "document", "source": _source(file), "title": file.name})
    return blocks


def _source(media: Media) -> Body:
    held = {"type": "base64", "media_type": media.media_type, "data": media.data}
    return {"type": "url", "url": media.url} if media.url else held


def _text(text: str) -> Body:
    return {"type": "text", "text": text}
