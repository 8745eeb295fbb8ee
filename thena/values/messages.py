"""A conversation: its messages, and the tool calls in them.

They hold only JSON values and so no cycle, which lets the garbage collector pass them by.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import force_setattr

from thena.errors import DefinitionError
from thena.text import encodable
from thena.values.media import File, Image, Media

Role: TypeAlias = Literal["system", "user", "assistant", "tool"]
Prompt: TypeAlias = str | Sequence[str | Image | File]


class ToolSpec(Struct, frozen=True):
    """What a model is told of a tool. `schema` is the JSON Schema of its arguments."""

    name: str
    description: str
    schema: dict[str, Any]


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A model's request to run a tool.

    A guard gets `arguments` after validation, at every depth: `"3"` has become `3`, defaults are
    filled in, and a `Decimal`, a date or a path is its exact text. A value with no JSON form is as
    the model wrote it, and such a default has no key. A guard changes them with
    `msgspec.structs.replace`, and they are validated again; it may not rename the call. If a
    validator gives another value after an approval, the call does not run.

    Attributes:
        id: Unique in a run. A provider may leave it empty, and the runner fills it in.
        name: The tool asked for.
        arguments: JSON values, by parameter name.
        source: `"rescued"` if the model wrote the call as text. Refuse those in `before_tool` to
            let only native calls reach a tool.
        error: What the model is told in place of a result, if the call is cut off or
            malformed. Such a call never runs.
    """

    id: str
    name: str
    arguments: dict[str, Any]
    source: Literal["native", "rescued"] = "native"
    error: str | None = None


# msgspec makes all of a class's fields keyword-only or none, so the options sit in a base.
class _ResultOptions(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    images: Sequence[Image] = ()
    files: Sequence[File] = ()


class ToolResult(_ResultOptions, frozen=True):
    """What the model reads after a call. Return one from a tool to choose the words.

    Attributes:
        content: The text.
        is_error: Whether it reports a failure.
        images: The pictures that go with the text.
        files: The documents that go with the text.
    """

    content: str
    is_error: bool = False

    def __post_init__(self) -> None:
        if type(self.content) is not str or not self.content.isascii():
            if not isinstance(self.content, str):
                raise DefinitionError("A ToolResult's content is text. Convert the value first.")
            force_setattr(self, "content", encodable(self.content))
        if self.images != () or self.files != ():
            _settle_media(self)


class _MessageOptions(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    agent: str | None = None
    images: Sequence[Image] = ()
    files: Sequence[File] = ()
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    name: str | None = None
    is_error: bool = False
    reasoning: str = ""
    opaque: Any = None
    origin: str | None = None
    window: Any = None


class Message(_MessageOptions, frozen=True):
    """One message of a history. A list of them survives a trip through `msgspec.json` whole.

    Attributes:
        role: Who speaks.
        content: The text.
        agent: The agent whose turn added the message.
        images: The pictures of a user message, or of a tool's result.
        files: The documents of either.
        tool_calls: The calls of an assistant message.
        tool_call_id: The call that a tool message answers.
        name: The tool that a tool message comes from.
        is_error: Whether a tool message reports a failure.
        reasoning: What the model thought before an assistant message.
        opaque: JSON that the provider needs back, such as signatures.
        origin: The provider that made the call ids, `reasoning` and `opaque`. No other is sent
            the last two.
        window: JSON that `context_window` keeps on a reply. No model is sent it.
    """

    role: Role
    content: str

    def __post_init__(self) -> None:
        if self.role not in ("user", "assistant", "tool", "system"):
            raise DefinitionError(
                f"A Message's role is system, user, assistant or tool, not {self.role!r}."
            )
        if type(self.content) is not str or not self.content.isascii():
            if not isinstance(self.content, str):
                raise DefinitionError(
                    "A Message's content is a string. Pass media as images= or files=."
                )
            force_setattr(self, "content", encodable(self.content))
        if type(self.tool_calls) is not tuple:
            force_setattr(self, "tool_calls", tuple(self.tool_calls))
        if self.images != () or self.files != ():
            _settle_media(self)


def _settle_media(holder: Message | ToolResult) -> None:
    for field, kind in (("images", Image), ("files", File)):
        given = getattr(holder, field)
        parts = tuple(given) if isinstance(given, Iterable) else (None,)
        if not all(isinstance(part, kind) for part in parts):
            raise DefinitionError(f"{field}= takes a list of {kind.__name__}s, not {given!r:.60}.")
        force_setattr(holder, field, parts)


def user_message(prompt: Prompt) -> Message:
    """The message that a run's prompt stands for."""
    if isinstance(prompt, str):
        return Message("user", prompt)
    if not isinstance(prompt, list | tuple) or not all(isinstance(p, str | Media) for p in prompt):
        raise DefinitionError(
            f"A prompt is a string, or a list of strings, Images and Files, "
            f"not {prompt!r:.60}. "
            "Pass earlier messages as history=, and other values as data=."
        )
    text = "\n\n".join(part for part in prompt if isinstance(part, str))
    images = [part for part in prompt if isinstance(part, Image)]
    return Message("user", text, images=images, files=[p for p in prompt if isinstance(p, File)])
