"""What a row of two runs holds, as two texts for each field."""

from collections.abc import Iterator
from hashlib import blake2s

import msgspec

from thena.evals.diff_rows import Row, Run
from thena.recording.entries import MEDIA, Json
from thena.testing.fingerprints import canonical

_ONLY_IF_CHANGED = ("name", "kind", "tools", "status", "is_error", "finish")


class Texts:
    """Each request repeats the history, so a message is spelled out only where it first comes."""

    def __init__(self, a: Run, b: Run) -> None:
        self._runs, self._shown = (a, b), set[tuple[bytes, bool, bool]]()

    def of(self, row: Row) -> Iterator[tuple[str, str, str]]:
        """Each field's name, and its text in either run."""
        old, new = self._runs[0].fields(row.a), self._runs[1].fields(row.b)
        is_chat = row.node["kind"] == "chat"
        for key in old | new:
            a, b = old.get(key), new.get(key)
            if is_chat and key == "messages":
                yield key, *self._messages(a, b, differ=key in row.changed)
            elif is_chat and key == "reply":
                yield key, _message(a), _message(b)
            elif key in row.changed or (key not in _ONLY_IF_CHANGED and (a or b)):
                yield key, _text(a), _text(b)

    def _messages(
        self, a: list[list[int]] | None, b: list[list[int]] | None, *, differ: bool
    ) -> tuple[str, str]:
        sent = self._runs[0].sent(a), self._runs[1].sent(b)
        ours, theirs = map(set, sent)
        keys = {text: (text, text in ours, text in theirs) for text in ours | theirs}

        def spelled(texts: list[bytes]) -> str:
            new = [text for text in texts if keys[text] not in self._shown]
            lines = [_message(msgspec.json.decode(text)) for text in new]
            earlier = [f"({len(texts) - len(new)} shown above)"] if len(new) < len(texts) else []
            return "\n".join(earlier + lines)

        old, new = spelled(sent[0]), spelled(sent[1])
        self._shown.update(keys.values())
        if differ and old == new:
            return old, f"{new}\n(not the same ones, or not in the same order)"
        return old, new


def _message(message: Json | None) -> str:
    if message is None:
        return ""
    lines = [message["content"]] if "content" in message else []
    for call in message.get("tool_calls", ()):
        lines.append(f"{call['name']}({canonical(call['arguments']).decode()})")
    for key in MEDIA:
        digests = (blake2s(canonical(one), digest_size=4) for one in message.get(key, ()))
        lines += (f"[{key[:-1]} {digest.hexdigest()}]" for digest in digests)
    role = f"{message['role']} (error)" if message.get("is_error") else message["role"]
    return f"{role}: " + "\n".join(lines)


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return msgspec.json.format(canonical(value)).decode()
