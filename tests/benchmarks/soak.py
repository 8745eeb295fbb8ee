"""A bounded soak of cookbook/chat_service.py: python -m tests.benchmarks.soak

The service runs as a process of its own. This one is its clients, and a scripted model server
that fails a tenth of its calls. In a tenth of the runs the client hangs up after the first piece.

The model's answer names the key that it was sent, the message, and a checksum of the conversation
before it. So each client knows the only right answer, and anything lost or mixed shows.

The exit status is 0 only if each run ends with its own text or rightly fails, each hang-up closes
the request to the model, the service's resident memory grows by less than 5% after the halfway
point, and the service logs nothing but the failed runs and exits cleanly.
"""

import asyncio
import json
import random
import resource
import subprocess
import sys
import zlib
from argparse import ArgumentParser
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import aiohttp
from aiohttp import web

from tests.servers.processes import free_port
from tests.stand_in import Says, stream
from thena import Retry

SERVICE = Path(__file__).parents[2] / "cookbook" / "chat_service.py"
CLIENTS_OF_A_TENANT, MESSAGES_OF_A_CONVERSATION = 100, 4
FAULTS = ("503", "429", "reset", "cut")  # Only a stream that was cut is not retried.
MAX_GROWTH = 1.05


def right_answer(key, earlier, message):
    checksum = zlib.crc32(json.dumps(earlier).encode())
    return [f"{key} ", f"{message} ", f"{checksum} ", "\n\nevent: end\r\n", "data: 日本語 ", "✓"]


def one_in_ten(*seed):
    return random.Random(repr(seed)).random() < 0.1


class Model:
    """The model server. What it does to each call depends only on the message and the attempt."""

    def __init__(self):
        self.calls = defaultdict(list)  # For each message, each call's fault or None.
        self.hung_up = defaultdict(asyncio.Event)
        self.may_answer = asyncio.Event()

    def must_fail(self, message):
        faults = self.calls[message]
        return faults[-1:] == ["cut"] or sum(map(bool, faults)) > Retry().retries

    async def handle(self, request):
        _, *earlier, message = [one["content"] for one in (await request.json())["messages"]]
        await self.may_answer.wait()
        is_faulty = one_in_ten("fault", message, len(self.calls[message]))
        fault = random.Random(message).choice(FAULTS) if is_faulty else None
        self.calls[message].append(fault)
        if fault in ("503", "429"):
            return web.json_response({"error": "Try again."}, status=int(fault))
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        key = request.headers["Authorization"].removeprefix("Bearer ")
        events = stream("chat", Says(right_answer(key, earlier, message)))
        if fault != "reset":
            await response.prepare(request)
            await response.write(b"".join(events[:2]))
            await self.pause(message)
        if fault:
            request.transport.abort()
        else:
            await response.write_eof(b"".join(events[2:]))
        return response

    async def pause(self, message):
        """An answer whose client will hang up never goes on, so only cancellation can end it."""
        if not one_in_ten("hang up", message):
            return await asyncio.sleep(0.5)
        try:
            await asyncio.Event().wait()
        finally:
            self.hung_up[message].set()


