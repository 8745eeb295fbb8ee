"""The first example of the API, word for word, against a scripted Ollama on loopback."""

import ast
from functools import partial

import thena
from tests.stand_in import Says, StandIn, call

EXAMPLE = '''\
from dataclasses import dataclass
from pathlib import Path

from thena import Agent, App, Ollama, RunContext, Workflow, load_prompt, loop, seq, tool


@tool
def read_file(path: str) -> str:
    """Read a file of the project."""
    return Path(path).read_text()


@dataclass
class Review:
    approved: bool = False


def note_verdict(response: str, ctx: RunContext[Review]) -> None:
    ctx.state.approved = response.startswith("APPROVED")


model = Ollama("qwen2.5-coder:7b")
planner = Agent("planner", model, load_prompt("planner.md"), output_to="memory")
reader = Agent("reader", model, load_prompt("reader.md"), tools=[read_file])
reviewer = Agent("reviewer", model, load_prompt("reviewer.md"), after_response=note_verdict)

review = Workflow(
    "review",
    seq(planner, loop(loop(reader), reviewer, until=lambda ctx: ctx.state.approved)),
    state=Review,
)

async with App(review, log=True, report="report") as app:
    result = await app.run("Review src/", memory=["user: 123"])
print(result.output, result.state.approved, result.usage)
'''


async def test_it_plans_reads_and_reviews_until_approved(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for role in ("planner", "reader", "reviewer"):
        (tmp_path / f"{role}.md").write_text(f"You are the {role}.")
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.py").write_text("APPROVED = 1 / 0")
    read = Says(calls=[call("read_file", path="src/main.py")])
    replies = ["Read main.py.", read, "It is fine.", "Look again.", "It divides by 0.", "APPROVED"]
    script = tmp_path / "example.py"

    async with StandIn(*replies) as server:
        # The example names no host, and a real Ollama may be listening on the usual one.
        monkeypatch.setattr(thena, "Ollama", partial(thena.Ollama, host=server.url))
        names = {"__name__": "__main__", "__file__": str(script)}
        await eval(compile(EXAMPLE, script, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)

    shown, result = capsys.readouterr(), names["result"]
    assert shown.out.startswith("APPROVED True Usage(chat_calls=6, tool_calls=1,")
    assert "tool read_file" in shown.err
    assert result.status == "done" and result.report_path.with_suffix(".html").is_file()

    system, *conversation = [one["content"] for one in server.requests[2].body["messages"]]
    assert system.startswith("You are the reader.")
    assert "user: 123" in system and "Read main.py." in system
    assert conversation == ["Review src/", "", "APPROVED = 1 / 0"]
    assert {seen.body["model"] for seen in server.requests} == {"qwen2.5-coder:7b"}
