"""A model that says what it said in a recorded run, as long as it is asked the same."""

import asyncio
import difflib
from collections import Counter
from collections.abc import Iterator
from os import PathLike
from typing import Literal, NoReturn

import msgspec

from thena.errors import (
    ContextOverflowError,
    DefinitionError,
    FatalToolError,
    ProviderError,
    ReplayError,
)
from thena.layers.replay import Playback, Recording
from thena.providers.base import ChatRequest, Reply
from thena.recording.entries import Json
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.reading import unpack_chat
from thena.runner.place import Place
from thena.testing.difference import difference
from thena.testing.fingerprints import AskedRequests
from thena.testing.recorded import Call, Recorded
from thena.testing.recorded_tools import RecordedTools, is_under_a_tool
from thena.usage import Usage
from thena.values.messages import Message, ToolCall, ToolResult

_GRACE_SECONDS = 0.5
_AGAIN = "If the change is meant, record the run again."
_UNMASK = "Record with a stand-in for the secret, or with redact=None on both the app and Replay."


class Replay(Recording):
    """Answers each model call from a report, by its path. Hooks, and by default tools, run.

    Pass it as `App(step, provider=Replay(path))`. It keeps no position, so it serves any number of
    runs. The first request that differs from the recorded one raises `ReplayError`, and so does a
    run that ends before the recorded one did.

    - Calls are matched by path, so record again after you rename or move a step. The runs that one
      callback nests are told apart by their requests, so give them different prompts.
    - A report with `content=False` is refused. So is a masked part of a call's arguments, of a
      typed answer, of the run's output, or of an answer that went to no other model. Other masked
      text comes back masked.
    - Recorded tokens count towards budgets, and a recorded failure is a `ProviderError`. HTTP
      retries, the failed members of a `Fallback`, `origin` and `opaque` are not replayed.
    - A plugin that calls the model several times gets each recorded reply or failure in turn.
    - A run that pauses or is resumed is not checked for the calls that it leaves out.
    - A run whose course came from timing, as under `max_seconds`, may take another.

    Args:
        report_path: A `report.json`, or its run's folder. It is read now.
        tools: With `"recorded"`, no tool runs, and its call gets the recorded result. So what a
            tool did to the state or the memory is not done. Guards, approvals and plugins work as
            ever, and `after_tool` sees the result that it made, but can't change it again. A
            call that a guard answered in the record gets that answer, even if the guard is gone.
        redact: What the run was recorded with, since requests are compared once masked.
    """

    model = "replay"

    def __init__(
        self,
        report_path: str | PathLike[str],
        *,
        tools: Literal["real", "recorded"] = "real",
        redact: Redact | None = redact_secrets,
    ) -> None:
        if tools not in ("real", "recorded"):
            raise DefinitionError(f'Replay: tools= takes "real" or "recorded", not {tools!r:.60}.')
        self._recorded, self._redact = Recorded(report_path), redact
        if not self._recorded.report["content"]:
            raise ReplayError(
                f"The report {self._recorded.name} has no content, so it can't be replayed. "
                "Record the run again, without Report(content=False)."
            )
        self.answers_tools, self._tools = tools == "recorded", None
        if self.answers_tools:
            self._tools = RecordedTools(self._recorded.report, self._recorded.name)
            results = (call["data"].get("result") for call in self._tools.calls.values())
            self._recorded.said.update(text for text in results if isinstance(text, str))

    def start(self) -> Playback:
        return _Playback(self._recorded, self._tools, self._redact and self._mask)

    def _mask(self, text: str) -> str:
        """A replayed answer is already masked, and a second pass might change it."""
        assert self._redact
        return text if text in self._recorded.said else self._redact(text)