class Soak:
    """The clients, and what they saw."""

    def __init__(self, clients, runs, model, session, service):
        self.clients, self.runs = clients, runs
        self.model, self.session, self.service = model, session, service
        self.started = self.open_streams = self.most_streams = 0
        self.endings, self.wrong, self.megabytes = Counter(), [], []

    async def client(self, number):
        tenant, sent = number // CLIENTS_OF_A_TENANT, 0
        while self.started < self.runs:
            self.started += 1
            chapter, place = divmod(sent, MESSAGES_OF_A_CONVERSATION)
            if place == 0:  # Tenants use the same names, which must not bring them together.
                conversation, earlier = f"{number % CLIENTS_OF_A_TENANT}-{chapter}", []
            message, sent = f"client {number} message {sent}", sent + 1
            right = "".join(right_answer(f"key-{tenant}", earlier, message))
            text, end = await self.ask(f"token-{tenant}", conversation, message)
            if (await self.judge(message, right, text, end)) == "done":
                earlier += [message, right]
            if self.endings.total() % (self.runs // 10) == 0:
                self.megabytes.append(resident_megabytes(self.service.pid))

    async def ask(self, token, conversation, message):
        """The text that streamed, and the `end` event if the client stayed for it."""
        headers = {"Authorization": f"Bearer {token}"}
        path = f"/conversations/{conversation}/messages"
        async with self.session.post(path, json={"text": message}, headers=headers) as response:
            run_id = (await response.json())["run_id"]
        async with self.session.get(f"/runs/{run_id}/events", headers=headers) as response:
            self.open_streams += 1
            self.most_streams = max(self.most_streams, self.open_streams)
            if self.open_streams == self.clients:
                self.model.may_answer.set()
            text, end = "", None
            while event := await response.content.readuntil(b"\n\n"):
                name, _, fields = event.partition(b"\ndata: ")
                if name == b"event: end":
                    end = json.loads(fields)
                    continue
                text += json.loads(fields)["text"]
                if one_in_ten("hang up", message):
                    response.close()
                    break
            self.open_streams -= 1
        return text, end

    async def judge(self, message, right, text, end):
        if text and one_in_ten("hang up", message):
            ending, holds = "hung up", right.startswith(text)
            await asyncio.wait_for(self.model.hung_up[message].wait(), 60)
        elif self.model.must_fail(message):
            ending, holds = "failed", end == {"status": "failed"} and right.startswith(text)
        else:
            ending, holds = "done", end == {"status": "done", "text": right} and text == right
        if not holds or self.model.calls[message].count(None) > 1:
            self.wrong.append(f"{message}: should be {ending} with {right!r}, got {text!r}, {end}")
        self.endings[ending] += 1
        return ending


def resident_megabytes(pid):
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


@asynccontextmanager
async def serving(model):
    runner = web.ServerRunner(web.Server(model.handle, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
    finally:
        await runner.cleanup()


@asynccontextmanager
async def running_service(folder, model_url, clients):
    """The service's process and URL. Its stderr goes to `folder / "log"`."""
    keys = {f"token-{n}": f"key-{n}" for n in range(clients // CLIENTS_OF_A_TENANT + 1)}
    (folder / "tenants.json").write_text(json.dumps(keys))
    port = free_port()
    command = [sys.executable, "-u", SERVICE, "--port", str(port), "--tenants", "tenants.json"]
    command += ["--server", "openai", "--model", "scripted", "--url", model_url]
    with (folder / "log").open("w") as log:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stdout=subprocess.PIPE, stderr=log
        )
    try:
        await process.stdout.readline()  # It prints its address once it listens.
        yield process, f"http://127.0.0.1:{port}"
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
            try:
                await asyncio.wait_for(process.communicate(), 30)
            except TimeoutError:
                process.kill()


async def run_soak(clients, runs, folder):
    model = Model()
    async with (
        serving(model) as model_url,
        running_service(folder, model_url, clients) as (service, url),
        aiohttp.ClientSession(
            url, connector=aiohttp.TCPConnector(limit=0), raise_for_status=True
        ) as session,
        asyncio.TaskGroup() as group,
    ):
        soak = Soak(clients, runs, model, session, service)
        for number in range(clients):
            group.create_task(soak.client(number))
    return soak


def checks(soak, log):
    """Each claim, and whether it holds."""
    halfway, *later = soak.megabytes[4:]
    return {
        "every client had a stream open at once": soak.most_streams == soak.clients,
        "every run ended as it should, with its own text": not soak.wrong,
        f"memory grew under {MAX_GROWTH - 1:.0%} after halfway": max(later) < halfway * MAX_GROWTH,
        "the service logged only failed runs": all(" failed: ProviderError" in one for one in log),
        "the service shut down cleanly": soak.service.returncode == 0,
    }


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=20_000)
    parser.add_argument("--seconds", type=float, default=1200, help="when to give up")
    args = parser.parse_args()
    if args.clients < 1 or args.runs < max(args.clients, 10):
        parser.error("it needs a client, and at least 10 runs and one for each client")
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(allowed, args.clients * 4 + 256), most))

    began = monotonic()
    with TemporaryDirectory() as folder:
        work = run_soak(args.clients, args.runs, Path(folder))
        try:
            soak = asyncio.run(asyncio.wait_for(work, args.seconds))
        except TimeoutError:
            raise SystemExit(f"FAILED: unfinished after {args.seconds:.0f} s") from None
        log = Path(folder, "log").read_text().splitlines()
    calls = Counter(fault or "good" for faults in soak.model.calls.values() for fault in faults)
    print(f"{soak.endings.total()} runs in {monotonic() - began:.0f} s: {dict(soak.endings)}")
    print(f"{calls.total()} model calls: {dict(calls)}")
    print(f"Most streams open at once: {soak.most_streams}")
    print("The service's MB after each tenth:", *(f"{size:.1f}" for size in soak.megabytes))
    results = checks(soak, log)
    for claim, holds in results.items():
        print("ok    " if holds else "FAILED", claim)
    if not all(results.values()):
        raise SystemExit("\n".join([*soak.wrong[:10], *log[-20:]]) or 1)


if __name__ == "__main__":
    main()
