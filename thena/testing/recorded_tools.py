"""The tool calls of a report, whose results stand in for the tools."""

import re
from functools import cached_property
from typing import Any

from thena.errors import ReplayError
from thena.recording.entries import MEDIA, Json
from thena.recording.reading import nodes, unpack_media
from thena.recording.report.dedupe import whole_message
from thena.testing.fingerprints import canonical
from thena.values.messages import ToolResult


class RecordedTools:
    """What every replay of one report shares.

    Attributes:
        calls: The node of each tool call, by its path.
    """

    def __init__(self, report: Json, name: str) -> None:
        self._report, self._name = report, name
        self.calls = {one["path"]: one for one in nodes(report["root"]) if one["kind"] == "tool"}

    def has_other_arguments(self, call: Json, changed: object) -> bool:
        """`changed` is what a hook, a person or a plugin has now put in place of the model's."""
        asked = self._asked.get(call["data"].get("call_id"))
        now, then = asked if changed is None else changed, call["data"].get("arguments")
        return canonical(now) != canonical(then)

    def result(self, call: Json) -> ToolResult:
        data, media = call["data"], dict[str, Any]()
        if data.get("attached"):
            if (index := self._told.get(data.get("call_id"))) is None:
                raise ReplayError(
                    f"The tool at {call['path']} returned media that no model was sent, so "
                    f'{self._name} lacks it. Replay the run with tools="real".'
                )
            message = whole_message(self._report, index)
            media = {key: [unpack_media(key, one) for one in message.get(key, ())] for key in MEDIA}
        return ToolResult(str(data["result"]), bool(data.get("is_error")), **media)

    @cached_property
    def last_turns(self) -> set[str]:
        """Of each run that was stopped, the step that began last. Its tools may have done that."""
        runs = (
            one for one in nodes(self._report["root"]) if one["data"].get("status") == "stopped"
        )
        return {max(_steps(run), key=lambda step: step["start_ms"])["path"] for run in runs}

    @cached_property
    def _asked(self) -> dict[object, Json]:
        chats = (one["data"] for one in nodes(self._report["root"]) if one["kind"] == "chat")
        replies = (self._report["messages"][n] for c in chats if (n := c.get("reply")) is not None)
        return {
            call["id"]: call["arguments"] for one in replies for call in one.get("tool_calls", ())
        }

    @cached_property
    def _told(self) -> dict[object, int]:
        """By a call's id, the first message that has its media."""
        messages = reversed([*enumerate(self._report["messages"])])
        return {one.get("tool_call_id"): n for n, one in messages if any(map(one.get, MEDIA))}


def is_under_a_tool(path: str) -> bool:
    """Whether a tool's own function ran this, with `ctx.run`."""
    return bool(re.search(r"/tool\d+/tool\.\d+'*:", path))


def _steps(node: Json) -> list[Json]:
    """A node and the steps under it, without their calls and nested runs."""
    start = len(node["path"]) + 1
    inner = (one for one in node["children"] if one["path"][start:][:1].isdigit())
    return [node, *(step for one in inner for step in _steps(one))]
