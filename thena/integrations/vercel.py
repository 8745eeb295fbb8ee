"""An app behind the AI SDK's `useChat`, in its UI message stream."""

from collections.abc import Iterator
from os import urandom
from typing import Any, Literal, Unpack

from thena.app.app import App
from thena.app.options import ResumeOptions
from thena.integrations.front_ends import scenes
from thena.integrations.front_ends.requests import (
    MAX_BYTES,
    Request,
    RequestError,
    Wire,
    attachment,
    read_body,
)
from thena.integrations.front_ends.stream import HEADERS, EventStream
from thena.providers.wire.attachments import url_of
from thena.values.media import File, Media
from thena.values.messages import ToolResult

__all__ = ["EventStream", "RequestError", "vercel"]

_HEADERS = {**HEADERS, "x-vercel-ai-ui-message-stream": "v1"}


def vercel(
    app: App[Any],
    body: object,
    *,
    thread: str,
    max_bytes: int = MAX_BYTES,
    **options: Unpack[ResumeOptions],
) -> EventStream:
    """The reply to a request of `useChat`. Its arguments and errors are those of `ag_ui`.

    Answer an approval with `addToolApprovalResponse`. To edit the call, add `editedArgs` to the
    body: an object from the approval's id to the changed arguments. Answer an external tool with
    `addToolOutput`. So too an `ask`, which comes as a call of `ask` with a `question` and a
    `schema`. A text's `providerMetadata.thena.agent` names its agent, and the message's
    `metadata.status` is the run's. A tool's picture or document follows its output as a `file`
    part, whose `providerMetadata.thena` has the `toolCallId`, and a document's `filename`.
    """
    given, room = read_body(body, _Input, max_bytes)
    # An answer to a call goes on in the message that holds the call.
    continued = [last.id for last in given.messages[-1:] if last.role == "assistant" and last.id]
    spelling = _Spelling(continued[0] if continued else urandom(8).hex())
    return EventStream(app, _request(given, room), spelling.chunks, _HEADERS, thread, options)


# The request


class _Approval(Wire):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _Part(Wire):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    filename: str | None = None
    tool_call_id: str | None = None
    state: str | None = None
    output: Any = None
    error_text: str | None = None
    approval: _Approval | None = None


class _Message(Wire):
    role: Literal["system", "user", "assistant"]
    parts: list[_Part]
    id: str = ""


class _Input(Wire):
    messages: list[_Message]
    edited_args: dict[str, dict[str, Any]] | None = None


def _request(given: _Input, room: int) -> Request:
    said = [one for one in given.messages if one.role != "system"]
    replies = [one for one in said if one.role == "assistant"]
    calls = {part.tool_call_id: part for one in replies[-1:] for part in one.parts}
    request = Request(
        prompt=_prompt(said[-1]) if said and said[-1].role == "user" else [],
        is_continued=not said or said[-1].role != "user",
        answers={},
        results={},
        room=room,
        known={id for one in replies for part in one.parts if (id := part.tool_call_id)},
    )
    for id, part in calls.items():
        if part.state == "approval-responded" and (word := part.approval):
            edit = (given.edited_args or {}).get(word.id)
            consent = {"approved": word.approved, "reason": word.reason, "editedArgs": edit}
            request.answers[word.id] = consent
        elif id and part.state == "output-available":
            request.results[id] = part.output
        elif id and part.state == "output-error":
            request.results[id] = ToolResult(part.error_text or "", is_error=True)
    return request


def _prompt(message: _Message) -> list[str | Media]:
    parts = [part for part in message.parts if part.type in ("text", "file")]
    return [part.text if part.type == "text" else _media(part) for part in parts] or [""]


def _media(part: _Part) -> Media:
    return attachment(part.url, part.media_type, part.filename)


# The reply


class _Spelling:
    """The client sends again by itself if the last step holds only answered calls of its own."""

    def __init__(self, message_id: str) -> None:
        self._message_id = message_id
        self._open = 0  # How many texts are being written. The end of a step would lose them.
        self._is_in_step = False
        self._is_step_due = True

    def chunks(self, scene: scenes.Scene | None) -> Iterator[dict[str, Any] | str]:
        match scene:
            case None:
                yield {"type": "start", "messageId": self._message_id}
            case scenes.Said(id, voice, text):
                yield {"type": f"{voice}-delta", "id": id, "delta": text}
            case scenes.ModelCall():
                self._is_step_due = True
            case scenes.Opened(id, voice, agent):
                yield from self._step()
                self._open += 1
                about = {"thena": {"agent": agent}}
                yield {"type": f"{voice}-start", "id": id, "providerMetadata": about}
            case scenes.Closed(id, voice):
                self._open -= 1
                yield {"type": f"{voice}-end", "id": id}
            case scenes.Called():
                yield from self._step()
                yield _input(scene) | {"providerExecuted": True}  # So `onToolCall` leaves it.
            case scenes.Returned(id, "ok", text, media):
                yield {"type": "tool-output-available", "toolCallId": id, "output": text}
                yield from (_file(id, one) for one in media)
            case scenes.Returned(id, "denied"):
                yield {"type": "tool-output-denied", "toolCallId": id}
            case scenes.Returned(id, _, text):
                yield {"type": "tool-output-error", "toolCallId": id, "errorText": text}
            case scenes.Ended():
                yield from self._ending(scene)

    def _step(self) -> Iterator[dict[str, Any]]:
        if self._is_step_due and not self._open:
            if self._is_in_step:
                yield {"type": "finish-step"}
            yield {"type": "start-step"}
            self._is_in_step, self._is_step_due = True, False

    def _ending(self, ended: scenes.Ended) -> Iterator[dict[str, Any] | str]:
        new = [one for one in ended.waiting if one.is_new]
        self._is_step_due = bool(new) or not (ended.waiting or self._is_in_step)
        yield from self._step()
        for one in new:
            call = one.call
            if one.question.kind == "ask":
                call = scenes.Called(
                    call.id, "ask", call.arguments | {"schema": one.question.schema}
                )
            yield _input(call)
            if one.question.kind == "approval":
                ids = {"approvalId": one.ticket, "toolCallId": call.id}
                yield {"type": "tool-approval-request", **ids}
        if self._is_in_step:
            yield {"type": "finish-step"}
        yield {"type": "message-metadata", "messageMetadata": {"status": ended.status}}
        if ended.shortfall:
            yield {"type": "error", "errorText": ended.shortfall}
        reasons = {"done": "stop", "paused": "tool-calls", "truncated": "length"}
        yield {"type": "finish", "finishReason": reasons.get(ended.status, "error")}
        yield "[DONE]"


def _input(call: scenes.Called) -> dict[str, Any]:
    about = {"toolCallId": call.id, "toolName": call.name}
    return {"type": "tool-input-available", **about, "input": call.arguments}


def _file(call_id: str, media: Media) -> dict[str, Any]:
    about = {"toolCallId": call_id} | ({"filename": media.name} if isinstance(media, File) else {})
    file = {"url": url_of(media), "mediaType": media.media_type or "image/*"}
    return {"type": "file", **file, "providerMetadata": {"thena": about}}
