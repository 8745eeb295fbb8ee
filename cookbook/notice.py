"""Plan, review and publish a notice: `python cookbook/notice.py`. It needs a strong model."""

import asyncio

from model_flags import chosen_model, command_line
from msgspec import Struct

from thena import Agent, App, Budget, RunContext, Workflow, load_prompt, loop, parallel, seq, tool
from thena.checkpoints import SqliteCheckpoints


class Review(Struct):
    approved: bool = False


@tool(approval=True)
def publish(notice: str) -> None:
    """Publish the notice."""
    print(f"PUBLISHED: {notice}")


def tally(ctx: RunContext[Review]) -> None:
    ctx.state.approved = all(verdict.startswith("APPROVED") for verdict in ctx.outputs)


async def main(model) -> None:
    def agent(role: str, **options) -> Agent[Review]:
        return Agent(role, model, load_prompt(f"prompts/notice_{role}.md"), **options)

    draft = seq(agent("planner"), parallel(agent("facts"), agent("style")), tally)
    rounds = loop(draft, until=lambda c: c.state.approved)
    job = Workflow("notice", seq(rounds, loop(agent("publisher", tools=[publish]))), state=Review)
    budget = Budget(max_chat_calls=12)
    async with App(job, checkpoints=SqliteCheckpoints("notice.db")) as app:
        run = app.start(input("What should the notice say? "), budget=budget)
        async for text in run.text("planner"):
            print(text, end="", flush=True)
        while (result := await run).pending:
            votes = {call.id: input(f"\n{call.arguments} y/n? ") == "y" for call in result.pending}
            run = app.start_resume(run.id, votes, budget=budget)
    print(f"\n{result.status}: {result.text}")


if __name__ == "__main__":
    asyncio.run(main(chosen_model(command_line(__doc__).parse_args())))
