"""Pictures and documents on their way to a server, which may take only some, in some places."""

from base64 import b64encode
from collections.abc import Iterable

from msgspec.structs import replace

from thena import wording
from thena.errors import ProviderError
from thena.values.media import File, Media
from thena.values.messages import Message


def with_documents_as_text(message: Message) -> Message:
    """The message with its text files written out after its own text, as any model reads them."""
    texts, others = [message.content] if message.content else [], []
    for file in message.files:
        if (text := file.text) is None:
            others.append(file)
        else:
            texts.append(wording.DOCUMENT.format(name=file.name.replace('"', "'"), text=text))
    return replace(message, content="\n\n".join(texts), files=others)


def text_alone(result: Message) -> str:
    """The text of a result whose media follow it."""
    return result.content or (wording.MEDIA_FOLLOW if result.images or result.files else "")


def following(results: Iterable[Message]) -> list[Message]:
    """A user's message for each result with media, for where a result can't hold them itself."""
    return [
        replace(result, role="user", content=_source_of(result))
        for result in results
        if result.images or result.files
    ]


def url_of(media: Media) -> str:
    """Its own URL, or one that holds its bytes."""
    return media.url or f"data:{media.media_type};base64,{b64encode(media.data or b'').decode()}"


def unsendable(owner: str, media: Media, why: str) -> ProviderError:
    """The error for what a protocol has no form for. It shows no URL, which may hold a key."""
    what = f"the file {media.name!r}" if isinstance(media, File) else "an image"
    form = "by its URL" if media.url else f"of type {media.media_type}"
    return ProviderError(f"{owner} can't take {what} {form}: {why}")


def _source_of(result: Message) -> str:
    name = result.name or wording.UNNAMED_TOOL
    return wording.MEDIA_OF_RESULT.format(name=name, id=result.tool_call_id)
