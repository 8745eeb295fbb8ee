"""Pictures and documents, of a prompt and of a tool's result, in each protocol's shape."""

import json
from base64 import b64encode

import pytest

from tests.providers.asking import PNG, ask, every_protocol, sent_by, user
from tests.providers.hosted import assert_fits_sdk, hosted
from tests.providers.openai.test_chat import sent_to_host
from tests.stand_in import Raw, Says, StandIn, call
from thena import (
    Agent,
    App,
    File,
    Image,
    Message,
    OpenAIChat,
    ProviderError,
    ToolCall,
    loop,
    tool,
)
from thena.checkpoints import SqliteCheckpoints

PDF = File.from_bytes(b"%PDF-1.7 pages", name="deed.pdf")
LINKED = File.from_url("https://example.com/deed.pdf?key=hidden")
NOTES = File.from_bytes(b"a,b\n1,2", name="sums.csv")
SHEET = File.from_bytes(b"PK cells", name="sums.xlsx")
PNG_DATA, PDF_DATA = (b64encode(media.data).decode() for media in (PNG, PDF))
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG_DATA}", f"data:application/pdf;base64,{PDF_DATA}"
PARTS = {
    "chat": [
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "file", "file": {"filename": "deed.pdf", "file_data": PDF_URL}},
    ],
    "responses": [
        {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        {"type": "input_file", "filename": "deed.pdf", "file_data": PDF_URL},
    ],
    "anthropic": [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": "image/png", "data": PNG_DATA},
        },
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": PDF_DATA},
            "title": "deed.pdf",
        },
    ],
}
hosted_protocols = pytest.mark.parametrize("protocol", PARTS)


def after_results(*results):
    """A history that ends in results with these fields."""
    calls = [ToolCall(f"call0000{n}", "scan", {}) for n in range(len(results))]
    answers = [
        Message("tool", "", tool_call_id=asked.id, name="scan", **fields)
        for asked, fields in zip(calls, results, strict=True)
    ]
    return user("Scan."), Message("assistant", "", tool_calls=calls), *answers


def last_parts(seen):
    """The parts of the last message, or those of the result in it."""
    last = (seen.body.get("messages") or seen.body["input"])[-1]
    parts = last.get("output") or last["content"]
    return parts[0]["content"] if parts[0]["type"] == "tool_result" else parts


def media_in(seen):
    assert hosted(seen) is None
    assert_fits_sdk(seen)
    return [part for part in last_parts(seen) if "text" not in part]


@hosted_protocols
async def test_the_media_of_neighbouring_prompts_go_out_together(protocol):
    seen = await sent_by(protocol, user("See.", images=[PNG]), user("Read.", files=[PDF]))
    assert media_in(seen) == PARTS[protocol]


@hosted_protocols
async def test_a_tools_media_go_out_and_do_again_after_a_resume(protocol, tmp_path):
    @tool
    async def scan() -> list:
        """Scan the deed."""
        return ["Two things.", PNG, PDF]

    store = SqliteCheckpoints(tmp_path / "runs.db")
    async with StandIn(Says(calls=[call("scan")]), Raw("No", 400), "Read.") as server:
        graph = loop(Agent("clerk", server.provider(protocol), tools=[scan]))
        async with App(graph, checkpoints=store) as app:
            with pytest.raises(ProviderError):
                await app.run(["Compare.", PDF], run_id="r")
        async with App(graph, checkpoints=store) as app:
            assert (await app.resume("r")).output == "Read."
    _, before, after = server.requests
    assert (media_in(before), after.body) == (PARTS[protocol], before.body)
    assert json.dumps(after.body).count(PDF_DATA) == 2


async def test_on_chat_the_media_follow_all_the_results_and_name_their_calls():
    history = after_results({"images": [PNG]}, {}, {"files": [PDF]})
    seen = await sent_by("chat", *history, user("Be quick."))
    assert media_in(seen) == PARTS["chat"]
    assert [bool(m["content"]) for m in seen.body["messages"][2:5]] == [True, False, True]
    first, _, second, _, last = (part.get("text") for part in last_parts(seen))
    assert ("call00000" in first, "call00002" in second, last) == (True, True, "Be quick.")


async def test_on_ollama_a_tools_picture_follows_in_a_users_message():
    *_, result, last = (await sent_by("ollama", *after_results({"images": [PNG]}))).body["messages"]
    assert (result["role"], last["role"], last["images"]) == ("tool", "user", [PNG_DATA])


async def test_on_anthropic_the_media_of_a_failure_follow_it():
    seen = await sent_by("anthropic", *after_results({"images": [PNG], "is_error": True}))
    assert_fits_sdk(seen)
    result, _, image = seen.body["messages"][-1]["content"]
    assert (type(result["content"]), image) == (str, PARTS["anthropic"][0])


@every_protocol
async def test_a_text_document_goes_as_text(protocol):
    seen = await sent_by(protocol, user("Sum.", files=[NOTES]), *after_results({"files": [NOTES]}))
    written = json.dumps('<document name="sums.csv">\na,b\n1,2\n</document>')[1:-1]
    assert (json.dumps(seen.body).count(written), hosted(seen)) == (2, None)


@pytest.mark.parametrize("protocol", ["responses", "anthropic"])
async def test_a_documents_url_is_passed_on(protocol):
    (part,) = media_in(await sent_by(protocol, user("Read.", files=[LINKED])))
    assert (part.get("file_url") or part["source"]["url"]) == LINKED.url


@pytest.mark.parametrize(
    ("url", "file", "part"),
    [
        ("api.mistral.ai", LINKED, {"document_url": LINKED.url, "document_name": "deed.pdf"}),
        ("openrouter.ai", LINKED, {"file": {"filename": "deed.pdf", "file_data": LINKED.url}}),
        ("generativelanguage.googleapis.com", PDF, {"image_url": {"url": PDF_URL}}),
    ],
)
async def test_a_document_takes_each_vendors_form(url, file, part):
    body = await sent_to_host(OpenAIChat("m", f"https://{url}/v1"), user("", files=[file]))
    assert body["messages"][0]["content"] == [{"type": next(iter(part)), **part}]


async def test_mistral_is_sent_no_users_message_straight_after_a_result():
    history = after_results({"images": [PNG]})
    seen = await sent_by("chat", *history, options={"model": "mistral-small-latest"})
    assert [m["role"] for m in seen.body["messages"][2:]] == ["tool", "assistant", "user"]


@pytest.mark.parametrize(
    ("protocol", "fields", "said"),
    [
        ("ollama", {"files": [PDF]}, "'deed.pdf' of type application/pdf: it reads no PDF"),
        ("chat", {"files": [LINKED]}, "'deed.pdf' by its URL"),
        ("anthropic", {"files": [SHEET]}, "'sums.xlsx'"),
        ("anthropic", {"images": [Image.from_bytes(b"BM", media_type="image/bmp")]}, "image/bmp"),
    ],
)
async def test_what_a_protocol_cannot_take_is_named_before_any_request(protocol, fields, said):
    async with StandIn() as server:
        for history in ([user("Read.", **fields)], after_results(fields)):
            with pytest.raises(ProviderError, match=said) as caught:
                await ask(server.provider(protocol), *history)
    assert ("hidden" in str(caught.value), server.requests) == (False, [])
