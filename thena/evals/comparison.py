"""Two evaluations, paired case by case."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import isclose
from statistics import fmean
from typing import Literal

from thena.errors import DefinitionError
from thena.evals import tables
from thena.evals.results import Evaluation, Trial, extent
from thena.evals.statistics import Interval, difference_interval

_DETECTABLE = 2.8 / (2 * 1.96)  # In widths of the interval.


@dataclass(frozen=True, kw_only=True)
class Change:
    """How one scorer's result moved, on the cases that both sides have.

    Attributes:
        before: The mean before.
        after: The mean after.
        difference: After less before.
        interval: Its 95% interval, as `(low, high)`.
        verdict: `"unclear"` if the interval holds 0, which does not say that the two are equal.
        regressed: The names of the cases that score less, the largest loss first.
        improved: Those that score more, the largest gain first.
    """

    before: float
    after: float
    difference: float
    interval: Interval
    verdict: Literal["better", "worse", "unclear"]
    regressed: list[str]
    improved: list[str]


class Comparison(Mapping[str, Change]):
    """A `Change` for each scorer that both sides have. It prints as a table.

    If a scorer goes below 0, a failure counts as its lowest score on either side, and not as 0.

    Attributes:
        before: The first evaluation.
        after: The second.
        paired: The names of the cases that both have.
        only_before: Those that only the first has, which count for nothing.
        only_after: Those that only the second has.
        edited: The paired cases whose prompt or `expected` is not the same on both sides.
    """

    def __init__(self, before: Evaluation, after: Evaluation) -> None:
        self.before, self.after = before, after
        old, new = ({c.name: (c.prompt, c.expected) for c in s.cases} for s in (before, after))
        self.paired = [name for name in old if name in new]
        self.only_before = [name for name in old if name not in new]
        self.only_after = [name for name in new if name not in old]
        # An evaluation without content has no prompts.
        self.edited = [n for n in self.paired if old[n][0] and new[n][0] and old[n] != new[n]]
        scorers = [name for name in before.scorers if name in after.scorers]
        trials = [trial for case in before.cases + after.cases for trial in case.trials]
        self._floors = {name: min([0.0, *(t.scores[name] for t in trials)]) for name in scorers}
        if not (self.paired and scorers):
            lacking = "scorer" if self.paired else "case"
            raise DefinitionError(
                f"compare: the evaluations have no {lacking} in common. "
                f"{' '.join(caveats(self))} Use the same names on both sides."
            )
        self._changes = {name: _change(self, name) for name in scorers}

    def __getitem__(self, scorer: str) -> Change:
        return self._changes[scorer]

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes)

    def __len__(self) -> int:
        return len(self._changes)

    def __repr__(self) -> str:
        return tables.for_terminal(summary(self), self._notes())

    def _repr_html_(self) -> str:
        return tables.for_notebook(summary(self), self._notes())

    def _notes(self) -> list[str]:
        regressed = [
            f"Regressed on {name!r}: {tables.quoted(change.regressed)}."
            for name, change in self.items()
            if change.regressed
        ]
        return [*regressed, *doubts(self), *caveats(self), *extents(self)]


def compared_score(comparison: Comparison, scorer: str, trial: Trial) -> float:
    """A trial's score, unless that is the 0 of a failure, which must not beat an answer."""
    has_failed = trial.error is not None or scorer in trial.scorer_errors
    return comparison._floors[scorer] if has_failed else trial.scores[scorer]


def _change(comparison: Comparison, scorer: str) -> Change:
    def means(side: Evaluation) -> list[float]:
        trials = {case.name: case.trials for case in side.cases}
        return [fmean(map(score, trials[name])) for name in names]

    names, score = comparison.paired, partial(compared_score, comparison, scorer)
    old, new = means(comparison.before), means(comparison.after)
    # Sums in another order differ in their last digits, which is no change.
    moves = [0.0 if isclose(a, b, rel_tol=1e-12) else b - a for a, b in zip(old, new, strict=True)]
    low, high = difference_interval(moves, scale=max(1.0, *map(abs, old + new)))
    if min(old + new) >= 0 and max(old + new) <= 1:
        low, high = max(low, -1.0), min(high, 1.0)
    largest_first = sorted(zip(names, moves, strict=True), key=lambda pair: -abs(pair[1]))
    return Change(
        before=fmean(old),
        after=fmean(new),
        difference=fmean(moves),
        interval=(low, high),
        verdict="better" if low > 0 else "worse" if high < 0 else "unclear",
        regressed=[name for name, move in largest_first if move < 0],
        improved=[name for name, move in largest_first if move > 0],
    )


def summary(comparison: Comparison) -> list[list[str]]:
    """A heading, and a row for each scorer."""
    heading = ["Scorer", "Verdict", "Before", "After", "Difference", "95% interval"]
    rows = [[*heading, "Regressed", "Improved"]]
    for name, change in comparison.items():
        means = map(tables.figure, (change.before, change.after))
        move = tables.figure(change.difference, "+"), tables.between(change.interval, "+")
        counts = str(len(change.regressed)), str(len(change.improved))
        rows.append([name, change.verdict, *means, *move, *counts])
    return rows


def doubts(comparison: Comparison) -> list[str]:
    """For each unclear verdict, roughly the least difference that 80% power would find."""
    lines, count = [], len(comparison.paired)
    for name, change in comparison.items():
        if change.verdict == "unclear":
            least = tables.figure((change.interval[1] - change.interval[0]) * _DETECTABLE)
            reason = f"With {count} cases, a difference under about {least} is often missed"
            reason = reason if count >= 6 else "A verdict needs at least six cases that differ"
            lines.append(f"Unclear on {name!r} does not mean equal. {reason}.")
    return lines


def caveats(comparison: Comparison) -> list[str]:
    """What the two sides do not share, and where a 0 is no scorer's own."""
    old, new = comparison.before.scorers, comparison.after.scorers
    lists = {
        "Cases only before": comparison.only_before,
        "Cases only after": comparison.only_after,
        "Cases whose prompt or expected value was edited": comparison.edited,
        "Scorers only before": [name for name in old if name not in new],
        "Scorers only after": [name for name in new if name not in old],
        "Cases with a failure before": [*dict.fromkeys(f.case for f in comparison.before.failures)],
        "Cases with a failure after": [*dict.fromkeys(f.case for f in comparison.after.failures)],
    }
    lines = [f"{label}: {tables.quoted(names)}." for label, names in lists.items() if names]
    failed = {f.scorer for side in (comparison.before, comparison.after) for f in side.failures}
    return lines + [
        f"On {name!r} a failure counts here as the lowest score, {tables.figure(floor)}."
        for name, floor in comparison._floors.items()
        if floor and failed & {name, None}
    ]


def extents(comparison: Comparison) -> list[str]:
    return [f"Before: {extent(comparison.before)}", f"After: {extent(comparison.after)}"]
