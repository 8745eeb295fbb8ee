"""A recipe's web service on loopback: in this process, or as its script."""

import asyncio
import signal
import socket
import subprocess
import sys
from contextlib import asynccontextmanager

import uvicorn
from aiohttp import web

from tests.servers.processes import free_port


@asynccontextmanager
async def on_aiohttp(service):
    """The port, and a function that counts the open connections."""
    runner = web.AppRunner(service, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    try:
        yield runner.addresses[0][1], lambda: len(runner.server.connections)
    finally:
        await runner.cleanup()


@asynccontextmanager
async def on_uvicorn(service):
    """The same for FastAPI."""
    config = uvicorn.Config(service, log_config=None, lifespan="off", ws="none")
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with service.router.lifespan_context(service):
            await server.startup([listener])
            try:
                yield listener.getsockname()[1], lambda: len(server.server_state.connections)
            finally:
                await server.shutdown()


@asynccontextmanager
async def as_script(script, model, *flags, folder=None):
    """The port, and the token that the script prints. It must stop cleanly on Ctrl-C."""
    port = free_port()
    command = [sys.executable, "-u", script.__file__, "--port", str(port), *flags]
    command += ["--server", "ollama", "--model", "any", "--url", model.url]
    service = await asyncio.create_subprocess_exec(
        *command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    try:
        greeting = await service.stdout.readuntil(b" on http://127.0.0.1:")
        yield port, greeting.split()[1].decode()
    finally:
        service.send_signal(signal.SIGINT)
        log, _ = await service.communicate()
    assert service.returncode == 0 and b"Traceback" not in log
