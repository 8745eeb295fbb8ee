"""A run's result as a notebook shows it."""

from functools import cache
from typing import TYPE_CHECKING, Any

from thena.recording.display.html import page_source
from thena.recording.masking.secrets import Redact, redact_secrets
from thena.recording.masking.values import Snapshots
from thena.text import readable
from thena.values.budget import Usage
from thena.values.results import RunResult

if TYPE_CHECKING:
    from jinja2 import Template

# A notebook stores what it shows, so a long run is shown in part.
_FIRST_MESSAGES, _LAST_MESSAGES = 10, 40
_CHARACTERS = 4000


def result_html(result: RunResult[Any], *, redact: Redact | None = redact_secrets) -> str:
    """The status, usage and conversation of `result` as HTML, with `redact` applied to its text."""

    snapshots = Snapshots(redact)

    def shown(value: Any) -> str:
        # Masked before it is cut, since half a secret would not be recognised.
        text = readable(snapshots.value(value))
        more = len(text) - _CHARACTERS
        return f"{text[:_CHARACTERS]}… and {more:,} more characters" if more > 0 else text

    history = result.history
    opening, rest = history[:_FIRST_MESSAGES], history[_FIRST_MESSAGES:]
    last_said = history[-1].content if history else ""
    return _template().render(
        result=result,
        shown=shown,
        spent=_spent(result.usage),
        opening=opening,
        left_out=len(rest[:-_LAST_MESSAGES]),
        ending=rest[-_LAST_MESSAGES:],
        show_output=result.text not in ("", last_said),
    )


def _spent(usage: Usage) -> list[str]:
    figures = {
        "model call{s}": usage.chat_calls,
        "tool call{s}": usage.tool_calls,
        "token{s} in": usage.input_tokens,
        "token{s} out": usage.output_tokens,
        "call{s} without token counts": usage.unmetered_calls,
    }
    counts = [f"{n:,} {noun.format(s='s' * (n != 1))}" for noun, n in figures.items() if n]
    return [*counts, f"${usage.cost_usd:.4f}"] if usage.cost_usd else counts


@cache
def _template() -> "Template":
    from jinja2 import Environment

    return Environment(autoescape=True).from_string(page_source("result.html"))
