"""Media on their way from a tool or an item to the model."""

import json
from dataclasses import dataclass

import msgspec
import pydantic
import pytest

from thena import (
    Agent,
    Answer,
    App,
    File,
    Image,
    ToolResult,
    as_tool,
    each,
    loop,
    run,
    tool,
)
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Scripted, call

PDF = File.from_bytes(b"%PDF-1.7 plan", name="plan.pdf")
PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\npixels")
LINK = Image.from_url("https://example.com/a.png")


@dataclass(frozen=True, slots=True)
class Page:
    scan: Image


class Sheet(msgspec.Struct, frozen=True, rename="camel"):
    first_scan: Image


class Model(pydantic.BaseModel, arbitrary_types_allowed=True, frozen=True):
    scan: Image
    hidden: Image = pydantic.Field(default=LINK, exclude=True)


def giving(value, **options):
    return tool(lambda: value, name="give", description="Give it.", **options)


def media(message):
    return message.content, message.images, message.files


async def told(given, **options):
    """The message in which the model is told of a call of `given`."""
    model = Scripted(call(given.name, **options.pop("arguments", {})), "Seen.")
    await run(loop(Agent("agent", model, tools=[given], **options)), "Go")
    return model.requests[-1].messages[-1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (PNG, ("", (PNG,), ())),
        (PDF, ("", (), (PDF,))),
        (["One", PNG, "Two", PDF, LINK], ("One\n\nTwo", (PNG, LINK), (PDF,))),
        (ToolResult("See", images=[PNG], files=[PDF]), ("See", (PNG,), (PDF,))),
        (["One", "Two"], ('["One","Two"]', (), ())),
        ([], ("[]", (), ())),
        ({"url": "a", "media_type": "b"}, ('{"url":"a","media_type":"b"}', (), ())),
    ],
)
async def test_a_tool_message_carries_what_the_tool_returned(value, expected):
    assert media(await told(giving(value))) == expected


@pytest.mark.parametrize(
    ("value", "written", "images", "files"),
    [
        ({"a": [{"b": PDF}]}, {"a": [{"b": "[attached file 1: plan.pdf]"}]}, (), (PDF,)),
        ({"a": LINK}, {"a": "[attached image 1]"}, (LINK,), ()),
        (
            [PNG, 7, LINK, PNG],
            ["[attached image 1]", 7, "[attached image 2]", "[attached image 1]"],
            (PNG, LINK),
            (),
        ),
        (Page(PNG), {"scan": "[attached image 1]"}, (PNG,), ()),
        (Sheet(PNG), {"firstScan": "[attached image 1]"}, (PNG,), ()),
        (Model(scan=PNG), {"scan": "[attached image 1]"}, (PNG,), ()),
    ],
)
async def test_media_inside_a_value_are_attached(value, written, images, files):
    before, model = repr(value), Scripted("Seen.")
    await run(each(lambda ctx: [value], Agent("agent", model)), "Go")

    for message in (await told(giving(value)), model.requests[0].messages[-1]):
        assert (json.loads(message.content), message.images, message.files) == (
            written,
            images,
            files,
        )
    assert repr(value) == before


async def test_an_item_may_be_a_file_or_a_prompt_with_one():
    model = Scripted("One.", "Two.")
    await run(each(lambda ctx: [PDF, ("Sum up", PDF)], Agent("agent", model), concurrency=1), "Go")

    sent = [media(request.messages[-1]) for request in model.requests]
    assert sent == [("", (), (PDF,)), ("Sum up", (), (PDF,))]


async def test_a_file_goes_through_a_batch_and_a_message_sent_midway():
    def interject(request):
        running.send(["And this", PDF])
        return "One."

    model = Scripted("Batch.", interject, "Two.")
    async with App(loop(Agent("agent", model))) as app:
        assert [key async for key, _ in app.as_completed({"plan": ["Read", PDF]})] == ["plan"]
        await (running := app.start("Go"))

    sent = [media(request.messages[-1]) for request in model.requests]
    assert sent == [("Read", (), (PDF,)), ("Go", (), ()), ("And this", (), (PDF,))]


async def test_after_tool_keeps_the_media_unless_it_gives_a_whole_result():
    given = giving(["Old", PNG, PDF])

    assert media(await told(given, after_tool=lambda *_: "New")) == ("New", (PNG,), (PDF,))
    assert media(await told(given, after_tool=lambda *_: ToolResult("New"))) == ("New", (), ())


async def test_a_step_behind_a_tool_passes_on_its_media():
    def draw(ctx):
        return PNG

    def stop(call, result, ctx):
        ctx.stop()

    fetcher = Agent("fetcher", Scripted(call("give")), tools=[giving(PDF)], after_tool=stop)
    for step, expected in ((draw, ("", (PNG,), ())), (loop(fetcher), ("", (), (PDF,)))):
        message = await told(as_tool(step, "inner", "Do it."), arguments={"prompt": "Go"})
        assert (media(message), message.is_error) == (expected, False)


@pytest.mark.parametrize(
    ("mode", "asks", "answers"),
    [
        ("prompt", '<tool_call>{"name": "give", "arguments": {}}</tool_call>', "Seen."),
        ("constrained", '{"give": {}}', '{"answer": "Seen."}'),
    ],
)
async def test_in_a_text_mode_the_media_go_with_the_result(mode, asks, answers):
    model = Scripted(asks, answers, tool_mode=mode)
    await run(loop(Agent("agent", model, tools=[giving([PNG, PDF])])), ["Go", PDF])

    prompt, _, result = model.requests[-1].messages[-3:]
    assert prompt.files == (PDF,)
    assert (result.role, result.images, result.files) == ("user", (PNG,), (PDF,))
    assert result.content.startswith("Tool result: [Attached: an image, plan.pdf]")


async def test_media_survive_a_pause_and_an_answer_may_bring_more(tmp_path):
    wait = tool(lambda: None, name="wait", description="Wait.", external=True)

    def graph(model):
        agent = Agent("agent", model, tools=[giving([PNG, PDF]), wait])
        return each(lambda ctx: [{"plan": PDF}], loop(agent))

    def app(model):
        return App(graph(model), checkpoints=SqliteCheckpoints(tmp_path / "runs.db"))

    async with app(Scripted(call("give"), [call("give"), call("wait")])) as first:
        paused = await first.run("Go", run_id="one")
    async with app(model := Scripted("Seen.")) as second:
        await second.resume("one", {paused.pending[0].id: Answer(["Here", LINK, PDF])})

    assert [media(one) for one in model.requests[0].messages if one.role != "assistant"] == [
        ('{"plan":"[attached file 1: plan.pdf]"}', (), (PDF,)),
        ("", (PNG,), (PDF,)),
        ("", (PNG,), (PDF,)),
        ("Here", (LINK,), (PDF,)),
    ]
