"""The conversation that a stored run has come to, read without its graph. Messages stay JSON.

A turn reaches the saved conversation only as it ends, and a branch only as its `parallel` does.
What was interrupted before that is rebuilt from the results.
"""

import json
import re
from collections import defaultdict
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

import msgspec
from msgspec.structs import replace

from thena.durable.format import THREAD, Progress
from thena.durable.refusals import without_refused
from thena.durable.values.codec import encoded
from thena.errors import DefinitionError
from thena.graph.conversation import Scope
from thena.graph.tools import EditedResult
from thena.runner.tools import OUTCOME_UNKNOWN, denial
from thena.runner.transcript import NOT_RUN, result_message
from thena.values.messages import Message, ToolResult


def heritage(thread: Progress, root: str) -> Progress:
    """What a run at `root` has from its thread, before its own first entry."""
    scope, state = saved_scope(thread, THREAD, Scope()), thread.texts.get(f"{THREAD}#state")
    messages: list[Any] = scope.history
    return Progress(
        settled=thread.settled,
        values={root: {"filed": scope.filed}},
        lists={root: {"history": [(0, messages)], "memory": [(0, scope.memory)]}},
        inherited={f"{root}#state": state} if state else {},
        call_ids=[call["id"] for message in messages for call in message.get("tool_calls", ())],
    )


def saved_scope(progress: Progress, path: str, start: Scope) -> Scope:
    """The conversation that began as `start`, as it was last saved under `path`."""

    def listed(field: str) -> list[Any]:
        kept, added = progress.edited(path, field, items := getattr(start, field))
        return [*items[:kept], *added]

    filed = progress.values.get(path, {}).get("filed", start.filed)
    return Scope(listed("history"), listed("memory"), dict(filed))


def work_so_far(progress: Progress) -> Scope:
    """The run's conversation with all its finished work, and its interrupted tools as unknown."""
    scope = saved_scope(progress, progress.root, Scope())
    if progress.ending.is_final:
        return scope
    inside = reached(progress)

    def complete(scope: Scope, path: str) -> None:
        if path in progress.results or f"{path}/items" in progress.results:
            return  # The items of an `each` have conversations of their own.
        scope.history += json.loads(encoded(_interrupted_turn(progress, path)))
        start = scope.fork()
        steps = (f"{path}/{name}" for name in inside[path] if is_step(name))
        for step in steps:
            if step not in progress.results or step in progress.lists:
                complete(branch := saved_scope(progress, step, start), step)
                with suppress(DefinitionError):  # The run could not have merged it either.
                    scope.merge(branch, start, step)

    complete(scope, progress.root)
    if progress.thread:
        scope.history = without_refused(progress, scope.history)
    scope.history += progress.edited(progress.root, "unheard")[1]
    return scope


def reached(progress: Progress) -> defaultdict[str, list[str]]:
    """By path, the last parts of the paths directly under it that the run has come to, in order."""
    inside = defaultdict[str, list[str]](list)
    paths = {*progress.begun_paths, *progress.results, *progress.values, *progress.pending}
    for path in paths:
        outer = path.rpartition("/")[0]
        while "/" in outer and outer not in paths and not re.search(r"/tool\d+$", outer):
            outer = outer.rpartition("/")[0]  # A step's name may have a slash in it.
        inside[outer].append(path.removeprefix(f"{outer}/"))
    for names in inside.values():
        names.sort(key=lambda name: [*map(int, re.findall(r"\d+", name.partition(":")[0]))])
    return inside


def is_step(name: str) -> bool:
    """Whether the last part of a path is a step's, and not a call's or a nested run's."""
    return bool(re.match(r"[\d.]+:", name))


def last_reply(progress: Progress, path: str) -> Message | None:
    """The latest reply of the unfinished turn at `path`."""
    names = (f"{path}/reply{n}" for n in count(1))
    if not (saved := [*takewhile(progress.results.__contains__, names)]):
        return None
    parts = progress.results[saved[-1]]
    reply = (parts["tuple"] if isinstance(parts, dict) else parts)[0]
    return msgspec.convert(reply["message"], Message)


def _interrupted_turn(progress: Progress, path: str) -> list[Message]:
    """An answer is left out, since `after_response` has yet to accept it."""
    if not ((reply := last_reply(progress, path)) and reply.tool_calls):
        return []
    calls, results = list(reply.tool_calls), []
    for index, call in enumerate(calls):
        match progress.results.get(tool := f"{path}/tool{index}"):
            case {"edited": saved}:
                edited = msgspec.convert(saved, EditedResult)
                calls[index], result = replace(call, arguments=edited.arguments), edited.told()
            case {"result": saved}:
                result = msgspec.convert(saved, ToolResult)
            case _:
                result = OUTCOME_UNKNOWN if progress.begun.get(tool) else _unbegun(progress, tool)
                if progress.begun.get(tool) and (edit := progress.results.get(f"{tool}/edit")):
                    calls[index] = replace(call, arguments=edit["call"]["arguments"])
                    result = EditedResult.of(result, calls[index].arguments).told()
        results.append(result_message(call, result, reply.agent))
    return [replace(reply, tool_calls=tuple(calls)), *results]


def _unbegun(progress: Progress, tool: str) -> ToolResult:
    """An answer or a denial is the call's result, unless `after_tool` has yet to see it."""
    if not progress.values.get(tool, {}).get("has_after_tool"):
        match progress.results.get(f"{tool}/decision"):
            case {"result": answer}:
                return msgspec.convert(answer, ToolResult)
            case str() | False as reason:
                return denial(reason)
    return NOT_RUN
