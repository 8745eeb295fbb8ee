"""What went wrong on the wire: the server's words, and whether another try could help."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import aiohttp
import msgspec

from thena.errors import ContextOverflowError, ProviderError, is_transient
from thena.providers.http.encoding import MALFORMED, UNREADABLE
from thena.providers.http.retry import LONGEST_WAIT, asked_wait

BROKEN_CONNECTION = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)

_SHOWN_START, _SHOWN_END = 500, 100  # The codes come last, after a message of any length.

# Servers agree on little but their wording, so each table holds phrases, in lower case.
_OVERFLOW = (
    "context_length_exceeded",  # OpenAI, Azure
    "exceeds the context window",
    "maximum input length",
    "maximum context length",  # vLLM, OpenRouter, Mistral
    "exceed_context_size_error",  # llama-server
    "exceeds the available context size",
    "is too large to process",
    "greater than the context length",  # LM Studio
    "reduce the length of the messages",  # Groq
    "exceeds the maximum number of tokens allowed",  # Gemini
    "prompt is too long",  # Anthropic
    "exceed context limit",
    "exceeds the context length",  # Ollama
    "sequence length is greater",  # mistral.rs
    "prompt too long",  # Ollama's cloud
    "longer than the context length",  # Ollama's /v1
    "too_many_prompt_tokens",  # Perplexity
    "maximum prompt length",  # xAI
    "exceeded model token limit",  # Kimi
    "context window exceeds limit",  # MiniMax
    "input is too long",  # Bedrock
    "longer than the model's context length",  # Together
    "prompt exceeds max length",  # Z.ai
    "range of input length should be",  # DashScope
)
_OUT_OF_CREDIT = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "billing_hard_limit_reached",
    "spend_limit_exceeded",
    "spend_limit_reached",
    "credit balance is too low",
    "exceeded_current_quota_error",  # Kimi
    "insufficient balance",  # DeepSeek, Z.ai
)
_NO_TOOL_SUPPORT = (
    "does not support tools",  # Ollama
    "--enable-auto-tool-choice",  # vLLM
    "requires --jinja",  # llama-server
    "support tool use",  # OpenRouter
)
_TEMPLATE_REFUSED = ("jinja", "raise_exception", "roles must alternate", "must be at the beginning")
UNPARSED_CALL = (
    "tool_use_failed",  # Groq
    "failed to parse tool call",  # llama-server
    "error parsing tool call",  # Ollama
)
FILTERED = ("[content_filter]",)  # Azure's code for a prompt that it blocks.
# Failures that no retry mends, whatever their status, each with its fix.
_PERMANENT = (
    (_OVERFLOW, "Send less (see context_window), or give the model a longer context."),
    (_OUT_OF_CREDIT, "Check the account's credit and spending limit."),
    (("request too large for",), "It passes a whole minute's limit on tokens. Send less."),
    (_NO_TOOL_SUPPORT, 'Give the provider tool_mode="prompt" or tool_mode="constrained".'),
    (("tool_choice",), 'If this model refuses a forced call, try tool_mode="constrained".'),
    (("function tools with reasoning_effort",), "Use OpenAIResponses for this model."),
    (("use 'max_completion_tokens'",), 'Pass max_tokens_field="max_completion_tokens".'),
    (_TEMPLATE_REFUSED, "The model's chat template refused the conversation."),
    (("not_supported_error", "input is not supported"), "Use a model and server that can do this."),
    (("invalid json schema", "failed to parse grammar"), "Simplify the schema."),
    (UNPARSED_CALL, "The server could not read the model's tool call."),
)
# An error inside a 200 has no status to go by.
_PASSING = (
    *("overloaded", "rate_limit", "rate limit", "too_many_requests", "unavailable", "timeout"),
    *("timed out", "server_error", "server error", "internal_error", "api_error", "network_error"),
    "insufficient_system_resource",  # DeepSeek
)
_FIX_BY_STATUS = {
    401: "Check api_key.",
    402: "Check the account's credit.",
    403: "Check api_key, and that it may use this model.",
    404: "Check the model's name and the server's URL. With Ollama, pull the model first.",
}


class Fault(Exception):
    """One failed request, before its keys are masked. It reaches users as a `ProviderError`.

    Attributes:
        what: What the server did, as the end of a sentence about it.
        words: What it said, which may hold anything.
        fix: What the user can do.
        may_pass: Whether the same request might succeed later.
        transient: Whether to retry it here. Not if a listener has had a part of the reply, or if
            the wait is too long.
        status: The HTTP status.
        wait: The seconds that the server asked us to wait.
    """

    def __init__(self, what: str, words: str = "", *, fix: str = "", transient: bool = False):
        self.what, self.words, self.fix, self.transient = what, words, fix, transient
        self.may_pass = transient
        self.status: int | None = None
        self.wait: float | None = None

    def error(self, place: str, secrets: Iterable[str], attempts: int) -> ProviderError:
        """The error to raise, with no secret in it and nothing that a terminal would obey."""
        words = self.words
        for secret in sorted(secrets, key=len, reverse=True):
            # A placeholder key such as "none" must not eat into ordinary words.
            edge = r"\b" if len(secret) < 8 and secret.isalnum() else ""
            words = re.sub(edge + re.escape(secret) + edge, "***", words)
        if len(words) > _SHOWN_START + _SHOWN_END:
            words = f"{words[:_SHOWN_START]} ... {words[-_SHOWN_END:]}"
        shown = "".join(c if c.isprintable() else " " for c in words)
        shown = " ".join(shown.split()).rstrip(".")
        said = f": {shown}" if shown else ""
        tries = f" ({attempts} attempts)" if attempts > 1 else ""
        overflow = self.status != 429 and mentions(self.words, _OVERFLOW)
        kind = ContextOverflowError if overflow else ProviderError
        message = f"{place} {self.what}{tries}{said}. {self.fix}".strip()
        return kind(message, status=self.status, transient=self.may_pass)


def mentions(words: str, phrases: Iterable[str]) -> bool:
    """Whether a server's words hold one of `phrases`."""
    return any(map(words.lower().__contains__, phrases))


