"""`Local`: its settings, and a call's way to the engine's thread and back."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import Any, TypeVar

from msgspec.structs import replace

from thena.errors import DefinitionError
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.base import ChatRequest, Provider, Reply, Teaching, check_settings
from thena.providers.http.client import DEFAULT_TIMEOUT, check_timeout
from thena.providers.local.engine import engine_of
from thena.providers.local.untemplated import constrained
from thena.providers.pricing import Pricing
from thena.providers.settings import Sampling, ToolMode, overlay
from thena.providers.wire.attachments import unsendable, with_documents_as_text
from thena.values.messages import Message

T = TypeVar("T")

# A tiny model is unreliable when it samples, and may repeat itself until its context is full.
_DEFAULT_SAMPLING = Sampling(temperature=0, max_tokens=1024)


@dataclass(frozen=True)
class Local(Provider):
    """A chat model on this machine, with no server to set up. It needs the `local` extra.

    The model is downloaded and loaded on first use, and every `Local` of that name then shares
    it. Calls take turns, and cancelling one stops its generation.

    Attributes:
        model: A name on the Hugging Face Hub, a folder with safetensors weights, or a GGUF file,
            on disk or as `"owner/repository/file.gguf"` on the Hub.
        sampling: Unless set, `temperature` is 0 and `max_tokens` is 1024. `num_ctx` is not used,
            since the context grows as needed. `reasoning` goes to the chat template.
        parsers: The formats of calls written as text.
        tool_mode: `"native"` uses the model's own tool template, and is `"constrained"` for a
            model that has none.
        tool_examples: Whether a model that has no tool template is shown example turns.
        pricing: What to count a token as costing.
        timeout: The longest silence of the loaded model to bear, in seconds, or `None`. Waiting
            for earlier calls does not count.
    """

    model: str = field()
    _: KW_ONLY
    sampling: Sampling | None = None
    parsers: Sequence[Parser] = field(default=DEFAULT_PARSERS, repr=False)
    tool_mode: ToolMode = "native"
    tool_examples: bool = True
    pricing: Pricing | None = None
    timeout: float | None = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if isinstance(self.model, os.PathLike):
            object.__setattr__(self, "model", os.fspath(self.model))
        if not isinstance(self.model, str) or not self.model.strip() or "\0" in self.model:
            raise DefinitionError("Local: the first argument is the model's name or its path.")
        check_settings(self)
        check_timeout("Local", self.timeout)

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, after those that are already waiting."""
        request = replace(request, messages=tuple(map(self._as_text, request.messages)))
        # llama.cpp's own "required" allows prose without end, and its "none" still shows the tools.
        is_free = not request.tools or request.sampling.tool_choice in (None, "auto")
        if self.tool_mode == "native" and not (is_free and await self._has_tool_template()):
            return await constrained(self, request)
        engine, here = engine_of(self.model), asyncio.get_running_loop()
        heard: asyncio.Queue[Callable[[], None] | None] = asyncio.Queue()

        def relay(listener: Callable[[str], None] | None, text: str) -> None:
            if listener:
                with suppress(RuntimeError):  # The caller's loop is closed.
                    here.call_soon_threadsafe(heard.put_nowait, partial(listener, text))

        # Always streamed, so that only silence counts against the timeout.
        sent = replace(
            request,
            sampling=overlay(_DEFAULT_SAMPLING, request.sampling),
            on_text=partial(relay, request.on_text),
            on_reasoning=partial(relay, request.on_reasoning),
            memo={},
        )
        reply = _on(engine.loop, engine.chat(sent, self.timeout))
        reply.add_done_callback(lambda _: heard.put_nowait(None))
        try:
            while tell := await heard.get():
                tell()
            return replace(reply.result(), model=self.model)
        finally:
            reply.cancel()

    async def _teaching(self) -> Teaching:
        """A tool template tells that the model was trained for tools."""
        if not await self._has_tool_template():
            return "examples" if self.tool_examples else "rules"
        if self.tool_mode == "prompt":
            return "rules"
        reads_tags = all(parser in self.parsers for parser in DEFAULT_PARSERS)
        return "grammar" if reads_tags else await super()._teaching()

    def _as_text(self, message: Message) -> Message:
        message = with_documents_as_text(message) if message.files else message
        if media := message.images or message.files:
            why = "it reads only text. Use a model on a server that takes images and PDFs."
            raise unsendable(f"Local({self.model!r})", media[0], why)
        return message

    async def _has_tool_template(self) -> bool:
        engine = engine_of(self.model)
        return await _on(engine.loop, engine.has_tool_template())


def _on(loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
    return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))
