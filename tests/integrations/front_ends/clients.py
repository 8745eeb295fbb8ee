"""A client of each protocol. Like the real ones, it keeps the history and sends all of it."""

import json
from base64 import b64encode
from dataclasses import dataclass, field

from thena.integrations.ag_ui import ag_ui
from thena.integrations.vercel import vercel

HEARTBEAT = b": waiting\n\n"


@dataclass
class Seen:
    """One reply. `texts` has each text's agent and words, and `calls` each call by its id."""

    events: list
    texts: list = field(default_factory=list)
    reasoning: str = ""
    calls: dict = field(default_factory=dict)
    results: dict = field(default_factory=dict)  # By id: the text, or "failed" or "denied".
    media: list = field(default_factory=list)  # Of the results: each one's URL and name.
    tickets: list = field(default_factory=list)
    questions: dict = field(default_factory=dict)
    shortfall: str | None = None

    @property
    def text(self):
        return "".join(words for _, words in self.texts)

    @property
    def outcomes(self):
        return [(*self.calls.get(id, ()), result) for id, result in self.results.items()]


def events_in(stream):
    *lines, rest = stream.replace(HEARTBEAT, b"").decode().split("\n\n")
    assert not rest and all(line.startswith("data: ") and "\n" not in line for line in lines)
    return ["[DONE]" if line == "data: [DONE]" else json.loads(line[6:]) for line in lines]


class Client:
    def __init__(self, app, thread="ada", **options):
        self.app, self.thread, self.options = app, thread, options
        self.messages, self.extra = [], {}

    def start(self, body=None):
        return self.protocol(self.app, body or self.body(), thread=self.thread, **self.options)

    async def send(self, body=None):
        return self.read(b"".join([chunk async for chunk in self.start(body)]))

    async def say(self, text, *attachments):
        self.write(text, *attachments)
        return await self.send()


class AgUi(Client):
    protocol, path = staticmethod(ag_ui), "/ag-ui"

    def body(self):
        return {"threadId": "any", "runId": "run", "messages": self.messages, **self.extra}

    def write(self, text, *attachments, role="user"):
        content = [{"type": "text", "text": text}, *attachments] if attachments else text
        self.messages.append({"id": str(len(self.messages)), "role": role, "content": content})

    def attachment(self, given, media_type, name=None):
        is_data = isinstance(given, bytes)
        value = b64encode(given).decode() if is_data else given
        source = {"type": "data" if is_data else "url", "value": value, "mimeType": media_type}
        kind = "image" if media_type.startswith("image/") else "document"
        return {"type": kind, "source": source, "metadata": {"filename": name}}

    def answer(self, ticket, payload, status="resolved"):
        resume = {"interruptId": ticket, "status": status, "payload": payload}
        self.extra.setdefault("resume", []).append(resume)

    def withdraw(self, ticket):
        self.answer(ticket, None, "cancelled")

    def decide(self, ticket, approved=True, reason=None, edit=None):
        self.answer(ticket, {"approved": approved, "reason": reason, "editedArgs": edit})

    def give(self, id, result="", error=None):
        self.messages.append({"role": "tool", "toolCallId": id, "content": result, "error": error})

    def read(self, stream):
        seen, opened = Seen(events := events_in(stream)), {}
        assert events[0] == {"type": "RUN_STARTED", "threadId": "any", "runId": "run"}
        assert events[-1]["type"] in ("RUN_FINISHED", "RUN_ERROR")
        for event in events[1:]:
            assert None not in event.values()
            id = event.get("toolCallId") or event.get("messageId") or event.get("stepName")
            match event["type"]:
                case "TEXT_MESSAGE_START" | "REASONING_MESSAGE_START" | "STEP_STARTED":
                    assert id not in opened
                    opened[id] = [event.get("name"), ""]
                case "TOOL_CALL_START":
                    assert all(one.get("id") != id for one in self.messages)
                    opened[id] = [event["toolCallName"], ""]
                case "TEXT_MESSAGE_CONTENT" | "REASONING_MESSAGE_CONTENT" | "TOOL_CALL_ARGS":
                    opened[id][1] += event["delta"]
                case "TEXT_MESSAGE_END":
                    seen.texts.append(tuple(opened.pop(id)))
                    self.write(seen.texts[-1][1], role="assistant")
                case "REASONING_MESSAGE_END":
                    seen.reasoning += opened.pop(id)[1]
                case "STEP_FINISHED":
                    del opened[id]
                case "TOOL_CALL_END":
                    name, arguments = opened.pop(id)
                    seen.calls[id] = name, json.loads(arguments)
                    self.messages.append({"id": id, "role": "assistant", "toolCalls": [{"id": id}]})
                case "TOOL_CALL_RESULT":
                    text = self._text_of(event["content"], seen)
                    seen.results[id] = event.get("metadata", {}).get("outcome", text)
                    self.give(id, event["content"])
                case "RUN_ERROR":
                    seen.shortfall = event["code"]
                case "RUN_FINISHED":
                    assert not opened
                    self._finished(seen, event["outcome"])
        return seen

    def _text_of(self, content, seen):
        if isinstance(content, str):
            return content
        for part in content:
            if source := part.get("source"):
                head = f"data:{source['mimeType']};base64," if source["type"] == "data" else ""
                seen.media.append(
                    (head + source["value"], part.get("metadata", {}).get("filename"))
                )
        return "".join(part.get("text", "") for part in content)

    def _finished(self, seen, outcome):
        """Only now does the client forget its interrupts, and not after an error."""
        self.extra = {}
        seen.shortfall = "withdrawn" if outcome["type"] == "cancelled" else None
        for one in outcome.get("interrupts", ()):
            if one["reason"] == "tool_call":
                seen.tickets.append(one["id"])
            else:
                seen.questions[one["id"]] = one["message"]


