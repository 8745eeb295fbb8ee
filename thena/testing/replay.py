"""A model that says what it said in a recorded run, as long as it is asked the same."""

import asyncio
import difflib
import re
from collections.abc import Iterator
from itertools import islice
from os import PathLike
from typing import Any, NoReturn

import msgspec

from thena.errors import ContextOverflowError, ProviderError, ReplayError
from thena.layers.replay import Recording
from thena.prefixes import shared_prefix
from thena.providers.base import ChatRequest, Reply
from thena.recording.entries import REPLIES, TRIES, Json, with_tries
from thena.recording.masking.nodes import Masker
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.reading import nodes, read_report, unpack_chat
from thena.text import printable
from thena.usage import Usage
from thena.values.messages import Message, ToolCall

_NESTED_RUN = re.compile(r"(/[^/:\d][^/:]*)\.(\d+)'*:")
_MAX_LINES = 60
_WIDTH = 160
_GRACE_SECONDS = 0.5
_UNMASK = "Record with a stand-in for the secret, or with redact=None on both the app and Replay."


class Replay(Recording):
    """Answers each model call from a report, by its path, while tools and hooks run for real.

    Pass it as `App(step, provider=Replay(path))`. It keeps no position, so it serves any number of
    runs. The first request that differs from the recorded one raises `ReplayError`.

    Args:
        report_path: A `report.json`, or its run's folder. It is read now.
        redact: What the run was recorded with, since requests are compared once masked.
    """

    model = "replay"

    def __init__(
        self, report_path: str | PathLike[str], *, redact: Redact | None = redact_secrets
    ) -> None:
        self._report = read_report(report_path)
        self._name = repr(str(report_path))
        if not self._report["content"]:
            raise ReplayError(
                f"The report {self._name} has no content, so it can't be replayed. "
                "Record the run again, without Report(content=False)."
            )
        self._redact = redact
        self._chats = {n["path"]: n for n in nodes(self._report["root"]) if n["kind"] == "chat"}
        self._twins: dict[str, list[Json]] = {}
        for path, node in self._chats.items():
            self._twins.setdefault(_unnumbered(path), []).append(node)
        self._places = {place for n in nodes(self._report["root"]) for place in _places(n["path"])}
        self._calls = [call for chat in self._chats.values() for call in with_tries(chat["data"])]
        replies = [c[form] for c in self._calls for form in REPLIES if c.get(form) is not None]
        self._said = {self._report["messages"][index]["content"] for index in replies}

    async def replay(
        self, request: ChatRequest, used: dict[Any, Any]
    ) -> tuple[Reply, tuple[Message, ...]]:
        asked = self._masked(request)
        node = self._recorded(request.path, asked)
        chat = unpack_chat(self._report, self._next_try(node, used.get(node["path"], 0)))
        self._compare(request.path, _comparable(chat["request"]), asked)
        message = chat.get("received") or chat.get("reply")
        is_confirmation = node["path"].rpartition("/")[0] in self._chats  # Its answer is not used.
        if message and "masked" in chat and not is_confirmation:
            self._refuse_masked(request, message, chat["masked"])
        used[node["path"]] = used.get(node["path"], 0) + 1
        if message is None:
            await self._fail(request.path, chat)
        # A run may edit its history, and the next one needs the arguments as they were.
        calls = msgspec.json.encode(message.get("tool_calls", []))
        reply = Reply(
            message["content"],
            tool_calls=msgspec.json.decode(calls, type=tuple[ToolCall, ...]),
            usage=_usage(chat),
            finish=chat.get("finish") or "stop",
            reasoning=message.get("reasoning", ""),
            model=chat.get("model"),
        )
        return reply, self._question(node["path"], chat.get("confirmation"))

    def check_all_used(self, used: dict[Any, Any]) -> None:
        for path, node in self._chats.items():
            replies = [call for call in _calls(node) if call.get("reply") is not None]
            if replies and not node["data"].get("from_plugin") and used.get(path, 0) < len(replies):
                raise ReplayError(
                    f"The run ended without the model call at {path}, which {self._name} has a "
                    "reply to. Its course has changed. If that is meant, record the run again."
                )

    def _question(self, path: str, number: int | None) -> tuple[Message, ...]:
        """What the model was asked about its reply. A budget may have kept that from being sent."""
        if (node := self._chats.get(f"{path}/confirm{number}")) is None:
            return ()
        sent = unpack_chat(self._report, node["data"]).get("request") or {"messages": []}
        asked = tuple(Message(one["role"], one["content"]) for one in sent["messages"][-2:])
        return asked or (Message("user", ""),)

    def _recorded(self, path: str, asked: Json) -> Json:
        """The call at `path`, or the same in a nested run that was started in another order."""
        node, twins = self._chats.get(path), self._twins.get(_unnumbered(path), [])
        if (len(twins) > 1 or node is None) and self._places.issuperset(_places(path)):
            for twin in [node, *twins] if node else twins:
                calls = (call for call in with_tries(twin["data"]) if call.get("request"))
                if any(
                    _comparable(unpack_chat(self._report, c)["request"]) == asked for c in calls
                ):
                    return twin
        if node is None or not node["data"].get("request"):
            raise self._unrecorded(path)
        return node

    def _next_try(self, node: Json, made: int) -> Json:
        """The recorded call whose turn it is."""
        if TRIES not in node["data"]:
            return {**node["data"], "error": node["error"]}
        if made == len(tries := _calls(node)):
            raise ReplayError(
                f"At {node['path']}, the plugins call the model more than the {made} times in "
                f"{self._name}. If that is meant, record the run again."
            )
        return tries[made]

    def _refuse_masked(self, request: ChatRequest, reply: Json, masked: list[str]) -> None:
        """Raise if the masks in a reply would change what a tool gets, or what the run gives."""
        if "arguments" in masked:
            raise ReplayError(
                f"At {request.path}, the recorded arguments of a tool call were masked, so the "
                f"tool can't be run with them. {_UNMASK}"
            )
        if reply.get("tool_calls"):
            return
        if request.output_schema or not self._is_only_passed_on(reply["content"]):
            raise ReplayError(
                f"At {request.path}, a part of the recorded answer was masked as a secret, so "
                f"the replay could give another output. {_UNMASK}"
            )

    def _is_only_passed_on(self, answer: str) -> bool:
        """Whether an answer went to a model, whose request is compared, and not into the output."""
        output = msgspec.json.encode(self._report["root"]["data"].get("output"))
        if msgspec.json.encode(answer)[1:-1] in output:
            return False
        requests = (call["request"] for call in self._calls if call.get("request"))
        sent = {index for one in requests for ends in one["messages"] for index in range(*ends)}
        return any(answer in self._report["messages"][index]["content"] for index in sent)

    def _masked(self, request: ChatRequest) -> Json:
        masker = Masker(self._redact and self._mask)
        asked = {"messages": map(masker.message, request.messages)}
        rest = masker.settings(msgspec.structs.asdict(request))
        return _comparable(asked | {"tools": masker.tools(request.tools)} | rest)

    def _compare(self, path: str, before: Json, after: Json) -> None:
        if before != after:
            raise ReplayError(
                f"The request at {path} differs from its recording in {self._name}.\n\n"
                f"{_difference(list(_lines(before)), list(_lines(after)))}\n\n"
                "If the change is meant, record the run again."
            )

    def _mask(self, text: str) -> str:
        """A replayed answer is already masked, and a second pass might change it."""
        assert self._redact
        return text if text in self._said else self._redact(text)

    async def _fail(self, path: str, chat: Json) -> NoReturn:
        """End a call as the recorded one ended, without a reply."""
        if chat.get("error"):
            kind, _, words = chat["error"].partition(": ")
            error = ContextOverflowError if kind == "ContextOverflowError" else ProviderError
            raise error(words, status=chat.get("http_status"))
        # What cancelled it, such as a sibling's failure or max_seconds, gets the time to recur.
        await asyncio.sleep(self._report["duration_ms"] / 1000 + _GRACE_SECONDS)
        raise ReplayError(
            f"The call at {path} was cancelled in {self._name}, so it has no reply. "
            "Record a run that finishes."
        )

    def _unrecorded(self, path: str) -> ReplayError:
        answered = [known for known, chat in self._chats.items() if chat["data"].get("request")]
        nearest = difflib.get_close_matches(path, answered, n=1, cutoff=0)
        hint = f"The nearest is at {nearest[0]}" if nearest else "It has none at all"
        return ReplayError(
            f"The report {self._name} has no model call at {path}. {hint}. The graph, a name in "
            "it or the run's course has changed. If that is meant, record the run again."
        )


