from dataclasses import dataclass, field

from tests.durable.resumes import with_every_resume
from thena import Agent, File, Image, Provider, Reply, Workflow, each, loop, parallel, seq, tool
from thena.testing import call

PDF = File.from_bytes(b"%PDF-1.7 plan", name="plan.pdf")
PNG = Image.from_bytes(b"\x89PNG\r\n\x1a\npixels")
LINK = File.from_url("https://example.com/a.pdf")


@dataclass
class Desk:
    files: list[File] = field(default_factory=list)


class Describer(Provider):
    """Calls the tool, and then answers with all the media that it was sent."""

    model = "describer"

    async def chat(self, request):
        if request.messages[-1].role != "tool":
            return Reply(tool_calls=(call("fetch"),))
        sent = [one for message in request.messages for one in (*message.images, *message.files)]
        return Reply(repr([(type(one).__name__, one.data or one.url) for one in sent]))


async def test_media_survive_a_resume_from_every_save():
    fetch = tool(lambda: ["Here", PNG, PDF], name="fetch", description="Get it.", idempotent=True)
    reader = loop(Agent("reader", Describer(), tools=[fetch], after_tool=lambda *_: "Edited"))

    def collect(ctx):
        ctx.state.files += PDF, LINK
        return PNG

    step = seq(
        parallel(reader, collect),
        each(lambda ctx: [*ctx.state.files, ("See", PNG), {"plan": PDF}], reader),
    )
    whole, *resumed = await with_every_resume(Workflow("desk", step, state=Desk))

    assert whole.output[1] == repr([("File", LINK.url), ("Image", PNG.data), ("File", PDF.data)])
    for result in resumed:
        assert (result.output, result.history) == (whole.output, whole.history)
        assert result.state == Desk([PDF, LINK])
