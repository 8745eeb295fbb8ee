"""An app as an agent of the AG-UI protocol, version 1.0."""

import json
from base64 import b64encode
from collections.abc import Iterator
from functools import partial
from typing import Any, Literal, Unpack

from thena.app.app import App
from thena.app.options import ResumeOptions
from thena.integrations.front_ends import scenes
from thena.integrations.front_ends.requests import (
    CANCELLED,
    MAX_BYTES,
    Request,
    RequestError,
    Wire,
    attachment,
    read_body,
)
from thena.integrations.front_ends.stream import HEADERS, EventStream
from thena.values.media import File, Media
from thena.values.messages import ToolResult

__all__ = ["EventStream", "RequestError", "ag_ui"]


def ag_ui(
    app: App[Any],
    body: object,
    *,
    thread: str,
    max_bytes: int = MAX_BYTES,
    **options: Unpack[ResumeOptions],
) -> EventStream:
    """The reply to an AG-UI client's request, as the bytes of an event stream.

    An approval is an interrupt whose payload has `approved`, and may have `editedArgs` or a
    `reason`. An `ask` is an interrupt whose payload is the answer, and cancelling it gives the run
    up. An external tool is the client's to answer, with a tool message. The body's `tools`,
    `context` and `state` are ignored. A result's `metadata.outcome` says if its call `failed` or
    was `denied`. A result with pictures or documents is a list of parts.

    Args:
        app: An app with `checkpoints`.
        body: The request's JSON, parsed or as bytes.
        thread: The stored conversation. Take it from your own login, never from the body alone.
        max_bytes: The largest body, in which a client sends its whole history again. A message
            has at most a million characters. A tool's media are sent only while that history
            stays under half of this, and past that its result says that they are too large.
        **options: `data`, `budget`, `log` and `report`, as for `App.run`.

    Raises:
        RequestError: If the body is malformed or too large. The stream raises this too, or
            `DecisionError` or `ThreadBusyError`, before its first byte.
    """
    given, room = read_body(body, _Input, max_bytes)
    spell = partial(_events, {"threadId": given.thread_id, "runId": given.run_id})
    return EventStream(app, _request(given, room), spell, HEADERS, thread, options)


# The request


class _Source(Wire):
    type: str
    value: str
    mime_type: str | None = None


class _Part(Wire):
    type: str
    text: str = ""
    source: _Source | None = None
    metadata: Any = None


class _Call(Wire):
    id: str


class _Message(Wire):
    role: Literal["developer", "system", "user", "assistant", "tool", "reasoning", "activity"]
    content: str | list[_Part] | dict[str, Any] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    error: str | None = None


class _Resume(Wire):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class _Input(Wire):
    thread_id: str
    run_id: str
    messages: list[_Message]
    resume: list[_Resume] | None = None


def _request(given: _Input, room: int) -> Request:
    said = [one for one in given.messages if one.role in ("user", "assistant", "tool")]
    known = {call.id for one in said for call in one.tool_calls or ()}
    results = [one for one in said if one.role == "tool"]
    answers = {
        one.interrupt_id: one.payload if one.status == "resolved" else CANCELLED
        for one in given.resume or ()
    }
    # A call that needs approval is a message, so what follows it is new. A question is none.
    is_after_call = any(one in known or scenes.call_id_of(one) in known for one in answers)
    return Request(
        prompt=_content(said[-1]) if said and said[-1].role == "user" else [],
        may_be_old=bool(answers) and not is_after_call,
        answers=answers,
        results={one.tool_call_id or "": partial(_result, one) for one in results},
        known=known,
        room=room,
    )


def _result(message: _Message) -> object:
    if message.error:
        return ToolResult(message.error, is_error=True)
    return message.content if isinstance(message.content, str) else _content(message)


def _content(message: _Message) -> list[str | Media]:
    if isinstance(message.content, str):
        return [message.content]
    if not isinstance(message.content, list):
        raise RequestError(f"A {message.role} message's content is text, or a list of parts.")
    return [part.text if part.type == "text" else _media(part) for part in message.content] or [""]


