"""A native request in the constrained mode, for a tool choice or a model with no tool template."""

import json
from contextlib import suppress
from dataclasses import replace as with_settings
from typing import Any

from msgspec.structs import replace

from thena import wording
from thena.providers.base import ChatRequest, Reply
from thena.providers.text_tools.exchange import Exchange
from thena.values.messages import Message


async def constrained(local: Any, request: ChatRequest) -> Reply:
    """Ask in the constrained mode. Calls written inside an answer are left for the runner."""
    as_text = with_settings(local, tool_mode="constrained", parsers=())
    exchange = Exchange(as_text, _with_its_schema(request), None, await as_text._teaching())
    return exchange.read(await as_text.chat(exchange.sent))


def _with_its_schema(request: ChatRequest) -> ChatRequest:
    """Undo `with_output_schema`, which beside tools leaves the schema only in the prompt."""
    before, _, after = wording.OUTPUT_SCHEMA.partition("{schema}")
    if request.messages and (system := request.messages[0]).role == "system":
        prompt, found, schema = system.content.rpartition(before)
        with suppress(ValueError):
            if found and isinstance(output := json.loads(schema.removesuffix(after)), dict):
                messages = Message("system", prompt.removesuffix("\n\n")), *request.messages[1:]
                return replace(request, messages=messages, output_schema=output)
    return request
