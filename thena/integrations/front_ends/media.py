"""A tool's pictures and documents on their way to a client."""

from typing import Any

from msgspec.structs import replace

from thena.app.handle import Run
from thena.integrations.front_ends.scenes import Returned
from thena.recording.masking.names import MASK
from thena.values.media import File, Media


class Showcase:
    """Adds media to results until `room` bytes are used, since a client sends them all back."""

    def __init__(self, run: Run[Any], room: int) -> None:
        assert run._root
        self._media, self._mask, self._room = run._media, run._root.run.shared.mask, room

    def result(self, id: str, path: str, text: str) -> Returned:
        lines, shown = [text] if text else [], []
        for media in map(self._masked, self._media.get(path, ())):
            if (size := len(media.url or "") + len(media.data or b"") * 4 // 3) <= self._room:
                self._room -= size
                shown.append(media)
            else:
                name = media.name if isinstance(media, File) else "A picture"
                lines.append(f"[{name} is too large to show here.]")
        return Returned(id, "ok", "\n".join(lines), shown)

    def _masked(self, media: Media) -> Media:
        if media.url:
            media = replace(media, url=self._hidden(media.url))
        if isinstance(media, File):
            data = self._hidden(text).encode() if (text := media.text) else media.data
            return replace(media, name=self._hidden(media.name), data=data)
        return media

    def _hidden(self, text: str) -> str:
        return str(self._mask(text)) or MASK  # No part of a file may be empty.
