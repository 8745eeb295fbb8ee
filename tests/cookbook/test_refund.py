import re

import pytest
import refund

from tests.cookbook.scripts import run_script
from tests.models import Responder
from thena.testing import call


def refunds_then_reports(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else [call("refund", order=int(last.content))]


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs one command, with an app and a store of its own."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        run_script(refund, Responder(refunds_then_reports), *arguments)
        return capsys.readouterr().out

    return command


def ids_in(output):
    return re.findall(r"(\w+): (?:paused|refund)", output)


def test_a_refund_is_paid_once_and_only_after_its_approval(command):
    asked = command("ask", "1042")
    run_id, call_id = ids_in(asked)
    assert 'refund {"order": 1042}' in asked
    assert command("list") == command("resume", run_id) == asked
    assert not refund.PAYMENTS.exists()

    assert "Refunded $59.90" in command("approve", run_id, call_id)
    with pytest.raises(SystemExit, match="has finished"):
        command("approve", run_id, call_id)
    assert refund.PAYMENTS.read_text() == "Refunded $59.90 for order 1042.\n"


@pytest.mark.parametrize("reason", [[], ["It was sold as seen."]])
def test_a_denied_refund_is_not_paid(command, reason):
    denied = command("deny", *ids_in(command("ask", "1042")), *reason)

    assert ": done" in denied
    assert all(words in denied for words in reason)
    assert not refund.PAYMENTS.exists()


def test_an_unknown_order_is_not_paid_even_if_approved(command):
    assert "no order 7" in command("approve", *ids_in(command("ask", "7")))
    assert not refund.PAYMENTS.exists()