class Vercel(Client):
    protocol, path = staticmethod(vercel), "/vercel"

    def body(self):
        return {"id": "any", "trigger": "submit-message", "messages": self.messages, **self.extra}

    def write(self, text, *attachments, role="user"):
        parts = [{"type": "text", "text": text}, *attachments]
        self.messages.append({"id": str(len(self.messages)), "role": role, "parts": parts})

    def attachment(self, given, media_type, name=None):
        if isinstance(given, bytes):
            given = f"data:{media_type};base64,{b64encode(given).decode()}"
        return {"type": "file", "url": given, "mediaType": media_type, "filename": name}

    def _part(self, id):
        """The part that holds a call, or else a made-up one."""
        if not any(one["role"] == "assistant" for one in self.messages):
            self.write("", role="assistant")
        parts = [one for one in self.messages if one["role"] == "assistant"][-1]["parts"]
        for part in parts:
            if id in (part.get("toolCallId"), part.get("approval", {}).get("id")):
                return part
        parts.append({"type": "dynamic-tool", "toolCallId": id})
        return parts[-1]

    def decide(self, ticket, approved=True, reason=None, edit=None):
        approval = {"id": ticket, "approved": approved, "reason": reason}
        self._part(ticket).update(state="approval-responded", approval=approval)
        self.extra = {"editedArgs": {ticket: edit}} if edit else {}

    def give(self, id, result="", error=None):
        state = "output-error" if error else "output-available"
        self._part(id).update(state=state, output=result, errorText=error)

    answer = give

    def withdraw(self, ticket):
        self.give(ticket, error="No answer.")

    def read(self, stream):
        seen, opened = Seen(events := events_in(stream)), {}
        start, *middle, finish, done = events
        assert (start["type"], finish["type"], done) == ("start", "finish", "[DONE]")
        if not self.messages or self.messages[-1]["id"] != start["messageId"]:
            self.messages.append({"id": start["messageId"], "role": "assistant", "parts": []})
        for event in middle:
            assert None not in event.values()
            id = event.get("id") or event.get("toolCallId")
            match event["type"]:
                case "text-start" | "reasoning-start":
                    opened[id] = [event["providerMetadata"]["thena"]["agent"], ""]
                case "text-delta" | "reasoning-delta":
                    opened[id][1] += event["delta"]
                case "text-end":
                    seen.texts.append(tuple(opened.pop(id)))
                case "reasoning-end":
                    seen.reasoning += opened.pop(id)[1]
                case "finish-step":
                    assert not opened
                case "tool-input-available" if event["toolName"] == "ask":
                    seen.questions[id] = event["input"]["question"]
                case "tool-input-available":
                    seen.calls[id] = event["toolName"], event["input"]
                    self._part(id)["state"] = "input-available"
                case "tool-approval-request":
                    seen.tickets.append(event["approvalId"])
                    self._part(id)["approval"] = {"id": event["approvalId"]}
                case "tool-output-available" | "tool-output-error" | "tool-output-denied":
                    assert "state" in self._part(id)
                    other = "failed" if "errorText" in event else "denied"
                    seen.results[id] = event.get("output", other)
                    self._part(id).update(state=event["type"][5:], output=event.get("output"))
                case "file":
                    name = event["providerMetadata"]["thena"].get("filename")
                    seen.media.append((event["url"], name))
                    self.messages[-1]["parts"].append(event)
                case "message-metadata":
                    status = event["messageMetadata"]["status"]
                case "error":
                    seen.shortfall = status
        assert (finish["finishReason"] in ("stop", "tool-calls")) == (seen.shortfall is None)
        return seen
