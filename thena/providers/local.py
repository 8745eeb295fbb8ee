"""A model that runs in this process, on mistral.rs."""

import asyncio
import atexit
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any

from msgspec import json

from thena.errors import DefinitionError, ProviderError, missing_extra
from thena.parsing import DEFAULT_PARSERS, Parser
from thena.providers.base import ChatRequest, Provider, Reply, check_settings
from thena.providers.http.client import DEFAULT_TIMEOUT, check_timeout
from thena.providers.http.encoding import encode
from thena.providers.http.faults import Fault, disconnected, judged
from thena.providers.pricing import Pricing
from thena.providers.settings import Sampling, ToolMode, overlay
from thena.providers.wire.reader import Reader, finish_of
from thena.text import encodable

# A tiny model is unreliable when it samples, and may repeat itself until its context is full.
_DEFAULT_SAMPLING = Sampling(temperature=0, max_tokens=1024)

# Fixed spacing keeps a model from writing blanks without end. Lenient skips the keywords that
# the grammar can't enforce, which are still checked when the value is validated.
_SPACING = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_GRAMMAR_OPTIONS = {"x-guidance": {"lenient": True, **_SPACING}}


@dataclass(frozen=True)
class Local(Provider):
    """A chat model in this process, with no server and no key. It needs the `local` extra.

    The model is downloaded and loaded on first use, and every `Local` of that name then shares
    it. Calls queue on one thread, and cancelling one stops its generation.

    Attributes:
        model: A name on the Hugging Face Hub, or a folder with safetensors weights.
        sampling: Unless set, `temperature` is 0 and `max_tokens` is 1024. `seed` and `num_ctx`
            are not used.
        parsers: The formats of calls written as text.
        tool_mode: `"constrained"` or `"prompt"`.
        pricing: What to count a token as costing.
        timeout: The longest silence of the loaded model to bear, in seconds, or `None`.
    """

    model: str = field()
    _: KW_ONLY
    sampling: Sampling | None = None
    parsers: Sequence[Parser] = field(default=DEFAULT_PARSERS, repr=False)
    tool_mode: ToolMode = "constrained"
    pricing: Pricing | None = None
    timeout: float | None = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if isinstance(self.model, os.PathLike):
            object.__setattr__(self, "model", os.fspath(self.model))
        check_settings(self)
        check_timeout("Local", self.timeout)
        if self.tool_mode == "native":
            raise DefinitionError(
                'Local has no native tool calls. Use tool_mode="constrained" or "prompt".'
            )

    async def chat(self, request: ChatRequest) -> Reply:
        """Make one model call, after those that are already waiting."""
        if request.tools or any(one.images or one.files for one in request.messages):
            raise ProviderError(
                f"Local({self.model!r}) takes only text: no images or files, in a prompt or from a "
                "tool, and tools only through an Agent. Give a text document as its file.text. "
                "For images and PDFs, use a model on a server that takes them."
            )
        call, reader, worker = _Call(request), _LocalReader(request), _worker_of(self.model)
        worker.calls.put(call)
        try:
            while not reader.ended:
                reader.take(await worker.next_chunk(call, self.timeout))
        except Fault as fault:
            raise fault.error(f"Local({self.model!r})", (), 1) from fault.__cause__
        finally:
            call.abandoned = True
        reader.model = self.model
        return reader.reply()


class _LocalReader(Reader):
    def take(self, event: Any) -> None:
        if isinstance(event, Exception):
            raise event
        (choice,) = event.choices
        self.reasoning.add(choice.delta.reasoning_content)
        self.text.add(choice.delta.content)
        if choice.finish_reason:
            self.ended, self.finish = True, finish_of(choice.finish_reason)
            cached = getattr(event.usage.prompt_tokens_details, "cached_tokens", 0)
            self.count(event.usage.prompt_tokens, event.usage.completion_tokens, cached)


