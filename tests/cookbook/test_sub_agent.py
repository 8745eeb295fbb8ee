import pytest
import sub_agent

from tests.cookbook.scripts import by_agent, last_message, run_script
from thena.testing import call

ASK, READ = [call("ask_librarian", prompt="Holiday?")], [call("read_handbook", chapter="holiday")]


def test_the_assistant_gets_the_answer_and_not_the_pages(capsys):
    model = by_agent(assistant=[ASK, last_message], librarian=[READ, "27 days."])
    run_script(sub_agent, model)

    *_, librarian, assistant = [repr(request.messages) for request in model.requests]
    assert capsys.readouterr().out == "27 days.\n"
    assert "carried over" in librarian and "carried over" not in assistant


def test_one_budget_covers_both_agents():
    model = by_agent(assistant=[ASK], librarian=[READ])
    with pytest.raises(SystemExit, match="over_budget"):
        run_script(sub_agent, model)
    assert len(model.requests) == 8
