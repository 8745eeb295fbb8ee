"""How the servers that speak OpenAI's protocols differ from one another."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from thena.providers.wire.attachments import url_of
from thena.values.media import File

_UNSEEDED = {"temperature": "temperature", "top_p": "top_p", "stop": "stop"}
_NAMES = {**_UNSEEDED, "seed": "seed"}
_MORE_NAMES = {**_NAMES, "top_k": "top_k", "repeat_penalty": "repetition_penalty"}


def _effort(level: str) -> dict[str, Any]:
    return {"reasoning_effort": level}


def _nested_effort(level: str) -> dict[str, Any]:
    return {"reasoning": {"effort": level}}


def _switched_effort(level: str) -> dict[str, Any]:
    if level == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, **_effort(level)}


def _file(file: File) -> dict[str, Any]:
    return {"type": "file", "file": {"filename": file.name, "file_data": url_of(file)}}


def _document_url(file: File) -> dict[str, Any]:
    return {"type": "document_url", "document_url": url_of(file), "document_name": file.name}


def _image_url(file: File) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": url_of(file)}}


class Vendor(Struct, frozen=True, kw_only=True):
    """One server's traits. The defaults are those of a server that we do not know.

    Attributes:
        output_cap: Its name for `Sampling.max_tokens` in Chat Completions.
        names: Its names there for the other numbers of a `Sampling` that it takes, and for `stop`.
        effort: Makes the fields that ask there for a level of reasoning.
        expected: The reasoning state that it wants even in turns that it did not write.
        file_part: Makes the part of a message that holds a file, in Chat Completions.
        fetches_files: Whether that part may hold a file's URL.
        takes_any_root: Whether an output schema's root may be other than an object.
        takes_stream_options: Whether it has to be asked for a stream's token counts.
        takes_user_after_tool: Whether a user's message may follow a tool's result.
        may_reason: Whether the model may have encrypted reasoning to give.
    """

    output_cap: str = "max_tokens"
    names: Mapping[str, str] = field(default_factory=_NAMES.copy)
    effort: Callable[[str], dict[str, Any]] = _effort
    expected: Mapping[str, Any] = {}
    file_part: Callable[[File], dict[str, Any]] = _file
    fetches_files: bool = False
    takes_any_root: bool = True
    takes_stream_options: bool = True
    takes_user_after_tool: bool = True
    may_reason: bool = True


_KIMI = ".moonshot.ai ", ".moonshot.cn "
_NEW_CAP = {"output_cap": "max_completion_tokens"}
# Google's stand-in for the signature of a call that Gemini did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# Each key is sought in ".host model", and a later row overrides an earlier one. A key is a pattern
# only where plain texts won't do, since compiling one slows every start.
_VENDORS: dict[str | tuple[str, ...], dict[str, Any]] = {
    (".openai.com ", ".openai.azure.com "): {**_NEW_CAP, "takes_any_root": False},
    # Mistral's models keep their own rules wherever they are served, as on Azure.
    ("stral",): {"output_cap": "max_tokens", "takes_user_after_tool": False},
    r"\.mistral\.ai | \w+stral-[\w-]*(latest|\d{4})$": {
        "names": {**_MORE_NAMES, "seed": "random_seed"},
        "file_part": _document_url,
        "fetches_files": True,
        "takes_stream_options": False,
    },
    r" (gpt-[5-9]|o[1-9]\b)": _NEW_CAP,
    (" gpt-3", " gpt-4"): {"may_reason": False},
    (".deepseek.com ", " deepseek-"): {"expected": {"reasoning_content": ""}},
    (*_KIMI, ".kimi.com ", " kimi-"): {"expected": {"reasoning_content": " "}},
    (".groq.com ",): {**_NEW_CAP, "expected": {}},
    (".cerebras.ai ",): {"expected": {}},
    (".googleapis.com ", " gemini"): {
        "expected": {"extra_content": [_UNSIGNED]},
        "names": _UNSEEDED,
    },
    (".googleapis.com ",): {"file_part": _image_url},
    (".openrouter.ai ",): {"fetches_files": True, "names": _MORE_NAMES, "effort": _nested_effort},
    (".snowflakecomputing.com ",): {"effort": _nested_effort},
    (*_KIMI, ".deepseek.com ", ".z.ai "): {"effort": _switched_effort},
}


def vendor_of(host: str | None, model: str) -> Vendor:
    """The traits of `model` on the server at `host`."""
    name = f".{host} {model}"

    def fits(key: str | tuple[str, ...]) -> object:
        return re.search(key, name) if isinstance(key, str) else any(t in name.lower() for t in key)

    rows = (row for key, row in _VENDORS.items() if fits(key))
    return Vendor(**{trait: value for row in rows for trait, value in row.items()})
