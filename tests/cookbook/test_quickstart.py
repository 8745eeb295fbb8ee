import subprocess
import sys
from pathlib import Path

import pytest
import quickstart

from tests.cookbook.scripts import last_message, run_script
from thena import ProviderError
from thena.testing import Scripted, call


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_it_shows_the_tree_the_answer_and_the_report(capsys):
    run_script(quickstart, Scripted(call("locker_code", locker=12), last_message))
    shown = capsys.readouterr()
    assert "tool locker_code" in shown.err
    assert "Answer: 4817\n" in shown.out
    report = Path(shown.out.partition("Report: ")[2].strip())
    assert report.name == "report.html" and report.is_file()


def test_it_takes_a_question(capsys):
    model = Scripted(call("multiply", a=6, b=7), last_message)
    run_script(quickstart, model, "--", "-6 * -7?")
    assert "Answer: 42\n" in capsys.readouterr().out
    assert last_message(model.requests[0]) == "-6 * -7?"


def test_an_error_is_one_line():
    with pytest.raises(SystemExit, match=r"^Error: The server is down\.$"):
        run_script(quickstart, Scripted(ProviderError("The server is down.")))


def test_it_fails_without_an_answer():
    with pytest.raises(SystemExit, match="No answer"):
        run_script(quickstart, Scripted(*[call("locker_code", locker=99)] * 10))


@pytest.mark.real
def test_the_embedded_model_answers_for_both_lockers(tmp_path):
    command = [sys.executable, quickstart.__file__]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    answer = done.stdout.partition("Report:")[0]
    assert "4817" in answer and "3094" in answer
