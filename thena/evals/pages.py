"""The pages of an evaluation and of a comparison. They need no network, and run no script."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.resources import files
from pathlib import Path
from statistics import fmean
from urllib.parse import quote

from thena.errors import ReportError
from thena.evals.comparison import Comparison, caveats, compared_score, doubts, extents, summary
from thena.evals.diffs import diff
from thena.evals.results import CaseResult, Evaluation, Trial, extent, run_folder
from thena.evals.statistics import Interval
from thena.evals.tables import (
    Markup,
    between,
    cost,
    counted,
    element,
    figure,
    html_table,
    write_page,
)
from thena.text import readable, shortened

PAGE = "evaluation.html"
_TONES = {"worse": "red", "unclear": "grey", "better": "green"}


def write_evaluation(evaluation: Evaluation, folder: Path) -> None:
    """The scores, and then the cases, with those that failed or scored least first."""
    scores = evaluation.scores
    figures: list[Sequence[object]] = [["Scorer", "Mean", "95% interval", ""]]
    for name, score in scores.items():
        bar = _bar(score.mean, score.interval, (0, 1), "violet")
        figures.append([name, figure(score.mean), between(score.interval), bar])
    failed = {failure.case for failure in evaluation.failures}
    means = {c.name: [score.cases[c.name] for score in scores.values()] for c in evaluation.cases}
    rows: list[Sequence[object]] = [["Case", *scores, "Runs"]]
    for case in sorted(evaluation.cases, key=lambda c: (c.name not in failed, means[c.name])):
        trials = (_trial(evaluation, trial, folder) for trial in case.trials)
        rows.append([_case(case), *map(figure, means[case.name]), element("div", *trials)])
    _write(
        folder / PAGE,
        f"Evaluation of {evaluation.name}",
        element("p", extent(evaluation), kind="muted" if evaluation.finished else "notice amber"),
        element("div", html_table(figures), kind="panel figures"),
        element("h2", "Cases, the worst first"),
        element("div", html_table(rows), kind="panel"),
    )


def write_comparison(comparison: Comparison, folder: Path) -> None:
    """The verdicts, then all regressions, then all improvements."""
    heading, *rows = summary(comparison)
    places = {scorer: place for place, scorer in enumerate(comparison)}
    figures: list[Sequence[object]] = [[*heading, ""]]
    for scorer, verdict, *rest in sorted(rows, key=lambda row: list(_TONES).index(row[1])):
        change, tone = comparison[scorer], _TONES[verdict]
        tag = element("span", verdict, kind=f"tag {tone}")
        if change.regressed or change.improved:
            way = "improved" if verdict == "better" or not change.regressed else "regressed"
            tag = element("a", tag, href=f"#{way}-{places[scorer]}")
        figures.append(
            [scorer, tag, *rest, _bar(change.difference, change.interval, (-1, 1), tone)]
        )
    sections, written = [], dict[tuple[str, str], Markup]()
    for way in ("regressed", "improved"):
        for scorer, change in comparison.items():
            if names := getattr(change, way):
                title = f"{way.title()} on {scorer}: {counted(len(names), 'case')}"
                sections.append(element("h2", title, id=f"{way}-{places[scorer]}"))
                moved = html_table(list(_moved(comparison, scorer, names, folder, written)))
                sections.append(element("div", moved, kind="panel"))
    _write(
        folder / "comparison.html",
        f"Before and after, on {counted(len(comparison.paired), 'case')}",
        *map(partial(_side, folder), (comparison.before, comparison.after), extents(comparison)),
        *(element("p", line, kind="notice amber") for line in caveats(comparison)),
        element("div", html_table(figures), kind="panel figures"),
        *(element("p", line, kind="muted") for line in doubts(comparison)),
        *sections,
    )


def _side(folder: Path, evaluation: Evaluation, line: str) -> Markup:
    link = Markup()
    if evaluation.folder and (page := evaluation.folder / PAGE).is_file():
        link = element("a", "All its cases", href=_address(page, folder))
    return element("p", line, " ", link, kind="muted")


def _moved(
    comparison: Comparison,
    scorer: str,
    names: list[str],
    folder: Path,
    written: dict[tuple[str, str], Markup],
) -> Iterator[Sequence[object]]:
    """A row for each case, with the two of its runs whose scores are furthest apart."""
    yield ["Case", "Score", "Before", "After", ""]
    sides = comparison.before, comparison.after
    cases = [{case.name: case for case in side.cases} for side in sides]
    score = partial(compared_score, comparison, scorer)
    for name in names:
        old, new = (sorted(side[name].trials, key=score) for side in cases)
        before, after = fmean(map(score, old)), fmean(map(score, new))
        pair = (old[-1], new[0]) if after < before else (old[0], new[-1])
        if (key := (pair[0].run_id, pair[1].run_id)) not in written:
            written[key] = _side_by_side([*map(run_folder, sides, pair)], folder, "-".join(key))
        move = element("span", f"{figure(before)} → {figure(after)}", kind="links")
        trials = (_trial(side, trial, folder) for side, trial in zip(sides, pair, strict=True))
        yield [_case(cases[1][name]), move, *trials, written[key]]


def _side_by_side(runs: list[Path | None], folder: Path, name: str) -> Markup:
    before, after = runs
    if not (before and after):
        return element("span", "The runs were not kept", kind="muted")
    try:
        difference = diff(before, after)
    except ReportError:
        return element("span", "A report can't be read", kind="muted")
    page = difference.write_html(folder / "diffs" / f"{name}.html")
    label = "Where they part" if difference else "The same steps"
    return element("a", label, href=f"{_address(page, folder)}#first", kind="links")


def _case(case: CaseResult) -> Markup:
    prompt = "" if case.prompt == case.name else case.prompt
    expected = "" if case.expected is None else f"Expected: {readable(case.expected)}"
    return element("div", _text(case.name, "name"), _text(prompt), _text(expected, "muted"))


def _trial(evaluation: Evaluation, trial: Trial, folder: Path) -> Markup:
    run, link = run_folder(evaluation, trial), element("span", trial.status)
    if run and (page := run / "report.html").is_file():
        link = element("a", f"Run {trial.run_id[:8]}", href=_address(page, folder))
    # Of several runs, a reader wants the one that scored least.
    scores = trial.scores.items() if evaluation.repeats > 1 else ()
    facts = [*(f"{name} {figure(score)}" for name, score in scores), cost(trial.usage)]
    return element(
        "div",
        _text(trial.output),
        _text(trial.error or "", "fault"),
        *(_text(f"{name}: {error}", "fault") for name, error in trial.scorer_errors.items()),
        *(_text(f"{name}: {reason}", "muted") for name, reason in trial.reasons.items()),
        element("small", link, *(f" · {fact}" for fact in facts), kind="muted"),
        kind="trial",
    )


def _text(text: str, kind: str = "") -> Markup:
    return element("div", shortened(text, 2000), kind=f"text {kind}") if text else Markup()


def _bar(value: float, interval: Interval, scale: Interval, tone: str) -> Markup:
    """A value in its interval, if the scale holds them."""
    if not scale[0] <= interval[0] <= interval[1] <= scale[1]:
        return Markup()
    low, high, middle, zero = (
        f"{5 + 170 * (x - scale[0]) / (scale[1] - scale[0]):.1f}" for x in (*interval, value, 0)
    )
    return element(
        "svg",
        element("path", d="M5 8H175", kind="axis"),
        element("path", d=f"M{zero} 1V15", kind="zero"),
        element("path", d=f"M{low} 8H{high}"),
        element("circle", cx=middle, cy="8", r="3"),
        viewBox="0 0 180 16",
        kind=f"bar {tone}",
    )


def _address(file: Path, folder: Path) -> str:
    """Relative, so that the folders can be moved together."""
    try:
        return quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))
    except ValueError:  # It is on another drive.
        return file.as_uri()


def _write(file: Path, title: str, *content: Markup) -> None:
    style = (files("thena.evals") / "pages.css").read_text(encoding="utf-8")
    write_page(file, title, style, *content)
