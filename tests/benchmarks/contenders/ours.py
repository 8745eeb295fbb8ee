"""thena with its default settings. A variant picks a protocol, or turns a feature on."""

import functools

import aiohttp
import harness

import thena

apps = []


def agent_loop(base_url, model, tool, max_turns):
    if harness.VARIANT == "Ollama":
        provider = thena.Ollama(model, base_url.removesuffix("/v1"))
    else:
        kind = harness.VARIANT if harness.VARIANT[:1].isupper() else "OpenAIChat"
        provider = getattr(thena, kind)(model, base_url, "unused")
    agent = thena.Agent("bench", provider, tools=[thena.tool(tool)])
    return thena.loop(agent, max_iterations=max_turns)


def store():
    from thena.checkpoints import SqliteCheckpoints

    return SqliteCheckpoints("runs.db")


@functools.cache
def pool():
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=harness.POOL))


def options():
    match harness.VARIANT:
        case "report":
            return {"report": "report"}
        case "checkpoints":
            return {"checkpoints": store()}
        case "pooled":
            return {"session": pool()}
    return {}


def build(base_url, model, tool, max_turns):
    step = agent_loop(base_url, model, tool, max_turns)
    apps.append(app := thena.App(step, **options()))

    async def run(count=None):
        if count:
            every = thena.each(lambda ctx: [harness.PROMPT] * count, step)
            return (await thena.run(every, harness.PROMPT, **options())).output
        return (await app.run(harness.PROMPT)).output

    return run, lambda: app.start(harness.PROMPT).text()


def serve(base_url, model, tool):
    from thena.integrations.ag_ui import ag_ui

    apps.append(app := thena.App(agent_loop(base_url, model, tool, 10), checkpoints=store()))

    async def say(thread):
        return (await app.run(harness.PROMPT, thread=thread)).output

    def answer_client(thread):
        messages = [{"id": "1", "role": "user", "content": harness.PROMPT}]
        return ag_ui(app, {"threadId": thread, "runId": "1", "messages": messages}, thread=thread)

    return say, answer_client


async def close():
    for app in apps:
        await app.aclose()
    if harness.POOL:
        await pool().close()


if __name__ == "__main__":
    harness.main(build, close, serve)
