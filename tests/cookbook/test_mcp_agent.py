import mcp_agent
import pytest

from tests.cookbook.scripts import last_message, run_script
from thena.testing import Scripted, call


def test_the_answer_comes_from_the_servers_tool(capsys):
    model = Scripted(call("count_stock", item="nuts"), last_message)
    run_script(mcp_agent, model, "How many nuts?")
    assert capsys.readouterr().out == "There are 96 nuts in stock.\n"


def test_a_server_that_does_not_start_ends_the_script_with_a_message():
    with pytest.raises(SystemExit, match="no-such-program"):
        run_script(mcp_agent, Scripted(), "--mcp", "no-such-program --flag")
