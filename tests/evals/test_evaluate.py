import asyncio
import json
import math

import numpy
import pytest

from tests.evals.graded import RIGHT, answering, graded
from tests.models import Responder, add, calls_then_answers, forever
from thena import (
    Agent,
    App,
    Budget,
    DefinitionError,
    File,
    Image,
    ProviderError,
    Reply,
    Report,
    ReportError,
    loop,
    run,
    seq,
)
from thena.evals import Case, compare, evaluate, judge, load_evaluation
from thena.testing import Scripted, call

CASES = [Case("2 + 3?", expected="5", name="sum"), Case("2 * 3?", expected="6", name="product")]
FIVE = answering(lambda prompt: "It is 5.")
SECRET = "sk-" + "a1B2c3D4" * 6
YES = '{"reason": "It says please.", "passed": true}'


def written(folder):
    return "".join(file.read_text() for file in folder.rglob("*") if file.is_file())


async def test_each_case_is_scored_by_sync_and_async_scorers():
    async def length(result, case):
        return len(result.text)

    evaluation = await evaluate(FIVE, CASES, {**RIGHT, "length": length})
    assert evaluation.scores["right"].cases == {"sum": 1, "product": 0}
    assert [score.mean for score in evaluation.scores.values()] == [0.5, 8]
    assert evaluation.failures == [] and evaluation.finished
    assert evaluation.usage.chat_calls == 2


async def test_repeats_are_averaged_and_do_not_count_as_cases():
    mixed = await evaluate(Agent("a", Scripted(*"555567"), "Help."), CASES, RIGHT, repeats=3)
    assert mixed.scores["right"].cases == {"sum": 1, "product": pytest.approx(1 / 3)}
    once, often = [await graded([1, 1, 1, 0, 0], repeats=repeats) for repeats in (1, 9)]
    assert once.scores["right"] == often.scores["right"]


async def test_a_run_that_raises_or_is_not_done_scores_nothing():
    replies = ProviderError("Down."), Reply("It is 6", finish="length")
    agent = Agent("a", Scripted(*replies), "Help.")
    evaluation = await evaluate(agent, CASES, {"any": lambda result, case: True})
    assert evaluation.scores["any"].mean == 0
    assert [(one.case, one.scorer, one.error) for one in evaluation.failures] == [
        ("sum", None, "ProviderError: Down."),
        ("product", None, "It ended as 'truncated'."),
    ]


async def test_a_step_or_a_scorer_that_awaits_a_cancelled_task_fails_only_its_case():
    async def lost(*_):
        raise asyncio.CancelledError

    async def step(ctx):
        return await lost() if ctx.history[-1].content == "2 + 3?" else "6"

    evaluation = await evaluate(step, CASES, {**RIGHT, "lost": lost})
    assert evaluation.scores["right"].cases == {"sum": 0, "product": 1}
    assert [(f.case, f.scorer) for f in evaluation.failures] == [("sum", None), ("product", "lost")]


@pytest.mark.parametrize(
    ("score", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivisionError"),
        (lambda: math.nan, "not nan"),
        (lambda: math.inf, "not inf"),
        (lambda: None, "not NoneType"),
        (lambda: "1", "not str"),
        (lambda: numpy.str_("1"), "not str_"),
        (lambda: [False], "not list"),
    ],
)
async def test_a_scorer_that_gives_no_score_is_reported_and_is_no_pass(score, cause):
    evaluation = await evaluate(FIVE, CASES[:1], {"odd": lambda result, case: score(), **RIGHT})
    assert [score.mean for score in evaluation.scores.values()] == [0, 1]
    [failure] = evaluation.failures
    assert failure.scorer == "odd" and cause in failure.error and cause in str(evaluation)


async def test_numpys_values_are_scores():
    scorers = {"a": lambda result, case: numpy.True_, "b": lambda result, case: numpy.float32(0.5)}
    evaluation = await evaluate(FIVE, CASES, scorers)
    assert [score.mean for score in evaluation.scores.values()] == [1, 0.5]


