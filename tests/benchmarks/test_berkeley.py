"""The scoring of the tool benchmark."""

import pytest

from tests.benchmarks import berkeley
from tests.benchmarks.tools import BARE, table

OSLO = {"weather": {"city": ["Oslo", "Oslo, Norway"], "days": [1, ""]}}
ANYWHERE = {"weather": {"city": ["Oslo", "Rome"]}}


def case(*expected, question="Why?"):
    return berkeley.Case("name", "parallel", question, [], list(expected))


@pytest.mark.parametrize(
    ("expected", "made", "is_right"),
    [
        ([OSLO], [{"city": "oslo norway", "days": 1}], True),
        ([OSLO], [{"city": "Oslo"}], True),
        ([ANYWHERE, OSLO], [{"city": "Oslo"}, {"city": "Rome"}], True),
        ([], [], True),
        ([OSLO], [{"days": 1}], False),
        ([OSLO], [{"city": "Oslo", "days": True}], False),
        ([OSLO], [{"city": "Oslo", "unit": "C"}], False),
        ([OSLO], [{"city": "Oslo"}] * 2, False),
        ([OSLO], [None], False),
        ([OSLO], [], False),
        ([], [None], False),
    ],
)
def test_a_reply_is_right_only_with_exactly_the_expected_calls(expected, made, is_right):
    calls = [("weather", arguments) for arguments in made]
    assert berkeley.is_right(case(*expected), calls) is is_right


def test_no_question_that_was_tuned_on_is_held_out():
    categories = [[case(question=str(n)) for n in range(size)] for size in (150, 200)]
    tuning, held_out = berkeley.split(categories)
    assert len(tuning) == 2 * berkeley.TUNING_CASES and len(held_out) > 100
    assert {each.question for each in tuning}.isdisjoint(each.question for each in held_out)


def test_the_table_gives_shares_and_paired_differences_with_their_intervals():
    marks = [("parallel", {BARE: n < 80, "prompt": 5 <= n < 82}) for n in range(100)]
    *_, bare, prompt = table(marks).splitlines()
    assert "| 80 | 80.0 (71 to 87) |" in bare
    assert "| 77 | 77.0 (68 to 84) | -3.0 (-8.3 to +2.5) | 0/0 | 0/0 | 77/100 |" in prompt
