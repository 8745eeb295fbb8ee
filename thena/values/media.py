"""Pictures and documents, for a prompt or a tool's result.

The constructors check them, and not `__post_init__`, so that whatever was stored still opens.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import TypeAlias
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from thena.errors import DefinitionError
from thena.text import printable

MAX_BYTES = 50_000_000
PDF = "application/pdf"

# The formats that every provider takes: the media type, and the bytes found at an offset.
_SIGNATURES = (
    ("image/png", 0, b"\x89PNG\r\n\x1a\n"),
    ("image/jpeg", 0, b"\xff\xd8\xff"),
    ("image/gif", 0, b"GIF8"),
    ("image/webp", 8, b"WEBP"),
)

# The standard library's table differs between machines, and a request must not.
_OFFICE = "application/vnd.openxmlformats-officedocument"
_SUFFIXES = {
    PDF: (".pdf",),
    "text/plain": (".txt", ".text", ".log", ".rst"),
    "text/markdown": (".md", ".markdown"),
    "text/csv": (".csv",),
    "text/tab-separated-values": (".tsv",),
    "text/html": (".html", ".htm"),
    "text/xml": (".xml",),
    "application/json": (".json",),
    "application/jsonl": (".jsonl",),
    "application/yaml": (".yaml", ".yml"),
    f"{_OFFICE}.wordprocessingml.document": (".docx",),
    f"{_OFFICE}.spreadsheetml.sheet": (".xlsx",),
    f"{_OFFICE}.presentationml.presentation": (".pptx",),
}
_TYPES = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_is_text = re.compile(r"text/.+|application/(.+\+)?(json|jsonl|xml|yaml)").fullmatch


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A picture for a prompt or a result: its bytes, or a URL that the model's server fetches.

    A picture that is missing, empty, of an unknown type or over `max_bytes`, which is 50,000,000,
    raises `DefinitionError` as it is made.
    """

    data: bytes | None = None
    media_type: str | None = None
    url: str | None = None

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.data and self.media_type):
            raise DefinitionError("Make an Image with from_path, from_bytes or from_url.")

    def __repr__(self) -> str:
        return f"Image({self.url or f'{self.media_type}, {len(self.data or ())} bytes'})"

    @classmethod
    def from_bytes(
        cls, data: bytes, *, media_type: str | None = None, max_bytes: int = MAX_BYTES
    ) -> "Image":
        """A PNG, JPEG, GIF or WebP picture, or another kind whose `media_type` you name."""
        data = _checked("image", data, max_bytes)
        media_type = _stated(media_type) or _picture_type(data)
        if media_type is None:
            raise DefinitionError(
                "The image is not a PNG, JPEG, GIF or WebP. Convert it, pass media_type=, "
                "or use File for a document."
            )
        return cls(data=data, media_type=media_type)

    @classmethod
    def from_path(
        cls,
        path: str | os.PathLike[str],
        *,
        media_type: str | None = None,
        max_bytes: int = MAX_BYTES,
    ) -> "Image":
        """The picture in a file, read now."""
        with _read("Image", path, max_bytes) as data:
            return cls.from_bytes(data, media_type=media_type, max_bytes=max_bytes)

    @classmethod
    def from_url(cls, url: str) -> "Image":
        """A picture on the web. thena passes the URL on, and never fetches it."""
        _path_in("Image", url)
        return cls(url=url)


