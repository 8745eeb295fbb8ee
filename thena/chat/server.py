"""The routes of `thena chat`. A run is spoken in AG-UI, and the rest only reads."""

from contextlib import aclosing, suppress
from functools import partial
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from thena import Agent
from thena.app.app import App, launch_of
from thena.chat.transcripts import Transcripts
from thena.durable.values.codec import encoded
from thena.errors import DecisionError, ThenaError
from thena.graph.as_tool import walk
from thena.integrations.ag_ui import RequestError, ag_ui
from thena.text import encodable
from thena.viewer.saved import SavedReports

MAX_BODY_BYTES = 32_000_000

_THREAD = "/threads/{id:[A-Za-z0-9_-]{1,64}}"
_CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
}


class Chat:
    """Serves an app that has a store, and whose reports go to `reports`.

    Its threads are kept under `name`, so apps that share a store don't see each other's.
    """

    def __init__(self, app: App[Any], *, name: str, reports: Path) -> None:
        assert app.checkpoints is not None
        self._app, self._name, self._reports = app, name, SavedReports(reports)
        agents = [step for step in walk(launch_of(app).workflow) if isinstance(step, Agent)]
        speaking = {agent.name for agent in agents if agent.stream is not False}
        silent = {agent.name for agent in agents} - speaking
        self._transcripts = Transcripts(app.checkpoints, f"thena-chat/{name}/", silent)

    def routes(self) -> list[web.RouteDef]:
        """For `thena.viewer.loopback.serving`, which refuses other hosts and origins."""
        own, shared = files("thena.chat") / "page", files("thena.recording.display") / "page"
        sources = {f"/{source.name}": source for source in own.iterdir()}
        sources |= {f"/{name}": shared / name for name in ("base.css", "elements.js", "memory.js")}
        sources["/"] = sources.pop("/chat.html")
        return [
            *(
                web.get(path, partial(_source, source.name, source.read_bytes()))
                for path, source in sources.items()
            ),
            *(web.get(f"/reports{route.path}", route.handler) for route in self._reports.routes()),
            web.get("/threads", partial(_explained, self._threads)),
            web.get(_THREAD, partial(_explained, self._turns)),
            web.post(_THREAD, partial(_explained, self._run)),
        ]

    async def _threads(self, request: web.Request) -> web.Response:
        return _json({"name": self._name, "threads": await self._transcripts.listed()})

    async def _turns(self, request: web.Request) -> web.Response:
        after = request.query.get("after", "")
        return _json(await self._transcripts.turns(request.match_info["id"], after=after))

    async def _run(self, request: web.Request) -> web.StreamResponse:
        thread = self._transcripts.thread(request.match_info["id"])
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType(text="Send the run's input as application/json.")
        body = await request.clone(client_max_size=MAX_BODY_BYTES).read()
        try:
            events = await ag_ui(self._app, body, thread=thread, max_bytes=MAX_BODY_BYTES)
        except (RequestError, DecisionError) as error:
            raise web.HTTPBadRequest(text=encodable(str(error))) from error
        response = web.StreamResponse(headers=_HEADERS | events.headers)
        async with aclosing(events):
            with suppress(ConnectionError):
                await response.prepare(request)
                async for event in events:
                    await response.write(event)
        return response


async def _explained(handler: Handler, request: web.Request) -> web.StreamResponse:
    try:
        return await handler(request)
    except ThenaError as error:  # The thread is busy, or the store or a changed graph refuses it.
        raise web.HTTPConflict(text=encodable(str(error))) from error


async def _source(name: str, body: bytes, request: web.Request) -> web.Response:
    kind = _CONTENT_TYPES.get(PurePath(name).suffix)
    return web.Response(body=body, content_type=kind, charset="utf-8", headers=_HEADERS)


def _json(value: object) -> web.Response:
    return web.Response(body=encoded(value), content_type="application/json", headers=_HEADERS)
