"""Qdrant's REST routes in front of its embedded engine. It is not the real server."""

from contextlib import asynccontextmanager, closing

from aiohttp import web
from aiohttp.test_utils import TestServer
from pydantic_core import to_jsonable_python
from qdrant_client import QdrantClient, models

KEY = "the-key"


@asynccontextmanager
async def qdrant_stand_in():
    """Its URL. Like a server in strict mode, it refuses a filter on a field with no index."""
    engine, indexed = QdrantClient(":memory:"), set()
    done = models.UpdateResult(status="completed")

    def filter_of(body):
        if not {condition["key"] for condition in body["filter"]["must"]} <= indexed:
            raise web.HTTPBadRequest(text="Index required")
        return models.Filter(**body["filter"])

    def act(method, name, route, body):
        match method, route:
            case "GET", "/exists":
                return {"exists": engine.collection_exists(name)}
            case "GET", "":
                return engine.get_collection(name)
            case "PUT", "" if not engine.collection_exists(name):
                return engine.create_collection(name, models.CreateCollection(**body).vectors)
            case "PUT", "/index":
                indexed.add(body["field_name"])
                return done
            case "PUT", "/points":
                return engine.upsert(name, models.PointsList(**body).points)
            case "POST", "/points/query":
                options = {key: body[key] for key in ("using", "limit", "with_payload")}
                vector = body["query"]["nearest"]
                return engine.query_points(name, vector, query_filter=filter_of(body), **options)
            case "POST", "/points/count":
                return engine.count(name, filter_of(body))
            case "POST", "/points/delete":
                return engine.delete(name, filter_of(body))
        raise web.HTTPConflict

    async def handle(request):
        if request.headers.get("api-key", KEY) != KEY:
            raise web.HTTPForbidden(text="Invalid api-key")
        body = await request.json() if request.can_read_body else None
        result = act(request.method, request.match_info["name"], request.match_info["route"], body)
        return web.json_response({"result": to_jsonable_python(result), "status": "ok"})

    app = web.Application()
    app.router.add_route("*", "/collections/{name}{route:.*}", handle)
    with closing(engine):
        async with TestServer(app, host="127.0.0.1") as server:
            yield f"http://127.0.0.1:{server.port}"
