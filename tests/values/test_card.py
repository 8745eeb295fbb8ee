from tests.browser import MARKUP
from thena import Agent, Image, Message, Pricing, Reply, Usage, loop, run, seq, tool
from thena.checkpoints import SqliteCheckpoints
from thena.testing import Scripted, call

KEY = "sk-proj-" + "a1B2" * 10


@tool
def echo(text: str) -> str:
    """Say it back."""
    return text


async def shown(*replies, prompt="Go.", **options):
    agent = Agent("speaker", Scripted(*replies, pricing=Pricing(2, 8)), tools=[echo])
    return (await run(loop(agent), prompt, **options))._repr_html_()


async def test_a_result_shows_its_conversation_and_usage():
    rescued = '<tool_call>{"name": "echo", "arguments": {"text": "ping"}}</tool_call>'
    answer = Reply(
        "<think>Easy.</think>It said ping.", usage=Usage(input_tokens=1200, output_tokens=1)
    )

    html = await shown(rescued, answer)

    parts = ["done", "2 model calls", "1 tool call ", "1,200 tokens in", "$0.0024"]
    parts += ["Go.", "echo", "rescued", "Easy.", "It said ping."]
    assert sorted(parts, key=html.index) == parts
    assert html.count("It said ping.") == 1


async def test_markup_stays_text_and_no_image_is_fetched():
    prompt = [MARKUP, Image.from_url("http://127.0.0.1/cat.png")]

    html = await shown([call("echo", text=MARKUP), call(MARKUP)], MARKUP, prompt=prompt)

    assert "<script" not in html
    assert "<img" not in html
    assert "&lt;script&gt;" in html
    assert "Image: http://127.0.0.1/cat.png" in html


async def test_secrets_are_masked_even_where_a_text_is_cut():
    long = f"{'x' * 3985} {KEY} {'y' * 100}"

    html = await shown(call("echo", text=KEY, password="hunter2"), long, prompt=KEY)

    assert "a1B2" not in html
    assert "hunter2" not in html
    assert "more characters" in html


async def test_the_apps_own_redaction_holds():
    assert "Ada" not in await shown("Hi, Ada.", redact=lambda text: text.replace("Ada", "someone"))
    assert KEY in await shown(KEY, redact=None)


async def test_a_long_conversation_shows_its_start_and_its_end():
    history = [Message("user", f"[{number}]") for number in range(98)]

    html = await shown("Bye.", history=history)

    assert "50 more in result.history" in html
    assert [number for number in range(98) if f"[{number}]" in html] == [*range(10), *range(60, 98)]


async def test_an_output_that_nobody_said_is_shown_too():
    result = await run(seq(Agent("speaker", Scripted("Hi.")), lambda ctx: {"length": 3}), "Go.")

    assert "length" in result._repr_html_()


async def test_a_paused_run_shows_what_waits_for_approval(tmp_path):
    @tool(approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        return "Paid."

    agent = Agent("clerk", Scripted(call("pay", amount=731)), tools=[pay])
    result = await run(agent, "Pay.", checkpoints=SqliteCheckpoints(tmp_path / "runs.db"))

    assert "731" in result._repr_html_().partition("waiting for approval")[2]
