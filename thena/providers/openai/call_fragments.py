"""Streamed tool calls, put together although ids and indexes may be missing or all the same."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct

from thena.providers.wire.calls import NO_FUNCTION, Function, WireCall, argument_texts


class _Call(Struct):
    id: str
    index: int | None
    name: str = ""
    arguments: list[str] = []
    extra_content: Any = None
    times_named: int = 0


def joined(fragments: Iterable[WireCall]) -> Iterator[WireCall]:
    """The calls, as a reply that was not streamed would hold them."""
    for call in _grouped(fragments):
        texts = argument_texts(call.arguments, is_one_call=bool(call.id) or call.index is not None)
        if len(texts) > call.times_named:  # Only a name can start another call.
            texts = ["".join(texts)]
        for text in texts:
            yield WireCall(call.id, Function(call.name, text), call.index, call.extra_content)
            call.extra_content = None


def _grouped(fragments: Iterable[WireCall]) -> list[_Call]:
    """Each fragment goes to its call: by its index and id, by either, or else to the latest."""
    calls: list[_Call] = []
    by_id: dict[str, _Call] = {}
    by_index: dict[int | None, _Call] = {}
    for fragment in fragments:
        function, id, index = (
            fragment.function or NO_FUNCTION,
            str(fragment.id or ""),
            fragment.index,
        )
        name, arguments = function.name or "", function.arguments
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = by_index.get(index) if index is not None else None
        is_new_index = name and index is not None and call is None
        if call is None or id not in ("", call.id):
            call = by_id.get(id) if id else calls[-1] if calls else None
        if call is None or is_new_index or (name and _is_another(fragment, name, call)):
            if not (id or name or arguments):
                continue
            call = by_id[id] = by_index[index] = _Call(id, index)
            calls.append(call)
        if name != call.name:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        call.times_named += name == call.name
        call.extra_content = fragment.extra_content or call.extra_content
    return calls


def _is_another(fragment: WireCall, name: str, call: _Call) -> bool:
    """Whether a fragment with a name starts a call, by that name or by a signature of its own."""
    if call.name in ("", name):
        is_signed_anew = fragment.extra_content not in (None, call.extra_content)
        return is_signed_anew and "".join(call.arguments[-1:]).endswith("}")
    is_rest_of_name = call.id and not fragment.id and not call.arguments
    return not is_rest_of_name
