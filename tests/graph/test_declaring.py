import copy
import dataclasses
from pathlib import Path

import pytest

from tests.models import add
from thena import (
    Agent,
    App,
    Budget,
    DefinitionError,
    Fallback,
    Image,
    Message,
    Ollama,
    Plugin,
    Pricing,
    Sampling,
    ToolResult,
    Workflow,
    as_tool,
    branch,
    context_window,
    each,
    loop,
    parallel,
    seq,
)
from thena.checkpoints import MemoryCheckpoints
from thena.testing import Scripted

model = Scripted()
agent = Agent("writer", model)


async def async_listener(event):
    pass


async def undecorated_lifespan():
    yield


MISTAKES = {
    "two tools named 'add'": lambda: Agent("a", model, tools=[add, add]),
    "Decorate a function with @tool": lambda: Agent("a", model, tools=[len]),
    "tools must be a list": lambda: Agent("a", model, tools=add),
    "its name": lambda: Agent(model, "a"),
    "such as Ollama": lambda: Agent("a", "qwen3"),
    "provider must be a function": lambda: Agent("a", lambda: model),
    "load_prompt": lambda: Agent("a", model, "prompts/planner.md"),
    "the prompt is its text": lambda: Agent("a", model, Path("planner")),
    "sampling=Sampling": lambda: Agent("a", model, sampling={"temperature": 0}),
    "can't be blank": lambda: Agent("a", model, cue=" "),
    "output_retries": lambda: Agent("a", model, output_retries=-1),
    "'history' or 'memory'": lambda: Agent("a", model, output_to="state"),
    "'observe' or 'raise'": lambda: Agent("a", model, tool_errors="ignore"),
    r"after_tool must be a function \(call, result, ctx\)": lambda: Agent(
        "a", model, after_tool=lambda result: None
    ),
    r"seq\(\) is empty": seq,
    r"parallel\(\) is empty": parallel,
    r"loop\(\) is empty": loop,
    "Spread a list": lambda: seq([agent, agent]),
    "Give it to an Agent": lambda: seq(add),
    "is no step": lambda: seq(dict),
    r"step '<lambda>' must be a function \(ctx\)": lambda: seq(lambda: 1),
    "max_iterations": lambda: loop(agent, max_iterations=0),
    "max_fails": lambda: loop(agent, max_fails=1.5),
    "until must be a function": lambda: loop(agent, until=True),
    "on_fail": lambda: loop(agent, on_fail=lambda ctx: None),
    "at least one step in it": lambda: branch(str, {}),
    "branch: 3 is no step": lambda: branch(str, {"a": agent}, default=3),
    "items must be a function": lambda: each([1, 2], agent),
    "concurrency": lambda: each(list, agent, concurrency=0),
    "state is a class": lambda: Workflow("w", agent, state={}),
    "as_tool": lambda: as_tool(None, "helper", "Helps."),
    "App: 'hello' is no step": lambda: App("hello"),
    "is no Plugin": lambda: App(agent, plugins=[print]),
    "takes a Provider": lambda: App(agent, provider=lambda ctx: model),
    "a folder or a Report": lambda: App(agent, report=True),
    "redact": lambda: App(agent, redact=True),
    "the prompt comes after the step": lambda: App("Which is it?"),
    "such as SqliteCheckpoints": lambda: App(agent, checkpoints=MemoryCheckpoints),
    "takes a store": lambda: App(agent, checkpoints="runs.db"),
    "must be sync": lambda: Plugin("p", on_event=async_listener),
    "asynccontextmanager": lambda: Plugin("p", lifespan=undecorated_lifespan),
    "request, ctx, call_next": lambda: Plugin("p", chat=lambda request: None),
    "max_chars": lambda: context_window(max_chars=0),
    "max_tokens is a number": lambda: Budget(max_tokens=-1),
    "max_seconds is a number": lambda: Budget(max_seconds=float("nan")),
    "'stop' or 'raise'": lambda: Budget(mode="warn"),
    "on_exceeded": lambda: Budget(on_exceeded=1),
    "Fallback takes providers": lambda: Fallback([model, model]),
    "set sampling= on each": lambda: Fallback(model, sampling=Sampling()),
    "tool_mode is": lambda: Scripted(tool_mode="json"),
    "pricing=Pricing": lambda: Scripted(pricing=(1, 2)),
    "a list of Parser": lambda: Scripted(parsers=[len]),
    "USD per million": lambda: Pricing(-1, 2),
    "1 or more. Leave it out": lambda: Sampling(max_tokens=0),
    "role is system": lambda: Message("human", "hi"),
    "Pass media as images": lambda: Message("user", ["hi"]),
    "Convert the value": lambda: ToolResult(3),
    "from_path, from_bytes or from_url": Image,
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_fails_where_it_is_written(words):
    with pytest.raises(DefinitionError, match=words):
        MISTAKES[words]()


@pytest.mark.parametrize(
    "step",
    [
        Agent("a", model, tools=[add], output={"type": "object"}),
        seq(agent),
        parallel(agent),
        loop(agent),
        branch(str, {"a": agent}),
        each(list, agent),
        Workflow("w", agent),
    ],
)
def test_steps_are_frozen_values(step):
    assert dataclasses.replace(step) in {step}
    with pytest.raises(dataclasses.FrozenInstanceError):
        step.name = "other"


def test_lists_become_tuples():
    assert Agent("a", model, tools=[add]).tools == (add,)
    assert Sampling(stop=["a"]).stop == Sampling(stop="a").stop == ("a",)


def test_a_variant_is_checked_like_the_original():
    assert dataclasses.replace(agent, prompt="Summarise README.md").name == "writer"
    with pytest.raises(DefinitionError, match="max_iterations"):
        dataclasses.replace(loop(agent), max_iterations=0)


def test_a_sentence_without_spaces_is_no_path():
    assert Agent("a", model, "请阅读并总结README.md").prompt.endswith(".md")


def test_a_branch_and_a_provider_equal_their_copies():
    for value in (branch(len, {1: len}), Ollama("m")):
        assert copy.deepcopy(value) == value


def test_steps_are_values_that_compare_hash_and_print_by_their_fields():
    def graph(route):
        return Workflow("w", seq(branch(len, {route: agent}), loop(agent)))

    assert graph("a") == graph("a") != graph("b")
    assert len({graph("a"), graph("a"), graph("b")}) == 2
    assert seq(agent) != parallel(agent)
    assert repr(seq(agent)) == f"Seq(steps=({agent!r},))"
    assert repr(agent).startswith("Agent(name='writer', provider=") and "_specs" not in repr(agent)


def test_an_agent_prints_though_the_owner_of_its_hook_prints_the_agent():
    class Desk:
        def __repr__(self):
            return f"Desk({self.agent!r})"

        def vet(self, answer, ctx): ...

    desk = Desk()
    desk.agent = Agent("writer", agent.provider, after_response=desk.vet)
    assert "vet of Desk(...)>" in repr(desk.agent)
