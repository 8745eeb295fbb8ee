import analysts_and_judge

from tests.cookbook.scripts import by_agent, run_script


def test_only_the_judge_hears_every_analyst(capsys):
    opinions = {"cost": ["Wages double."], "risk": ["Staff leave."], "customers": ["They ask."]}
    model = by_agent(**opinions, judge=['{"reason": "It costs too much.", "decision": "no"}'])
    run_script(analysts_and_judge, model)

    *analysts, judge = [repr(request.messages) for request in model.requests]
    assert capsys.readouterr().out == "no: It costs too much.\n"
    assert len(analysts) == 3
    for [opinion] in opinions.values():
        assert opinion in judge
        assert opinion not in "".join(analysts)