def _calls(chat: Json) -> list[Json]:
    """The data of each call that a chat made of its model."""
    return [one for one in chat["data"].get(TRIES, [chat["data"]]) if one.get("request")]


def _unnumbered(path: str) -> str:
    """A path without the numbers that nested runs got in the order that they started."""
    return _NESTED_RUN.sub(r"\1:", path)


def _places(path: str) -> list[tuple[str, str]]:
    """Each nested run on a path, as its caller and its number."""
    return [(_unnumbered(path[: run.end(1)]), run[2]) for run in _NESTED_RUN.finditer(path)]


def _usage(chat: Json) -> Usage | None:
    if chat.get("input_tokens") is None:
        return None
    fields = ("input_tokens", "output_tokens", "cached_tokens", "cost_usd")
    return msgspec.convert({name: chat.get(name) or 0 for name in fields}, Usage)


def _comparable(request: Json) -> Json:
    """A request without agents' names, which no model reads, or reasoning, which few do."""
    messages = [
        {key: value for key, value in message.items() if key not in ("agent", "reasoning")}
        for message in request["messages"]
    ]
    return request | {"messages": messages}


def _lines(request: Json) -> Iterator[str]:
    """A request as lines to compare, each of which says what it is part of."""
    for message in request["messages"]:
        rest = {key: value for key, value in message.items() if key not in ("role", "content")}
        lines = message["content"].split("\n") + (_json_lines(rest) if rest else [])
        yield from (f"{message['role']} | {line}" for line in lines)
        yield ""
    for tool in request["tools"]:
        yield from (f"tools: {tool['name']} | {line}" for line in _json_lines(tool))
    for part in ("sampling", "output_schema"):
        if request[part]:
            yield from (f"{part} | {line}" for line in _json_lines(request[part]))


def _json_lines(value: object) -> list[str]:
    return msgspec.json.format(msgspec.json.encode(value)).decode().split("\n")


def _difference(before: list[str], after: list[str]) -> str:
    """A unified diff that starts at the first change, and shows a long line where it changed."""
    line = shared_prefix(before, after)
    old, new = (lines[line] if line < len(lines) else "" for lines in (before, after))
    column = shared_prefix(old, new)
    window = slice(max(line - 2, 0), line + _MAX_LINES * 10)
    diff = difflib.unified_diff(before[window], after[window], "recorded", "now", n=2, lineterm="")
    shown = [
        entry[0] + _clipped(entry[1:], column if entry[1:] in (old, new) else 0)
        for entry in islice(diff, _MAX_LINES)
        if not entry.startswith("@@")
    ]
    return "\n".join(printable(entry) for entry in shown)


def _clipped(line: str, column: int) -> str:
    if column > _WIDTH - 40:
        line = f"{line[:30]}…{line[column - 40 :]}"
    return line if len(line) <= _WIDTH else f"{line[:_WIDTH]}…"
