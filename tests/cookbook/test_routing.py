import pytest
import routing

from tests.cookbook.scripts import by_agent, run_script


@pytest.mark.parametrize(
    ("route", "answer"),
    [
        ('{"topic": "billing"}', "A refund."),
        ('{"topic": "technical"}', "A restart."),
        ('{"topic": "other"}', "the front desk"),
    ],
)
def test_the_topic_chooses_who_answers(capsys, route, answer):
    model = by_agent(router=[route], billing=["A refund."], technical=["A restart."])
    run_script(routing, model, "Help!")
    assert answer in capsys.readouterr().out
    assert model.requests[-1].messages[-1].content == "Help!"


def test_a_router_that_says_nothing_sends_nobody():
    with pytest.raises(SystemExit, match="unanswered"):
        run_script(routing, by_agent(router=[""]), "Help!")
