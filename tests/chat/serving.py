"""A chat's server, and what a client or a person does with it."""

import asyncio
import re
import signal
import sys
from contextlib import asynccontextmanager

from aiohttp import ClientSession

from thena import App
from thena.chat.server import Chat
from thena.checkpoints import SqliteCheckpoints
from thena.viewer.loopback import listen, serving, url_of


@asynccontextmanager
async def chatting(step, folder, *, name="app:desk", port=0):
    """The address of a chat with `step`, whose threads and reports are kept in `folder`."""
    store = SqliteCheckpoints(folder / "chat.db", fsync=False)
    with listen(port, option="") as listener:
        app = App(step, checkpoints=store, report=folder)
        async with app, serving(listener, Chat(app, name=name, reports=folder).routes()):
            yield url_of(listener)


def saying(text):
    return {"threadId": "t", "runId": "r", "messages": [{"role": "user", "content": text}]}


async def fetch(url, method="GET", **options):
    async with ClientSession() as session, session.request(method, url, **options) as response:
        is_json = response.content_type == "application/json"
        return response.status, await (response.json() if is_json else response.text())


async def say(url, text, thread="one"):
    return await fetch(f"{url}threads/{thread}", "POST", json=saying(text))


async def decide(url, payload):
    """Answers the first call that the thread waits for."""
    ticket = (await turns(url))[-1]["pending"][0]["ticket"]
    resume = [{"interruptId": ticket, "status": "resolved", "payload": payload}]
    body = saying("") | {"messages": [], "resume": resume}
    return await fetch(f"{url}threads/one", "POST", json=body)


async def turns(url, **query):
    return (await fetch(f"{url}threads/one", params=query))[1]


async def send(page, text):
    await page.get_by_label("Message", exact=True).fill(text)
    await page.get_by_role("button", name="Send").click()


async def press(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def keys(page, *names):
    for name in names:
        await page.keyboard.press(name)


async def ends(page, status, count=1):
    await page.locator(f".turn[data-status={status}]").nth(count - 1).wait_for()


@asynccontextmanager
async def chat_command(target, python=sys.executable):
    """Runs `thena chat`, yields its address, and ends it with Ctrl+C."""
    arguments = "-m", "thena", "chat", target, "--port", "0"
    process = await asyncio.create_subprocess_exec(
        python, *arguments, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield re.search(r"http://127\.0\.0\.1:\d+/", (await process.stdout.readline()).decode())[0]
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()
    assert process.returncode == 0
