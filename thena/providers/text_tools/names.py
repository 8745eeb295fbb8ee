"""Tools whose names a server would refuse, under names that it takes.

Only the request that is sent has the other names. A reply may use either, and leaves with the real.
"""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace as with_settings
from hashlib import sha256

from msgspec.structs import replace

from thena.parsing.scanner import Markup
from thena.prefixes import shared_prefix
from thena.providers.base import ChatRequest, is_tool_name
from thena.values.messages import Message, ToolCall, ToolSpec

_LONGEST = 64
_HASH_LENGTH = 8


def names_in(request: ChatRequest) -> "Names | None":
    """How the request's tools are respelled, or `None` if every name fits as it is."""
    names: Names | None
    tools, names = request.memo.get(Names, ((), None))
    if tools is not request.tools and tools != request.tools:
        tools = request.tools
        names = None if all(is_tool_name(tool.name) for tool in tools) else Names(tools)
        request.memo[Names] = tools, names
    return names


class Names:
    """One set of tools under both their names, and one conversation as it is sent.

    Attributes:
        tools: The tools as a reply may name them: each as it is sent, then those that differ.
    """

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._sent = _spellings([tool.name for tool in tools])
        self._real = {sent: real for real, sent in self._sent.items()}
        self._declared = tuple(replace(tool, name=self._sent[tool.name]) for tool in tools)
        self.tools = (*self._declared, *(tool for tool in tools if not is_tool_name(tool.name)))
        self._history: tuple[Message, ...] = ()
        self._respelled: list[Message] = []

    def respelled(self, request: ChatRequest) -> ChatRequest:
        """The request to send. Only what is new in its history is looked at."""
        shared = shared_prefix(self._history, request.messages)
        self._respelled[shared:] = map(self._message, request.messages[shared:])
        self._history = request.messages
        messages, sampling = tuple(self._respelled), request.sampling
        if sampling.tool_choice in self._sent:
            sampling = with_settings(sampling, tool_choice=self._sent[sampling.tool_choice])
        return replace(request, messages=messages, tools=self._declared, sampling=sampling)

    def restored(self, calls: Sequence[ToolCall]) -> tuple[ToolCall, ...]:
        """A reply's calls under their real names."""
        return tuple(replace(call, name=self._real.get(call.name, call.name)) for call in calls)

    def restore_markup(self, parts: Sequence[str]) -> None:
        """Give the calls among a reply's parts their real names, so that they can be compared."""
        for part in parts:
            if isinstance(part, Markup):
                part.calls = self.restored(part.calls)

    def spellings_of(self, call: ToolCall) -> set[str]:
        """Each name that a call's tool goes by."""
        return {self._real.get(call.name, call.name), self._sent.get(call.name, call.name)}

    def _message(self, message: Message) -> Message:
        if not (message.tool_calls or message.name):
            return message
        calls = tuple(replace(call, name=self._name(call.name)) for call in message.tool_calls)
        return replace(message, tool_calls=calls, name=message.name and self._name(message.name))

    def _name(self, name: str) -> str:
        """A history may also name a tool of another agent's, or one that is gone."""
        return self._sent.get(name) or (name if is_tool_name(name) else _hashed(name, self._real))


def _spellings(names: Sequence[str]) -> dict[str, str]:
    """A distinct name that fits for each name, whatever their order. One that fits is kept."""
    plain = {name: name if is_tool_name(name) else _plain(name) for name in names}
    uses = Counter([*plain.values(), "auto", "none", "required"])  # These are choices of tool.
    spellings = {
        name: spelling
        for name, spelling in plain.items()
        if spelling == name or (name.isascii() and uses[spelling] == 1)
        if is_tool_name(spelling)
    }
    taken = set(spellings.values())
    for name in sorted(plain.keys() - spellings.keys()):
        spellings[name] = _hashed(name, taken)
        taken.add(spellings[name])
    return spellings


def _plain(name: str) -> str:
    """The parts of a name that fit. Gemini also wants a letter or `_` first."""
    plain = "_".join(re.findall(r"[A-Za-z0-9_-]+", name))
    return plain if re.match("[A-Za-z_]", plain) else f"tool_{plain}".removesuffix("_")


def _hashed(name: str, taken: Container[str]) -> str:
    stem, digest = _plain(name)[: _LONGEST - _HASH_LENGTH - 1], name
    while True:
        digest = sha256(digest.encode(errors="replace")).hexdigest()[:_HASH_LENGTH]
        if (spelling := f"{stem}_{digest}") not in taken:
            return spelling
