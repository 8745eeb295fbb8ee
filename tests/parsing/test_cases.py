import json

import pytest

from tests.parsing.replies import CASES, read, spelled, streamed

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])


@each_case
def test_a_labelled_reply_gives_its_calls_and_content(case):
    rescued = read(case["text"])

    expected = [[call["name"], call["arguments"]] for call in case["calls"]]
    assert spelled(rescued.calls) == json.dumps(expected, sort_keys=True)
    assert rescued.content.strip() == case.get("content", rescued.content).strip()
    assert bool(rescued.failed) == (case["family"] == "neg_truncated")


def test_a_stream_shows_the_content_and_nothing_else():
    opened_by_the_template = {"think-03", "neg_think-03"}
    for case in CASES:
        rescued, text, reasoning = streamed(case["text"])

        assert "".join(reasoning.split()) == "".join(rescued.reasoning.split()), case["id"]
        if case["id"] not in opened_by_the_template:
            assert text.strip() == rescued.content.strip(), case["id"]
