"""How far each step has come.

A step reads its frame and continues from there; a fresh frame is a start. It writes to the frame
straight after each effect, with no `await` in between, since a sibling may save at any `await`.
The field names are part of the checkpoint format.
"""

from typing import Any

from msgspec import Struct

from thena.durable.item_identity import Place
from thena.providers.base import Finish
from thena.values.messages import Message, ToolCall, ToolResult
from thena.values.results import StoppedBy


class RunFrame(Struct, gc=False):
    """A run, or a nested one."""

    stopped: bool = False
    shape: str | None = None  # A digest of the graph that was passed to `ctx.run`.


class Spent(Struct, gc=False):
    """A run's `Usage`, while it is still growing."""

    chat_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost_usd: float = 0.0
    unmetered_calls: int = 0


class Ledger(Struct, gc=False):
    """The tool calls of a run and of all its nested runs."""

    call_ids: list[str] = []
    pending: list[ToolCall] = []
    decisions: dict[str, bool | str] = {}


class StateFrame(Struct):
    state: Any = None


class LoopFrame(Struct, gc=False):
    iteration: int = 1
    fails: int = 0  # In a row, up to the iteration that was last counted.
    counted: int = 0
    stopped_by: StoppedBy | None = None


class BranchFrame(Struct):
    route: int | None = None


class EachFrame(Struct):
    items: tuple[Any, ...] | None = None
    places: dict[int, Place] | None = None  # Of the items that are parts of the state.


class ItemFrame(Struct):
    item: Any  # Saved again if its step changes it in place.


class TurnFrame(Struct, gc=False):
    """A turn's reply stays here, and enters the history only with all its results."""

    prompt: str | None = None  # As `before_prompt` left it, for the model call to come.
    repairs: tuple[Message, ...] = ()  # Each invalid answer, then what was wrong with it.
    reply: Message | None = None
    finish: Finish = "stop"
    said: Message | None = None  # The answer as stored, which a hook may yet replace.


class CallFrame(Struct, gc=False):
    call: ToolCall | None = None  # As `before_tool` left it.
    needs_approval: bool | None = None
    started: bool = False
    result: ToolResult | None = None
    final: bool = False  # Whether `after_tool` has seen the result.
