"""A small value that two masked requests share only if they are the same.

Each request repeats the history. So a history's digest is that of all but its last message,
digested with that message, and a request costs only what is new in it.
"""

from collections.abc import Iterable
from hashlib import blake2b

import msgspec

from thena.providers.base import ChatRequest
from thena.recording.entries import Json
from thena.recording.masking.nodes import Masker
from thena.recording.masking.secrets import Redact
from thena.recording.masking.values import encode_settled
from thena.recording.report.dedupe import whole_message


class RecordedRequests:
    """The fingerprints of a report's requests, whose messages are ranges of one table."""

    def __init__(self, report: Json) -> None:
        self._messages = [whole_message(report, index) for index in range(len(report["messages"]))]
        self._digests = [_digest(comparable(message)) for message in self._messages]
        self._tools = [*map(_digest, report["tools"])]
        self._chains: dict[tuple[bytes, int], list[bytes]] = {}  # By a range's past and its start.

    def fingerprint(self, request: Json) -> bytes:
        ranges, system, history = [(a, b) for a, b in request["messages"] if a < b], [], b""
        if ranges and self._messages[first := ranges[0][0]]["role"] == "system":
            system, ranges[0] = [self._digests[first]], (first + 1, ranges[0][1])
        for start, end in ranges:
            chain = self._chains.setdefault((history, start), [history])
            _extend(chain, self._digests[start + len(chain) - 1 : end])
            history = chain[end - start]
        return _fingerprint(system, history, self._tools[request["tools"]], request)


class AskedRequests:
    """The fingerprints of one run's requests, which are masked as a recorder would mask them."""

    def __init__(self, redact: Redact | None) -> None:
        self._masker = Masker(redact)
        self._digests: list[bytes] = []
        self._tools: list[bytes] = []
        self._chains: dict[int, list[bytes]] = {}  # By the tables' thread.

    def fingerprint(self, request: ChatRequest) -> bytes:
        tables = self._masker.tables
        tables.history(request.messages)
        tools = tables.tools.of(tuple(request.tools))
        added = tables.added()
        self._digests += (_digest(comparable(message)) for message in added.messages)
        self._tools += map(_digest, added.tools)
        [edit] = added.histories
        chain = edit.kept(self._chains)
        _extend(chain, (self._digests[number] for number in edit.adds))
        system = [self._digests[number] for number in edit.system]
        settings = self._masker.request(request, None, None)
        return _fingerprint(system, _last(chain), self._tools[tools], settings)

    def whole(self, request: ChatRequest) -> Json:
        """All of a request, masked."""
        messages = [*map(self._masker.message, request.messages)]
        return self._masker.request(request, messages, self._masker.tools(request.tools))

    def masked(self, value: object) -> object:
        return msgspec.json.decode(encode_settled(self._masker.value(value)))


def comparable(message: Json) -> Json:
    """A message without its agent's name, which no model reads, or reasoning, which few do."""
    return {key: value for key, value in message.items() if key not in ("agent", "reasoning")}


def canonical(value: object) -> bytes:
    """Equal for equal JSON. Unlike `==`, it tells 1 from true."""
    return msgspec.json.encode(value, order="sorted")


def _fingerprint(system: list[bytes], history: bytes, tools: bytes, settings: Json) -> bytes:
    """The system message stays out of the history, since it may change on every turn."""
    return _digest([system, history, tools, settings["sampling"], settings["output_schema"]])


def _extend(chain: list[bytes], messages: Iterable[bytes]) -> None:
    """Add the digest of the history up to each of these messages."""
    for message in messages:
        chain.append(_digest([_last(chain), message]))


def _last(chain: list[bytes]) -> bytes:
    return chain[-1] if chain else b""


def _digest(value: object) -> bytes:
    return blake2b(canonical(value), digest_size=16).digest()
