"""A pending call as a form for an MCP client's user, and the filled form as a decision."""

import json
from typing import Any

from mcp import types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from thena import wording
from thena.schema.refs import Schema
from thena.text import as_text, printable
from thena.values.questions import Answer, Decision, Question

_FIELD_TYPES = ("string", "number", "integer", "boolean")
_FIELD_KEYWORDS = ("type", "description", "enum", "minimum", "maximum", "minLength", "maxLength")


class Unanswered(Exception):
    """An `ask` got no answer that its run can go on with. The message is for the client."""


def can_ask(request: ServerRequestContext[Any]) -> bool:
    """Whether this client can show its user a form."""
    session = request.session
    offer = session.client_capabilities and session.client_capabilities.elicitation
    has_way = request.protocol_version in MODERN_PROTOCOL_VERSIONS or session.can_send_request
    return bool(has_way and offer and (offer.form is not None or offer.url is None))


def form_for(question: Question) -> types.ElicitRequestFormParams:
    call, schema = question.call, question.schema or {}
    shown = f"{call.name} with {printable(as_text(call.arguments))}"
    fields: Schema
    if question.kind == "approval":  # Some clients accept a form with no field by themselves.
        message, fields = f"Run {shown}?", {"approve": {"type": "boolean"}}
    elif question.kind == "external":
        message, fields = f"Answer {shown}.", {"answer": {"type": "string"}}
    elif _is_flat_record(schema):
        fields = {name: _field(part) for name, part in schema["properties"].items()}
        return _form(call.arguments["question"], fields, schema.get("required", []))
    else:
        as_json = {"type": "string", "description": f"JSON that fits {as_text(schema)}"}
        message, fields = call.arguments["question"], {"answer": _field(schema) or as_json}
    return _form(message, fields, list(fields))


def decision_from(reply: object, question: Question) -> Decision:
    """Anything but a plain yes denies a call. An `ask` can't be denied, and so raises."""
    is_accepted = isinstance(reply, types.ElicitResult) and reply.action == "accept"
    filled = getattr(reply, "content", None) or {}
    if question.kind == "approval":
        return is_accepted and filled.get("approve") is True
    schema, answer = question.schema or {}, filled.get("answer") if is_accepted else None
    if question.kind == "external":
        return False if answer is None else Answer(answer)
    if is_accepted and _is_flat_record(schema):
        return Answer(filled)
    if answer is None:
        raise Unanswered(wording.MCP_DECLINED)
    try:
        return Answer(answer if _field(schema) else json.loads(as_text(answer)))
    except ValueError:
        return Answer(answer)  # It may be a choice that lacks its quotes. The run checks it.


def _form(message: str, fields: Schema, required: list[str]) -> types.ElicitRequestFormParams:
    schema = {"type": "object", "properties": fields, "required": required}
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _field(schema: Schema) -> Schema | None:
    """The schema as a field of a form, which can hold only a plain value."""
    kind = schema.get("type")
    if kind not in _FIELD_TYPES or ("enum" in schema and kind != "string"):
        return None
    return {keyword: schema[keyword] for keyword in _FIELD_KEYWORDS if keyword in schema}


def _is_flat_record(schema: Schema) -> bool:
    parts = schema.get("properties", {}).values()
    return bool(parts) and all(isinstance(part, dict) and _field(part) for part in parts)
