"""Agno, with no database. It has no turn limit to raise, so max_turns is unused."""

import harness  # isort: skip (first: it switches off phone-home defaults)

from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.run.base import RunStatus


def build(base_url, model, tool, max_turns):
    agent = Agent(
        model=OpenAIChat(id=model, base_url=base_url, api_key="unused"),
        tools=[tool],
        telemetry=False,
    )

    # Agno reports failure as a status or an event rather than by raising.
    async def run():
        output = await agent.arun(harness.PROMPT)
        if output.status != RunStatus.completed:
            raise RuntimeError(f"returned {output.status}: {output.content}")
        return output.content

    async def stream():
        async for event in agent.arun(harness.PROMPT, stream=True):
            if event.event == "RunContent":
                yield event.content
            elif event.event in ("RunError", "RunCancelled"):
                raise RuntimeError(f"yielded {event.event}: {event.content}")

    return run, stream


if __name__ == "__main__":
    harness.main(build)
