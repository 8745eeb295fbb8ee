"""A history mostly grows at its end, so work on it is done once and extended."""

from collections.abc import Sequence


def shared_prefix(earlier: Sequence[object], later: Sequence[object]) -> int:
    """How many leading items two tuples, or two lists, have in common."""
    if later[: len(earlier)] == earlier:
        return len(earlier)
    pairs = enumerate(zip(earlier, later, strict=False))
    differing = (index for index, (old, new) in pairs if old is not new and old != new)
    return next(differing, min(len(earlier), len(later)))
