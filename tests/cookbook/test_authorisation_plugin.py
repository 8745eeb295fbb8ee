import authorisation_plugin
import pytest
from authorisation_plugin import authorisation, cancel_order

from tests.cookbook.scripts import last_message, run_script
from thena import Agent, as_tool, loop, run
from thena.testing import Scripted, call


@pytest.fixture
def orders(monkeypatch):
    monkeypatch.setattr(authorisation_plugin, "ORDERS", orders := {1042: "packed"})
    return orders


@pytest.mark.parametrize(
    ("role", "name", "told", "status"),
    [
        ("viewer", "order_status", "done: packed", "packed"),
        ("viewer", "cancel_order", "not allowed to use cancel_order", "packed"),
        ("clerk", "cancel_order", "Order 1042 is cancelled.", "cancelled"),
    ],
)
def test_the_role_decides_which_tools_run(orders, capsys, role, name, told, status):
    model = Scripted(call(name, order=1042), last_message)
    run_script(authorisation_plugin, model, "--role", role)
    assert told in capsys.readouterr().out
    assert orders[1042] == status


@pytest.mark.parametrize(("role", "refused"), [("viewer", "cancel_order"), (None, "delegate")])
async def test_neither_a_sub_agent_nor_a_missing_role_gets_past(orders, role, refused):
    inner = Agent(
        "a", Scripted(call("cancel_order", order=1042), last_message), tools=[cancel_order]
    )
    delegate = as_tool(loop(inner), "delegate", "Have it done.")
    outer = Agent("b", Scripted(call("delegate", prompt="Cancel it.")), tools=[delegate])
    result = await run(outer, "Go", data=role, plugins=[authorisation({"viewer": {"delegate"}})])
    assert result.text == f"This user is not allowed to use {refused}."
    assert orders[1042] == "packed"
