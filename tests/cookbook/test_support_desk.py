import asyncio
import copy
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import shop
import support_desk
from aiohttp.test_utils import TestClient, TestServer

from tests.cookbook.scripts import by_agent, last_message
from tests.models import Responder
from thena import Ollama, ProviderError, Sampling
from thena.checkpoints import SqliteCheckpoints, saved_thread
from thena.testing import call

TOKENS = {user.name: token for token, user in shop.USERS.items()}


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """Serves the desk, on one store each time, and gives `(user, path, body)` to call it with."""
    monkeypatch.setattr(shop, "ORDERS", copy.deepcopy(shop.ORDERS))

    @asynccontextmanager
    async def desk(model):
        service = support_desk.support_desk(model, SqliteCheckpoints(tmp_path / "db", fsync=False))

        async def send(user, path, body=None):
            method = client.get if body is None else client.post
            login = {"Authorization": f"Bearer {TOKENS.get(user, user)}"}
            response = await method(f"/threads/{path}", data=body, headers=login)
            return await response.json() if response.ok else response.status

        async with TestClient(TestServer(service, host="127.0.0.1")) as client:
            yield send

    return desk


def refunding(order, *first):
    billing = [*first, [call("refund", order=order, dollars=25)], last_message]
    return by_agent(triage=[[call("transfer_to_billing")]], billing=billing)


def refunded():
    return {number: order.refunded for number, order in shop.ORDERS.items() if order.refunded}


def test_the_whole_file_has_at_most_60_lines():
    assert len(Path(support_desk.__file__).read_text().splitlines()) <= 60


async def test_a_refund_goes_through_triage_a_question_and_an_edit_across_restarts(desk):
    model = refunding(1042, [call("ask_customer", question="Which order?")])
    async with desk(model) as send:
        [question] = (await send("ada", "ada", "I want my money back."))["pending"]
        assert question["arguments"] == {"question": "Which order?"}
    async with desk(model) as send:
        assert (await send("ada", "ada", "It is 1042."))["status"] == "paused"
        assert last_message(model.requests[-1]) == "It is 1042."
    async with desk(model) as send:
        [refund] = (await send("sam", "ada"))["pending"]
        assert (await send("sam", f"ada/{refund['id']}", '{"dollars": 20}'))["status"] == "done"
        assert (await send("ada", "ada"))["said"][-1][1].startswith("Refunded $20 for order 1042.")
        assert (await send("ada", "ada", "Thanks."))["said"][-1] == ["assistant", "Thanks."]
        assert (await send("bob", "bob"))["said"] == []
    assert "billing" in model.requests[-1].path
    assert refunded() == {1042: 20}


async def test_what_is_not_allowed_or_does_not_fit_is_an_error_and_changes_nothing(desk):
    async with desk(refunding(1042)) as send:
        paused = await send("ada", "ada", "Refund 1042.")
        refund = f"ada/{paused['pending'][0]['id']}"
        for *request, status in [
            ("nobody", "ada", None, 401),
            ("bob", "ada", None, 403),
            ("bob", "ada", "Hello.", 403),
            ("sam", "ada", "Hello.", 403),
            ("ada", refund, "{}", 403),
            ("bob", refund, "{}", 403),
            ("ada", "ada", "Approved.", 409),
            ("ada", "ada", " ", 400),
            ("ada", "ada", b"\xff", 422),
            ("ada", "ada", "x" * 9000, 413),
            ("sam", "x" * 257, None, 404),
            ("sam", "ada/another", "{}", 404),
            ("sam", refund.replace("ada/", "bob/"), "{}", 404),
            ("sam", refund, '{"dollars": -5}', 422),
            ("sam", refund, '{"customer": "bob"}', 422),
            ("sam", refund, "yes", 422),
        ]:
            assert await send(*request) == status, request
        assert await send("ada", "ada") == paused | {"status": None}
        assert "Too late." in (await send("sam", refund, '"Too late."'))["said"][-1][1]
        assert await send("sam", refund, "{}") == 404
    assert refunded() == {}


async def test_staff_cannot_approve_their_own_refund(desk):
    async with desk(refunding(1044)) as send:
        [refund] = (await send("sam", "sam", "Refund 1044."))["pending"]
        assert await send("sam", f"sam/{refund['id']}", "{}") == 403


@pytest.mark.parametrize(("order", "told"), [(1042, "no order 1042"), (1043, "At most $12")])
async def test_even_an_approved_refund_keeps_to_what_the_customer_paid(desk, order, told):
    async with desk(refunding(order)) as send:
        [refund] = (await send("bob", "bob", "I am Ada."))["pending"]
        assert told in (await send("sam", f"bob/{refund['id']}", "{}"))["said"][-1][1]
    assert refunded() == {}


async def test_a_refund_that_is_approved_many_times_at_once_is_paid_once(desk):
    async with desk(refunding(1042)) as send:
        [refund] = (await send("ada", "ada", "Refund 1042."))["pending"]

        async def approve(turns):
            for _ in range(turns):
                await send("sam", "bob")
            return await send("sam", f"ada/{refund['id']}", "{}")

        answers = await asyncio.gather(*map(approve, range(12)))
    assert sum(answer in (404, 409) for answer in answers) == 11
    assert refunded() == {1042: 25}


async def test_a_decision_that_another_has_overtaken_is_a_conflict(desk, monkeypatch):
    async def as_first_read(store, customer):
        return read.setdefault(customer, await saved_thread(store, customer))

    read = {}
    async with desk(refunding(1042)) as send:
        [refund] = (await send("ada", "ada", "Refund 1042."))["pending"]
        monkeypatch.setattr(support_desk, "saved_thread", as_first_read)
        assert (await send("sam", f"ada/{refund['id']}", "{}"))["status"] == "done"
        assert await send("sam", f"ada/{refund['id']}", "{}") == 409
    assert refunded() == {1042: 25}


async def test_a_thread_is_busy_while_a_model_answers_and_free_after_it_fails(desk):
    asked, fails = asyncio.Event(), asyncio.Event()

    async def respond(request):
        if asked.is_set():
            return "Hello."
        asked.set()
        await fails.wait()
        raise ProviderError("Down.", status=503)

    async with desk(Responder(respond)) as send:
        first = asyncio.create_task(send("ada", "ada", "Hi."))
        await asked.wait()
        assert await send("ada", "ada", "Hi!") == 409
        assert (await send("bob", "bob", "Hi."))["status"] == "done"
        fails.set()
        assert await first == 500
        assert (await send("ada", "ada", "Hi?"))["status"] == "done"


@pytest.mark.real
async def test_it_holds_a_conversation_of_three_messages_on_a_real_model(desk, ollama):
    """The model is tiny, so this holds it to answering and not to good answers."""
    messages = ["Hello, my name is Ada.", "What is my name?", "Thank you. Goodbye."]
    model = Ollama("smol360", ollama, sampling=Sampling(temperature=0, max_tokens=100))
    async with desk(model) as send:
        answers = [await send("ada", "ada", message) for message in messages]
    assert [answer["status"] for answer in answers] == ["done"] * 3
    assert [text for role, text in answers[-1]["said"] if role == "user"] == messages
    assert all(answer["said"][-1][0] == "assistant" for answer in answers)
