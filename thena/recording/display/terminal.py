"""A run's tree, drawn on stderr as it grows.

Lines are only ever added, and each says which run and which branch it belongs to, so the drawing
survives a pipe, a notebook and a thousand runs at once.
"""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from thena.events import Event, NodeFinished, NodeStarted
from thena.recording.entries import unpriced_calls
from thena.text import printable

MAX_TEXT = 400

# A piece of a line: its text, and the terminal's code for its look.
Piece: TypeAlias = tuple[str, str]
PLAIN, BOLD, DIM, RED, GREEN, YELLOW, MAGENTA, CYAN = "", "1", "2", "31", "32", "33", "35", "36"

_MARKS = {
    "ok": ("✓", GREEN),
    "error": ("✗", RED),
    "cancelled": ("⊘", YELLOW),
    "paused": ("‖", CYAN),
}
_LANES = {"parallel": "branch", "each": "item"}
_SHOWN_WHEN_VERBOSE = ("prompt", "arguments", "result", "raw")


@dataclass(slots=True)
class _Place:
    """Where an unfinished node is drawn. Its lane tells it from those that run beside it."""

    kind: str
    depth: int
    lane: tuple[str, ...]
    children: int = 0


class Tree:
    """Draws one run. With `verbose`, it also shows prompts, replies, arguments and results."""

    def __init__(self, *, verbose: bool) -> None:
        import structlog

        self._verbose = verbose
        self._places: dict[str | None, _Place] = {None: _Place("", -1, ())}
        self._stream = sys.stderr
        # Built by hand, it neither reads nor changes the application's structlog configuration.
        self._logger = structlog.BoundLogger(
            structlog.WriteLogger(self._stream), [self._render], {}
        )

    def draw(self, event: Event) -> None:
        """Add the lines for an event."""
        if isinstance(event, NodeStarted):
            place = self._places[event.path] = self._place_of(event)
            # A chat has no children, and its agent's line already shows that it is awaited.
            lines = [] if event.kind == "chat" else [_opening(event)]
            rail = "│  "
        elif isinstance(event, NodeFinished):
            place = self._places.pop(event.path)
            lines = [_closing(event)]
            rail = "│  " if event.kind == "chat" else "   "
        else:
            return
        if lines and place.lane:
            lines[0].append((f"  [{', '.join(place.lane)}]", MAGENTA))
        if self._verbose:
            lines += [[(f"{rail}{label}: ", DIM), (text, PLAIN)] for label, text in _content(event)]
        if lines:
            # A chat hangs on its agent's rail.
            depth = place.depth - (event.kind == "chat")
            self._logger.msg(margin=f"{_short(event.run_id)} {'│  ' * depth}", lines=lines)

    def _place_of(self, event: NodeStarted) -> _Place:
        parent = self._places[event.parent]
        parent.children += 1
        lane = parent.lane
        if parent.kind in _LANES:
            lane = (*lane, f"{_LANES[parent.kind]} {parent.children}")
        elif event.kind == "tool" and parent.children > 2:
            lane = (*lane, f"call {parent.children - 1}")
        return _Place(event.kind, parent.depth + 1, lane)

    def _render(self, _logger: object, _method: str, entry: Mapping[str, Any]) -> str:
        coloured = self._stream.isatty()
        return "\n".join(
            "".join(
                f"\x1b[{look}m{printable(piece)}\x1b[0m" if coloured and look else printable(piece)
                for piece, look in [(entry["margin"], DIM), *line]
            )
            for line in entry["lines"]
        )


def _opening(event: NodeStarted) -> list[Piece]:
    line = [("╭─ ", DIM), *_title(event)]
    if "iteration" in event.data:
        line.append((f"  iteration {event.data['iteration']}", DIM))
    return line


def _closing(event: NodeFinished) -> list[Piece]:
    mark, colour = _MARKS["cancelled" if _is_denied(event) else event.status]
    line = [("├─ " if event.kind == "chat" else "╰─ ", DIM), (f"{mark} ", colour), *_title(event)]
    line.append(("  " + " · ".join(_facts(event)), DIM))
    if event.error:
        line.append((f"  {_clipped(event.error)}", RED))
    return line


def _is_denied(event: NodeFinished) -> bool:
    return event.kind == "tool" and event.data.get("approved") is False


def _title(event: NodeStarted | NodeFinished) -> list[Piece]:
    kind = [] if event.name == event.kind else [(f"{event.kind} ", CYAN)]
    return [*kind, (_clipped(event.name), BOLD)]


def _facts(event: NodeFinished) -> Iterator[str]:
    data, milliseconds = event.data, event.duration_ms
    if event.kind == "workflow" and "status" in data:
        yield str(data["status"])
    elif event.status in ("cancelled", "paused"):
        yield event.status
    elif _is_denied(event):
        yield "denied"
    yield f"{milliseconds:.0f} ms" if milliseconds < 1000 else f"{milliseconds / 1000:.1f} s"
    match event.kind:
        case "workflow" if "usage" in data:
            yield _count(data["usage"]["chat_calls"], "chat")
            yield _count(data["usage"]["tool_calls"], "tool call")
            yield from _spending(data["usage"])
        case "chat":
            yield from _spending({**data, "unpriced_calls": unpriced_calls(data)})
            yield from _oddities(data)
        case "loop" if "iterations" in data:
            yield _count(data["iterations"], "iteration")
            if data.get("stopped_by"):
                yield f"stopped by {data['stopped_by']}"
        case "branch" if "route" in data:
            yield f"route {_clipped(data['route'])}"
        case "each" if "items" in data:
            yield _count(data["items"], "item")


def _spending(usage: Mapping[str, Any]) -> Iterator[str]:
    if usage.get("input_tokens") or usage.get("output_tokens"):
        yield f"{usage['input_tokens']:,} → {usage['output_tokens']:,} tokens"
    if usage.get("cost_usd"):
        yield f"{'≥ ' if usage.get('unpriced_calls') else ''}${usage['cost_usd']:.4f}"


def _oddities(chat: Mapping[str, Any]) -> Iterator[str]:
    if chat.get("tool_call_source") == "rescued":
        yield "rescued call"
    if chat.get("finish") in ("length", "refusal"):
        yield "cut off" if chat["finish"] == "length" else "refused"
    if (chat.get("attempts") or 1) > 1:
        yield f"{chat['attempts']} attempts"
    if chat.get("fallbacks"):
        yield _count(len(chat["fallbacks"]), "fallback")
    if chat.get("from_plugin"):
        yield "from a plugin"


def _content(event: NodeStarted | NodeFinished) -> Iterator[tuple[str, str]]:
    data = event.data
    if event.kind == "chat":
        reply = data.get("reply") or {}
        texts = {"reasoning": reply.get("reasoning"), "reply": reply.get("content")}
        yield from ((label, _clipped(text)) for label, text in texts.items() if text)
    elif event.kind in ("function", "workflow") and data.get("output") is not None:
        yield "output", _clipped(data["output"])
    yield from ((key, _clipped(data[key])) for key in _SHOWN_WHEN_VERBOSE if data.get(key))


def _clipped(value: object) -> str:
    text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:MAX_TEXT]}… ({len(text) - MAX_TEXT:,} more characters)"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def _short(run_id: str) -> str:
    """A random id by its start, and one that a person chose in full."""
    return run_id[:8] if len(run_id) > 12 and not run_id.strip("0123456789abcdef") else run_id
