"""A provider from its name, as in "ollama:qwen3". Only this reads the environment."""

import os
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from typing import Any, TypeVar

from msgspec import Struct
from yarl import URL

from thena.errors import DefinitionError, ProviderError
from thena.providers.base import Provider

Given = TypeVar("Given")


class _Vendor(Struct, frozen=True):
    kind: str  # The class, under `thena.providers`.
    keys: tuple[str, ...] = ()  # The variables that may hold its key. The first that is set counts.
    url: str = ""  # If it is not the class's own.
    url_variable: str = ""
    url_keyword: str = "base_url"


_CHAT = "openai.chat.OpenAIChat"
_VENDORS = {
    "anthropic": _Vendor(
        "anthropic.messages.Anthropic", ("ANTHROPIC_API_KEY",), url_variable="ANTHROPIC_BASE_URL"
    ),
    "deepseek": _Vendor(_CHAT, ("DEEPSEEK_API_KEY",), "https://api.deepseek.com"),
    "google": _Vendor(
        _CHAT,
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "https://generativelanguage.googleapis.com/v1beta/openai",
    ),
    "groq": _Vendor(_CHAT, ("GROQ_API_KEY",), "https://api.groq.com/openai/v1"),
    "local": _Vendor("local.provider.Local"),
    "mistral": _Vendor(_CHAT, ("MISTRAL_API_KEY",), "https://api.mistral.ai/v1"),
    "ollama": _Vendor("ollama.Ollama", url_variable="OLLAMA_HOST", url_keyword="host"),
    "openai": _Vendor(
        "openai.responses.OpenAIResponses", ("OPENAI_API_KEY",), url_variable="OPENAI_BASE_URL"
    ),
    "openrouter": _Vendor(_CHAT, ("OPENROUTER_API_KEY",), "https://openrouter.ai/api/v1"),
    "xai": _Vendor(_CHAT, ("XAI_API_KEY",), "https://api.x.ai/v1"),
}


def provider(name: str, /, **settings: Any) -> Provider:
    """The provider of `"vendor:model"`, with the vendor's address and its key from the environment.

    A missing key is a `ProviderError` at the first call, so a graph can be imported without one.

    The key is in `<VENDOR>_API_KEY`, or for `google` in `GEMINI_API_KEY` or else `GOOGLE_API_KEY`.
    `OPENAI_BASE_URL`, `ANTHROPIC_BASE_URL` and `OLLAMA_HOST` move those vendors' addresses. The
    classes of the HTTP providers take the same keywords, and read no variable.

    Args:
        name: The vendor is `anthropic`, `deepseek`, `google`, `groq`, `local`, `mistral`,
            `ollama`, `openai`, `openrouter` or `xai`. The model's name may hold more colons.
        **settings: Go to the provider. `base_url=` and `api_key=` override the environment.

    Keyword Args:
        api_key (str | Callable | None): The key, or a function, sync or async, that gives a bearer
            token for each HTTP request. A sync one runs on the event loop.
        sampling (Sampling): Defaults, which an agent's override key by key.
        pricing (Pricing): What its tokens cost.
        tool_mode (str): `"native"`, or `"prompt"` or `"constrained"` for a model with no tools.
        tool_examples (bool): Whether those two open with made-up example turns, as by default.
        parsers (Sequence[Parser]): The formats of calls written as text.
        limit (Rate): A rate limit to keep.
        retry (Retry | bool): How failures are retried, or `False`.
        timeout (float | None): The longest silence to bear, which is 600 seconds by default. It
            does not bound a stream that keeps talking.
        headers (dict): Sent with every request, over thena's own.
        extra_body (dict): Laid over every request's JSON. Objects are merged, `tools` are added to
            the agent's, and `None` removes a key.
    """
    vendor, model = _parsed(name)
    module, _, class_name = vendor.kind.rpartition(".")
    kind = getattr(import_module(f"thena.providers.{module}"), class_name)
    if url := settings.pop("base_url", None):
        settings[vendor.url_keyword] = url
    elif url is not None:  # A blank one must not send a gateway's key to the vendor.
        raise DefinitionError(f"provider({name!r}): base_url is empty. Give a URL, or None.")
    is_chosen = vendor.url_keyword in settings
    if not is_chosen and (url := _url_of(vendor)):
        settings[vendor.url_keyword] = url
    if vendor.keys and "api_key" not in settings:
        settings["api_key"] = _key_of(vendor) or _LateKey(name, vendor, None if is_chosen else url)
    known = [field.name for field in fields(kind) if field.name != "model"]
    for unknown in settings.keys() - known:
        raise DefinitionError(
            f"provider({name!r}) has no setting {unknown!r}. It takes {', '.join(known)}."
        )
    made: Provider = kind(model, **settings)
    return made


def as_provider(given: Given | str) -> Given | Provider:
    """A string stands for `provider(string)`, and anything else for itself."""
    return provider(given) if isinstance(given, str) else given


def _parsed(name: object) -> tuple[_Vendor, str]:
    vendor, colon, model = name.partition(":") if isinstance(name, str) else ("", "", "")
    if vendor in _VENDORS and model.strip():
        return _VENDORS[vendor], model.strip()
    # Any other text is not repeated, since it may be a key or a URL with one.
    is_word = colon and len(vendor) < 24 and vendor not in _VENDORS
    raise DefinitionError(
        f"{f'The vendor {vendor!r} is unknown. ' if is_word else ''}A model is named as "
        f'"vendor:model", such as "ollama:qwen3", and the vendors are {", ".join(_VENDORS)}. '
        "For another server, use OpenAIChat(model, base_url)."
    )


def _url_of(vendor: _Vendor) -> str:
    url = os.environ.get(vendor.url_variable, "").strip() if vendor.url_variable else ""
    return _ollama_url(url) if url and vendor.url_keyword == "host" else url or vendor.url


def _ollama_url(host: str) -> str:
    """Ollama's server reads the same variable, so it may be a bare address to listen on."""
    has_scheme = "://" in host
    with suppress(ValueError):  # The provider says what a URL must look like.
        url = URL(host if has_scheme else f"http://{'0.0.0.0' * host.startswith(':')}{host}")
        if not has_scheme:
            url = url.with_port(url.explicit_port or 11434)
        return str(url.with_host("127.0.0.1") if url.host in ("0.0.0.0", "::") else url)
    return host


def _key_of(vendor: _Vendor) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in vendor.keys)), "")


class _LateKey(Struct, frozen=True):
    """A key that was not set when its provider was made. `url` is the environment's of then."""

    name: str
    vendor: _Vendor
    url: str | None

    def __call__(self) -> str:
        key, variables = _key_of(self.vendor), " or ".join(self.vendor.keys)
        if key and self.url in (None, _url_of(self.vendor)):
            return key
        problem = (
            f"was made before {self.vendor.url_variable} changed, so {variables} may be meant for "
            "another server. Set both before the provider is made."
            if key
            else f"has no key. Set {variables}, or pass api_key= to provider(), with None for a "
            "server that needs no key."
        )
        raise ProviderError(f"The provider {self.name!r} {problem}", status=401, transient=False)