class File(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A PDF or another document: its bytes, or a URL that the model's server fetches.

    The known types are `.pdf`, `.docx`, `.xlsx` and `.pptx`, and as text `.txt`, `.text`, `.log`,
    `.rst`, `.md`, `.markdown`, `.csv`, `.tsv`, `.html`, `.htm`, `.xml`, `.json`, `.jsonl`, `.yaml`
    and `.yml`. Any other needs `media_type`, which is `"text/plain"` for source code.

    A file that is missing, empty, not what its name says, not in its `encoding` or over
    `max_bytes`, which is 50,000,000, raises `DefinitionError` as it is made.

    Attributes:
        data: The bytes. Those of a text document are UTF-8, and its lines end in a line feed.
        media_type: Such as `"application/pdf"`.
        name: What the model is told that it is called, which never includes a folder.
        url: Where it is, if there is no `data`.
    """

    data: bytes | None = None
    media_type: str
    name: str
    url: str | None = None

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.data) or not (self.media_type and self.name):
            raise DefinitionError("Make a File with from_path, from_bytes or from_url.")

    def __repr__(self) -> str:
        return (
            f"File({self.url or f'{self.name}, {self.media_type}, {len(self.data or ())} bytes'})"
        )

    @property
    def text(self) -> str | None:
        """The text of a text document, such as Markdown or CSV. `None` for a PDF or a URL."""
        is_text = self.data and _is_text(self.media_type)
        return (self.data or b"").decode(errors="replace") if is_text else None

    @classmethod
    def from_bytes(
        cls,
        data: bytes,
        *,
        name: str | None = None,
        media_type: str | None = None,
        encoding: str = "utf-8-sig",
        max_bytes: int = MAX_BYTES,
    ) -> "File":
        """A PDF, or a document whose `name` or `media_type` tells its type."""
        data = _checked("file", data, max_bytes)
        media_type = _document_type(data, _stated(media_type), name or "")
        if _is_text(media_type):
            data = _checked("file", _as_utf8(data, encoding), max_bytes)
        return cls(data=data, media_type=media_type, name=_bare(name or "", media_type))

    @classmethod
    def from_path(
        cls,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        media_type: str | None = None,
        encoding: str = "utf-8-sig",
        max_bytes: int = MAX_BYTES,
    ) -> "File":
        """The document in a file, read now. It has the file's name unless you give another."""
        with _read("File", path, max_bytes) as data:
            own = os.fspath(path)
            media_type = _document_type(data, _stated(media_type), own, name or "")
            return cls.from_bytes(
                data,
                name=name or own,
                media_type=media_type,
                encoding=encoding,
                max_bytes=max_bytes,
            )

    @classmethod
    def from_url(
        cls, url: str, *, name: str | None = None, media_type: str | None = None
    ) -> "File":
        """A document on the web: a PDF, unless its name or `media_type` says otherwise.

        thena passes the URL on, and never fetches it.
        """
        path = _path_in("File", url)
        media_type = _stated(media_type) or _named_type(name or "", path) or PDF
        return cls(url=url, media_type=media_type, name=_bare(name or path, media_type))


Media: TypeAlias = Image | File


@contextmanager
def _read(kind: str, path: str | os.PathLike[str], limit: int) -> Iterator[bytes]:
    """A file's bytes, within `limit`. An error in the block is given the file's name."""
    try:
        with open(os.fspath(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            _check_size(kind.lower(), size, limit)
            data = file.read(size + 1)
            if len(data) > size:  # A pipe has no size, and a file may be growing.
                data += file.read(limit - size)
        yield _checked(kind.lower(), data, limit)
    except (OSError, ValueError, TypeError, DefinitionError) as error:
        raise DefinitionError(f"{kind} {str(path)[:300]!r} can't be used. {error}") from None


def _check_size(noun: str, size: int, limit: int) -> None:
    if size > limit:
        raise DefinitionError(
            f"The {noun} is too large: the limit is {limit:,} bytes. Make it smaller, or raise "
            "max_bytes= if your model takes more."
        )


def _checked(noun: str, data: object, limit: int) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise DefinitionError(
            f"from_bytes takes bytes, not {type(data).__name__}. Encode text, or use from_path."
        )
    _check_size(noun, memoryview(data).nbytes, limit)
    if not data:
        raise DefinitionError(f"The {noun} is empty.")
    return bytes(data)


def _stated(media_type: str | None) -> str | None:
    """The type in a `Content-Type` header, unless that says only that it is unknown."""
    kind = (media_type or "").partition(";")[0].strip().lower()
    if kind and not re.fullmatch(r"[\w.+-]+/[\w.+-]+", kind, re.ASCII):
        raise DefinitionError(f'media_type={media_type!r:.60} is not a type such as "{PDF}".')
    return None if kind in ("", "application/octet-stream") else kind


def _picture_type(data: bytes) -> str | None:
    return next((kind for kind, at, mark in _SIGNATURES if data.startswith(mark, at)), None)


def _named_type(*names: str) -> str | None:
    suffixes = (PurePosixPath(name).suffix.lower() for name in names)
    return next(filter(None, map(_TYPES.get, suffixes)), None)


def _document_type(data: bytes, stated: str | None, *names: str) -> str:
    kind = stated or (PDF if data.startswith(b"%PDF-") else _named_type(*names))
    if kind is None and _picture_type(data):
        raise DefinitionError("The file is a picture. Use Image for it.")
    if kind is None:
        raise DefinitionError(
            f"The file is of an unknown type. The known ones are {' '.join(_TYPES)}. "
            'Pass a name= that ends in one, or media_type=, which is "text/plain" for any text.'
        )
    # Readers of PDFs let up to a kilobyte come before the mark.
    if (kind == PDF and b"%PDF" not in data[:1024]) or (_OFFICE in kind and data[:2] != b"PK"):
        raise DefinitionError(
            f"The file's content is not that of a {_SUFFIXES.get(kind, [kind])[0]} file. "
            "It may be damaged, encrypted or wrongly named."
        )
    return kind


def _as_utf8(data: bytes, encoding: str) -> bytes:
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
        if "\0" in text:
            raise UnicodeError("it holds a zero byte")
        return text.encode()
    except (UnicodeError, LookupError) as error:
        raise DefinitionError(
            f"The file can't be read as text ({error}). Save it as UTF-8, or pass its "
            'encoding=, such as "cp1252" or "utf-16".'
        ) from None


def _bare(name: str, media_type: str) -> str:
    """A name without its folders, which would tell a model's vendor about the user's machine."""
    last = printable(re.split(r"[/\\]", name)[-1])
    return last or "document" + _SUFFIXES.get(media_type, [""])[0]


def _path_in(kind: str, url: str) -> str:
    """The path in a URL. Raises unless a server could fetch the URL."""
    try:
        parts = urlsplit(url if isinstance(url, str) else "")
        if parts.scheme in ("http", "https") and parts.hostname:
            return unquote(parts.path)
    except ValueError:
        pass
    raise DefinitionError(
        f"{kind} URL {str(url)[:60]!r} is not http or https. Use from_path or from_bytes."
    )
