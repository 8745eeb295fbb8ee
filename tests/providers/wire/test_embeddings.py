import pytest

from tests.providers.asking import AT_ONCE
from tests.stand_in import Raw, StandIn, embedding
from thena import Anthropic, ContextOverflowError, DefinitionError, Ollama, ProviderError, Sampling

every_embedder = pytest.mark.parametrize("protocol", ["chat", "responses", "ollama"])


def rows(*pairs):
    return Raw({"data": [{"index": index, "embedding": vector} for index, vector in pairs]})


@every_embedder
async def test_texts_go_in_batches_and_come_back_in_order(protocol):
    texts = [f"text {n}" for n in range(5)]
    options = {"embed_batch_size": 2, "extra_body": {"dimensions": 16}, "retry": AT_ONCE}
    async with StandIn(Raw("Busy", 503)) as server:
        assert await server.provider(protocol, **options).embed(texts) == list(
            map(embedding, texts)
        )
        assert await server.provider(protocol).embed([]) == []
    assert [len(seen.body["input"]) for seen in server.requests] == [2, 2, 2, 1]
    assert server.requests[0].body["dimensions"] == 16


async def test_rows_are_ordered_by_their_index():
    async with StandIn(rows((1, [2]), (0, [1]))) as server:
        assert await server.provider().embed(["a", "b"]) == [[1.0], [2.0]]


@pytest.mark.parametrize(
    ("response", "said"),
    [
        (rows((0, [1])), "1 vectors for 2 texts"),
        (rows((1, [1]), (1, [2])), "indexes"),
        (rows((0, [1]), (1, [1, 2])), r"sizes \[1, 2\]"),
        (rows((0, []), (1, [])), "embedding model"),
        (Raw({"error": "No such model"}), "No such model"),
        (Raw("<html>"), "not this provider's protocol"),
    ],
)
async def test_a_wrong_answer_is_an_error(response, said):
    async with StandIn(response) as server:
        with pytest.raises(ProviderError, match=said):
            await server.provider().embed(["a", "b"])


async def test_ollama_is_told_to_refuse_a_long_text():
    async with StandIn(
        Raw({"error": "the input length exceeds the context length"}, 400)
    ) as server:
        with pytest.raises(ContextOverflowError):
            await server.provider("ollama", sampling=Sampling(num_ctx=512)).embed(["long"])
    body = server.requests[0].body
    assert (body["truncate"], body["options"]) == (False, {"num_ctx": 512})


@pytest.mark.parametrize(("texts", "said"), [("a", "list"), (["a", ""], "text 1"), ([1], "text 0")])
async def test_what_is_no_list_of_texts_is_refused_before_any_request(texts, said):
    with pytest.raises(DefinitionError, match=said):
        await Ollama("m").embed(texts)


async def test_wrong_declarations_are_refused():
    with pytest.raises(DefinitionError, match="embed_batch_size"):
        Ollama("m", embed_batch_size=0)
    with pytest.raises(DefinitionError, match="can't embed"):
        await Anthropic("m").embed(["a"])
