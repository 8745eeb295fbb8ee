"""What an evaluation came to. Every text in it has been masked."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from msgspec import Meta, Struct

from thena.evals import tables
from thena.evals.statistics import Interval, mean_interval
from thena.text import shortened
from thena.usage import Usage

RUNS = "runs"


class Trial(Struct, frozen=True, kw_only=True):
    """One run of one case.

    Attributes:
        run_id: The run's id, and the name of its folder in `runs/`.
        status: How the run ended.
        output: Its output as text.
        error: Why it scored 0 throughout, if it raised or was not `done`.
        scores: Each scorer's score.
        scorer_errors: Why a scorer gave no score, for which it has a 0.
        reasons: What a scorer's judges said.
        usage: What the run spent.
        judge_usage: What its judges spent.
    """

    run_id: Annotated[str, Meta(pattern=r"\A[A-Za-z0-9_-]{1,64}\Z")]
    status: str
    output: str = ""
    error: str | None = None
    scores: dict[str, float]
    scorer_errors: dict[str, str] = {}
    reasons: dict[str, str] = {}
    usage: Usage = Usage()
    judge_usage: Usage = Usage()


class CaseResult(Struct, frozen=True, kw_only=True):
    """A finished case: its `position` among those given, `name`, `prompt`, `expected`, `trials`."""

    position: int
    name: str
    prompt: str
    expected: Any = None
    trials: Annotated[list[Trial], Meta(min_length=1)]


@dataclass(frozen=True)
class Score:
    """One scorer's result.

    Attributes:
        mean: The mean over the cases.
        interval: Its 95% interval, as `(low, high)`.
        cases: Each case's mean over its repeats, by name.
    """

    mean: float
    interval: Interval
    cases: dict[str, float]


@dataclass(frozen=True)
class Failure:
    """A 0 that no scorer gave.

    Attributes:
        case: The case's name.
        run_id: The run.
        scorer: The scorer that failed, or `None` if the run did.
        error: What went wrong.
    """

    case: str
    run_id: str
    scorer: str | None
    error: str

    def __str__(self) -> str:
        where = "the run" if self.scorer is None else f"the scorer {self.scorer!r}"
        return f"{tables.quoted([self.case])}, {where}: {shortened(self.error, 200)}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation:
    """What `evaluate` and `load_evaluation` return. It prints as a table.

    Attributes:
        name: The graph's name.
        scorers: The scorers' names.
        repeats: How often each case ran.
        planned: How many cases it was given.
        cases: Those that finished, in the order given.
        folder: Where it is stored, if it is.
    """

    name: str
    scorers: list[str]
    repeats: int
    planned: int
    cases: list[CaseResult]
    folder: Path | None = None

    @property
    def finished(self) -> bool:
        """Whether every case has its scores. An interrupted evaluation has fewer."""
        return len(self.cases) == self.planned

    @cached_property
    def scores(self) -> dict[str, Score]:
        """Each scorer's result, by its name."""
        scores = {}
        for scorer in self.scorers:
            cases = {c.name: fmean(t.scores[scorer] for t in c.trials) for c in self.cases}
            means = list(cases.values())
            scores[scorer] = Score(fmean(means) if means else nan, mean_interval(means), cases)
        return scores

    @cached_property
    def failures(self) -> list[Failure]:
        """The runs that raised or were not `done`, and the scorers that gave no score."""
        return [
            Failure(case.name, trial.run_id, scorer, error)
            for case in self.cases
            for trial in case.trials
            for scorer, error in [(None, trial.error), *trial.scorer_errors.items()]
            if error is not None
        ]

    @property
    def usage(self) -> Usage:
        """What the runs of the finished cases spent."""
        return sum((trial.usage for case in self.cases for trial in case.trials), Usage())

    @property
    def judge_usage(self) -> Usage:
        """What their judges spent."""
        return sum((trial.judge_usage for case in self.cases for trial in case.trials), Usage())

    def __repr__(self) -> str:
        return tables.for_terminal(*self._summary())

    def _repr_html_(self) -> str:
        return tables.for_notebook(*self._summary())

    def _summary(self) -> tuple[list[list[str]], list[str]]:
        rows = [["Scorer", "Mean", "95% interval"]]
        for name, score in self.scores.items():
            rows.append([name, tables.figure(score.mean), tables.between(score.interval)])
        failed = tables.first_few([f"Failed: {failure}" for failure in self.failures])
        return rows, [extent(self), *failed]


def extent(evaluation: Evaluation) -> str:
    """How much ran, and what that cost."""
    cases = tables.counted(len(evaluation.cases), "case")
    if not evaluation.finished:
        cases = f"Unfinished, with {len(evaluation.cases)} of {evaluation.planned} cases"
    judged = evaluation.judge_usage
    judges = f", and the judges {tables.cost(judged)}" if judged.chat_calls else ""
    return (
        f"{cases}, {tables.counted(evaluation.repeats, 'run')} each, "
        f"{tables.counted(len(evaluation.failures), 'failure')}. "
        f"The runs spent {tables.cost(evaluation.usage)}{judges}."
    )


def run_folder(evaluation: Evaluation, trial: Trial) -> Path | None:
    """Where a trial's report is, if it is there. A committed baseline may have none."""
    folder = evaluation.folder and evaluation.folder / RUNS / trial.run_id
    return folder if folder and folder.is_dir() else None
