"""A chat service on aiohttp: answers stream over SSE, and each tenant has its own model key.

    python cookbook/chat_service.py                # prints a token, for one tenant
    AUTH="Authorization: Bearer TOKEN" URL=http://127.0.0.1:8000
    curl -H "$AUTH" $URL/conversations/trip/messages -d '{"text": "Where is Bergen?"}'
    curl -H "$AUTH" $URL/runs/RUN_ID/events -N     # hanging up cancels the run
    curl -H "$AUTH" $URL/runs/RUN_ID -X DELETE     # and so does this

`--tenants FILE` reads a JSON object from each tenant's token to its model key, or to null. The
embedded model writes one answer at a time, so use a model server for more than one user.

Every request carries the token, so a browser must follow a run with `fetch`: `EventSource` can't
send that header. Runs and conversations live in one process's memory, so a restart forgets them,
and a tenant must always reach the same process. Put a proxy in front for TLS, and to limit
connections and the rate of requests.
"""

import asyncio
import json
import logging
import secrets
from argparse import Namespace
from collections import OrderedDict
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from itertools import dropwhile
from pathlib import Path
from typing import Annotated

import msgspec
from aiohttp import web
from model_flags import chosen_model, command_line

from thena import Agent, App, Budget, Message, Provider, Run, Sampling, load_prompt, loop

MAX_BODY_BYTES = 8192
MAX_RUNS = 200  # For each tenant, as is the next.
MAX_CONVERSATIONS = 200
MAX_MESSAGES = 20  # In each conversation.
BUDGET = Budget(max_chat_calls=4, max_seconds=120)
HOLD_SECONDS = 180  # A run that nobody follows is forgotten this long after it starts.
SSE_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-store",
    "X-Accel-Buffering": "no",
}

assistant = Agent(
    "assistant",
    lambda ctx: ctx.data.model,
    load_prompt("prompts/chat_service.md"),
    sampling=Sampling(max_tokens=1024),
)


class Refusal(Exception):
    """A request that is not served, with the HTTP status that says why."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class Question(msgspec.Struct, forbid_unknown_fields=True):
    text: Annotated[str, msgspec.Meta(pattern=r"\S")]


@dataclass(frozen=True)
class Answer:
    """A run, held until it has been followed, deleted or left too long."""

    conversation: str
    run: Run
    ending: asyncio.Task[dict[str, str]]
    expiry: asyncio.TimerHandle

    async def events(self) -> AsyncIterator[bytes]:
        """A `text` event for each piece of the answer, and then one `end`."""
        try:
            async for text in self.run.text():
                yield event("text", {"text": text})
        except (Exception, asyncio.CancelledError):
            if asyncio.current_task().cancelling():  # It is this request that ends, not the run.
                raise
        yield event("end", await asyncio.shield(self.ending))


def event(name: str, fields: dict[str, str]) -> bytes:
    # JSON keeps the data on one line, so nothing that a model writes can start an event.
    return f"event: {name}\ndata: {json.dumps(fields)}\n\n".encode()


class Tenant:
    """One customer's model, conversations and runs. A request reaches only its own tenant's."""

    def __init__(self, model: Provider) -> None:
        self.model = model
        self.histories: OrderedDict[str, list[Message]] = OrderedDict()
        self.answers: dict[str, Answer] = {}

    def ask(self, app: App, conversation: str, body: bytes) -> str:
        """Start to answer the message in `body`, and return the run's id at once."""
        try:
            question = msgspec.json.decode(body, type=Question)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise Refusal(400, 'Send {"text": "your message"} as JSON in UTF-8.') from None
        if len(conversation) > 64:
            raise Refusal(400, "A conversation's name has at most 64 characters.")
        held = self.answers.values()
        if any(one.conversation == conversation and not one.ending.done() for one in held):
            raise Refusal(409, "The last message is still being answered. Wait, or delete its run.")
        if len(held) >= MAX_RUNS:
            raise Refusal(429, "You have too many runs. Follow or delete some first.")

        history = self.histories.get(conversation, [])
        run = app.start(question.text, history=history, data=self, budget=BUDGET)
        ending = asyncio.create_task(self._conclude(conversation, run))
        expiry = asyncio.get_running_loop().call_later(HOLD_SECONDS, self.forget, run.id)
        self.answers[run.id] = Answer(conversation, run, ending, expiry)
        return run.id

    def find(self, run_id: str) -> Answer:
        if run_id not in self.answers:
            raise Refusal(404, "You have no such run.")
        return self.answers[run_id]

    def forget(self, run_id: str) -> None:
        """Let go of a run, and cancel it if it is unfinished."""
        if answer := self.answers.pop(run_id, None):
            answer.run.cancel()
            answer.expiry.cancel()

    async def _conclude(self, conversation: str, run: Run) -> dict[str, str]:
        """How the run ended. Only a whole answer joins the conversation."""
        try:
            result = await run
        except asyncio.CancelledError:
            return {"status": "cancelled"}
        except Exception as error:
            logging.warning("Run %s failed: %r", run.id, error)  # It is not for the client's eyes.
            return {"status": "failed"}
        if result.status == "done":
            self._remember(conversation, result.history)
        return {"status": result.status, "text": result.text}

    def _remember(self, conversation: str, history: list[Message]) -> None:
        latest = dropwhile(lambda message: message.role != "user", history[-MAX_MESSAGES:])
        self.histories[conversation] = list(latest)
        self.histories.move_to_end(conversation)
        if len(self.histories) > MAX_CONVERSATIONS:
            self.histories.popitem(last=False)


