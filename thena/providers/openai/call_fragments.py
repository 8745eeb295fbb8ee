"""Streamed tool calls, put together although ids and indexes may be missing or all the same."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct, json

from thena.providers.http.faults import UNREADABLE


class Function(Struct, frozen=True, gc=False):
    """The name and the arguments of a call, or a piece of each."""

    name: str | None = None
    arguments: Any = None


class WireCall(Struct, gc=False):
    """A call as Chat Completions writes it, or a fragment of one."""

    id: str | int | None = None
    index: int | None = None
    function: Function | None = None
    extra_content: Any = None


NO_FUNCTION = Function()


class _Call(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []
    extra_content: Any = None
    is_echo: bool = False  # So far it only repeats the name of the call before it.


class Fragments:
    """The calls of one stream."""

    def __init__(self) -> None:
        self._calls: list[_Call] = []
        self._by_id: dict[str, _Call] = {}
        self._by_index: dict[int, _Call] = {}

    def take(self, fragments: Iterable[WireCall]) -> None:
        """Add each fragment to its call, or open a call with it."""
        for fragment in fragments:
            function, id = fragment.function or NO_FUNCTION, str(fragment.id or "")
            name, arguments = function.name or "", function.arguments
            if not isinstance(arguments, str):
                arguments = "" if arguments is None else json.encode(arguments).decode()
            call = self._continued(id, fragment.index, name)
            is_echo = call is not None and name == call.name and _is_complete(call)
            if call is None or is_echo:
                if not (id or name or arguments):
                    continue
                call = self._opened(_Call(id, is_echo=is_echo), fragment.index)
            if name != call.name:
                call.name += name
            if arguments:
                call.arguments.append(arguments)
                call.is_echo = False
            call.extra_content = fragment.extra_content or call.extra_content

    def joined(self) -> list[WireCall]:
        """The calls, as a reply that was not streamed would hold them."""
        return [
            WireCall(
                call.id, None, Function(call.name, "".join(call.arguments)), call.extra_content
            )
            for call in self._calls
            if not call.is_echo
        ]

    def _opened(self, call: _Call, index: int | None) -> _Call:
        self._calls.append(call)
        self._by_id[call.id] = call
        if index is not None:
            self._by_index[index] = call
        return call

    def _continued(self, id: str, index: int | None, name: str) -> _Call | None:
        """The call that a fragment adds to: by its index and id, by either, or else the latest."""
        at_index = None if index is None else self._by_index.get(index)
        is_new_id = id and id not in self._by_id
        is_new_index = name and index is not None and at_index is None
        if is_new_id or is_new_index or not self._calls:
            return None
        if at_index is not None and id in ("", at_index.id):
            call = at_index
        else:
            call = self._by_id[id] if id else self._calls[-1]
        is_rest_of_name = call.id and not id and not call.arguments
        names_another = name and call.name not in ("", name) and not is_rest_of_name
        return None if names_another else call


def _is_complete(call: _Call) -> bool:
    if not call.arguments or not call.arguments[-1].rstrip().endswith("}"):
        return False
    try:
        json.decode("".join(call.arguments))
    except UNREADABLE:
        return False
    return True
