"""A run's result as a notebook shows it.

Styles are inline, and colours are inherited or translucent, to suit any notebook's theme.
"""

from collections.abc import Callable, Iterator, Sequence
from html import escape

from thena.text import readable
from thena.usage import Usage
from thena.values.messages import Message, ToolCall

# A notebook stores what it shows, so a long run is shown in part.
_FIRST_MESSAGES, _LAST_MESSAGES = 10, 40
_CHARACTERS = 4000

_TONES = {"user": "#8b6cf0", "assistant": "#3b82f6", "tool": "#16a06c", "error": "#e5484d"}
_TONES |= {"done": "#16a06c", "system": "#888", "output": "#888"}
_AMBER = "#c77700"
_PLAIN = "white-space:pre-wrap;overflow-wrap:anywhere"
_CODE = f"{_PLAIN};font:12px/1.5 ui-monospace,Menlo,Consolas,monospace"
_FRAME = "max-width:860px;padding:12px 14px;border:1px solid #8884;border-radius:10px"


class Card:
    """Writes HTML in which every value has been through `mask`."""

    def __init__(self, mask: Callable[[object], object]) -> None:
        self._mask = mask

    def of(
        self,
        status: str,
        usage: Usage,
        history: Sequence[Message],
        pending: Sequence[ToolCall],
        output: object,
    ) -> str:
        rest = history[_FIRST_MESSAGES:]
        parts = [_heading(status, "".join(f" · {figure}" for figure in _spent(usage)))]
        parts += map(self._message, history[:_FIRST_MESSAGES])
        if left_out := len(rest[:-_LAST_MESSAGES]):
            parts.append(_block("opacity:.7", f"… {left_out} more in result.history …"))
        parts += map(self._message, rest[-_LAST_MESSAGES:])
        for call in pending:
            arguments = _block(_CODE, self._shown(call.arguments))
            parts.append(_entry("waiting for approval", self._shown(call.name), arguments))
        if readable(output) not in ("", history[-1].content if history else ""):
            parts.append(_entry("output", "", _block(_PLAIN, self._shown(output))))
        card = _block(f"{_FRAME};font:14px/1.5 system-ui,sans-serif", *parts)
        # These keep MathJax from reading "$5 or $6" as a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{card}</div>'

    def _message(self, message: Message) -> str:
        shown, parts = self._shown, []
        if message.reasoning:
            reasoning = _block(_PLAIN, shown(message.reasoning))
            parts.append(f"<details><summary>Reasoning</summary>{reasoning}</details>")
        parts.append(_block(_CODE if message.role == "tool" else _PLAIN, shown(message.content)))
        for image in message.images:
            parts.append(_block(_CODE, f"Image: {shown(image.url or image.media_type)}"))
        parts += (_block(_CODE, f"File: {shown(file.url or file.name)}") for file in message.files)
        for call in message.tool_calls:
            mark = ' <b style="color:#d6409f">rescued</b>' if call.source == "rescued" else ""
            parts.append(
                _block(_CODE, f"→ <b>{shown(call.name)}</b> {shown(call.arguments)}{mark}")
            )
        title = "error" if message.is_error else message.role
        return _entry(title, shown(message.name or message.agent), *parts)

    def _shown(self, value: object) -> str:
        # Masked before it is cut, since half a secret would not be recognised.
        text = readable(self._mask(value))
        more = len(text) - _CHARACTERS
        return escape(f"{text[:_CHARACTERS]}… and {more:,} more characters" if more > 0 else text)


def _block(style: str, *parts: str) -> str:
    return f'<div style="{style}">{"".join(parts)}</div>'


def _heading(title: str, aside: str) -> str:
    bold = f'<b style="color:{_TONES.get(title, _AMBER)}">{escape(title)}</b>'
    return f'<div>{bold} <span style="opacity:.7">{aside}</span></div>'


def _entry(title: str, aside: str, *parts: str) -> str:
    style = f"margin-top:8px;padding:2px 10px;border-left:3px solid {_TONES.get(title, _AMBER)}"
    return _block(style, _block("font-size:12px", _heading(title, aside)), *parts)


def _spent(usage: Usage) -> Iterator[str]:
    figures = {
        "model call{s}": usage.chat_calls,
        "tool call{s}": usage.tool_calls,
        "token{s} in": usage.input_tokens,
        "token{s} out": usage.output_tokens,
        "call{s} without token counts": usage.unmetered_calls,
    }
    yield from (f"{n:,} {noun.format(s='s' * (n != 1))}" for noun, n in figures.items() if n)
    if usage.cost_usd:
        yield f"{'≥ ' if usage.unpriced_calls else ''}${usage.cost_usd:.4f}"
