import sys

import mcp_agent
import pytest

from thena.testing import Scripted, call


@pytest.fixture
def run_script(monkeypatch, capsys):
    def run_script(model, *arguments):
        monkeypatch.setattr(mcp_agent, "chosen_model", lambda args: model)
        monkeypatch.setattr(sys, "argv", ["mcp_agent.py", *arguments])
        mcp_agent.main()
        return capsys.readouterr().out

    return run_script


def test_the_answer_comes_from_the_servers_tool(run_script):
    model = Scripted(call("count_stock", item="nuts"), lambda asked: asked.messages[-1].content)
    assert run_script(model, "How many nuts?") == "There are 96 nuts in stock.\n"


def test_a_server_that_does_not_start_ends_the_script_with_a_message(run_script):
    with pytest.raises(SystemExit, match="no-such-program"):
        run_script(Scripted(), "--mcp", "no-such-program --flag")
