"""Find the tool mode that suits a model, by running the same tasks in each.

    python cookbook/compare_tool_modes.py
    python cookbook/compare_tool_modes.py --server ollama --model qwen2.5:7b
    python cookbook/compare_tool_modes.py --tool-mode constrained --show-failures

The 60 model-labelled tasks are in compare_tool_modes.json: five sets of three tools, each with
nine questions for a tool and three that need none. A task is solved if the model makes the right
call and no other (or rightly none), and its answer has one of the expected words. Where any
answer will do, as to a greeting, `expected` is null.
"""

import asyncio
import re
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import msgspec
from model_flags import chosen_model, command_line

from thena import (
    Agent,
    Provider,
    RunResult,
    Sampling,
    ThenaError,
    Tool,
    ToolResult,
    ToolSpec,
    loop,
    run,
)

MODES = ("native", "prompt", "constrained")
FAULTS = ("missed call", "wrong call", "needless call", "wrong answer", "error")
MAX_TURNS = 4

Word = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Task(msgspec.Struct, forbid_unknown_fields=True):
    question: str
    expected: Annotated[list[Word], msgspec.Meta(min_length=1)] | None
    tool: str | None = None
    arguments: dict[str, Any] = {}
    result: str = ""

    def is_right(self, name: str, arguments: dict[str, Any]) -> bool:
        return name == self.tool and loosely(arguments) == loosely(self.arguments)


class TaskSet(msgspec.Struct, forbid_unknown_fields=True):
    prompt: str
    tools: list[ToolSpec]
    tasks: list[Task]


def loosely(arguments: dict[str, Any]) -> dict[str, Any]:
    """Arguments without regard to letter case or plurals."""
    return {
        name: value.casefold().removesuffix("s") if isinstance(value, str) else value
        for name, value in arguments.items()
    }


def tool_for(task: Task, spec: ToolSpec) -> Tool:
    """A tool that gives the task's result, but only to the right call."""

    async def answer(**arguments: Any) -> ToolResult:
        if task.is_right(spec.name, arguments):
            return ToolResult(task.result)
        return ToolResult("Nothing was found.", is_error=True)

    return Tool(spec.name, spec.description, spec.schema, answer)


def judge(task: Task, result: RunResult) -> str:
    """One of FAULTS, or "solved", or "rescued" if it was solved by a call written as text."""
    calls = [call for message in result.history for call in message.tool_calls]
    if task.tool and not calls:
        return "missed call"
    if not all(task.is_right(call.name, call.arguments) for call in calls):
        return "wrong call" if task.tool else "needless call"
    words = "|".join(map(re.escape, task.expected or ()))
    if result.status != "done" or not re.search(rf"(?i)(?<![\w.])(?:{words})", result.text):
        return "wrong answer"
    return "rescued" if any(call.source == "rescued" for call in calls) else "solved"


async def attempt(model: Provider, task_set: TaskSet, task: Task) -> tuple[str, str]:
    """How the task went, and what the model did."""
    tools = [tool_for(task, spec) for spec in task_set.tools]
    agent = Agent("assistant", model, task_set.prompt, tools=tools)
    result = await run(loop(agent, max_iterations=MAX_TURNS), task.question)
    calls = [(call.name, call.arguments) for said in result.history for call in said.tool_calls]
    return judge(task, result), f"{calls} {result.text!r:.200}"


async def measure(model: Provider, task_sets: list[TaskSet], show_failures: bool) -> Counter[str]:
    """Count the outcomes. An error on the first task is raised, since the mode can't be used."""
    tasks = [(task_set, task) for task_set in task_sets for task in task_set.tasks]
    outcomes: Counter[str] = Counter()
    for done, (task_set, task) in enumerate(tasks, 1):
        try:
            outcome, detail = await attempt(model, task_set, task)
        except ThenaError as error:
            if done == 1:
                raise
            outcome, detail = "error", str(error)
        outcomes[outcome] += 1
        if show_failures and outcome in FAULTS:
            print(f"\r{model.tool_mode}, {outcome}: {task.question} {detail}", file=sys.stderr)
        bar = "#" * (30 * done // len(tasks))
        print(f"\r{model.tool_mode:11} [{bar:30}] {done}/{len(tasks)}", end="", file=sys.stderr)
    print(file=sys.stderr)
    return outcomes


def print_table(measured: dict[str, Counter[str]]) -> None:
    columns = ("solved", "rescued", "failed", *FAULTS)
    print(f"{'mode':11}", *columns, sep="  ")
    for mode, outcomes in measured.items():
        counts = {
            **outcomes,
            "solved": solved(outcomes),
            "failed": outcomes.total() - solved(outcomes),
        }
        print(f"{mode:11}", *(f"{counts.get(name, 0):{len(name)}}" for name in columns), sep="  ")
    print("\nRescued tasks are among the solved: their call was written as text.")


def solved(outcomes: Counter[str]) -> int:
    return outcomes["solved"] + outcomes["rescued"]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument(
        "--tasks",
        type=Path,
        default=Path(__file__).with_suffix(".json"),
        help="your own tasks, in the same form",
    )
    parser.add_argument("--max-tokens", type=int, default=1024, help="the limit on each reply")
    parser.add_argument("--show-failures", action="store_true", help="print each task that fails")
    args = parser.parse_args()
    try:
        text = args.tasks.read_text(encoding="utf-8-sig")
        task_sets = msgspec.json.decode(text, type=list[TaskSet])
    except (OSError, UnicodeError, msgspec.DecodeError) as error:
        raise SystemExit(f"The tasks in {args.tasks} can't be read: {error}") from None

    measured = {}
    for mode in [args.tool_mode] if args.tool_mode else MODES:
        try:
            sampling = Sampling(temperature=0, max_tokens=args.max_tokens)
            model = replace(chosen_model(args), tool_mode=mode, sampling=sampling)
            measured[mode] = asyncio.run(measure(model, task_sets, args.show_failures))
        except ThenaError as error:
            print(f"{mode} can't be used. {error}", file=sys.stderr)
    if not measured:
        raise SystemExit(1)
    print_table(measured)
    best = max(measured, key=lambda mode: solved(measured[mode]))
    print(
        f'tool_mode="{best}" solved the most: {solved(measured[best])} of {measured[best].total()}.'
    )


if __name__ == "__main__":
    main()
