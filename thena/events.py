"""What a run tells those who watch it: plugins, `Run.events()`, the log and the report.

A path names one node of one run. It comes from the position in the graph and the iteration,
never from timing. The `data` and `error` of a node arrive as plain JSON values with secrets
masked; deltas are the model's text as it came.
"""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from thena.values.results import NodeKind

__all__ = [
    "Event",
    "NodeFinished",
    "NodeKind",
    "NodeStarted",
    "NodeStatus",
    "ReasoningDelta",
    "TextDelta",
]

NodeStatus: TypeAlias = Literal["ok", "error", "cancelled", "paused"]


class NodeStarted(Struct, frozen=True, tag=True, gc=False):
    """A node began. `parent` is the path of the node around it, or `None` for the run itself."""

    run_id: str
    path: str
    parent: str | None
    kind: NodeKind
    name: str
    data: dict[str, Any] = {}


class NodeFinished(Struct, frozen=True, tag=True, gc=False):
    """A node ended. `error` says why, when `status` is `"error"`.

    `data` is each listener's own copy, with the keys of the report format and your annotations.
    """

    run_id: str
    path: str
    kind: NodeKind
    name: str
    status: NodeStatus
    duration_ms: float
    data: dict[str, Any] = {}
    error: str | None = None


class TextDelta(Struct, frozen=True, tag=True, gc=False):
    """The next piece of what `agent` is saying."""

    run_id: str
    path: str
    agent: str
    text: str


class ReasoningDelta(Struct, frozen=True, tag=True, gc=False):
    """The next piece of `agent`'s reasoning."""

    run_id: str
    path: str
    agent: str
    text: str


Event: TypeAlias = NodeStarted | NodeFinished | TextDelta | ReasoningDelta
