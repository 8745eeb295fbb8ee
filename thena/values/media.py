"""A picture in a prompt."""

from os import PathLike
from pathlib import Path

from msgspec import Struct

from thena.errors import DefinitionError

# The formats that every provider takes: the media type, and the bytes found at an offset.
_SIGNATURES = (
    ("image/png", 0, b"\x89PNG\r\n\x1a\n"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF8"),
    ("image/webp", 8, b"WEBP"),
)


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A picture for a prompt: its bytes, or a URL that the model's server fetches."""

    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.data and self.media_type):
            raise DefinitionError("Make an Image with from_path, from_bytes or from_url.")

    def __repr__(self) -> str:
        return f"Image({self.url or f'{self.media_type}, {len(self.data or ())} bytes'})"

    @classmethod
    def from_bytes(cls, data: bytes, *, media_type: str | None = None) -> "Image":
        """A PNG, JPEG, GIF or WebP picture, or another kind whose `media_type` you name."""
        found = (kind for kind, offset, mark in _SIGNATURES if data.startswith(mark, offset))
        media_type = media_type or next(found, None)
        if media_type is None or not data:
            raise DefinitionError(
                "The image is not a PNG, JPEG, GIF or WebP. Convert it, or pass media_type=."
            )
        return cls(data=bytes(data), media_type=media_type)

    @classmethod
    def from_path(cls, path: str | PathLike[str], *, media_type: str | None = None) -> "Image":
        """The picture in a file, read now."""
        try:
            return cls.from_bytes(Path(path).read_bytes(), media_type=media_type)
        except (OSError, DefinitionError) as error:
            raise DefinitionError(f"Image {str(path)!r} can't be used. {error}") from None

    @classmethod
    def from_url(cls, url: str) -> "Image":
        """A picture on the web. thena passes the URL on, and never fetches it."""
        if not url.lower().startswith(("http://", "https://")):
            raise DefinitionError(
                f"Image URL {url[:60]!r} is not http or https. Use from_path or from_bytes."
            )
        return cls(url=url)
