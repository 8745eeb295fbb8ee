"""openai-agents, on its chat-completions model."""

import harness  # isort: skip (first: it switches off phone-home defaults)

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


def build(base_url, model, tool, max_turns):
    client = AsyncOpenAI(base_url=base_url, api_key="unused")
    agent = Agent(
        name="bench", model=OpenAIChatCompletionsModel(model, client), tools=[function_tool(tool)]
    )
    limits = {"max_turns": max_turns} if max_turns else {}

    async def run():
        return (await Runner.run(agent, harness.PROMPT, **limits)).final_output

    async def stream():
        async for event in Runner.run_streamed(agent, harness.PROMPT, **limits).stream_events():
            if (
                event.type == "raw_response_event"
                and event.data.type == "response.output_text.delta"
            ):
                yield event.data.delta

    return run, stream


if __name__ == "__main__":
    harness.main(build)
