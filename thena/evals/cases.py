"""A case: one prompt, and what its scorers need to know."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from hashlib import sha256
from os import PathLike
from typing import Any

from thena.errors import DefinitionError, ReportError
from thena.recording.entries import MEDIA
from thena.recording.reading import nodes, read_report, unpack_media
from thena.recording.report.dedupe import whole_message
from thena.testing.recorded import NESTED_RUN
from thena.text import readable
from thena.values.media import File, Image
from thena.values.messages import Prompt, user_message


@dataclass(frozen=True)
class Case:
    """One task to score a graph on.

    Attributes:
        prompt: What the run is given.
        expected: Any value, for the scorers. The graph never sees it.
        name: What `compare` pairs it by. The default is the prompt's text.
        metadata: Anything else for the scorers, such as a file's other columns.
    """

    prompt: Prompt
    expected: Any = None
    _: KW_ONLY
    name: str = ""
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str | None):
            raise DefinitionError(f"Case: name= is text, not {self.name!r:.60}.")
        task = user_message(self.prompt)
        if not self.name:
            media: list[Image | File] = [*task.images, *task.files]
            marks = [sha256(part.data or str(part.url).encode()).hexdigest()[:8] for part in media]
            object.__setattr__(self, "name", " ".join([task.content, *marks]))

    @classmethod
    def from_report(
        cls, path: str | PathLike[str], *, expected: Any = None, name: str = ""
    ) -> "Case":
        """The prompt of a recorded run, as it was masked, without any conversation before it.

        A report has the prompt's pictures and documents only if a model was sent them.

        Args:
            path: The run's folder, or its `report.json`.
            expected: The default is the text of the run's output, if the run was `done`.
            name: The default is the run's id.

        Raises:
            ReportError: If the report can't be read, or was written without content.
        """
        report = read_report(path)
        facts = report["root"]["data"]
        if not report["content"] or "prompt" not in facts:
            raise ReportError(
                f"The report {str(path)!r} does not hold its prompt. "
                "Record the run with content=True, or write the Case yourself."
            )
        if expected is None and report["status"] == "done" and facts.get("output") is not None:
            expected = readable(facts["output"])
        text, media = facts["prompt"], _media(report, facts["prompt"])
        return cls([text, *media] if media else text, expected, name=name or report["run_id"])


def _media(report: dict[str, Any], text: str) -> list[Image | File]:
    """The pictures and documents that came with the prompt `text`.

    An earlier message or a nested run's prompt may have the same words, and other media.
    """
    messages = report["messages"]
    asked = [n for n, one in enumerate(messages) if (one["role"], one["content"]) == ("user", text)]
    chats = [node for node in nodes(report["root"]) if node["kind"] == "chat"]
    for chat in sorted(chats, key=lambda node: bool(NESTED_RUN.search(node["path"]))):
        for start, end in reversed(chat["data"].get("request", {}).get("messages", [])):
            if sent := asked[bisect_left(asked, start) : bisect_left(asked, end)]:
                message = whole_message(report, sent[-1])
                return [unpack_media(key, one) for key in MEDIA for one in message.get(key, ())]
    return []