def tenant_of(tenants: dict[str, Tenant], authorization: str | None) -> Tenant:
    scheme, _, token = (authorization or "").partition(" ")
    if scheme.lower() != "bearer" or token not in tenants:
        raise Refusal(401, "Send your token as 'Authorization: Bearer TOKEN'.")
    return tenants[token]


def chat_service(tenants: dict[str, Tenant]) -> web.Application:
    """The service, for tenants by their tokens. Serve it with `handler_cancellation=True`."""
    app = App(loop(assistant))
    routes = web.RouteTableDef()

    def caller(request: web.Request) -> Tenant:
        return tenant_of(tenants, request.headers.get("Authorization"))

    @routes.post("/conversations/{name}/messages")
    async def ask(request: web.Request) -> web.Response:
        run_id = caller(request).ask(app, request.match_info["name"], await request.read())
        return web.json_response({"run_id": run_id}, status=202)

    @routes.get("/runs/{id}/events", allow_head=False)
    async def follow(request: web.Request) -> web.StreamResponse:
        tenant = caller(request)
        answer = tenant.find(request.match_info["id"])
        response = web.StreamResponse(headers=SSE_HEADERS)
        try:
            await response.prepare(request)
            async for chunk in answer.events():
                await response.write(chunk)
        except ConnectionError:
            pass  # The client has left.
        finally:
            tenant.forget(answer.run.id)
        return response

    @routes.delete("/runs/{id}")
    async def cancel(request: web.Request) -> web.Response:
        tenant = caller(request)
        tenant.forget(tenant.find(request.match_info["id"]).run.id)
        return web.Response(status=204)

    @web.middleware
    async def refusals(request: web.Request, handler) -> web.StreamResponse:
        try:
            return await handler(request)
        except Refusal as refusal:
            return web.json_response({"error": str(refusal)}, status=refusal.status)
        except web.RequestPayloadError:
            return web.json_response({"error": "The body can't be decoded."}, status=400)

    service = web.Application(middlewares=[refusals], client_max_size=MAX_BODY_BYTES)
    service.add_routes(routes)
    # The first ends the open streams, which aiohttp then waits for. The second is for any run
    # that a request in flight started meanwhile.
    service.on_shutdown.append(lambda _: app.aclose())
    service.on_cleanup.append(lambda _: app.aclose())
    return service


def service_flags(description: str | None) -> Namespace:
    parser = command_line(description)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--tenants", type=Path, help='a JSON file: {"TOKEN": "MODEL KEY", ...}')
    return parser.parse_args()


def chosen_tenants(args: Namespace) -> dict[str, Tenant]:
    """The tenants of the `--tenants` file, or else a new one, whose token is printed."""
    model = chosen_model(args)
    if args.tenants is None:
        print("Token:", token := secrets.token_hex(16), flush=True)
        return {token: Tenant(model)}
    try:
        listed = args.tenants.read_text(encoding="utf-8-sig")
        keys = msgspec.json.decode(listed, type=dict[str, str | None])
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise SystemExit(f"--tenants {args.tenants}: {error}") from None
    if "" in keys:
        raise SystemExit(f"--tenants {args.tenants}: an empty token would let anyone in.")
    if any(keys.values()) and args.server != "openai":
        raise SystemExit("Only --server openai takes model keys. Write null in their place.")
    return {
        token: Tenant(replace(model, api_key=key) if key else model) for token, key in keys.items()
    }


def main() -> None:
    args = service_flags(__doc__)
    service = chat_service(chosen_tenants(args))
    web.run_app(service, host="127.0.0.1", port=args.port, backlog=2048, handler_cancellation=True)


if __name__ == "__main__":
    main()