class _Playback(Playback):
    """One run's way through a report."""

    def __init__(
        self, recorded: Recorded, tools: RecordedTools | None, redact: Redact | None
    ) -> None:
        self._tools = tools
        self._turns: dict[str, str] = {}  # For a turn's path, that of its recording.
        self._recorded, self._name, self._asked = recorded, recorded.name, AskedRequests(redact)
        self._matches: dict[str, str] = {}  # For a chat's path, that of its recording.
        self._made = Counter[str]()  # The calls that are used, by their recorded path.
        self._untried: dict[tuple[str, bytes], Iterator[str]] = {}  # Of each set of twins.

    async def reply(self, request: ChatRequest) -> tuple[Reply, tuple[Message, ...]]:
        fingerprint = self._asked.fingerprint(request)
        if request.path not in self._matches:
            self._matches[request.path] = self._match(request.path, fingerprint)
        path = self._matches[request.path]
        self._turns[request.path.rpartition("/")[0]] = path.rpartition("/")[0]
        call = self._next_call(path)
        if call.fingerprint != fingerprint:
            raise self._differing(request, call)
        chat, message = call.data, call.reply
        is_confirmation = path.rpartition("/")[0] in self._recorded.chats  # Its answer is not used.
        if message and "masked" in chat and not is_confirmation:
            self._refuse_masked(request, message, chat["masked"])
        self._made[path] += 1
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
        return reply, self._recorded.question(path, chat.get("confirmation"))

    async def result(self, at: Place) -> ToolResult:
        assert self._tools
        turn, _, position = at.path.rpartition("/")
        turn = self._turns.get(turn, turn)
        call = self._tools.calls.get(f"{turn}/{position}")
        if call is None or call["status"] == "paused" or call["data"].get("approved") is False:
            raise ReplayError(
                f"The tool at {at.path} did not run in {self._name}, so it has no result. {_AGAIN}"
            )
        if self._tools.has_other_arguments(call, self._asked.masked(at.record.get("arguments"))):
            raise ReplayError(
                f"The tool at {at.path} gets other arguments than in {self._name}. {_AGAIN}"
            )
        if "result" not in call["data"]:
            kind, _, words = (call["error"] or "").partition(": ")
            if kind == "FatalToolError":
                raise FatalToolError(words)
            if kind:
                raise RuntimeError(call["error"])
            await self._wait_to_be_cancelled(at.path)
        if turn in self._tools.last_turns:
            at.stop()
        return self._tools.result(call)

    def sent(self) -> dict[tuple[str, int], list[Message]]:
        return self._recorded.sent.copy()

    def check_all_used(self) -> None:
        for path, calls in self._recorded.chats.items():
            for call in () if self._tools and is_under_a_tool(path) else calls[self._made[path] :]:
                # One that was cancelled, or that a plugin answered, was never the model's to give.
                if (call.reply or call.data.get("error")) and not call.data.get("from_plugin"):
                    raise ReplayError(
                        f"The run ended without a model call at {path} that {self._name} has. "
                        "Its course has changed. If that is meant, record the run again."
                    )

    def _match(self, path: str, fingerprint: bytes) -> str:
        """The chat at `path`, or the same in a nested run that was started in another order."""
        calls = self._recorded.chats.get(path, [])
        if not self._made[path] and any(call.fingerprint == fingerprint for call in calls):
            return path
        if twins := self._recorded.twins(path, fingerprint):
            untried = self._untried.setdefault((twins[0], fingerprint), iter(twins))
            return next((twin for twin in untried if not self._made[twin]), path)
        return path

    def _next_call(self, path: str) -> Call:
        calls, made = self._recorded.chats.get(path), self._made[path]
        if not calls:
            raise self._unrecorded(path)
        if made == len(calls):
            times = "the one time" if made == 1 else f"the {made} times"
            raise ReplayError(
                f"At {path}, the plugins call the model more than {times} in {self._name}. "
                "If that is meant, record the run again."
            )
        return calls[made]

    def _refuse_masked(self, request: ChatRequest, reply: Json, masked: list[str]) -> None:
        """Raise if the masks in a reply would change what a tool gets, or what the run gives."""
        if "arguments" in masked and not self._tools:
            raise ReplayError(
                f"At {request.path}, the recorded arguments of a tool call were masked, so the "
                f"tool can't be run with them. {_UNMASK}"
            )
        if reply.get("tool_calls"):
            return
        if request.output_schema or reply["content"] not in self._recorded.only_passed_on:
            raise ReplayError(
                f"At {request.path}, a part of the recorded answer was masked as a secret, so "
                f"the replay could give another output. {_UNMASK}"
            )

    async def _fail(self, path: str, chat: Json) -> NoReturn:
        """End a call as the recorded one ended, without a reply."""
        if chat.get("error"):
            kind, _, words = chat["error"].partition(": ")
            error = ContextOverflowError if kind == "ContextOverflowError" else ProviderError
            raise error(words, status=chat.get("http_status"))
        await self._wait_to_be_cancelled(path)

    async def _wait_to_be_cancelled(self, path: str) -> NoReturn:
        """The cause, such as a sibling's failure or max_seconds, gets the time to recur."""
        await asyncio.sleep(self._recorded.report["duration_ms"] / 1000 + _GRACE_SECONDS)
        raise ReplayError(
            f"The call at {path} was cancelled in {self._name}, so it has no reply. "
            "Record a run that finishes."
        )

    def _differing(self, request: ChatRequest, call: Call) -> ReplayError:
        recorded = unpack_chat(self._recorded.report, call.data)["request"]
        return ReplayError(
            f"The request at {request.path} differs from its recording in {self._name}.\n\n"
            f"{difference(recorded, self._asked.whole(request))}\n\n"
            f"{_AGAIN}"
        )

    def _unrecorded(self, path: str) -> ReplayError:
        answered = [known for known, calls in self._recorded.chats.items() if calls]
        nearest = difflib.get_close_matches(path, answered, n=1, cutoff=0)
        hint = f"The nearest is at {nearest[0]}" if nearest else "It has none at all"
        return ReplayError(
            f"The report {self._name} has no model call at {path}. {hint}. The graph, a name in "
            "it or the run's course has changed. If that is meant, record the run again."
        )


def _usage(chat: Json) -> Usage | None:
    if chat.get("input_tokens") is None:
        return None
    fields = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "cost_usd")
    amounts = {name: chat.get(name) or 0 for name in fields}
    return msgspec.convert(amounts | {"unpriced_calls": int(chat.get("cost_usd") is None)}, Usage)
