"""Running every case, and keeping each as it finishes."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Any

from thena.app.app import App, launch_of, start_from
from thena.app.options import ReportOption, as_report
from thena.app.progress import progress_bar
from thena.errors import DefinitionError
from thena.evals import stored
from thena.evals.case_files import load_cases
from thena.evals.cases import Case
from thena.evals.pages import PAGE, write_evaluation
from thena.evals.results import RUNS, CaseResult, Evaluation, Trial
from thena.evals.scoring import Scorer, scored
from thena.evals.tables import quoted
from thena.graph.checks import check_callback, check_count, check_list
from thena.graph.context import Runnable
from thena.recording.masking.secrets import Redact
from thena.recording.masking.values import Snapshots
from thena.runner.halts import together
from thena.text import readable
from thena.values.budget import Budget
from thena.values.messages import user_message


async def evaluate(
    step: Runnable[Any] | App[Any],
    cases: Iterable[Case] | str | PathLike[str],
    scorers: Mapping[str, Scorer],
    *,
    repeats: int = 1,
    concurrency: int = 8,
    budget: Budget | None = None,
    data: Any = None,
    progress: bool = False,
    report: ReportOption = None,
) -> Evaluation:
    """Run each case, and score it. A run or a scorer that fails is a 0, listed in `failures`.

    Args:
        step: Any step, or an `App`, which stays open.
        cases: The cases, or a file for `load_cases`.
        scorers: By name, sync or async functions `(result, case)` that return a bool or a number.
            Higher is better.
        repeats: How often each case runs.
        concurrency: How many runs go on at once.
        budget: What each run may spend.
        data: Becomes each run's `ctx.data`.
        progress: Show a progress bar. It needs the `notebook` extra.
        report: A folder, or a `Report`, for the evaluation, its page and its runs. Each case is
            saved there as it finishes.

    Raises:
        DefinitionError: If there is no case or no scorer, or two cases have one name.
    """
    if isinstance(step, list | tuple):
        raise DefinitionError("evaluate takes the step or the app first, and then the cases.")
    listed = _listed(cases)
    _check_scorers(scorers)
    check_count("evaluate: repeats", repeats)
    check_count("evaluate: concurrency", concurrency)
    app, place = step if isinstance(step, App) else App(step), as_report(report)
    own = launch_of(app).report
    has_content = all(given.content for given in (place, own) if given)
    folder = Path(place.dir).absolute() if place else None
    runs = replace(place, dir=folder / RUNS, content=has_content) if place and folder else own
    launch = launch_of(app, budget=budget, data=data, report=runs)
    mask = _Mask(launch.redact, has_content)
    names, jobs = mask.names(listed), [n for n in range(len(listed)) for _ in range(repeats)]
    trials: list[list[Trial]] = [[] for _ in listed]
    evaluation = Evaluation(
        name=launch.workflow.name,
        scorers=list(scorers),
        repeats=repeats,
        planned=len(listed),
        cases=[],
        folder=folder,
    )

    async def run_one(position: int) -> None:
        case = listed[position]
        run = start_from(app, launch, case.prompt)
        trials[position].append(await scored(run, case, scorers, mask.text))
        note(run.so_far)
        if len(trials[position]) == repeats:
            result = CaseResult(
                position=position,
                name=names[position],
                prompt=mask.text(user_message(case.prompt).content),
                expected=mask.value(case.expected),
                trials=trials[position],
            )
            evaluation.cases.append(result)
            if folder:
                stored.append(folder, result)

    async with nullcontext() if app is step else app:
        with progress_bar(progress, jobs, lambda: app.usage) as note:
            if folder:
                stored.begin(folder, evaluation)
                (folder / PAGE).unlink(missing_ok=True)  # After a kill it would show older scores.
            try:
                await together(run_one, jobs, limit=concurrency)
            finally:
                evaluation.cases.sort(key=lambda case: case.position)
                if place and place.html and folder:
                    write_evaluation(evaluation, folder)
    return evaluation


def _listed(given: Iterable[Case] | str | PathLike[str]) -> list[Case]:
    if isinstance(given, str | PathLike):
        return load_cases(given)
    cases = list(given) if isinstance(given, Iterable) else given
    check_list("evaluate: cases", cases, Case, " Use Case(prompt, expected=...).")
    if not cases:
        raise DefinitionError("evaluate: there are no cases. Pass at least one Case.")
    if repeated := [name for name, count in Counter(c.name for c in cases).items() if count > 1]:
        raise DefinitionError(
            f"evaluate: these case names are repeated: {quoted(repeated)}. Give each case a "
            "name= of its own. To run a case several times, pass repeats=."
        )
    return cases


def _check_scorers(scorers: Mapping[str, Scorer]) -> None:
    if not isinstance(scorers, Mapping) or not scorers:
        raise DefinitionError('evaluate: pass scorers by name, as in {"right": is_right}.')
    for name, scorer in scorers.items():
        if not isinstance(name, str):
            raise DefinitionError(f"evaluate: a scorer's name is text, not {name!r:.60}.")
        check_callback(f"evaluate: the scorer {name!r}", scorer, "result", "case")


class _Mask:
    """What may be kept of a value, by the rules of the app's reports."""

    def __init__(self, redact: Redact | None, has_content: bool) -> None:
        self._snapshots, self._has_content = Snapshots(redact), has_content

    def value(self, value: object) -> Any:
        return self._snapshots.value(value) if self._has_content else None

    def text(self, value: object) -> str:
        return readable(self.value(value))

    def names(self, cases: list[Case]) -> list[str]:
        """Names that masking makes equal are numbered."""
        names: dict[str, None] = {}
        seen = Counter[str]()
        for case in cases:
            name = masked = self._snapshots.text(case.name)
            if not self._has_content and case.name == Case(case.prompt).name:
                name = masked = sha256(name.encode()).hexdigest()[:12]
            while name in names:
                seen[masked] += 1
                name = f"{masked} ({seen[masked] + 1})"
            names[name] = None
        return list(names)