def _media(part: _Part) -> Media:
    source = part.source
    if part.type not in ("image", "document") or not source or source.type not in ("data", "url"):
        raise RequestError("An attachment is an image or a document, given as data or as a URL.")
    url = source.value if source.type == "url" else f"data:;base64,{source.value}"
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    name = name if isinstance(name, str) else None
    return attachment(url, source.mime_type or "", name, is_image=part.type == "image")


# The reply

_MESSAGES = {"text": "TEXT_MESSAGE", "reasoning": "REASONING_MESSAGE"}


def _events(run: dict[str, str], scene: scenes.Scene | None) -> Iterator[dict[str, Any]]:
    match scene:
        case None:
            yield {"type": "RUN_STARTED", **run}
        case scenes.Said(id, voice, text):
            yield {"type": f"{_MESSAGES[voice]}_CONTENT", "messageId": id, "delta": text}
        case scenes.Step(path, has_ended):
            yield {"type": "STEP_FINISHED" if has_ended else "STEP_STARTED", "stepName": path}
        case scenes.Opened(id, "text", name):
            yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant", "name": name}
        case scenes.Opened(id):
            yield {"type": "REASONING_START", "messageId": id}
            yield {"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}
        case scenes.Closed(id, voice):
            yield {"type": f"{_MESSAGES[voice]}_END", "messageId": id}
            if voice == "reasoning":
                yield {"type": "REASONING_END", "messageId": id}
        case scenes.Called(id, name, arguments):
            yield {"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name}
            yield {"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": json.dumps(arguments)}
            yield {"type": "TOOL_CALL_END", "toolCallId": id}
        case scenes.Returned(id, outcome, text, media):
            words = [{"type": "text", "text": text}] if text else []
            content = [*words, *map(_part, media)] if media else text
            about = {"messageId": f"{id}-result", "toolCallId": id, "role": "tool"}
            failure = {} if outcome == "ok" else {"metadata": {"outcome": outcome}}
            yield {"type": "TOOL_CALL_RESULT", **about, "content": content, **failure}
        case scenes.Ended("withdrawn"):  # After an error, the client would hold its interrupt open.
            yield {"type": "RUN_FINISHED", **run, "outcome": {"type": "cancelled"}}
        case scenes.Ended(status) if scene.shortfall:
            yield {"type": "RUN_ERROR", "message": scene.shortfall, "code": status}
        case scenes.Ended(_, waiting):
            for one in waiting:
                if one.is_new and one.question.kind != "ask":
                    yield from _events(run, one.call)
            yield {"type": "RUN_FINISHED", **run, "outcome": _outcome(waiting)}


def _part(media: Media) -> dict[str, Any]:
    value = media.url or b64encode(media.data or b"").decode()
    source = {"type": "url" if media.url else "data", "value": value}
    source |= {"mimeType": media.media_type} if media.media_type else {}
    if isinstance(media, File):
        return {"type": "document", "source": source, "metadata": {"filename": media.name}}
    return {"type": "image", "source": source}


def _outcome(waiting: list[scenes.Waiting]) -> dict[str, Any]:
    if interrupts := [_interrupt(one) for one in waiting if one.question.kind != "external"]:
        return {"type": "interrupt", "interrupts": interrupts}
    if waiting:
        return {"type": "success", "pendingToolCallIds": [one.call.id for one in waiting]}
    return {"type": "success"}


def _interrupt(waiting: scenes.Waiting) -> dict[str, Any]:
    call, schema = waiting.call, waiting.question.schema or {}
    if waiting.question.kind == "ask":
        about = {"reason": "input_required", "message": call.arguments["question"]}
        return {"id": waiting.ticket, **about, "responseSchema": schema}
    fields = {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object"},
        "reason": {"type": "string"},
    }
    return {
        "id": waiting.ticket,
        "reason": "tool_call",
        "message": f"Run {call.name}?",
        "toolCallId": call.id,
        "responseSchema": {"type": "object", "properties": fields, "required": ["approved"]},
    }
