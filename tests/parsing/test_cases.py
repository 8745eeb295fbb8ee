import json
from itertools import groupby

import pytest

from tests.parsing.replies import (
    CASES,
    HELD_OUT,
    TOOL_SETS,
    VARIATIONS,
    failures,
    read,
    spelled,
    streamed,
)


def expected_calls(case):
    return json.dumps([[call["name"], call["arguments"]] for call in case["calls"]], sort_keys=True)


def as_floats(calls):
    """The same JSON for `2` and `2.0`."""
    return json.dumps(json.loads(calls, parse_int=float))


def family(case):
    return case["family"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_labelled_reply_gives_its_calls_and_content(case):
    rescued = read(case["text"], size=3)

    assert spelled(rescued.calls) == expected_calls(case)
    assert rescued.content.strip() == case.get("content", rescued.content).strip()
    assert bool(rescued.failed) == (case["family"] == "neg_truncated")


@pytest.mark.parametrize(
    "cases",
    [
        pytest.param([case for case in cases if "missed" not in case], id=name)
        for name, cases in groupby(sorted(VARIATIONS, key=family), key=family)
    ],
)
def test_the_variations_of_a_family_give_their_calls_content_and_failures(cases):
    for case in cases:
        rescued = read(case["text"], size=7)

        assert spelled(rescued.calls) == expected_calls(case), case["id"]
        assert rescued.content.strip() == case.get("content", rescued.content).strip(), case["id"]
        assert failures(rescued) == case.get("failed", []), case["id"]


def test_the_held_out_replies_give_their_calls_and_content():
    for case in HELD_OUT:
        rescued = read(case["text"], TOOL_SETS[case["tools"]], size=7)

        assert as_floats(spelled(rescued.calls)) == as_floats(expected_calls(case)), case["id"]
        assert rescued.content.strip() == case.get("content", rescued.content).strip(), case["id"]


def test_a_reply_whose_call_is_missed_runs_nothing_else():
    missed = [read(case["text"]).calls for case in VARIATIONS if "missed" in case]

    assert set(map(len, missed)) == {0}


def test_a_stream_shows_the_content_and_nothing_else():
    opened_by_the_template = {"think-03", "neg_think-03"}
    for case in CASES:
        rescued, text, reasoning = streamed(case["text"])

        assert "".join(reasoning.split()) == "".join(rescued.reasoning.split()), case["id"]
        if case["id"] not in opened_by_the_template:
            assert text.strip() == rescued.content.strip(), case["id"]