def refused(status: int, headers: Mapping[str, str], body: bytes) -> Fault:
    """The fault of a response whose status is not a success."""
    if 300 <= status < 400:
        target = headers.get("location", "").partition("?")[0]
        fix = "Redirects are not followed, since they could leak a key. Use the final URL."
        return Fault(f"answered {status}", f"moved to {target}", fix=fix)
    words = _words(_parsed(body)) or body.decode(errors="replace")
    advice = headers.get("x-should-retry")
    transient = advice == "true" or (advice != "false" and is_transient(status))
    fault = judged(f"answered {status}", words, transient)
    fault.fix = fault.fix or _FIX_BY_STATUS.get(status, "")
    fault.wait = asked_wait(headers)
    if fault.transient and fault.wait and fault.wait > LONGEST_WAIT:
        fault.transient, fault.fix = False, f"It asks for a wait of {fault.wait:.0f} seconds."
    return fault


def reported(error: Any) -> Fault:
    """The fault of an error that came inside a 200, decoded or as its bytes."""
    error = _parsed(error) if isinstance(error, bytes) else error
    words = _words(error) or str(error)
    inner = error.get("error", error) if isinstance(error, dict) else None
    code = inner.get("code") if isinstance(inner, dict) else None
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    transient = is_transient(status) if status else mentions(words, _PASSING)
    fault = judged("reported an error", words, transient)
    fault.status = status
    return fault


def disconnected(error: Exception) -> Fault:
    """The fault of a connection that could not be made, broke or fell silent."""
    words = str(error) or type(error).__name__
    if isinstance(error, TimeoutError):
        return Fault("timed out", fix="Raise timeout= if the model is slow.", transient=True)
    if isinstance(error, aiohttp.ClientSSLError):
        fix = "Check the URL. To trust a private certificate, pass App(session=...)."
        return Fault("could not be reached securely", words, fix=fix)
    if isinstance(error, aiohttp.ClientConnectorError):
        fix = "Check that the server is running at that address."
        return Fault("could not be reached", words, fix=fix, transient=True)
    return Fault("dropped the connection", words, transient=True)


def unreadable(body: bytes, problem: object) -> Fault:
    """The fault of a 200 that is not the protocol.

    Broken JSON may come whole next time, and so may the choices that OpenRouter at times omits.
    """
    is_broken = isinstance(problem, MALFORMED) and body.lstrip()[:1] in b"{["
    return Fault(
        "sent a reply that is not this provider's protocol",
        f"{problem}, in {body[:8192].decode(errors='replace') or 'an empty body'}",
        fix="Check the URL, and that the provider matches the server.",
        transient=is_broken or bool(re.search(rb'"choices":\s*null', body)),
    )


def _parsed(body: bytes) -> Any:
    try:
        return msgspec.json.decode(body)
    except UNREADABLE:
        return body.decode(errors="replace")


def judged(what: str, words: str, transient: bool) -> Fault:
    """The fault in a server's words, with its fix if it is one that no retry mends."""
    for phrases, fix in _PERMANENT:
        if mentions(words, phrases):
            return Fault(what, words, fix=fix)
    return Fault(what, words, transient=transient)


def _words(error: Any, depth: int = 6) -> str:
    """The messages and codes in an error body, wherever a server puts them."""
    if not error or not depth:
        return ""
    if isinstance(error, list):
        return "; ".join(filter(None, (_words(item, depth - 1) for item in error)))
    if not isinstance(error, dict):
        return str(error)
    nested = ("error", "message", "msg", "detail", "details", "metadata", "raw")
    said = [_words(error.get(key), depth - 1) for key in nested]
    labels = (error.get(key) for key in ("type", "code", "error_code", "loc"))
    named = (label for label in labels if isinstance(label, str | list) and label != "error")
    codes = dict.fromkeys(f"[{label}]" for label in named if label)
    return " ".join(filter(None, [*said, *codes]))
