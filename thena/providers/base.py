"""The seam between the runner and a model: a request in, a reply out."""

from abc import ABC, abstractmethod
from asyncio import AbstractEventLoop, get_running_loop
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, TypeAlias, get_args

from aiohttp import ClientSession
from msgspec import Struct

from thena.errors import DefinitionError
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.pricing import Prices, Pricing
from thena.providers.settings import Sampling, ToolMode
from thena.usage import Usage
from thena.values.messages import Message, ToolCall, ToolSpec

Finish: TypeAlias = Literal["stop", "length", "refusal"]
# What teaches a model to call tools in a text mode. One that was trained for tools reads "rules",
# perhaps with a "grammar" in place of the constrained mode's schema. One that was not learns from
# "examples". Where that is unknown, it gets "both".
Teaching: TypeAlias = Literal["rules", "grammar", "examples", "both"]
WITH_EXAMPLES: tuple[Teaching, ...] = ("examples", "both")

NO_SAMPLING = Sampling()

_lent = ContextVar[tuple[AbstractEventLoop, ClientSession]]("lent")


class ChatRequest(Struct, frozen=True, kw_only=True):
    """One model call. Derive a variant with `msgspec.structs.replace`.

    Attributes:
        messages: At most one system message, then the conversation.
        tools: The tools that the model may call.
        sampling: The agent's. By the time a provider sees it, it lies over the provider's own.
        output_schema: A JSON Schema for the server to enforce on the answer, if it can.
        path: The call's place in the run, which is the same in every run of the graph.
        session: The app's connection pool.
        on_text: Set when someone listens. Stream, and call it with each piece of text.
        on_reasoning: The same, for reasoning.
        memo: Scratch space that lasts as long as the history, so that a provider can encode
            each message once.
    """

    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    sampling: Sampling = NO_SAMPLING
    output_schema: dict[str, Any] | None = None
    path: str = ""
    session: ClientSession | None = None
    on_text: Callable[[str], None] | None = None
    on_reasoning: Callable[[str], None] | None = None
    memo: dict[Any, Any] = {}


class _ReplyOptions(Struct, frozen=True, kw_only=True):
    tool_calls: Sequence[ToolCall] = ()
    usage: Usage | None = None
    finish: Finish = "stop"
    reasoning: str = ""
    opaque: Any = None
    model: str | None = None
    attempts: int = 1
    window: Any = None


class Reply(_ReplyOptions, frozen=True):
    """What a model said.

    Attributes:
        content: Its text.
        tool_calls: The calls that it asked for.
        usage: Its token counts, or `None` if the server gave none.
        finish: `"length"` if the token limit cut it, `"refusal"` if it declined.
        reasoning: What it thought first.
        opaque: JSON to keep on the message, which comes back to this provider alone.
        model: The model that answered, as the server names it.
        attempts: How many HTTP requests it took.
        window: JSON that `context_window` keeps on the message.
    """

    content: str = ""

    def __post_init__(self) -> None:
        if self.finish not in ("stop", "length", "refusal"):
            raise DefinitionError(
                f"A Reply's finish is 'stop', 'length' or 'refusal', not {self.finish!r:.40}. "
                "A reply with tool calls finishes with 'stop'."
            )


class _Unnamed:
    """The default `model`. The class hides it, so a subclass's dataclass field has no default."""

    def __get__(self, provider: object, owner: type) -> str:
        if provider is None:
            raise AttributeError("model")
        return ""


class Provider(ABC):
    """A model. Subclass it and write `chat`.

    The runner adds the rest: rescue of calls written as text, tool modes, validation, budgets
    and recording. Override a setting as a class or instance attribute.

    Give a cut reply `finish="length"`, or it counts as an answer, and set `usage` for budgets of
    tokens or cost. With `tool_mode = "prompt"`, tools reach `chat` as text. A provider need not
    stream, since listeners then get the answer as one piece.
    """

    model: str = _Unnamed()  # type: ignore[assignment]
    sampling: Sampling | None = None
    parsers: Sequence[Parser] = DEFAULT_PARSERS
    tool_mode: ToolMode = "native"
    tool_examples: bool = True
    pricing: Pricing | None = None

    @property
    def origin(self) -> str:
        """Names who can read this provider's `opaque` fields. It is stored, so it holds no key."""
        return f"{type(self).__name__}:{self.model}"

    @property
    def _prices(self) -> Prices | None:
        return self.pricing

    async def _teaching(self) -> Teaching:
        return "both" if self.tool_examples else "rules"

    @abstractmethod
    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call. A failure raises `ProviderError`."""

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """One vector for each text, in order."""
        raise DefinitionError(
            f"{type(self).__name__} can't embed. Use Ollama or an OpenAI provider with an "
            "embedding model, or write embed() on your own provider."
        )


def is_tool_name(name: str) -> bool:
    """Whether servers take it: 1 to 64 ASCII letters, digits, `_` and `-`. A pattern is slower."""
    is_word = name.isidentifier() or name.replace("_", "a").replace("-", "a").isalnum()
    return is_word and name.isascii() and len(name) <= 64


def lend_session(session: ClientSession) -> None:
    """Offer a user's session to those calls of the current run that get no `ChatRequest`."""
    _lent.set((get_running_loop(), session))


def lent_session() -> ClientSession | None:
    """The session that was lent, unless the caller is on another loop or has outlived it."""
    loop, session = _lent.get((None, None))
    return session if session and loop is get_running_loop() and not session.closed else None


def check_settings(provider: Provider) -> None:
    """Refuse a wrong shared setting of a frozen provider, and freeze its parsers."""
    place = f"{type(provider).__name__}({provider.model!r})"
    if provider.tool_mode not in get_args(ToolMode):
        raise DefinitionError(
            f"{place}: tool_mode is 'native', 'prompt' or 'constrained', "
            f"not {provider.tool_mode!r}."
        )
    if not isinstance(provider.tool_examples, bool):
        raise DefinitionError(f"{place}: tool_examples is True or False.")
    for setting, kind in (("sampling", Sampling), ("pricing", Pricing)):
        if not isinstance(getattr(provider, setting), kind | None):
            raise DefinitionError(f"{place}: pass {setting}={kind.__name__}(...).")
    parsers = provider.parsers
    if not isinstance(parsers, list | tuple) or not all(isinstance(p, Parser) for p in parsers):
        raise DefinitionError(f"{place}: parsers is a list of Parser, or () to turn rescue off.")
    object.__setattr__(provider, "parsers", tuple(parsers))
