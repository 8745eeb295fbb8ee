import re
import sys

import pytest
import refund

from tests.models import Responder
from thena.testing import call


def refunds_then_reports(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else [call("refund", order=int(last.content))]


@pytest.fixture
def run_script(monkeypatch, capsys, tmp_path):
    """Runs one command, with an app and a store of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(refund, "chosen_model", lambda args: Responder(refunds_then_reports))

    def run_script(*arguments):
        monkeypatch.setattr(sys, "argv", ["refund.py", *arguments])
        refund.main()
        return capsys.readouterr().out

    return run_script


def ids_in(output):
    return re.findall(r"(\w+): (?:paused|refund)", output)


def test_a_refund_is_paid_once_and_only_after_its_approval(run_script):
    asked = run_script("ask", "1042")
    run_id, call_id = ids_in(asked)
    assert 'refund {"order": 1042}' in asked
    assert run_script("list") == run_script("resume", run_id) == asked
    assert not refund.PAYMENTS.exists()

    assert "Refunded $59.90" in run_script("approve", run_id, call_id)
    with pytest.raises(SystemExit, match="has finished"):
        run_script("approve", run_id, call_id)
    assert refund.PAYMENTS.read_text() == "Refunded $59.90 for order 1042.\n"


@pytest.mark.parametrize("reason", [[], ["It was sold as seen."]])
def test_a_denied_refund_is_not_paid(run_script, reason):
    denied = run_script("deny", *ids_in(run_script("ask", "1042")), *reason)

    assert ": done" in denied
    assert all(words in denied for words in reason)
    assert not refund.PAYMENTS.exists()


def test_an_unknown_order_is_not_paid_even_if_approved(run_script):
    assert "no order 7" in run_script("approve", *ids_in(run_script("ask", "7")))
    assert not refund.PAYMENTS.exists()
