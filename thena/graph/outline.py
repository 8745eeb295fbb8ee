"""A graph as plain data, and the digest by which a checkpoint knows it."""

from collections.abc import Iterator, Mapping
from hashlib import blake2s

import msgspec

from thena.values.results import NodeKind

# A graph that reuses its parts may be exponentially longer when it is written out in full.
_ALWAYS_WRITTEN_OUT = 10_000
_MOST_WRITTEN_OUT = 10_000_000


class Outline(msgspec.Struct, eq=False):
    """A step without its code. A step that is used twice has one outline, in two places.

    Attributes:
        kind: That of the step's record. A `seq` has no record, and so no kind.
        name: That of the step's record.
        steps: Those directly inside it. A branch's default comes last.
        routes: A branch's keys.
        tools: An agent's tools by name, each with the step that it runs if it is an `as_tool`.
        decider: The name of a branch's `select` or of a loop's `until`.
        limit: A loop's `max_iterations`, or the `concurrency` of an `each`.
        size: How many steps it has when it is written out in full.
    """

    kind: NodeKind | None
    name: str
    steps: "tuple[Outline, ...]" = ()
    routes: tuple[str, ...] = ()
    tools: "Mapping[str, Outline | None]" = {}
    decider: str = ""
    limit: int | None = None
    size: int = 1

    def __post_init__(self) -> None:
        self.size = 1 + sum(part.size for part in self.parts)

    @property
    def parts(self) -> "tuple[Outline, ...]":
        """Its steps, and those behind its tools."""
        return (*self.steps, *filter(None, self.tools.values()))


class Outlined:
    """What works out its outline as it is declared."""

    _outline: Outline


def outline_of(step: object) -> Outline:
    return step._outline if isinstance(step, Outlined) else Outline("function", name_of(step))


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def outline_digest(step: object) -> str:
    """A digest of a graph's nesting, and of the names of its steps, routes and tools."""
    outline = outline_of(step)
    digests: dict[Outline, str] = {}
    if outline.size > _ALWAYS_WRITTEN_OUT:
        by_parts = _digest_by_parts(outline, digests)
        if outline.size > 10 * sum(len(distinct.parts) for distinct in digests):
            return by_parts
    return _digest(list(_written_out(outline)))


def has_digest(step: object, saved: str | None) -> bool:
    """Whether a saved digest is this graph's. Version 1 checkpoints wrote every graph out."""
    outline = outline_of(step)
    return saved == _digest_by_parts(outline, {}) or (
        outline.size <= _MOST_WRITTEN_OUT and saved == _digest(list(_written_out(outline)))
    )


def _written_out(root: Outline) -> Iterator[tuple[object, ...]]:
    pending = [(0, root)]
    while pending:
        depth, outline = pending.pop()
        yield (depth, *_names(outline))
        pending += ((depth + 1, part) for part in reversed(outline.parts))


def _digest_by_parts(root: Outline, digests: dict[Outline, str]) -> str:
    """Digest each distinct outline once, into `digests`, from the digests of its parts."""
    pending = [root]
    while pending:
        if (outline := pending.pop()) in digests:
            continue
        if missing := [part for part in outline.parts if part not in digests]:
            pending += (outline, *missing)
        else:
            digests[outline] = _digest((*_names(outline), *map(digests.get, outline.parts)))
    return digests[root]


def _names(outline: Outline) -> tuple[object, ...]:
    return outline.kind, outline.name, outline.routes, sorted(outline.tools)


def _digest(value: object) -> str:
    return blake2s(msgspec.json.encode(value)).hexdigest()
