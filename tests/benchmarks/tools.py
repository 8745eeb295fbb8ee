"""How often a model makes the right calls in each tool mode, beside the bare server.

    python -m tests.benchmarks.tools [--model NAME] [--cases 200] [--tuning] [--show-failures]

The questions are Berkeley's, and the first reply to each is scored. Replies are kept on disk by
their exact request, so a run that is stopped prints what it has, and the next one continues it.
"""

import argparse
import asyncio
import hashlib
import json
import sys
from contextlib import suppress

import aiohttp
import msgspec

from tests.benchmarks import berkeley
from tests.servers.installs import CACHE, SetupError
from thena import Agent, Local, Reply, Sampling, ThenaError, Tool, run
from thena.providers.local.engine import engine_of

MODEL = "ibm-granite/granite-4.0-350m"
BARE = "bare server"
CONTENDERS = (BARE, "native", "prompt", "constrained")
REPLIES = CACHE / "tool-replies"


def sampling_for(case):
    """Where no call is right, the start of a reply tells, and the rest is a long answer."""
    return Sampling(temperature=0, max_tokens=384 if case.expected else 32)


async def remembered(request, ask, kind):
    file = REPLIES / hashlib.sha256(msgspec.json.encode(request)).hexdigest()
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=kind)
    reply = await ask()
    REPLIES.mkdir(parents=True, exist_ok=True)
    file.write_bytes(msgspec.json.encode(reply))
    return reply


class RememberingLocal(Local):
    async def chat(self, request):
        chat = super().chat
        asked = self.model, request.messages, request.tools, request.output_schema, request.sampling
        return await remembered(asked, lambda: chat(request), Reply)


async def through_thena(model, case):
    """The calls of an agent's first reply, failed ones included."""
    tools = [
        Tool(tool["name"], tool["description"], tool["parameters"], lambda **arguments: "")
        for tool in case.tools
    ]
    agent = Agent("assistant", model, tools=tools, sampling=sampling_for(case))
    calls = (await run(agent, case.question)).history[1].tool_calls
    return [(call.name, None if call.error else call.arguments) for call in calls]


async def from_the_bare_server(name, case):
    """The calls in a plain request's reply, from the llama.cpp server that `Local` started."""
    body = {
        "messages": [{"role": "user", "content": case.question}],
        "tools": [{"type": "function", "function": tool} for tool in case.tools],
        "temperature": 0,
        "max_tokens": sampling_for(case).max_tokens,
    }

    async def ask():
        engine = engine_of(name)
        starting = asyncio.run_coroutine_threadsafe(engine._running(), engine.loop)
        server = await asyncio.wrap_future(starting)
        url, key = f"{server.url}/v1/chat/completions", {"Authorization": f"Bearer {server.key}"}
        patient = aiohttp.ClientTimeout()
        async with aiohttp.request("POST", url, json=body, headers=key, timeout=patient) as reply:
            reply.raise_for_status()
            return (await reply.json())["choices"][0]["message"]

    message = await remembered((name, body), ask, dict)
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    return [(call["name"], arguments_in(call["arguments"])) for call in calls]


def arguments_in(text):
    with suppress(ValueError):
        return json.loads(text)


async def measure(args, cases, marks):
    """Contenders take turns on a case, so that the server reads what their prompts share once."""
    for case in cases:
        row = {}
        for contender in args.contenders:
            if contender == BARE:
                calls = await from_the_bare_server(args.model, case)
            else:
                model = RememberingLocal(args.model, tool_mode=contender)
                calls = await through_thena(model, case)
            row[contender] = berkeley.is_right(case, calls)
            if args.show_failures and not row[contender]:
                print(f"\r{contender}, {case.name}: {calls}", file=sys.stderr)
        marks.append((case.category, row))
        print(f"\r{len(marks)}/{len(cases)}", end="", file=sys.stderr, flush=True)


def table(marks):
    """Markdown for `marks`, which has for each case its category and who was right."""
    columns = {name: [row[name] for _, row in marks] for name in marks[0][1]}
    lines = [["Asked", f"Right of {len(marks)}", "Percent", "Against bare", *berkeley.CATEGORIES]]
    lines.append(["---"] * len(lines[0]))
    for name, column in columns.items():
        percent = "{:.1f} ({:.0f} to {:.0f})".format(*(100 * x for x in berkeley.share(column)))
        against = ""
        if name != BARE and BARE in columns:
            points = (100 * x for x in berkeley.difference(column, columns[BARE]))
            against = "{:+.1f} ({:+.1f} to {:+.1f})".format(*points)
        parts = ([row[name] for of, row in marks if of == one] for one in berkeley.CATEGORIES)
        counts = [f"{sum(part)}/{len(part)}" for part in parts]
        lines.append([name, str(sum(column)), percent, against, *counts])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default=MODEL, help="any model that Local takes")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--tuning", action="store_true", help="the part to choose a wording on")
    parser.add_argument("--show-failures", action="store_true", help="print each wrong reply")
    args = parser.parse_args()
    if args.cases < 1:
        parser.error("--cases is at least 1")
    marks = []
    try:
        tuning, held_out = berkeley.split(berkeley.read_cases(berkeley.download()))
        with suppress(KeyboardInterrupt):
            asyncio.run(measure(args, (tuning if args.tuning else held_out)[: args.cases], marks))
    except (SetupError, ThenaError, aiohttp.ClientError) as error:
        raise SystemExit(f"\n{error}") from None
    if marks:
        part = "tuning" if args.tuning else "held-out"
        print(f"\n{args.model} on {part} cases of {berkeley.RELEASE}, with 95% intervals:\n")
        print(table(marks))


if __name__ == "__main__":
    main()