class _Call:
    """A request on its way to the model's thread, and the way back to the caller's loop."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.outcomes: asyncio.Queue[object] = asyncio.Queue()  # Chunks, or an error.
        self.abandoned = False
        self._loop = asyncio.get_running_loop()

    def send(self, outcome: object) -> None:
        try:
            self._loop.call_soon_threadsafe(self.outcomes.put_nowait, outcome)
        except RuntimeError:  # The loop is closed.
            self.abandoned = True


class _Worker:
    """The thread that loads one model and answers its calls in order."""

    def __init__(self, model: str) -> None:
        self.calls: SimpleQueue[_Call] = SimpleQueue()
        self._model = model
        self._runner: Any = None
        self._in_engine = Lock()
        self._exiting = False
        self._chunks_made = 0
        # A daemon, so that a download does not hold up the interpreter's exit.
        Thread(target=self._serve, name="thena-local", daemon=True).start()
        atexit.register(self._leave_engine)

    async def next_chunk(self, call: _Call, timeout: float | None) -> object:
        """Loading the model, and answering the calls ahead, do not count as silence."""
        while True:
            before = self._chunks_made if self._runner else None
            try:
                async with asyncio.timeout(timeout):
                    return await call.outcomes.get()
            except TimeoutError as error:
                if self._chunks_made == before:
                    raise disconnected(error) from None

    def _leave_engine(self) -> None:
        """A daemon thread that returns from Rust while Python shuts down aborts the process."""
        self._exiting = True
        self._in_engine.acquire()

    def _serve(self) -> None:
        while not self._exiting:
            self._answer(self.calls.get())

    def _answer(self, call: _Call) -> None:
        try:
            if self._runner is None and not call.abandoned:
                self._load()
            with self._in_engine:
                if not call.abandoned:
                    self._generate(call)
        except BaseException as error:  # A panic in Rust is no Exception.
            call.send(_explained(error, loaded=self._runner is not None))

    def _load(self) -> None:
        engine = _engine()
        # On a CPU, 32-bit weights run several times as fast as the 16-bit ones on disk.
        which = engine.Which.Plain(model_id=str(_folder(self._model)), dtype=engine.ModelDType.F32)
        with self._in_engine:
            self._runner = engine.Runner(which, token_source="none")

    def _generate(self, call: _Call) -> None:
        for chunk in self._runner.send_chat_completion_request(_engine_request(call.request)):
            self._chunks_made += 1
            if call.abandoned or self._exiting:
                return  # Dropping the stream stops the engine.
            call.send(chunk)
        call.send(Fault("ended its stream before the reply was finished"))  # Unread, if it was.


_worker_of = cache(_Worker)


def _explained(error: BaseException, *, loaded: bool) -> Exception:
    words = str(error).strip().partition("\n")[0] or type(error).__name__
    failure: Exception
    if isinstance(error, ImportError):
        failure = missing_extra("Local", "local")
    elif loaded:
        failure = judged("failed", words.partition(", perhaps")[0], transient=False)
    else:
        fix = "Name a folder, or a model on the Hugging Face Hub, that holds a chat model as "
        fix += "safetensors. A model's first use needs the network."
        failure = Fault("can't be loaded", words, fix=fix)
    failure.__cause__ = error
    return failure


def _engine() -> Any:
    """The mistralrs module. Only RUST_LOG, as it stands at the import, keeps it from printing."""
    chosen = "RUST_LOG" in os.environ
    os.environ.setdefault("RUST_LOG", "off")
    try:
        import mistralrs
    finally:
        if not chosen:
            del os.environ["RUST_LOG"]
    return mistralrs


def _folder(model: str) -> Path:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    if folder.is_absolute() or model.startswith("."):
        raise NotADirectoryError("there is no such folder")
    try:
        return _download(model, local_files_only=True)
    except FileNotFoundError:
        return _download(model, local_files_only=False)


def _download(name: str, *, local_files_only: bool) -> Path:
    """The model's folder in the Hub's cache. The weights come last, so they mark it as whole."""
    from huggingface_hub import hf_hub_download, snapshot_download

    settings = snapshot_download(
        name,
        allow_patterns=["*.json", "*.jinja"],
        ignore_patterns=["*/*"],
        local_files_only=local_files_only,
    )
    folder = Path(settings)
    shards = ["model.safetensors"]
    if (index := folder / "model.safetensors.index.json").exists():
        shards = json.decode(index.read_bytes())["weight_map"].values()
    # One by one, because snapshot_download's threads would hold up an exit until they finish.
    for shard in sorted(set(shards)):
        hf_hub_download(name, shard, revision=folder.name, local_files_only=local_files_only)
    return folder


def _engine_request(request: ChatRequest) -> Any:
    from mistralrs import ChatCompletionRequest

    sampling = overlay(_DEFAULT_SAMPLING, request.sampling)
    schema = request.output_schema
    return ChatCompletionRequest(
        model="default",
        messages=[{"role": m.role, "content": m.content} for m in request.messages],
        stream=True,
        temperature=sampling.temperature,
        top_p=sampling.top_p,
        top_k=sampling.top_k,
        max_tokens=sampling.max_tokens,
        stop_seqs=list(map(encodable, sampling.stop)) if sampling.stop else None,
        repetition_penalty=sampling.repeat_penalty,
        grammar=None if schema is None else encode(schema | _GRAMMAR_OPTIONS).decode(),
        grammar_type=None if schema is None else "json_schema",
    )
