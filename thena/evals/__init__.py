"""Did a change help? Cases, scores with intervals, and comparisons."""

from thena.evals.diffs import Diff, diff

__all__ = ["Diff", "diff"]
