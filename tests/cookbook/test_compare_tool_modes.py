import json
from dataclasses import dataclass
from pathlib import Path

import compare_tool_modes
import jsonschema
import pytest

from tests.cookbook.scripts import run_script
from thena import Provider, ProviderError, Reply
from thena.testing import call

TASK_SETS = json.loads(Path(compare_tool_modes.__file__).with_suffix(".json").read_text())
HELD_OUT = Path(__file__).parents[1] / "benchmarks" / "held_out_tasks.json"
LOOK_UP = {"tool": "flight_status", "arguments": {"flight": "BA249"}, "result": "35 late"}
WRITTEN = '<tool_call>{"name": "flight_status", "arguments": {"flight": "ba249"}}</tool_call>'
RIGHT = call("flight_status", flight="BA249")

# Each question is named for how it goes: the task, the first reply, and the answer after a call.
SCRIPT = {
    "solved": (LOOK_UP, RIGHT, "35 minutes."),
    "solved without a tool": ({}, "35.", None),
    "rescued": (LOOK_UP, WRITTEN, "35 minutes."),
    "missed call": (LOOK_UP, "35 minutes.", None),
    "wrong call": (LOOK_UP, call("flight_status", flight="XX1"), "35 minutes."),
    "needless call": ({}, RIGHT, "35."),
    "wrong answer": (LOOK_UP, RIGHT, "135 minutes."),
    "error": ({}, ProviderError("Overloaded."), None),
}


@dataclass(frozen=True)
class NativeOnly(Provider):
    tool_mode: str = "native"
    sampling: object = None

    async def chat(self, request):
        if self.tool_mode != "native":
            raise ProviderError("Not on this model.")
        _, first, answer = SCRIPT[request.messages[1].content]
        reply = first if len(request.messages) == 2 else answer
        if isinstance(reply, Exception):
            raise reply
        return Reply(reply) if isinstance(reply, str) else Reply(tool_calls=[reply])


class NeverCalls(NativeOnly):
    async def chat(self, request):
        return Reply("Hm.")


@pytest.fixture
def compare_modes(capsys, tmp_path):
    def compare_modes(*arguments):
        tasks = [{"question": name, "expected": ["35"], **row[0]} for name, row in SCRIPT.items()]
        path = tmp_path / "tasks.json"
        path.write_text(json.dumps([{**TASK_SETS[0], "tasks": tasks}]))
        run_script(compare_tool_modes, NativeOnly(), "--tasks", path, *arguments)
        return capsys.readouterr()

    return compare_modes


def test_each_outcome_is_counted_and_the_best_mode_is_named(compare_modes):
    shown = compare_modes("--show-failures")
    assert shown.out.splitlines()[1].split() == ["native", "3", "1", "5", "1", "1", "1", "1", "1"]
    assert 'tool_mode="native" solved the most: 3 of 8.' in shown.out
    assert "8/8" in shown.err and "135 minutes." in shown.err
    assert "prompt can't be used. Not on this model." in shown.err


def test_it_fails_if_no_mode_can_be_used(compare_modes):
    with pytest.raises(SystemExit, match="1"):
        compare_modes("--tool-mode", "prompt")


def test_tasks_that_cannot_be_read_are_named(compare_modes):
    with pytest.raises(SystemExit, match=r"missing\.json"):
        compare_modes("--tasks", "missing.json")


@pytest.mark.parametrize("mistake", [{"args": {}}, {"expected": []}, {"expected": [" "]}])
def test_a_task_that_would_be_misjudged_is_refused(compare_modes, tmp_path, mistake):
    tasks = [{"question": "Why?", "expected": ["35"], **mistake}]
    (tmp_path / "mine.json").write_text(json.dumps([{**TASK_SETS[0], "tasks": tasks}]))
    with pytest.raises(SystemExit, match=next(iter(mistake))):
        compare_modes("--tasks", str(tmp_path / "mine.json"))


def test_the_shipped_tasks_are_read(capsys):
    run_script(compare_tool_modes, NeverCalls(), "--tool-mode", "native")
    greetings = sum(task["expected"] is None for each in TASK_SETS for task in each["tasks"])
    assert f"solved the most: {greetings} of 60." in capsys.readouterr().out


def test_the_held_out_tasks_are_read_and_share_no_question_with_the_shipped_ones(capsys):
    run_script(compare_tool_modes, NeverCalls(), "--tool-mode", "native", "--tasks", str(HELD_OUT))
    assert "solved the most: 15 of 180." in capsys.readouterr().out
    sets = TASK_SETS + json.loads(HELD_OUT.read_bytes())
    assert len({task["question"] for each in sets for task in each["tasks"]}) == 240


def test_every_task_expects_a_valid_call():
    for task_set in TASK_SETS + json.loads(HELD_OUT.read_bytes()):
        schemas = {tool["name"]: tool["schema"] for tool in task_set["tools"]}
        for task in filter(lambda task: "tool" in task, task_set["tasks"]):
            jsonschema.Draft202012Validator(schemas[task["tool"]]).validate(task["arguments"])
