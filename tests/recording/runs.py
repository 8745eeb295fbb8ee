"""The runs that the recording tests share."""

import json
import re
from pathlib import Path

from thena import Agent, Plugin, Pricing, Reply, Usage, Workflow, as_tool, loop, parallel, seq, tool
from thena.events import NodeFinished
from thena.testing import Scripted, call

KEY = "sk-" + "a1B2c3D4e5F6g7H8i9J0k1L2"
VERSION_1 = Path(__file__).with_name("report_version_1.json")
RECORD_1 = Path(__file__).with_name("record-version_1.jsonl")
TOKENS = Usage(input_tokens=1200, output_tokens=30)


@tool
async def echo(text: str) -> str:
    """Say the text back."""
    return text


def review(prompt="Read."):
    """A graph with branches, a loop, a nested run, a rescued call and a failed one."""
    rescued = '<tool_call>{"name": "echo", "arguments": {"text": "look"}}</tool_call>'
    model = Scripted(
        Reply(rescued, usage=TOKENS),
        Reply(tool_calls=[call("ask", prompt="Why?"), call("made_up")], usage=TOKENS),
        Reply("All read.", usage=TOKENS, reasoning="Enough."),
        pricing=Pricing(1, 2),
    )
    expert = Agent("expert", Scripted(Reply("Because.", usage=TOKENS)), "Explain.")
    reader = Agent("reader", model, prompt, tools=[echo, as_tool(expert, "ask", "Ask an expert.")])
    critic = Agent("critic", Scripted(Reply("Too long.", usage=TOKENS)), "Object.")
    judge = Agent("judge", Scripted(Reply("Approved.", usage=TOKENS)), "Decide.")
    return Workflow("review", seq(parallel(loop(reader), critic), judge))


def echoing(*texts, **options):
    """A loop that echoes each text in a turn of its own, and then answers."""
    model = Scripted(*[call("echo", text=text) for text in texts], "Done.")
    return loop(Agent("echoer", model, "Echo.", tools=[echo], **options), max_iterations=None)


def after(count, step):
    """`step`, once `count` others have run. A long run holds its later nodes in another form."""
    return seq(seq(*[lambda ctx: None] * count), step)


def listening():
    """A list of events, and the plugin that fills it."""
    events = []
    return events, Plugin("listener", on_event=events.append)


def finished(events, kind):
    return [event for event in events if isinstance(event, NodeFinished) and event.kind == kind]


def saved(result):
    return json.loads(result.report_path.read_bytes())


def without_times(value):
    if isinstance(value, dict):
        timed = ("started_at", "start_ms", "duration_ms")
        return {key: without_times(item) for key, item in value.items() if key not in timed}
    return [without_times(item) for item in value] if isinstance(value, list) else value


def of_kind(node, kind):
    own = [node] if node["kind"] == kind else []
    return own + [found for child in node["children"] for found in of_kind(child, kind)]


def sent(report, chat, form="request"):
    ranges = chat["data"][form]["messages"]
    return [message for start, end in ranges for message in report["messages"][start:end]]


def entries(folder):
    page = (folder / "index.html").read_text(encoding="utf-8")
    return [json.loads(entry) for entry in re.findall(r"(?m)^<a href=\S+ data-run='(.*)'>", page)]


def listed(folder):
    """Each run's status, as the index shows it."""
    return {entry["run_id"]: entry["status"] for entry in entries(folder)}


def everything_in(folder):
    return "".join(file.read_text("utf-8") for file in folder.rglob("*") if file.is_file())