@pytest.mark.parametrize(
    ("cases", "scorers", "options", "cause"),
    [
        ([*CASES, Case("Other?", name="sum")], RIGHT, {}, "repeated: 'sum'"),
        ([Case("Same?"), Case("Same?")], RIGHT, {}, "repeated: 'Same"),
        ([], RIGHT, {}, "no cases"),
        (["2 + 3?"], RIGHT, {}, "no Case"),
        (CASES[0], RIGHT, {}, "must be a list"),
        (CASES, {}, {}, "scorers by name"),
        (CASES, [len], {}, "scorers by name"),
        (CASES, {1: max}, {}, "name is text"),
        (CASES, {"a": lambda result: True}, {}, r"\(result, case\)"),
        (CASES, RIGHT, {"repeats": 0}, "repeats"),
        (CASES, RIGHT, {"concurrency": 0}, "concurrency"),
    ],
)
async def test_a_mistake_is_refused_before_anything_runs(cases, scorers, options, cause):
    model = Scripted()
    with pytest.raises(DefinitionError, match=cause):
        await evaluate(Agent("a", model, "Help."), cases, scorers, **options)
    assert not model.requests


async def test_each_run_gets_the_data_and_a_budget_of_its_own():
    assert not (await evaluate(FIVE, CASES, RIGHT, budget=Budget(max_chat_calls=1))).failures
    adder = loop(Agent("a", calls_then_answers(call("add", a=2, b=3)), "Help.", tools=[add]))
    spent = await evaluate(adder, CASES, RIGHT, budget=Budget(max_chat_calls=1))
    assert len(spent.failures) == 2 and spent.usage.chat_calls == 2
    given = await evaluate(lambda ctx: ctx.data, CASES, RIGHT, data="5 and 6")
    assert given.scores["right"].mean == 1


async def test_no_more_runs_go_on_than_concurrency_allows():
    running, seen, three = set(), [], asyncio.Event()

    async def respond(prompt):
        running.add(prompt)
        seen.append(len(running))
        if len(running) == 3:
            three.set()
        await three.wait()
        running.remove(prompt)
        return prompt

    cases = [Case(letter, letter) for letter in "abcdefgh"]
    evaluation = await evaluate(answering(respond), cases, RIGHT, concurrency=3)
    assert max(seen) == 3 and [case.name for case in evaluation.cases] == list("abcdefgh")


async def test_an_app_keeps_its_settings_and_stays_open(capsys):
    async with App(FIVE, provider=Responder(lambda request: "6")) as app:
        other = app.start("Meanwhile?")
        evaluation = await evaluate(app, CASES, RIGHT, progress=True)
        assert (await other).text == "6"
    assert evaluation.scores["right"].cases == {"sum": 0, "product": 1}
    assert "2 done, 0 failed" in capsys.readouterr().err


async def test_an_interrupted_evaluation_keeps_its_finished_cases(tmp_path):
    reached = asyncio.Event()

    def respond(prompt):
        return "5" if prompt == "2 + 3?" else reached.set() or forever()

    options = {"repeats": 2, "concurrency": 1, "report": tmp_path}
    task = asyncio.create_task(evaluate(answering(respond), CASES, RIGHT, **options))
    await reached.wait()
    at_a_kill = load_evaluation(tmp_path)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert load_evaluation(tmp_path) == at_a_kill and not at_a_kill.finished
    assert at_a_kill.scores["right"].cases == {"sum": 1} and at_a_kill.failures == []
    assert "Unfinished, with 1 of 2 cases" in (tmp_path / "evaluation.html").read_text()


async def test_an_interrupted_scorer_is_no_failure(tmp_path):
    reached = asyncio.Event()
    slow = {"slow": lambda result, case: reached.set() or forever()}
    task = asyncio.create_task(evaluate(FIVE, CASES, slow, report=tmp_path))
    await reached.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert load_evaluation(tmp_path).cases == []


async def test_closing_the_app_interrupts_its_evaluation():
    reached = asyncio.Event()
    async with App(answering(lambda prompt: reached.set() or forever())) as app:
        task = asyncio.create_task(evaluate(app, CASES, RIGHT, concurrency=1))
        await reached.wait()
    with pytest.raises(asyncio.CancelledError):
        await task


async def test_secrets_are_masked_in_all_that_is_kept_but_scorers_see_them(tmp_path):
    def leaky(result, case):
        raise ValueError(result.text)

    cases = [Case(f"Key {SECRET}{end}", expected=SECRET) for end in "ab"]
    evaluation = await evaluate(answering(str), cases, {**RIGHT, "leaky": leaky}, report=tmp_path)
    assert list(evaluation.scores["right"].cases.values()) == [1, 1]
    assert SECRET not in written(tmp_path) + str(evaluation)
    assert load_evaluation(tmp_path) == evaluation


