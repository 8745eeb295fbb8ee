"""What the hosted services refuse, as rules for the stand-in server.

Bodies are checked against the official SDKs' request types, and against the stricter rules that
the services document or are reported to have.
"""

import functools
import itertools
import json
import re

from pydantic import TypeAdapter

from tests.stand_in import Raw

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


def hosted(seen):
    """A 400 for a request that the protocol's own service would refuse."""
    try:
        _RULES[seen.protocol](seen)
    except (AssertionError, ValueError, KeyError) as error:
        return Raw({"error": {"message": f"Refused by the rules: {error!r}"}}, 400)
    return None


def mistral(seen):
    """The rules of Chat Completions, with those of Mistral's validator and chat template."""
    messages = seen.body["messages"]
    ids = [call["id"] for message in messages for call in message.get("tool_calls", ())]
    keys = {"role", "content", "tool_calls", "tool_call_id"}
    if not all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in ids):
        return Raw({"message": "Tool call id must be a-z, A-Z, 0-9, with a length of 9."}, 400)
    if "max_completion_tokens" in seen.body or any(message.keys() - keys for message in messages):
        return Raw({"message": {"detail": [{"type": "extra_forbidden"}]}}, 422)
    return hosted(seen)


@functools.cache
def _sdk_type(protocol, streamed):
    if protocol == "chat":
        from openai.types.chat import completion_create_params as types

        name = "CompletionCreateParams"
    elif protocol == "responses":
        from openai.types.responses import response_create_params as types

        name = "ResponseCreateParams"
    else:
        from anthropic.types import message_create_params as types

        name = "MessageCreateParams"
    return TypeAdapter(getattr(types, name + ("Streaming" if streamed else "NonStreaming")))


def _assert_kept(sent, validated):
    """Pydantic checks an `Iterable` only as it is read, and drops the keys that a type lacks."""
    if isinstance(sent, dict):
        assert sent.keys() == validated.keys(), f"unknown keys {sent.keys() - validated.keys()}"
        for key, value in sent.items():
            _assert_kept(value, validated[key])
    elif isinstance(sent, list):
        for item, checked in zip(sent, validated, strict=True):
            _assert_kept(item, checked)


def assert_fits_sdk(seen):
    body = dict(seen.body)
    if "block_binding" in body.get("thinking", ()):
        from anthropic.types.beta import BetaThinkingConfigAdaptiveParam as Adaptive

        thinking = body.pop("thinking")
        _assert_kept(thinking, TypeAdapter(Adaptive).validate_python(thinking))
    _assert_kept(body, _sdk_type(seen.protocol, seen.streamed).validate_python(body))


def _assert_strict(schema, *, all_required, refused):
    assert not schema.keys() & refused, schema
    assert "$ref" not in schema or len(schema) == 1
    if schema.get("type") == "object":
        assert schema["additionalProperties"] is False
        assert not all_required or set(schema["required"]) == schema["properties"].keys()
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values()]
    for each in [*inner, *schema.get("anyOf", ()), *filter(None, [schema.get("items")])]:
        _assert_strict(each, all_required=all_required, refused=refused)


def _assert_openai_format(format):
    if format and format["strict"]:
        assert format["schema"]["type"] == "object"
        refused = {"default", "oneOf", "minLength", "maxLength", "uniqueItems"}
        _assert_strict(format["schema"], all_required=True, refused=refused)


def _chat(seen):
    messages, waiting = seen.body["messages"], []
    assert seen.body.get("tools") != []
    assert messages[-1]["role"] in ("user", "tool")
    assert all(message["role"] != "system" for message in messages[1:])
    assert all(
        a["role"] != b["role"] or a["role"] == "tool" for a, b in itertools.pairwise(messages)
    )
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting
        assert message.get("tool_calls") != []
        for call in message.get("tool_calls", ()):
            assert NAME.fullmatch(call["function"]["name"])
            assert 0 < len(call["id"]) <= 40
            assert call["id"] not in waiting
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            waiting.append(call["id"])
    assert not waiting
    _assert_openai_format(seen.body.get("response_format", {}).get("json_schema"))


def _ollama(seen):
    for message in seen.body["messages"]:
        assert isinstance(message["content"], str)
        for call in message.get("tool_calls", ()):
            assert isinstance(call["function"]["arguments"], dict)


def _responses(seen):
    items = seen.body["input"]
    assert seen.body["store"] is False
    assert all("strict" in tool for tool in seen.body.get("tools", ()))
    calls = [item for item in items if item["type"] == "function_call"]
    outputs = [item["call_id"] for item in items if item["type"] == "function_call_output"]
    assert [call["call_id"] for call in calls] == outputs
    for call in calls:
        assert NAME.fullmatch(call["name"])
        assert 0 < len(call["call_id"]) <= 64
        assert isinstance(json.loads(call["arguments"]), dict)
    for item, following in itertools.pairwise([*items, {}]):
        if item["type"] == "reasoning":
            assert item["encrypted_content"]
            assert following["id"]
    _assert_openai_format(seen.body.get("text", {}).get("format"))


def _anthropic(seen):
    body, waiting = seen.body, []
    assert seen.headers["anthropic-version"] == "2026-10-21"
    assert not body.keys() & {"temperature", "top_p", "top_k"}
    assert seen.streamed or body["max_tokens"] <= 21_333
    assert json.dumps(body).count('"cache_control"') <= 4
    assert body["messages"][-1]["role"] == "user"
    for message in body["messages"]:
        blocks = message["content"]
        blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
        assert blocks
        assert [block["tool_use_id"] for block in blocks[: len(waiting)]] == waiting
        assert all(block["type"] != "tool_result" for block in blocks[len(waiting) :])
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert all(block["content"] for block in blocks if block.get("is_error"))
        calls = [block for block in blocks if block["type"] == "tool_use"]
        assert all(NAME.fullmatch(call["id"]) and NAME.fullmatch(call["name"]) for call in calls)
        assert all(isinstance(call["input"], dict) for call in calls)
        waiting = [call["id"] for call in calls]
    if format := body.get("output_config", {}).get("format"):
        refused = {"oneOf", "minimum", "maximum", "minLength", "maxLength", "pattern", "$ref"}
        _assert_strict(format["schema"], all_required=False, refused=refused)


_RULES = {"chat": _chat, "ollama": _ollama, "responses": _responses, "anthropic": _anthropic}
