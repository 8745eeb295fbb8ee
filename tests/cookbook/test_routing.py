import pytest
import routing

from tests.cookbook.scripts import by_agent, run_script


@pytest.mark.parametrize(
    ("route", "answer"),
    [
        ('{"topic": "billing"}', "A refund."),
        ('{"topic": "technical"}', "A restart."),
        ('{"topic": "other"}', "the front desk"),
        ("", "the front desk"),
    ],
)
def test_the_topic_chooses_who_answers(capsys, route, answer):
    model = by_agent(router=[route], billing=["A refund."], technical=["A restart."])
    run_script(routing, model, "Help!")
    assert answer in capsys.readouterr().out
    assert model.requests[-1].messages[-1].content == "Help!"
