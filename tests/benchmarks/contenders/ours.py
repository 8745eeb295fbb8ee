"""thena with its default settings. A third argument picks a protocol, or turns a feature on."""

import sys

import harness

import thena

VARIANT, FOLDER = [*sys.argv[3:], None, None][:2]
apps = []


def provider(base_url, model):
    if VARIANT == "ollama":
        return thena.Ollama(model, base_url.removesuffix("/v1"))
    kind = {"responses": "OpenAIResponses", "anthropic": "Anthropic"}.get(VARIANT, "OpenAIChat")
    return getattr(thena, kind)(model, base_url, "unused")


def options():
    if VARIANT in ("sqlite", "fsync"):
        from thena.checkpoints import SqliteCheckpoints

        return {"checkpoints": SqliteCheckpoints(f"{FOLDER}/runs.db", fsync=VARIANT == "fsync")}
    return {"report": FOLDER} if VARIANT == "report" else {}


def build(base_url, model, tool, max_turns):
    agent = thena.Agent("bench", provider(base_url, model), tools=[thena.tool(tool)])
    step = thena.loop(agent, max_iterations=max_turns)
    app = thena.App(step, **options())
    apps.append(app)

    async def run(count=None):
        if count:
            every = thena.each(lambda ctx: [harness.PROMPT] * count, step)
            return (await thena.run(every, harness.PROMPT, **options())).output
        return (await app.run(harness.PROMPT)).output

    return run, lambda: app.start(harness.PROMPT).text()


async def close():
    for app in apps:
        await app.aclose()


if __name__ == "__main__":
    harness.main(build, close=close)
