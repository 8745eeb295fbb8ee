"""An agent: a model, a prompt, tools, and the hooks around one turn."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, Literal, TypeAlias

from typing_extensions import TypeVar

from thena.errors import DefinitionError
from thena.graph.checks import check_callback, check_choice, check_count, check_list, check_name
from thena.graph.context import Declared, RunContext
from thena.graph.outline import Outline, Outlined
from thena.graph.tools import Tool
from thena.providers.base import Provider
from thena.providers.settings import Sampling
from thena.providers.vendors import as_provider
from thena.schema.shape import Shape, shape_of
from thena.values.messages import ToolCall, ToolResult, ToolSpec
from thena.wording import DEFAULT_CUE

State = TypeVar("State", contravariant=True, default=Any)
Value = TypeVar("Value")
MaybeAwaitable: TypeAlias = Value | Awaitable[Value]
Tools: TypeAlias = Sequence[Tool[..., Any]]

_HOOKS = {
    "before_prompt": ("prompt", "ctx"),
    "before_tool": ("call", "ctx"),
    "after_tool": ("call", "result", "ctx"),
    "after_response": ("response", "ctx"),
    "on_error": ("error", "ctx"),
    "run": ("input", "ctx"),
}


@dataclass(frozen=True, repr=False, eq=False)
class Agent(Declared, Generic[State]):
    """As a step, one turn: a model call, then every tool call that it asked for.

    `loop(agent)` repeats that until it answers. Hooks may be sync or async, and one that returns
    `None` keeps things as they are.

    An exception in a hook fails the turn, and takes back an answer that `after_response` had not
    passed. `on_error` gets no cancellation and no spent budget, and its answer skips validation and
    `after_response`. Repairs offer no tools, and stay out of the history.

    `before_tool`, an approval and tool middleware see the arguments as the tool will get them, with
    the defaults filled in: see `ToolCall`. `after_tool` gets failed calls too, and its string keeps
    the result's media and `is_error`.

    Attributes:
        name: Names its messages and its records.
        provider: The model, its name as in `"ollama:qwen3"`, or a function `(ctx)` that gives
            either and is called once a run.
        prompt: The system prompt.
        tools: What it may call, or a function `(ctx)` that says so before each of its turns.
        description: What it is for, as the other members of `handoffs` are told.
        stream: `False` keeps its text out of `Run.text()`. By default, an agent with
            `after_response` shows only what that let through, and `True` shows all as it comes.
        sampling: Overrides the provider's, key by key.
        output: A type or a JSON Schema dict, which makes the answer a validated value.
        output_retries: How often an invalid answer is sent back before `OutputError`.
        output_to: `"memory"` files the answer in `ctx.memory` instead of the history.
        tool_errors: `"raise"` lets a tool's exception fail the turn, instead of telling the model.
        cue: The user turn sent after an assistant message that no user message follows.
        before_prompt: `(prompt, ctx)`, before each model call. A string replaces the prompt.
        before_tool: `(call, ctx)`, after validation. A `ToolCall` replaces the arguments, and a
            `ToolResult` answers in the tool's place.
        after_tool: `(call, result, ctx)`. A string replaces the text, and a `ToolResult` all.
        after_response: `(response, ctx)`, when the agent answers. A value replaces the answer,
            and an `OutputError` sends it back for repair.
        on_error: `(error, ctx)`, when the turn fails. A value becomes the answer.
        run: `(input, ctx)`, instead of the turn and every other hook. Its value is the answer.
    """

    name: str
    provider: Provider | str | Callable[[RunContext[State]], MaybeAwaitable[Provider | str]]
    prompt: str = ""
    _: KW_ONLY
    tools: Tools | Callable[[RunContext[State]], MaybeAwaitable[Tools]] = ()
    description: str = ""
    stream: bool | None = None
    sampling: Sampling | None = None
    output: Any = field(default=None, hash=False)
    output_retries: int = 2
    output_to: Literal["history", "memory"] = "history"
    tool_errors: Literal["observe", "raise"] = "observe"
    cue: str = DEFAULT_CUE
    before_prompt: Callable[[str, RunContext[State]], MaybeAwaitable[str | None]] | None = None
    before_tool: (
        Callable[[ToolCall, RunContext[State]], MaybeAwaitable[ToolCall | ToolResult | None]] | None
    ) = None
    after_tool: (
        Callable[[ToolCall, ToolResult, RunContext[State]], MaybeAwaitable[str | ToolResult | None]]
        | None
    ) = None
    after_response: Callable[[Any, RunContext[State]], object] | None = None
    on_error: Callable[[Exception, RunContext[State]], object] | None = None
    run: Callable[[str, RunContext[State]], object] | None = None

    # Worked out once, for the runner.
    _tools: dict[str, Tool[..., Any]] = field(init=False, repr=False, compare=False)
    _specs: tuple[ToolSpec, ...] = field(init=False, repr=False, compare=False)
    _shape: Shape | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_name("Agent", self.name)
        place = f"agent {self.name!r}"
        try:
            vars(self)["provider"] = as_provider(self.provider)
        except DefinitionError as error:
            raise DefinitionError(
                f"{place}: the arguments are (name, provider, prompt), and the second must be a "
                f"provider, such as Ollama('qwen3'), or its name. {error}"
            ) from None
        _check_options(self, place)
        shape = None if self.output in (None, str) else shape_of(self.output, place=place)
        if callable(self.tools) and not isinstance(self.tools, Tool):
            check_callback(f"{place}: tools", self.tools, "ctx")
            self._equip(())
        else:
            self._equip(self.tools)
            vars(self)["tools"] = tuple(self._tools.values())
        delegates = {
            name: tool.fn._outline if isinstance(tool.fn, Outlined) else None
            for name, tool in self._tools.items()
        }
        vars(self).update(_shape=shape, _outline=Outline("agent", self.name, tools=delegates))

    def _equip(self, tools: Any) -> None:
        named = _by_name(tools, f"agent {self.name!r}")
        vars(self).update(_tools=named, _specs=tuple(tool.spec for tool in named.values()))


def equipped(agent: Agent[Any], tools: Tools) -> Agent[Any]:
    """The agent for one turn, with the tools that its function chose."""
    agent = copy(agent)
    agent._equip(tools)
    return agent


def _check_options(agent: Agent[Any], place: str) -> None:
    if not isinstance(agent.provider, Provider):
        if isinstance(agent.provider, type) or not callable(agent.provider):
            raise DefinitionError(
                f"{place}: the second argument is a provider, such as Ollama('qwen3'), its name, "
                f"or a function (ctx) that returns one, not {agent.provider!r:.60}."
            )
        check_callback(f"{place}: provider", agent.provider, "ctx")
    if not isinstance(agent.prompt, str) or _is_a_path(agent.prompt.strip().lower()):
        raise DefinitionError(
            f"{place}: the prompt is its text, not {agent.prompt!r:.60}. "
            "To read a file, pass load_prompt(path). Tools go in tools=[...]."
        )
    if not isinstance(agent.sampling, Sampling | None):
        raise DefinitionError(f"{place}: pass sampling=Sampling(...).")
    if not isinstance(agent.cue, str) or not agent.cue.strip():
        raise DefinitionError(f"{place}: the cue is a short sentence, and can't be blank.")
    if not isinstance(agent.description, str) or not isinstance(agent.stream, bool | None):
        raise DefinitionError(f"{place}: description is text, and stream is True or False.")
    check_count(f"{place}: output_retries", agent.output_retries, least=0)
    check_choice(f"{place}: output_to", agent.output_to, "history", "memory")
    check_choice(f"{place}: tool_errors", agent.tool_errors, "observe", "raise")
    for name, parameters in _HOOKS.items():
        if (hook := getattr(agent, name)) is not None:
            check_callback(f"{place}: {name}", hook, *parameters)


def _is_a_path(prompt: str) -> bool:
    """One word, in scripts that put spaces between words. In others, it may be a whole sentence."""
    stem, _, suffix = prompt.rpartition(".")
    is_text = suffix in ("md", "markdown", "txt", "prompt")
    return is_text and bool(stem) and all("!" <= letter <= "\u052f" for letter in stem)


def _by_name(tools: Sequence[Tool[..., Any]], place: str) -> dict[str, Tool[..., Any]]:
    check_list(f"{place}: tools", tools, Tool, " Decorate a function with @tool.")
    named: dict[str, Tool[..., Any]] = {}
    for tool in tools:
        if tool.name in named:
            raise DefinitionError(
                f"{place} has two tools named {tool.name!r}. Rename one with @tool(name=...)."
            )
        named[tool.name] = tool
    return named
