"""A report, arranged so that a replay finds each model call at once."""

import re
from collections.abc import Iterator
from functools import cached_property
from os import PathLike

import msgspec
from msgspec import Struct

from thena.recording.entries import REPLIES, TRIES, Json
from thena.recording.reading import nodes, read_report
from thena.testing.fingerprints import RecordedRequests
from thena.values.messages import Message

NESTED_RUN = re.compile(r"(/[^/:\d][^/:]*)\.(\d+)'*:")


class Call(Struct):
    """One call of a model. `reply` is as it was before the plugins."""

    data: Json
    fingerprint: bytes
    reply: Json | None


class Recorded:
    """What every replay of one report shares.

    Attributes:
        chats: By a chat's path, the calls that its plugins made. A budget may have left it none.
        sent: What the user sent, by the path and the length of history at which it was heard.
        said: Everything that a model said.
    """

    def __init__(self, path: str | PathLike[str]) -> None:
        self.report, self.name = read_report(path), repr(str(path))
        self.chats: dict[str, list[Call]] = {}
        self.sent: dict[tuple[str, int], list[Message]] = {}
        self.said: set[str] = set()
        self._twins: dict[tuple[str, bytes], list[str]] = {}
        self._places = {place for n in nodes(self.report["root"]) for place in _places(n["path"])}
        if self.report["content"]:
            requests = RecordedRequests(self.report)
            for node in nodes(self.report["root"]):
                if node["kind"] == "chat":
                    self._add(node, requests)
                for key, texts in node["data"].items():
                    if (heard := re.fullmatch(r"heard_(\d+)", key)) and isinstance(texts, list):
                        messages = [Message("user", str(text)) for text in texts]
                        self.sent[node["path"], int(heard[1])] = messages

    def _add(self, node: Json, requests: RecordedRequests) -> None:
        path, chat, messages = node["path"], node["data"], self.report["messages"]
        calls = self.chats[path] = []
        for data in chat.get(TRIES, [chat | {"error": node["error"]}]):
            if request := data.get("request"):
                fingerprint = requests.fingerprint(request)
                self._twins.setdefault((_unnumbered(path), fingerprint), []).append(path)
                calls.append(Call(data, fingerprint, next(_replies(data, messages), None)))
        for data in (chat, *chat.get(TRIES, ())):
            self.said.update(reply["content"] for reply in _replies(data, messages))

    def twins(self, path: str, fingerprint: bytes) -> list[str]:
        """The chats that made this request here, whichever number their nested runs got."""
        is_known = self._places.issuperset(_places(path))
        return self._twins.get((_unnumbered(path), fingerprint), []) if is_known else []

    def question(self, path: str, number: int | None) -> tuple[Message, ...]:
        """What the model was asked about its reply. A budget may have kept that from being sent."""
        if (calls := self.chats.get(f"{path}/confirm{number}")) is None:
            return ()
        ranges = calls[0].data["request"]["messages"] if calls else []
        last = [index for ends in ranges[-2:] for index in range(*ends)[-2:]][-2:]
        asked = [self.report["messages"][n] for n in last] or [{"role": "user", "content": ""}]
        return tuple(Message(one["role"], one["content"]) for one in asked)

    @cached_property
    def only_passed_on(self) -> set[str]:
        """The masked answers that went to a model, whose request is compared, and no further."""
        calls = [call for calls in self.chats.values() for call in calls]
        output = msgspec.json.encode(self.report["root"]["data"].get("output"))
        sent, passed_on, at = self._sent(calls), set(), 0
        for call in calls:
            if call.reply and "masked" in call.data and not call.reply.get("tool_calls"):
                answer = call.reply["content"]
                # Most are sent in the order that they were said, so the search goes on from there.
                if (at := sent.find(answer, max(at, 0))) < 0:
                    at = sent.find(answer)
                if at >= 0 and msgspec.json.encode(answer)[1:-1] not in output:
                    passed_on.add(answer)
        return passed_on

    def _sent(self, calls: list[Call]) -> str:
        """The text of each message that any of the calls sent, once."""
        sent, done = [], 0
        for start, end in sorted(
            ends for call in calls for ends in call.data["request"]["messages"]
        ):
            sent += self.report["messages"][max(start, done) : end]
            done = max(done, end)
        return "\0".join(message["content"] for message in sent)


def _replies(data: Json, messages: list[Json]) -> Iterator[Json]:
    return (messages[data[form]] for form in REPLIES if data.get(form) is not None)


def _unnumbered(path: str) -> str:
    """A path without the numbers that nested runs got in the order that they started."""
    return NESTED_RUN.sub(r"\1:", path)


def _places(path: str) -> list[tuple[str, str]]:
    """Each nested run on a path, as its caller and its number."""
    return [(_unnumbered(path[: run.end(1)]), run[2]) for run in NESTED_RUN.finditer(path)]