@pytest.mark.parametrize("is_the_apps", [True, False])
async def test_without_content_no_text_is_kept(tmp_path, is_the_apps):
    hidden, cases = Report(tmp_path, content=False), [Case("Walrus?", expected="Walrus")]
    scorers = {**RIGHT, "leaky": lambda result, case: int(result.text)}
    async with App(answering(str), report=hidden if is_the_apps else None) as app:
        evaluation = await evaluate(app, cases, scorers, report=tmp_path if is_the_apps else hidden)
    assert evaluation.scores["right"].mean == 1 and evaluation.failures[0].error == "ValueError"
    assert "Walrus" not in written(tmp_path)


async def test_an_evaluation_without_content_pairs_with_one_that_has_it(tmp_path):
    bare = await evaluate(FIVE, CASES, RIGHT, report=Report(tmp_path, content=False, html=False))
    comparison = compare(bare, await evaluate(FIVE, CASES, RIGHT))
    assert comparison.paired == ["sum", "product"] and comparison.edited == []
    assert not list(tmp_path.rglob("*.html"))


async def test_a_case_comes_from_a_report_with_its_attachments(tmp_path):
    prompt = [
        "Read.",
        Image.from_bytes(b"\x89PNG\r\n\x1a\n1"),
        File.from_bytes(b"Tea.", name="a.txt"),
    ]
    result = await run(FIVE, prompt, report=tmp_path)
    case = Case.from_report(tmp_path / result.run_id)
    assert case == Case(prompt, "It is 5.", name=result.run_id)
    assert Case.from_report(result.report_path, expected=5, name="a") == Case(prompt, 5, name="a")
    assert Case(prompt).name != Case(prompt[:2]).name


@pytest.mark.parametrize("media", [[], [File.from_bytes(b"Milk.", name="b.txt")]])
async def test_a_case_does_not_take_the_media_of_another_message_with_its_words(tmp_path, media):
    other = ["What is this?", File.from_bytes(b"Tea.", name="a.txt")]

    async def look_first(ctx):
        await ctx.run(FIVE, other)

    history = (await run(FIVE, other)).history
    prompt = ["What is this?", *media] if media else "What is this?"
    result = await run(seq(look_first, FIVE), prompt, history=history, report=tmp_path)
    assert Case.from_report(result.report_path).prompt == prompt


async def test_a_case_from_a_failed_run_expects_nothing(tmp_path):
    with pytest.raises(ProviderError):
        await run(
            Agent("a", Scripted(ProviderError("No.")), "Hi."), "A?", report=tmp_path, run_id="r"
        )
    assert Case.from_report(tmp_path / "r") == Case("A?", name="r")


async def test_a_report_without_content_gives_no_case(tmp_path):
    result = await run(FIVE, "A?", report=Report(tmp_path, content=False))
    with pytest.raises(ReportError, match="does not hold its prompt"):
        Case.from_report(result.report_path)


async def test_a_judge_reads_the_case_and_its_reason_and_cost_are_kept():
    model = Scripted(YES, '{"reason": "It is curt.", "passed": false}')
    polite = judge(model, "Is it {polite}?")
    evaluation = await evaluate(FIVE, CASES, {"polite": polite}, concurrency=1)
    assert evaluation.scores["polite"].cases == {"sum": 1, "product": 0}
    exhibit, question = model.requests[0].messages[-1].content.split("\n\n")
    assert question == "Is it {polite}?"
    assert json.loads(exhibit) == {"task": "2 + 3?", "expected": "5", "answer": "It is 5."}
    assert evaluation.cases[1].trials[0].reasons == {"polite": "It is curt."}
    assert (evaluation.usage.chat_calls, evaluation.judge_usage.chat_calls) == (2, 2)


@pytest.mark.parametrize(
    "reply",
    [
        "Not true.",
        "",
        '{"reason": "Hm."}',
        '{"reason": "", "passed": "perhaps"}',
        Reply(YES[:-3], finish="length"),
    ],
)
async def test_a_judge_that_cannot_be_read_is_reported_and_is_no_pass(reply):
    evaluation = await evaluate(FIVE, CASES[:1], {"a": judge(Responder(lambda r: reply), "Good?")})
    [failure] = evaluation.failures
    assert evaluation.scores["a"].mean == 0 and failure.scorer == "a"
    assert failure.error.startswith("OutputError") and evaluation.judge_usage.chat_calls


async def test_a_judge_is_asked_to_repair_its_reply_and_works_by_itself():
    assert await judge(Scripted("Sure!", YES), "Good?")(await run(FIVE, "A?"), Case("A?")) is True
    with pytest.raises(DefinitionError, match="a model and a question"):
        judge(Scripted(), " ")


async def test_cases_before_the_step_are_named():
    with pytest.raises(DefinitionError, match="the step or the app first"):
        await evaluate(CASES, FIVE, RIGHT)
