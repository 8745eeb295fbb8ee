import io
from contextlib import redirect_stdout

import pytest

from tests.evals.graded import RIGHT, answering, graded
from thena import DefinitionError
from thena.cli import main
from thena.evals import Case, compare, evaluate


async def test_cases_are_paired_by_name_and_the_others_are_named():
    before = await graded({"a": 1, "b": 1, "c": 0, "d": 1, "old": 0}, ["right", "gone"])
    after = await graded({"new": 1, "d": 1, "c": 0.5, "b": 0, "a": 0.5})
    comparison = compare(before, after)
    assert list(comparison) == ["right"]
    change = comparison["right"]
    assert (change.before, change.after, change.difference) == (0.75, 0.5, -0.25)
    assert (change.regressed, change.improved, change.verdict) == (["b", "a"], ["c"], "unclear")
    assert (comparison.only_before, comparison.only_after) == (["old"], ["new"])
    for line in ("Cases only before: 'old'", "Cases only after: 'new'", "only before: 'gone'"):
        assert line in str(comparison)


async def test_an_unclear_verdict_says_what_it_may_have_missed():
    few, many = await graded([1] * 5), await graded([1] * 20)
    assert "does not mean equal. A verdict needs at least six" in str(compare(few, few))
    assert "With 20 cases, a difference under about 0.18" in str(compare(many, many))


async def test_failures_are_named_even_if_both_sides_have_them():
    broken = await graded({"a": "nan", "b": 0}, repeats=2)
    assert "Cases with a failure after: 'a'.\n" in str(compare(broken, broken))


@pytest.mark.parametrize("fails_in", ["the run", "the scorer"])
async def test_a_failure_is_no_gain_on_a_scorer_that_goes_below_zero(fails_in, tmp_path):
    costs = {f"c{n}": -n for n in range(1, 9)}
    agent = answering(lambda prompt: "" if fails_in == "the run" else "No number.")
    before = await graded(costs)
    after = await evaluate(agent, map(Case, costs), {"right": lambda r, case: float(r.text)})
    comparison = compare(before, after, report=tmp_path)
    change = comparison["right"]
    assert (after.scores["right"].mean, change.before, change.after) == (0, -4.5, -8)
    assert (change.verdict, change.improved) == ("worse", [])
    assert "a failure counts here as the lowest score, -8.00." in str(comparison)
    assert "-1.00 → -8.00" in (tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert "lowest score" not in str(compare(before, before))


async def test_a_case_that_was_edited_is_named():
    sides = [await evaluate(answering(str), [Case("A", e, name="a")], RIGHT) for e in "AB"]
    assert compare(*sides).edited == ["a"] and "edited: 'a'" in str(compare(*sides))


async def test_what_cannot_be_compared_is_refused():
    one = await graded({"a": 1})
    with pytest.raises(DefinitionError, match=r"no case in common.*'a'.*'b'"):
        compare(one, await graded({"b": 1}))
    with pytest.raises(DefinitionError, match="no scorer in common"):
        compare(one, await graded({"a": 1}, ["other"]))
    with pytest.raises(DefinitionError, match="not a dict"):
        compare(one, one.scores)


async def test_results_print_as_tables():
    before, after = await graded([1] * 7), await graded([0] * 7)
    assert str(before).splitlines()[:4] == [
        "Scorer  Mean  95% interval",
        "right   1.00  0.65 to 1.00",
        "",
        "7 cases, 1 run each, 0 failures. The runs spent an unknown amount.",
    ]
    assert str(compare(before, after)).splitlines()[:2] == [
        "Scorer  Verdict  Before  After  Difference  95% interval    Regressed  Improved",
        "right   worse    1.00    0.00   -1.00       -1.00 to -0.37  7          0",
    ]
    assert ">0.65 to 1.00</td>" in before._repr_html_()
    assert ">worse</td>" in compare(before, after)._repr_html_()


@pytest.mark.parametrize(
    ("score", "shown"), [(0.9996, "0.999"), (0.0004, "0.0004"), (7, "unknown")]
)
async def test_a_figure_does_not_look_better_than_it_is(score, shown):
    assert shown in str(await graded([score])).split()


async def test_a_cases_text_stays_text_in_a_terminal_and_a_notebook():
    name = "<b>\x1b[2J\n"
    before, after = await graded({name: 1}, [name]), await graded({name: "nan"}, [name])
    for result in (after, compare(before, after)):
        assert "\x1b" not in str(result) and r"<b>\x1b[2J\n" in str(result)
        assert "<b>" not in result._repr_html_() and "&lt;b&gt;" in result._repr_html_()


@pytest.fixture
async def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    await graded([1] * 6, report="good")
    await graded([0] * 6, ["right", "more"], report="bad")


def test_the_command_fails_on_a_worse_verdict(folders, capsys, tmp_path):
    assert [main(["compare", side, "good"]) for side in ("good", "bad")] == [0, 1]
    assert "'more' is not on both sides" in capsys.readouterr().err
    assert main(["compare", "bad", "good", "--scorer", "right"]) == 0
    assert main(["compare", "good", "bad", "--report", "pages"]) == 1
    shown = capsys.readouterr().out
    assert "better" in shown and "worse" in shown
    assert shown.endswith(f"Page: {tmp_path / 'pages/comparison.html'}\n")
    assert "Where they part" in (tmp_path / "pages/comparison.html").read_text()


def test_the_command_fails_on_a_missing_or_unfinished_evaluation(folders, capsys, tmp_path):
    lines = (tmp_path / "good/evaluation.jsonl").read_text().splitlines()
    (tmp_path / "part.jsonl").write_text("\n".join(lines[:3]))
    assert [main(["compare", "good", side]) for side in ("part.jsonl", "missing")] == [1, 1]
    errors = capsys.readouterr().err
    assert "unfinished" in errors and "'missing' can't be read" in errors


async def test_the_command_prints_any_name_in_any_encoding(tmp_path):
    await graded([1], ["thé"], report=tmp_path)
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)) as shown:
        assert main(["compare", str(tmp_path), str(tmp_path)]) == 0
    assert rb"th\xe9" in shown.buffer.getvalue()


async def test_a_score_too_large_to_add_up_is_a_failure():
    evaluation = await graded([1e308, 1e308, 1e150, -1e150])
    assert [failure.case for failure in evaluation.failures] == ["c0", "c1"]
    assert compare(evaluation, evaluation)["right"].verdict == "unclear"
