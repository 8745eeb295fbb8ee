"""The chat service of chat_service.py, on FastAPI. Its requests and flags are the same.

    pip install fastapi uvicorn
    python cookbook/fastapi_service.py

Only the HTTP layer is here. On Ctrl-C, open streams get five seconds to finish.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

import uvicorn
from chat_service import (
    MAX_BODY_BYTES,
    SSE_HEADERS,
    Refusal,
    Tenant,
    assistant,
    chosen_tenants,
    service_flags,
    tenant_of,
)
from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse, StreamingResponse

from thena import App, loop


def fastapi_service(tenants: dict[str, Tenant]) -> FastAPI:
    app = App(loop(assistant))

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with app:
            yield

    async def caller(request: Request) -> Tenant:
        return tenant_of(tenants, request.headers.get("Authorization"))

    service = FastAPI(lifespan=lifespan, openapi_url=None)
    Caller = Annotated[Tenant, Depends(caller)]

    # Each is `async def`: FastAPI would run a plain function on a thread, away from the runs.
    @service.post("/conversations/{name}/messages", status_code=202)
    async def ask(name: str, request: Request, tenant: Caller) -> dict[str, str]:
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > MAX_BODY_BYTES:
                raise Refusal(413, f"A message has at most {MAX_BODY_BYTES} bytes.")
        return {"run_id": tenant.ask(app, name, body)}

    @service.get("/runs/{run_id}/events")
    async def follow(run_id: str, tenant: Caller) -> StreamingResponse:
        answer = tenant.find(run_id)

        async def events() -> AsyncIterator[bytes]:
            try:
                async for chunk in answer.events():
                    yield chunk
            finally:
                tenant.forget(run_id)

        return StreamingResponse(events(), headers=SSE_HEADERS)

    @service.delete("/runs/{run_id}", status_code=204)
    async def cancel(run_id: str, tenant: Caller) -> None:
        tenant.forget(tenant.find(run_id).run.id)

    @service.exception_handler(Refusal)
    async def refuse(_: Request, refusal: Refusal) -> JSONResponse:
        return JSONResponse({"error": str(refusal)}, refusal.status)

    return service


def main() -> None:
    args = service_flags(__doc__)
    service = fastapi_service(chosen_tenants(args))
    uvicorn.run(service, host="127.0.0.1", port=args.port, timeout_graceful_shutdown=5)


if __name__ == "__main__":
    main()
