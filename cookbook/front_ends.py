"""One agent behind AG-UI and the AI SDK's protocol, on aiohttp or on FastAPI.

    python cookbook/front_ends.py                  # prints a token
    python cookbook/front_ends.py --fastapi        # needs: pip install fastapi uvicorn

Point an `HttpAgent` at http://127.0.0.1:8000/ag-ui, or `useChat` at http://127.0.0.1:8000/vercel,
with the header `Authorization: Bearer TOKEN`. Each user has one thread, in front_ends.db. The
embedded model can chat, but it needs a stronger one to choose its tools well.
"""

import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Literal

from aiohttp import web
from model_flags import chosen_model, command_line

from thena import (
    Agent,
    App,
    Budget,
    DecisionError,
    Provider,
    RunContext,
    ThreadBusyError,
    load_prompt,
    loop,
    tool,
)
from thena.checkpoints import Checkpoints, SqliteCheckpoints
from thena.integrations.ag_ui import EventStream, RequestError, ag_ui
from thena.integrations.vercel import vercel

MAX_BYTES = 5_000_000
USERS = {secrets.token_hex(16): "ada"}  # These two stand in for your own login and database.
NOTES: defaultdict[str, list[str]] = defaultdict(list)


@tool
def list_notes(ctx: RunContext[None, str]) -> list[str]:
    """List the user's notes."""
    return NOTES[ctx.data]


@tool(approval=True)
def save_note(text: str, ctx: RunContext[None, str]) -> str:
    """Save a note for the user."""
    NOTES[ctx.data].append(text)
    return "Saved."


@tool(external=True)
def local_time() -> str:
    """Tell the time on the user's device."""


def notes_app(model: Provider, store: Checkpoints) -> App:
    tools = [list_notes, save_note, local_time]
    assistant = Agent("assistant", model, load_prompt("prompts/front_ends.md"), tools=tools)
    return App(loop(assistant), checkpoints=store)


class Refusal(Exception):
    """A request that is not served, with the HTTP status that says why."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def logged_in(headers: Mapping[str, str]) -> str:
    if user := USERS.get(headers.get("Authorization", "").removeprefix("Bearer ")):
        return user
    raise Refusal(401, "Send your token as 'Authorization: Bearer TOKEN'.")


async def started(app: App, protocol: str, user: str, chunks: AsyncIterator[bytes]) -> EventStream:
    """The reply, once its run has begun. Until then, the status is still ours to choose."""
    body = bytearray()
    async for chunk in chunks:
        body += chunk
        if len(body) > MAX_BYTES:
            raise Refusal(413, f"A body has at most {MAX_BYTES:,} bytes.")
    reply = ag_ui if protocol == "ag-ui" else vercel
    try:
        budget = Budget(max_seconds=120)
        return await reply(app, body, thread=user, data=user, budget=budget, max_bytes=MAX_BYTES)
    except (RequestError, DecisionError) as error:
        raise Refusal(400, str(error)) from None
    except ThreadBusyError:
        raise Refusal(409, "The last message is being answered, or waits for you.") from None


def on_aiohttp(app: App) -> web.Application:
    """Serve it with `handler_cancellation=True`, so that hanging up ends a run at once."""

    async def answer(request: web.Request) -> web.StreamResponse:
        try:
            user, protocol = logged_in(request.headers), request.match_info["protocol"]
            stream = await started(app, protocol, user, request.content.iter_any())
        except Refusal as refusal:
            return web.json_response({"error": str(refusal)}, status=refusal.status)
        except web.RequestPayloadError:
            return web.json_response({"error": "The body can't be decoded."}, status=400)
        response = web.StreamResponse(headers=stream.headers)
        async with aclosing(stream):
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in stream:
                    await response.write(chunk)
        return response

    service = web.Application()
    service.router.add_post("/{protocol:ag-ui|vercel}", answer)
    # The first ends the open streams. The second is for a run that started meanwhile.
    service.on_shutdown.append(lambda _: app.aclose())
    service.on_cleanup.append(lambda _: app.aclose())
    return service


def on_fastapi(app: App):
    from fastapi import FastAPI, Request
    from fastapi.responses import JSONResponse, Response, StreamingResponse

    class Events(StreamingResponse):
        async def __call__(self, *asgi) -> None:
            async with aclosing(self.body_iterator):  # FastAPI drops it if the client hangs up.
                await super().__call__(*asgi)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with app:
            yield

    service = FastAPI(lifespan=lifespan, openapi_url=None)

    @service.post("/{protocol}")
    async def answer(protocol: Literal["ag-ui", "vercel"], request: Request) -> Response:
        try:
            stream = await started(app, protocol, logged_in(request.headers), request.stream())
        except Refusal as refusal:
            return JSONResponse({"error": str(refusal)}, refusal.status)
        return Events(stream, headers=stream.headers)

    return service


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--fastapi", action="store_true", help="serve on FastAPI, not aiohttp")
    args = parser.parse_args()
    app = notes_app(chosen_model(args), SqliteCheckpoints("front_ends.db"))
    print("Token:", *USERS, flush=True)
    if args.fastapi:
        import uvicorn

        uvicorn.run(on_fastapi(app), host="127.0.0.1", port=args.port, timeout_graceful_shutdown=5)
    else:
        web.run_app(on_aiohttp(app), host="127.0.0.1", port=args.port, handler_cancellation=True)


if __name__ == "__main__":
    main()
